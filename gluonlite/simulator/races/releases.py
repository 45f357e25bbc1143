"""Follows happens-before through atomics, which alone can order one cluster after another.

A vector clock over every block would make each atomic cost as much as the grid is large. So releases and acquires only
build a graph, and the clock is worked out from it when an ordinary access meets another cluster's.

Here three clusters of one warp each pass a flag along. The last never meets the first, and still follows its store:

>>> from gluonlite.simulator.races.ordering import Columns
>>> directory, flag, released = Directory(), [0], {}
>>> orderings = [Ordering(Columns(warps=1, queues=[], signals=0)) for _ in range(3)]
>>> first, second, third = (Horizon(directory, number, own) for number, own in enumerate(orderings))
>>> (storer,), time_of_store = first.numbers(np.array([0])), int(orderings[0].times[0])
>>> first.publish(0, released, flag, releases=True, keeps=False)
>>> second.observe(0, released, flag, acquires=True)
>>> second.publish(0, released, flag, releases=True, keeps=False)
>>> third.known(orderings[2].clocks[0]) is None
True
>>> third.observe(0, released, flag, acquires=True)
>>> bool(third.known(orderings[2].clocks[0])[storer] >= time_of_store)
True
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from gluonlite.simulator.memory.access import AGENT_MASK, too_large
from gluonlite.simulator.races.ordering import Ordering


class Directory:
    """This numbers the agents of all clusters, from 1, as they first touch global memory."""

    def __init__(self) -> None:
        self.count = 1
        self.clusters = np.full(64, -1, np.int64)
        self.agents = np.zeros(64, np.int64)

    def enrol(self, cluster: int, agents: np.ndarray) -> np.ndarray:
        start, self.count = self.count, self.count + len(agents)
        if self.count > AGENT_MASK:
            raise too_large(f"more than {AGENT_MASK:,} warps in a launch")
        if self.count > len(self.agents):
            self.clusters, self.agents = (np.resize(table, 2 * self.count) for table in (self.clusters, self.agents))
        self.clusters[start : self.count], self.agents[start : self.count] = cluster, agents
        return np.arange(start, self.count)


@dataclass(eq=False, slots=True)
class Event:
    """An event follows the events `before`, and the given `times` of the agents with these directory `numbers`."""

    before: tuple[Event, ...]
    numbers: np.ndarray | None = None
    times: np.ndarray | None = None
    cluster: int = -1
    continues: Event | None = None
    """This is the earlier release of the same location, if this one did not acquire it."""
    clock: np.ndarray | None = None

    def whole_clock(self, size: int) -> np.ndarray:
        """Returns the latest time of every agent in the directory that lies before this point."""
        if self.clock is None or len(self.clock) < size:
            clock, stack, seen = np.zeros(size, np.int32), [self], {self}
            while stack:
                event = stack.pop()
                if event.clock is not None:
                    known = clock[: len(event.clock)]
                    np.maximum(known, event.clock, out=known)
                    continue
                if event.numbers is not None and event.times is not None:
                    clock[event.numbers] = np.maximum(clock[event.numbers], event.times)
                stack += [earlier for earlier in event.before if earlier not in seen]
                seen.update(event.before)
            self.clock = clock
        return self.clock


class Horizon:
    """This holds what the warps of one cluster have learnt through atomics."""

    def __init__(self, directory: Directory, cluster: int, ordering: Ordering) -> None:
        self._directory, self._cluster, self._ordering = directory, cluster, ordering
        self._numbers = np.zeros(ordering.columns.count, np.int64)
        self._acquired: dict[int, tuple[list[int], list[Event]]] = {}
        self._merged: Event | None = None
        self.observed: dict[int, set[Event]] = {}
        """This gives, for each warp, the releases that its relaxed loads saw and that its next fence acquires."""
        self.fenced: dict[int, Event] = {}
        """This gives each warp's last fence, which its later relaxed stores release."""

    def numbers(self, agents: np.ndarray) -> np.ndarray:
        """Returns the directory's numbers for this cluster's `agents`."""
        numbers = self._numbers[agents]
        if not numbers.all():
            new = agents[numbers == 0]
            self._numbers[new] = self._directory.enrol(self._cluster, new)
            numbers = self._numbers[agents]
        return numbers

    def _acquired_before(self, clock: np.ndarray) -> tuple[Event, ...]:
        places = ((events, bisect_right(times, clock[warp])) for warp, (times, events) in self._acquired.items())
        return tuple(events[place - 1] for events, place in places if place)

    def known(self, clock: np.ndarray) -> np.ndarray | None:
        """Returns the times that atomics put before `clock`, indexed by directory number."""
        before = self._acquired_before(clock)
        if not before:
            return None
        if self._merged is None or self._merged.before != before:
            self._merged = before[0] if len(before) == 1 else Event(before)
        return self._merged.whole_clock(self._directory.count)

    def release(self, warp: int) -> Event:
        self.numbers(self._ordering.columns.carried)
        clock, agents = self._ordering.release([warp]), np.flatnonzero(self._numbers)
        return Event(self._acquired_before(clock), self._numbers[agents], clock[agents], self._cluster)

    def acquire(self, warp: int, releases: Iterable[Event]) -> None:
        times, events = self._acquired.setdefault(warp, ([], []))
        releases, clock = tuple(releases), self._ordering.clocks[warp]
        events.append(Event((*events[-1:], *releases)))
        times.append(int(clock[warp]))
        for latest in releases:
            release: Event | None = latest
            while release is not None and release.cluster == self._cluster:
                agents = self._directory.agents[release.numbers]
                clock[agents] = np.maximum(clock[agents], release.times)  # type: ignore[arg-type]
                release = release.continues

    def fence(self, warp: int) -> None:
        if warp in self.observed:
            self.acquire(warp, self.observed.pop(warp))
        self.fenced[warp] = self.release(warp)

    def observe(self, warp: int, latest: dict[int, Event], addresses: list[int], acquires: bool) -> None:
        """Records that `warp` atomically reads `addresses`, whose releases are in `latest`."""
        releases = {latest[address] for address in addresses if address in latest}
        if releases and acquires:
            self.acquire(warp, releases)
        elif releases:
            self.observed.setdefault(warp, set()).update(releases)

    def publish(self, warp: int, latest: dict[int, Event], addresses: list[int], releases: bool, keeps: bool) -> None:
        """Records that `warp` atomically writes `addresses`.

        A read-modify-write that did not acquire `keeps` what was released there before.
        """
        event = self.release(warp) if releases else self.fenced.get(warp)
        if event is None:
            return
        joined: dict[Event | None, Event] = {None: event}
        for address in set(addresses):
            old = latest.get(address) if keeps else None
            if old is not None and old not in joined:
                joined[old] = Event((old, *event.before), event.numbers, event.times, event.cluster, old)
            latest[address] = joined[old]
