"""Counts what simulated kernels did, by source line."""

from __future__ import annotations

import linecache
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import astuple, dataclass, fields

import numpy as np

from gluonlite.core.probes import RECORDING_OP
from gluonlite.core.program import Note


@dataclass
class Counts:
    """These are totals over all warps and CTAs. An instruction counts once for each warp that runs it."""

    bank_conflicts: int = 0
    """These are extra passes that shared loads and stores took because lanes met in a bank."""
    sectors: int = 0
    """These are the 32-byte sectors of global memory touched, counted afresh for each instruction."""
    barriers: int = 0
    """These are the arrivals at CTA, named and cluster barriers."""
    shuffles: int = 0
    """These are cross-lane instructions."""
    mmas: int = 0
    """These are tensor core instructions."""
    tensor_memory_bytes: int = 0
    """These are the bytes that loads, stores and copies moved to or from Blackwell's tensor memory."""


class Profile:
    """These are the counts that `profile` gathers. Printing it gives a table."""

    def __init__(self) -> None:
        self.lines: dict[tuple[str, int], Counts] = defaultdict(Counts)
        """This gives the counts of each file and line."""
        self.total = Counts()
        """These are the counts of all lines together."""

    def __str__(self) -> str:
        names = [field.name.replace("_", " ") for field in fields(Counts)]
        rows = [("line", *names, "")]
        for (file, line), counts in sorted(self.lines.items()):
            source = linecache.getline(file, line).strip()
            rows.append((f"{os.path.basename(file)}:{line}", *map(str, astuple(counts)), source))
        rows.append(("total", *map(str, astuple(self.total)), ""))
        if not self.total.tensor_memory_bytes:
            rows = [(*row[:-2], row[-1]) for row in rows]
        first, *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
        return "\n".join(
            "  ".join([row[0].ljust(first), *map(str.rjust, row[1:-1], widths), row[-1]]).rstrip() for row in rows
        )


ACTIVE: ContextVar[tuple[Profile, ...]] = ContextVar("simulator profiles", default=())


@contextmanager
def profile() -> Iterator[Profile]:
    """Counts what the simulated launches inside a `with` statement do, by source line."""
    gathered = Profile()
    token = ACTIVE.set((*ACTIVE.get(), gathered))
    try:
        yield gathered
    finally:
        ACTIVE.reset(token)


def bank_conflicts(phases: np.ndarray, offsets: np.ndarray, width: int, banks: int) -> int:
    """Returns the extra passes when accesses with equal `phases` go together. A bank gives 4 bytes in each pass.

    Lanes that read down a column of a 32 by 32 tile of words all meet in bank 0. Padding each row by a word parts them:

    >>> lanes = np.arange(32)
    >>> [bank_conflicts(lanes * 0, lanes * row_bytes, width=4, banks=32) for row_bytes in (128, 132)]
    [31, 0]
    """
    words = (offsets[:, None] // 4 + np.arange(max(1, width // 4))) % (1 << 22)
    distinct = np.unique(phases[:, None] << 22 | words)
    phase, bank = distinct >> 22, distinct % banks
    words_by_bank = np.bincount(phase * banks + bank, minlength=(phases.max() + 1) * banks).reshape(-1, banks)
    passes = words_by_bank.max(axis=1)
    return int(np.maximum(passes - 1, 0).sum())


def count(note: Note, what: str, amount: int) -> None:
    """Adds to the field `what` of every open profile."""
    for gathered in ACTIVE.get() if amount and note.op != RECORDING_OP else ():
        for counts in (gathered.lines[note.location.file, note.location.line], gathered.total):
            setattr(counts, what, getattr(counts, what) + int(amount))
