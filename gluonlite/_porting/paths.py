"""The other places from which Gluon and Triton programs import what gluonlite has."""

from __future__ import annotations

from typing import Any

from gluonlite import language, layouts
from gluonlite._porting import descriptor_tiles, driver, host_descriptor, spellings, user_builtins
from gluonlite._porting.modules import alias, create, exports, extend
from gluonlite.core import errors
from gluonlite.language import _aggregate, _builtin, _constexpr, _types
from gluonlite.language.extra import libdevice
from gluonlite.language.nvidia import blackwell, hopper
from gluonlite.runtime import ahead, autotuner, jit, memory
from gluonlite.runtime.compiled import CompiledKernel

_INNER_MODULES = ("_core", "_layouts", "_math", "_standard", "random", "standard", "amd._layouts")
"""Gluon and Triton spread their language over these modules and `core`. Here they are all one module."""

_RE_EXPORTS = {
    "amd.gfx1250": "PaddedSharedLayout SwizzledSharedLayout",
    "nvidia.hopper": "NVMMASharedLayout",
    "language.amd.cdna4": "DotOperandLayout",
    "language.amd.cdna4.async_copy": "BlockedLayout SliceLayout",
    "language.amd.gfx1250": "AMDWMMALayout",
    "language.amd.gfx1250.async_copy": "DistributedLayout",
    "language.amd.gfx1250.mbarrier": "SwizzledSharedLayout",
    "language.amd.gfx1250.tdm": "PaddedSharedLayout SwizzledSharedLayout",
    "language.nvidia.ampere": "DotOperandLayout NVMMADistributedLayout",
    "language.nvidia.ampere.mbarrier": "SwizzledSharedLayout",
    "language.nvidia.blackwell": "SharedLinearLayout base_type base_value constexpr_function",
    "language.nvidia.hopper.tma": "NVMMASharedLayout",
}
"""Gluon's modules import these names of the language for their own use, and programs have come to find them there."""


def _members(module: Any, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


def install() -> None:
    """Makes the paths importable."""
    _install_host_paths()
    _install_language_paths()


def _install_host_paths() -> None:
    base_error = {"TritonError": errors.Error}
    compiler_errors = base_error | _members(
        errors, "CompilationError CompileTimeAssertionFailure UnsupportedLanguageConstruct"
    )
    runtime_errors = base_error | {
        "AutotunerError": errors.LaunchError,
        "InterpreterError": errors.KernelFault,
        "OutOfResources": errors.OutOfResources,
        "PTXASError": errors.ToolchainError,
    }
    compiler_names = compiler_errors | {"CompiledKernel": CompiledKernel, "compile": ahead.compile}
    create("compiler", "Gluon programs look here for the compiler's results and errors.", compiler_names)
    create("compiler.errors", "The compiler raises these errors.", compiler_errors)
    create("backends.compiler", "Gluon programs look here for the name of a target.", {"GPUTarget": ahead.GPUTarget})
    sources = {"GluonASTSource": ahead.GluonASTSource, "GluonJITFunction": jit.GluonJITFunction, "jit": jit.jit}
    create(
        "_runtime", "Gluon keeps its kernels' classes here.", sources | {"constexpr_function": jit.constexpr_function}
    )
    create("runtime.errors", "A launch raises these errors.", runtime_errors)
    create("errors", "This has the base of all errors.", base_error)
    launching = {"KernelInterface": jit.Launchable, "MockTensor": jit.MockTensor}
    extend("", base_error | launching | {"InterpreterError": errors.KernelFault}, listed=False)
    extend("runtime", launching | runtime_errors | _members(autotuner, "Heuristics autotune heuristics"), listed=False)
    extend("runtime", {"reinterpret": memory.reinterpret}, listed=False)
    extend("runtime.jit", launching, listed=False)
    extend("runtime.autotuner", runtime_errors, listed=False)
    create("tools", "Triton keeps its helpers for the host here.", {})
    create("tools.tensor_descriptor", host_descriptor.__doc__, _members(host_descriptor, "TensorDescriptor"))
    extend("runtime", {"driver": driver})


def _install_language_paths() -> None:
    extend("language", exports(spellings) | exports(descriptor_tiles) | {"_unwrap_if_constexpr": _constexpr.unwrap})
    extend("language", {"slice": slice}, listed=False)
    inner_names = {
        "_aggregate": _aggregate.aggregate,
        "_unwrap_shape": _constexpr.unwrap,
        "bases_per_dim": spellings.bases_per_dim,
        "warps_per_cta": spellings.warps_per_cta,
        "jit": jit.jit,
        "builtin": user_builtins.builtin,
        "constexpr_function": _constexpr.constexpr_function,
        "extern": user_builtins.builtin,
        "extern_elementwise": user_builtins.extern_elementwise,
        "get_int_dtype": _types.get_int_dtype,
        "must_use_result": _builtin.must_use_result,
        "__getattr__": _from_the_language,
    }
    core = create("language.core", "This module has every name of `gl` and every layout class.", inner_names)
    for path in _INNER_MODULES:
        alias(f"language.{path}", core)

    for path, names in _RE_EXPORTS.items():
        extend(path, _members(core, names), listed=False)
    spellings.add_dtype_spellings()

    # A module that Gluon re-exports can also be imported from beneath the module that re-exports it.
    extend("language.nvidia.hopper", {"async_copy": hopper.async_copy})
    extend("language.nvidia.blackwell", exports(blackwell))
    extend("language.extra.cuda", {"libdevice": libdevice})
    extend("language.extra.hip", {"libdevice": libdevice})


def _from_the_language(name: str) -> Any:
    """Finds a name that a program reads from `language.core`."""
    for module in (language, layouts, language.amd):
        if not name.startswith("__") and hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(f"module 'gluonlite.language.core' has no attribute {name!r}")
