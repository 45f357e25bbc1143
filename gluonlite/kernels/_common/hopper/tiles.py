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
def _block(rank: int, tile: tuple[int, int], size: int, split: tuple[int, int], cluster: int) -> tuple[Any, Any, Any]:
    def layout(rank: int) -> Any:
        blocks = [[*[0] * (rank - 2), *split]] * (cluster - 1)
        return gl.NVMMASharedLayout(math.gcd(128, tile[1] * size), 8 * size, rank, cga_layout=blocks)

    extents = (extent * (cluster if is_split else 1) for extent, is_split in zip(tile, split))
    return (*[1] * (rank - 2), *extents), layout(rank), layout(2)


def describe(view: ArrayView, tile: tuple[int, ...], split: tuple[int, ...], cluster: int) -> tuple[Any, Any]:
    """A descriptor that moves one matrix `tile` for each block, and the layout of a buffer for it.

    The blocks of a cluster of two lie side by side along the dimension where `split` is 1, or else share the tile.
    """
    block, layout, buffer_layout = _block(len(view.shape), tile, view.dtype.itemsize, split, cluster)
    return TensorDescriptor.from_tensor(view, block, layout), buffer_layout
