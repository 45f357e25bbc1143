"""Which type an operation on two numbers computes in."""

from __future__ import annotations

import functools
import math
from typing import Any

from gluonlite.core import dtypes
from gluonlite.core.dtypes import dtype, float16, float32, float64
from gluonlite.core.errors import CompilationError

_FLOAT32_RANGE = (2.0**-126, (2 - 2.0**-23) * 2.0**127)


def holds(element: dtype, value: int) -> bool:
    """Says whether the integer type `element` has the value."""
    return element.get_int_min_value() <= value <= element.get_int_max_value()


def literal_type(value: Any) -> dtype:
    """Returns the type of a Python number that has no tensor to take one from."""
    if isinstance(value, bool):
        return dtypes.int1
    if isinstance(value, float):
        fits = value == 0 or not math.isfinite(value) or _FLOAT32_RANGE[0] <= abs(value) <= _FLOAT32_RANGE[1]
        return float32 if fits else float64
    for element in (dtypes.int32, dtypes.uint32, dtypes.int64, dtypes.uint64):
        if holds(element, value):
            return element
    raise CompilationError(
        f"an integer of {value.bit_length()} bits fits no integer type",
        fix="keep it within 64 bits, or make it a float",
    )


def type_of_literals(*numbers: Any) -> dtype:
    """Returns the one type in which these Python numbers all keep their values, as far as there is one.

    >>> type_of_literals(1, 2**31), type_of_literals(-1, 2**31)
    (gl.uint32, gl.int64)
    """
    element = functools.reduce(common_type, map(literal_type, numbers))
    if element.is_floating() or all(holds(element, number) for number in numbers):
        return element
    if not all(holds(dtypes.int64, number) for number in numbers):
        raise CompilationError(f"no integer type holds both {min(numbers)} and {max(numbers)}", fix="make one a float")
    return dtypes.int64


def common_type(left: dtype, right: dtype, *, dividing: bool = False) -> dtype:
    """Returns the type to which both operands are converted. `dividing` is for `/`, `//` and `%`.

    >>> common_type(dtypes.int8, dtypes.uint32), common_type(dtypes.bfloat16, dtypes.int32)
    (gl.uint32, gl.float32)
    """
    pair = {left, right}
    for wide in (float64, float32):
        if wide in pair:
            return wide
    if float16 in pair:
        return float32 if dividing else float16
    if dtypes.bfloat16 in pair:
        return left if left == right and not dividing else float32
    if left.is_fp8() and right.is_fp8():
        return left if left == right else float16
    if not (left.is_int() and right.is_int()):
        raise CompilationError(
            f"{left} and {right} have no common type", fix="convert one of them first, as in `x.to(gl.float32)`"
        )
    if dividing and left.int_signedness != right.int_signedness:
        raise CompilationError(
            f"cannot divide {left} by {right}",
            cause="one is signed and the other is not, so the result would be wrong for some values of either",
            fix=f"convert one to the other's type, as in `x.to({right!r})`",
        )
    return max(left, right, key=lambda element: (element.int_bitwidth, element.is_int_unsigned()))


def type_with_literal(element: dtype, literal: Any, *, dividing: bool = False) -> dtype:
    """Returns the type in which a tensor meets a Python number: the tensor's, unless the number is of a higher kind."""
    own = literal_type(literal)
    if own.kind().value > element.kind().value:
        return common_type(element, own, dividing=dividing)
    if element.is_int() and not holds(element, literal):
        raise CompilationError(
            f"{literal} is out of range for {element}",
            cause=f"a literal takes the tensor's type, and {element} runs from "
            f"{element.get_int_min_value()} to {element.get_int_max_value()}",
            fix=f"convert the tensor first, as in `x.to({own!r})`",
        )
    return common_type(element, element, dividing=dividing)
