"""Common building blocks, written in the language."""

from __future__ import annotations

from typing import Any

from gluonlite.core import dtypes
from gluonlite.ir import ops
from gluonlite.language import _reductions, math
from gluonlite.language._arithmetic import minimum, where
from gluonlite.language._builtin import axis_index, builtin, jit, one_of
from gluonlite.language._constexpr import constexpr, constexpr_function
from gluonlite.language._debug import static_assert
from gluonlite.language._loops import static_range
from gluonlite.language._shapes import in_layout_of, indices_along, join, permute, reshape
from gluonlite.language._tensor import apply, method, tensor, to_tensor
from gluonlite.language._types import get_int_dtype


@method
@jit
def cdiv(x: Any, div: Any) -> Any:
    """`x / div` rounded up, for positive integers."""
    return (x + (div - 1)) // div


@method
@jit
def sigmoid(x: Any) -> tensor:
    """`1 / (1 + exp(-x))`."""
    return 1 / (1 + math.exp(-x))


@method
@jit
def softmax(x: Any, dim: int | None = None, keep_dims: bool | None = False, ieee_rounding: bool = False) -> tensor:
    """The exponentials along `dim`, by default 0, divided by their sum. The result always has the shape of `x`."""
    powers = math.exp(x - _reductions.max(x, dim or 0, keep_dims=True))
    return math.fdiv(powers, _reductions.sum(powers, dim or 0, keep_dims=True), ieee_rounding)


@jit
def swizzle2d(i: Any, j: Any, size_i: Any, size_j: Any, size_g: Any) -> Any:
    """Maps row-major tile indices to an order that goes down the columns of each group of `size_g` rows."""
    number = i * size_j + j
    first_row = number // (size_g * size_j) * size_g
    rows = minimum(size_i - first_row, size_g)
    within = number % (size_g * size_j)
    return first_row + within % rows, within // rows


@jit
def interleave(a: Any, b: Any) -> tensor:
    """The elements of `a` and `b` in turn along the last dimension."""
    pairs = join(a, b)
    return reshape(pairs, [*pairs.shape[:-2], 2 * pairs.shape[-2]]) if len(pairs.shape) > 1 else pairs


@jit
def cat(input: Any, other: Any, can_reorder: bool = False, dim: int = 0) -> tensor:
    """Two tensors of one shape and layout, one after the other along `dim`."""
    static_assert(input.shape == other.shape, f"`cat` needs equal shapes, not {input.shape} and {other.shape}")
    rank: constexpr = len(input.shape)
    axis: constexpr = axis_index(dim, rank, "dim")
    halves = permute(join(input, other), [*range(axis), rank, *range(axis, rank)])
    return reshape(halves, [*input.shape[:axis], 2 * input.shape[axis], *input.shape[axis + 1 :]])


@constexpr_function
def _index_bits(shape: Any, dim: int) -> int:
    static_assert(shape[dim] & shape[dim] - 1 == 0, f"the extent must be a power of two, not {shape[dim]}")
    return shape[dim].bit_length() - 1


@jit
def _partner(x: tensor, dim: int, bit: int) -> tensor:
    """For each element, the one whose index along `dim` differs in just that bit."""
    shape: constexpr = [*x.shape[:dim], x.shape[dim] >> bit + 1, 2, 1 << bit, *x.shape[dim + 1 :]]
    pairs = reshape(x.to(get_int_dtype(x.dtype.primitive_bitwidth, signed=True), bitcast=True), shape)
    others = pairs ^ _reductions.xor_sum(pairs, dim + 1, keep_dims=True)
    return in_layout_of(reshape(others, x.shape), x).to(x.dtype, bitcast=True)


@method
@jit
def flip(x: Any, dim: int | None = None) -> tensor:
    """`x` reversed along `dim`, by default the last."""
    axis: constexpr = axis_index(-1 if dim is None else dim, len(x.shape), "dim")
    for bit in static_range(_index_bits(x.shape, axis)):
        x = _partner(x, axis, bit)
    return x


@jit
def _follows(a: tensor, b: tensor) -> tensor:
    """Says whether `a` comes after `b` in rising order, in which NaNs come last."""
    return (a > b) | ((a != a) & (b == b)) if a.dtype.is_floating() else a > b


@method
@jit
def sort(x: Any, dim: int | None = None, descending: Any = 0) -> tensor:
    """Sorts `x` along `dim`, by default the last. A NaN counts as the greatest value, as in NumPy and torch."""
    axis: constexpr = axis_index(-1 if dim is None else dim, len(x.shape), "dim")
    index = indices_along(x, axis)
    for stage in static_range(1, _index_bits(x.shape, axis) + 1):
        # Runs of 2**stage elements are merged, in alternating directions until the last stage.
        falling = (index >> stage & 1) != (1 if descending else 0)
        for bit in static_range(stage - 1, -1, -1):
            other = _partner(x, axis, bit)
            wants_greater = ((index >> bit & 1) == 1) ^ falling
            x = where(where(wants_greater, _follows(other, x), _follows(x, other)), other, x)
    return x


@builtin
def fp4_to_fp(src: Any, elem_type: dtypes.dtype, axis: int) -> tensor:
    """Unpacks bytes that each hold two e2m1 floats, low half first, into float16 or bfloat16. `axis` doubles."""
    packed = to_tensor(src)
    one_of(packed.dtype, (dtypes.uint8, dtypes.int8), "src.dtype")
    one_of(elem_type, (dtypes.float16, dtypes.bfloat16), "elem_type")
    codes = apply(ops.unpack_fp4, dtypes.uint8, packed, axis=axis_index(axis, len(packed.shape))).to(dtypes.uint16)
    # Moved to the low end of float16's exponent, the bits mean the value times 2**-14, subnormal 0.5 included.
    tiny = ((codes & 7) << 9 | (codes & 8) << 12).to(dtypes.float16, bitcast=True)
    return (tiny * 2.0**14).to(elem_type)
