"""Matrix products of tensors in any layout. The compiler chooses the instruction once it knows the layouts."""

from __future__ import annotations

import math
from typing import Any

from gluonlite import ir, layouts
from gluonlite.core import dtypes
from gluonlite.core.dtypes import dtype, float16, float32
from gluonlite.core.errors import CompilationError
from gluonlite.ir import ops
from gluonlite.language._arithmetic import where
from gluonlite.language._builtin import builder, builtin, one_of, static_int
from gluonlite.language._library import fp4_to_fp
from gluonlite.language._shapes import convert_layout, expand_dims, in_layout_of, reshape, trans, zeros
from gluonlite.language._tensor import apply, convert, layout_of, shape_of, tensor, to_tensor

_SCALED_FORMATS = {"e4m3": dtypes.float8e4nv, "e5m2": dtypes.float8e5, "bf16": dtypes.bfloat16, "fp16": float16}


@builtin
def dot_fma(a: Any, b: Any, acc: Any) -> tensor:
    """Computes `acc + a @ b` by scalar multiply-adds in the type of `acc`.

    `acc` is in a `BlockedLayout`, and `a` and `b` are in `DotOperandLayout`s of it.
    """
    acc = to_tensor(acc)
    return apply(ops.dot_fma, acc.dtype, convert(a, acc.dtype), convert(b, acc.dtype), acc)


def _tf32_parts(x: tensor) -> tuple[tensor, tensor]:
    """Returns the part of each float32 that tf32 holds exactly, and the rest."""
    head = (x.to(dtypes.uint32, bitcast=True) & 0xFFFFE000).to(float32, bitcast=True)
    return head, x - head


def _accumulator(a: tensor, b: tensor, out_dtype: dtype) -> tensor:
    """Returns zeros to add a product to: in the parent of an operand's `DotOperandLayout`, or else left open."""
    usual = dtypes.int32 if a.dtype.is_int() else a.dtype if a.dtype == dtypes.float64 else float32
    element = out_dtype if a.dtype == float16 or a.dtype.is_fp8() else usual
    parents = [layout_of(x).parent for x in (a, b) if isinstance(layout_of(x), layouts.DotOperandLayout)]
    return zeros((*shape_of(a)[:-1], shape_of(b)[-1]), element, parents[0] if parents else None)


def _product(a: tensor, b: tensor, acc: tensor, **attributes: Any) -> tensor:
    """Emits the op, which takes at most one batch dimension."""
    shapes = [shape_of(x) for x in (a, b, acc)]
    if len(shapes[0]) > 3 and shapes[0][:-2] == shapes[1][:-2] == shapes[2][:-2]:
        a, b, total = (reshape(x, math.prod(shapes[0][:-2]), *shape_of(x)[-2:]) for x in (a, b, acc))
        return reshape(_product(a, b, total, **attributes), shapes[2])
    return apply(ops.dot, acc.dtype, a, b, acc, signed=[not x.dtype.is_int_unsigned() for x in (a, b)], **attributes)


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
    """Returns `acc + input @ other`, with the operands moved to wherever the instruction needs them.

    It uses the tensor cores, unless `acc` is stated to have a layout that is not theirs. NVIDIA's read float32 as tf32,
    unless `input_precision` is `"tf32x3"` (three products) or `"ieee"` (multiply-adds).
    """
    a, b = to_tensor(input), to_tensor(other)
    if ir.signless(a.dtype) != ir.signless(b.dtype) and not (a.dtype.is_fp8() and b.dtype.is_fp8()):
        raise CompilationError(f"cannot multiply {a.dtype} by {b.dtype}", fix="convert one with `.to(...)`")
    precision = input_precision or ("ieee" if allow_tf32 is False else "tf32")
    precision = one_of(precision.lower(), ("tf32", "tf32x3", "ieee"), "input_precision") if a.dtype == float32 else ""
    if not 2 <= len(shape_of(a)) == len(shape_of(b)):
        raise CompilationError(f"cannot multiply {a} by {b}", fix="pass [M, K] and [K, N], or a batch of each")
    acc = _accumulator(a, b, out_dtype) if acc is None else to_tensor(acc)
    if a.dtype.is_int() != acc.dtype.is_int() or acc.dtype.primitive_bitwidth == 64:
        a, b, precision = convert(a, acc.dtype), convert(b, acc.dtype), "ieee"
    is_for_tensor_cores = isinstance(layout_of(acc), layouts.NVMMADistributedLayout) or not layouts.is_resolved(
        layout_of(acc)
    )
    if precision == "tf32x3" and is_for_tensor_cores and "mma_v2" in builder().target.features:
        (a, a_rest), (b, b_rest) = _tf32_parts(a), _tf32_parts(b)
        small = _product(a_rest, b, _product(a, b_rest, zeros(shape_of(acc), acc.dtype, layout_of(acc))))
        acc = acc + where(small == small, small, 0)  # An infinite operand has a NaN for its rest.
    depth = static_int(max_num_imprecise_acc or 0, "`max_num_imprecise_acc`")
    imprecise_depth = depth if a.dtype.is_fp8() and depth <= shape_of(a)[-1] else 0
    return _product(a, b, acc, ieee=precision == "ieee", imprecise_depth=imprecise_depth)


def _decoded(x: tensor, scale: Any, format: str, k_pack: bool, element: dtype) -> tensor:
    """Returns an operand with K last, as `element`, times its scales."""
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
    """Returns `dot` of microscaled operands, in the formats `"e2m1"` (two to a byte), `"e4m3"`, `"e5m2"`, `"bf16"` or
    `"fp16"`.

    Scales are None, or one e8m0 byte for each group along K: [M, K // 32] and [N, K // 32]. The operands are scaled in
    registers, to float16 if either is `"fp16"` and otherwise to bfloat16.
    """
    element = float16 if "fp16" in (lhs_format, rhs_format) else dtypes.bfloat16
    a = _decoded(to_tensor(lhs), lhs_scale, lhs_format, lhs_k_pack, element)
    b = trans(_decoded(trans(rhs), rhs_scale, rhs_format, rhs_k_pack, element))
    return dot(a, b, acc, out_dtype=out_dtype)
