"""Draws grids as text."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from gluonlite.layouts import gf2
from gluonlite.layouts.linear import LinearLayout
from gluonlite.layouts.views.grids import Grid, check_size

if TYPE_CHECKING:
    from rich.text import Text

_LETTERS = {"register": "r", "lane": "L", "warp": "W", "block": "B"}


def _pieces(grid: Grid) -> Iterator[tuple[str, str]]:
    """The text, in runs of one background colour."""
    margin = max(len(name) for name, _ in grid.rows)
    width = max(len(grid.columns[-1]), *(len(cell.label) for _, cells in grid.rows for cell in cells))
    yield f"{grid.legend}\n{'':{margin}}" + "".join(f"  {name:>{width}}" for name in grid.columns), ""
    for name, cells in grid.rows:
        yield f"\n{name:>{margin}}", ""
        for cell in cells:
            yield f"  {cell.label:>{width}}", cell.colour


def plain(grid: Grid) -> str:
    """A grid without colour."""
    return "".join(piece for piece, _ in _pieces(grid))


def coloured(grids: Sequence[Grid]) -> Text:
    """The same text, for `rich` to print."""
    from rich.text import Text

    texts = (Text.assemble(*((piece, colour and f"black on {colour}") for piece, colour in _pieces(g))) for g in grids)
    return Text("\n\n", no_wrap=True, overflow="ignore").join(texts)


def first_positions(linear: LinearLayout) -> str:
    """`LinearLayout.grid`."""
    check_size(math.prod(linear.shape))
    labels = []
    for number in range(1 << linear.bits):
        bits = gf2.solve(linear.columns(), number)
        position = reversed(linear.position(bits or 0).items())
        label = ".".join(f"{_LETTERS.get(name, name)}{value}" for name, value in position if linear.columns(name))
        labels.append(label if label and bits is not None else "-")
    width, row = max(map(len, labels)), linear.shape[-1] if linear.shape else 1
    lines = ("  ".join(label.ljust(width) for label in labels[i : i + row]) for i in range(0, len(labels), row))
    return "\n".join(line.rstrip() for line in lines)
