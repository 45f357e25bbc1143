"""All that the portable kernels need to know about the chip: its matrix instruction, and how tiles reach it.

Each warp owns some rows of every result, so a softmax never crosses warps. There are two kinds of product. One sums
over the head dimension, as `q @ k.T` does. The other sums over the rows of a tile, as `weights @ v` does, and takes its
left operand straight from the registers of a result.
"""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels._common.cdna.routes import route
from gluonlite.language.amd import AMDMFMALayout, cdna4, hint
from gluonlite.language.nvidia.ampere import async_copy, mma_v2


def rows_of_a_warp(target: Any) -> int:
    """Gives the height of the target's matrix instruction."""
    return 32 if target.backend == "hip" else 16


def padded_dim(dim: int) -> int:
    """Gives the width of the tiles for a head dimension. The columns past `dim` hold zeros."""
    return max(64, gluon.next_power_of_2(dim))


@gluon.constexpr_function
def result_layout(warps: int) -> Any:
    """Gives the layout of every product."""
    if not gl.target_info.is_hip():
        return gl.NVMMADistributedLayout([2, 0], [warps, 1], [16, 8])
    newer = gl.target_info.is_hip_cdna4()
    return AMDMFMALayout(3 + newer, [32, 32, 16 if newer else 8], True, [warps, 1])


@gluon.constexpr_function
def operand_layout(index: int, warps: int, over_dim: bool) -> Any:
    """Gives the layout of the left or right operand, of a product that sums `over_dim` or else over rows."""
    return gl.DotOperandLayout(index, result_layout(warps), (8 if over_dim else 4) if gl.target_info.is_hip() else 2)


@gluon.jit
def _multiply(left: Any, right: Any, total: Any) -> Any:
    return cdna4.mfma(left, right, total) if gl.target_info.is_hip() else mma_v2(left, right, total)


@gluon.jit
def times_transposed(left: Any, tile: Any) -> Any:
    """Gives `left @ tile.T`, for a `tile` in shared memory."""
    right = tile.permute((1, 0)).load(operand_layout(1, gl.num_warps(), True)).to(left.dtype)
    return _multiply(left, right, gl.zeros([left.shape[0], tile.shape[0]], gl.float32, result_layout(gl.num_warps())))


@gluon.jit
def add_product(total: Any, weights: Any, tile: Any) -> Any:
    """Gives `total + weights @ tile`, for 16-bit `weights` in the layout of a result, and a `tile` in shared memory."""
    left = gl.convert_layout(weights, operand_layout(0, gl.num_warps(), False), assert_trivial=True)
    return _multiply(left, tile.load(operand_layout(1, gl.num_warps(), False)).to(left.dtype), total)


@gluon.aggregate
class CopyFeed:
    """Brings tiles into a ring of shared-memory `stages` with NVIDIA's `cp.async`."""

    stages: gl.shared_memory_descriptor

    @gluon.jit
    def start(self, loader: Any, first: Any, stage: Any) -> Any:
        """Starts on the tile at row `first` of a `Loader`. The result must be given to `finish`."""
        tile = self.stages.index(stage)
        VECTOR: gl.constexpr = 16 // tile.dtype.itemsize
        ACROSS: gl.constexpr = min(32, tile.shape[1] // VECTOR)
        layout: gl.constexpr = gl.BlockedLayout([1, VECTOR], [32 // ACROSS, ACROSS], [gl.num_warps(), 1], [1, 0])
        pointer, offsets, inside = loader.locate(first, tile.shape, layout)
        async_copy.async_load(tile, pointer + offsets, inside)
        async_copy.commit_group()
        return ()

    @gluon.jit
    def finish(self, started: Any, stage: Any, NEWER: gl.constexpr) -> Any:
        """Waits for a tile, after which any feed has started `NEWER` others, and returns it."""
        async_copy.wait_group(NEWER)
        return self.stages.index(stage)

    @gluon.jit
    def drain(self) -> None:
        """Waits for the tiles that nothing will read, as a kernel must before it ends."""
        async_copy.wait_group(0)


@gluon.aggregate
class LdsFeed:
    """Does what `CopyFeed` does, on AMD. A tile that cannot go straight to LDS waits in registers until `finish`."""

    stages: gl.shared_memory_descriptor
    route: gl.constexpr
    paged: gl.constexpr
    """Pages may lie further apart than a buffer load reaches, and may need converting from fp8."""

    @gluon.jit
    def start(self, loader: Any, first: Any, stage: Any) -> Any:
        if self.paged:
            return loader.load(first, self.route.shape, self.route.fetched)
        pointer, offsets, inside = loader.locate(first, self.route.shape, self.route.fetched)
        # Left to itself, LLVM issues the loads late and overlaps so much else that registers spill.
        hint.sched_barrier()
        if self.route.direct:
            cdna4.async_copy.buffer_load_to_shared(self.stages.index(stage), pointer, offsets.to(gl.int32), inside)
            cdna4.async_copy.commit_group()
            started: Any = ()
        else:
            started = cdna4.buffer_load(pointer, offsets.to(gl.int32), inside)
        hint.sched_barrier()
        return started

    @gluon.jit
    def finish(self, started: Any, stage: Any, NEWER: gl.constexpr) -> Any:
        if self.route.direct and not self.paged:
            cdna4.async_copy.wait_group(NEWER)
        else:
            self.stages.index(stage).store(started.to(self.stages.dtype))
        return self.stages.index(stage)

    @gluon.jit
    def drain(self) -> None:
        if self.route.direct and not self.paged:
            cdna4.async_copy.wait_group(0)


@gluon.jit
def create_feed(
    array: Any,
    dtype: gl.constexpr,
    STAGES: gl.constexpr,
    shape: gl.constexpr,
    OVER_DIM: gl.constexpr,
    PAGED: gl.constexpr = False,
) -> Any:
    """Makes the target's feed for tiles of a `Strided` array, which will be multiplied as `dtype`.

    On AMD, its layout suits the product that sums `OVER_DIM`, or else the other kind, and one tile is on its way at
    most.
    """
    if gl.target_info.is_hip():
        way: gl.constexpr = route(
            tuple(shape), 2, operand_layout(1, gl.num_warps(), OVER_DIM), OVER_DIM, gl.num_warps()
        )
        return LdsFeed(gl.allocate_shared_memory(dtype, [STAGES, *shape], way.stored), way, PAGED)
    stored: gl.constexpr = array.base.dtype.element_ty
    layout: gl.constexpr = gl.NVMMASharedLayout.get_default_for(shape, stored)
    return CopyFeed(gl.allocate_shared_memory(stored, [STAGES, *shape], layout))
