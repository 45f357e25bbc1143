"""Memory that remembers the accesses to it, and checks each new one against them.

Each access leaves a *stamp* on the cells that it touches, which says who made it, when, and from which line. A new
access races with an earlier one if either writes, and the earlier one's time is beyond what the new one's clock knows.
Two things are excused. Atomics do not race with each other if their scopes are wide enough. And *twins*, which are
stores of the same bits from the same line, do not race with each other, although anything else must follow them all.

A plain store must follow everything before it, so it stands for all of that afterwards. Loads, atomics and twins need
not follow one another, so all of them are kept until the next plain store.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gluonlite.core.errors import KernelFault
from gluonlite.simulator.memory.access import SITE_MASK, MemoryAccess, Scope, Site
from gluonlite.simulator.races.history import History, split_cells

if TYPE_CHECKING:
    from gluonlite.simulator.execute.machine import LaunchState
    from gluonlite.simulator.races.releases import Event

WIDEST = 16


def fault_at(site: Site, fault: KernelFault) -> KernelFault:
    """Puts `fault` at the line of `site`, whichever line is running."""
    fault.location = site.note.location
    vars(fault)["placed"] = True
    return fault


def mention(site: Site) -> str:
    return f"{site.note.location}\n{site.note.location.excerpt()}".rstrip()


class Earlier(NamedTuple):
    """This says who made an earlier access, and where."""

    cluster: int
    agent: int
    site: Site


def race(access: MemoryAccess, index: int, what: str, earlier: Earlier, fix: str) -> KernelFault:
    """Returns the report of a race on `what`. `fix` says how to order two ordinary accesses."""
    launch, kind, other = access.cta.cluster.launch, access.site.kind, earlier.site.kind
    cluster, agent = access.cta.cluster.number, int(access.agents[access.actor(index)])
    # A wait covers only the asynchronous work of the partition that makes it.
    if earlier.cluster == cluster and launch.in_one_partition(agent, earlier.agent):
        fix = other.remedy or fix + f"\nif the {other.noun} is meant to come second, {kind.remedy}" * bool(kind.remedy)
    elif earlier.cluster == cluster and other.remedy:
        fix = (
            f"order the two with an mbarrier: the partition that starts the {other.noun} arrives on it once that "
            "has finished,\nand this partition waits on the mbarrier first"
        )
    who, by = launch.describe_agent(cluster, agent, access.site), launch.describe_agent(*earlier)
    state = "may still be in flight" if other.remedy else "is not ordered before it"
    return KernelFault(
        "race",
        f"this {kind.noun} races with the {other.noun} at {earlier.site.note.location}",
        cause=f"the {kind.noun}{who} {'writes' if kind.writes else 'reads'} {what}\n"
        f"the {other.noun}{by}, which {'writes' if other.writes else 'reads'} it, {state}: " + mention(earlier.site),
        fix=fix,
    )


class Region(ABC):
    """A region is a run of bytes, with the stamps of its cells.

    An access touches `width` bytes, a power of two up to 16, at each of its aligned `offsets`. Cells start at 16 bytes
    and are split when a narrower access comes. Arrays of cells and of stamps are indexed [..., address, cell].
    """

    def __init__(self, launch: LaunchState, data: np.ndarray) -> None:
        self.launch = launch
        self.data = data
        self.checks = launch.settings.checks
        self.releases: dict[int, Event] = {}
        """This gives, for each offset, what an acquiring atomic learns there."""
        self._cell_bytes = WIDEST
        self._last_writes = np.zeros(len(data) // WIDEST if self.checks else 0, np.int64)
        self._atomics = History(len(self._last_writes), launch.links)
        self._stores = History(len(self._last_writes), launch.links)
        """These are the plain stores that a twin or an atomic has replaced as the last write."""

    @abstractmethod
    def _stamps(self, access: MemoryAccess) -> np.ndarray:
        """Returns the column of stamps that records `access`."""

    @abstractmethod
    def _unordered(self, access: MemoryAccess, stamps: np.ndarray) -> np.ndarray:
        """Says which `stamps` conflict with `access`."""

    @abstractmethod
    def _record_loads(self, access: MemoryAccess, offsets: np.ndarray, width: int) -> None: ...

    @abstractmethod
    def _check_loads(self, access: MemoryAccess, offsets: np.ndarray, width: int) -> None:
        """Raises if the write `access` races with a plain load."""

    @abstractmethod
    def _fault(self, access: MemoryAccess, index: int, offset: int, stamp: int) -> KernelFault:
        """Returns the report for address `index` of `access`, which conflicts with `stamp` at `offset`."""

    def _check_written(self, access: MemoryAccess, offsets: np.ndarray, writes: np.ndarray) -> None:  # noqa: B027
        """Raises if a read of cells with these last `writes` would give garbage."""

    def _supersede(self, site: Site, cells: np.ndarray, last_writes: np.ndarray) -> None:
        """Drops what a plain store from `site` to these `cells` now stands for."""
        self._atomics.clear(cells)
        self._stores.clear(cells)

    def _split(self, parts: int) -> None:
        self._last_writes = split_cells(self._last_writes, parts)
        self._atomics.split(parts)
        self._stores.split(parts)

    def _writes_by_unit(self, width: int) -> np.ndarray:
        """Returns a view of the last writes with a row for every `width` bytes, splitting the cells if it must."""
        if width < self._cell_bytes:
            self._split(self._cell_bytes // width)
            self._cell_bytes = width
        return self._last_writes.reshape(len(self.data) // width, width // self._cell_bytes)

    def _cells(self, offsets: np.ndarray, width: int) -> np.ndarray:
        first = (offsets // self._cell_bytes)[:, None]
        return first if width == self._cell_bytes else first + np.arange(width // self._cell_bytes)

    def _remember(self, history: History, access: MemoryAccess, cells: np.ndarray) -> None:
        stamps = self._stamps(access)
        history.add(cells.ravel(), stamps.repeat(cells.size // len(stamps)))

    def _raise(self, access: MemoryAccess, offsets: np.ndarray, stamps: np.ndarray, bad: np.ndarray) -> None:
        place = np.unravel_index(bad.argmax(), bad.shape)
        offset = int(offsets[place[-2]] + place[-1] * self._cell_bytes)
        raise self._fault(access, int(place[-2]), offset, int(stamps[place]))

    def _check(self, access: MemoryAccess, offsets: np.ndarray, stamps: np.ndarray) -> None:
        bad = self._unordered(access, stamps)
        if bad.any():
            self._raise(access, offsets, stamps, bad)

    def read(self, access: MemoryAccess, offsets: np.ndarray, width: int) -> np.ndarray:
        """Returns the bytes at `offsets`, a row for each."""
        units, kind = offsets // width, access.site.kind
        if self.checks:
            last = self._writes_by_unit(width).take(units, axis=0)
            self._check(access, offsets, last)
            self._check_written(access, offsets, last)
            if not kind.scope:
                for stamps in self._atomics.stamps(self._cells(offsets, width)) if self._atomics else ():
                    self._check(access, offsets, stamps * self.launch.writing[stamps & SITE_MASK])
                self._record_loads(access, offsets, width)
            elif not kind.writes:  # The write of a read-modify-write does the rest for it.
                cells = self._cells(offsets, width)
                for stamps in self._stores.stamps(cells):
                    self._check(access, offsets, stamps)
                self._remember(self._atomics, access, cells)
        return self.data.reshape(-1, width).take(units, axis=0)

    def write(self, access: MemoryAccess, offsets: np.ndarray, values: np.ndarray) -> None:
        """Stores a row of bytes at each offset."""
        width = values.shape[1]
        units, rows = offsets // width, self.data.reshape(-1, width)
        if not self.checks:
            rows[units] = values
            return
        writes, cells, stamps = self._writes_by_unit(width), self._cells(offsets, width), self._stamps(access)
        last = writes.take(units, axis=0)
        self._check_loads(access, offsets, width)
        if access.site.kind.scope:
            self._admit_atomic(access, offsets, cells, last)
        else:
            self._admit_store(access, offsets, cells, last, values)
        # Of several writers of one address the last assigned stays, and that should be the first warp.
        rows[units[::-1]], writes[units[::-1]] = values[::-1], stamps[::-1]
        if len(stamps) > 1 and not access.site.kind.scope:
            winners = writes[units, :1]
            if (losing := winners != stamps).any():
                if (bad := losing & (rows[units] != values).any(axis=1, keepdims=True)).any():
                    self._raise(access, offsets, winners, bad)
                self._remember(self._stores, access.part(losing[:, 0]), cells[losing[:, 0]])

    def _admit_atomic(self, access: MemoryAccess, offsets: np.ndarray, cells: np.ndarray, last: np.ndarray) -> None:
        """Checks an atomic write against the earlier writes, and keeps it and any plain store that it replaces."""
        self._check(access, offsets, last)
        for stamps in self._stores.stamps(cells):
            self._check(access, offsets, stamps)
        if self._atomics and self.launch.has_narrow_atomics:
            self._check(access, offsets, self._atomics.latest[cells])
        plain = (last != 0) & (self.launch.scopes[last & SITE_MASK] == Scope.NONE)
        self._stores.add(cells[plain], last[plain])
        self._remember(self._atomics, access, cells)

    def _admit_store(
        self, access: MemoryAccess, offsets: np.ndarray, cells: np.ndarray, last: np.ndarray, values: np.ndarray
    ) -> None:
        """Checks a plain store against the earlier writes and atomics, and keeps the last write if it is a twin."""
        for stamps in self._atomics.stamps(cells):
            self._check(access, offsets, stamps)
        unordered = self._unordered(access, last)
        if not (self._stores or unordered.any()):
            self._supersede(access.site, cells, last)
            return
        width = values.shape[1]
        unchanged = (self.data.reshape(-1, width)[offsets // width] == values).all(axis=1, keepdims=True)
        twin = unchanged & (last != 0) & (last & SITE_MASK == access.site.index)
        if (bad := unordered & ~twin).any():
            self._raise(access, offsets, last, bad)
        if not twin.all():
            for stamps in self._stores.stamps(cells):
                self._check(access, offsets, stamps * ~twin)
            self._supersede(access.site, cells[~twin], last[~twin])
        self._stores.add(cells[unordered], last[unordered])

    def _atomic_with(self, access: MemoryAccess, stamps: np.ndarray, needed: np.ndarray | Scope) -> np.ndarray:
        """Says which `stamps` are atomics whose scope, like that of `access`, reaches `needed`."""
        return np.minimum(self.launch.scopes[stamps & SITE_MASK], access.site.kind.scope) >= needed
