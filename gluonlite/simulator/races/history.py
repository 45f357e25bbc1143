"""Keeps, for each cell of a region, the earlier accesses that a later one must still be checked against.

The last access is not enough. If CTA 0 and CTA 1 both read a cell, and CTA 1 then writes it, the write follows the last
read and still races with the first. So each cell has a linked list of stamps, with the latest in front.

>>> from gluonlite.simulator.memory.access import SITE_BITS
>>> reads, cell = History(cells=4, pool=Pool()), np.array([2])
>>> for agent in (1, 2, 2, 3):
...     reads.add(cell, np.array([agent << SITE_BITS]))
>>> [(stamps >> SITE_BITS).tolist() for stamps in reads.stamps(cell)]
[[[3], [2], [1]]]

Agent 2 is listed once, since whatever follows its second access from that line also follows its first.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gluonlite.simulator.memory.access import TIME_SHIFT

MOST_KEPT = 1 << 22
"""A launch keeps this many accesses besides the latest of each cell, and forgets older ones."""
_AGENT_AND_SITE = (1 << TIME_SHIFT) - 1
_BATCH = 64


class Pool:
    """This ring holds the links of all the lists of a launch. Links are numbered from 1, and 0 ends a list."""

    def __init__(self) -> None:
        self._count = 1
        self._stamps, self._following = np.zeros((2, 64), np.int64)

    def link(self, stamps: np.ndarray, following: np.ndarray) -> np.ndarray:
        """Makes a link for each stamp, in front of the link in `following`, and returns their numbers."""
        numbers = np.arange(self._count, self._count + len(stamps))
        self._count += len(stamps)
        if len(self._stamps) < min(self._count, MOST_KEPT):
            size = min(1 << self._count.bit_length(), MOST_KEPT)
            self._stamps, self._following = np.resize(self._stamps, size), np.resize(self._following, size)
        places = numbers & len(self._stamps) - 1
        self._stamps[places], self._following[places] = stamps, following
        return numbers

    def follow(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the stamps of these links, and the links after them. Both are 0 where a list has ended."""
        kept = numbers >= max(1, self._count - len(self._stamps))
        places = numbers & len(self._stamps) - 1
        return self._stamps[places] * kept, self._following[places] * kept


class History:
    """This holds one list of stamps for each cell. It takes no memory until the first stamp is added."""

    def __init__(self, cells: int, pool: Pool) -> None:
        self._cells, self._pool = cells, pool
        self.latest, self._links = np.zeros((2, 0), np.int64)

    def __bool__(self) -> bool:
        return bool(len(self.latest))

    def split(self, parts: int) -> None:
        """Divides every cell into `parts`, each of which starts with the cell's list."""
        self._cells *= parts
        self.latest, self._links = split_cells(self.latest, parts), split_cells(self._links, parts)

    def add(self, cells: np.ndarray, stamps: np.ndarray) -> None:
        """Puts each stamp in front of its cell's list. A cell may come several times, from different warps."""
        if not len(cells):
            return
        if not self:
            self.latest, self._links = np.zeros((2, self._cells), np.int64)
        while len(cells):
            old = self.latest[cells]
            self.latest[cells] = stamps
            new = self.latest[cells]
            placed = new == stamps
            if old.any():
                displaced = placed & (old != 0) & ((old ^ new) & _AGENT_AND_SITE != 0)
                if len(moved := cells[displaced]):
                    self._links[moved] = self._pool.link(old[displaced], self._links[moved])
            if placed.all():
                return
            cells, stamps = cells[~placed], stamps[~placed]

    def stamps(self, cells: np.ndarray) -> Iterator[np.ndarray]:
        """Yields the stamps of `cells` in batches, indexed first by the place in the list. Ended lists give 0."""
        if not self:
            return
        batch, links = [self.latest[cells]], self._links[cells]
        while links.any():
            if len(batch) == _BATCH:
                yield np.array(batch)
                batch = []
            stamps, links = self._pool.follow(links)
            batch.append(stamps)
        if len(batch) > 1 or batch[0].any():
            yield np.array(batch)

    def shorten(self, cells: np.ndarray) -> None:
        """Keeps only the latest stamp of these cells."""
        if self:
            self._links[cells] = 0

    def clear(self, cells: np.ndarray) -> None:
        if self:
            self.latest[cells] = self._links[cells] = 0


def split_cells(by_cell: np.ndarray, parts: int) -> np.ndarray:
    """Repeats each item of the last axis `parts` times."""
    # Zeros cost no memory until they are touched, which matters when a few CTAs of a large launch run.
    split, used = np.zeros((by_cell.size, parts), np.int64), np.flatnonzero(by_cell)
    split[used] = by_cell.reshape(-1, 1)[used]
    return split.reshape(*by_cell.shape[:-1], by_cell.shape[-1] * parts)
