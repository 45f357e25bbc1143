"""Sums, extrema and running totals, written in the language."""

from __future__ import annotations

from typing import Any

from gluonlite.core.dtypes import dtype, float32, int32, uint32
from gluonlite.language._arithmetic import maximum, minimum, where, without_bfloat16
from gluonlite.language._builtin import axis_index, jit
from gluonlite.language._combine import associative_scan, reduce
from gluonlite.language._constexpr import constexpr, constexpr_function
from gluonlite.language._shapes import indices_along, ravel
from gluonlite.language._tensor import cast, method, tensor


@constexpr_function
def _sum_type(element: dtype) -> dtype:
    """Small integers are summed in 32 bits."""
    if element.is_int() and element.int_bitwidth < 32:
        return int32 if element.is_int_signed() else uint32
    return element


@constexpr_function
def _extremum_type(element: dtype) -> dtype:
    return element if element.primitive_bitwidth >= 32 else float32 if element.is_floating() else int32


@method
@jit
def sum(input: Any, axis: int | None = None, keep_dims: bool = False, dtype: dtype | None = None) -> tensor:
    """Returns the sum along `axis`, or of everything, computed in `dtype`.

    By default small integers widen to 32 bits.
    """
    return reduce(cast(input, dtype or _sum_type(input.dtype)), axis, lambda a, b: a + b, keep_dims)


@method
@jit
def xor_sum(input: Any, axis: int | None = None, keep_dims: bool = False) -> tensor:
    """Returns the bitwise xor of the integers along `axis`, or of all."""
    return reduce(input, axis, lambda a, b: a ^ b, keep_dims)


@method
@jit
def reduce_or(input: Any, axis: int | None, keep_dims: bool = False) -> tensor:
    """Returns the bitwise or of the integers along `axis`, or of all."""
    return reduce(input, axis, lambda a, b: a | b, keep_dims)


@jit
def _better(beats: Any, a: tensor, i: tensor, b: tensor, j: tensor) -> Any:
    # A number wins over a NaN, as in `maximum`. The order must be total, since threads combine in different orders.
    tied = (a == b) | ((a != a) & (b != b))
    first = where(tied, i < j, beats(a, b) | (b != b))
    return where(first, a, b), where(first, i, j)


@jit
def _extremum_with_index(input: Any, axis: int | None, keep_dims: bool, beats: Any) -> Any:
    x = without_bfloat16(ravel(input) if axis is None else input)
    dim: constexpr = 0 if axis is None else axis_index(axis, len(x.shape))
    return reduce((x, indices_along(x, dim)), dim, lambda a, i, b, j: _better(beats, a, i, b, j), keep_dims)


@method
@jit
def max(
    input: Any,
    axis: int | None = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
) -> Any:
    """Returns the greatest element along `axis`, or of all, passing over NaNs. Types under 32 bits widen.

    With `return_indices`, also the index of its first occurrence.
    """
    if return_indices:
        return _extremum_with_index(input, axis, keep_dims, lambda a, b: a > b)
    return reduce(cast(input, _extremum_type(input.dtype)), axis, maximum, keep_dims)


@method
@jit
def min(
    input: Any,
    axis: int | None = None,
    return_indices: bool = False,
    return_indices_tie_break_left: bool = True,
    keep_dims: bool = False,
) -> Any:
    """Returns the least element along `axis`, or of all, passing over NaNs. Types under 32 bits widen.

    With `return_indices`, also the index of its first occurrence.
    """
    if return_indices:
        return _extremum_with_index(input, axis, keep_dims, lambda a, b: a < b)
    return reduce(cast(input, _extremum_type(input.dtype)), axis, minimum, keep_dims)


@method
@jit
def argmax(input: Any, axis: int | None, tie_break_left: bool = True, keep_dims: bool = False) -> tensor:
    """Returns the index of the first greatest element along `axis`."""
    return max(input, axis, return_indices=True, keep_dims=keep_dims)[1]


@method
@jit
def argmin(input: Any, axis: int | None, tie_break_left: bool = True, keep_dims: bool = False) -> tensor:
    """Returns the index of the first least element along `axis`."""
    return min(input, axis, return_indices=True, keep_dims=keep_dims)[1]


@method
@jit
def cumsum(input: Any, axis: int = 0, reverse: bool = False, dtype: dtype | None = None) -> tensor:
    """Returns the running sums along `axis`, computed in `dtype`.

    By default small integers and bfloat16 widen to 32 bits.
    """
    x = without_bfloat16(input)
    return associative_scan(cast(x, dtype or _sum_type(x.dtype)), axis, lambda a, b: a + b, reverse)


@method
@jit
def cumprod(input: Any, axis: int = 0, reverse: bool = False, dtype: dtype | None = None) -> tensor:
    """Returns the running products along `axis`, computed in `dtype`. By default bfloat16 widens to float32."""
    x = without_bfloat16(input)
    return associative_scan(cast(x, dtype or x.dtype), axis, lambda a, b: a * b, reverse)
