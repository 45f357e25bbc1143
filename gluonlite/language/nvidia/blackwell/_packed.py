"""Arithmetic that takes two of a thread's elements in each instruction."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from gluonlite.core.dtypes import dtype as _dtype
from gluonlite.ir import checks, ops
from gluonlite.language._builtin import builtin, element_type, named
from gluonlite.language._promotion import common_type
from gluonlite.language._shapes import broadcast_all
from gluonlite.language._tensor import apply, convert, literal_of, tensor, to_tensor


def _packed(operation: str, operands: list[Any], dtype: _dtype | None) -> tensor:
    """Computes in the type that the tensors and `dtype` have in common, which Python numbers take too."""
    tensors = [x for x in operands if literal_of(x) is None] or operands
    wanted = [] if dtype is None else [element_type(dtype)]
    element = functools.reduce(common_type, [to_tensor(x).dtype for x in tensors] + wanted)
    converted = broadcast_all(*(convert(x, element) for x in operands))
    checks.expect_element(converted[0].handle, ops.PACKED_TYPES[operation], f"the operands of {operation}2")
    return convert(apply(ops.packed_arithmetic, element, converted, operation=operation), dtype or element)


def _binary(operation: str, result: str) -> Callable[..., tensor]:
    def function(lhs: Any, rhs: Any, dtype: _dtype | None = None) -> tensor:
        return _packed(operation, [lhs, rhs], dtype)

    return named(function, f"{operation}2", f"Returns {result}, two elements at a time, as `dtype` if that is given.")


add2 = _binary("add", "`lhs + rhs`")
sub2 = _binary("sub", "`lhs - rhs`")
mul2 = _binary("mul", "`lhs * rhs`")
min2 = _binary("min", "the lesser of two 16-bit floats, passing over a NaN")
max2 = _binary("max", "the greater of two 16-bit floats, passing over a NaN")


@builtin
def fma2(lhs: Any, rhs: Any, acc: Any, dtype: _dtype | None = None) -> tensor:
    """Returns `lhs * rhs + acc` with one rounding, two elements at a time, as `dtype` if that is given."""
    return _packed("fma", [lhs, rhs, acc], dtype)
