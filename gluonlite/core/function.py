"""Python functions that the compiler reads: their source, parameters and the names they can see."""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import inspect
import re
import types
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from gluonlite.core import dtypes
from gluonlite.core.dtypes import dtype, pointer_type
from gluonlite.core.errors import CompilationError, LaunchError
from gluonlite.core.location import Location
from gluonlite.core.source import Definition, assigned_names, captured_names, enclosing_variables

inliner: ContextVar[Callable[[JitFunction, tuple[Any, ...], dict[str, Any]], Any] | None]
inliner = ContextVar("inliner", default=None)
"""While a kernel compiles, this is the frontend's hook for calling a jit function."""

_TYPE_NAMES = (
    {name: number for number in dtypes.NUMBERS for name in (number.name, repr(number).removeprefix("gl."))}
    | {number.name.replace("uint", "u").replace("int", "i"): number for number in dtypes.NUMBERS}
    | {"bool": dtypes.int1, "u1": dtypes.int1, "int": dtypes.int32, "float": dtypes.float32}
)


def parse_type(name: str) -> dtype | None:
    """Returns the type spelt `fp32`, `float32`, `i64`, `*fp16` (a pointer) or `*kfp16` (a const pointer), if any."""
    if name.startswith("*"):
        element = parse_type(name[1:].removeprefix("k"))
        return element and pointer_type(element, const=name.startswith("*k"))
    return _TYPE_NAMES.get(name)


class base_value:
    """This is the base of every value that exists while a kernel runs. Jit functions in its subclasses are methods."""


@dataclass(frozen=True)
class Parameter:
    """Describes one parameter of a jit function, with what its annotation says."""

    name: str
    default: Any
    """This is `inspect.Parameter.empty` if there is none."""
    is_constexpr: bool
    type: dtype | None
    """This is the annotated type, which overrides an argument's own."""
    is_const: bool = False
    """This is true for a pointer that is annotated `gl.const`, and so is only read through."""


class SourceFunction:
    """Holds a function, and its source as it stood when the function was defined."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not isinstance(fn, types.FunctionType) or fn.__name__ == "<lambda>":
            raise CompilationError(f"{fn!r} is not a function made by `def`", fix="put the decorator above a `def`")
        functools.update_wrapper(self, fn)  # type: ignore[arg-type]
        self.fn = fn
        self.name = fn.__name__
        innermost = inspect.unwrap(fn)  # Other decorators may lie between ours and the `def`.
        self.file: str = innermost.__code__.co_filename
        self.first_line: int = innermost.__code__.co_firstlineno
        self._definition = Definition(innermost)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.fn.__module__}.{self.fn.__qualname__})"

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        """This is the function's Python signature."""
        return inspect.signature(self.fn)

    @property
    def source(self) -> str:
        """These are the lines of the definition as written, with its decorators and indentation."""
        return self._definition.text

    @property
    def tree(self) -> ast.FunctionDef:
        """This is the parsed definition. Its lines and columns are those of the file."""
        return self._definition.tree

    @functools.cached_property
    def assigned_names(self) -> frozenset[str]:
        """These are the names that the function assigns anywhere."""
        return frozenset(assigned_names(self.tree))

    @functools.cached_property
    def captured_names(self) -> list[str]:
        """These are the names that the function's lambdas and generator expressions mention."""
        return captured_names(self.tree)

    def scope(self) -> Mapping[str, Any]:
        """Returns the names that the function sees now: its closure, then its globals, then Python's builtins."""
        fn = inspect.unwrap(self.fn)
        closure = {}
        for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or ()):
            with contextlib.suppress(ValueError):  # The enclosing function has not assigned it yet.
                closure[name] = cell.cell_contents
        return ChainMap(closure, fn.__globals__, vars(builtins))


class JitFunction(SourceFunction):
    """This is a function written in the kernel language. Calling it from a kernel inlines it."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        super().__init__(fn)
        # Postponed annotations are evaluated now, while the variables of the functions around this one still exist.
        self._annotations = dict(fn.__annotations__)
        texts = {name: text for name, text in self._annotations.items() if isinstance(text, str) and name != "return"}
        names = enclosing_variables(inspect.unwrap(fn).__code__) if texts else {}
        for name, text in texts.items():
            self._annotations[name] = _evaluated(text, ChainMap(names, self.scope()))  # type: ignore[arg-type]

    @functools.cached_property
    def with_decorators(self) -> Callable[..., Any] | None:
        """If other decorators lie under ours, this is their plain Python around a jit function of the `def` alone."""
        return _around_jit(self.fn) if hasattr(self.fn, "__wrapped__") else None

    @functools.cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """These are the parameters, in order."""
        return tuple(self._describe(parameter) for parameter in self.signature.parameters.values())

    def _describe(self, parameter: inspect.Parameter) -> Parameter:
        annotation = self._annotations.get(parameter.name, parameter.annotation)
        if isinstance(annotation, str):
            first_name = re.split(r"\W", annotation)[0]
            annotation = _evaluated(annotation, self.scope())
            if isinstance(annotation, str) and self._definition.is_local_outside(first_name):
                raise CompilationError(
                    f"the annotation `{annotation}` of `{parameter.name}` cannot be evaluated",
                    cause=f"it is postponed, and `{first_name}` is a variable of a function that has returned",
                    fix="remove `from __future__ import annotations`, or pass it to the function around the kernel",
                    location=Location(self.file, self.tree.lineno),
                )
        # Text that names nothing in reach, such as `i32` or what is imported only for type checkers, is read by name.
        if isinstance(annotation, dtype):
            return Parameter(parameter.name, parameter.default, False, annotation, annotation.is_const())
        text = annotation.__name__ if isinstance(annotation, type) else str(annotation)
        name = text.rpartition(".")[2]
        return Parameter(parameter.name, parameter.default, "constexpr" in text, parse_type(name), name == "const")

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        # Under `@classmethod`, the instance is the class.
        return types.MethodType(self, instance) if isinstance(instance, base_value | type) else self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        inline = inliner.get()
        if inline is None:
            raise LaunchError(
                f"`{self.name}` is a jit function, which only a kernel can call",
                fix=f"to launch it, give a grid: `{self.name}[grid](...)`",
            )
        return inline(self, args, kwargs)


def _evaluated(annotation: str, names: Mapping[str, Any]) -> Any:
    """Returns the value of a postponed annotation, or else its text."""
    try:
        return eval(annotation, {}, names)
    except (NameError, AttributeError, SyntaxError, TypeError):
        return annotation


def _around_jit(fn: Any) -> Callable[..., Any]:
    """Copies a decorator's wrapper so that it calls a jit function where it called the plain function."""
    if isinstance(fn, JitFunction):
        return fn
    if not hasattr(fn, "__wrapped__"):
        return JitFunction(fn)
    cells = list(getattr(fn, "__closure__", None) or ())
    holders = [index for index, cell in enumerate(cells) if cell.cell_contents is fn.__wrapped__]
    if not holders:
        raise CompilationError(
            f"a decorator between `@jit` and `{fn.__name__}` cannot be applied",
            cause="its wrapper is not a function that has the decorated one in its closure",
            fix="put the decorator above `@jit`, or remove it",
        )
    for index in holders:
        cells[index] = types.CellType(_around_jit(fn.__wrapped__))
    wrapper = types.FunctionType(fn.__code__, fn.__globals__, fn.__name__, fn.__defaults__, tuple(cells))
    wrapper.__kwdefaults__ = fn.__kwdefaults__
    return wrapper


class ConstexprFunction(SourceFunction):
    """This is a plain Python function that kernels may call on compile-time values. The host may call it too."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)
