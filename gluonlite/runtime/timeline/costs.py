"""Adds up the intervals of each partition by source line, over all the recorded CTAs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from gluonlite.core.probes import Probe

if TYPE_CHECKING:
    from gluonlite.runtime.timeline.intervals import Interval, Track


class Cost(NamedTuple):
    """A partition spent this `share` of its recorded time on what `probe` says, in `count` intervals."""

    probe: Probe
    share: float
    count: int  # type: ignore[assignment]


def rank(tracks: Sequence[Track]) -> dict[str, list[Cost]]:
    """Returns each partition's costs, dearest first. The partition whose work ends last comes first."""
    by_partition: dict[str, list[Track]] = defaultdict(list)
    for track in tracks:
        by_partition[track.partition].append(track)
    order = sorted(by_partition, key=lambda name: -sum(map(_end_of_work, by_partition[name])))
    return {name: _costs(by_partition[name]) for name in order}


def _end_of_work(track: Track) -> int:
    """The kernel's own warps always leave last. If they mostly wait for the workers, then their work ended earlier."""
    idle = sum(
        one.end - one.start for one in track.intervals if one.probe.activity == "idle" and one.start > track.start
    )
    return track.end - idle


def _costs(tracks: list[Track]) -> list[Cost]:
    total = max(1, sum(track.recorded_end - track.start for track in tracks))
    by_line: dict[tuple[str, int, str, str], list[Interval]] = defaultdict(list)
    for interval in (interval for track in tracks for interval in track.intervals):
        probe = interval.probe
        by_line[probe.location.file, probe.location.line, probe.activity, probe.what].append(interval)
    costs = [Cost(own[0].probe, sum(one.end - one.start for one in own) / total, len(own)) for own in by_line.values()]
    return sorted(costs, key=lambda cost: -cost.share)
