"""Gluon's `@builtin`, with which programs write functions of the language in plain Python."""

from __future__ import annotations

import functools
import inspect
import types
from typing import Any, cast

from gluonlite.core.function import base_value
from gluonlite.language._builtin import builtin as _builtin
from gluonlite.language._constexpr import Function, constexpr, is_sequence
from gluonlite.language._tensor import to_tensor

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
