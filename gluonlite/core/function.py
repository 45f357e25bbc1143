"""Python functions that the compiler reads: their source, parameters and the names they can see."""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import inspect
import linecache
import types
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from gluonlite.core import dtypes
from gluonlite.core.dtypes import dtype, pointer_type
from gluonlite.core.errors import CompilationError, LaunchError

inliner: ContextVar[Callable[[JitFunction, tuple[Any, ...], dict[str, Any]], Any] | None]
inliner = ContextVar("inliner", default=None)
"""While a kernel compiles, the frontend's hook for calling a jit function."""

_TYPE_NAMES = (
    {name: number for number in dtypes.NUMBERS for name in (number.name, repr(number).removeprefix("gl."))}
    | {number.name.replace("uint", "u").replace("int", "i"): number for number in dtypes.NUMBERS}
    | {"bool": dtypes.int1, "u1": dtypes.int1, "int": dtypes.int32, "float": dtypes.float32}
)


def parse_type(name: str) -> dtype | None:
    """The type spelt `fp32`, `float32`, `i64`, `*fp16` (a pointer) or `*kfp16` (a const pointer), if any."""
    if name.startswith("*"):
        element = parse_type(name[1:].removeprefix("k"))
        return element and pointer_type(element, const=name.startswith("*k"))
    return _TYPE_NAMES.get(name)


class base_value:
    """The base of every value that exists while a kernel runs. Jit functions in its subclasses are methods."""


@dataclass(frozen=True)
class Parameter:
    """One parameter of a jit function, with what its annotation says."""

    name: str
    default: Any
    """`inspect.Parameter.empty` if there is none."""
    is_constexpr: bool
    type: dtype | None
    """The annotated type, which overrides an argument's own."""
    is_const: bool = False
    """Annotated `gl.const`: a pointer that is only read through."""


class SourceFunction:
    """A function, and its source as it stood when the function was defined."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        if not isinstance(fn, types.FunctionType) or fn.__name__ == "<lambda>":
            raise CompilationError(f"{fn!r} is not a function made by `def`", fix="put the decorator above a `def`")
        functools.update_wrapper(self, fn)  # type: ignore[arg-type]
        self.fn = fn
        self.name = fn.__name__
        code = inspect.unwrap(fn).__code__
        self.file: str = code.co_filename
        self.first_line: int = code.co_firstlineno
        linecache.checkcache(self.file)
        self._file_lines = linecache.getlines(self.file, fn.__globals__)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.fn.__module__}.{self.fn.__qualname__})"

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        """The function's Python signature."""
        return inspect.signature(self.fn)

    @functools.cached_property
    def source(self) -> str:
        """The lines of the definition as written, decorators and indentation included."""
        if len(self._file_lines) < self.first_line:
            raise CompilationError(
                f"the source of `{self.name}` cannot be read",
                cause=f"it was defined in {self.file}, whose text Python does not keep",
                fix="define it in a file or a notebook cell",
            )
        return "".join(inspect.getblock(self._file_lines[self.first_line - 1 :]))

    @functools.cached_property
    def tree(self) -> ast.FunctionDef:
        """The parsed definition. Its lines and columns are those of the file."""
        # A nested definition is parsed inside a block, since dedenting would alter its strings and columns.
        nested = self.source[0].isspace()
        statement = ast.parse("if 1:\n" * nested + self.source).body[0]
        tree = statement.body[0] if isinstance(statement, ast.If) else statement
        if not isinstance(tree, ast.FunctionDef):
            raise CompilationError(
                f"`{self.name}` is not a plain function", fix="define it with `def`, not `async def`"
            )
        return ast.increment_lineno(tree, self.first_line - 1 - nested)

    @functools.cached_property
    def assigned_names(self) -> frozenset[str]:
        """The names that the function assigns anywhere."""
        nodes = ast.walk(self.tree)
        return frozenset(node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))

    def scope(self) -> Mapping[str, Any]:
        """The names that the function sees now: its closure, then its globals, then Python's builtins."""
        fn = inspect.unwrap(self.fn)
        closure = {}
        for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or ()):
            with contextlib.suppress(ValueError):  # The enclosing function has not assigned it yet.
                closure[name] = cell.cell_contents
        return ChainMap(closure, fn.__globals__, vars(builtins))


class JitFunction(SourceFunction):
    """A function written in the kernel language. Calling it from a kernel inlines it."""

    @functools.cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        """The parameters, in order."""
        return tuple(self._describe(parameter) for parameter in self.signature.parameters.values())

    def _describe(self, parameter: inspect.Parameter) -> Parameter:
        annotation = parameter.annotation
        if isinstance(annotation, str):
            # Text that names nothing in reach, such as `i32` or an enclosing function's import, is read by name below.
            with contextlib.suppress(NameError, AttributeError, SyntaxError, TypeError):
                annotation = eval(annotation, {}, self.scope())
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


class ConstexprFunction(SourceFunction):
    """A plain Python function that kernels may call on compile-time values. The host may call it too."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)
