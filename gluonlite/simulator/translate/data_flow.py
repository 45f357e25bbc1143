"""Records which values each value is computed from, and works out which threads use what they load.

A tensor with fewer elements than threads is loaded by several warps. Often only the warp that owns an element goes on
to use its copy, as when the tensor is updated in place. The other copies can do no harm, whatever they hold, so they
take no part in races. A copy is *used* if it can reach a store, an address or a branch that its thread may run.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gluonlite.simulator.memory.access import Site
from gluonlite.simulator.values import Numbers

Conditions = frozenset[int]
"""These are slots of booleans that are known before any block runs, such as whether a thread owns an element."""


def reach(start: Iterable[int], neighbours: Callable[[int], Iterable[int]]) -> set[int]:
    """Returns the slots in `start`, and all those that can be reached from them through `neighbours`."""
    reached = set(start)
    stack = list(reached)
    while stack:
        new = set(neighbours(stack.pop())) - reached
        reached |= new
        stack += new
    return reached


class Sink(NamedTuple):
    """An effect or a branch reads these `slots`, but only in the threads for which all its `conditions` hold."""

    slots: list[int]
    conditions: Conditions


class DataFlow:
    """This is a graph over the slots of the register file.

    Here slot 1 is loaded, slot 2 is computed from it, and slot 2 is stored by the threads for which slot 0 holds:

    >>> flow, load = DataFlow(), Site(0, None, None)
    >>> flow.loaded[load], flow.sources[2] = [1], [1]
    >>> flow.sinks.append(Sink([2], frozenset([0])))
    >>> file = [np.array([True, False, False, False])]
    >>> flow.users(load, file, threads=4, warp_size=2).tolist()
    [True, False, False, False]

    If slot 2 comes from a shuffle, then any lane of that first warp may have supplied it:

    >>> flow, load = DataFlow(), Site(0, None, None)
    >>> flow.loaded[load], flow.sources[2], flow.across_lanes = [1], [1], {2}
    >>> flow.sinks.append(Sink([2], frozenset([0])))
    >>> flow.users(load, file, threads=4, warp_size=2).tolist()
    [True, True, False, False]
    """

    def __init__(self) -> None:
        self.sources: dict[int, list[int]] = defaultdict(list)
        """This gives, for each slot, the slots that it is computed from."""
        self.across_lanes: set[int] = set()
        """These slots may be computed from the sources of any lane in the warp."""
        self.sinks: list[Sink] = []
        self.loaded: dict[Site, list[int]] = defaultdict(list)
        self._uses: dict[Site, tuple[set[Conditions], bool]] = {}

    @cached_property
    def _results(self) -> dict[int, list[int]]:
        results = defaultdict(list)
        for slot, sources in self.sources.items():
            for source in sources:
                results[source].append(slot)
        return results

    def users(self, site: Site, file: list[Numbers], threads: int, warp_size: int) -> np.ndarray:
        """Says which of the threads that have this register `file` may use what they load at `site`."""
        if site not in self.loaded:
            return np.ones(threads, bool)
        if site not in self._uses:
            reached = reach(self.loaded[site], self._results.__getitem__)
            alternatives = {sink.conditions for sink in self.sinks if not reached.isdisjoint(sink.slots)}
            self._uses[site] = alternatives, not reached.isdisjoint(self.across_lanes)
        alternatives, crosses_lanes = self._uses[site]
        users = np.zeros(threads, bool)
        for conditions in alternatives:
            users |= np.logical_and.reduce(np.broadcast_arrays(True, *(file[slot] for slot in conditions)))
        return users.reshape(-1, warp_size).any(axis=1).repeat(warp_size) if crosses_lanes else users
