"""Holds one CTA's shared memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from gluonlite.core.errors import KernelFault
from gluonlite.core.program import Buffer
from gluonlite.simulator.memory.access import AGENT_MASK, SITE_BITS, SITE_MASK, TIME_SHIFT, MemoryAccess, Scope, Site
from gluonlite.simulator.races.history import split_cells
from gluonlite.simulator.races.shadow import WIDEST, Earlier, Region, fault_at, mention, race

if TYPE_CHECKING:
    from gluonlite.simulator.execute.machine import CTA

RANK_SHIFT = 24
"""A shared address has its CTA's rank in the cluster above this bit."""


def buffer_at(site: Site, offset: int) -> Buffer | None:
    return next((b for b in site.note.buffers if b.offset <= offset < b.offset + b.size_bytes), None)


def describe(site: Site, offset: int) -> str:
    buffer = buffer_at(site, offset)
    if buffer is None:
        return f"byte {offset} of shared memory"
    return f"element {(offset - buffer.offset) // buffer.element.itemsize} (in storage order) of `{buffer.name}`"


def resolve(
    access: MemoryAccess, addresses: np.ndarray, width: int
) -> Iterator[tuple[Region, np.ndarray | None, np.ndarray]]:
    """Checks shared `addresses`, and divides them among the CTAs that they reach."""
    ranks = addresses >> RANK_SHIFT
    local = (ranks == access.cta.rank).all()
    for rank in [access.cta.rank] if local else np.unique(ranks).tolist():
        chosen = None if local else ranks == rank
        other = owner(access.cta, rank)
        memory = other.shared
        if other is not access.cta and memory.checks:
            _check_started(access if chosen is None else access.part(chosen), other)
        offsets = (addresses if chosen is None else addresses[chosen]) - memory.start
        memory.check_bounds(access.site, offsets, width)
        yield memory, chosen, offsets


def _check_started(access: MemoryAccess, other: CTA) -> None:
    """An actor knows that another CTA has started only if it has heard from one of that CTA's warps."""
    if not access.clocks[access.actors, other.warps.start : other.warps.stop].any(axis=1).all():
        raise KernelFault(
            "race",
            f"this {access.site.kind.noun} reaches into CTA {other.rank} of the cluster, which may not have started",
            fix="put a cluster barrier before it",
        )


def owner(cta: CTA, rank: int) -> CTA:
    """Returns the CTA of that rank in the cluster of `cta`, which must still be running."""
    ctas = cta.cluster.ctas
    if not 0 <= rank < len(ctas):
        raise KernelFault(
            "out-of-bounds",
            "this address is outside the shared memory of the cluster",
            cause=f"it lies in block {rank} of {len(ctas)}",
            fix="check the index into the buffer, and the rank of the block",
        )
    if not ctas[rank].live_warps:
        raise KernelFault(
            "race",
            f"this reaches into the shared memory of block {rank} of the cluster, which has exited",
            fix="end the kernel with a cluster barrier",
        )
    return ctas[rank]


