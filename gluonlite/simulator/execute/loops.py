"""Watches the loops of a cohort, to let others run while it spins and to stop it if it never ends.

A *poll* is an atomic or volatile read, or a look at an mbarrier. A loop that polls may be waiting for another warp or
CTA, and nothing else runs until it gives way. So it gives way when a poll sees what it saw last time, and also after
every so many iterations, in case the loop itself changes all that it polls.

>>> watch = LoopWatch(limit=1000)
>>> def iterate(flag):
...     watch.poll(b"the flag", flag)
...     return watch.end_iteration(milestones=0)
>>> iterate(b"0"), iterate(b"0"), iterate(b"1")
(False, True, False)
"""

from __future__ import annotations

_MOST_PLACES = 4096
_POLLS_BEFORE_GIVING_WAY = 256


class LoopWatch:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._share = min(_POLLS_BEFORE_GIVING_WAY, limit // 4 + 1)
        self._seen: dict[bytes, bytes] = {}
        self._polled = self._saw_nothing_new = False
        self._milestones = 0
        self._polling = self._working = self._waiting = 0
        self.iterations = 0

    def poll(self, places: bytes, values: bytes) -> None:
        """Records that the cohort has just read these `values` at these `places`."""
        self._polled = True
        self._saw_nothing_new |= self._seen.get(places) == values
        if len(self._seen) == _MOST_PLACES:
            self._seen.clear()
        self._seen[places] = values

    def end_iteration(self, milestones: int) -> bool:
        """Counts an iteration, and says whether the cohort should now give way."""
        if milestones != self._milestones:  # It may have had to wait for other clusters, however long they took.
            self._milestones, self._working, self._waiting = milestones, 0, 0
        polled, waited = self._polled, self._saw_nothing_new
        self._polled = self._saw_nothing_new = False
        self.iterations += 1
        self._polling += polled
        if waited:
            self._waiting += 1
        else:
            self._working, self._waiting = self._working + 1, 0
        return waited or (polled and self._polling % self._share == 0)

    @property
    def is_over_limit(self) -> bool:
        """An iteration that only waited counts toward the limit just while the wait lasts."""
        return max(self._working, self._waiting) > self._limit
