"""Makes checked loads, stores and atomics in either address space, for the translator and the instruction models."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from gluonlite.core.errors import KernelFault
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.memory import shared_memory
from gluonlite.simulator.memory.access import MemoryAccess, Site
from gluonlite.simulator.memory.global_memory import Share
from gluonlite.simulator.races.ordering import Queue
from gluonlite.simulator.races.shadow import WIDEST
from gluonlite.simulator.report import counters, work
from gluonlite.simulator.values import S64, U8, Numbers


class Space(enum.Enum):
    GLOBAL = enum.auto()
    SHARED = enum.auto()


@dataclass(frozen=True)
class Order:
    """This says what an atomic access does for the accesses around it."""

    acquires: bool = False
    releases: bool = False


def _resolve(space: Space, access: MemoryAccess, addresses: np.ndarray, width: int) -> Iterable[Share]:
    if space is Space.SHARED:
        return shared_memory.resolve(access, addresses, width)
    return access.cta.cluster.launch.memory.resolve(access, addresses, width)


def read(space: Space, access: MemoryAccess, addresses: np.ndarray, width: int) -> np.ndarray:
    """Returns a row of `width` bytes for each of the int64 `addresses`."""
    rows = np.empty((len(addresses), width), U8)
    for region, chosen, offsets in _resolve(space, access, addresses, width) if len(addresses) else ():
        if chosen is None:
            return region.read(access, offsets, width)
        rows[chosen] = region.read(access.part(chosen), offsets, width)
    return rows


def write(space: Space, access: MemoryAccess, addresses: np.ndarray, rows: np.ndarray) -> None:
    """Stores a row of bytes at each address."""
    for region, chosen, offsets in _resolve(space, access, addresses, rows.shape[1]) if len(addresses) else ():
        if chosen is None:
            region.write(access, offsets, rows)
        else:
            region.write(access.part(chosen), offsets, rows[chosen])


def modify(
    space: Space, access: MemoryAccess, addresses: np.ndarray, change: Callable[..., np.ndarray], *operands: np.ndarray
) -> np.ndarray:
    """Replaces each `old` row by `change(old, *operands)`, one address after another, and returns the old rows."""
    dtype, width = operands[0].dtype, operands[0].itemsize * operands[0].shape[1]
    olds = np.empty_like(operands[0])
    for region, chosen, offsets in _resolve(space, access, addresses, width) if len(addresses) else ():
        places = np.arange(len(addresses)) if chosen is None else chosen.nonzero()[0]
        part = access if chosen is None else access.part(chosen)
        region.read(part, offsets, width)
        # Addresses that repeat take turns on a copy, which is written back at the end.
        units, unit_of = np.unique(offsets // width, return_inverse=True)
        current = region.data.reshape(-1, width)[units].view(dtype)
        by_unit = np.argsort(unit_of, kind="stable")
        first_of_unit = np.searchsorted(unit_of[by_unit], unit_of[by_unit])
        turns = np.arange(len(by_unit)) - first_of_unit
        for turn in range(turns.max() + 1):
            now = by_unit[turns == turn]
            olds[places[now]] = old = current[unit_of[now]]
            current[unit_of[now]] = change(old, *(operand[places[now]] for operand in operands))
        region.write(part, offsets, current[unit_of].view(U8))
    return olds


def addresses_of(threads: Threads, address: Numbers) -> np.ndarray:
    return threads.take(address).astype(S64)


def tally(
    space: Space, threads: Threads, site: Site, addresses: np.ndarray, width: int, queue: Queue | None = None
) -> None:
    """Counts, for an open profile, an instruction in which each thread touches `width` bytes."""
    if not counters.ACTIVE.get():
        return
    launch = threads.cohort.launch
    if space is Space.SHARED:
        conflicts = launch.code.models.bank_conflicts(threads, addresses, width, site.kind.writes)
        work.charge(threads, site.note, "bank_conflicts", conflicts, queue)
    else:
        sectors = set(zip(threads.actors.tolist(), launch.memory.sectors(addresses).tolist(), strict=True))
        work.charge(threads, site.note, "sectors", len(sectors), queue)


def load(
    space: Space, site: Site, dtype: np.dtype, count: int, order: Order | None = None
) -> Callable[[Threads, Numbers], np.ndarray]:
    """Returns the effect in which each thread loads `count` items. With an `order` the load is atomic."""
    size = dtype.itemsize * count
    width = min(size, WIDEST)

    def read_all(access: MemoryAccess, addresses: np.ndarray) -> np.ndarray:
        pieces = [read(space, access, addresses + at, width) for at in range(0, size, width)]
        return pieces[0] if size == width else np.hstack(pieces)

    def effect(threads: Threads, address: Numbers) -> np.ndarray:
        addresses, access = addresses_of(threads, address), threads.access(site)
        try:
            rows = read_all(access, addresses)
        except KernelFault as fault:
            if fault.kind != "race" or space is Space.SHARED:
                raise
            # A copy that its thread never uses may hold anything.
            cohort = threads.cohort
            users = cohort.launch.code.flow.users(site, cohort.file, cohort.size, cohort.warp_size)[threads.index]
            rows = np.zeros((threads.count, size), U8)
            rows[users] = read_all(access.part(users), addresses[users])
        tally(space, threads, site, addresses, width)
        if order is not None:
            _synchronise(space, threads, access, addresses, width, order, rows)
        return np.ascontiguousarray(rows.view(dtype).T)

    return effect


def store(space: Space, site: Site, order: Order | None = None) -> Callable[..., None]:
    """Returns the effect in which each thread stores its values one after another."""

    def effect(threads: Threads, address: Numbers, *values: Numbers) -> None:
        addresses, access, rows = addresses_of(threads, address), threads.access(site), threads.stack(values).view(U8)
        width = min(rows.shape[1], WIDEST)
        for at in range(0, rows.shape[1], width):
            write(space, access, addresses + at, rows[:, at : at + width])
        tally(space, threads, site, addresses, width)
        if order is not None:
            _synchronise(space, threads, access, addresses, width, order, None)

    return effect


def atomic(
    space: Space, site: Site, order: Order, change: Callable[..., np.ndarray], count: int, *, returns: bool
) -> Callable[..., np.ndarray | None]:
    """Returns the effect of a read-modify-write on `count` items. It takes all the values of one operand first."""

    def effect(threads: Threads, address: Numbers, *values: Numbers) -> np.ndarray | None:
        addresses, access = addresses_of(threads, address), threads.access(site)
        operands: Sequence[np.ndarray] = [threads.stack(values[at : at + count]) for at in range(0, len(values), count)]
        olds = modify(space, access, addresses, change, *operands)
        if space is Space.GLOBAL:
            tally(space, threads, site, addresses, olds[0].nbytes)
        _synchronise(space, threads, access, addresses, olds[0].nbytes, order, olds, polls=returns)
        return np.ascontiguousarray(olds.T) if returns else None

    return effect


def fence(threads: Threads) -> None:
    """This is the effect of a fence. It acquires what relaxed loads saw, and lets later relaxed stores release."""
    for warp in threads.warps if threads.cohort.launch.settings.checks else ():
        threads.cta.cluster.horizon.fence(warp)


def _synchronise(
    space: Space,
    threads: Threads,
    access: MemoryAccess,
    addresses: np.ndarray,
    width: int,
    order: Order,
    seen: np.ndarray | None,
    polls: bool = True,
) -> None:
    """Orders the warps of an atomic access, which read `seen` if it reads, after and before other atomics."""
    if seen is not None and polls:
        threads.cohort.loops.poll(addresses.tobytes(), seen.tobytes())
    if not threads.cohort.launch.settings.checks:
        return
    horizon, warps = threads.cta.cluster.horizon, threads.actors + threads.cohort.rows.start
    for region, chosen, offsets in _resolve(space, access, addresses, width):
        owners = warps if chosen is None else warps[chosen]
        for warp in dict.fromkeys(owners.tolist()):
            own = offsets[owners == warp].tolist()
            if seen is not None and region.releases:
                horizon.observe(warp, region.releases, own, order.acquires)
            if access.site.kind.writes:
                horizon.publish(warp, region.releases, own, order.releases, seen is not None and not order.acquires)
