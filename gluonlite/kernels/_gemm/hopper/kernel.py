"""A persistent, warp-specialised GEMM.

One warp feeds a ring of operand tiles by TMA, while the kernel's own warps multiply them. A finished tile is rounded
and kept in registers, and goes out in panels during the first steps of the next, so the tensor cores never wait for
it. In a cluster the blocks take tiles one above the other, and share the loads of `b`.
"""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels._common.finish import finished
from gluonlite.kernels._common.hopper.ring import Ring
from gluonlite.kernels._gemm.hopper.schedule import Schedule, receive, send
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
    def load(self, batch: Any, outer: Any, depth: Any, barrier: Any, stage: Any, policy: gl.constexpr) -> None:
        batch = gl.minimum(batch, self.descriptor.shape[0] - 1)  # one matrix may serve the whole batch
        corner = [batch, outer, depth] if self.along_k else [batch, depth, outer]
        tma.async_load(
            self.descriptor, corner, barrier, self.stages.index(stage), multicast=True, eviction_policy=policy
        )

    @gluon.jit
    def tile(self, stage: Any) -> Any:
        return self.stages.index(stage) if self.along_k else self.stages.index(stage).permute((1, 0))


@gluon.jit
def _produce(a: Any, b: Any, ring: Any, schedule: Any) -> None:
    tiling: gl.constexpr = schedule.tiling
    DEPTH: gl.constexpr = a.tile(0).shape[1]
    turn = 0
    for piece in range(schedule.pieces()):
        matrix, row, column, first, last = schedule.locate(piece)
        for count in range(last - first):
            step = last - 1 - count if piece % 2 else first + count  # turning back starts on what L2 still has
            stage, barrier = ring.acquire(turn, a.descriptor.nbytes_per_cta + b.descriptor.nbytes_per_cta)
            a.load(matrix // tiling.parts, row, step * DEPTH, barrier, stage, tiling.a_policy)
            b.load(matrix // tiling.parts, column, step * DEPTH, barrier, stage, tiling.b_policy)
            turn += 1


@gluon.jit
def _store_panel(out: Any, buffer: Any, tile: Any, corner: Any, index: gl.constexpr, policy: gl.constexpr) -> None:
    WIDTH: gl.constexpr = buffer.shape[1]
    buffer.store(gl.subtile(tile, buffer.shape, [0, index * WIDTH]))
    hopper.fence_async_shared()
    tma.async_store(out, [corner[0], corner[1], corner[2] + index * WIDTH], buffer, eviction_policy=policy)


@gluon.jit
def _free_buffer(staging: Any, index: gl.constexpr, PANELS: gl.constexpr) -> Any:
    # Each tile starts again at the first of the two, which the last panel of the one before may have used.
    tma.store_wait(0 if index == 0 and PANELS % 2 else 1)
    return staging.index(index % 2)


@gluon.jit
def _consume(a: Any, b: Any, out: Any, staging: Any, ring: Any, schedule: Any, relay: Any, finish: Any) -> None:
    tiling: gl.constexpr = schedule.tiling
    SHAPE: gl.constexpr = [tiling.rows * gl.num_ctas(), tiling.columns]
    PANELS: gl.constexpr = tiling.columns // staging.shape[2]
    # A product that is added up in float32 is done when it returns. Otherwise one step's may lag behind.
    LAG: gl.constexpr = 0 if tiling.imprecise_depth else 1
    WIDTH: gl.constexpr = tiling.columns if LAG or tiling.columns < 256 else 128
    instruction: gl.constexpr = [16, WIDTH, 256 // a.descriptor.dtype.primitive_bitwidth]
    layout: gl.constexpr = gl.NVMMADistributedLayout(
        [3, 0], [gl.num_warps(), 1], instruction, staging.layout.cga_layout
    )
    total = gl.zeros(SHAPE, gl.float32, layout)
    rounded, corner, unstored = gl.zeros(SHAPE, out.dtype, layout), (0, 0, 0), False
    turn = 0
    for piece in range(schedule.pieces()):
        matrix, row, column, first, last = schedule.locate(piece)
        if not LAG:
            total = gl.zeros(SHAPE, gl.float32, layout)
        for count in range(last - first):
            stage = ring.wait(turn)
            total = hopper.warpgroup_mma(
                a.tile(stage),
                b.tile(stage).permute((1, 0)),
                total,
                use_acc=not LAG or count > 0,
                max_num_imprecise_acc=tiling.imprecise_depth,
                is_async=True,
            )
            total = hopper.warpgroup_mma_wait(LAG, [total])
            ring.release(turn - LAG, pred=count >= LAG)
            if tiling.overlap and unstored and count < PANELS:
                for panel in gl.static_range(PANELS):
                    if count == panel:
                        _store_panel(
                            out, _free_buffer(staging, panel, PANELS), rounded, corner, panel, tiling.out_policy
                        )
            turn += 1
        if LAG:
            total = hopper.warpgroup_mma_wait(0, [total])
            ring.release(turn - 1)
        unstored = True
        if relay is not None and piece >= schedule.rounds:
            if first > 0:
                send(relay, schedule, piece, total)
                unstored = False
            else:
                total += receive(relay, schedule, piece, total)
        rounded = finished(total, finish, row, column, schedule.M, schedule.N).to(out.dtype)
        corner = (matrix, row, column)
        if unstored and piece == schedule.pieces() - 1:
            # Nothing more will be loaded, and the ring has room for all the panels at once.
            spare = b.stages.reinterpret(out.dtype, [PANELS, *staging.shape[1:]], staging.layout)
            for panel in gl.static_range(PANELS):
                _store_panel(out, spare.index(panel), rounded, corner, panel, tiling.out_policy)
        elif not tiling.overlap and unstored:
            for panel in gl.static_range(PANELS):
                _store_panel(out, _free_buffer(staging, panel, PANELS), rounded, corner, panel, tiling.out_policy)
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["plan", "relay"])
def gemm(
    a: Any,
    b: Any,
    out: Any,
    plan: Any,
    relay: Any,
    finish: Any,
    tiling: gl.constexpr,
    along_k: gl.constexpr,
    layouts: gl.constexpr,
) -> None:
    """The descriptors have a batch dimension. `layouts` are those of one tile of each, without it."""
    for descriptor in (a, b, out):
        tma.prefetch_descriptor(descriptor)
    if tiling.parts > 1:
        hopper.gdc_launch_dependents()
    left = Operand.create(a, along_k[0], layouts[0], tiling.stages)
    right = Operand.create(b, along_k[1], layouts[1], tiling.stages)
    staging = gl.allocate_shared_memory(out.dtype, [2, *out.block_shape[1:]], layouts[2])
    ring = Ring.create(tiling.stages, 1)
    schedule = Schedule(*plan, tiling)  # type: ignore[call-arg]
    gl.warp_specialize(
        [
            (_consume, (left, right, out, staging, ring, schedule, relay, finish)),
            (_produce, (left, right, ring, schedule)),
        ],
        [1],
        [PRODUCER_REGISTERS] if tiling.rows * tiling.columns > 128 * 64 else None,
    )
