"""Reads the logs of a launch into intervals, and fills the time between them with the work that must have taken it."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gluonlite.core.location import Location
from gluonlite.core.probes import FIRST_RECORD_ROW, LONGEST_RUN, RECORD_BYTES, RECORD_WORDS, Probe, ProbeTable
from gluonlite.runtime.timeline.costs import Cost, rank

if TYPE_CHECKING:
    from gluonlite.runtime.compiled import CompiledKernel

_WRAP = 1 << 32


class Interval(NamedTuple):
    """A partition did what `probe` says from `start` to `end`, which count from the start of the launch."""

    probe: Probe
    start: int
    end: int
    stage: int | None = None
    """For a wait on one of several mbarriers, this is which."""


@dataclass
class Track:
    """This is what the first warp of one partition did in one CTA."""

    block: tuple[int, ...]
    partition: str
    warps: range
    start: int
    end: int
    dropped: int
    """This many records came after the log was full."""
    _records: np.ndarray = field(repr=False)
    """These have the probe's number, the start, the end, and the offset of any mbarrier."""
    _table: ProbeTable = field(repr=False)
    _definition: Location = field(repr=False)

    @property
    def recorded_end(self) -> int:
        """The intervals reach to here, which is the end unless the log was full."""
        return int(self._records[-1, 2]) if self.dropped else self.end

    @functools.cached_property
    def intervals(self) -> list[Interval]:
        """These are in order of their starts. Those that are not scopes cover the track without overlapping."""
        timed, previous_end = [], self.start
        for number, start, end, offset in self._records.tolist():
            probe = self._table.probes[number]
            stage = probe.stages.index(offset) if len(probe.stages) > 1 and offset in probe.stages else None
            timed.append(Interval(probe, previous_end if probe.starts_at_previous else start, end, stage))
            previous_end = end
        everything = [*timed, *self._work_between(timed)]
        return sorted(everything, key=lambda one: (one.start, one.probe.activity != "scope", -one.end * _is_scope(one)))

    def _work_between(self, timed: list[Interval]) -> Iterator[Interval]:
        """Yields the stretches that no wait covers. They are cut at the edges of scopes, so that they nest in them."""
        fences: list[tuple[int, int, Location | None]] = []
        for one in timed:
            edges = [(one.start, one.start), (one.end, one.end)] if _is_scope(one) else [(one.start, one.end)]
            fences += [(start, end, one.probe.location) for start, end in edges]
        fences.sort(key=lambda fence: fence[:2])
        now, behind = self.start, None
        for start, end, ahead in [*fences, (self.recorded_end, self.recorded_end, None)]:
            if start > now:
                yield Interval(_work(behind, ahead, self._definition), now, start)
            now, behind = max(now, end), ahead


def _is_scope(interval: Interval) -> bool:
    return interval.probe.activity == "scope"


@functools.lru_cache(maxsize=4096)
def _work(behind: Location | None, ahead: Location | None, definition: Location) -> Probe:
    start = f"line {behind.line}" if behind else "its start"
    end = f"line {ahead.line}" if ahead else "its end"
    return Probe(
        "work", "works", f"after {start}" if start == end else f"between {start} and {end}", behind or definition
    )


@dataclass
class TimedLaunch:
    """This is one launch in a timeline."""

    kernel: CompiledKernel
    """This is the kernel that ran, with the instructions that record it."""
    device: str | None
    """This is the GPU's name, or None in the simulator."""
    grid: tuple[int, int, int]
    tracks: list[Track]
    nanoseconds_per_cycle: float | None
    """This is None in the simulator, and for a launch too short for the GPU's timer."""
    notes: Sequence[str]
    """These sentences say how far to trust the figures."""

    @property
    def unit(self) -> str:
        """Intervals count the `cycles` of a GPU, or else the simulator's `steps` of work."""
        return "cycles" if self.device else "steps"

    @property
    def duration(self) -> int:
        """This is from the start of the first recorded CTA to the end of the last."""
        return max((track.end for track in self.tracks), default=0)

    @property
    def microseconds(self) -> float | None:
        """This is the `duration` as a time, if it is one."""
        return self.nanoseconds_per_cycle and self.duration * self.nanoseconds_per_cycle / 1000

    @functools.cached_property
    def costs(self) -> dict[str, list[Cost]]:
        """This gives each partition's lines, dearest first. The partition that ends last comes first."""
        return rank(self.tracks)


