"""Draws grids as SVG."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from html import escape

from gluonlite.layouts.drawing.grids import Grid

_LETTER, _LINE, _CELL, _MARGIN = 6.7, 16, 20, 8
"""These are a character's width, the heights of a line and of a cell, and the margin, all in pixels."""


def document(grids: Sequence[Grid], verdict: str = "", *, captions: bool = True) -> str:
    """Returns a picture of the grids, one below another, under the lines of `verdict`."""
    lines = verdict.splitlines()
    parts = [_text(_MARGIN, _MARGIN + _LINE * (i + 1) - 4, line, ' font-weight="bold"') for i, line in enumerate(lines)]
    width = max((round(_LETTER * len(line)) + 2 * _MARGIN for line in lines), default=0)
    height = _MARGIN + _LINE * len(lines)
    for grid in grids:
        body, grid_width, grid_height = _drawn(grid, captions)
        parts.append(f'<g transform="translate({_MARGIN} {height})">{body}</g>')
        width, height = max(width, grid_width + 2 * _MARGIN), height + grid_height + _MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="11" fill="#111">'
        f'<rect width="100%" height="100%" fill="#fff"/>{"".join(parts)}</svg>\n'
    )


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}"{attributes}>{escape(text)}</text>'


def _columns(grid: Grid) -> tuple[int, int]:
    """Returns where the first column starts, and the width of each."""
    letters = max(len(grid.columns[-1]), *(len(cell.label) for _, cells in grid.rows for cell in cells))
    return round(_LETTER * max(len(name) for name, _ in grid.rows)) + 6, max(_CELL, round(_LETTER * letters) + 9)


def width_of(grid: Grid) -> int:
    """Returns the width of a grid in pixels."""
    left, step = _columns(grid)
    return left + step * len(grid.columns)


def _drawn(grid: Grid, captions: bool) -> tuple[str, int, int]:
    """Returns one grid's elements, width and height."""
    (left, step), width = _columns(grid), width_of(grid)
    lines = [*textwrap.wrap(grid.title, max(72, int(width / _LETTER))), grid.legend] if captions else []
    parts = [_text(0, _LINE * (i + 1) - 4, line) for i, line in enumerate(lines)]
    top = _LINE * (len(lines) + 1)
    parts.append('<g fill="#666" text-anchor="middle">')
    parts += [_text(left + step * (i + 0.5), top - 4, name) for i, name in enumerate(grid.columns)]
    parts += [_text(left - 5, top + _CELL * i + 14, row[0], ' text-anchor="end"') for i, row in enumerate(grid.rows)]
    parts.append('</g><g text-anchor="middle">')
    borders, marks = [], []
    for i, (_, cells) in enumerate(grid.rows):
        for j, cell in enumerate(cells):
            x, y = left + step * j, top + _CELL * i
            element = "" if cell.element is None else f' data-element="{list(cell.element)}"'
            parts.append(
                f'<g class="cell"{element} data-units="{" ".join(map(str, cell.units))}">'
                f"<title>{escape(cell.detail)}</title>"
                f'<rect x="{x}" y="{y}" width="{step}" height="{_CELL}" fill="{cell.colour}"/>'
                f"{_text(x + step / 2, y + 14, cell.label)}</g>"
            )
            if cell.is_marked:
                marks.append(f'<rect class="mark" x="{x + 1}" y="{y + 1}" width="{step - 2}" height="{_CELL - 2}"/>')
            # A line runs wherever the thread or the bank changes.
            if j and cells[j - 1].units != cell.units:
                borders.append(f"M{x} {y}v{_CELL}")
            if i and (j >= len(above := grid.rows[i - 1][1]) or above[j].units != cell.units):
                borders.append(f"M{x} {y}h{step}")
    parts.append(f'</g><path d="{"".join(borders)}" stroke="#fff" fill="none" pointer-events="none"/>')
    if marks:
        parts.append(f'<g stroke="#c00" stroke-width="2" fill="none" pointer-events="none">{"".join(marks)}</g>')
    return "".join(parts), max([width, *(round(_LETTER * len(line)) for line in lines)]), top + _CELL * len(grid.rows)
