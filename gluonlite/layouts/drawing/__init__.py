"""Draws linear layouts as text, as SVG and as an HTML page. The named layouts build on this to show themselves."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from gluonlite.layouts.drawing import grids, page, svg, text

if TYPE_CHECKING:
    from rich.text import Text


@dataclass(frozen=True)
class View:
    """Shows one tile in one or more layouts. `print` it, `rich.print` it for colour, or let Jupyter show it."""

    _grids: tuple[grids.Grid, ...]
    _verdict: str = ""

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [self._verdict, *map(text.plain, self._grids)]))

    def __repr__(self) -> str:
        return str(self)

    def __rich__(self) -> Text:
        return text.coloured(self._grids, self._verdict)

    def svg(self) -> str:
        """Returns an SVG document."""
        return svg.document(self._grids, self._verdict)

    def html(self) -> str:
        """Returns a page in which pointing at an element lights its threads, its bank and its place in each layout."""
        return page.document(self._grids, self._verdict)

    def _repr_svg_(self) -> str:
        return self.svg()
