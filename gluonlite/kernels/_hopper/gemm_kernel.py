"""A persistent, warp-specialised GEMM.

One warp feeds a ring of operand tiles by TMA, while the kernel's own warps multiply them. A finished tile is rounded
and kept in registers, and goes out in panels during the first steps of the next, so the tensor cores never wait for
it. In a cluster the blocks take tiles one above the other, and share the loads of `b`.
"""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels._finish import finished
from gluonlite.kernels._hopper.ring import Ring
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.hopper import tma

PRODUCER_REGISTERS = 40


@gluon.aggregate
class Operand:
    """`a` as [M, K] tiles or `b` as [N, K] tiles, whichever way round memory has them."""

    descriptor: tma.tensor_descriptor
    stages: gl.shared_memory_descriptor
    along_k: gl.constexpr
    """Whether K is the contiguous dimension."""

    @gluon.jit
    def create(descriptor: Any, along_k: gl.constexpr, layout: gl.constexpr, STAGES: gl.constexpr) -> Any:
        stages = gl.allocate_shared_memory(descriptor.dtype, [STAGES, *descriptor.block_shape[1:]], layout)
        return Operand(descriptor, stages, along_k)  # type: ignore[call-arg]

    @gluon.jit
    def load(self, batch: Any, outer: Any, depth: Any, barrier: Any, stage: Any) -> None:
        batch = gl.minimum(batch, self.descriptor.shape[0] - 1)  # one matrix may serve the whole batch
        corner = [batch, outer, depth] if self.along_k else [batch, depth, outer]
        tma.async_load(self.descriptor, corner, barrier, self.stages.index(stage), multicast=True)

    @gluon.jit
    def tile(self, stage: Any) -> Any:
        return self.stages.index(stage) if self.along_k else self.stages.index(stage).permute((1, 0))


@gluon.aggregate
class Schedule:
    """Numbers the pieces of work: by batch, then part of K, then bands of `band` tile rows, down each column."""

    M: gl.tensor
    N: gl.tensor
    steps: gl.tensor
    count: gl.tensor
    band: gl.tensor
    tiling: gl.constexpr

    @gluon.jit
    def locate(self, piece: Any) -> Any:
        """The matrix of the output that it goes to, its corner there, and its first and last step along K."""
        ROWS: gl.constexpr = self.tiling.rows * gl.num_ctas()
        down, across = gl.cdiv(self.M, ROWS), gl.cdiv(self.N, self.tiling.columns)
        matrix, tile = piece // (down * across), piece % (down * across)
        top = tile // (self.band * across) * self.band
        height, within = gl.minimum(self.band, down - top), tile - top * across
        part = matrix % self.tiling.parts
        first, last = part * self.steps // self.tiling.parts, (part + 1) * self.steps // self.tiling.parts
        return matrix, (top + within % height) * ROWS, within // height * self.tiling.columns, first, last


