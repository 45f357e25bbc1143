"""Defines what all named layouts share."""

from __future__ import annotations

import dataclasses
import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

from gluonlite.core.errors import LayoutError
from gluonlite.layouts import arguments
from gluonlite.layouts.algebra import gf2
from gluonlite.layouts.algebra.banks import WORD_BYTES, banks_for
from gluonlite.layouts.algebra.linear import THREAD_INPUTS, LinearLayout, check_extents, check_view_size
from gluonlite.layouts.algebra.placement import Placement, place
from gluonlite.layouts.arguments import Items, Shape
from gluonlite.layouts.drawing import View, grids
from gluonlite.layouts.named.memo import Remembered
from gluonlite.layouts.named.tiling import cluster_split


class Layout(metaclass=Remembered):
    """A layout is a recipe that gives a `LinearLayout` for a shape. It is immutable, hashable and picklable.

    `==` compares recipes. To ask whether two recipes mean the same for a shape, use `same_distribution`. The lists of a
    `copy.deepcopy` may be edited in place, and are checked when a kernel uses it.
    """

    if TYPE_CHECKING:

        @property
        def rank(self) -> int: ...

        @property
        def cga_layout(self) -> Sequence[Sequence[int]]: ...

    def to_linear(self, shape: Sequence[int]) -> LinearLayout:
        """Returns the bases for a tile of this shape, with each extent rounded up to a power of two."""
        return _to_linear(self._settled(), arguments.extents(shape))

    def format_tensor_view(self, shape: Sequence[int]) -> str:
        """Returns a table with the `thread:register`, or the offset, of each element."""
        return str(view(self, shape))

    def format_hardware_view(self, shape: Sequence[int]) -> str:
        """Returns a table with the element in each register, or at each offset."""
        return str(view(self, shape, hardware=True))

    def _repr_svg_(self) -> str | None:
        try:
            return view(self).svg()
        except LayoutError:  # Too large to draw, or a placeholder: Jupyter then shows the `repr`.
            return None

    @abstractmethod
    def _linear(self, shape: Shape) -> LinearLayout:
        """Returns the bases for a shape of the right rank, whose extents are powers of two."""

    @abstractmethod
    def _pattern_shape(self) -> Shape:
        """Returns the shape of one repeat of the layout's pattern, which is what a view shows by default."""

    @abstractmethod
    def _grid(self, shape: Shape, element_bytes: int | None, banks: str, hardware: bool) -> grids.Grid:
        """Returns this layout's part of a `view`."""

    def _settled(self) -> Layout:
        """This layout; or, if it is a deep copy that may have been edited, a checked and immutable one."""
        is_draft = any(isinstance(field, arguments.Draft) for field in vars(self).values())
        return dataclasses.replace(cast(Any, self)) if is_draft else self

    def _set(self, **fields: Any) -> None:
        """Replaces constructor arguments by their checked forms."""
        self.__dict__.update(fields)


class DistributedLayout(Layout):
    """Says which register of which thread holds each element. Its inputs are register, lane, warp and block."""

    def _pattern_shape(self) -> Shape:
        # The pattern ends where a larger tile first needs more registers.
        shape = [1] * self.rank
        least = self.to_linear(shape).size("register")
        for dim in range(self.rank):
            while self.to_linear([*shape[:dim], 2 * shape[dim], *shape[dim + 1 :]]).size("register") == least:
                shape[dim] *= 2
        return tuple(shape)

    def _grid(self, shape: Shape, element_bytes: int | None, banks: str, hardware: bool) -> grids.Grid:
        return grids.of_registers(f"{self}, shape {list(shape)}", distributed_bases(self, shape), shape, hardware)


class SharedLayout(Layout):
    """Says where in shared memory each element lies. Its inputs are offset, counted in elements, and block."""

    def _alignment(self) -> int:
        return 16

    def _padding(self) -> Sequence[Sequence[int]]:
        return ()

    def _element_bytes(self) -> int:
        """Returns the size of element that a view assumes when it is told none."""
        return WORD_BYTES

    def _grid(self, shape: Shape, element_bytes: int | None, banks: str, hardware: bool) -> grids.Grid:
        size = self._element_bytes() if element_bytes is None else element_bytes
        title, tile = f"{self}, shape {list(shape)}", placement(self, shape, size)
        return grids.of_shared(title, self.to_linear(shape), shape, tile, size, banks, hardware)


