"""Triton's tensor descriptors, which move tiles between an array and registers on any target.

They are block pointers that check every bound, so they use ordinary loads and stores. The descriptors that drive
Hopper's TMA are in `nvidia/hopper/tma.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gluonlite.core import dtypes
from gluonlite.core.dtypes import base_type, int64
from gluonlite.core.errors import CompilationError
from gluonlite.core.function import base_value
from gluonlite.language import _atomics, _constexpr, _memory, _types
from gluonlite.language._block_pointer import block_pointer, make_block_ptr
from gluonlite.language._builtin import builtin, describe, instance, named, one_of
from gluonlite.language._shapes import arange
from gluonlite.language._tensor import integer, shape_of, tensor, to_tensor


@dataclass(frozen=True)
class tensor_descriptor_type(base_type):
    """This is the type of a `gl.tensor_descriptor`."""

    block_type: _types.block_type
    shape_type: Any
    strides_type: Any


class tensor_descriptor(base_value):
    """Describes an array in global memory, with its `shape` and `strides`, and the tile of it that each access moves.

    What lies outside `shape` reads as the padding, and is not written.
    """

    def __init__(self, base: tensor, shape: Any, strides: Any, block_shape: Any, padding: str) -> None:
        self._base, self._padding = base, padding
        self.shape, self.strides = _constexpr.tuple(map(to_tensor, shape)), _constexpr.tuple(strides)
        self.block_shape = _types.extents(block_shape)

    def __repr__(self) -> str:
        return f"descriptor of {self.block_type}"

    @property
    def dtype(self) -> dtypes.dtype:
        """This is the type of the elements."""
        return self._base.type.element_ty

    @property
    def block_type(self) -> _types.block_type:
        """This is the type of a tile."""
        return _types.block_type(self.dtype, self.block_shape)

    @property
    def type(self) -> tensor_descriptor_type:
        """This is the descriptor's type."""
        return tensor_descriptor_type(self.block_type, self.shape.type, self.strides.type)

    def _window(self, offsets: Any) -> block_pointer:
        return block_pointer(self._base, self.shape, self.strides, offsets, self.block_shape, None)

    def _places_for(self, offsets: Any, value: Any) -> tuple[tensor, Any]:
        """Returns the pointers and the mask with which to write `value` to the tile at `offsets`."""
        if shape_of(to_tensor(value)) != self.block_shape:
            raise CompilationError(
                f"cannot write {describe(value)} through a {self}", fix="reshape it to the descriptor's `block_shape`"
            )
        return self._window(offsets)._for_store(value, None, list(range(len(self.shape))))

    def _rows(self, rows: Any, column: Any) -> tuple[tensor, tensor]:
        """Returns the pointers and the mask of a tile's width of each of these rows."""
        if len(self.block_shape) != 2 or self.block_shape[0] != 1 or len(shape_of(to_tensor(rows))) != 1:
            raise CompilationError(
                f"cannot pick the rows {describe(rows)} with a {self}",
                fix="use a `block_shape` of [1, width], and a tensor of rank 1 for the rows",
            )
        row = integer(rows, int64, "a row")[:, None]
        column = (arange(0, self.block_shape[1]) + integer(column, int64, "the column"))[None, :]
        inside = (row >= 0) & (row < self.shape[0]) & (column >= 0) & (column < self.shape[1])
        return self._base + row * self.strides[0] + column * self.strides[1], inside

    @builtin
    def load(self, offsets: Sequence[Any]) -> tensor:
        """Reads the tile that starts at `offsets`."""
        dims = list(range(len(self.shape)))
        return _memory.load(self._window(offsets), boundary_check=dims, padding_option=self._padding)

    @builtin
    def store(self, offsets: Sequence[Any], value: Any) -> None:
        """Writes `value` to the tile that starts at `offsets`."""
        pointers, inside = self._places_for(offsets, value)
        _memory.store(pointers, value, inside)

    @builtin
    def gather(self, x_offsets: Any, y_offset: Any) -> tensor:
        """Reads a tile's width of each of the rows `x_offsets`, from the column `y_offset` on."""
        return _memory.load(*self._rows(x_offsets, y_offset), float("nan") if self._padding == "nan" else 0)

    @builtin
    def scatter(self, value: Any, x_offsets: Any, y_offset: Any) -> None:
        """Writes the rows of `value` to the places from which `gather` would read them."""
        pointers, inside = self._rows(x_offsets, y_offset)
        _memory.store(pointers, value, inside)


def _atomic_method(kind: str) -> Callable[..., None]:
    def function(self: tensor_descriptor, offsets: Sequence[Any], value: Any) -> None:
        pointers, inside = self._places_for(offsets, value)
        getattr(_atomics, f"atomic_{kind}")(pointers, value, inside, sem="relaxed")

    return named(function, f"atomic_{kind}", f"Combines `value` atomically with the tile at `offsets`, by {kind}.")


for _kind in ("add", "min", "max", "and", "or", "xor"):
    setattr(tensor_descriptor, f"atomic_{_kind}", _atomic_method(_kind))


@builtin
def make_tensor_descriptor(
    base: tensor, shape: Any, strides: Any, block_shape: Sequence[int], padding_option: str = "zero"
) -> tensor_descriptor:
    """Describes the array at `base`. Strides count elements. Loads outside `shape` give zero, or `"nan"`."""
    rank = len(_types.checked_shape(block_shape))
    checked = make_block_ptr(base, shape, strides, [0] * rank, block_shape, list(range(rank)))
    paddings = ("zero", "nan") if base.type.element_ty.is_floating() else ("zero",)
    padding = one_of(padding_option, paddings, "padding_option")
    return tensor_descriptor(base, shape, checked.strides, checked.block_shape, padding)


@builtin
def load_tensor_descriptor(desc: tensor_descriptor, offsets: Sequence[Any]) -> tensor:
    """Does what `desc.load(offsets)` does."""
    return instance(desc, tensor_descriptor, "`desc`", "what `gl.make_tensor_descriptor` returns").load(offsets)


@builtin
def store_tensor_descriptor(desc: tensor_descriptor, offsets: Sequence[Any], value: Any) -> None:
    """Does what `desc.store(offsets, value)` does."""
    instance(desc, tensor_descriptor, "`desc`", "what `gl.make_tensor_descriptor` returns").store(offsets, value)