@gluon.jit
def _produce(a: Any, b: Any, ring: Any, schedule: Any) -> None:
    DEPTH: gl.constexpr = a.tile(0).shape[1]
    turn = 0
    for piece in range(gl.program_id(0), schedule.count, gl.num_programs(0)):
        matrix, row, column, first, last = schedule.locate(piece)
        for step in range(first, last):
            stage, barrier = ring.acquire(turn, a.descriptor.nbytes_per_cta + b.descriptor.nbytes_per_cta)
            a.load(matrix // schedule.tiling.parts, row, step * DEPTH, barrier, stage)
            b.load(matrix // schedule.tiling.parts, column, step * DEPTH, barrier, stage)
            turn += 1


@gluon.jit
def _store_panel(out: Any, staging: Any, tile: Any, corner: Any, index: gl.constexpr) -> None:
    BUFFERS: gl.constexpr = staging.shape[0]
    WIDTH: gl.constexpr = staging.shape[2]
    buffer = staging.index(index % BUFFERS)
    # Each tile starts again at the first buffer, which the last panel of the one before may have used.
    tma.store_wait(0 if index == 0 and tile.shape[1] // WIDTH % BUFFERS else BUFFERS - 1)
    buffer.store(gl.subtile(tile, buffer.shape, [0, index * WIDTH]))
    hopper.fence_async_shared()
    tma.async_store(out, [corner[0], corner[1], corner[2] + index * WIDTH], buffer)


@gluon.jit
def _consume(a: Any, b: Any, out: Any, staging: Any, ring: Any, schedule: Any, finish: Any) -> None:
    tiling: gl.constexpr = schedule.tiling
    SHAPE: gl.constexpr = [tiling.rows * gl.num_ctas(), tiling.columns]
    PANELS: gl.constexpr = tiling.columns // staging.shape[2]
    instruction: gl.constexpr = [16, tiling.columns, 256 // a.descriptor.dtype.primitive_bitwidth]
    layout: gl.constexpr = gl.NVMMADistributedLayout(
        [3, 0], [gl.num_warps(), 1], instruction, staging.layout.cga_layout
    )
    total = gl.zeros(SHAPE, gl.float32, layout)
    rounded = gl.zeros(SHAPE, out.dtype, layout)
    corner = (0, 0, 0)
    turn = 0
    for piece in range(gl.program_id(0), schedule.count, gl.num_programs(0)):
        matrix, row, column, first, last = schedule.locate(piece)
        for step in range(first, last):
            stage = ring.wait(turn)
            total = hopper.warpgroup_mma(
                a.tile(stage),
                b.tile(stage).permute((1, 0)),
                total,
                use_acc=step > first,
                max_num_imprecise_acc=tiling.imprecise_depth,
                is_async=True,
            )
            # A product that is added up in float32 is done by now. Otherwise only the one before it is.
            LAG: gl.constexpr = 0 if tiling.imprecise_depth else 1
            total = hopper.warpgroup_mma_wait(LAG, [total])
            ring.release(turn - LAG, pred=step - LAG >= first)
            if tiling.overlap and step < first + PANELS and piece != gl.program_id(0):
                for panel in gl.static_range(PANELS):
                    if step == first + panel:
                        _store_panel(out, staging, rounded, corner, panel)
            turn += 1
        if not tiling.imprecise_depth:
            total = hopper.warpgroup_mma_wait(0, [total])
            ring.release(turn - 1)
        rounded = finished(total, finish, row, column, schedule.M, schedule.N).to(out.dtype)
        corner = (matrix, row, column)
        if not tiling.overlap or piece + gl.num_programs(0) >= schedule.count:
            for panel in gl.static_range(PANELS):
                _store_panel(out, staging, rounded, corner, panel)
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["M", "N", "steps", "count", "band"])
def gemm(
    a: Any,
    b: Any,
    out: Any,
    M: Any,
    N: Any,
    steps: Any,
    count: Any,
    band: Any,
    finish: Any,
    tiling: gl.constexpr,
    along_k: gl.constexpr,
    layouts: gl.constexpr,
) -> None:
    """The descriptors have a batch dimension. `layouts` are those of one tile of each, without it."""
    for descriptor in (a, b, out):
        tma.prefetch_descriptor(descriptor)
    left = Operand.create(a, along_k[0], layouts[0], tiling.stages)
    right = Operand.create(b, along_k[1], layouts[1], tiling.stages)
    staging = gl.allocate_shared_memory(out.dtype, [tiling.out_buffers, *out.block_shape[1:]], layouts[2])
    ring = Ring.create(tiling.stages, 1)
    schedule = Schedule(M, N, steps, count, band, tiling)  # type: ignore[call-arg]
    gl.warp_specialize(
        [(_consume, (left, right, out, staging, ring, schedule, finish)), (_produce, (left, right, ring, schedule))],
        [1],
        [PRODUCER_REGISTERS],
    )
