"""Draws a timeline as SVG, with a row for each partition of each recorded CTA.

A row of few intervals shows each one. In a longer row they would be thinner than a pixel, so it is cut into columns,
and each column stacks the shares that the activities have of that stretch.
"""

from __future__ import annotations

import html
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np

from gluonlite.runtime.timeline import summary
from gluonlite.runtime.timeline.intervals import Interval, TimedLaunch, Track

# These are Okabe and Ito's colours, which readers with a colour deficiency can tell apart.
_ACTIVITIES = {
    "mma": ("#009e73", "MMAs"),
    "work": ("#56b4e9", "other work"),
    "shared": ("#0072b2", "shared memory"),
    "copy": ("#f0e442", "waits for copies"),
    "mbarrier": ("#d55e00", "mbarriers"),
    "barrier": ("#cc79a7", "barriers"),
    "idle": ("#bbbbbb", "idle"),
}
_LABELS, _WIDTH, _MARGIN = 200, 720, 10
_ROW, _LINE, _COLUMN, _CHARACTER = 22, 18, 6, 7
_MOST_DRAWN = 400


def _escaped(text: str) -> str:
    return html.escape("".join(character if character.isprintable() else " " for character in text))


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{_escaped(text.replace("`", ""))}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str, tip: str = "") -> str:
    shape = f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"'
    return f"{shape}><title>{_escaped(tip)}</title></rect>" if tip else f"{shape}/>"


class _Drawing:
    """This gathers the shapes from the top down. `y` is where the next row goes."""

    def __init__(self) -> None:
        self.shapes: list[str] = []
        self.y: float = _MARGIN

    def line(self, text: str, attributes: str = "") -> None:
        self.y += _LINE
        self.shapes.append(_text(_MARGIN, self.y - 5, text, attributes))

    def launch(self, launch: TimedLaunch) -> None:
        self.line(summary.title(launch), ' font-weight="bold"')
        for note in summary.notes(launch):
            for line in textwrap.wrap(note, (_LABELS + _WIDTH) // _CHARACTER):
                self.line(line)
        for number, track in enumerate(launch.tracks):
            self.y += 8 if not number or track.block != launch.tracks[number - 1].block else 2
            # Each CTA has the whole width, since one of a large grid lasts for only a sliver of the launch.
            own = [other for other in launch.tracks if other.block == track.block]
            self.track(track, min(other.start for other in own), max(other.end for other in own), launch.unit)
            if track is own[-1]:
                self.axis(min(other.start for other in own), max(other.end for other in own), launch.unit)

    def axis(self, start: int, end: int, unit: str) -> None:
        self.y += _LINE - 4
        grey = ' fill="#555555" font-size="10"'
        self.shapes.append(_text(_LABELS, self.y - 2, f"{start:,}", grey))
        self.shapes.append(_text(_LABELS + _WIDTH, self.y - 2, f"{end:,} {unit}", f'{grey} text-anchor="end"'))

    def track(self, track: Track, start: int, end: int, unit: str) -> None:
        label = f"{summary.block_name(track)}: {track.partition}"[: (_LABELS - 2 * _MARGIN) // _CHARACTER + 2]
        self.shapes.append(_text(_MARGIN, self.y + _ROW - 7, label))
        scale = _WIDTH / max(1, end - start)
        scopes = [one for one in track.intervals if one.probe.activity == "scope"]
        others = [one for one in track.intervals if one.probe.activity != "scope" and one.end > one.start]
        if len(others) > _MOST_DRAWN:
            self.shapes += _columns(others, start, end, self.y)
        for one in others if len(others) <= _MOST_DRAWN else ():
            tip = f"{summary.place(one.probe.location)}: {summary.action(one.probe)}, {one.end - one.start:,} {unit}"
            x, width = _LABELS + (one.start - start) * scale, (one.end - one.start) * scale
            self.shapes.append(_box(x, self.y, width, _ROW, _ACTIVITIES[one.probe.activity][0], tip))
        self.y += _ROW
        self.scopes(scopes[:_MOST_DRAWN], start, scale)

    def scopes(self, scopes: list[Interval], start: int, scale: float) -> None:
        """Draws scopes under their row, each one level below those that it is inside."""
        open_ends: list[int] = []
        levels = 0
        for scope in scopes:
            open_ends = [end for end in open_ends if end > scope.start] + [scope.end]
            levels = max(levels, len(open_ends))
            x, y = _LABELS + (scope.start - start) * scale, self.y + 1 + (len(open_ends) - 1) * (_LINE - 4)
            width, name = (scope.end - scope.start) * scale, scope.probe.what
            self.shapes.append(_box(x, y, width, _LINE - 5, "#444444", name))
            if width > len(name) * _CHARACTER:
                self.shapes.append(_text(x + 2, y + 10, name, ' fill="white" font-size="10"'))
        self.y += levels * (_LINE - 4)

    def legend(self) -> None:
        x, self.y = _MARGIN, self.y + _LINE
        for colour, words in _ACTIVITIES.values():
            self.shapes += [_box(x, self.y - 11, 11, 11, colour), _text(x + 15, self.y - 1, words)]
            x += 35 + len(words) * _CHARACTER


def _columns(intervals: list[Interval], start: int, end: int, top: float) -> Iterator[str]:
    edges = np.linspace(start, end, _WIDTH // _COLUMN + 1)
    bottoms = np.full(len(edges) - 1, top + _ROW, float)
    for activity, (colour, _) in _ACTIVITIES.items():
        spans = np.array([(one.start, one.end) for one in intervals if one.probe.activity == activity])
        if len(spans):
            # The total time of an activity grows during its intervals, and is flat between them.
            lengths = spans[:, 1] - spans[:, 0]
            totals = np.stack([lengths.cumsum() - lengths, lengths.cumsum()], axis=1)
            heights = np.diff(np.interp(edges, spans.ravel(), totals.ravel())) / np.diff(edges) * _ROW
            bottoms -= heights
            for column in np.flatnonzero(heights >= 0.1).tolist():
                yield _box(_LABELS + column * _COLUMN, bottoms[column], _COLUMN, heights[column], colour)


def draw(launches: Sequence[TimedLaunch]) -> str:
    drawing = _Drawing()
    for launch in summary.latest(launches):
        drawing.launch(launch)
    if launches:
        drawing.legend()
    else:
        drawing.line(summary.NOTHING_RECORDED)
    width, height = _LABELS + _WIDTH + _MARGIN, round(drawing.y + _MARGIN)
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'font-family="sans-serif" font-size="12" shape-rendering="crispEdges">'
    )
    return "\n".join([opening, _box(0, 0, width, height, "white"), *drawing.shapes, "</svg>\n"])
