"""Reversing, sorting and selecting along a dimension, written in the language.

All of them pair each element with the one whose index differs in a single bit. Sorting is Batcher's bitonic network: a
run that rises and then falls is *bitonic*, and comparing such pairs from the top bit down puts it in order. So runs of
2, 4, 8... elements are sorted in alternating directions, which makes every two neighbours one bitonic run.
"""

from __future__ import annotations

from typing import Any

from gluonlite.core.dtypes import dtype, float16, uint8
from gluonlite.language import _reductions
from gluonlite.language._arithmetic import maximum, minimum, where
from gluonlite.language._builtin import axis_index, jit, static_int
from gluonlite.language._combine import reduce
from gluonlite.language._constexpr import constexpr, constexpr_function
from gluonlite.language._debug import static_assert
from gluonlite.language._loops import static_range
from gluonlite.language._shapes import in_layout_of, indices_along, reshape
from gluonlite.language._tensor import method, tensor
from gluonlite.language._types import get_int_dtype


@constexpr_function
def _axis(x: tensor, dim: int | None) -> int:
    return axis_index(-1 if dim is None else dim, len(x.shape), "dim")


@constexpr_function
def _index_bits(extent: int, what: str = "the extent") -> int:
    static_assert(extent > 0 and extent & extent - 1 == 0, f"{what} must be a power of two, not {extent}")
    return extent.bit_length() - 1


@jit
def _in_pairs(x: tensor, axis: int, bit: int) -> tensor:
    """Splits `axis` in three, so that the middle one, `axis + 1`, is that bit of the index."""
    return reshape(x, [*x.shape[:axis], x.shape[axis] >> bit + 1, 2, 1 << bit, *x.shape[axis + 1 :]])


@jit
def _partner(x: tensor, axis: int, bit: int) -> tensor:
    """Gives, for each element, the one whose index along `axis` differs in just that bit."""
    pairs = _in_pairs(x.to(get_int_dtype(x.dtype.primitive_bitwidth, signed=True), bitcast=True), axis, bit)
    others = pairs ^ _reductions.xor_sum(pairs, axis + 1, keep_dims=True)
    return in_layout_of(reshape(others, x.shape), x).to(x.dtype, bitcast=True)


@constexpr_function
def _with_infinities(element: dtype) -> dtype:
    """Gives a float type that holds every value of `element`, and has its NaNs where IEEE 754 puts them."""
    return float16 if element.is_fp8() and not element.is_fp8e5() else element


@jit
def _keys(x: tensor) -> tensor:
    """Gives integers that are in the order of `x`, with NaNs last. The hardware orders two of them in one step."""
    if not x.dtype.is_floating():
        return x.to(uint8) if x.dtype.is_bool() else x
    wide = x.to(_with_infinities(x.dtype))
    width: constexpr = wide.dtype.primitive_bitwidth
    bits = wide.to(get_int_dtype(width, signed=False), bitcast=True)
    ordered = where(bits >> width - 1 == 1, ~bits, bits | 1 << width - 1)
    # The NaNs that have a sign are now the smallest keys. Subtracting their number wraps them around to the top.
    return ordered - ((1 << wide.dtype.fp_mantissa_width) - 1)


@jit
def _values(keys: tensor, element: dtype) -> tensor:
    """Undoes `_keys`."""
    if not element.is_floating():
        return keys.to(element)
    wide: constexpr = _with_infinities(element)
    width: constexpr = wide.primitive_bitwidth
    ordered = keys + ((1 << wide.fp_mantissa_width) - 1)
    bits = where(ordered >> width - 1 == 1, ordered ^ 1 << width - 1, ~ordered)
    return bits.to(wide, bitcast=True).to(element)


@jit
def _merge_runs(x: tensor, axis: int, run_bits: int, descending: Any) -> tensor:
    """Sorts each bitonic run of `2**run_bits` keys. The first goes as `descending` says, and they alternate."""
    index = indices_along(x, axis)
    # Inverting the bits of a key reverses its order, so every run can be sorted as if it were to rise.
    inversion = (-((index >> run_bits & 1) ^ (1 if descending else 0))).to(x.dtype)
    x ^= inversion
    for bit in static_range(run_bits - 1, -1, -1):
        other = _partner(x, axis, bit)
        x = where((index >> bit & 1) == 1, maximum(x, other), minimum(x, other))
    return x ^ inversion


@jit
def _sort_runs(x: tensor, axis: int, run_bits: int, descending: Any) -> tensor:
    """Does what `_merge_runs` does, for runs in any order."""
    for bits in static_range(1, run_bits + 1):
        x = _merge_runs(x, axis, bits, descending)
    return x


@method
@jit
def flip(x: Any, dim: int | None = None) -> tensor:
    """Reverses `x` along `dim`, by default the last."""
    axis: constexpr = _axis(x, dim)
    for bit in static_range(_index_bits(x.shape[axis])):
        x = _partner(x, axis, bit)
    return x


@method
@jit
def sort(x: Any, dim: int | None = None, descending: Any = 0) -> tensor:
    """Sorts `x` along `dim`, by default the last. A NaN counts as the greatest value, as in NumPy and torch."""
    axis: constexpr = _axis(x, dim)
    return _values(_sort_runs(_keys(x), axis, _index_bits(x.shape[axis]), descending), x.dtype)


@jit
def bitonic_merge(x: Any, dim: int | None = None, descending: Any = 0) -> tensor:
    """Sorts along `dim`, by default the last, an `x` that rises and then falls along it, or falls and then rises."""
    axis: constexpr = _axis(x, dim)
    return _values(_merge_runs(_keys(x), axis, _index_bits(x.shape[axis]), descending), x.dtype)


@jit
def topk(x: Any, k: int, dim: int | None = None) -> tensor:
    """Returns the `k` greatest elements along `dim`, by default the last, in falling order. `k` is a power of two."""
    axis: constexpr = _axis(x, dim)
    run_bits: constexpr = _index_bits(static_int(k, "`k`"), "`k`")
    static_assert(k <= x.shape[axis], f"there are only {x.shape[axis]} elements to take the top {k} of")
    keys = _sort_runs(_keys(x), axis, run_bits, descending=True)
    for _ in static_range(_index_bits(x.shape[axis]) - run_bits):
        # Of a falling run and a rising one, the greater of each pair are the top k of both, and are bitonic.
        greater = reduce(_in_pairs(keys, axis, run_bits), axis + 1, maximum)
        halved = reshape(greater, [*x.shape[:axis], keys.shape[axis] // 2, *x.shape[axis + 1 :]])
        keys = _merge_runs(halved, axis, run_bits, descending=True)
    return _values(keys, x.dtype)
