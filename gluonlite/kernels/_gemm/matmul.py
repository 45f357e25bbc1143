"""`matmul`: checks its arguments, and hands them to the kernel for the target."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import gluonlite as gluon
from gluonlite import ArrayView
from gluonlite import language as gl
from gluonlite.kernels._common import repeats
from gluonlite.kernels._common.families import kernels_for
from gluonlite.kernels._common.finish import Finish
from gluonlite.kernels._common.operands import batched, expect_dtype, is_traced, overlap, views, with_aligned_rows
from gluonlite.kernels._common.strided import sum_into

_HALVES = (gl.float16, gl.bfloat16)
_BYTES = (gl.float8e4nv, gl.float8e5)
_GFX942_BYTES = (gl.float8e4b8, gl.float8e5b16)


def _product_shape(a: ArrayView, b: ArrayView) -> tuple[int, ...]:
    batches = {view.shape[0] for view in (a, b) if len(view.shape) == 3}
    if {len(a.shape), len(b.shape)} - {2, 3} or a.shape[-1] != b.shape[-2] or len(batches - {1}) > 1:
        raise gluon.LaunchError(
            "the shapes of `a` and `b` do not make a matrix product",
            cause=f"they are {a.shape} and {b.shape}",
            fix="pass [M, K] and [K, N], either or both with one batch dimension in front",
        )
    return *(batches - {1} or batches), a.shape[-2], b.shape[-1]


def _scale(name: str, scale: Any, count: int, a: ArrayView) -> Any:
    if not isinstance(scale, ArrayView):
        return scale
    _, view = views(a=a, **{name: scale})
    expect_dtype(name, view, [gl.float32])
    strides = [stride for extent, stride in zip(view.shape, view.strides) if extent != 1]
    if len(strides) > 1 or math.prod(view.shape) not in (1, count):
        raise gluon.LaunchError(f"`{name}` must have 1 or {count} elements", cause=f"its shape is {view.shape}")
    return repeats.unowned(view), strides[0] if strides else None


def matmul(
    a: Any,
    b: Any,
    *,
    out: Any = None,
    out_dtype: Any = None,
    scale_a: Any = None,
    scale_b: Any = None,
    fast_accum: bool = False,
    epilogue: Any = None,
    epilogue_args: Sequence[Any] = (),
    target: str | None = None,
) -> Any:
    """`a @ b`, summed in float32. `a` is [M, K] and `b` is [K, N]; either may have a batch dimension in front.

    The operands are both float16, both bfloat16, or float8_e4m3fn or float8_e5m2 in any mix (on gfx942, their fnuz
    kinds). Any strides work. Row-major or column-major operands whose rows start on multiples of 16 bytes (on AMD, and
    end on them) are read in place; others are copied first, and so is fp8 unless `a` is row-major and `b` column-major.

    The result goes to `out`, or to a new row-major array of `out_dtype`: float16, bfloat16 or float32. That defaults to
    the operands' type, and for fp8 to bfloat16. Equal inputs give equal bits.

    `scale_a` and `scale_b` multiply the product. Each is a number, or a float32 array of one element, or of one for
    each row of `a` or column of `b`. With `fast_accum`, fp8 products are summed in the tensor cores' short accumulator
    alone; otherwise that is emptied into float32 after every 128 terms.

    `epilogue` is a jit function `(x, rows, columns, *epilogue_args)` that returns what to store for the scaled
    float32 tile `x`. `rows` is [m, 1] and `columns` is [1, n]; both stay inside the matrix, so loads need no mask.
    """
    if is_traced():
        from gluonlite.kernels._gemm import torch_ops

        return torch_ops.traced_matmul(a, b, out, out_dtype, (scale_a, scale_b), fast_accum, epilogue, target)
    left, right = views(a=a, b=b)
    shape = _product_shape(left, right)
    if out is None:
        out = gluon.empty(shape, out_dtype or (gl.bfloat16 if left.dtype.is_fp8() else None), like=left)
    scale_a, scale_b = (
        x if x is None else float(x) if isinstance(x, numbers.Real) else gluon.array_view(x) for x in (scale_a, scale_b)
    )
    result = gluon.array_view(out)
    key = repeats.key_for("matmul", target, left, right, result, scale_a, scale_b, bool(fast_accum), epilogue)
    if launch := repeats.launches.get(key):
        launch(left)
        return out

    views(a=left, out=result)
    device = gluon.device_info(left, target)
    fp8 = _GFX942_BYTES if device.target.name == "gfx942" else _BYTES
    expect_dtype("a", left, _HALVES + fp8)
    expect_dtype("b", right, fp8 if left.dtype in fp8 else [left.dtype])
    expect_dtype("out", result, (*_HALVES, gl.float32))
    shares_places = 0 not in shape and any(extent > 1 and not stride for extent, stride in zip(shape, result.strides))
    if result.shape != shape or shares_places:
        cause = f"it has shape {result.shape} and strides {result.strides}"
        raise gluon.LaunchError(f"`out` must have shape {shape}, and a place for each element", cause=cause)
    scales = _scale("scale_a", scale_a, shape[-2], left), _scale("scale_b", scale_b, shape[-1], left)
    finish = Finish(*scales, epilogue, tuple(epilogue_args))
    gemm = kernels_for(device.target, "gemm")
    left, right, result = map(batched, (left, right, result))
    if 0 in shape:
        return out
    if left.shape[-1] == 0:
        sum_into(result, result, 0, finish, device.target)
    elif overlap(result, left) or overlap(result, right):
        apart = with_aligned_rows(result.shape, result.dtype, left)
        gemm.multiply(left, right, apart, finish, fast_accum, device)
        sum_into(result, apart, 1, Finish(), device.target)
    elif (
        epilogue is None
        and hasattr(gemm, "bind")
        and (launch := gemm.bind(left, right, result, finish, fast_accum, device))
    ):
        launch(left)
        repeats.remember(key, launch)
    else:
        gemm.multiply(left, right, result, finish, fast_accum, device)
    return out
