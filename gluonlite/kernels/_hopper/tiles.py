"""Tiles in shared memory: how many fit, and how TMA fills them."""

from __future__ import annotations

import functools
import math
from typing import Any

from gluonlite import ArrayView
from gluonlite import language as gl
from gluonlite.nvidia.hopper import TensorDescriptor

_MOST_STAGES = 8
_BARRIER_BYTES = 256


def stages_that_fit(free_bytes: int, stage_bytes: int) -> int:
    return min((free_bytes - _BARRIER_BYTES) // stage_bytes, _MOST_STAGES)


@functools.cache
def _layout(rank: int, columns: int, element_bytes: int, split: tuple[int, int], cluster: int) -> Any:
    blocks = [[*[0] * (rank - 2), *split]] * (cluster - 1)
    return gl.NVMMASharedLayout(math.gcd(128, columns * element_bytes), 8 * element_bytes, rank, cga_layout=blocks)


def describe(view: ArrayView, tile: tuple[int, int], split: tuple[int, int], cluster: int) -> tuple[Any, Any]:
    """A descriptor that moves one matrix `tile` for each block, and the layout of a buffer for it.

    The blocks of a cluster of two lie side by side along the dimension where `split` is 1, or else share the tile.
    """
    rank, facts = len(view.shape), (tile[1], view.dtype.itemsize, split, cluster)
    block = [*[1] * (rank - 2), *(extent * (cluster if is_split else 1) for extent, is_split in zip(tile, split))]
    return TensorDescriptor.from_tensor(view, block, _layout(rank, *facts)), _layout(2, *facts)
