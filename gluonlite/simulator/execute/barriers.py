"""Models the barriers at which warps meet."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gluonlite.core.errors import KernelFault
from gluonlite.core.program import Note
from gluonlite.simulator.execute.cohort import Stall
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.races.ordering import Ordering
from gluonlite.simulator.report import counters


class Barrier:
    """A barrier completes when enough warps have arrived. A warp that arrived may wait for that, at once or later."""

    def __init__(self, name: str, ordering: Ordering, everyone: Callable[[], int]) -> None:
        self._name, self._ordering, self._everyone = name, ordering, everyone
        self._arrived: dict[int, Note] = {}
        self._expected: int | None = None
        self._clock = np.zeros(ordering.columns.count, np.int64)
        self._arrival_times = np.zeros(ordering.columns.warps, np.int64)
        self._last_round = self._arrival_times.copy()
        self._completed: dict[int, np.ndarray] = {}
        """This gives, for each warp, the clock of the round in which it last arrived."""

    def arrive(self, threads: Threads, warps: list[int], expected: int | None, note: Note) -> None:
        """Counts `warps` in. The barrier expects that many warps, or all that have not exited if `expected` is None."""
        if self._arrived and expected != self._expected and self._needed(expected) != self._needed(self._expected):
            other = next(iter(self._arrived.values())).location
            cause = f"this expects {self._needed(expected)} warps, and {other} expects {self._needed(self._expected)}"
            raise self._misuse("has two different counts", cause, "give every side the same count")
        self._expected = expected
        room = max(1, self._needed(expected) - len(self._arrived))
        now, later = warps[:room], warps[room:]
        counters.count(note, "barriers", len(now))
        for warp in now:
            if warp in self._arrived:
                cause = f"it already arrived at {self._arrived[warp].location}, and the barrier has not completed since"
                raise self._misuse("gets two arrivals from one warp", cause, _PAIR_UP)
        clocks = self._ordering.clocks
        if threads.cohort.launch.settings.checks and (clocks[now, : len(self._last_round)] < self._last_round).any():
            cause = "nothing orders this arrival after the last round's, so it could be counted in that round"
            raise self._misuse("may get this arrival too early", cause, _PAIR_UP)
        self._arrived.update(dict.fromkeys(now, note))
        self._arrival_times[now] = self._ordering.times[now]
        np.maximum(self._clock, self._ordering.release(now), out=self._clock)
        self.try_to_complete()
        if later:
            self.arrive(threads, later, expected, note)

    def _needed(self, expected: int | None) -> int:
        return self._everyone() if expected is None else expected

    def _misuse(self, what: str, cause: str, fix: str) -> KernelFault:
        return KernelFault("barrier-misuse", f"{self._name} {what}", cause=cause, fix=fix)

    def try_to_complete(self) -> None:
        if self._arrived and len(self._arrived) >= self._needed(self._expected):
            self._completed.update(dict.fromkeys(self._arrived, self._clock))
            self._last_round = self._arrival_times
            self._arrived, self._clock = {}, np.zeros_like(self._clock)
            self._arrival_times = np.zeros_like(self._last_round)

    def holds(self, warp: int) -> bool:
        return warp in self._arrived

    def let_through(self, warps: list[int]) -> None:
        clock = self._completed.get(warps[0])
        if clock is not None and all(self._completed.get(warp) is clock for warp in warps):
            self._ordering.acquire(warps, clock)
        else:
            for warp in self._completed.keys() & warps:
                self._ordering.acquire([warp], self._completed[warp])

    def explain(self) -> tuple[str, str]:
        state = f"{self._name}, which has {len(self._arrived)} of its {self._needed(self._expected)} warps"
        return state, "make every warp that the barrier counts reach it the same number of times"


_PAIR_UP = "pair every arrival with a wait before the next one, on paths that skip the work too"


def wait(threads: Threads, barriers: dict[Barrier, list[int]]) -> Stall | None:
    """Lets `threads` go on once each barrier has completed for its warps."""
    held = [barrier for barrier, warps in barriers.items() for warp in warps if barrier.holds(warp)]
    if held:
        return Stall(held[0].explain, some_ready=len(held) < len(threads.warps), suspicion=0)
    for barrier, warps in barriers.items():
        barrier.let_through(warps)
    return None
