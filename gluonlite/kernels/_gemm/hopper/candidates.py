"""The tiles that can serve a product, and the kernel that each of them makes."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Literal, NamedTuple

from gluonlite import cdiv
from gluonlite.kernels._gemm.hopper.config import Tile, TileConfig
from gluonlite.kernels._gemm.int4_format import BLOCK_DEPTH, BLOCK_ROWS, PADDED_DEPTH

_SWIZZLE_BYTES = 128
"""This is the length of a row in the widest swizzle."""
_MOST_STAGES = 8
_BARRIER_BYTES = 512
_SYSTEM_BYTES = 1024
"""The hardware keeps this much shared memory for each CTA on a multiprocessor."""
_EPILOGUE_BYTES = 2048
"""An epilogue gets at least this much shared memory for its reductions."""
_TILE_REGISTERS = {1: 192, 2: 48}
"""A thread can keep this many registers for tiles, by the number of CTAs on a multiprocessor."""

_DENSE = [
    *[
        Tile(rows, columns, swapped, cluster)
        for rows, swapped, cluster in itertools.product((64, 128), (False, True), (1, 2))
        for columns in range(64, 257, 16)
    ],
    *[Tile(256, columns, True, cluster) for columns in range(80, 161, 16) for cluster in (1, 2)],
    # A swapped tile's columns are rows of the product, of which there may be few, and which TMA stores in any number.
    *[Tile(64, columns, True) for columns in range(8, 57, 8)],
    *[Tile(64, columns, True, cluster=2) for columns in (32, 48)],
    *[Tile(128, columns, True) for columns in (8, 16, 32, 48, *range(72, 201, 16))],
]
_FOUR_BIT = [
    *[Tile(BLOCK_ROWS, columns, True) for columns in (8, 16, 32, 64, 96, 128, 160, 192, 256)],
    *[Tile(BLOCK_ROWS, columns, True, resident=2) for columns in (8, 16, 32, 64)],
]


class Workload(NamedTuple):
    """All that the choice of a tile depends on."""

    M: int
    N: int
    K: int
    batch: int = 1
    format: Literal["16-bit", "fast fp8", "fp8", "block-scaled", "four-bit"] = "16-bit"
    out_bytes: int = 2
    along_k: tuple[bool, bool] = (True, True)
    """Whether K is the contiguous dimension of `a`, and of `b`."""
    alignments: tuple[int, int] = (128, 128)
    """The greatest power of two, from 16 to 128 bytes, on which all the rows of `a`, and of `b`, start."""
    narrowing: int = 0
    """This is `Finish.narrowing`, or 0 if there is no epilogue."""
    groups: int = 0
    """The number of groups of rows in a grouped product."""
    ragged_depth: bool = False
    """Whether each matrix of the batch sums its own part of K."""
    may_copy: bool = False
    """Whether kernels that copy an operand or the result may be needed as well."""
    multiprocessors: int = 132
    shared_bytes: int = 232448

    @property
    def a_bytes(self) -> int:
        """The size of an element of `a`."""
        return 2 if self.format in ("16-bit", "four-bit") else 1

    @property
    def b_bytes(self) -> float:
        """The size of an element of `b`."""
        return 0.5 if self.format == "four-bit" else self.a_bytes

    @property
    def adds_each_step(self) -> bool:
        """Whether the sum of each step along K is made apart, and then added into float32."""
        return self.format in ("fp8", "block-scaled")


def _working_registers(tile: Tile, work: Workload) -> int:
    """The registers of a thread that hold the accumulator, and one step's own sum or unpacked weights."""
    total = tile.rows * tile.columns // (32 * tile.warps)
    if work.adds_each_step:
        return total + (total // 2 if tile.columns == 256 else total)
    return total + 32 * (work.format == "four-bit")


def _suits(tile: Tile, work: Workload) -> bool:
    if _working_registers(tile, work) > _TILE_REGISTERS[1] or (work.groups and tile.cluster > 1):
        return False
    if work.format == "block-scaled" and (tile.swapped or tile.columns not in (64, 128, 256)):
        return False
    if work.narrowing and tile.swapped and (tile.columns not in (8, 16, 32) or tile.cluster > 1):
        return False  # An epilogue gets a swapped tile through shared memory, which only has room for small ones.
    if work.narrowing == 2 and not tile.swapped and tile.columns % 32:
        return False  # Half of its row would not divide into panels of 32 bytes, which is the narrowest swizzle.
    # An operand that is contiguous across K comes in whole rows of the widest swizzle.
    return work.along_k[not tile.swapped] or tile.columns % 64 == 0


@functools.lru_cache(maxsize=256)
def tiles_for(work: Workload) -> tuple[Tile, ...]:
    """Every tile that gives the right result. They do not depend on M."""
    return tuple(_FOUR_BIT if work.format == "four-bit" else (tile for tile in _DENSE if _suits(tile, work)))


def _step(tile: Tile, work: Workload) -> tuple[int, int]:
    """The elements of K in one step, and the bytes of the stage that holds them.

    A narrow tile takes longer steps. Its time goes to loads, and memory serves longer runs of a row better.
    """
    if work.format == "four-bit":
        depth = PADDED_DEPTH if tile.columns <= 32 else 2 * BLOCK_DEPTH if tile.columns <= 192 else BLOCK_DEPTH
        return depth, depth * (2 * tile.columns + tile.rows // 2 + tile.rows // 16)
    row_bytes = _SWIZZLE_BYTES * (2 if tile.swapped and tile.rows + tile.columns <= 160 and tile.columns <= 64 else 1)
    scale_bytes = 4 * (tile.rows + 4) if work.format == "block-scaled" else 0
    return row_bytes // work.a_bytes, (tile.rows + tile.columns) * row_bytes + scale_bytes


def configure(tile: Tile, work: Workload) -> TileConfig:
    """The kernel for a tile, with as many stages as shared memory holds. It does not depend on M."""
    (depth, stage_bytes), narrowing = _step(tile, work), work.narrowing or 1
    free_bytes = (work.shared_bytes + _SYSTEM_BYTES) // tile.resident - _SYSTEM_BYTES - _BARRIER_BYTES
    if work.narrowing:
        free_bytes -= _EPILOGUE_BYTES + 4 * tile.rows * tile.columns * tile.swapped
    rows, columns = (tile.rows // narrowing, tile.columns) if tile.swapped else (tile.rows, tile.columns // narrowing)

    def count_stages(panel_columns: int) -> int:
        return min((free_bytes - 2 * rows * panel_columns * work.out_bytes) // stage_bytes, _MOST_STAGES)

    # A swapped tile's panels are whole rows of the result. So they can be narrower, if that makes room for a stage.
    widths = [
        math.gcd(columns, _SWIZZLE_BYTES // work.out_bytes >> halvings) for halvings in range(1 + 2 * tile.swapped)
    ]
    panel_columns = max(widths, key=lambda width: min(count_stages(width), 5))
    panels = columns // panel_columns

    waiting_registers = rows * columns * work.out_bytes // (4 * 32 * tile.warps)
    has_registers = _working_registers(tile, work) + waiting_registers <= _TILE_REGISTERS[tile.resident]
    overlap = has_registers and cdiv(work.K, depth) >= panels and not work.ragged_depth
    panel = (panel_columns, rows) if tile.swapped else (rows, panel_columns)
    buffers = depth, count_stages(panel_columns), panel, panels, overlap
    return TileConfig(tile.height, tile.width, tile.swapped, tile.cluster, tile.warps, *buffers)
