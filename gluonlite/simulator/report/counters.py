"""What simulated kernels did, by source line."""

from __future__ import annotations

import linecache
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import astuple, dataclass, fields

import numpy as np

from gluonlite.core.program import Note


@dataclass
class Counts:
    """Totals over all warps and blocks. An instruction counts once for each warp that runs it."""

    bank_conflicts: int = 0
    """Extra passes that shared loads and stores took because lanes met in a bank."""
    sectors: int = 0
    """32-byte sectors of global memory touched, counted afresh for each instruction."""
    barriers: int = 0
    """Arrivals at block, named and cluster barriers."""
    shuffles: int = 0
    """Cross-lane instructions."""
    mmas: int = 0
    """Tensor core instructions."""


class Profile:
    """The counts that `profile` gathers. Printing it gives a table."""

    def __init__(self) -> None:
        self.lines: dict[tuple[str, int], Counts] = defaultdict(Counts)
        """By file and line."""
        self.total = Counts()
        """Over all lines."""

    def __str__(self) -> str:
        names = [field.name.replace("_", " ") for field in fields(Counts)]
        rows = [("line", *names, "")]
        for (file, line), counts in sorted(self.lines.items()):
            source = linecache.getline(file, line).strip()
            rows.append((f"{os.path.basename(file)}:{line}", *map(str, astuple(counts)), source))
        rows.append(("total", *map(str, astuple(self.total)), ""))
        first, *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join(
            "  ".join([row[0].ljust(first), *map(str.rjust, row[1:-1], widths), row[-1]]).rstrip() for row in rows
        )


ACTIVE: ContextVar[tuple[Profile, ...]] = ContextVar("simulator profiles", default=())


@contextmanager
def profile() -> Iterator[Profile]:
    """Count what the simulated launches inside a `with` statement do, by source line."""
    gathered = Profile()
    token = ACTIVE.set((*ACTIVE.get(), gathered))
    try:
        yield gathered
    finally:
        ACTIVE.reset(token)


def bank_conflicts(phases: np.ndarray, offsets: np.ndarray, width: int, banks: int) -> int:
    """The extra passes when accesses with equal `phases` go together. A bank gives one 4-byte word in each pass."""
    words = (offsets[:, None] // 4 + np.arange(max(1, width // 4))) % (1 << 22)
    distinct = np.unique(phases[:, None] << 22 | words)
    loads = np.bincount((distinct >> 22) * banks + distinct % banks, minlength=(phases.max() + 1) * banks)
    return int(np.maximum(loads.reshape(-1, banks).max(axis=1) - 1, 0).sum())


def count(note: Note, what: str, amount: int) -> None:
    """Add to the field `what` of every open profile."""
    for gathered in ACTIVE.get() if amount else ():
        for counts in (gathered.lines[note.location.file, note.location.line], gathered.total):
            setattr(counts, what, getattr(counts, what) + int(amount))
