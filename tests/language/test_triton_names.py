"""Walks the public names of the installed Triton's Gluon modules, and of `triton.language`, and finds each here."""

import importlib
import inspect
import pkgutil

import pytest

from gluonlite import language as gl

triton = pytest.importorskip("triton")
if not triton.__version__.startswith("3.6"):
    pytest.skip("gluonlite follows Triton 3.6", allow_module_level=True)

# docs/porting.md lists these as absent. They belong to Triton's compiler, or are imported only for a module's own use.
ABSENT = """_compiler _runtime _semantic _ops to_ir mangle TYPE_CHECKING T GLUON_BUILTIN builtin JITFunction jit
    GluonJITFunction aggregate constexpr_function unflatten_ir_values validate_block_shape canonicalize_dtype
    get_primitive_bitwidth hash_attrs"""
ON_INSTANCES = "block_shape dtype rank name value"


def parameters(function):
    names = inspect.signature(getattr(function, "fn", function)).parameters
    return [name for name, each in names.items() if name[0] != "_" and each.kind is each.POSITIONAL_OR_KEYWORD]


def differences(path, theirs, ours, names):
    for name in names:
        member = getattr(theirs, name)
        is_tritons = inspect.isclass(theirs) or str(getattr(member, "__module__", "")).startswith("triton")
        if name[0] == "_" or name in ABSENT.split() or inspect.ismodule(member) or not is_tritons:
            continue
        own = getattr(ours, name, None)
        if own is None:
            if not (inspect.isclass(ours) and name in [*ON_INSTANCES.split(), *parameters(ours)]):
                yield f"{path}.{name}"
        elif "not supported" in (own.__doc__ or "") or inspect.isclass(theirs):
            continue
        elif inspect.isclass(member):
            yield from differences(f"{path}.{name}", member, own, dir(member))
        elif callable(member) and (wanted := parameters(member)) != parameters(own)[: len(wanted)]:
            yield f"{path}.{name}({', '.join(wanted)})"


def test_gluons_modules():
    gluon, found, walked = importlib.import_module("triton.experimental.gluon"), [], 0
    for module in pkgutil.walk_packages(gluon.__path__, f"{gluon.__name__}."):
        if module.name.rpartition(".")[2] not in ABSENT.split():
            theirs, path = importlib.import_module(module.name), module.name.replace(gluon.__name__, "gluonlite")
            found += differences(path, theirs, importlib.import_module(path), list(vars(theirs)))
            walked += 1
    assert walked > 25
    assert found == []


def test_the_tile_language():
    assert [name for name in triton.language.__all__ if not hasattr(gl, name)] == []
    assert list(differences("gl", triton.language, gl, triton.language.__all__)) == []


def test_dtypes_answer_as_tritons_do():
    for name in ("int1", "uint8", "int64", "float8e4nv", "float8e5b16", "bfloat16", "float32"):
        theirs, ours = getattr(triton.language, name), getattr(gl, name)
        assert theirs.codegen_name() == ours.codegen_name()
        for their_type, our_type in ((theirs, ours), (triton.language.pointer_type(theirs), gl.pointer_type(ours))):
            questions = [
                method for method in dir(theirs) if method.startswith("is_") and method not in ("is_dtype", "is_void")
            ]
            for question in [*questions, "mangle"]:
                assert getattr(their_type, question)() == getattr(our_type, question)(), (our_type, question)
