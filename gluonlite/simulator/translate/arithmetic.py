"""Does arithmetic as GPUs do it, where NumPy's own differs."""

from __future__ import annotations

import ctypes
import ctypes.util
from collections.abc import Callable
from functools import cache

import numpy as np

from gluonlite.simulator.values import BOOL, F16, F32, F64, S8, SIGNED, U64, UNSIGNED, Numbers


def signed(x: Numbers) -> Numbers:
    return -x.astype(S8) if x.dtype == BOOL else x.view(SIGNED[x.itemsize])


def bits(x: Numbers) -> Numbers:
    return x.view(UNSIGNED[x.itemsize])


def on_signed(function: Callable[..., Numbers]) -> Callable[..., Numbers]:
    """Returns `function` applied to the signed reading of unsigned operands."""
    return lambda *operands: function(*map(signed, operands)).astype(operands[0].dtype)


def in_double(function: Callable[..., Numbers]) -> Callable[..., Numbers]:
    """Returns `function` computed in float64 and rounded once to the first operand's type."""
    return lambda *operands: function(*(x.astype(F64) for x in operands)).astype(operands[0].dtype)


def divide_toward_zero(a: Numbers, b: Numbers) -> Numbers:
    return (a - np.fmod(a, b)) // b


def multiply_high(a: Numbers, b: Numbers) -> Numbers:
    """Returns the upper half of the full product, signed if the operands are."""
    width = 8 * a.itemsize
    return np.asarray(np.asarray(a).astype(object) * np.asarray(b).astype(object) >> width).astype(a.dtype)[()]


@cache
def _c_function(name: str, integers: int, doubles: int) -> np.ufunc:
    function = ctypes.CDLL(ctypes.util.find_library("m"))[name]
    function.restype, function.argtypes = ctypes.c_double, [ctypes.c_int] * integers + [ctypes.c_double] * doubles
    return np.frompyfunc(function, integers + doubles, 1)


def from_c(name: str, *operands: Numbers) -> Numbers:
    """Calls a function of the C library that NumPy lacks. Any integer operands come first."""
    integers = sum(x.dtype.kind == "i" for x in operands)
    return np.asarray(_c_function(name, integers, len(operands) - integers)(*operands), F64)


def add_to_odd(a: Numbers, b: Numbers) -> Numbers:
    """Returns the float64 sum with its last bit set if it is inexact, so that narrowing it rounds only once.

    The exact sum below is just over halfway between two float32s. A plain float64 sum loses that, and rounds down:

    >>> halfway, tiny = np.float64(1 + 2**-24), np.float64(2**-60)
    >>> [bool(total.astype(F32) > 1) for total in (halfway + tiny, add_to_odd(halfway, tiny))]
    [False, True]
    """
    total = a + b
    part = total - a
    lost = (a - (total - part)) + (b - part)
    if not np.count_nonzero(lost):
        return total
    nudged = np.isfinite(lost) & (lost != 0) & (bits(total) & 1 == 0)
    return np.where(nudged, np.nextafter(total, np.copysign(np.inf, lost)), total)


def fma(a: Numbers, b: Numbers, c: Numbers) -> Numbers:
    """Returns `a * b + c`, rounded once."""
    if a.dtype == F64:
        return from_c("fma", a, b, c)
    total = add_to_odd(a.astype(F64) * b.astype(F64), c.astype(F64))
    return total.astype(a.dtype) if a.dtype in (F16, F32) else to_float(total, a.dtype)


def _extremum(choose: np.ufunc, join_zeros: np.ufunc) -> Callable[[Numbers, Numbers], Numbers]:
    def extremum(a: Numbers, b: Numbers) -> Numbers:
        equal = a == b
        if not equal.any():
            return choose(a, b)
        return np.where(equal, join_zeros(bits(a), bits(b)).view(a.dtype), choose(a, b))

    return extremum


# -0.0 is less than 0.0. The first two ignore a NaN; the last two return it.
minnum, maxnum = _extremum(np.fmin, np.bitwise_or), _extremum(np.fmax, np.bitwise_and)
minimum, maximum = _extremum(np.minimum, np.bitwise_or), _extremum(np.maximum, np.bitwise_and)


def round_away(x: Numbers) -> Numbers:
    """Returns the nearest integer, with ties away from zero."""
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def to_integer(x: Numbers, dtype: np.dtype) -> Numbers:
    """Returns a float truncated and clamped to an integer type. NaN gives 0."""
    limits, wide = np.iinfo(dtype), x.astype(F64)
    inside = np.where(wide > limits.min, wide, np.where(np.isnan(wide), 0, limits.min)).astype(dtype)
    return np.where(wide >= limits.max, dtype.type(limits.max), inside)


def to_float(x: Numbers, dtype: np.dtype, toward: float | None = None) -> Numbers:
    """Returns a number rounded to a float type: to nearest, or else `toward` zero or an infinity."""
    # A long double holds any 64-bit integer, and float32 holds any narrower float.
    exact = x.astype(np.longdouble if x.dtype.kind in "iu" or x.dtype == F64 else F32)
    if dtype.itemsize < 4 and exact.dtype != F32:
        # Rounding to odd first keeps the second rounding right.
        chopped = to_float(x, F32, 0.0)
        exact = (bits(chopped) | (chopped != exact)).view(F32)
    nearest = exact.astype(dtype)
    if toward is None:
        return nearest
    rounded = nearest.astype(exact.dtype)
    overshot = (rounded != exact) & ((rounded > exact) == (toward < exact))
    return np.where(overshot, np.nextafter(nearest, dtype.type(toward)), nearest)


def count_ones(x: Numbers) -> Numbers:
    return np.bitwise_count(bits(x)).astype(x.dtype)


def leading_zeros(x: Numbers) -> Numbers:
    smeared = bits(x).astype(U64)
    for shift in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> shift
    return (8 * x.itemsize - np.bitwise_count(smeared)).astype(x.dtype)


def trailing_zeros(x: Numbers) -> Numbers:
    return count_ones(~x & (x - 1))


def reverse_bits(x: Numbers) -> Numbers:
    width = 8 * x.itemsize
    return sum((bits(x) >> bit & 1) << width - 1 - bit for bit in range(width)).astype(x.dtype)  # type: ignore[union-attr]


def unordered(a: Numbers, b: Numbers) -> Numbers:
    return (a != a) | (b != b)


FLOAT_COMPARISONS: dict[str, Callable[[Numbers, Numbers], Numbers]] = {
    "oeq": lambda a, b: a == b,
    "ogt": lambda a, b: a > b,
    "oge": lambda a, b: a >= b,
    "olt": lambda a, b: a < b,
    "ole": lambda a, b: a <= b,
    "one": lambda a, b: (a < b) | (a > b),
    "ord": lambda a, b: ~unordered(a, b),
    "ueq": lambda a, b: ~((a < b) | (a > b)),
    "ugt": lambda a, b: ~(a <= b),
    "uge": lambda a, b: ~(a < b),
    "ult": lambda a, b: ~(a >= b),
    "ule": lambda a, b: ~(a > b),
    "une": lambda a, b: a != b,
    "uno": unordered,
}