@functools.lru_cache(maxsize=4096)
def _to_linear(layout: Layout, shape: Shape) -> LinearLayout:
    if layout.rank != len(shape):
        sliceable = isinstance(layout, DistributedLayout) and layout.rank > len(shape)
        raise LayoutError(
            f"a layout of rank {layout.rank} cannot hold a tile of rank {len(shape)}",
            cause=f"the shape is {list(shape)} and the layout is {layout}",
            fix=f"use a layout of rank {len(shape)}" + (", such as a SliceLayout of this one" if sliceable else ""),
        )
    return layout._linear(arguments.rounded(shape))


def distributed_bases(layout: Layout, shape: Sequence[int]) -> LinearLayout:
    """Returns `layout.to_linear(shape)`, for a register layout that can hold exactly this shape."""
    layout, shape = arguments.plain(layout), arguments.extents(shape)
    if not isinstance(layout, DistributedLayout):
        raise arguments.invalid("layout", layout, "a distributed layout, such as a BlockedLayout")
    linear = layout.to_linear(shape)
    if linear.shape != shape:
        check_extents(linear, shape, THREAD_INPUTS)
    return linear


def placement(layout: Layout, shape: Sequence[int], element_bytes: int) -> Placement:
    """Returns where the elements of one tile lie in shared memory.

    Two 64-column panels of 176 rows each take 176 rows, not 256:

    >>> from gluonlite.layouts import NVMMASharedLayout
    >>> tile = placement(NVMMASharedLayout(128, 16), [176, 128], 2)
    >>> tile.byte_of(tile.offset(64)) == 176 * 128, tile.size_bytes == 176 * 128 * 2
    (True, True)
    """
    layout = arguments.plain(layout)
    if not isinstance(layout, SharedLayout):
        raise arguments.invalid("layout", layout, "a shared layout, such as a SwizzledSharedLayout")
    return _placement(layout, arguments.extents(shape), arguments.element_size(element_bytes))


@functools.lru_cache(maxsize=4096)
def _placement(layout: SharedLayout, shape: Shape, element_bytes: int) -> Placement:
    padding = {pair[0]: pair[1] for pair in layout._padding()}
    return place(layout.to_linear(shape), shape, element_bytes, padding, layout._alignment())


def for_each_cta(piece: Callable[[Any, Shape], LinearLayout]) -> Callable[..., LinearLayout]:
    """Makes a `_linear` that lays out one block's piece serve the whole tile, which `cga_layout` splits."""

    def whole(layout: Layout, shape: Shape) -> LinearLayout:
        split = cluster_split(layout.cga_layout, shape)
        return piece(layout, tuple(extent // pieces for extent, pieces in zip(shape, split.shape))) * split

    return whole


def explicit(shape: Shape | None, **fields: Items[Items[int]]) -> LinearLayout:
    """Returns the layout of bases that a user wrote out, which must reach every element."""
    linear = LinearLayout(shape, **fields)
    if missing := gf2.extension(linear.columns(), gf2.units(linear.bits)):
        raise LayoutError(
            f"{', '.join(f'`{name}`' for name in fields)} do not reach every element of `shape` {list(linear.shape)}",
            cause=f"no XOR of the bases gives element {list(linear.unflatten(missing[0]))}",
            fix=f"add the basis {list(linear.unflatten(missing[0]))}, or put it in place of a repeated one",
        )
    return linear


def view(
    layout: Layout,
    shape: Sequence[int] | None = None,
    *others: Layout,
    element_bytes: int | None = None,
    banks: str | None = None,
    hardware: bool = False,
) -> View:
    """Returns a picture of a tile in `layout`, and in each of `others`.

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
    extents = layouts[0]._pattern_shape() if shape is None else arguments.extents(shape)
    banks = banks_for(banks, max(each.to_linear(extents).size("lane") for each in layouts))
    check_view_size(math.prod(extents))
    return View(tuple(each._grid(extents, element_bytes, banks, hardware) for each in layouts))
