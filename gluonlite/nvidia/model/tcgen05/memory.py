"""Holds one CTA's tensor memory, and checks the accesses to it.

The memory has 128 lanes of 512 columns, with a word in each. Instructions reach it in *bands* of 16 lanes, so it keeps
one stamp for each band of each column, as `simulator/races/shadow.py` does for each cell. The last read and the last
write of every unit are kept, so no race between two units is missed.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gluonlite.core.errors import KernelFault
from gluonlite.core.program import TensorBuffer
from gluonlite.nvidia.model.tcgen05.ordering import Unit, units_of
from gluonlite.simulator.execute.machine import CTA
from gluonlite.simulator.memory.access import SITE_MASK, TIME_SHIFT, MemoryAccess, Site
from gluonlite.simulator.races.shadow import Earlier, fault_at, mention, race
from gluonlite.simulator.values import U32

LANES, COLUMNS, BAND = 128, 512, 16
QUARTER = LANES // 4
"""Each warp of a warpgroup loads and stores this many lanes."""
_BANDS = LANES // BAND
ALL_BANDS = slice(0, _BANDS, 1)
_ORDER_THEM = "order the two with an mbarrier that one side arrives on and the other waits for, or with `gl.barrier()`"


def lane_and_column(address: int) -> tuple[int, int]:
    return address >> 16, address & 0xFFFF


@dataclass
class Grant:
    """These are the columns that one `tcgen05.alloc` gave."""

    columns: range
    site: Site
    released_at: Site | None = None


class _Conflict(NamedTuple):
    """This is an earlier access that a new one does not follow, and the first place that both touch."""

    unit: int
    time: int
    site: Site
    band: int
    column: int


class TensorMemory:
    def __init__(self, cta: CTA) -> None:
        self._cta, self._launch, self._units = cta, cta.cluster.launch, units_of(cta)
        # All ones is a NaN in every float type, so garbage shows even with the checks off.
        self.words = np.full((LANES, COLUMNS), 0xFFFFFFFF, U32)
        self.grants: list[Grant] = []
        count = self._units.finished.stop - self._units.finished.start
        self._stamps: dict[tuple[bool, int], np.ndarray] = {}
        """This gives the stamps of each unit's reads, and those of its writes."""
        self._latest = np.zeros((2, count), np.int64)
        """This has the times of each unit's latest read and write, which spare most searches of the stamps."""
        self._fillings = np.zeros((_BANDS, COLUMNS), np.intp)
        """This gives the last write of each cell as a place in `_owners`, which lists the buffers that it meant."""
        self._owners: dict[tuple[TensorBuffer, ...] | None, int] = {None: 0}

    def touch(self, access: MemoryAccess, bands: slice, column: int, count: int, unchanged: bool = False) -> None:
        """Checks and records an access to `count` columns of some bands. The caller moves the words.

        A store that leaves every word `unchanged` does not race with others from its line.
        """
        site, place = access.site, (bands, slice(column, column + count))
        owners = self._check_bounds(site, column, count)
        if not self._launch.settings.checks:
            return
        number, time, writes = int(access.agents[0]) - self._units.finished.start, access.times[0], site.kind.writes
        known = self._units.relied_on(*self._units.identify(number))
        if conflict := self._find_conflict(known, place, writes, site if unchanged else None):
            raise self._explain(access, number, conflict)
        if writes:
            self._fillings[place] = self._owners.setdefault(owners, len(self._owners))
        else:
            self._check_written(site, owners, place)
        if (writes, number) not in self._stamps:
            self._stamps[writes, number] = np.zeros((_BANDS, COLUMNS), np.int64)
        self._stamps[writes, number][place] = time << TIME_SHIFT | site.index
        self._latest[int(writes), number] = time

    def check_idle(self, warp: int, columns: range) -> None:
        """Checks that `warp` knows every access to `columns` to have finished, so that it may free them."""
        known = self._cta.cluster.ordering.clocks[warp, self._units.finished]
        if conflict := self._find_conflict(known, (ALL_BANDS, slice(columns.start, columns.stop)), True, None):
            site, agent = conflict.site, self._units.finished.start + conflict.unit
            by = self._launch.describe_agent(self._cta.cluster.number, agent, site)
            fault = KernelFault(
                "race",
                f"tensor memory may be freed while this {site.kind.noun} still uses it",
                cause=f"the {site.kind.noun}{by} touches {self._describe(site, conflict.band, conflict.column)}\n"
                f"nothing makes{self._launch.describe_agent(self._cta.cluster.number, warp, site)[3:]} wait for it",
                fix=site.kind.remedy or "wait for it, and put a barrier of the whole block or pair before the release",
            )
            raise fault_at(site, fault)

    def release(self, grant: Grant) -> None:
        self.grants.remove(grant)
        for table in (self._fillings, *self._stamps.values()):
            table[:, grant.columns.start : grant.columns.stop] = 0

    def _grant_at(self, column: int) -> Grant | None:
        return next((grant for grant in self.grants if column in grant.columns), None)

    def _buffers_at(self, site: Site, column: int) -> list[tuple[TensorBuffer, int]]:
        """Returns the buffers of `site` that have this column, each with its own number for the column."""
        grant = self._grant_at(column)
        numbered = [(b, column - grant.columns.start - b.column) for b in site.note.tensor_buffers] if grant else []
        return [(buffer, own) for buffer, own in numbered if 0 <= own < buffer.columns]

    def _describe(self, site: Site, band: int, column: int) -> str:
        buffers = self._buffers_at(site, column)
        text = f"column {buffers[0][1]} of `{buffers[0][0].name}`" if buffers else f"column {column} of tensor memory"
        text += f" (lanes {band * BAND}-{band * BAND + BAND - 1}"
        return text + (f" of block {self._cta.rank})" if len(self._cta.cluster.ctas) > 1 else ")")

    def _check_bounds(self, site: Site, column: int, count: int) -> tuple[TensorBuffer, ...]:
        """Returns the buffers of `site` that the columns lie in."""
        noun, grant, buffers = site.kind.noun, self._grant_at(column), self._buffers_at(site, column)
        owners = tuple(buffer for buffer, own in buffers if own + count <= buffer.columns)
        if site.note.tensor_buffers and self.grants and not owners:
            buffer = buffers[0][0] if buffers else site.note.tensor_buffers[0]
            first = column - (grant or self.grants[0]).columns.start - buffer.column
            raise KernelFault(
                "out-of-bounds",
                f"this {noun} reaches outside `{buffer.name}`",
                cause=f"it touches columns {first} to {first + count - 1} of tensor memory, and `{buffer.name}` has "
                f"{buffer.columns}, allocated at {buffer.location}",
                fix="check the index or slice of the buffer, and that it is as large as the tile",
            )
        if grant is None or column + count > grant.columns.stop:
            held = " and ".join(f"columns {g.columns.start} to {g.columns.stop - 1}" for g in self.grants) or "none"
            raise KernelFault(
                "out-of-bounds",
                f"this {noun} reaches tensor memory that is not allocated",
                cause=f"it touches columns {column} to {column + count - 1}, and block {self._cta.rank} holds {held}",
                fix="add to the address that the allocation gave, stay inside it, and free it last",
            )
        if grant.released_at is not None:
            raise KernelFault(
                "race",
                f"this {noun} uses tensor memory that the other block of the pair is freeing",
                cause=f"nothing orders it before the release at {mention(grant.released_at)}",
                fix="put a cluster barrier between the pair's last accesses and the release",
            )
        return owners

    def _check_written(self, site: Site, owners: tuple[TensorBuffer, ...], place: tuple[slice, slice]) -> None:
        """What another buffer left in the same columns is garbage too."""
        foreign = [other is None or bool(other and owners and set(other).isdisjoint(owners)) for other in self._owners]
        if (garbage := np.array(foreign).take(self._fillings[place])).any():
            what = self._describe(site, *_first(garbage, place))
            raise KernelFault(
                "uninitialized",
                f"this {site.kind.noun} reads tensor memory that nothing has written",
                cause=f"{what} has had no store, copy or MMA since it was allocated",
                fix="write the buffer first, or give its first MMA `use_acc=False`; "
                "if another partition fills it, wait for that",
            )

    def _find_conflict(
        self, known: np.ndarray, place: tuple[slice, slice], writes: bool, twin: Site | None
    ) -> _Conflict | None:
        """Returns an access to `place` that is later than `known`: a write, or also a read if the new one `writes`."""
        for wrote in (True, False) if writes else (True,):
            for unit in np.flatnonzero(self._latest[int(wrote)] > known).tolist():
                stamps = self._stamps[wrote, unit][place]
                late = stamps >= known[unit] + 1 << TIME_SHIFT
                if twin is not None:
                    late &= stamps & SITE_MASK != twin.index
                if late.any():
                    stamp = int(stamps.flat[late.argmax()])
                    site = self._launch.code.sites[stamp & SITE_MASK]
                    return _Conflict(unit, stamp >> TIME_SHIFT, site, *_first(late, place))
        return None

    def _explain(self, access: MemoryAccess, number: int, conflict: _Conflict) -> KernelFault:
        """Returns the report of a race, or of the one fence or wait that would have ordered the two."""
        units, site, earlier, clock = self._units, access.site, conflict.site, access.clocks[0]
        (unit, warp), (other_unit, other_warp) = units.identify(number), units.identify(conflict.unit)
        what, there = (self._describe(one, conflict.band, conflict.column) for one in (site, earlier))
        if there != what and earlier.note.tensor_buffers:
            what += f", which is also {there.partition(' (')[0]}"
        who = Earlier(self._cta.cluster.number, units.finished.start + conflict.unit, earlier)
        finished, fenced = (clock[part][conflict.unit] >= conflict.time for part in (units.finished, units.fenced))
        if fenced and (finished or unit is other_unit is Unit.CORE):
            missing, where = "tcgen05.fence::after_thread_sync", "between the wait or barrier and this"
        elif finished:
            missing, where = "tcgen05.fence::before_thread_sync", "between that and the arrival or barrier"
        elif other_unit is not Unit.CORE and (fenced or warp == other_warp):
            missing, where = f"tcgen05.wait::{'ld' if other_unit is Unit.LOADS else 'st'}", "after that"
        else:
            return race(access, 0, what, who, _ORDER_THEM)
        return KernelFault(
            "missing-fence",
            f"this {site.kind.noun} may overtake the {earlier.kind.noun} at {earlier.note.location}",
            cause=f"both touch {what}, and no `{missing}` lies between them\n"
            f"the {earlier.kind.noun}{self._launch.describe_agent(*who)} is at {mention(earlier)}",
            fix=f"put `{missing}` {where}; the compiler does so for its own ops, but not for inline PTX",
        )


def _first(marked: np.ndarray, place: tuple[slice, slice]) -> tuple[int, int]:
    """Returns the band and the column of the first marked cell of `place`."""
    band, column = divmod(int(marked.argmax()), marked.shape[1])
    return range(_BANDS)[place[0]][band], place[1].start + column
