"""Writes the report for warps that can never go on."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from gluonlite.core.errors import KernelFault
from gluonlite.core.program import Note
from gluonlite.simulator.execute.cohort import Cohort
from gluonlite.simulator.execute.machine import CTA

_MOST_SHOWN = 8


class _Wait(NamedTuple):
    cta: CTA
    partitions: tuple[bool, ...]
    note: Note
    what: str
    fix: str
    suspicion: int


def _wait_of(cohort: Cohort) -> _Wait:
    partitions = tuple(cohort.warps.start in partition.warps for partition in cohort.launch.program.partitions)
    place = cohort.cta, partitions, Note(cohort.note.location, "", partition=cohort.note.partition)
    if cohort.stall is not None and cohort.note.op == "gl.warp_specialize":
        return _Wait(*place, "the other partitions to finish", "", 0)
    if cohort.stall is not None:
        return _Wait(*place, *cohort.stall.explain(), cohort.stall.suspicion)
    fix = "check that some block sets the flag, and to the value awaited"
    if cohort.launch.settings.blocks is not None:
        fix += "; `simulator.configure(blocks=...)` may have left that block out"
    return _Wait(*place, "a change to memory that it reads in a loop", fix, 1)


def report(cohorts: list[Cohort]) -> KernelFault:
    """Says where each partition waits, the likeliest cause first."""
    waits = []
    ordered = sorted(cohorts, key=lambda cohort: (cohort.cta.cluster.number, cohort.rows.start))
    for wait, alike in itertools.groupby(ordered, _wait_of):
        members = list(alike)
        waits.append((wait, range(members[0].warps.start, members[-1].warps.stop)))
    waits.sort(key=lambda item: -item[0].suspicion)
    lines = [
        f"{wait.cta.describe(warps, wait.note)} at {wait.note.location}\n{wait.note.location.excerpt()}".rstrip()
        + f"\n    waiting for {wait.what}"
        for wait, warps in waits[:_MOST_SHOWN]
    ]
    if len(waits) > _MOST_SHOWN:
        lines.append(f"and {len(waits) - _MOST_SHOWN} more")
    first = waits[0][0]
    fix = "\n".join(dict.fromkeys(wait.fix for wait, _ in waits[:_MOST_SHOWN] if wait.suspicion == first.suspicion))
    return KernelFault(
        "deadlock", "this wait never ends", cause="\n".join(lines), fix=fix, location=first.note.location
    )
