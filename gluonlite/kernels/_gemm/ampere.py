"""A GEMM with a CTA for each tile of the result, fed by `cp.async` through a ring of three stages. It is untuned."""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import ArrayView, cdiv
from gluonlite import language as gl
from gluonlite.kernels._common.finish import store_finished
from gluonlite.kernels._common.indices import indices
from gluonlite.kernels._common.operands import batch_strides, transposed
from gluonlite.kernels._common.strided import in_whole_vectors
from gluonlite.kernels._gemm.product import Product
from gluonlite.language.nvidia.ampere import async_copy, mma_v2

_SIZE, _STEP_BYTES, _STAGES, _WARPS = 128, 64, 3, 8
_RESULT = gl.NVMMADistributedLayout([2, 0], [2, _WARPS // 2], [16, 8])


@gluon.aggregate
class _CopyRing:
    """`a` as [M, K] or `b` as [N, K], whichever way round memory has it. `sizes` count vectors of 16 bytes, or rows."""

    base: gl.tensor
    sizes: gl.tuple
    stages: gl.shared_memory_descriptor
    along_k: gl.constexpr

    @gluon.jit
    def create(base: Any, sizes: Any, batch: Any, along_k: gl.constexpr) -> Any:
        element: gl.constexpr = base.dtype.element_ty
        shape: gl.constexpr = [_SIZE, _STEP_BYTES // element.itemsize][:: 1 if along_k else -1]
        stages = gl.allocate_shared_memory(
            element, [_STAGES, *shape], gl.NVMMASharedLayout.get_default_for(shape, element)
        )
        return _CopyRing(base + batch.to(gl.int64) * sizes[0] * (16 // element.itemsize), sizes, stages, along_k)

    @gluon.jit
    def start(self, outer: Any, step: Any) -> None:
        tile = self.stages.index(step % _STAGES)
        WIDTH: gl.constexpr = 16 // tile.dtype.itemsize
        ACROSS: gl.constexpr = tile.shape[1] // WIDTH
        layout: gl.constexpr = gl.BlockedLayout([1, WIDTH], [32 // ACROSS, ACROSS], [_WARPS, 1], [1, 0])
        depth = step * (_STEP_BYTES // tile.dtype.itemsize)
        rows, columns = indices(tile.shape, layout, *((outer, depth) if self.along_k else (depth, outer)))
        _, row_step, row_count, vectors = self.sizes
        inside = (rows < row_count) & (columns < vectors * WIDTH)
        async_copy.async_load(tile, self.base + rows.to(gl.int64) * row_step * WIDTH + columns, inside)

    @gluon.jit
    def read(self, step: Any, index: gl.constexpr) -> Any:
        tile = self.stages.index(step % _STAGES)
        tile = tile if self.along_k == (index == 0) else tile.permute((1, 0))
        return tile.load(gl.DotOperandLayout(index, _RESULT, 4 // tile.dtype.itemsize))


@gluon.jit(do_not_specialize=["sizes", "M", "steps"])
def _gemm(
    bases: Any, sizes: Any, out: Any, strides: Any, M: Any, N: Any, steps: Any, finish: Any, along_k: gl.constexpr
) -> None:
    down, across, tile = gl.cdiv(M, _SIZE), gl.cdiv(N, _SIZE), gl.program_id(0)
    batch = tile // (down * across)
    row, column = gl.swizzle2d(tile // across % down, tile % across, down, across, 8)
    row, column = row * _SIZE, column * _SIZE
    a, b = [_CopyRing.create(bases[side], sizes[side], batch, along_k[side]) for side in range(2)]
    total = gl.zeros([_SIZE, _SIZE], gl.float32, _RESULT)
    for step in range(1 - _STAGES, steps):
        if step >= 0:
            async_copy.wait_group(_STAGES - 2)
            total = mma_v2(a.read(step, 0), b.read(step, 1), total)
        a.start(row, step + _STAGES - 1)  # past the end of K it copies nothing
        b.start(column, step + _STAGES - 1)
        async_copy.commit_group()
    async_copy.wait_group(0)
    store_finished(out, strides, total, finish, (batch, row, column), M, N)


def _operand(view: ArrayView, target: Any) -> tuple[ArrayView, tuple[int, ...], bool]:
    """For a batch of [outer, K] matrices: the array to read, the `sizes` of its `_CopyRing`, and `along_k`."""
    view, along_k = in_whole_vectors(view, target)
    width, (batch_stride, row_stride, _) = 16 // view.dtype.itemsize, batch_strides(view)
    return view, (batch_stride // width, row_stride // width, view.shape[1], view.shape[2] // width), along_k


def multiply(product: Product, device: Any) -> Any:
    """Carries out a plain product, and returns the compiled kernel. `fast_accum` changes nothing."""
    a, b, out, finish = product[:4]
    (batch, M, _), N, steps = out.shape, product.columns, cdiv(a.shape[2] * a.dtype.itemsize, _STEP_BYTES)
    bases, sizes, along_k = zip(*(_operand(view, device.target) for view in (a, transposed(b))))
    grid = (batch * cdiv(M, _SIZE) * cdiv(N, _SIZE),)
    options = {"num_warps": _WARPS, "maxnreg": 255, "target": device.target.name}
    return _gemm[grid](bases, sizes, out, batch_strides(out), M, N, steps, finish, along_k, **options)
