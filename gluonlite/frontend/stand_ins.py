"""Python's builtins, where a kernel needs more of them than Python gives."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any

from gluonlite import language as gl
from gluonlite.core.errors import CompilationError
from gluonlite.core.function import JitFunction, base_value
from gluonlite.frontend.frame import unsupported
from gluonlite.language._aggregate import Aggregate
from gluonlite.language._builtin import builder, describe, suggestion
from gluonlite.language._constexpr import KernelList, cdiv, is_sequence, type_of
from gluonlite.language._known import KnownScalar, known
from gluonlite.language._structure import Leaf, leaves

_MISSING = object()


def attribute(owner: Any, name: str, *default: Any) -> Any:
    """Returns `owner.name`. A constexpr also has `value` and `type`, and a number has what a scalar tensor has."""
    try:
        return _look_up(owner, name)
    except AttributeError as error:
        if error.obj is not owner or error.name != name:  # It comes from inside a property.
            raise
    if name == "value" and not (default and isinstance(owner, base_value)):  # Anything may be annotated constexpr.
        return owner
    if name == "type" and not inspect.ismodule(owner):
        return type_of(owner)
    if default:
        return default[0]
    if isinstance(owner, int | float) and (name in ("dtype", "shape") or hasattr(gl.tensor, name)):
        return getattr(gl.to_tensor(owner), name)
    subject = f"`{owner.__name__}`" if inspect.ismodule(owner) else describe(owner)
    fix = getattr(owner, "_to_get_a_tensor", "") if isinstance(owner, Leaf) and hasattr(gl.tensor, name) else ""
    fix = fix or suggestion(name, dir(owner)) or "check the name against docs/language.md"
    raise CompilationError(f"{subject} has no attribute `{name}`", fix=fix)


def _look_up(owner: Any, name: str) -> Any:
    changes = builder().changes
    if inspect.ismodule(owner):
        return changes.from_the_host(getattr(owner, name))
    if isinstance(owner, Leaf | gl.dtype) or (isinstance(owner, Aggregate) and name in vars(owner)):
        return getattr(owner, name)
    member = inspect.getattr_static(owner, name, _MISSING)
    may_run_code = member is _MISSING or isinstance(member, property | functools.cached_property)
    value = changes.call(getattr, owner, name) if may_run_code else getattr(owner, name)
    if member is _MISSING and isinstance(owner, Aggregate) and isinstance(getattr(value, "__func__", 0), JitFunction):
        # As in Gluon, a jit method that `__getattr__` found elsewhere belongs to the object left of the dot.
        return types.MethodType(value.__func__, owner) if isinstance(value.__self__, Aggregate) else value
    return value


def _keeping_known(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a function of numbers give a known scalar if it is given one, as it would give a tensor for a tensor."""

    def call(*args: Any, **kwargs: Any) -> Any:
        args = tuple(gl.tuple(x) if isinstance(x, Iterator) else x for x in args)
        numbers = [number for x in args for number in (x if is_sequence(x) else [x])]
        result = function(*args, **kwargs)
        return known(result) if any(isinstance(number, KnownScalar) for number in numbers) else result

    return call


def _refusal(name: str) -> Callable[..., Any]:
    """These builtins look at the calling frame, which would be the compiler's own."""
    return lambda *args, **kwargs: unsupported(f"`{name}`", "name the variables that you mean")


def _extremum(on_constants: Callable[..., Any], on_tensors: Callable[..., Any]) -> Callable[..., Any]:
    def extremum(*args: Any, **kwargs: Any) -> Any:
        operands = args[0] if len(args) == 1 and is_sequence(args[0]) else args
        if not any(isinstance(operand, gl.tensor) for operand in operands):
            return on_constants(*args, **kwargs)
        if len(args) == 1 and operands is args:
            name = on_constants.__name__
            raise CompilationError(f"`{name}` needs two or more values", fix=f"reduce a tensor with `gl.{name}`")
        return functools.reduce(functools.partial(on_tensors, **kwargs), operands)

    return _keeping_known(extremum)


def _isinstance(value: Any, kinds: Any) -> bool:
    if is_sequence(kinds):
        return any(_isinstance(value, kind) for kind in kinds)
    if kinds is gl.constexpr:
        return not isinstance(value, base_value) and not leaves(value)
    return is_sequence(value) if kinds in (gl.tuple, list, tuple) else isinstance(value, kinds)


def _conversion(kind: type) -> Callable[..., Any]:
    def convert(*args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], Leaf):
            unsupported(f"`{kind.__name__}` of a run-time value", "convert it with `.to(dtype)`")
        return kind(*args, **kwargs)

    return convert


STAND_INS: dict[Any, Any] = {
    range: gl.range,
    list: KernelList,
    tuple: gl.tuple,
    print: gl.device_print,
    min: _extremum(min, gl.minimum),
    max: _extremum(max, gl.maximum),
    **{function: _keeping_known(function) for function in (abs, sum, cdiv)},
    **{function: _refusal(function.__name__) for function in (locals, globals, eval, exec)},
    vars: lambda *owner: vars(*owner) if owner else _refusal("vars()")(),
    isinstance: _isinstance,
    getattr: attribute,
    **{kind: _conversion(kind) for kind in (int, float, bool)},
}
