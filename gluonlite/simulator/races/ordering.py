"""Follows happens-before within a cluster, by vector clocks.

An agent is something whose accesses happen in order: a warp, a warp's queue of asynchronous work, or a signal such as
an mbarrier, whose time is its phase. `clocks[warp, agent]` is the agent's latest time that is known to have passed
before the warp's present. Warps are numbered through the cluster, and warp `w` is agent `w`.

An access is stamped with its agent's time. A later access is ordered after it if the later one's clock has reached that
time. Here warp 0 stores, and warp 1 knows nothing of that until it acquires what warp 0 released, as at a barrier:

>>> ordering = Ordering(Columns(warps=2, queues=[], signals=0))
>>> def is_known_to_warp_1(time):
...     return bool(ordering.clocks[1, 0] >= time)
>>> first_store = int(ordering.times[0])
>>> is_known_to_warp_1(first_store)
False
>>> released = ordering.release([0])
>>> second_store = int(ordering.times[0])
>>> ordering.acquire([1], released)
>>> is_known_to_warp_1(first_store), is_known_to_warp_1(second_store)
(True, False)

The second store came before the acquire in the order that things ran, but after the release, so it still races. That is
why the verdict does not depend on the simulator's schedule.

A proxy fence copies what a warp knows about ordinary accesses into a second set of columns. Those travel with every
later synchronisation, so a fence counts wherever it lies on the path. Warp 1 may fence warp 0's first store:

>>> def is_fenced_for_warp_1(time):
...     return bool(ordering.clocks[1, ordering.columns.across_proxy][0] >= time)
>>> is_fenced_for_warp_1(first_store)
False
>>> ordering.fence_proxy([1])
>>> is_fenced_for_warp_1(first_store)
True
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Rows = slice | np.ndarray | list[int]


@dataclass(frozen=True, eq=False)
class Queue:
    """This is a kind of work that each warp issues and later waits for, in order."""

    name: str
    ordinary: bool = False
    """This says whether it reaches shared memory the way loads and stores do."""
    carried: bool = False
    """This says whether atomics pass on what is known of it, although it never touches global memory."""


_WARPS = Queue("warp", ordinary=True, carried=True)


class Columns:
    """This says where each agent is in a clock. All clusters of a launch agree on it."""

    def __init__(self, warps: int, queues: Sequence[Queue], signals: int) -> None:
        self.warps = warps
        self.first = {queue: index * warps for index, queue in enumerate((_WARPS, *queues))}
        agents = {queue: np.arange(at, at + warps) for queue, at in self.first.items()}
        self.ordinary = np.concatenate([own for queue, own in agents.items() if queue.ordinary])
        self.carried = np.concatenate([own for queue, own in agents.items() if queue.carried])
        start = len(self.first) * warps
        self.first_signal = start + len(self.ordinary)
        self.fenced = slice(start, self.first_signal)
        self.work = self.first_signal + signals
        """This last column is no agent. It counts steps of work, for the timeline (`report/work.py`)."""
        self.count = self.work + 1
        self.across_proxy = np.arange(self.count)
        """Indexing a clock by this gives what an access outside the ordinary proxy may rely on."""
        self.across_proxy[self.ordinary] = np.arange(start, self.first_signal)

    def warp_of(self, agent: int) -> int | None:
        return agent % self.warps if agent < self.first_signal else None


class Backlog:
    """This is the work of one `Queue` that each warp has issued. The time of a piece of work is its number, from 1.

    Here a warp commits a group of two copies and then a group of one. A wait that leaves one group pending retires the
    first two copies:

    >>> copies = Queue("copies")
    >>> backlog = Ordering(Columns(warps=1, queues=[copies], signals=0)).backlog(copies)
    >>> for count in (2, 1):
    ...     backlog.issued[0] += count
    ...     backlog.commit(0)
    >>> backlog.awaited(0, pending=1), backlog.awaited(0, pending=0)
    (2, 3)
    """

    def __init__(self, ordering: Ordering, queue: Queue) -> None:
        warps = ordering.columns.warps
        self._clocks = ordering.clocks
        self.first_agent = ordering.columns.first[queue]
        self.issued = np.zeros(warps, np.int64)
        self._groups: list[deque[int]] = [deque() for _ in range(warps)]
        self._work = ordering.work
        self._ends: list[deque[tuple[int, int]]] = [deque() for _ in range(warps)]
        """These give the step of work at which each piece ends, after its time. Only a timeline needs them."""

    def commit(self, warp: int) -> None:
        self._groups[warp].append(int(self.issued[warp]))

    def awaited(self, warp: int, pending: int) -> int:
        """Returns the last piece of work that is done once at most `pending` committed groups are left."""
        groups = self._groups[warp]
        while len(groups) > pending + 1:
            groups.popleft()
        return groups[0] if len(groups) > pending else 0

    def occupy(self, warp: int, steps: int, after_earlier: bool = False) -> None:
        """Makes the warp's latest piece of work take this many steps, from now or from the end of the earlier ones."""
        ends = self._ends[warp]
        start = max(int(self._work[warp]), ends[-1][1] if ends and after_earlier else 0)
        ends.append((int(self.issued[warp]), start + steps))

    def catch_up(self, warp: int, time: int) -> None:
        """Moves the warp's steps of work on to where its pieces up to `time` have ended."""
        ends = self._ends[warp]
        while ends and ends[0][0] <= time:
            self._work[warp] = max(self._work[warp], ends.popleft()[1])

    def retire(self, warp: int, time: int) -> None:
        self.catch_up(warp, time)
        agent = self.first_agent + warp
        self._clocks[warp, agent] = max(self._clocks[warp, agent], time)


class Ordering:
    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.clocks = np.eye(columns.warps, columns.count, dtype=np.int64)
        self.times = self.clocks.reshape(-1)[:: columns.count + 1][: columns.warps]
        """This is each warp's own time, as a view of the diagonal."""
        self.work = self.clocks[:, columns.work]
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
        """Returns all that `warps` have done and seen, for another warp to acquire."""
        clock = self.clocks[warps].max(axis=0)
        self.tick(warps)
        return clock

    def acquire(self, warps: Rows, clock: np.ndarray) -> None:
        self.clocks[warps] = np.maximum(self.clocks[warps], clock)

    def fence_proxy(self, warps: Rows) -> None:
        self.clocks[warps, self.columns.fenced] = self.clocks[warps][:, self.columns.ordinary]
        self.tick(warps)
