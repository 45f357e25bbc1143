"""A persistent, warp-specialised matrix product, for every format of operands.

One warp feeds a ring of operand tiles by TMA, while the kernel's own warps multiply them. A finished tile is rounded
and kept in registers, and goes out in panels during the first steps of the next, so the tensor cores never wait for it.
"""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels._common.hopper.ring import SteppedRing
from gluonlite.kernels._gemm.hopper.output import Output
from gluonlite.kernels._gemm.hopper.relay import add_received, send
from gluonlite.kernels._gemm.hopper.schedule import Schedule
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.hopper import tma

_PRODUCER_REGISTERS = 40


@gluon.jit
def _produce(operands: Any, ring: Any, schedule: Any) -> None:
    iteration = ring.first()
    for index in range(schedule.count_pieces()):
        piece = schedule.locate(index)
        # Every other round goes through K backwards, and so starts on what L2 still has.
        is_backwards = gl.minimum(index, schedule.deal.rounds) % 2
        for count in range(piece.steps):
            step = piece.first + (piece.steps - 1 - count if is_backwards else count)
            stage, barrier = ring.acquire(iteration, operands.size_bytes)
            operands.load(piece, step, barrier, stage)
            iteration = ring.after(iteration)
    if gl.num_ctas() > 1:
        ring.drain(iteration)  # A CTA must not leave while the other's signals are on their way to it.


@gluon.jit
def _consume(operands: Any, ring: Any, schedule: Any, output: Any, relay: Any, finish: Any) -> None:
    OVERLAP: gl.constexpr = schedule.config.overlap
    LAG: gl.constexpr = operands.lag
    total, pieces = operands.zeros(), schedule.count_pieces()
    if pieces == 0:
        return
    blank = output.blank(total, finish)
    waiting_tile, waiting_place, is_waiting = blank, (0, 0, 0, 0), False
    steps, iteration = schedule.locate(0).steps, ring.first()
    for index in range(pieces):
        previous = iteration
        if not (LAG and OVERLAP):  # Otherwise the first MMA ignores what the accumulator holds.
            total = operands.zeros()
        # The first steps have a loop of their own, because a narrow tile's MMAs are too short to hide any branch.
        first_steps = schedule.config.panels if OVERLAP and is_waiting else LAG
        for count in range(first_steps):
            total = operands.multiply(total, ring.wait(iteration), count == 0)
            ring.release(previous if LAG else iteration, pred=count >= LAG)
            if OVERLAP and is_waiting:
                output.store_panel(waiting_tile, waiting_place, index - 1, count)
            previous, iteration = iteration, ring.after(iteration)
        for _ in range(first_steps, steps):
            total = operands.multiply(total, ring.wait(iteration), False)
            ring.release(previous if LAG else iteration)
            previous, iteration = iteration, ring.after(iteration)
        # Here the last MMA hides the time that these take.
        piece, steps = schedule.locate(index), schedule.locate(gl.minimum(index + 1, pieces - 1)).steps
        if LAG:
            total = hopper.warpgroup_mma_wait(0, [total])
            ring.release(previous)

        is_shared = index >= schedule.deal.rounds and schedule.deal.shares > 0
        if relay is not None and is_shared and schedule.is_helper():
            send(relay, schedule, index, total)
            waiting_tile, is_waiting = blank, False
        else:
            if relay is not None and is_shared:
                total = add_received(relay, schedule, index, total)
            waiting_tile, is_waiting = output.round(total, finish, piece, schedule.deal.N), True
            waiting_place = piece.batch, piece.row, piece.column // finish.narrowing, piece.end_row
            if not OVERLAP and index + 1 < pieces:
                output.store(waiting_tile, waiting_place, index)
    if is_waiting:
        output.store_last(waiting_tile, waiting_place, pieces - 1, operands.spare())
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["arguments", "out", "deal", "relay"])
def gemm(
    arguments: Any,
    out: Any,
    deal: Any,
    tables: Any,
    relay: Any,
    finish: Any,
    Format: gl.constexpr,
    constants: gl.constexpr,
    out_layout: gl.constexpr,
    config: gl.constexpr,
) -> None:
    """`Format` is `Dense`, `BlockScaled` or `FourBit`, and is made from `arguments` and `constants`."""
    operands = Format.create(arguments, constants, config)
    output = Output.create(out, out_layout, config)
    ring = SteppedRing.create(config.stages, 1)
    # Only mbarriers cross the cluster, so its two barriers need not wait for memory, as the compiler's own would.
    if gl.num_ctas() > 1:
        hopper.cluster.barrier(relaxed=True)
    # All that may overlap the end of the stream's last kernel is done. The next kernel may start in the same way.
    hopper.gdc_wait()
    hopper.gdc_launch_dependents()
    schedule = Schedule.create(deal, tables, config)
    gl.warp_specialize(
        [(_consume, (operands, ring, schedule, output, relay, finish)), (_produce, (operands, ring, schedule))],
        [1],
        [_PRODUCER_REGISTERS] if config.warps > 4 else None,
    )
    if gl.num_ctas() > 1:
        hopper.cluster.barrier(relaxed=True)
