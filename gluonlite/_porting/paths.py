"""The other places from which Gluon and Triton programs import what gluonlite has."""

from __future__ import annotations

from typing import Any

from gluonlite import language, layouts
from gluonlite._porting import descriptor_tiles, driver, spellings, user_builtins
from gluonlite._porting.modules import alias, create, exports, extend
from gluonlite.core import errors
from gluonlite.language import _aggregate, _builtin, _constexpr, _types
from gluonlite.language.extra import libdevice
from gluonlite.language.nvidia import hopper
from gluonlite.runtime.compiled import CompiledKernel

_INNER_MODULES = ("_core", "_layouts", "_math", "_standard", "random", "standard", "amd._layouts")
"""Gluon and Triton spread their language over these modules and `core`. Here they are all one module."""


def install() -> None:
    """Makes the paths importable."""
    _install_host_paths()
    _install_language_paths()


def _install_host_paths() -> None:
    compiler_errors = {"CompilationError": errors.CompilationError}
    compiler_names = compiler_errors | {"CompiledKernel": CompiledKernel}
    create("compiler", "Gluon programs look here for the compiler's results and errors.", compiler_names)
    create("compiler.errors", "The compiler raises these errors.", compiler_errors)
    create("runtime.errors", "A launch raises these errors.", {"OutOfResources": errors.OutOfResources})
    extend("runtime", {"driver": driver})


def _install_language_paths() -> None:
    extend("language", exports(spellings) | exports(descriptor_tiles) | {"_unwrap_if_constexpr": _constexpr.unwrap})
    inner_names = {
        "_aggregate": _aggregate.aggregate,
        "_unwrap_shape": _constexpr.unwrap,
        "builtin": user_builtins.builtin,
        "constexpr_function": _constexpr.constexpr_function,
        "extern": user_builtins.builtin,
        "get_int_dtype": _types.get_int_dtype,
        "must_use_result": _builtin.must_use_result,
        "__getattr__": _from_the_language,
    }
    core = create("language.core", "This module has every name of `gl` and every layout class.", inner_names)
    for path in _INNER_MODULES:
        alias(f"language.{path}", core)

    # A module that Gluon re-exports can also be imported from beneath the module that re-exports it.
    extend("language.nvidia.hopper", {"async_copy": hopper.async_copy})
    extend("language.extra.cuda", {"libdevice": libdevice})
    create("language.extra.hip", "This is Triton's path to libdevice on AMD.", {"libdevice": libdevice})


def _from_the_language(name: str) -> Any:
    """Finds a name that a program reads from `language.core`."""
    for module in (language, layouts, language.amd):
        if not name.startswith("__") and hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(f"module 'gluonlite.language.core' has no attribute {name!r}")
