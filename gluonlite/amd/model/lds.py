"""Models the local data share: its banks, copies straight into it, and transposing reads.

A copy's bytes move at once, and the clocks say when they count. `s_waitcnt` is taken to count copies alone. The
hardware counts other vector memory instructions too, and so waits for at least as much.
"""

from __future__ import annotations

import numpy as np

from gluonlite.amd.model import buffers
from gluonlite.amd.model.calls import Call, model
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.memory import checked
from gluonlite.simulator.memory.access import COPY_READ, COPY_WRITE, LOAD
from gluonlite.simulator.memory.checked import Space
from gluonlite.simulator.races.ordering import Queue
from gluonlite.simulator.report import counters
from gluonlite.simulator.translate.steps import Register
from gluonlite.simulator.values import BOOL, U8, UNSIGNED, Numbers

COPIES = Queue("vmcnt", ordinary=True)


# These give the phase in which `ds_read_b128` serves each four lanes, as measured in `docs/empirical-lds` of the
# repository nod-ai/amd-shark-ai on GitHub. Other accesses go in lane order.
_WIDE_READS = {
    "gfx942": np.array([0, 1, 2, 3, 1, 0, 3, 2, 4, 5, 6, 7, 5, 4, 7, 6]),
    "gfx950": np.array([0, 1, 1, 0, 1, 0, 0, 1, 2, 3, 3, 2, 3, 2, 2, 3]),
}


def bank_conflicts(threads: Threads, offsets: np.ndarray, width: int, writes: bool) -> int:
    chip = threads.cohort.launch.program.target.name
    banks = 64 if chip == "gfx950" and not writes else 32
    phases = (
        _WIDE_READS[chip][threads.lanes // 4]
        if width == 16 and not writes
        else threads.lanes * max(width, 4) // (4 * banks)
    )
    return counters.bank_conflicts(threads.actors * 8 + phases, offsets, width, banks)


@model(r"(raw\.ptr\.buffer|global)\.load\.lds")
def _copy(call: Call, source_kind: str) -> list[Register]:
    code, operands, is_buffer = call.code, call.operands, source_kind != "global"
    width, reading, writing = call.immediate(2 + is_buffer), code.site(COPY_READ), code.site(COPY_WRITE)
    if width not in (4, 16 if call.is_cdna4 else 4) or call.immediate(-2):
        raise code.unsupported(f"a copy to LDS of {width} bytes, or with an offset")
    source = operands[0], code.constant(True, BOOL)
    if is_buffer:
        source = buffers.locate(code, operands[:2] + operands[4:6], width)
    code.address(source[0])

    def effect(threads: Threads, start: Numbers, address: Numbers, in_range: Numbers) -> None:
        sources, inside = checked.addresses_of(threads, address), threads.take(in_range)
        access, rows = threads.access(reading, COPIES), np.zeros((threads.count, width), U8)
        rows[inside] = checked.read(Space.GLOBAL, access.part(inside), sources[inside], width)
        # M0 is a scalar register, so the first lane's address serves the wave.
        starts = checked.addresses_of(threads, start)[np.searchsorted(threads.actors, threads.actors)]
        access.site = writing
        checked.write(Space.SHARED, access, starts + threads.lanes * width, rows)
        if (readers := threads.where(in_range)) is not None:
            checked.tally(Space.GLOBAL, readers, reading, sources[inside], width, COPIES)

    return call.effect(effect, [operands[1 + is_buffer], *source])


@model(r"s\.waitcnt")
def _wait(call: Call) -> list[Register]:
    pending = call.immediate(0) & 15 | (call.immediate(0) >> 14 & 3) << 4

    def effect(threads: Threads) -> None:
        backlog = threads.ordering.backlog(COPIES)
        for warp in threads.warps:
            backlog.retire(warp, backlog.issued[warp] - pending)

    return call.effect(effect, [])


@model(r"ds\.read\.tr(8|16)\.b64\.\w+")
def _read_transposed(call: Call, bits: str) -> list[Register]:
    item, result, name = UNSIGNED[int(bits) // 8], call.results[0], call.name
    count = 8 // item.itemsize
    load = checked.load(Space.SHARED, call.code.site(LOAD), item, count)

    def effect(threads: Threads, address: Numbers) -> np.ndarray:
        threads.require_whole_warps(name)
        matrices = load(threads, address).T.reshape(-1, count, 16)
        by_thread = np.ascontiguousarray(matrices.transpose(0, 2, 1)).reshape(-1, count)
        return np.ascontiguousarray(by_thread.view(result).T)

    return call.effect(effect, call.operands)
