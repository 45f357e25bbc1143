"""What the kernel is compiled for: the tile that was chosen, and the buffers that follow from it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from gluonlite import language as gl


class Tile(NamedTuple):
    """The accumulator of one CTA, whose `rows` are a multiple of 64 and whose `columns` are a multiple of 8.

    Its rows are rows of the product, unless it is `swapped`. Then the kernel computes the transpose, `b.T @ a.T`, so
    that the tensor cores' fine dimension fits M. The two CTAs of a `cluster` have different rows of the accumulator,
    and share the loads for its columns. `resident` CTAs run on a multiprocessor at once.
    """

    rows: int
    columns: int
    swapped: bool = False
    cluster: int = 1
    resident: int = 1

    @property
    def height(self) -> int:
        """How much of M one program covers."""
        return self.columns if self.swapped else self.rows * self.cluster

    @property
    def width(self) -> int:
        """How much of N one program covers."""
        return self.rows * self.cluster if self.swapped else self.columns

    @property
    def warps(self) -> int:
        """The number of warps that multiply."""
        return min(self.rows // 16, 8)

    @property
    def registers(self) -> int:
        """The registers that each thread may start with, counting the producer's warpgroup."""
        return min(65536 // (32 * (self.warps + 4) * self.resident), 255) // 8 * 8


@dataclass(frozen=True)
class TileConfig:
    """The constants of one compiled kernel. The first five are those of its `Tile`."""

    height: int
    width: int
    swapped: bool
    cluster: int
    warps: int
    depth: int
    """The elements of K in one step."""
    stages: int
    panel: tuple[int, int]
    """The shape, in the result, of the part of a CTA's tile that is stored at one time."""
    panels: int
    overlap: bool
    """Whether a finished tile is stored during the first steps of the next piece, one panel in each."""

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of a program's accumulator."""
        return (self.width, self.height) if self.swapped else (self.height, self.width)

    def accumulator_layout(self, instruction_columns: int, operand_bits: int) -> Any:
        instruction = [16, instruction_columns, 256 // operand_bits]
        return gl.NVMMADistributedLayout([3, 0], [self.warps, 1], instruction, [[1, 0]] * (self.cluster - 1))