def _signed(difference: np.ndarray) -> np.ndarray:
    """Returns the true differences between readings of a 32-bit counter that are close together."""
    return (difference + _WRAP // 2) % _WRAP - _WRAP // 2


def _records_of(rows: np.ndarray, kept: int, table: ProbeTable) -> np.ndarray:
    """Returns the probe's number, the two readings and any mbarrier's address, for the first `kept` probes of a log."""
    words, records = rows[: kept + LONGEST_RUN].ravel().tolist(), list[tuple[int, ...]]()
    while len(records) < kept:
        first = len(records) * RECORD_WORDS
        records += [(probe, *(words[first + place] for place in places)) for probe, *places in table.runs[words[first]]]
    return np.array(records[:kept], np.int64).reshape(kept, 4)


def _unwrapped(log: np.ndarray, kept: int, table: ProbeTable) -> tuple[np.ndarray, int]:
    """Returns a log's records with their times counted from its start, and its length. The clock wraps in seconds."""
    (first_cycle, _, shared_base, _), (last_cycle, *_) = log[:FIRST_RECORD_ROW]
    numbers, starts, ends, addresses = _records_of(log[FIRST_RECORD_ROW:], kept, table).T
    elapsed = np.cumsum(np.diff([first_cycle, *ends, last_cycle]) % _WRAP)
    records = numbers, elapsed[:-1] - (ends - starts) % _WRAP, elapsed[:-1], addresses - shared_base
    return np.stack(records, axis=1), int(elapsed[-1])


def read_launch(
    kernel: CompiledKernel,
    device: str | None,
    grid: tuple[int, int, int],
    clusters: Sequence[int],
    data: np.ndarray,
    notes: Sequence[str],
) -> TimedLaunch:
    """Reads the bytes that `kernel` left in its logs. `core/probes.py` gives their format."""
    table = kernel._lowered().probes
    assert table is not None
    count, (x, y, z) = len(table.partitions), grid
    rows = data.view(np.uint32).reshape(-1, table.row_bytes // RECORD_BYTES, RECORD_WORDS)[:, : len(clusters) * count]
    tracks, headers, timer_spans = [], [], []
    for number, log in enumerate(rows.transpose(1, 0, 2).astype(np.int64)):
        if (written := log[1, 2] // table.row_bytes - FIRST_RECORD_ROW) < 0:
            continue  # The simulator was told to leave this CTA out.
        cluster, (name, warps) = clusters[number // count], table.partitions[number % count]
        block = (cluster % x, cluster // x % y, cluster // (x * y))[: 3 if z > 1 else 2 if y > 1 else 1]
        records, length = _unwrapped(log, min(written, table.capacity), table)
        tracks.append(
            Track(block, name, warps, 0, length, int(written) - len(records), records, table, kernel._location)
        )
        headers.append(log[0, :2])
        timer_spans.append(int(log[1, 1] - log[0, 1]) % _WRAP)
    period = sum(timer_spans) / sum(track.end for track in tracks) if device and any(timer_spans) else None
    if device and tracks:
        _align(tracks, np.array(headers), count, period)
    return TimedLaunch(kernel, device, grid, tracks, period, notes)


def _align(tracks: list[Track], headers: np.ndarray, partitions: int, period: float | None) -> None:
    """Moves the tracks onto one axis. Those of a CTA share a cycle counter, and only the timer is shared by all."""
    cycles, timers = headers.reshape(-1, partitions, 2).transpose(2, 0, 1)
    of_ctas = _signed(timers[:, :1] - timers[0, 0]) / period if period else 0
    starts = np.rint(of_ctas + _signed(cycles - cycles[:, :1])).astype(np.int64).ravel()
    for track, start in zip(tracks, (starts - starts.min()).tolist(), strict=True):
        track.start, track.end = start, track.end + start
        track._records[:, 1:3] += start
