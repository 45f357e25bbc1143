"""Models Ampere's asynchronous copies to shared memory. The bytes move at once, and the clocks say when they count."""

from __future__ import annotations

from collections import Counter

import numpy as np

from gluonlite.nvidia.model import mbarrier
from gluonlite.nvidia.model.assembly import Instruction, model
from gluonlite.nvidia.model.loads import CACHING, SHARED
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.memory import checked
from gluonlite.simulator.memory.access import COPY_READ, COPY_WRITE
from gluonlite.simulator.memory.checked import Space
from gluonlite.simulator.races.ordering import Queue
from gluonlite.simulator.values import BOOL, U8, U32, Numbers

COPIES = Queue("cp.async", ordinary=True)


@model("cp.async", modifiers=f"global {SHARED} {CACHING}")
def _copy(op: Instruction) -> None:
    width, reading, writing = op.immediate(2), op.code.site(COPY_READ), op.code.site(COPY_WRITE)
    size = op.code.constant(width, U32)
    if len(op.operands) > 3 + ("L2::cache_hint" in op):
        given = op.assembly.values.get(op.names(3)[0])
        ignores = given is not None and given.dtype == BOOL
        size = op.code.apply(lambda x: ~x * U32.type(width), U32, given) if given and ignores else op.read(3, U32)

    def effect(threads: Threads, target: Numbers, source: Numbers, size: Numbers) -> None:
        sources, sizes = checked.addresses_of(threads, source), threads.take(size)
        access, rows = threads.access(reading, COPIES), np.zeros((threads.count, width), U8)
        whole = sizes >= width
        rows[whole] = checked.read(Space.GLOBAL, access.part(whole), sources[whole], width)
        for byte in range(int(sizes[~whole].max(initial=0))):
            some = ~whole & (sizes > byte)
            rows[some, byte] = checked.read(Space.GLOBAL, access.part(some), sources[some] + byte, 1)[:, 0]
        targets, access.site = checked.addresses_of(threads, target), writing
        checked.write(Space.SHARED, access, targets, rows)
        checked.tally(Space.SHARED, threads, writing, targets, width, COPIES)
        if (readers := threads.where(size > 0)) is not None:
            checked.tally(Space.GLOBAL, readers, reading, sources[sizes > 0], width, COPIES)

    op.effect(effect, op.address(0), op.address(1), size)


def commit(op: Instruction, *queues: Queue) -> None:
    def effect(threads: Threads) -> None:
        for backlog in map(threads.ordering.backlog, queues):
            for warp in threads.warps:
                backlog.commit(warp)

    op.effect(effect)


def wait(op: Instruction, pending: int, *queues: Queue) -> None:
    def effect(threads: Threads) -> None:
        for backlog in map(threads.ordering.backlog, queues):
            for warp in threads.warps:
                backlog.retire(warp, backlog.awaited(warp, pending))

    op.effect(effect)


@model("cp.async.commit_group", "cp.async.wait_group", "cp.async.wait_all")
def _groups(op: Instruction) -> None:
    if "wait_group" not in op:
        commit(op, COPIES)
    if "commit_group" not in op:
        wait(op, 0 if "wait_all" in op else op.immediate(0), COPIES)


@model("cp.async.mbarrier.arrive", modifiers=f"noinc {SHARED}")
def _arrive(op: Instruction) -> None:
    site, counts = op.code.site(mbarrier.ARRIVE), "noinc" in op

    def effect(threads: Threads, address: Numbers) -> None:
        backlog = threads.ordering.backlog(COPIES)
        for (warp, place), lanes in Counter(threads.each(address)).items():
            copies = backlog.first_agent + warp, int(backlog.issued[warp])
            mbarrier.use(threads, site, place, [warp]).arrive(warp, lanes * counts, also=copies)
        threads.ordering.tick(threads.rows)

    op.effect(effect, op.address(0))
