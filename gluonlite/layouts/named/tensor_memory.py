"""Defines the layouts of Blackwell's tensor memory (PTX ISA, "Data Path Layout Organization")."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gluonlite.core.errors import LayoutError
from gluonlite.layouts import arguments
from gluonlite.layouts.algebra import gf2
from gluonlite.layouts.algebra.cells import CELL_BYTES, ROWS, Cells
from gluonlite.layouts.algebra.linear import LinearLayout, check_extents
from gluonlite.layouts.arguments import Items, Shape, log2
from gluonlite.layouts.drawing import grids
from gluonlite.layouts.named.base import Layout, for_each_cta
from gluonlite.layouts.named.tiling import GrowingTile, checked_cluster, cluster_split, over_cluster


class CellLayout(Layout):
    """Says where in tensor memory each element lies. Its inputs are row, col and block.

    `row` is one of the 128 lanes of tensor memory, and `col` counts elements along it.
    """

    @property
    def rank(self) -> int:
        """This is the number of dimensions."""
        return 2

    @property
    def cta_split_num(self) -> Sequence[int] | None:
        """This says into how many pieces a cluster cuts each dimension, as Gluon 3.6 does."""
        return Items(over_cluster((1, 1), self.cga_layout)) if self.cga_layout else None

    def _element_bytes(self) -> int:
        """Returns the size of element that a view assumes when it is told none."""
        return 1

    @abstractmethod
    def _cells(self, shape: Shape, element_bytes: int) -> Cells:
        """Returns where elements of this size lie, or refuses them."""

    def _grid(self, shape: Shape, element_bytes: int | None, banks: str, hardware: bool) -> grids.Grid:
        size = self._element_bytes() if element_bytes is None else element_bytes
        return grids.of_cells(f"{self}, shape {list(shape)}", cells_of(self, shape, size), shape, hardware)


def _cluster(cga_layout: Any, cta_split_num: Any, is_paired: bool = False) -> Items[Items[int]]:
    """Returns the bases that either spelling gives. Gluon 3.6 has its counts where later versions have the bases.

    Counts say nothing of the order. As elsewhere in Gluon, the last dimension changes fastest, but a pair splits rows.
    """
    given = () if arguments.plain(cga_layout) is None else arguments.sequence("cga_layout", cga_layout)
    if arguments.plain(cta_split_num) is not None and given:
        raise arguments.invalid("cta_split_num", cta_split_num, "left out when `cga_layout` is given")
    if given and all(isinstance(arguments.plain(entry), int) for entry in given):
        cta_split_num = given
    if arguments.plain(cta_split_num) is None:
        return checked_cluster(given, 2)
    down, across = (gf2.units(log2(count)) for count in arguments.powers_of_two("cta_split_num", cta_split_num, 2))
    rows = [[step, 0] for step in down]
    return checked_cluster([*rows[:is_paired], *([0, step] for step in across), *rows[is_paired:]], 2)


@dataclass(frozen=True, init=False)
class TensorMemoryLayout(CellLayout):
    """This is the layout of an accumulator of `tcgen05_mma`, or of its operand A, in tensor memory.

    One instruction computes a `block`, of 64 or 128 rows in each CTA. Blocks follow one another along the columns of
    tensor memory, first down the tile and then across it. An element takes `col_stride` places of its own size, so
    float16 is packed with 1, as A must be, and has a cell to itself with 2, as an accumulator must.

    A block of 64 rows has 16 in each quarter of tensor memory, and leaves room there for a second block.

    >>> TensorMemoryLayout([64, 8], 1).to_linear([64, 16]).bases["row"]
    [[1, 0], [2, 0], [4, 0], [8, 0], [0, 8], [16, 0], [32, 0]]

    With `two_ctas`, a pair of CTAs computes each product, and the first basis of `cga_layout` must split the rows.
    With `fp4_padded`, each of the two fp4 values in a byte gets a byte of its own, as a product with fp8 needs.
    """

    block: Sequence[int]
    col_stride: int
    cga_layout: Sequence[Sequence[int]]
    two_ctas: bool
    fp4_padded: bool

    def __init__(
        self,
        block: Sequence[int],
        col_stride: int,
        cga_layout: Sequence[Any] | None = (),
        two_ctas: bool = False,
        fp4_padded: bool = False,
        *,
        cta_split_num: Sequence[int] | None = None,
    ) -> None:
        self._set(block=arguments.integers("block", block, 2, low=1))
        arguments.choice("block[0]", self.block[0], (ROWS // 2, ROWS))
        self._set(col_stride=arguments.choice("col_stride", col_stride, (1, 2, 4)))
        paired = arguments.flag("two_ctas", two_ctas)
        self._set(cga_layout=_cluster(cga_layout, cta_split_num, paired), two_ctas=paired)
        self._set(fp4_padded=arguments.flag("fp4_padded", fp4_padded))
        if self.fp4_padded and self.col_stride != 1:
            raise arguments.invalid("col_stride", self.col_stride, "1 with `fp4_padded`")

    def _element_bytes(self) -> int:
        return 1 if self.fp4_padded else CELL_BYTES // self.col_stride

    def _pattern_shape(self) -> Shape:
        return over_cluster(self.block, self.cga_layout)

    @for_each_cta
    def _linear(self, shape: Shape) -> LinearLayout:
        rows, columns = self.block[0], min(1 << log2(self.block[1]), shape[1])
        if shape[0] < rows:
            raise LayoutError(
                f"a CTA has {shape[0]} rows of the tile, but `block` has {rows}",
                cause=f"the layout is {self}",
                fix="make `block` the part that one CTA has, with 64 or 128 rows",
            )
        tile = GrowingTile(2, ["row", "col"]).grow("row", 0, rows).grow("col", 1, self.col_stride, copies=True)
        if rows < ROWS and self.two_ctas:  # The right half of a block lies below the left.
            tile.grow("col", 1, max(columns // 2, 1)).grow("row", 1, 2, copies=columns == 1)
        elif rows < ROWS:  # The next block, down the tile or else across it, starts 16 rows further on.
            tile.grow("col", 1, columns).grow("row", 0 if shape[0] > rows else 1, 2)
            tile.bases["row"].insert(4, tile.bases["row"].pop())
        else:
            tile.grow("col", 1, columns)
        return tile.cover("col", shape, [0, 1]).fit(shape)

    def _cells(self, shape: Shape, element_bytes: int) -> Cells:
        if element_bytes * self.col_stride > (1 if self.fp4_padded else CELL_BYTES):
            raise LayoutError(
                f"{self} cannot hold elements of {element_bytes} bytes",
                cause="a cell of tensor memory has 4 bytes, and `fp4_padded` is for single bytes",
                fix="use elements of at most 4 bytes, and a `col_stride` of at most 4 divided by their size",
            )
        linear, (rows, columns) = self.to_linear(shape), self.block
        width = shape[1] // cluster_split(self.cga_layout, linear.shape).shape[1]
        if (columns.bit_count() > 1 and width > columns) or (self.two_ctas and rows < ROWS and width.bit_count() > 1):
            raise LayoutError(
                f"{self} cannot hold a tile that is {width} wide",
                cause="a block must be a power of two wide if the tile is wider, or if a pair folds its 64 rows",
                fix="use a power of two",
            )
        return Cells.of(linear, element_bytes << self.fp4_padded)


@dataclass(frozen=True, init=False)
class TensorMemoryScalesLayout(CellLayout):
    """This is the layout of the scales of `tcgen05_mma_scaled`: a row of bytes for each row of A or column of B.

    Four scales of a row share a cell, and each further 32 rows take the next column. Every quarter of tensor memory has
    a copy of the whole.

    >>> TensorMemoryScalesLayout().to_linear([128, 8]).bases["col"]
    [[0, 1], [0, 2], [32, 0], [64, 0], [0, 4]]
    """

    cga_layout: Sequence[Sequence[int]]

    def __init__(self, cga_layout: Sequence[Any] | None = (), *, cta_split_num: Sequence[int] | None = None) -> None:
        self._set(cga_layout=_cluster(cga_layout, cta_split_num, is_paired=True))

    def _pattern_shape(self) -> Shape:
        return over_cluster((ROWS, CELL_BYTES), self.cga_layout)

    @for_each_cta
    def _linear(self, shape: Shape) -> LinearLayout:
        tile = GrowingTile(2, ["row", "col"]).grow("row", 0, 32).grow("row", 0, 4, copies=True)
        return tile.grow("col", 1, CELL_BYTES).grow("col", 0, 2).cover("col", shape, [0, 1]).fit(shape)

    def _cells(self, shape: Shape, element_bytes: int) -> Cells:
        if element_bytes != 1:
            raise LayoutError(f"a scale has one byte, not {element_bytes}", fix="use uint8 or float8e4nv")
        return Cells.of(self.to_linear(shape), 1, copies=32 | 64)


def cells_of(layout: Layout, shape: Sequence[int], element_bytes: int) -> Cells:
    """Returns where the elements of one tile lie in tensor memory."""
    layout = arguments.plain(layout)
    if not isinstance(layout, CellLayout):
        raise arguments.invalid("layout", layout, "a TensorMemoryLayout or a TensorMemoryScalesLayout")
    return _cells_of(layout, arguments.extents(shape), arguments.element_size(element_bytes))


@functools.lru_cache(maxsize=4096)
def _cells_of(layout: CellLayout, shape: Shape, element_bytes: int) -> Cells:
    check_extents(layout.to_linear(shape), shape, ["row", "block"])
    return layout._cells(shape, element_bytes)
