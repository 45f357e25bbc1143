"""Gluon's `@builtin` and `extern_elementwise`, with which programs write functions of the language in plain Python."""

from __future__ import annotations

import functools
import inspect
import types
from typing import Any, cast

from gluonlite.core.errors import UnsupportedError
from gluonlite.core.function import base_value
from gluonlite.language._builtin import builtin as _builtin
from gluonlite.language._constexpr import Function, constexpr, is_sequence, unwrap
from gluonlite.language._tensor import convert, to_tensor
from gluonlite.language.extra import libdevice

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


@_builtin
def extern_elementwise(lib_name: str, lib_path: str, args: Any, arg_type_symbol_dict: Any, is_pure: bool) -> Any:
    """Calls the function that the dict names for the arguments' types. It must be a symbol of libdevice."""
    operands = [to_tensor(x) for x in args]
    elements = tuple(x.dtype for x in operands)
    symbol, result = unwrap(arg_type_symbol_dict).get(elements, (None, None))
    for name, forms in libdevice._FORMS.items():
        if symbol and elements in forms and forms[elements][0] == symbol:
            return convert(getattr(libdevice, name)(*operands), result)
    raise UnsupportedError(
        f"there is no external function {symbol or 'for these types'}",
        cause=f"only libdevice is linked, and the arguments are ({', '.join(map(str, elements))})",
        fix="call a function of `gl.extra.libdevice`, or use `gl.inline_asm_elementwise`",
    )
