"""Pictures of layouts: text, SVG and an HTML page."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gluonlite.layouts import arguments
from gluonlite.layouts.banks import banks_for
from gluonlite.layouts.base import Layout
from gluonlite.layouts.views import grids, page, svg, text

if TYPE_CHECKING:
    from rich.text import Text


@dataclass(frozen=True)
class View:
    """One tile in one or more layouts. `print` it, `rich.print` it for colour, or let Jupyter show it."""

    _grids: tuple[grids.Grid, ...]

    def __str__(self) -> str:
        return "\n\n".join(map(text.plain, self._grids))

    def __repr__(self) -> str:
        return str(self)

    def __rich__(self) -> Text:
        return text.coloured(self._grids)

    def svg(self) -> str:
        """An SVG document."""
        return svg.document(self._grids)

    def html(self) -> str:
        """A self-contained page. Pointing at an element lights its threads, its bank and its place in each layout."""
        return page.document(self._grids)

    def _repr_svg_(self) -> str:
        return self.svg()


def view(
    layout: Layout,
    shape: Sequence[int] | None = None,
    *others: Layout,
    element_bytes: int | None = None,
    banks: str | None = None,
    hardware: bool = False,
) -> View:
    """A picture of a tile in `layout`, and in each of `others`.

    Each element shows its `thread:register`, or its offset in shared memory. With `hardware`, each register or offset
    shows its element. `shape` defaults to one repeat of the layout's pattern. Shared layouts are coloured by bank, for
    elements of `element_bytes`: by default the layout's own size, or 4.

    >>> from gluonlite.layouts import SwizzledSharedLayout
    >>> view(SwizzledSharedLayout(2, 1, 4, [1, 0]), [4, 8])
    offset of each element
        0   1   2   3   4   5   6   7
    0   0   1   2   3   4   5   6   7
    1  10  11   8   9  14  15  12  13
    2  20  21  22  23  16  17  18  19
    3  30  31  28  29  26  27  24  25
    """
    layouts = [arguments.plain(each) for each in (layout, *others)]
    for each in layouts:
        if not isinstance(each, Layout):
            raise arguments.invalid("layout", each, "a layout, such as a BlockedLayout")
    extents = grids.pattern_shape(layouts[0]) if shape is None else arguments.extents(shape)
    banks = banks_for(banks, max(each.to_linear(extents).size("lane") for each in layouts))
    return View(tuple(grids.build(each, extents, element_bytes, banks, hardware=hardware) for each in layouts))
