"""Happens-before within a cluster, by vector clocks.

An agent is something whose accesses happen in order: a warp, a warp's queue of asynchronous work, or a signal such as
an mbarrier, whose time is its phase. `clocks[warp, agent]` is the agent's latest time that is known to have passed
before the warp's present. Warps are numbered through the cluster, and warp `w` is agent `w`.

A proxy fence copies what a warp knows about ordinary accesses into a second set of columns. Those travel with every
later synchronisation, so a fence counts wherever it lies on the path.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Rows = slice | np.ndarray | list[int]


@dataclass(frozen=True, eq=False)
class Queue:
    """A kind of work that each warp issues and later waits for, in order."""

    name: str
    ordinary: bool = False
    """Whether it reaches shared memory the way loads and stores do."""


_WARPS = Queue("warp", ordinary=True)


class Columns:
    """Where each agent is in a clock. All clusters of a launch agree on it."""

    def __init__(self, warps: int, queues: Sequence[Queue], signals: int) -> None:
        self.warps = warps
        self.first = {queue: index * warps for index, queue in enumerate((_WARPS, *queues))}
        ordinary = [np.arange(at, at + warps) for queue, at in self.first.items() if queue.ordinary]
        self.ordinary = np.concatenate(ordinary)
        start = len(self.first) * warps
        self.first_signal = start + len(self.ordinary)
        self.fenced = slice(start, self.first_signal)
        self.count = self.first_signal + signals
        self.across_proxy = np.arange(self.count)
        """Indexing a clock by this gives what an access outside the ordinary proxy may rely on."""
        self.across_proxy[self.ordinary] = np.arange(start, self.first_signal)

    def warp_of(self, agent: int) -> int | None:
        return agent % self.warps if agent < self.first_signal else None


class Backlog:
    """The work of one `Queue` that each warp has issued. The time of a piece of work is its number, from 1."""

    def __init__(self, ordering: Ordering, queue: Queue) -> None:
        warps = ordering.columns.warps
        self._clocks = ordering.clocks
        self.first_agent = ordering.columns.first[queue]
        self.issued = np.zeros(warps, np.int64)
        self._groups: list[deque[int]] = [deque() for _ in range(warps)]

    def commit(self, warp: int) -> None:
        self._groups[warp].append(int(self.issued[warp]))

    def awaited(self, warp: int, pending: int) -> int:
        """The last piece of work that is done once at most `pending` committed groups are left."""
        groups = self._groups[warp]
        while len(groups) > pending + 1:
            groups.popleft()
        return groups[0] if len(groups) > pending else 0

    def retire(self, warp: int, time: int) -> None:
        agent = self.first_agent + warp
        self._clocks[warp, agent] = max(self._clocks[warp, agent], time)


class Ordering:
    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.clocks = np.eye(columns.warps, columns.count, dtype=np.int64)
        self.times = self.clocks.reshape(-1)[:: columns.count + 1][: columns.warps]
        """Each warp's own time: a view of the diagonal."""
        self._backlogs: dict[Queue, Backlog] = {}
        self._signals = 0

    def backlog(self, queue: Queue) -> Backlog:
        if queue not in self._backlogs:
            self._backlogs[queue] = Backlog(self, queue)
        return self._backlogs[queue]

    def new_signal(self) -> int:
        self._signals += 1
        return self.columns.first_signal + self._signals - 1

    def tick(self, warps: Rows) -> None:
        """What `warps` do from now on is not covered by any copy of their clocks made so far."""
        self.times[warps] += 1

    def release(self, warps: Rows) -> np.ndarray:
        """All that `warps` have done and seen, for another warp to acquire."""
        clock = self.clocks[warps].max(axis=0)
        self.tick(warps)
        return clock

    def acquire(self, warps: Rows, clock: np.ndarray) -> None:
        self.clocks[warps] = np.maximum(self.clocks[warps], clock)

    def fence_proxy(self, warps: Rows) -> None:
        self.clocks[warps, self.columns.fenced] = self.clocks[warps][:, self.columns.ordinary]
        self.tick(warps)
