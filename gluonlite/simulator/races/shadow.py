"""Memory that remembers its last accesses, and checks each new one against them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from gluonlite.core.errors import KernelFault
from gluonlite.simulator.memory.access import SITE_MASK, MemoryAccess, Scope, Site

if TYPE_CHECKING:
    from gluonlite.simulator.execute.machine import Launch
    from gluonlite.simulator.races.releases import Event

WIDEST = 16


def fault_at(site: Site, fault: KernelFault) -> KernelFault:
    """`fault` at the line of `site`, whichever line is running."""
    fault.location = site.note.location
    vars(fault)["placed"] = True
    return fault


def mention(site: Site) -> str:
    return f"{site.note.location}\n{site.note.location.excerpt()}".rstrip()


class Region(ABC):
    """A run of bytes. Each access touches `width` bytes, a power of two up to 16, at each of its aligned `offsets`.

    For each cell there is the stamp of the last write, and a few of reads. Cells start at 16 bytes and are split
    when a narrower access comes.
    """

    def __init__(self, launch: Launch, data: np.ndarray, read_slots: int) -> None:
        self.launch = launch
        self.data = data
        self.checks = launch.settings.checks
        self.releases: dict[int, Event] = {}
        """By offset, what an acquiring atomic learns there."""
        self._cell_bytes = WIDEST
        self._modified = False
        """Whether an atomic has changed any of it."""
        cells = len(data) // WIDEST if self.checks else 0
        self._writes = np.zeros(cells, np.int64)
        self._reads = np.zeros((read_slots, cells), np.int64)

    @abstractmethod
    def _stamps(self, access: MemoryAccess) -> np.ndarray:
        """The column of stamps that records `access`."""

    @abstractmethod
    def _unordered(self, access: MemoryAccess, stamps: np.ndarray) -> np.ndarray:
        """Which `stamps`, indexed [..., address, cell], conflict with `access`."""

    @abstractmethod
    def _record_reads(self, access: MemoryAccess, reads: np.ndarray, units: np.ndarray) -> None: ...

    @abstractmethod
    def _fault(self, access: MemoryAccess, index: int, offset: int, stamp: int) -> KernelFault:
        """The report for address `index` of `access`, which conflicts with `stamp` at `offset`."""

    def _check_written(self, access: MemoryAccess, offsets: np.ndarray, writes: np.ndarray) -> None:  # noqa: B027
        """Raise if a read of cells with these last `writes` would give garbage."""

    def _shadows(self, width: int) -> tuple[np.ndarray, np.ndarray]:
        """The stamps of writes and of reads, each with a row for every `width` bytes."""
        if width < self._cell_bytes:
            self._writes, self._reads = (_split(x, self._cell_bytes // width) for x in (self._writes, self._reads))
            self._cell_bytes = width
        shape = len(self.data) // width, width // self._cell_bytes
        return self._writes.reshape(shape), self._reads.reshape(len(self._reads), *shape)

    def _raise(self, access: MemoryAccess, offsets: np.ndarray, stamps: np.ndarray, bad: np.ndarray) -> None:
        place = np.unravel_index(bad.argmax(), bad.shape)
        offset = int(offsets[place[-2]] + place[-1] * self._cell_bytes)
        raise self._fault(access, int(place[-2]), offset, int(stamps[place]))

    def _check(self, access: MemoryAccess, offsets: np.ndarray, stamps: np.ndarray) -> None:
        bad = self._unordered(access, stamps)
        if bad.any():
            self._raise(access, offsets, stamps, bad)

    def read(self, access: MemoryAccess, offsets: np.ndarray, width: int) -> np.ndarray:
        """The bytes at `offsets`, a row for each."""
        units = offsets // width
        if self.checks:
            writes, reads = self._shadows(width)
            last = writes.take(units, axis=0)
            self._check(access, offsets, last)
            self._check_written(access, offsets, last)
            if access.site.kind.writes:
                self._modified = True
            elif self._modified:
                # Atomics need not follow one another, so the last write does not stand for all. Their reads do.
                earlier = reads.take(units, axis=1)
                self._check(access, offsets, earlier * self.launch.writing[earlier & SITE_MASK])
            self._record_reads(access, reads, units)
        return self.data.reshape(-1, width).take(units, axis=0)

    def write(self, access: MemoryAccess, offsets: np.ndarray, values: np.ndarray) -> None:
        """Store a row of bytes at each offset."""
        width = values.shape[1]
        units, rows = offsets // width, self.data.reshape(-1, width)
        if not self.checks:
            rows[units] = values
            return
        writes, reads = self._shadows(width)
        last = writes.take(units, axis=0)
        bad = self._unordered(access, last)
        if bad.any():
            # Replicas of an element, or blocks that all store one result, write the same bytes from the same line.
            bad &= (last & SITE_MASK != access.site.index) | (rows[units] != values).any(axis=1, keepdims=True)
            if bad.any():
                self._raise(access, offsets, last, bad)
        self._check(access, offsets, reads.take(units, axis=1))
        # Of several writers of one address the last assigned stays, and that should be the first warp.
        stamps = self._stamps(access)
        rows[units[::-1]], writes[units[::-1]] = values[::-1], stamps[::-1]
        if len(stamps) > 1 and not access.site.kind.scope:
            winners = writes[units, :1]
            bad = winners != stamps
            if bad.any() and (bad := bad & (rows[units] != values).any(axis=1, keepdims=True)).any():
                self._raise(access, offsets, winners, bad)

    def _atomic_with(self, access: MemoryAccess, stamps: np.ndarray, needed: np.ndarray | Scope) -> np.ndarray:
        """Which `stamps` are atomics whose scope and that of `access` both reach `needed`."""
        return np.minimum(self.launch.scopes[stamps & SITE_MASK], access.site.kind.scope) >= needed

    def _race(self, access: MemoryAccess, index: int, what: str, earlier: Site, by: str, fix: str) -> KernelFault:
        kind, cluster = access.site.kind, access.cta.cluster.number
        who = self.launch.describe_agent(cluster, int(access.agents[access.actor(index)]))
        state = "may still be in flight" if earlier.kind.remedy else "is not ordered before it"
        if kind.remedy:
            fix += f"\nif the {earlier.kind.noun} is meant to come second, {kind.remedy}"
        return KernelFault(
            "race",
            f"this {kind.noun} races with the {earlier.kind.noun} at {earlier.note.location}",
            cause=f"the {kind.noun}{who} {'writes' if kind.writes else 'reads'} {what}\n"
            f"the {earlier.kind.noun}{by}, which {'writes' if earlier.kind.writes else 'reads'} it, {state}: "
            + mention(earlier),
            fix=earlier.kind.remedy or fix,
        )


def _split(stamps: np.ndarray, parts: int) -> np.ndarray:
    # Zeros cost no memory until they are touched, which matters when a few blocks of a large launch run.
    split, used = np.zeros((stamps.size, parts), np.int64), np.flatnonzero(stamps)
    split[used] = stamps.reshape(-1, 1)[used]
    return split.reshape(*stamps.shape[:-1], stamps.shape[-1] * parts)
