"""Promises to the compiler."""

from __future__ import annotations

from typing import Any

from gluonlite.core.dtypes import int1
from gluonlite.ir import ops
from gluonlite.language._builtin import builtin, emit, static_ints
from gluonlite.language._constexpr import is_sequence
from gluonlite.language._tensor import apply, convert, literal, to_tensor


@builtin
def assume(cond: Any) -> None:
    """Promises that a condition is true, so that the compiler may simplify."""
    if not literal(cond):
        emit(ops.assume, convert(cond, int1))


@builtin
def expect_zero(x: Any, mask: Any) -> Any:
    """Returns `x`, which the author expects to be zero, or too small to matter, where `mask` is true.

    Nothing is checked.
    """
    return x


def _hint(kind: str, input: Any, values: Any) -> Any:
    if literal(input) is not None:
        return input
    x = to_tensor(input)
    numbers = static_ints(values if is_sequence(values) else [values], f"the values of `{kind}`")
    return apply(ops.hint, x.dtype, x, kind=kind, values=numbers)


@builtin
def multiple_of(input: Any, values: Any) -> Any:
    """Returns `input`, with a promise for each dimension: each run of consecutive values starts at a multiple of it."""
    return _hint("multiple_of", input, values)


@builtin
def max_contiguous(input: Any, values: Any) -> Any:
    """Returns `input`, with a promise for each dimension: the values are consecutive in aligned runs of that length."""
    return _hint("max_contiguous", input, values)


@builtin
def max_constancy(input: Any, values: Any) -> Any:
    """Returns `input`, with a promise for each dimension: the values are equal in aligned runs of that length."""
    return _hint("max_constancy", input, values)


HINTS = (multiple_of, max_contiguous, max_constancy)
"""As a statement of its own, `gl.multiple_of(x, 16)` applies to later uses of `x`."""
