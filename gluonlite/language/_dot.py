"""Matrix products of tensors in any layout. The accumulator's layout chooses the instruction."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gluonlite import ir, layouts
from gluonlite.core import dtypes
from gluonlite.core.dtypes import dtype, float16, float32
from gluonlite.core.errors import CompilationError
from gluonlite.ir import ops
from gluonlite.language._arithmetic import where
from gluonlite.language._block_pointer import coalesced_layout
from gluonlite.language._builtin import builtin, one_of
from gluonlite.language._library import fp4_to_fp
from gluonlite.language._shapes import convert_layout, expand_dims, in_layout_of, reshape, trans, zeros
from gluonlite.language._shared import allocate_shared_memory
from gluonlite.language._tensor import apply, convert, layout_of, shape_of, tensor, to_tensor
from gluonlite.language.nvidia.hopper import fence_async_shared, mma_v2, warpgroup_mma

Product = Callable[[tensor, tensor, tensor, int | None], tensor]

_SCALED_FORMATS = {"e4m3": dtypes.float8e4nv, "e5m2": dtypes.float8e5, "bf16": dtypes.bfloat16, "fp16": float16}


@builtin
def dot_fma(a: Any, b: Any, acc: Any) -> tensor:
    """`acc + a @ b` by scalar multiply-adds in the type of `acc`.

    `acc` is in a `BlockedLayout`, and `a` and `b` are in `DotOperandLayout`s of it.
    """
    acc = to_tensor(acc)
    return apply(ops.dot_fma, acc.dtype, convert(a, acc.dtype), convert(b, acc.dtype), acc)


def as_operands(a: tensor, b: tensor, parent: Any, k_width: int) -> list[tensor]:
    """`a` and `b` in the operand layouts of `parent`."""
    return [convert_layout(x, layouts.DotOperandLayout(index, parent, k_width)) for index, x in enumerate((a, b))]


def _by_fma(a: tensor, b: tensor, acc: tensor) -> tensor:
    layout = layout_of(acc)
    blocked = layout if isinstance(layout, layouts.BlockedLayout) else coalesced_layout(shape_of(acc), 4)
    a, b = as_operands(a, b, blocked, 0)
    return convert_layout(dot_fma(a, b, convert_layout(acc, blocked)), layout)


def _staged(x: tensor, k_dim: int) -> Any:
    """`x` in shared memory. Only 16-bit operands may have anything but K as their contiguous dimension."""
    transposed = k_dim == 0 and x.dtype.primitive_bitwidth != 16
    layout = layouts.NVMMASharedLayout.get_default_for(shape_of(x), x.dtype, transposed=transposed)
    return allocate_shared_memory(x.dtype, shape_of(x), layout, x)


def _by_nvidia_mma(a: tensor, b: tensor, acc: tensor, imprecise_depth: int | None) -> tensor:
    layout = layout_of(acc)
    if layout.version[0] == 2:
        a, b = as_operands(a, b, layout, max(1, 32 // a.dtype.primitive_bitwidth))
        return mma_v2(a, b, acc)
    left, right = _staged(a, 1), _staged(b, 0)
    fence_async_shared()
    return warpgroup_mma(left, right, acc, max_num_imprecise_acc=imprecise_depth)


MATRIX_PRODUCTS: dict[type, Product] = {layouts.NVMMADistributedLayout: _by_nvidia_mma}
"""The matrix instruction for each class of accumulator layout. A vendor's module adds its own."""


def _tf32_parts(x: tensor) -> tuple[tensor, tensor]:
    """The part of each float32 that tf32 holds exactly, and the rest."""
    head = (x.to(dtypes.uint32, bitcast=True) & 0xFFFFE000).to(float32, bitcast=True)
    return head, x - head


def _accumulator(a: tensor, b: tensor, acc: Any, element: dtype) -> tensor:
    """`acc`, or zeros: in the parent of an operand's `DotOperandLayout`, or else in a blocked layout."""
    if not 2 <= len(shape_of(a)) == len(shape_of(b)) <= 3:
        raise CompilationError(f"cannot multiply {a} by {b}", fix="pass [M, K] and [K, N], or a batch of each")
    if acc is None:
        shape = (*shape_of(a)[:-1], shape_of(b)[-1])
        parents = [layout_of(x).parent for x in (a, b) if isinstance(layout_of(x), layouts.DotOperandLayout)]
        acc = zeros(shape, element, parents[0] if parents else coalesced_layout(shape, 4))
    ops.check_product("dot", a.handle, b.handle, to_tensor(acc).handle)
    return acc


