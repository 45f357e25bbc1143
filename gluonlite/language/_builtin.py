"""How the language's functions reach the kernel that is being compiled, and how they check their arguments."""

from __future__ import annotations

import difflib
import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

from gluonlite import ir
from gluonlite.core.dtypes import dtype
from gluonlite.core.errors import CompilationError
from gluonlite.core.function import JitFunction
from gluonlite.language._changes import Changes
from gluonlite.language._constexpr import Function, is_sequence, unwrap
from gluonlite.language._structure import Leaf

MAX_STEPS = 100_000
"""Compiling one kernel may take this many statements, unrolled iterations and ops, all told."""

_LONGEST_DESCRIPTION = 400


class KernelBuilder(ir.Builder):
    """Builds the kernel that is being compiled. It stops runaway unrolling, and watches Python objects for changes."""

    def __init__(self, kernel: ir.Kernel) -> None:
        super().__init__(kernel)
        self.changes = Changes()
        self.naming_depths: dict[ir.Value, int] = {}
        """This gives, for each buffer, how many calls deep it was given its present name."""
        self._steps = 0

    def step(self) -> None:
        """Counts one statement, iteration or op."""
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise CompilationError(
                "the kernel is too long once unrolled",
                cause=f"with its unrolled loops and inlined calls, it has over {MAX_STEPS:,} statements and operations",
                fix="use `range` in place of `static_range` for the longest loop",
            )


active_builder: ContextVar[KernelBuilder | None] = ContextVar("active_builder", default=None)
"""The frontend sets this while it compiles a kernel."""

# Gluon hands these to its builtins, and people's own builtins pass them on.
_GLUON_HANDLES = ("_semantic", "_generator", "_builder")


def builder() -> KernelBuilder:
    """Returns the builder of the kernel that is being compiled."""
    current = active_builder.get()
    if current is None:
        raise CompilationError(
            "run-time values exist only inside a kernel", fix="move this into a `@gluon.jit` function"
        )
    return current


def emit(op: Callable[..., Any], /, *operands: Any, **attributes: Any) -> Any:
    """Appends an op to the kernel and returns its IR results. An operand is a value, a list of them, or None."""
    current = builder()
    current.step()
    return op(current, *map(_handles, operands), **attributes)


def _handles(operand: Any) -> Any:
    if isinstance(operand, Leaf):
        return operand.handle
    return [_handles(item) for item in operand] if is_sequence(operand) else operand


@contextmanager
def keeping_location() -> Iterator[None]:
    """Goes back to the present source location afterwards. An error leaves the location where it arose."""
    location = builder().location
    yield
    builder().location = location


def builtin(fn: Function) -> Function:
    """Marks a Python function that builds part of a kernel. It gets compile-time arguments as plain values."""

    @functools.wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        if active_builder.get() is None:
            raise CompilationError(
                f"`{fn.__name__}` can only be called inside a kernel", fix="call it from a `@gluon.jit` function"
            )
        keywords = {name: unwrap(value) for name, value in kwargs.items() if name not in _GLUON_HANDLES}
        return fn(*map(unwrap, args), **keywords)

    return cast(Function, call)


def named(fn: Function, name: str, doc: str) -> Function:
    """Makes a builtin of one of a family of functions, which differ in what they close over."""
    fn.__name__ = fn.__qualname__ = name
    fn.__doc__ = doc
    return builtin(fn)


def jit(fn: Function) -> Function:
    """Marks a library function that is written in the language."""
    return cast(Function, JitFunction(fn))


def must_use_result(x: Any, s: str | bool = True) -> Any:
    """Makes it an error to call the function `x` and drop its result. `@must_use_result("why")` adds a reason."""
    if isinstance(x, str):
        return lambda fn: must_use_result(fn, x)
    x._must_use_result = s
    return x


def suggestion(name: str, known: Iterable[str]) -> str:
    """Returns a fix for a misspelt name, or nothing if no known name is close."""
    close = difflib.get_close_matches(name, [other for other in known if not other.startswith("_")], n=3)
    return f"did you mean {' or '.join(f'`{other}`' for other in close)}?" if close else ""


def describe(value: Any) -> str:
    """Returns the words that stand for a value in an error."""
    if isinstance(value, Leaf):
        return f"a run-time {value}"
    if inspect.isclass(value):
        return f"the class {value.__name__}"
    text = repr(value)
    return text if len(text) <= _LONGEST_DESCRIPTION else f"{text[:_LONGEST_DESCRIPTION]}..."


def static(value: Any, what: str) -> Any:
    """Returns `value`, which must be known when compiling."""
    if isinstance(value, Leaf):
        raise CompilationError(
            f"{what} must be known when compiling, but is {describe(value)}",
            cause="a parameter or variable holds a run-time value unless it is annotated, even after `n = 4`",
            fix="annotate it: `n: gl.constexpr`",
        )
    return value


def static_flag(value: Any, name: str) -> bool:
    """Returns the truth of the argument `name`, which must be known when compiling."""
    return bool(static(value, f"`{name}`"))


def static_int(value: Any, what: str) -> int:
    """Returns `value`, which must be an integer that is known when compiling."""
    if not hasattr(static(value, what), "__index__"):
        raise CompilationError(f"{what} must be an integer, not {describe(value)}", fix="pass an integer")
    return operator.index(value)


def static_ints(values: Any, what: str) -> tuple[int, ...]:
    """Returns `values`, which must be a list of integers that are known when compiling."""
    if not is_sequence(values):
        raise CompilationError(f"{what} must be a list, not {describe(values)}", fix="write it as in `[64, 32]`")
    return tuple(static_int(value, f"each entry of {what}") for value in values)


def spread(values: Sequence[Any]) -> Sequence[Any]:
    """Returns the items of a `*shape` parameter, given either one by one or as one list."""
    return values[0] if len(values) == 1 and is_sequence(values[0]) else values


def axis_index(axis: Any, rank: int, what: str = "axis") -> int:
    """Returns an axis as counted from the front. A negative one counts from the back."""
    index = static_int(axis, f"`{what}`")
    if not -rank <= index < rank:
        fix = f"use a value from {-rank} to {rank - 1}" if rank else "pass a tensor: a scalar has no axes"
        raise CompilationError(f"{what} {index} is out of range for rank {rank}", fix=fix)
    return index % rank


def one_of(value: Any, choices: Sequence[Any], what: str) -> Any:
    """Returns `value`, which must be among `choices`."""
    if static(value, f"`{what}`") not in choices:
        raise CompilationError(f"`{what}` cannot be {value!r}", fix=f"use one of {', '.join(map(repr, choices))}")
    return value


def instance(value: Any, kind: Any, what: str, wanted: str) -> Any:
    """Returns `value`, which must be a `kind`. `wanted` says that in words."""
    if not isinstance(value, kind):
        raise CompilationError(f"{what} must be {wanted}, not {describe(value)}", fix=f"pass {wanted}")
    return value


def element_type(value: Any, what: str = "the dtype") -> dtype:
    """Returns `value`, which must be the type of a number or pointer."""
    element = instance(value, dtype, what, "a dtype, such as gl.float32").scalar
    if element.is_void():
        raise CompilationError(f"{what} cannot be void", fix="pass a dtype, such as gl.float32")
    return element
