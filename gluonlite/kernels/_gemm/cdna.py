"""A GEMM with a CTA for each tile of the result.

Each operand has two buffers in LDS. While the waves multiply from one, the next step's tile is on its way to the other,
so a step needs one barrier. The loop takes two steps in each iteration, which lets the compiler see which buffer
is which.
"""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import ArrayView, cdiv
from gluonlite import language as gl
from gluonlite.kernels._common.cdna.routes import VECTOR_BYTES, route
from gluonlite.kernels._common.cdna.tiles import Feed, elements, place_in_line, steps_of
from gluonlite.kernels._common.finish import store_finished
from gluonlite.kernels._common.operands import batch_strides, transposed
from gluonlite.kernels._common.strided import in_whole_vectors
from gluonlite.kernels._gemm.product import Product
from gluonlite.language.amd import AMDMFMALayout, cdna4

_BAND = 4
"""Tiles go down bands of this many rows, so those that run together on a chiplet cover about a square."""


@gluon.jit
def _feeds(base: Any, sizes: Any, batch: Any, route: gl.constexpr) -> Any:
    batch_step, row_step, rows, vectors = sizes
    base += elements(batch.to(gl.int64) * batch_step, base)
    return [Feed.create(base, elements(row_step, base), rows, elements(vectors, base), route) for _ in range(2)]


@gluon.jit
def _start(a: Any, b: Any, row: Any, column: Any, depth: Any) -> Any:
    left = a.start(depth, row) if a.route.flipped else a.start(row, depth)
    return left, b.start(column, depth) if b.route.flipped else b.start(depth, column)


@gluon.jit(do_not_specialize=["sizes", "M", "K"])
def _gemm(
    bases: Any,
    sizes: Any,
    out: Any,
    strides: Any,
    M: Any,
    N: Any,
    K: Any,
    finish: Any,
    SIZE: gl.constexpr,
    routes: gl.constexpr,
) -> None:
    down, across, tile = gl.cdiv(M, SIZE), gl.cdiv(N, SIZE), place_in_line()
    batch, tile = tile // (down * across), tile % (down * across)
    row, column = gl.swizzle2d(tile // across, tile % across, down, across, _BAND)
    row, column = row * SIZE, column * SIZE

    STEP: gl.constexpr = routes[0].shape[0] * routes[0].shape[1] // SIZE
    left, right = [_feeds(bases[side], sizes[side], batch, routes[side]) for side in range(2)]
    total = gl.zeros([SIZE, SIZE], gl.float32, routes[0].operand.parent)
    started = _start(left[0], right[0], row, column, 0)
    for depth in range(0, K, 2 * STEP):
        for now in gl.static_range(2):
            left[now].finish(started[0])
            right[now].finish(started[1])
            started = _start(left[1 - now], right[1 - now], row, column, depth + (now + 1) * STEP)
            total = cdna4.mfma(left[now].read(), right[now].read(), total)
    if routes[0].direct:
        cdna4.async_copy.wait_group(0)  # the last copy, of nothing, must end before the buffers have another use

    store_finished(out, strides, total, finish, (batch, row, column), M, N)


def _operand(view: ArrayView, size: int, step: int, layout: Any, warps: int, target: Any) -> tuple[Any, ...]:
    """For a batch of [outer, K] matrices: the array to read, its sizes, and the route of its tiles."""
    view, along_k = in_whole_vectors(view, target)
    shape = (size, step) if along_k else (step, size)
    vectors = view.shape[2] * view.dtype.itemsize // VECTOR_BYTES
    sizes = *steps_of(view, shape[0]), view.shape[1], vectors
    return view, sizes, route(shape, view.dtype.itemsize, layout, along_k, warps)


def multiply(product: Product, device: Any, size: int | None = None) -> Any:
    """Carries out a plain product in tiles of `size` squared, and returns the compiled kernel.

    The matrix cores always sum in float32, so `fast_accum` changes nothing.
    """
    a, b, out, finish = product[:4]
    (batch, M, _), N, target, element_bytes = out.shape, product.columns, device.target, a.dtype.itemsize
    fills_the_chip = min(M, N) > 128 and batch * cdiv(M, 256) * cdiv(N, 256) >= device.multiprocessors
    size, newer = size or (256 if fills_the_chip else 128), target.name == "gfx950"
    warps, step = size // 32, (128 if 4 * size * 128 <= target.shared_bytes else 64) // element_bytes
    depth = (32 if element_bytes == 2 else 128) if newer else 32 // element_bytes
    layout = AMDMFMALayout(3 + newer, [16, 16, depth], True, [2, warps // 2])
    bases, sizes, routes = zip(*(
        _operand(view, size, step, gl.DotOperandLayout(index, layout, VECTOR_BYTES // element_bytes), warps, target)
        for index, view in enumerate((a, transposed(b)))
    ))  # fmt: skip
    grid, options = (batch * cdiv(M, size) * cdiv(N, size),), {"num_warps": warps, "target": target.name}
    return _gemm[grid](bases, sizes, out, batch_strides(out), M, N, a.shape[2], finish, size, routes, **options)
