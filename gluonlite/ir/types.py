"""The types of tile IR values. A scalar's type is a signless `dtype`."""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

from gluonlite.core import dtypes
from gluonlite.core.dtypes import dtype, pointer_type
from gluonlite.layouts import CellLayout, DistributedLayout, Placement, SharedLayout, placement
from gluonlite.layouts.algebra.cells import CELL_BYTES, Cells
from gluonlite.layouts.algebra.spread import Spread
from gluonlite.layouts.named.tensor_memory import cells_of

_SIGNLESS = {
    dtypes.uint8: dtypes.int8,
    dtypes.uint16: dtypes.int16,
    dtypes.uint32: dtypes.int32,
    dtypes.uint64: dtypes.int64,
}


def signless(element: dtype) -> dtype:
    """Returns the IR's type for a language dtype: `uint8` and `int8` are both `int8`, and no pointer is const."""
    if isinstance(element, pointer_type):
        return pointer_type(signless(element.element_ty))
    return _SIGNLESS.get(element, element)


class _Shaped:
    element: dtype
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "element", signless(self.element))
        object.__setattr__(self, "shape", tuple(self.shape))

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __str__(self) -> str:
        return f"{self.element}{list(self.shape)}"


@dataclass(frozen=True)
class TensorType(_Shaped):
    """A tensor is a tile in the registers of a partition."""

    element: dtype
    shape: tuple[int, ...]
    layout: DistributedLayout


@dataclass(frozen=True)
class DescriptorType(_Shaped):
    """A descriptor is a TMA tensor map. `shape` and `layout` are those of the tile that one copy moves."""

    element: dtype
    shape: tuple[int, ...]
    layout: SharedLayout


@dataclass(frozen=True)
class BufferType(_Shaped, ABC):
    """This is the type of a view of shared memory or of tensor memory.

    `alloc_shape` is the shape before any slicing, and `shape` lines up with its last dimensions. The layout covers
    the last `layout.rank` of them, the *tile*. Dimensions before those count *stages*: whole tiles, one after another.
    """

    element: dtype
    shape: tuple[int, ...]
    layout: Any
    alloc_shape: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "alloc_shape", tuple(self.alloc_shape or self.shape))

    @property
    def tile_shape(self) -> tuple[int, ...]:
        return self.alloc_shape[-self.layout.rank :]

    @property
    def stage_rank(self) -> int:
        """Returns how many of the view's leading dimensions count stages."""
        return max(self.rank - self.layout.rank, 0)

    @property
    def is_whole(self) -> bool:
        """Says whether the view covers whole tiles."""
        return self.shape[self.stage_rank :] == self.tile_shape

    @property
    @abstractmethod
    def tile_bytes(self) -> int:
        """Returns the bytes that one CTA's part of a tile takes."""

    @property
    @abstractmethod
    def alignment(self) -> int:
        """Returns the number of bytes at a multiple of which a tile must start."""

    def stride_bytes(self, dim: int) -> int:
        """Returns the distance between neighbours along a dimension that counts stages."""
        padded = -(-self.tile_bytes // self.alignment) * self.alignment
        return padded * math.prod(self.alloc_shape[dim - self.rank + 1 : -self.layout.rank])

    @property
    def size_bytes(self) -> int:
        """Returns the bytes, in one CTA, of the tiles that the view lies in."""
        return self.shape[0] * self.stride_bytes(0) if self.stage_rank else self.tile_bytes


@dataclass(frozen=True)
class SharedType(BufferType):
    """This is the type of a view of shared memory."""

    layout: SharedLayout

    @property
    def placement(self) -> Placement:
        return placement(self.layout, self.tile_shape, self.element.itemsize)

    @functools.cached_property
    def spread(self) -> Spread:
        """Says which CTAs hold each element of the tile."""
        return Spread.of(self.layout.to_linear(self.tile_shape))

    @property
    def elements_per_cta(self) -> int:
        """Returns how many of the view's elements each CTA of a cluster holds."""
        return math.prod(self.shape) >> sum(map(bool, self.placement.block_columns))

    @property
    def tile_bytes(self) -> int:
        return self.placement.size_bytes

    @property
    def alignment(self) -> int:
        return self.placement.alignment


@dataclass(frozen=True)
class TensorMemoryType(BufferType):
    """This is the type of a view of tensor memory. An allocation has every row, so its bytes are those of one row."""

    layout: CellLayout

    @property
    def cells(self) -> Cells:
        return cells_of(self.layout, self.tile_shape, self.element.itemsize)

    @functools.cached_property
    def tile_bytes(self) -> int:
        return self.cells.columns(self.tile_shape) * CELL_BYTES

    @property
    def alignment(self) -> int:
        """A tile starts on a multiple of its own width, up to the 32 columns in which tensor memory is handed out."""
        return max(math.gcd(self.tile_bytes, 32 * CELL_BYTES), CELL_BYTES << bool(self.cells.copies))


Type = dtype | TensorType | BufferType | DescriptorType


def element_of(type: Type) -> dtype:
    return type if isinstance(type, dtype) else type.element


def pointee_bytes(type: Type) -> int:
    """Returns the size of what a pointer, or each of a tensor of them, points to."""
    pointer = element_of(type)
    assert isinstance(pointer, pointer_type)
    return pointer.element_ty.itemsize


def with_element(type: Any, element: dtype) -> Type:
    """Returns a scalar or tensor type like `type`, of other elements."""
    return signless(element) if isinstance(type, dtype) else replace(type, element=element)
