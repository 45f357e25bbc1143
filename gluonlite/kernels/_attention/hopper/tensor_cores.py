"""How the tiles of attention reach Hopper's tensor cores: their tensor maps, their buffers and their layouts."""

from __future__ import annotations

import functools
import math
from typing import Any

import gluonlite as gluon
from gluonlite import ArrayView
from gluonlite import language as gl
from gluonlite.language.nvidia import hopper
from gluonlite.nvidia.hopper import TensorDescriptor

ROWS = 64
"""The rows of every product that one warpgroup computes."""


@functools.cache
def tile_layout(width: int, rank: int = 2) -> Any:
    """Gives the shared layout of a tile of 16-bit elements."""
    return gl.NVMMASharedLayout(math.gcd(128, 2 * width), 16, rank)


@gluon.constexpr_function
def product_layout(width: int) -> Any:
    """Gives the layout of a warpgroup's product."""
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, width, 16])


@gluon.jit
def start_product(left: Any, right: Any) -> Any:
    """Starts `left @ right` in a new accumulator."""
    unused = gl.zeros([ROWS, right.shape[1]], gl.float32, product_layout(right.shape[1]))
    return hopper.warpgroup_mma(left, right, unused, use_acc=False, is_async=True)


@gluon.jit
def as_operand(tile: Any, WIDTH: gl.constexpr) -> Any:
    """Makes a rounded product the left operand of one that is `WIDTH` wide. No data moves."""
    return gl.convert_layout(tile, gl.DotOperandLayout(0, product_layout(WIDTH), 2), assert_trivial=True)


def describe_tiles(view: ArrayView, height: int, width: int, sliding: bool = False) -> TensorDescriptor:
    """Makes the descriptor for tiles of an array of [batch, heads, rows, dim]. Columns past `dim` read as zeros.

    A packed batch has one item. A `sliding` descriptor has an item that starts at each row instead, so a segment's
    first row serves as its batch coordinate. Negative rows then read as zeros, and not as the end of the segment
    before, whose values may be NaN. Nothing checks the other end, so the tiles must be laid out backwards from within
    the segment.
    """
    shape, strides = view.shape, view.strides
    if sliding:
        shape, strides = (shape[2], *shape[1:]), (strides[2], *strides[1:])
    return TensorDescriptor(view, shape, strides, (1, 1, height, width), tile_layout(width, 4))
