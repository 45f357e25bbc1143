"""CDNA4's ops on microscaled formats, whose fp4 or fp8 values share a scale: a power of two in one e8m0 byte."""

from __future__ import annotations

from gluonlite import layouts
from gluonlite.core.dtypes import bfloat16, dtype, float16, float32, int8
from gluonlite.core.errors import CompilationError
from gluonlite.ir import checks
from gluonlite.ir.builder import Builder
from gluonlite.ir.declare import declare
from gluonlite.ir.effects import Access
from gluonlite.ir.graph import Value
from gluonlite.ir.ops.shape import unpack_fp4
from gluonlite.ir.ops.shared import check_one_tile
from gluonlite.ir.types import TensorType, Type, with_element
from gluonlite.layouts.choices.instructions import native_fp8


@declare("gl.scaled_upcast", needs="v_perm")
def scaled_upcast(b: Builder, x: Value, scale: Value | None, *, element: dtype, axis: int | None) -> Type:
    """Widens `x` to `element`, and multiplies each element of the result by its own `scale`, or else by 1.

    With an `axis`, `x` is bytes of two e2m1 values, which unpack as in `unpack_fp4`. With none, it is fp8.
    """
    if scale is not None or axis is None:
        b.require("cvt_scale", "a conversion that applies a scale")
    checks.expect_choice(element, (float16, bfloat16), "the result type of scaled_upcast")
    checks.expect_element(x, native_fp8(b.target) if axis is None else [int8], "the source of scaled_upcast")
    unpacked = checks.expect(x, TensorType, "the source") if axis is None else unpack_fp4.infer(b, x, axis=axis)
    checks.expect_element(scale, [int8], "the scale of scaled_upcast")
    if scale is not None:
        checks.common_type("scaled_upcast", Value(unpacked), scale)
    return with_element(unpacked, element)


@declare("gl.scaled_pack_fp4", needs="cvt_scale", keeps_layout=True)
def scaled_pack_fp4(b: Builder, low: Value, high: Value, scale: Value) -> Type:
    """Divides `low` and `high` by `scale`, rounds them to e2m1 with saturation, and packs each pair in a byte."""
    element = checks.expect(low, TensorType, "the input of scaled_downcast").element
    checks.expect_element(low, (float16, bfloat16, float32), "the input of scaled_downcast")
    checks.expect_element(high, [element], "the input of scaled_downcast")
    checks.expect_element(scale, [int8], "the scale of scaled_downcast")
    return with_element(checks.common_type("scaled_downcast", low, high, scale), int8)


@declare("gl.load_fp4_repacked", Access("source"), needs="ds_read_tr")
def load_fp4_repacked(b: Builder, source: Value, *, layout: layouts.DistributedLayout) -> Type:
    """Reads an MFMA's operand whose bytes pair e2m1 values along M or N, and gives bytes that pair them along K."""
    view = check_one_tile(source)
    checks.expect_element(source, [int8], "the source of load_shared_fp4_repacked")
    if not (isinstance(layout, layouts.DotOperandLayout) and isinstance(layout.parent, layouts.AMDMFMALayout)):
        raise CompilationError(
            f"{layout!r} is no operand of an MFMA", fix="pass a DotOperandLayout of an AMDMFMALayout"
        )
    shape, (outer, k) = list(view.shape), (-2, -1) if layout.operand_index == 0 else (-1, -2)
    if len(shape) < 2 or shape[k] % 2:
        raise CompilationError(f"a view of shape {shape} has no pairs along K", fix="pass a matrix whose K is even")
    shape[outer], shape[k] = 2 * shape[outer], shape[k] // 2
    type = TensorType(int8, tuple(shape), layout)
    checks.check_tensor(type, b.target.warp_size, b.num_warps, b.options.num_ctas)
    return type
