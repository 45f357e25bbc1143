"""Draws grids as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from gluonlite.layouts.drawing.grids import Grid

if TYPE_CHECKING:
    from rich.text import Text


def _pieces(grid: Grid) -> Iterator[tuple[str, str]]:
    """Yields the text, in runs of one background colour."""
    grid = grid.with_cells(lambda cell: replace(cell, label="*" * cell.is_marked + cell.label))
    margin = max(len(name) for name, _ in grid.rows)
    width = max(len(grid.columns[-1]), *(len(cell.label) for _, cells in grid.rows for cell in cells))
    yield f"{grid.legend}\n{'':{margin}}" + "".join(f"  {name:>{width}}" for name in grid.columns), ""
    for name, cells in grid.rows:
        yield f"\n{name:>{margin}}", ""
        for cell in cells:
            yield f"  {cell.label:>{width}}", cell.colour


def plain(grid: Grid) -> str:
    """Returns a grid without colour."""
    return "".join(piece for piece, _ in _pieces(grid))


def coloured(grids: Sequence[Grid], verdict: str) -> Text:
    """Returns the same text, for `rich` to print."""
    from rich.text import Text

    texts = (Text.assemble(*((piece, colour and f"black on {colour}") for piece, colour in _pieces(g))) for g in grids)
    return Text("\n\n", no_wrap=True, overflow="ignore").join([*[Text(verdict)] * bool(verdict), *texts])
