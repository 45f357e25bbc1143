"""Models where a wave is, how waves meet, and how words move between a wave's lanes."""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np

from gluonlite.amd.model.calls import Call, model
from gluonlite.simulator.execute import barriers
from gluonlite.simulator.execute.machine import CTA
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.report import counters, work
from gluonlite.simulator.translate.steps import Register, Role
from gluonlite.simulator.values import U32, U64, Numbers

LANES = np.arange(64)


@model(r"workitem\.id\.x")
def _thread(call: Call) -> list[Register]:
    return [call.code.ask(lambda cohort: cohort.thread_numbers, U32, fixed=True)]


@model(r"workgroup\.id\.([xyz])")
def _cta(call: Call, name: str) -> list[Register]:
    axis = "xyz".index(name)
    return [call.code.ask(lambda cohort: cohort.launch.program_id(cohort.cta.cluster.number)[axis], U32, fixed=False)]


@model(r"gl\.block_count")
def _ctas(call: Call) -> list[Register]:
    axis = call.immediate(0)
    return [call.code.ask(lambda cohort: cohort.launch.grid[axis], U32, fixed=True)]


@model(r"s\.mem(real)?time")
def _clock(call: Call, is_real_time: str | None) -> list[Register]:
    """The real-time counter ticks at 100 MHz."""
    tick_ns = 10 if is_real_time else 1
    counted = work.read_clock(call.code, U64)
    return [counted or call.code.ask(lambda cohort: time.monotonic_ns() // tick_ns, U64, fixed=False)]


def _barrier_of(cta: CTA) -> barriers.Barrier:
    barrier = barriers.Barrier("the barrier", cta.cluster.ordering, lambda: len(cta.live_warps))
    cta.on_warps_ending.append(barrier.try_to_complete)
    return barrier


@model(r"s\.barrier")
def _barrier(call: Call) -> list[Register]:
    note = call.code.note
    call.effect(lambda threads: threads.cta.state(_barrier_of).arrive(threads, threads.warps, None, note), [])
    return call.effect(lambda threads: barriers.wait(threads, {threads.cta.state(_barrier_of): threads.warps}), [])


@model(r"wave\.barrier|sched\.barrier|s\.setprio|__ockl_printf_\w+")
def _unseen(call: Call) -> list[Register]:
    """The first three only change timing, and a print has its marker."""
    return [call.code.constant(0, dtype) for dtype in call.results]


def _across_lanes(call: Call, move: Callable[..., list[np.ndarray]], *operands: Register) -> list[Register]:
    """`move` takes and gives arrays indexed [wave, lane]."""
    note, name = call.code.note, call.name

    def effect(threads: Threads, *values: Numbers) -> list[np.ndarray]:
        threads.require_whole_warps(name)
        counters.count(note, "shuffles", len(threads.warps))
        return [result.ravel() for result in move(*(threads.take(value).reshape(-1, 64) for value in values))]

    return call.effect(effect, operands, role=Role.CROSSES_LANES)


@model(r"readfirstlane\.i32")
def _first_lane(call: Call) -> list[Register]:
    def effect(threads: Threads, value: Numbers) -> list[np.ndarray]:
        return [threads.take(value)[np.searchsorted(threads.actors, threads.actors)]]

    return call.effect(effect, call.operands, role=Role.CROSSES_LANES)


@model(r"ds\.bpermute")
def _permute(call: Call) -> list[Register]:
    return _across_lanes(call, lambda address, x: [np.take_along_axis(x, address // 4 % 64, 1)], *call.operands)


@model(r"ds\.swizzle")
def _swizzle(call: Call) -> list[Register]:
    pattern = call.immediate(1)
    if pattern >> 15:
        raise call.code.unsupported("`ds_swizzle_b32` other than in its bit-mask mode")
    sources = LANES & 32 | ((LANES & pattern | pattern >> 5) ^ pattern >> 10) & 31
    return _across_lanes(call, lambda x: [x[:, sources]], call.operands[0])


@model(r"update\.dpp\.i32")
def _dpp(call: Call) -> list[Register]:
    control, row, place = call.immediate(2), LANES // 16 * 16, LANES % 16
    patterns = {
        **{0x120 + count: row + (place - count) % 16 for count in range(1, 16)},  # row_ror
        0x140: row + 15 - place,  # row_mirror
        0x141: LANES // 8 * 8 + 7 - LANES % 8,  # row_half_mirror
    }
    sources = LANES // 4 * 4 + (control >> LANES % 4 * 2) % 4 if control < 0x100 else patterns.get(control)
    if sources is None or (call.immediate(3), call.immediate(4)) != (15, 15):
        raise call.code.unsupported(f"DPP with the control {control:#x}, or with rows or banks masked")
    return _across_lanes(call, lambda x: [x[:, sources]], call.operands[1])


@model(r"permlane(16|32)\.swap")
def _swap(call: Call, lanes: str) -> list[Register]:
    """The odd runs of that many lanes in the first register trade places with the even runs in the second."""

    def move(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
        first, second = (x.reshape(-1, 2, int(lanes)) for x in (first, second))
        return [np.stack([first[:, half], second[:, half]], axis=1) for half in (0, 1)]

    return _across_lanes(call, move, *call.operands[:2])
