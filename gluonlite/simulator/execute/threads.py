"""Selects the threads that take part in one instruction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gluonlite.core.errors import KernelFault
from gluonlite.core.program import Note
from gluonlite.simulator.memory.access import MemoryAccess, Site, lone_access
from gluonlite.simulator.races.ordering import Queue, Rows
from gluonlite.simulator.values import Numbers, PendingResult, peek

if TYPE_CHECKING:
    from gluonlite.simulator.execute.cohort import Cohort


class Threads:
    """These are the threads of `cohort` that are in `mask`, or all of them. Warps are numbered through the cluster."""

    def __init__(self, cohort: Cohort, mask: np.ndarray | None = None) -> None:
        self.cohort = cohort
        self.cta = cohort.cta
        self.ordering = cohort.cta.cluster.ordering
        self.mask = mask
        self.index = np.arange(cohort.size) if mask is None else mask.nonzero()[0]
        self.count = len(self.index)

    def where(self, condition: Numbers) -> Threads | None:
        """Returns those of these threads for which `condition` holds, or None if there are none."""
        if not condition.ndim:
            return self if condition else None
        mask = condition if self.mask is None else condition & self.mask
        count = np.count_nonzero(mask)
        return self if count == self.count else Threads(self.cohort, mask) if count else None

    @cached_property
    def actors(self) -> np.ndarray:
        """This gives, for each thread, its warp's place in the cohort."""
        return self.index // self.cohort.warp_size

    @cached_property
    def lanes(self) -> np.ndarray:
        return self.index % self.cohort.warp_size

    @cached_property
    def warps(self) -> list[int]:
        return [self.cohort.rows.start + actor for actor in dict.fromkeys(self.actors.tolist())]

    @cached_property
    def rows(self) -> Rows:
        """This is `warps` in the form that NumPy indexes by fastest."""
        first, last = self.warps[0], self.warps[-1]
        return slice(first, last + 1) if last - first + 1 == len(self.warps) else self.warps

    def take(self, value: Numbers) -> np.ndarray:
        """Returns an array with the value of each thread."""
        if not value.ndim:
            return np.full(self.count, value)
        return np.asarray(value) if self.mask is None else value[self.index]

    def stack(self, values: Sequence[Numbers]) -> np.ndarray:
        """Returns an array indexed by thread, then by value."""
        stacked = np.empty((self.count, len(values)), values[0].dtype)
        for column, value in enumerate(values):
            stacked[:, column] = value if self.mask is None or not value.ndim else value[self.index]
        return stacked

    def rows_of(self, values: Sequence[Numbers]) -> np.ndarray:
        """Returns an array indexed by value, then by thread."""
        whole = self.mask is None and all(type(value) is np.ndarray and value.ndim for value in values)
        return np.array(values if whole else [self.take(value) for value in values])

    def spread(self, row: Numbers, others: Numbers) -> Numbers:
        """Returns a register with `row` for these threads and `others` for the rest of the cohort."""
        whole = np.full(self.cohort.size, peek(others))
        whole[self.index] = peek(row)
        return PendingResult(whole, row.ticket) if type(row) is PendingResult else whole

    def each(self, *values: Numbers) -> Iterator[tuple[int, ...]]:
        """Yields, for each thread, its warp and then its integer `values`."""
        warps = (self.actors + self.cohort.rows.start).tolist()
        return zip(warps, *(self.take(value).tolist() for value in values), strict=True)

    def warps_by(self, *values: Numbers) -> dict[tuple[int, ...], list[int]]:
        """Returns the warps in which some thread has each combination of the values."""
        if not any(value.ndim for value in values):
            return {tuple(map(int, values)): self.warps}
        warps: dict[tuple[int, ...], list[int]] = {}
        for warp, *own in dict.fromkeys(self.each(*values)):
            warps.setdefault(tuple(own), []).append(warp)
        return warps

    def describe_first(self, note: Note) -> str:
        """Returns words such as "lane 3 of warp 1 of block 0", for the thread that ran `note`."""
        warp, lane = divmod(int(self.cohort.thread_numbers[self.index[0]]), self.cohort.warp_size)
        return f"lane {lane} of {self.cta.describe(range(warp, warp + 1), note)}"

    def require_whole_warps(self, instruction: str) -> None:
        if self.count != len(self.warps) * self.cohort.warp_size:
            raise KernelFault(
                "barrier-misuse",
                f"only some lanes of a warp run `{instruction}`",
                cause=f"it needs every lane, and {self.count} threads of {len(self.warps)} warps reach it",
                fix="make the condition around it the same for all threads",
            )

    def access(self, site: Site, queue: Queue | None = None) -> MemoryAccess:
        """Returns an access with an address for each thread, made by its warp or by new work in the warp's `queue`."""
        rows, agents, times = self.cohort.rows, self.cohort.agents, self.ordering.times
        if queue is not None:
            backlog = self.ordering.backlog(queue)
            backlog.issued[self.rows] += 1
            agents, times = agents + backlog.first_agent, backlog.issued
        return MemoryAccess(site, self.cta, self.ordering.clocks[rows], agents, times[rows], self.actors)

    def warp_access(self, site: Site, warp: int, queue: Queue | None = None) -> MemoryAccess:
        """Returns an access as `access` does, but for any number of addresses that one warp touches."""
        agent, times = warp, self.ordering.times
        if queue is not None:
            backlog = self.ordering.backlog(queue)
            backlog.issued[warp] += 1
            agent, times = warp + backlog.first_agent, backlog.issued
        return lone_access(site, self.cta, self.ordering.clocks[warp], agent, times[warp])
