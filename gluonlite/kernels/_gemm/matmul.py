"""`matmul`: checks its arguments, and describes the product that they ask for."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

import gluonlite as gluon
from gluonlite import ArrayView, cdiv
from gluonlite import language as gl
from gluonlite.kernels._common.frameworks import is_tensor, needs_torch
from gluonlite.kernels._common.operands import batched, expect_dtype, overlaps_itself, views
from gluonlite.kernels._gemm.dispatch import carry_out
from gluonlite.kernels._gemm.epilogues import finish_with
from gluonlite.kernels._gemm.product import SCALE_BLOCK, Product

HALVES = (gl.float16, gl.bfloat16)
_BYTES = (gl.float8e4nv, gl.float8e5)
_GFX942_BYTES = (gl.float8e4b8, gl.float8e5b16)


def _result_shape(a: ArrayView, b: ArrayView, narrowing: int) -> tuple[int, ...]:
    batches = {view.shape[0] for view in (a, b) if len(view.shape) == 3}
    if {len(a.shape), len(b.shape)} - {2, 3} or a.shape[-1] != b.shape[-2] or len(batches - {1}) > 1:
        raise gluon.LaunchError(
            "the shapes of `a` and `b` do not make a matrix product",
            cause=f"they are {a.shape} and {b.shape}",
            fix="pass [M, K] and [K, N], either or both with one batch dimension in front",
        )
    if b.shape[-1] % narrowing:
        cause = f"the epilogue returns half the columns, and `b` is {b.shape}"
        raise gluon.LaunchError("`b` must have an even number of columns", cause=cause, fix="pad it with a column")
    return *(batches - {1} or batches), a.shape[-2], b.shape[-1] // narrowing


def _check_out(out: ArrayView, shape: tuple[int, ...]) -> None:
    expect_dtype("out", out, (*HALVES, gl.float32))
    if out.shape != shape or overlaps_itself(out):
        raise gluon.LaunchError(
            f"`out` must have shape {shape}, and a place for each element",
            cause=f"it has shape {out.shape} and strides {out.strides}",
            fix="leave it out, to get a new array",
        )


def vector(name: str, view: ArrayView, count: int, other_forms: str = "") -> tuple[ArrayView, int | None]:
    """An array of one element or of `count`, as a scale or bias of a `Finish`."""
    strides = [stride for extent, stride in zip(view.shape, view.strides) if extent != 1]
    if len(strides) > 1 or math.prod(view.shape) not in (1, count):
        fix = f"pass an array of shape ({count},){other_forms}"
        raise gluon.LaunchError(
            f"`{name}` must have 1 or {count} elements", cause=f"its shape is {view.shape}", fix=fix
        )
    return view, strides[0] if strides else None


def _with_scales(product: Product, scale_a: Any, scale_b: Any) -> Product:
    (_, M, K), N, scales = product.a.shape, product.columns, {"scale_a": scale_a, "scale_b": scale_b}
    for name, scale in scales.items():
        if not (scale is None or isinstance(scale, numbers.Real)):
            expect_dtype(name, views(a=product.a, **{name: scale})[1], [gl.float32])

    blocks = (M, cdiv(K, SCALE_BLOCK)), (cdiv(K, SCALE_BLOCK), cdiv(N, SCALE_BLOCK))
    if K and product.a.dtype.is_fp8() and tuple(getattr(scale, "shape", None) for scale in scales.values()) == blocks:
        return product._replace(block_scales=(scale_a, scale_b))

    def whole_product_scale(name: str, count: int) -> Any:
        if isinstance(scale := scales[name], ArrayView):
            return vector(name, scale, count, f", or with fp8 operands, block scales of {blocks[0]} and {blocks[1]}")
        return None if scale is None else float(scale)

    if not K and getattr(scale_a, "shape", None) == blocks[0]:
        return product  # There are no blocks to scale.
    row_scale, column_scale = whole_product_scale("scale_a", M), whole_product_scale("scale_b", N)
    return product._replace(finish=product.finish._replace(row_scale=row_scale, column_scale=column_scale))


@gluon.planned(outputs=["out"])
def launch_matmul(
    a: Any,
    b: Any,
    out: Any,
    out_dtype: Any,
    scale_a: Any,
    scale_b: Any,
    fast_accum: bool,
    epilogue: Any,
    epilogue_args: Sequence[Any] | None,
    target: str | None,
    tune: bool,
) -> Any:
    """`matmul`, without torch's gradients and tracing."""
    a, b = views(a=a, b=b)
    device = gluon.device_info(a, target)
    fp8 = _GFX942_BYTES if device.target.name == "gfx942" else _BYTES
    finish = finish_with(epilogue, epilogue_args or (), device.target)
    shape = _result_shape(a, b, int(finish.narrowing))
    expect_dtype("a", a, HALVES + fp8)
    expect_dtype("b", b, fp8 if a.dtype in fp8 else [a.dtype])
    if out is None:
        out = gluon.empty(shape, out_dtype or (gl.bfloat16 if a.dtype.is_fp8() else None), like=a)
    _check_out(views(a=a, out=out)[1], shape)
    product = Product(batched(a), batched(b), batched(out), finish, bool(fast_accum))
    carry_out(_with_scales(product, scale_a, scale_b), device, tune)
    return out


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
    tune: bool = False,
) -> Any:
    """`a @ b`, summed in float32. `a` is [M, K] and `b` is [K, N]; either may have a batch dimension in front.

    The operands are both float16, both bfloat16, or float8_e4m3fn or float8_e5m2 in any mix (on gfx942, their fnuz
    kinds). Any strides work. Row-major or column-major operands whose rows start on multiples of 16 bytes (on AMD, and
    end on them) are read in place; others are copied first, and so is fp8 unless `a` is row-major and `b` column-major.

    The result goes to `out`, or to a new row-major array of `out_dtype`: float16, bfloat16 or float32. That defaults to
    the operands' type, and for fp8 to bfloat16. Equal inputs give equal bits.

    `scale_a` and `scale_b` multiply the product. Each is a number, or a float32 array of one element, or of one for
    each row of `a` or column of `b`. For fp8 they may instead be block scales with any strides: `scale_a` of
    [M, K / 128] and `scale_b` of [K / 128, N / 128], rounded up. With `fast_accum` and no block scales, fp8 is summed
    in the tensor cores' short accumulator alone; otherwise that is emptied into float32 after every 128 terms.

    `epilogue` is a jit function `(x, rows, columns, *epilogue_args)` that returns what to store for the scaled
    float32 tile `x`. `rows` is [m, 1] and `columns` is [1, n]; both stay inside the matrix, so loads need no mask.
    Stores and atomics in the shape of `x` act once for each element of the matrix. One more parameter, called
    `batch` and with no default, gets the batch index. If the function returns [m, n / 2], the result has N / 2 columns.

    With `tune`, the first call for a shape on a Hopper GPU times the likeliest tilings, and the winner is kept on disk.
    """
    arguments = None if epilogue is None else tuple(epilogue_args)
    if needs_torch((a, b, out, scale_a, scale_b, arguments)) and is_tensor(a if out is None else out):
        from gluonlite.kernels._gemm.torch_ops import matmul_in_torch

        return matmul_in_torch(a, b, out, out_dtype, scale_a, scale_b, fast_accum, epilogue, arguments, target, tune)
    return launch_matmul(a, b, out, out_dtype, scale_a, scale_b, fast_accum, epilogue, arguments, target, tune)
