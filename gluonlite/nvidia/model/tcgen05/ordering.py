"""Follows the order of tcgen05's asynchronous instructions, which barriers alone do not give.

Each warp has three *units*: its loads, its stores, and its work for the tensor core, which is MMAs and copies. A unit
numbers its instructions from 1, and has two columns in every clock. One says how many have finished, by a wait or a
commit. The other says how many lie before a `fence::before_thread_sync`. Both travel with any synchronisation, and
`fence::after_thread_sync` lets the warp's later instructions rely on what has reached it in both.

Here warp 0 stores, and warp 1 may load only after all five steps:

>>> from gluonlite.simulator.races.ordering import Columns
>>> ordering = Ordering(Columns(warps=2, queues=QUEUES, signals=0))
>>> units = Units(ordering)
>>> def may_load():
...     return bool(units.relied_on(Unit.LOADS, 1)[units.number(Unit.STORES, 0)] >= time)
>>> time = units.issue(Unit.STORES, 0)
>>> units.wait(Unit.STORES, 0)
>>> units.fence_before(0)
>>> ordering.acquire([1], ordering.release([0]))
>>> may_load()
False
>>> units.fence_after([1])
>>> may_load()
True

The tensor core's work is a pipeline, so one piece may follow another that has not finished. The PTX manual promises
that only for an MMA after a copy, or after an MMA of the same shape, kind and accumulator. Here it holds for every
pair, because well-tried kernels rely on that: docs/simulator.md has the reasons.
"""

from __future__ import annotations

import enum

import numpy as np

from gluonlite.nvidia.model.assembly import Instruction, model
from gluonlite.simulator.execute.machine import CTA, Cluster
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.memory.access import MemoryAccess, Site, lone_access
from gluonlite.simulator.races.ordering import Ordering, Queue, Rows


class Unit(enum.IntEnum):
    LOADS = 0
    STORES = 1
    CORE = 2


QUEUES = [Queue(f"{state} {unit.name.lower()}", carried=True) for state in ("finished", "fenced") for unit in Unit]


class Units:
    """These are the units of all the warps of a cluster. They are numbered by kind, and then by warp."""

    def __init__(self, ordering: Ordering) -> None:
        self._ordering, self._clocks = ordering, ordering.clocks
        self._warps = warps = ordering.columns.warps
        first, count = ordering.columns.first[QUEUES[0]], len(Unit) * warps
        self.finished, self.fenced = slice(first, first + count), slice(first + count, first + 2 * count)
        """These pick the columns of a clock that have a time for each unit."""
        self._cores = slice(Unit.CORE * warps, count)
        self._issued = np.zeros(count, np.int64)
        self._for_registers, self._for_core = np.zeros((2, warps, count), np.int64)
        """These say, for each warp, what its next load or store follows, and what its next MMA or copy follows."""
        self._ahead = np.zeros((warps, warps), np.int64)
        """This gives, for each warp, the work of every warp that is done once its own latest work is."""
        self._busy_until = np.zeros(warps, np.int64)

    def number(self, unit: Unit, warp: int) -> int:
        return unit * self._warps + warp

    def identify(self, number: int) -> tuple[Unit, int]:
        """Returns the kind and the warp of the unit with this number."""
        return Unit(number // self._warps), number % self._warps

    def relied_on(self, unit: Unit, warp: int) -> np.ndarray:
        """Returns, for every unit, the latest instruction that comes before what `warp` gives to `unit` now."""
        return (self._for_core if unit is Unit.CORE else self._for_registers)[warp]

    def issue(self, unit: Unit, warp: int) -> int:
        """Gives the unit one more instruction, and returns its time."""
        number = self.number(unit, warp)
        self._issued[number] = time = int(self._issued[number]) + 1
        if unit is Unit.CORE:
            self._for_core[warp, number] = time
            self._ahead[warp] = self._for_core[warp, self._cores]
        return time

    def occupy(self, warp: int, steps: int) -> None:
        """Makes the warp's latest work for the tensor core take this many of the timeline's steps."""
        self._busy_until[warp] = max(self._busy_until[warp], self._ordering.work[warp]) + steps

    def wait(self, unit: Unit, warp: int) -> None:
        """Finishes the warp's loads or its stores. Its own later instructions need no fence to follow them."""
        number = self.number(unit, warp)
        self._clocks[warp, self.finished.start + number] = time = self._issued[number]
        self._for_registers[warp, number] = self._for_core[warp, number] = time

    def fence_before(self, warp: int) -> None:
        self._clocks[warp, self.fenced][warp :: self._warps] = self._issued[warp :: self._warps]

    def fence_after(self, warps: Rows) -> None:
        fenced = self._clocks[warps, self.fenced]
        known = np.minimum(self._clocks[warps, self.finished], fenced)
        self._for_registers[warps] = np.maximum(self._for_registers[warps], known)
        known[:, self._cores] = fenced[:, self._cores]
        self._for_core[warps] = np.maximum(self._for_core[warps], known)

    def commit(self, warp: int) -> np.ndarray:
        """Returns the clock with which the tensor core arrives on an mbarrier, once the warp's work is done."""
        self.fence_before(warp)
        clock, work = self._clocks[warp].copy(), self._ordering.columns.work
        finished = clock[self.finished][self._cores]
        np.maximum(finished, self._ahead[warp], out=finished)
        clock[work] = max(clock[work], self._busy_until[warp])
        return clock


def _units(cluster: Cluster) -> Units:
    return Units(cluster.ordering)


def units_of(cta: CTA) -> Units:
    return cta.cluster.state(_units)


def start(cta: CTA, site: Site, unit: Unit, warp: int) -> MemoryAccess:
    """Returns the access of a new instruction. Its agent is the column that says when that has finished."""
    units = units_of(cta)
    agent = units.finished.start + units.number(unit, warp)
    return lone_access(site, cta, cta.cluster.ordering.clocks[warp], agent, units.issue(unit, warp))


@model("tcgen05.wait::ld", "tcgen05.wait::st", modifiers="sync aligned")
def _wait(op: Instruction) -> None:
    unit, name = Unit.LOADS if "wait::ld" in op else Unit.STORES, str(op)

    def effect(threads: Threads) -> None:
        threads.require_whole_warps(name)
        for warp in threads.warps:
            units_of(threads.cta).wait(unit, warp)

    op.code.add_queues(QUEUES)
    op.effect(effect)


@model("tcgen05.fence::before_thread_sync", "tcgen05.fence::after_thread_sync")
def _fence(op: Instruction) -> None:
    def before(threads: Threads) -> None:
        for warp in threads.warps:
            units_of(threads.cta).fence_before(warp)

    def after(threads: Threads) -> None:
        units_of(threads.cta).fence_after(threads.rows)

    op.code.add_queues(QUEUES)
    op.effect(before if "fence::before_thread_sync" in op else after)
