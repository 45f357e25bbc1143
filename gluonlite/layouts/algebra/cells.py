"""Says where each element of a tile lies in Blackwell's tensor memory.

A CTA has 128 rows of 512 *cells*, each of 32 bits. NVIDIA calls the rows lanes, and the cells at one place in all rows
a column. A *position* is a row and a byte along it, in one number that is four times the hardware's address.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gluonlite.layouts.algebra import gf2
from gluonlite.layouts.algebra.linear import LinearLayout
from gluonlite.layouts.arguments import Shape, log2

ROWS, COLUMNS, CELL_BYTES = 128, 512, 4
ROW = CELL_BYTES << 16
"""The positions of neighbouring rows differ by this much."""


@dataclass(frozen=True)
class Cells:
    """Takes an element's coordinate to its position, by XOR of a step for each set bit.

    With two float16 to a cell, element (3, 5) is in row 3, in the upper half of column 2.

    >>> linear = LinearLayout(row=[[1, 0], [2, 0]], col=[[0, 1], [0, 2], [0, 4]])
    >>> divmod(Cells.of(linear, element_bytes=2).position((3, 5)), ROW)
    (3, 10)
    """

    steps: tuple[tuple[int, ...], ...]
    """Each dimension has a step for each bit of its index. A bit that only chooses the CTA has 0."""
    element_bytes: int
    copies: int
    """Rows that differ only in these bits hold copies, all of which must be filled."""
    block_bases: tuple[Shape, ...]

    @classmethod
    def of(cls, linear: LinearLayout, element_bytes: int, copies: int = 0) -> Cells:
        """Inverts a layout whose input `col` counts elements along a row."""
        steps = {
            tuple(basis): unit << bit
            for name, unit in (("row", ROW), ("col", element_bytes))
            for bit, basis in enumerate(linear.bases[name])
        }
        by_dim = tuple(
            tuple(steps.get(_along(dim, index), 0) for index in gf2.units(log2(extent)))
            for dim, extent in enumerate(linear.shape)
        )
        return cls(by_dim, element_bytes, copies, tuple(map(tuple, linear.bases.get("block", ()))))

    def position(self, coordinate: Sequence[int]) -> int:
        """Returns where an element lies, in the CTAs that hold it."""
        return gf2.apply(self.steps[0], coordinate[0]) ^ gf2.apply(self.steps[1], coordinate[1])

    def bases(self, shape: Sequence[int]) -> dict[int, Shape]:
        """Returns the element at each step that the tile's corner of this shape takes, in the order of the steps."""
        found = {
            step: _along(dim, 1 << bit)
            for dim, extent in enumerate(shape)
            for bit, step in enumerate(self.steps[dim][: log2(extent)])
            if step
        }
        return dict(sorted(found.items()))

    def columns(self, shape: Sequence[int]) -> int:
        """Returns how many columns a tile of this shape takes."""
        last = sum(max(step % ROW for step in gf2.combinations(own)[:extent]) for own, extent in zip(self.steps, shape))
        return last // CELL_BYTES + 1

    def splits_as(self, block_bases: Sequence[Sequence[int]]) -> bool:
        """Says whether these bases give each CTA the piece that it holds. A CTA that the layout omits has a copy."""
        omitted = [(0, 0)] * (len(block_bases) - len(self.block_bases))
        return [*self.block_bases, *omitted] == list(map(tuple, block_bases))


def _along(dim: int, index: int) -> Shape:
    return (0, index) if dim else (index, 0)
