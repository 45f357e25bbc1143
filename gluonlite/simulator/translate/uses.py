"""What becomes of loaded values.

A tensor with fewer elements than threads is loaded by several warps, and often only the one that owns an element uses
its copy. The other copies cannot do harm, whatever they read, so the race check must tell the two apart.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from gluonlite.simulator.memory.access import Site
from gluonlite.simulator.values import Numbers


def _reach(start: Iterable[int], neighbours: Callable[[int], Iterable[int]]) -> set[int]:
    reached = set(start)
    stack = list(reached)
    while stack:
        new = set(neighbours(stack.pop())) - reached
        reached |= new
        stack += new
    return reached


class Uses:
    """A program's flow of data, between slots of the register file."""

    def __init__(self) -> None:
        self.sources: dict[int, list[int]] = defaultdict(list)
        """By slot, those it is computed from."""
        self.steering: list[int] = []
        """Addresses, and the conditions of branches."""
        self.sinks: list[tuple[list[int], tuple[int, ...]]] = []
        """What each effect or branch reads, and conditions on the thread's number without which it does nothing."""
        self.loaded: dict[Site, list[int]] = defaultdict(list)
        self._conditions: dict[Site, set[tuple[int, ...]]] = {}

    def mark_steering_loads(self) -> None:
        steering = _reach(self.steering, lambda slot: self.sources.get(slot, ()))
        for site, slots in self.loaded.items():
            site.steers = not steering.isdisjoint(slots)

    def users(self, site: Site, file: list[Numbers], size: int) -> np.ndarray:
        """Which of the `size` threads with this register `file` may use what they load at `site`."""
        if site not in self.loaded:
            return np.ones(size, bool)
        if site not in self._conditions:
            results = defaultdict(list)
            for slot, sources in self.sources.items():
                for source in sources:
                    results[source].append(slot)
            reached = _reach(self.loaded[site], results.__getitem__)
            self._conditions[site] = {needed for slots, needed in self.sinks if not reached.isdisjoint(slots)}
        users = np.zeros(size, bool)
        for needed in self._conditions[site]:
            users |= np.logical_and.reduce(np.broadcast_arrays(True, *(file[slot] for slot in needed)))
        return users
