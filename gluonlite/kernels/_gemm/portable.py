"""Block-scaled and grouped products for the targets that have no tuned kernel for them.

Each CTA makes one tile of the result, from masked loads that take any strides. It aims at right values, not speed.
"""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import cdiv
from gluonlite import language as gl
from gluonlite.kernels._common.finish import store_finished
from gluonlite.kernels._common.indices import indices
from gluonlite.kernels._common.operands import batch_strides, transposed
from gluonlite.kernels._gemm.product import SCALE_BLOCK, Product
from gluonlite.kernels._gemm.row_tiles import most_row_tiles, read_row_tile, row_tiles
from gluonlite.language.amd import AMDMFMALayout

_SIZE = 64


@gluon.jit
def _tile(matrices: Any, batch: Any, outer: Any, end: Any, depth: Any, K: Any, layout: gl.constexpr) -> Any:
    """The [64, 128] tile at (`outer`, `depth`) of a batch of [outer, K] matrices, with zeros from row `end` on."""
    base, strides = matrices
    rows, columns = indices([_SIZE, SCALE_BLOCK], layout, outer, depth)
    places = base + batch.to(gl.int64) * strides[0] + rows.to(gl.int64) * strides[1] + columns.to(gl.int64) * strides[2]
    tile = gl.load(places, (rows < end) & (columns < K))
    return tile.to(gl.bfloat16) if tile.dtype.is_fp8() else tile  # Every target can multiply that, and it is exact.


@gluon.jit
def _scales(scales: Any, outer: Any, depth: Any) -> Any:
    base, strides = scales
    return gl.load(base + outer.to(gl.int64) * strides[0] + (depth // SCALE_BLOCK).to(gl.int64) * strides[1])


@gluon.jit(do_not_specialize=["scales", "M", "down", "groups"])
def _gemm(
    a: Any,
    b: Any,
    out: Any,
    scales: Any,
    row_table: Any,
    depths: Any,
    M: Any,
    N: Any,
    K: Any,
    down: Any,
    groups: Any,
    finish: Any,
    layouts: gl.constexpr,
) -> None:
    across, tile = gl.cdiv(N, _SIZE), gl.program_id(0)
    batch, tile_row, column = tile // across // down, tile // across % down, tile % across * _SIZE
    b_batch, row, end_row, first, last = batch, tile_row * _SIZE, M, gl.to_tensor(0), K
    if row_table is not None:
        if tile_row >= gl.load(row_table):
            return
        b_batch, row, end_row = read_row_tile(row_table, tile_row)
        last = gl.where(b_batch < groups, K, 0)
    if depths is not None:
        first, last = gl.load(depths + batch), gl.load(depths + batch + 1)

    total = gl.zeros([_SIZE, _SIZE], gl.float32, layouts[1])
    for depth in range(first, last, SCALE_BLOCK):
        left = _tile(a, batch, row, end_row, depth, K, layouts[0])
        right = _tile(b, b_batch, column, N, depth, K, layouts[0]).permute(1, 0)
        if scales is None:
            total = gl.dot(left, right, total)
        else:
            rows = gl.minimum(indices(total.shape, layouts[1], row)[0], M - 1)
            factors = _scales(scales[0], rows, depth) * _scales(scales[1], column // SCALE_BLOCK, depth)
            total += gl.dot(left, right, gl.zeros_like(total)) * factors
    store_finished(*out, total, finish, (batch, row, column), end_row, N)


def multiply(product: Product, device: Any) -> Any:
    """Carries out a product with block scales, `ends` or `depths`, and returns the compiled kernel."""
    (batch, M, _), K, groups, target = product.out.shape, product.a.shape[2], product.b.shape[0], device.target
    matrices = [(view, batch_strides(view)) for view in (product.a, transposed(product.b), product.out)]
    scales = row_table = None
    if product.block_scales:
        scales = [(view, view.strides) for view in (product.block_scales[0], transposed(product.block_scales[1]))]
    down = cdiv(M, _SIZE)
    if product.ends is not None:
        row_table, down = row_tiles(product.ends, M, _SIZE, target), most_row_tiles(M, groups, _SIZE)

    loaded = gl.BlockedLayout([1, 8], [target.warp_size // 16, 16], [4, 1], [1, 0])
    summed: Any = gl.NVMMADistributedLayout([2, 0], [2, 2], [16, 8])
    if target.warp_size == 64:
        summed = AMDMFMALayout(3 + (target.name == "gfx950"), [16, 16, 16], True, [2, 2])
    sizes = M, product.columns, K, down, groups
    return _gemm[(batch * down * cdiv(product.columns, _SIZE),)](
        *matrices, scales, row_table, product.depths, *sizes, product.finish, (loaded, summed), target=target.name
    )
