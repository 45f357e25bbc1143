"""Divides by a number that the host knows. A GPU has no instruction for division, so the host gives a reciprocal."""

from __future__ import annotations

from typing import Any, NamedTuple

import gluonlite as gluon
from gluonlite import cdiv
from gluonlite import language as gl


class Divisor(NamedTuple):
    """A number, and its reciprocal rounded up to `multiplier / 2 ** (31 + shift)`.

    The multiplier has 32 bits, which makes the quotient of any int32 exact. A kernel that makes a divisor for itself
    leaves the reciprocal out.
    """

    value: Any
    multiplier: Any = None
    shift: Any = None


def divisor(value: int) -> Divisor:
    """The divisor for `value`, from 0 to 2³¹ - 1. Zero will only serve to divide zero.

    >>> _, multiplier, shift = divisor(7)
    >>> 100 * multiplier >> 31 + shift
    14
    """
    shift = max(value - 1, 0).bit_length()
    return Divisor(value, cdiv(1 << 31 + shift, max(value, 1)), shift)


@gluon.jit
def divide(number: Any, by: Any) -> Any:
    """The quotient and remainder of an int32 that is not negative, by a `Divisor`."""
    number = gl.to_tensor(number).to(gl.uint32)
    if by.multiplier is None:
        quotient = number // gl.maximum(by.value, 1).to(gl.uint32)
    else:
        quotient = gl.umulhi(2 * number, by.multiplier.to(gl.uint32)) >> by.shift.to(gl.uint32)
    return quotient.to(gl.int32), number.to(gl.int32) - quotient.to(gl.int32) * by.value
