"""What a kernel that records a timeline writes, and how to read that. Lowering and the runtime both follow this.

The first thread of each partition keeps a *log*, with a row of four 32-bit words for every *probe* that it passes. The
logs of a launch are interleaved, so that a thread needs just one register to know where it stands:

    row 0, for each log:   the cycle counter at the start, the timer at the start, the base of shared memory, 0
    row 1, for each log:   the cycle counter at the end, the timer at the end, the offset of its next row, 0

The probes that lie between two branches make a *run*, and are always passed together. So a run stores only its own
number, and then the readings of the cycle counter and the addresses of mbarriers, each once. Those words fill the first
of the run's rows. The table says which word is which.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from gluonlite.core.location import Location

RECORDING_OP = "gl.timeline"
"""This is the op in the notes of the instructions that do the recording."""
RECORD_WORDS = 4
RECORD_BYTES = 4 * RECORD_WORDS
FIRST_RECORD_ROW = 2
LONGEST_RUN = 16
"""A run has at most this many probes. They share one check for room, so a log has as many spare rows at its end."""

Activity = Literal["mbarrier", "mma", "copy", "barrier", "shared", "idle", "scope", "work"]


class Signaller(NamedTuple):
    """The `partition` arrives at this `location` on what a probe waits for, or starts a copy that does."""

    partition: str
    location: Location
    is_copy: bool


@dataclass(frozen=True)
class Probe:
    """A probe times one op, or one scope. Its words make a sentence: "`verb` 31% of its time `what`"."""

    activity: Activity
    verb: str
    what: str
    location: Location
    signallers: tuple[Signaller, ...] = ()
    stages: range = range(0)
    """If the probe waits on one of several mbarriers, these are their offsets in shared memory."""
    starts_at_previous: bool = False
    """This is set if the probe has no start of its own, and covers the time since the log's last record."""


class Record(NamedTuple):
    """This gives the number of one probe of a run, and the places of what it read among the run's words."""

    probe: int
    start: int
    end: int
    address: int


@dataclass(frozen=True)
class ProbeTable:
    """This lists the probes of one kernel, and gives the size of its logs."""

    probes: tuple[Probe, ...]
    runs: tuple[tuple[Record, ...], ...]
    partitions: tuple[tuple[str, range], ...]
    """Each recorded CTA has a log for each of these names and warps, in this order."""
    row_bytes: int
    capacity: int
    """A log holds this many records. It counts any more, and drops them."""

    @property
    def size_bytes(self) -> int:
        return (FIRST_RECORD_ROW + self.capacity + LONGEST_RUN) * self.row_bytes
