"""The text of a timeline: the line to look at first, who waits for whom, and each partition's lines in order."""

from __future__ import annotations

import linecache
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from gluonlite.core.location import Location
from gluonlite.core.probes import Probe
from gluonlite.runtime.timeline.costs import Cost
from gluonlite.runtime.timeline.intervals import TimedLaunch, Track

NOTHING_RECORDED = "The timeline has no launches."


_MOST_LINES = 8
_LEAST_SHARE = 0.01
_LONGEST_SOURCE = 70


def latest(launches: Sequence[TimedLaunch]) -> list[TimedLaunch]:
    """Returns the last launch of each compiled kernel."""
    return list({launch.kernel: launch for launch in launches}.values())


def title(launch: TimedLaunch) -> str:
    """Returns words such as "`gemm` on NVIDIA H200: 181,000 cycles (103 µs), in 4 of 132 blocks"."""
    length = f"{launch.duration:,} {launch.unit}" + (f" ({launch.microseconds:,.1f} µs)" if launch.microseconds else "")
    where = f"on {launch.device}" if launch.device else "in the simulator"
    recorded = len({track.block for track in launch.tracks})
    return f"`{launch.kernel.name}` {where}: {length}, in {recorded} of {math.prod(launch.grid):,} blocks"


def block_name(track: Track) -> str:
    return f"block {track.block[0] if len(track.block) == 1 else track.block}"


def place(location: Location) -> str:
    return f"{os.path.basename(location.file)}:{location.line}"


def action(probe: Probe) -> str:
    """Returns words such as "waits for MMAs", or "reading `tile`"."""
    return probe.what if probe.verb == "spends" else f"{probe.verb} {probe.what}"


def notes(launch: TimedLaunch) -> Iterator[str]:
    """Yields the launch's notes, and then a sentence for each partition whose logs were full."""
    yield from launch.notes
    for partition in dict.fromkeys(track.partition for track in launch.tracks if track.dropped):
        own = [track for track in launch.tracks if track.partition == partition]
        kept = sum(track.recorded_end - track.start for track in own) / sum(track.end - track.start for track in own)
        yield (
            f"The log of `{partition}` was full, and dropped its last {sum(track.dropped for track in own):,} records. "
            f"What is shown covers its first {kept:.0%}; raise `capacity` to see the rest."
        )


def dropped_launches(dropped: Mapping[str, int]) -> Iterator[str]:
    if dropped:
        which = ", ".join(f"{count:,} of `{name}`" for name, count in dropped.items())
        yield f"Earlier launches were dropped: {which}. Raise `launches` to keep them."


def summarise(launches: Sequence[TimedLaunch], dropped: Mapping[str, int]) -> str:
    repeats = Counter(launch.kernel for launch in launches)
    sections = ["\n".join(_section(launch, repeats[launch.kernel])) for launch in latest(launches)]
    return "\n\n".join([*sections, *dropped_launches(dropped)]) or NOTHING_RECORDED


def _section(launch: TimedLaunch, repeats: int) -> Iterator[str]:
    yield title(launch) + f" (the last of {repeats} launches)" * (repeats > 1)
    yield from notes(launch)
    if not launch.tracks:
        yield f"None of the chosen blocks ran, in a grid of {launch.grid}."
        return
    lines = {name: [cost for cost in costs if cost.probe.activity != "scope"] for name, costs in launch.costs.items()}
    # Time that goes to MMAs is well spent, so it is never the place to look.
    ranked = [(name, cost) for name, costs in lines.items() for cost in costs if cost.probe.activity != "mma"]
    if worth_a_look := [(name, cost) for name, cost in ranked if cost.share >= _LEAST_SHARE]:
        (partition, dearest), *others = worth_a_look
        yield f"\nLook first at {place(_culprit(partition, dearest.probe))}: {_sentence(launch, partition, dearest)}"
        for name, cost in others:
            if cost.probe.signallers:
                yield f"At {place(cost.probe.location)}, {_sentence(launch, name, cost)}"
    for name, costs in launch.costs.items():
        warps = next(track.warps for track in launch.tracks if track.partition == name)
        yield f"\n`{name}`, " + (f"warps {warps[0]}-{warps[-1]}" if len(warps) > 1 else f"warp {warps[0]}")
        yield from _table(lines[name], [cost for cost in costs if cost.probe.activity == "scope"])


def _culprit(partition: str, probe: Probe) -> Location:
    """A wait for another partition's arrival is put down to that arrival. Any other cost is its own line's."""
    arrivals = (one.location for one in probe.signallers if one.partition != partition and not one.is_copy)
    return next(arrivals, probe.location)


def _sentence(launch: TimedLaunch, partition: str, cost: Cost) -> str:
    probe, whole = cost.probe, "time" if launch.device else "steps"
    text = f"`{partition}` {probe.verb} {cost.share:.0%} of its {whole} {probe.what}"
    by_partition: dict[str, list[Location]] = defaultdict(list)
    for name, location, _ in probe.signallers:
        by_partition[name].append(location)
    by_lines: dict[str, list[str]] = defaultdict(list)
    for name, locations in by_partition.items():
        by_lines[_lines(locations, probe.location.file)].append(f"`{name}`")
    signals = [f"{_listed(names)} signal{'s' * (len(names) == 1)} at {lines}" for lines, names in by_lines.items()]
    text += f", which {', and '.join(signals)}." if signals else "."
    is_refilled = cost.count > 2 * len(launch.tracks) and any(one.is_copy for one in probe.signallers)
    if is_refilled and len(probe.stages) == 1:
        text += " It has one stage, so each copy must wait for the last one to be used."
    return text


def _lines(locations: list[Location], file: str) -> str:
    """Returns words such as "lines 38 and 39". Lines outside `file` come with their file's name."""
    is_near = all(location.file == file for location in locations)
    ordered = sorted(locations, key=lambda location: (location.file, location.line))
    lines = list(dict.fromkeys(str(location.line) if is_near else place(location) for location in ordered))
    return f"line{'s' * (len(lines) > 1)} {_listed(lines)}" if is_near else _listed(lines)


def _listed(words: list[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]


def _table(lines: list[Cost], scopes: list[Cost]) -> Iterator[str]:
    def row(cost: Cost, words: str) -> tuple[str, ...]:
        location = cost.probe.location
        source = linecache.getline(location.file, location.line).strip() if cost.probe.activity != "work" else ""
        shortened = source if len(source) <= _LONGEST_SOURCE else source[: _LONGEST_SOURCE - 3] + "..."
        return f"{cost.share:.0%}", f"{cost.count:,}", place(location), words, shortened

    shown = [cost for cost in lines[:_MOST_LINES] if cost.share >= _LEAST_SHARE]
    rows = [("share", "count", "line", "", ""), *(row(cost, action(cost.probe)) for cost in shown)]
    if rest := lines[len(shown) :]:
        rows.append(
            (f"{sum(cost.share for cost in rest):.0%}", f"{sum(cost.count for cost in rest):,}", "", "the rest", "")
        )
    rows += [row(cost, f"in the scope `{cost.probe.what}`") for cost in scopes]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for cells in rows:
        numbers, words = map(str.rjust, cells[:2], widths), map(str.ljust, cells[2:], widths[2:])
        yield "  ".join(["", *numbers, *words]).rstrip()
