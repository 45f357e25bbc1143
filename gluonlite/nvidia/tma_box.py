"""Cuts the block of a tensor descriptor into the boxes that single TMA instructions move."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gluonlite import layouts
from gluonlite.core.dtypes import dtype
from gluonlite.core.errors import LayoutError
from gluonlite.nvidia.swizzle import SWIZZLES, lies_as

_MAX_EXTENT = 256  # of a box, by cuTensorMapEncodeTiled
_LINE_BYTES = 128
_MAX_PIXELS = 1024  # of a box, by cuTensorMapEncodeIm2col


class Box(NamedTuple):
    shape: tuple[int, ...]
    swizzle_bytes: int
    share: tuple[int, ...]
    """This is the part of the descriptor's tile that one CTA of a cluster holds."""
    is_padded: bool = False
    """This says whether TMA leaves 8 bytes free after each 8 of fp4. The map then counts rows in fp4 values."""

    def for_map(self, extents: Sequence[int]) -> tuple[int, ...]:
        """Returns the extents of an array or of a box as a tensor map has them, with the innermost first."""
        return extents[-1] << self.is_padded, *reversed(extents[:-1])

    def origins(self) -> Iterator[tuple[int, ...]]:
        return itertools.product(*(range(0, whole, step) for whole, step in zip(self.share, self.shape)))

    def fits(self, byte_at: Callable[[Sequence[int]], int], element_bytes: int) -> bool:
        """Says whether a tile has every box as TMA writes it: row-major, swizzled, and from a multiple of 128 bytes."""
        strides = [math.prod(self.shape[dim + 1 :]) * element_bytes for dim in range(len(self.shape))]

        def formula(index: Sequence[int]) -> int:
            byte = sum(map(int.__mul__, index, strides))
            return byte + byte // 8 * 8 * self.is_padded

        return all(
            byte_at(origin) % 128 == 0 and lies_as(byte_at, origin, self.shape, formula, self.swizzle_bytes)
            for origin in self.origins()
        )


def box_for(block_shape: Sequence[int], element: dtype, layout: layouts.SharedLayout, im2col: bool = False) -> Box:
    """Returns the largest box that fills the layout.

    Blocks of a cluster that hold the same data get boxes to share out.
    """
    return _box_for(tuple(block_shape), element.itemsize, layout, im2col)


@functools.lru_cache(maxsize=1024)
def _box_for(shape: tuple[int, ...], size: int, layout: layouts.SharedLayout, im2col: bool) -> Box:
    if not 1 <= len(shape) <= 5:
        raise LayoutError(f"TMA cannot move a block of rank {len(shape)}", fix="use a rank from 1 to 5")
    if (
        shape[:-1] == (1,)
        and isinstance(layout, layouts.NVMMASharedLayout)
        and layout.swizzle_byte_width
        and not im2col
    ):
        # This is the block of a gather or a scatter, whose layout is that of a buffer of many such rows.
        many = _box_for((_MAX_EXTENT, shape[1]), size, layout, im2col)
        return Box((1, many.shape[1]), many.swizzle_bytes, (1, many.share[1]), many.is_padded)
    where, linear = layouts.placement(layout, shape, size), layout.to_linear(shape)
    blocks = linear.bases["block"]
    share = tuple(extent >> sum(basis[dim] > 0 for basis in blocks) for dim, extent in enumerate(shape))
    sharers = 1 << sum(not any(basis) for basis in blocks)
    if share[-1] * size % 16:
        raise LayoutError(
            "a row of a TMA block must be a multiple of 16 bytes",
            cause=f"the last extent is {share[-1]}, which is {share[-1] * size} bytes",
            fix=f"use a multiple of {16 // size}",
        )

    def byte_at(index: Sequence[int]) -> int:
        return where.byte_of(where.offset(linear.flatten(index)))

    largest = [extent if extent <= _MAX_EXTENT else math.gcd(extent, _MAX_EXTENT) for extent in share]
    if im2col:
        _check_pixels(shape, share)
        largest[0], sharers = shape[0], 1
    # Any swizzle fits the first line of its pattern, but a tile of one line may lie on any other.
    widths = SWIZZLES if where.size_bytes > _LINE_BYTES else [0]
    is_padded = isinstance(layout, layouts.NVMMASharedLayout) and layout.fp4_padded and layout.swizzle_byte_width > 0
    for width in [_LINE_BYTES] if is_padded else widths:
        for columns in [width // size >> is_padded] if width else [largest[-1], 16 // size]:
            box = Box((*largest[:-1], columns), width, share, is_padded)
            if share[-1] % columns == 0 and box.fits(byte_at, size):
                return _shared_out(box, sharers, byte_at, size)
    raise LayoutError(
        f"TMA cannot write a block of shape {list(shape)} in this layout",
        cause=f"it writes rows one after another, with a swizzle of 0, 32, 64 or 128 bytes; the layout is {layout!r}"
        + "\nit pads fp4 only in rows of 64 bytes, which the swizzle of 128 bytes then has" * is_padded,
        fix="use `NVMMASharedLayout.get_default_for(block_shape, dtype)`, and transpose with `.permute((1, 0))`",
    )


def _check_pixels(shape: tuple[int, ...], share: tuple[int, ...]) -> None:
    """Only the hardware follows a run of pixels round the corners of an image, so one box must take them all."""
    if len(shape) != 2 or shape[0] > _MAX_PIXELS or share[0] != shape[0]:
        raise LayoutError(
            f"im2col mode cannot load a block of shape {list(shape)} in this layout",
            cause=f"its block is [pixels, channels], with at most {_MAX_PIXELS} pixels, which each CTA holds all of",
            fix="use fewer pixels, and a cga_layout that splits only the channels",
        )


def _shared_out(box: Box, sharers: int, byte_at: Callable[[Sequence[int]], int], size: int) -> Box:
    """Halves the box along its slowest dimension until the sharers have equally many, where the layout allows."""
    while len(list(box.origins())) % sharers:
        dim = next((dim for dim, extent in enumerate(box.shape[:-1]) if extent > 1), None)
        if dim is None or box.shape[dim] % 2:
            break
        half = box._replace(shape=(*box.shape[:dim], box.shape[dim] // 2, *box.shape[dim + 1 :]))
        if not half.fits(byte_at, size):
            break
        box = half
    return box