class SharedMemory(Region):
    """This keeps the last read of every agent, so no race between two warps is missed."""

    def __init__(self, cta: CTA) -> None:
        launch = cta.cluster.launch
        self._size = launch.program.shared_bytes
        # All ones is a NaN in every float type, so garbage shows even with the checks off.
        super().__init__(launch, np.full(-(-self._size // WIDEST) * WIDEST, 0xFF, np.uint8))
        self._cta = cta
        self.start = (cta.rank << RANK_SHIFT) + launch.code.models.shared_start
        self._slots = np.full(launch.columns.count, -1)
        self._readers = np.zeros(0, np.int64)
        self._loads = np.zeros((0, len(self._last_writes)), np.int64)
        """This has a row of stamps for each of the `_readers`."""

    def check_bounds(self, site: Site, offsets: np.ndarray, width: int) -> None:
        low, high = int(offsets.min()), int(offsets.max()) + width
        spans = [(b.offset, b.offset + b.size_bytes) for b in site.note.buffers] or [(0, self._size)]
        if not any(start <= low and high <= end for start, end in spans):
            start, end = next((span for span in spans if span[0] <= low < span[1]), spans[0])
            offset = low if low < start else max(end, int(offsets[offsets + width > end].min()))
            buffer = buffer_at(site, start)
            name, size = (f"`{buffer.name}`", buffer.element.itemsize) if buffer else ("shared memory", 1)
            raise KernelFault(
                "out-of-bounds",
                f"this {site.kind.noun} reaches outside {name}",
                cause=f"it touches element {(offset - start) // size} "
                f"(in storage order), and {name} has {(end - start) // size}"
                + (f", allocated at {buffer.location}" if buffer else ""),
                fix="check the index or slice of the buffer, and that it is as large as the tile",
            )
        if np.bitwise_or.reduce(offsets) & width - 1:
            offset = int(offsets[offsets % width != 0][0])
            raise KernelFault(
                "misaligned",
                f"this {width}-byte {site.kind.noun} is not aligned to {width} bytes",
                cause=f"it starts at {describe(site, offset)}",
                fix=f"start it at a multiple of {width} bytes",
            )

    def last_written_by(self, site: Site, offset: int, size_bytes: int) -> bool:
        stamps = self._last_writes[offset // self._cell_bytes : (offset + size_bytes) // self._cell_bytes]
        return all(stamp & SITE_MASK == site.index for stamp in stamps.tolist())

    def _stamps(self, access: MemoryAccess) -> np.ndarray:
        return access.stamps(access.agents)

    def _split(self, parts: int) -> None:
        super()._split(parts)
        self._loads = split_cells(self._loads, parts)

    def _clocks(self, access: MemoryAccess) -> np.ndarray:
        return access.clocks[:, self.launch.columns.across_proxy] if access.site.kind.fence else access.clocks

    def _unordered(self, access: MemoryAccess, stamps: np.ndarray) -> np.ndarray:
        clocks, agents = self._clocks(access), stamps >> SITE_BITS & AGENT_MASK
        if len(access.actors) > 1 or access.actors[0]:
            agents += access.actors[:, None] * clocks.shape[1]
        bad = stamps >> TIME_SHIFT > clocks.take(agents)
        if access.site.kind.scope and bad.any():
            bad &= ~self._atomic_with(access, stamps, Scope.CTA)
        return bad

    def _loads_by_unit(self, width: int) -> np.ndarray:
        return self._loads.reshape(len(self._readers), len(self.data) // width, width // self._cell_bytes)

    def _record_loads(self, access: MemoryAccess, offsets: np.ndarray, width: int) -> None:
        slots = self._slots[access.agents]
        if slots.min() < 0:
            new = access.agents[slots < 0]
            self._slots[new] = len(self._readers) + np.arange(len(new))
            self._readers = np.append(self._readers, new)
            self._loads = np.concatenate([self._loads, np.zeros((len(new), self._loads.shape[1]), np.int64)])
            slots = self._slots[access.agents]
        self._loads_by_unit(width)[slots[access.actors], offsets // width] = self._stamps(access)

    def _check_loads(self, access: MemoryAccess, offsets: np.ndarray, width: int) -> None:
        stamps = self._loads_by_unit(width).take(offsets // width, axis=1)
        first_unknown = self._clocks(access)[:, self._readers].T + 1 << TIME_SHIFT
        bad = stamps >= first_unknown[:, access.actors, None]
        if bad.any():
            self._raise(access, offsets, stamps, bad)

    def _check_written(self, access: MemoryAccess, offsets: np.ndarray, writes: np.ndarray) -> None:
        site = access.site
        garbage = writes == 0
        if site.note.buffers:
            garbage |= site.strangers(self.launch.code.sites).take(writes & SITE_MASK)
        if garbage.any():
            index, cell = np.unravel_index(garbage.argmax(), garbage.shape)
            offset = int(offsets[index] + cell * self._cell_bytes)
            raise KernelFault(
                "uninitialized",
                f"this {site.kind.noun} reads shared memory that nothing has written",
                cause=f"{describe(site, offset)} has had no store or copy since it was allocated",
                fix="write the buffer first; if another partition or a copy fills it, wait for that",
            )

    def _fault(self, access: MemoryAccess, index: int, offset: int, stamp: int) -> KernelFault:
        site, earlier = access.site, self.launch.code.sites[stamp & SITE_MASK]
        agent, what = stamp >> SITE_BITS & AGENT_MASK, describe(site, offset)
        if buffer_at(earlier, offset) not in (None, buffer_at(site, offset)):
            what += f", which shares its bytes with {describe(earlier, offset)}"
        by = self.launch.describe_agent(self._cta.cluster.number, agent, earlier)
        if site.kind.fence and stamp >> TIME_SHIFT <= access.clocks[access.actor(index), agent]:
            return KernelFault(
                "missing-fence",
                f"this {site.kind.noun} may overtake the {earlier.kind.noun} at {earlier.note.location}",
                cause=f"both touch {what}, and no proxy fence lies between them\n"
                f"the {earlier.kind.noun}{by} is at {mention(earlier)}",
                fix=f"call `{site.kind.fence}` after line {earlier.note.location.line} and before line "
                f"{site.note.location.line}, on every path",
            )
        fix = "order the two with an mbarrier that one side arrives on and the other waits for, or with `gl.barrier()`"
        return race(access, index, what, Earlier(self._cta.cluster.number, agent, earlier), fix)

    def check_exit(self) -> None:
        """Checks that the memory can go to another CTA now. Only loads into it may be left unfinished."""
        cta, columns = self._cta, self.launch.columns
        known = cta.cluster.ordering.clocks[cta.warps.start : cta.warps.stop].max(axis=0)
        others = [reads for agent, reads in zip(self._readers.tolist(), self._loads) if agent not in cta.warps]
        if len(cta.cluster.ctas) > 1:
            cells = np.arange(len(self._last_writes))
            earlier = [row for kept in (self._atomics, self._stores) for rows in kept.stamps(cells) for row in rows]
            for writes in (self._last_writes, *earlier):
                others.append(writes * (writes >> SITE_BITS & AGENT_MASK < columns.warps))
        for stamps in others:
            late = stamps >> TIME_SHIFT > known[stamps >> SITE_BITS & AGENT_MASK]
            if not late.any():
                continue
            stamp, offset = int(stamps[late.argmax()]), int(late.argmax()) * self._cell_bytes
            site = self.launch.code.sites[stamp & SITE_MASK]
            by = self.launch.describe_agent(cta.cluster.number, stamp >> SITE_BITS & AGENT_MASK, site)
            fault = KernelFault(
                "race",
                f"a block may exit while this {site.kind.noun} still uses its shared memory",
                cause=f"nothing waits for the {site.kind.noun}{by}, which touches {describe(site, offset)}",
                fix=site.kind.remedy or "end the kernel with a cluster barrier",
            )
            raise fault_at(site, fault)
