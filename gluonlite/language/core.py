"""The inner modules of Gluon and Triton that programs import from, such as `language.core` and `language._layouts`.

They are all this one module, which has every name of `gl`, every layout class, and the few names below.
"""

from __future__ import annotations

import functools
import inspect
import sys
import types
from typing import Any, cast

from gluonlite import layouts
from gluonlite.core.function import base_value
from gluonlite.language._aggregate import aggregate as _aggregate  # noqa: F401
from gluonlite.language._builtin import builtin as _builtin
from gluonlite.language._builtin import must_use_result
from gluonlite.language._constexpr import Function, constexpr, constexpr_function, is_sequence
from gluonlite.language._constexpr import unwrap as _unwrap_shape  # noqa: F401
from gluonlite.language._tensor import to_tensor
from gluonlite.language._types import get_int_dtype

__all__ = ["builtin", "constexpr_function", "extern", "get_int_dtype", "must_use_result"]

_SEMANTIC = types.SimpleNamespace(to_tensor=to_tensor)


def builtin(fn: Function) -> Function:
    """Lets kernels call a Python function that calls the language's own, as in Gluon.

    It gets compile-time arguments in `constexpr`s. Its `_semantic` has only `to_tensor`, and may be passed on.
    """
    parameters = inspect.signature(fn).parameters
    handles = {name: _SEMANTIC for name in ("_semantic", "_generator") if name in parameters}

    def wrapped(value: Any) -> Any:
        return value if isinstance(value, base_value) or is_sequence(value) else constexpr(value)

    @functools.wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        return fn(*map(wrapped, args), **{name: wrapped(value) for name, value in kwargs.items()}, **handles)

    return cast(Function, _builtin(call))


extern = builtin

_OTHER_PATHS = ("_core", "_layouts", "_math", "_standard", "random", "standard", "amd._layouts")


def install_other_paths() -> None:
    """Makes this module importable under its other names."""
    for name in _OTHER_PATHS:
        path = f"{__package__}.{name}"
        parent, _, last = path.rpartition(".")
        sys.modules[path] = sys.modules[__name__]
        setattr(sys.modules[parent], last, sys.modules[__name__])


def __getattr__(name: str) -> Any:
    for module in (sys.modules[__package__], layouts, sys.modules.get(f"{__package__}.amd")):
        if not name.startswith("__") and hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