@builtin
def dot(
    input: Any,
    other: Any,
    acc: Any = None,
    input_precision: str | None = None,
    allow_tf32: bool | None = None,
    max_num_imprecise_acc: int | None = None,
    out_dtype: dtype = float32,
) -> tensor:
    """`acc + input @ other`, with the operands moved to wherever the instruction needs them.

    An accumulator in an MMA layout uses the tensor cores; any other uses scalar multiply-adds. On tensor cores float32
    is read as tf32, unless `input_precision` is `"tf32x3"` (three products) or `"ieee"` (multiply-adds).
    """
    a, b = to_tensor(input), to_tensor(other)
    if ir.signless(a.dtype) != ir.signless(b.dtype) and not (a.dtype.is_fp8() and b.dtype.is_fp8()):
        raise CompilationError(f"cannot multiply {a.dtype} by {b.dtype}", fix="convert one with `.to(...)`")
    precision = input_precision or ("ieee" if allow_tf32 is False else "tf32")
    precision = one_of(precision.lower(), ("tf32", "tf32x3", "ieee"), "input_precision") if a.dtype == float32 else ""
    usual = dtypes.int32 if a.dtype.is_int() else a.dtype if a.dtype == dtypes.float64 else float32
    acc = _accumulator(a, b, acc, out_dtype if a.dtype == float16 or a.dtype.is_fp8() else usual)
    product = MATRIX_PRODUCTS.get(type(layout_of(acc)))
    if product is None or precision == "ieee":
        return _by_fma(a, b, acc)
    if precision == "tf32x3":
        (a, a_rest), (b, b_rest) = _tf32_parts(a), _tf32_parts(b)
        small = product(a_rest, b, product(a, b_rest, zeros(shape_of(acc), acc.dtype, layout_of(acc)), None), None)
        acc = acc + where(small == small, small, 0)  # An infinite operand has a NaN for its rest.
    return product(a, b, acc, max_num_imprecise_acc)


def _decoded(x: tensor, scale: Any, format: str, k_pack: bool, element: dtype) -> tensor:
    """An operand with K last, as `element`, times its scales."""
    if one_of(format, ("e2m1", *_SCALED_FORMATS), "format") == "e2m1":
        x = fp4_to_fp(x, element, -1 if k_pack else -2)
    else:
        x = convert(x.to(_SCALED_FORMATS[format], bitcast=True), element)
    if scale is None:
        return x
    scale = to_tensor(scale)
    if scale.dtype.is_int():  # A byte that is a float32's exponent. 0 is 2**-127, which is subnormal, and 255 is NaN.
        byte = scale.to(dtypes.uint8).to(dtypes.uint32)
        scale = where(byte == 255, 0x7FC00000, where(byte == 0, 1 << 22, byte << 23)).to(float32, bitcast=True)
    groups = shape_of(scale)
    if groups[:-1] != shape_of(x)[:-1] or shape_of(x)[-1] % groups[-1]:
        raise CompilationError(
            f"scales of shape {list(groups)} do not fit their operand",
            fix="give [M, K // 32] scales for `lhs`, and [N, K // 32] for `rhs`",
        )
    grouped = reshape(x, *groups, shape_of(x)[-1] // groups[-1])
    factors = expand_dims(convert_layout(convert(scale, float32), _without_last(grouped)), -1)
    return in_layout_of(reshape(convert(grouped * factors, element), shape_of(x)), x)


def _without_last(x: tensor) -> Any:
    layout = layout_of(x)
    return layouts.SliceLayout(len(shape_of(x)) - 1, layout) if layouts.is_resolved(layout) else None


@builtin
def dot_scaled(
    lhs: Any,
    lhs_scale: Any,
    lhs_format: str,
    rhs: Any,
    rhs_scale: Any,
    rhs_format: str,
    acc: Any = None,
    fast_math: bool = False,
    lhs_k_pack: bool = True,
    rhs_k_pack: bool = True,
    out_dtype: dtype = float32,
) -> tensor:
    """`dot` of microscaled operands, in the formats `"e2m1"` (two to a byte), `"e4m3"`, `"e5m2"`, `"bf16"` or `"fp16"`.

    Scales are None, or one e8m0 byte for each group along K: [M, K // 32] and [N, K // 32]. The operands are scaled in
    registers, to float16 if either is `"fp16"` and otherwise to bfloat16.
    """
    element = float16 if "fp16" in (lhs_format, rhs_format) else dtypes.bfloat16
    a = _decoded(to_tensor(lhs), lhs_scale, lhs_format, lhs_k_pack, element)
    b = trans(_decoded(trans(rhs), rhs_scale, rhs_format, rhs_k_pack, element))
    return dot(a, b, acc, out_dtype=out_dtype)
