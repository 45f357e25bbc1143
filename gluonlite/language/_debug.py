"""Prints, assertions and breakpoints."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gluonlite.core.dtypes import int1
from gluonlite.core.errors import CompileTimeAssertionFailure
from gluonlite.ir import ops
from gluonlite.language._builtin import builtin, emit, instance, static, static_flag
from gluonlite.language._constexpr import is_sequence
from gluonlite.language._structure import Leaf, map_leaves
from gluonlite.language._tensor import convert, literal, tensor, to_tensor


@builtin
def static_print(*values: Any, sep: str = " ", end: str = "\n", file: Any = None, flush: bool = False) -> None:
    """Runs Python's `print` while compiling. A run-time value shows its type."""
    print(*values, sep=sep, end=end, file=file, flush=flush)


@builtin
def static_assert(cond: Any, msg: Any = "") -> None:
    """Refuses the kernel unless a compile-time condition is true."""
    if not static(cond, "the condition of `static_assert`"):
        raise CompileTimeAssertionFailure(
            f"static assertion failed{f': {msg}' if msg else ''}", fix="pass arguments for which the condition holds"
        )


def _shown(named: list[tuple[str, tensor]]) -> dict[str, Any]:
    return {"names": [name for name, _ in named], "signed": [x.dtype.is_int_signed() for _, x in named]}


@builtin
def device_print(prefix: str, *args: Any, hex: bool = False) -> None:
    """Prints `prefix`, then scalars and tensors, when the kernel runs."""
    instance(prefix, str, "the first argument of a print", 'a string, as in `gl.device_print("x", x)`')
    values = [to_tensor(x) for arg in args for x in (arg if is_sequence(arg) else [arg])]
    emit(
        ops.print_,
        values,
        prefix=prefix,
        hex=static_flag(hex, "hex"),
        **_shown([(x.handle.name, x) for x in values]),
    )


@builtin
def device_assert(cond: Any, msg: str = "", mask: Any = None) -> None:
    """Stops the kernel if `cond` is false anywhere that `mask` is true.

    The simulator always checks it. A GPU does when the kernel is launched with `debug=True`.
    """
    if not literal(cond):
        holds = convert(cond, int1) if mask is None else convert(cond, int1) | ~convert(mask, int1)
        emit(ops.assert_, holds, message=str(static(msg, "an assertion's message")))


@builtin
def breakpoint() -> None:
    """Stops the simulator at this line, with the function's scalars and tensors on show. A GPU passes over it."""
    stop_with({})


def stop_with(variables: Mapping[str, Any]) -> None:
    """Appends a breakpoint that shows these variables. The frontend calls it in place of `breakpoint`."""
    named: list[tuple[str, tensor]] = []

    def collect(leaf: Leaf, name: str) -> Leaf:
        if isinstance(leaf, tensor):
            named.append((name, leaf))
        return leaf

    for name, value in variables.items():
        map_leaves(collect, value, name)
    emit(ops.breakpoint_, [x for _, x in named], **_shown(named))
