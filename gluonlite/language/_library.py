"""Common building blocks, written in the language."""

from __future__ import annotations

from typing import Any

from gluonlite.core import dtypes
from gluonlite.ir import ops
from gluonlite.language import _reductions, math
from gluonlite.language._arithmetic import minimum
from gluonlite.language._builtin import axis_index, builder, builtin, jit, one_of
from gluonlite.language._constexpr import constexpr
from gluonlite.language._debug import static_assert
from gluonlite.language._shapes import join, permute, reshape
from gluonlite.language._tensor import apply, method, tensor, to_tensor


@method
@jit
def cdiv(x: Any, div: Any) -> Any:
    """Returns `x / div` rounded up, for positive integers."""
    return (x + (div - 1)) // div


@method
@jit
def sigmoid(x: Any) -> tensor:
    """Returns `1 / (1 + exp(-x))`."""
    return 1 / (1 + math.exp(-x))


@method
@jit
def softmax(x: Any, dim: int | None = None, keep_dims: bool | None = False, ieee_rounding: bool = False) -> tensor:
    """Returns the exponentials along `dim`, by default 0, divided by their sum.

    The result always has the shape of `x`.
    """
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
    """Alternates the elements of `a` and `b` along the last dimension."""
    pairs = join(a, b)
    return reshape(pairs, [*pairs.shape[:-2], 2 * pairs.shape[-2]]) if len(pairs.shape) > 1 else pairs


@jit
def cat(input: Any, other: Any, can_reorder: bool = False, dim: int = 0) -> tensor:
    """Puts two tensors of one shape and layout one after the other along `dim`."""
    static_assert(input.shape == other.shape, f"`cat` needs equal shapes, not {input.shape} and {other.shape}")
    rank: constexpr = len(input.shape)
    axis: constexpr = axis_index(dim, rank, "dim")
    halves = permute(join(input, other), [*range(axis), rank, *range(axis, rank)])
    return reshape(halves, [*input.shape[:axis], 2 * input.shape[axis], *input.shape[axis + 1 :]])


@builtin
def fp4_to_fp(src: Any, elem_type: dtypes.dtype, axis: int) -> tensor:
    """Unpacks bytes that each hold two e2m1 floats, low half first, into float16 or bfloat16. `axis` doubles."""
    packed = to_tensor(src)
    one_of(packed.dtype, (dtypes.uint8, dtypes.int8), "src.dtype")
    one_of(elem_type, (dtypes.float16, dtypes.bfloat16), "elem_type")
    axis = axis_index(axis, len(packed.shape))
    if "v_perm" in builder().target.features:
        return apply(ops.scaled_upcast, elem_type, packed, None, element=elem_type, axis=axis)
    codes = apply(ops.unpack_fp4, dtypes.uint8, packed, axis=axis).to(dtypes.uint16)
    # Moved to the low end of float16's exponent, the bits mean the value times 2**-14, subnormal 0.5 included.
    tiny = ((codes & 7) << 9 | (codes & 8) << 12).to(dtypes.float16, bitcast=True)
    return (tiny * 2.0**14).to(elem_type)
