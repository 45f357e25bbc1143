"""Writes a timeline in the Chrome trace format, with a process for each CTA and a thread for each partition."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gluonlite.runtime.timeline import summary
from gluonlite.runtime.timeline.intervals import Interval, TimedLaunch


def chrome_trace(launches: Sequence[TimedLaunch], dropped: Mapping[str, int]) -> str:
    """Launches are laid end to end. Where there is no time, a microsecond stands for one step or cycle."""
    events: list[dict[str, Any]] = []
    notes, origin = list(summary.dropped_launches(dropped)), 0.0
    processes: dict[tuple[int, str], int] = {}
    for number, launch in enumerate(launches):
        scale = launch.nanoseconds_per_cycle / 1000 if launch.nanoseconds_per_cycle else 1
        caveat = "" if launch.nanoseconds_per_cycle else f" (in {launch.unit}, not times)"
        for thread, track in enumerate(launch.tracks, len(events) + 1):
            name = f"{launch.kernel.name}, launch {number}, {summary.block_name(track)}{caveat}"
            ids = {"pid": processes.setdefault((number, name), len(processes) + 1), "tid": thread}
            events.append({"ph": "M", "name": "process_name", **ids, "args": {"name": name}})
            events.append({"ph": "M", "name": "thread_name", **ids, "args": {"name": track.partition}})
            for interval in track.intervals:
                # Perfetto counts whole nanoseconds. Rounding both ends keeps neighbours from overlapping there.
                start, end = (round(origin + time * scale, 3) for time in (interval.start, interval.end))
                events.append({"ph": "X", **ids, "ts": start, "dur": round(end - start, 3), **dict(_labels(interval))})
        origin += launch.duration * scale
        notes += [summary.title(launch), *summary.notes(launch)]
    trace = {"traceEvents": events, "displayTimeUnit": "ns", "otherData": {"notes": "\n".join(notes)}}
    return json.dumps(trace, separators=(",", ":"))


def _labels(interval: Interval) -> Iterator[tuple[str, Any]]:
    probe = interval.probe
    details: dict[str, Any] = {"line": str(probe.location)}
    if interval.stage is not None:
        details["stage"] = interval.stage
    if probe.signallers:
        details["signalled by"] = ", ".join(f"{one.partition} at {one.location}" for one in probe.signallers)
    yield from {"name": summary.action(probe), "cat": probe.activity, "args": details}.items()
