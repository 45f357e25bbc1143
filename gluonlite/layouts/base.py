"""What all named layouts share."""

from __future__ import annotations

import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

from gluonlite.core.errors import LayoutError
from gluonlite.layouts import arguments, gf2
from gluonlite.layouts.arguments import Items, Shape
from gluonlite.layouts.linear import LinearLayout
from gluonlite.layouts.memo import Remembered
from gluonlite.layouts.tiling import cluster_split


class Layout(metaclass=Remembered):
    """A recipe that gives a `LinearLayout` for a shape. Layouts are immutable, hashable and picklable.

    `==` compares recipes. To ask whether two recipes mean the same for a shape, use `same_distribution`. The lists of a
    `copy.deepcopy` may be edited in place, and are checked when a kernel uses it.
    """

    if TYPE_CHECKING:

        @property
        def rank(self) -> int: ...

        @property
        def cga_layout(self) -> Sequence[Sequence[int]]: ...

    def to_linear(self, shape: Sequence[int]) -> LinearLayout:
        """The bases for a tile of this shape, with each extent rounded up to a power of two."""
        return _to_linear(self._settled(), arguments.extents(shape))

    def format_tensor_view(self, shape: Sequence[int]) -> str:
        """A table with the `thread:register`, or the offset, of each element."""
        from gluonlite.layouts.views import view

        return str(view(self, shape))

    def format_hardware_view(self, shape: Sequence[int]) -> str:
        """A table with the element in each register, or at each offset."""
        from gluonlite.layouts.views import view

        return str(view(self, shape, hardware=True))

    def _repr_svg_(self) -> str | None:
        from gluonlite.layouts.views import view

        try:
            return view(self).svg()
        except LayoutError:  # Too large to draw, or a placeholder: Jupyter then shows the `repr`.
            return None

    @abstractmethod
    def _linear(self, shape: Shape) -> LinearLayout:
        """The bases for a shape of the right rank, whose extents are powers of two."""

    def _settled(self) -> Layout:
        """This layout; or, if it is a deep copy that may have been edited, a checked and immutable one."""
        is_draft = any(isinstance(field, arguments.Draft) for field in vars(self).values())
        return dataclasses.replace(cast(Any, self)) if is_draft else self

    def _set(self, **fields: Any) -> None:
        """Replaces constructor arguments by their checked forms."""
        self.__dict__.update(fields)


class DistributedLayout(Layout):
    """Says which register of which thread holds each element. Its inputs are register, lane, warp and block."""


class SharedLayout(Layout):
    """Says where in shared memory each element lies. Its inputs are offset, counted in elements, and block."""

    def _alignment(self) -> int:
        return 16

    def _padding(self) -> Sequence[Sequence[int]]:
        return ()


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


def per_block(piece: Callable[[Any, Shape], LinearLayout]) -> Callable[..., LinearLayout]:
    """Makes a `_linear` that lays out one block's piece serve the whole tile, which `cga_layout` splits."""

    def whole(layout: Layout, shape: Shape) -> LinearLayout:
        split = cluster_split(layout.cga_layout, shape)
        return piece(layout, tuple(extent // pieces for extent, pieces in zip(shape, split.shape))) * split

    return whole


def explicit(shape: Shape | None, **fields: Items[Items[int]]) -> LinearLayout:
    """The layout of bases that a user wrote out, which must reach every element. Inputs are named as the fields."""
    linear = LinearLayout(shape, **fields)
    if missing := gf2.extension(linear.columns(), gf2.units(linear.bits)):
        raise LayoutError(
            f"{', '.join(f'`{name}`' for name in fields)} do not reach every element of `shape` {list(linear.shape)}",
            cause=f"no XOR of the bases gives element {list(linear.unflatten(missing[0]))}",
            fix=f"add the basis {list(linear.unflatten(missing[0]))}, or put it in place of a repeated one",
        )
    return linear
