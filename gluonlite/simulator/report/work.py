"""Counts steps of work, which stand in for the clock when a simulated kernel records a timeline. They are not times.

Each warp's count is one more column of its vector clock. So a warp that waits for another catches up with that one's
count, just as it learns of that one's accesses, and the length of a wait is the work that had to come first.

| What | Its steps |
|---|---|
| An instruction, before optimisation | 1 |
| An extra pass over the banks of shared memory | 1 |
| A sector of global memory | 1, for the warp or else for its asynchronous copy |
| A warpgroup MMA | 1 for every two columns, after the warp's earlier MMAs |
| A tcgen05 MMA or copy | 1 for every two columns or every 128 bytes, after the warp's earlier ones |
| A load or store of tensor memory | 1 for each register |
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gluonlite.core.probes import RECORDING_OP
from gluonlite.simulator.report import counters
from gluonlite.simulator.values import Numbers

if TYPE_CHECKING:
    import numpy as np

    from gluonlite.core.program import Note
    from gluonlite.simulator.execute.cohort import Cohort
    from gluonlite.simulator.execute.threads import Threads
    from gluonlite.simulator.races.ordering import Queue
    from gluonlite.simulator.translate.steps import Register, StepCode

_FREE = ("phi", "bitcast", "extractvalue", "extractelement", "insertelement", "ptrtoint", "inttoptr")
_MAY_SYNCHRONISE = ("call", "br")


class Meter:
    """The translator shows this every instruction of a program that records a timeline, before translating it."""

    def __init__(self, code: StepCode) -> None:
        self._code = code
        self._uncharged = 0

    def count(self, instruction: Any) -> None:
        self._uncharged += instruction.opname not in _FREE and self._code.note.op != RECORDING_OP
        if self._uncharged and instruction.opname in _MAY_SYNCHRONISE:
            steps, self._uncharged = self._uncharged, 0

            def step(file: list[Numbers], cohort: Cohort) -> None:
                cohort.running.ordering.work[cohort.running.rows] += steps

            self._code.add(step)


def charge(threads: Threads, note: Note, what: str, amount: int, queue: Queue | None = None) -> None:
    """Adds to the profile's count of `what`, and shares as many steps among the warps, or their copies in `queue`."""
    counters.count(note, what, amount)
    steps = amount // len(threads.warps) if note.op != RECORDING_OP else 0
    if queue is None:
        threads.ordering.work[threads.rows] += steps
    else:
        for warp in threads.warps:
            threads.ordering.backlog(queue).occupy(warp, steps)


def read_clock(code: StepCode, dtype: np.dtype) -> Register | None:
    """Returns each warp's steps so far, if it is the timeline that reads a clock here."""
    if code.note.op != RECORDING_OP:
        return None
    return code.ask(
        lambda cohort: cohort.running.ordering.work[cohort.rows].repeat(cohort.warp_size), dtype, fixed=False
    )
