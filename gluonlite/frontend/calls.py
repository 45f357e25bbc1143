"""Calls a function from a kernel. A jit function is inlined, and any other runs as the plain Python that it is."""

from __future__ import annotations

import ast
import inspect
from typing import Any

from gluonlite import language as gl
from gluonlite.core.errors import CompilationError
from gluonlite.core.function import JitFunction
from gluonlite.frontend.stand_ins import STAND_INS
from gluonlite.language._builtin import builder, describe, suggestion
from gluonlite.language._constexpr import cdiv
from gluonlite.language._known import KnownBool


def call(node: ast.Call, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Makes the call that `node` spells, whose function and arguments have been evaluated."""
    is_pythons = inspect.isbuiltin(function) or (inspect.isclass(function) and function.__module__ == "builtins")
    if not is_pythons:
        # The language's functions take tuples where Python's would take any iterable.
        args = [gl.tuple(x) if _is_generator_expression(x) else x for x in args]
        kwargs = {name: gl.tuple(x) if _is_generator_expression(x) else x for name, x in kwargs.items()}
    if not isinstance(getattr(function, "__func__", function), JitFunction):
        args = [bool(x) if isinstance(x, KnownBool) else x for x in args]
        kwargs = {name: bool(x) if isinstance(x, KnownBool) else x for name, x in kwargs.items()}
    if is_pythons or function is cdiv:
        function = STAND_INS.get(function, function)
    try:
        return builder().changes.call(function, *args, **kwargs)
    except TypeError:
        _check_arguments(ast.unparse(node.func), function, args, kwargs)
        raise


def _is_generator_expression(value: Any) -> bool:
    return inspect.isgenerator(value) and "_GeneratorExp" in value.__qualname__


def _check_arguments(name: str, function: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
    """Raises a clear error if the arguments do not fit the function's parameters."""
    if not callable(function):
        raise CompilationError(f"`{name}` cannot be called", cause=f"it is {describe(function)}", fix="call a function")
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some of Python's builtins have none.
        return
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        hints = [suggestion(keyword, signature.parameters) for keyword in kwargs if keyword not in signature.parameters]
        fix = next(filter(None, hints), f"its parameters are: {', '.join(signature.parameters) or 'none'}")
        raise CompilationError(f"bad call of `{name}`: {error}", fix=fix) from None
