"""Describes arrays to Hopper's TMA, on the host."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gluonlite.core import arrays
from gluonlite.core.arrays import HOST, ArrayView
from gluonlite.core.backend import HostDescriptor, pack_address
from gluonlite.core.dtypes import dtype
from gluonlite.core.errors import LaunchError
from gluonlite.core.signature import Descriptor
from gluonlite.nvidia import driver, im2col

__all__ = ["TensorDescriptor", "TensorDescriptorIm2Col"]

_Extents = tuple[int, ...]
_ALIGNMENT_BYTES = 16
_PROMISED_BYTES = 128 << 10
_REMEMBERED = 4096
_remembered = functools.lru_cache(maxsize=_REMEMBERED)


@dataclass(init=False, repr=False, eq=False)
class TensorDescriptor(HostDescriptor):
    """Lets a kernel copy tiles of `base` to and from shared memory with TMA.

    `shape` and `strides` count elements, and are the array's own if None. The last stride must be 1. Each copy moves a
    `block_shape` tile, which has `layout` (an `NVMMASharedLayout`) in shared memory. The attributes may be changed
    between launches.

    Elements outside `shape` read as `padding`: "zero" or "nan". They are not written, except that the hardware stores
    whole groups of 16 bytes: a row whose length is not a multiple of that is overwritten up to the next multiple.

    With `round_f32_to_tf32`, loads round each float32 to the nearest tf32, which the tensor cores would truncate.
    """

    base: Any
    shape: Sequence[int]
    strides: Sequence[int]
    block_shape: Sequence[int]
    layout: Any
    padding: str
    round_f32_to_tf32: bool = False
    mode = "tiled"

    def __init__(
        self,
        base: Any,
        shape: Sequence[int] | None,
        strides: Sequence[int] | None,
        block_shape: Sequence[int],
        layout: Any,
        padding: str = "zero",
        round_f32_to_tf32: bool = False,
    ) -> None:
        view, address = arrays.outline(base)
        if address % _ALIGNMENT_BYTES:
            raise _misaligned(address)
        self.base = base
        self.shape = shape = view.shape if shape is None else shape
        self.strides = strides = view.strides if strides is None else strides
        self.block_shape, self.layout, self.padding = block_shape, layout, padding
        self.round_f32_to_tf32 = round_f32_to_tf32
        geometry = _geometry_of(view.dtype.name, tuple(shape), tuple(strides), len(block_shape))
        self._as_made = base, view, address, geometry if shape is view.shape and strides is view.strides else None

    def __repr__(self) -> str:
        fields = self.shape, self.strides, self.block_shape, self.layout, self.padding
        view = self._as_made[1]
        return f"TensorDescriptor(<{view.dtype} on {view.device}>, {', '.join(map(repr, fields))})"

    @staticmethod
    def from_tensor(
        tensor: Any, block_shape: Sequence[int], layout: Any, padding: str = "zero", round_f32_to_tf32: bool = False
    ) -> TensorDescriptor:
        """Gives the descriptor of a whole array."""
        return TensorDescriptor(tensor, None, None, block_shape, layout, padding, round_f32_to_tf32)

    def _specialize(self, values: list[Any]) -> tuple[Descriptor, ArrayView]:
        base, (viewed, view, address, geometry) = self.base, self._as_made
        # A torch tensor can be given new memory in place.
        is_moved = base is not viewed or (hasattr(base, "data_ptr") and base.data_ptr() != address)
        if is_moved or geometry is None or self.shape is not view.shape or self.strides is not view.strides:
            view, address = arrays.outline(base) if is_moved else (view, address)
            if address % _ALIGNMENT_BYTES:
                raise _misaligned(address)
            geometry = _geometry_of(view.dtype.name, tuple(self.shape), tuple(self.strides), len(self.block_shape))
        tiles = geometry.recent.get(key := (self.padding, self.round_f32_to_tf32, *self.block_shape))
        if tiles is None or tiles.layout is not self.layout:
            tiles = _tiles_of(geometry, self.layout, tuple(self.block_shape), self.padding, self.round_f32_to_tf32)
            geometry.recent[key] = tiles
        if view.device == HOST:
            values.append((view, tiles.simulated))
        else:
            values.append(pack_address(address) + (tiles.after_address or tiles.encode(address)))
        values += geometry.parameters
        return tiles.descriptor, view


@dataclass(repr=False, eq=False)
class TensorDescriptorIm2Col(HostDescriptor):
    """Lets a kernel load the inputs of a convolution with `tma.async_load_im2col`.

    `base` is [batch, ..., channels], with one to three spatial dimensions between, and `block_shape` is
    [pixels, channels]. In each spatial dimension a load visits the pixels from `pixel_box_lower_corner` to below the
    extent plus `pixel_box_upper_corner`, in steps of `element_strides`, which has an entry for every dimension. The
    corners are 0 and the steps 1 by default. The other fields are those of a `TensorDescriptor`.
    """

    base: Any
    shape: Sequence[int]
    strides: Sequence[int]
    block_shape: Sequence[int]
    layout: Any
    padding: str = "zero"
    round_f32_to_tf32: bool = False
    element_strides: Sequence[int] | None = None
    pixel_box_lower_corner: Sequence[int] | None = None
    pixel_box_upper_corner: Sequence[int] | None = None
    mode = "im2col"

    def __post_init__(self) -> None:
        self._checked()

    @staticmethod
    def from_tensor(
        tensor: Any,
        block_shape: Sequence[int],
        layout: Any,
        padding: str = "zero",
        round_f32_to_tf32: bool = False,
        element_strides: Sequence[int] | None = None,
        pixel_box_lower_corner: Sequence[int] | None = None,
        pixel_box_upper_corner: Sequence[int] | None = None,
    ) -> TensorDescriptorIm2Col:
        """Describes a whole array."""
        view, pixels = arrays.view(tensor), (element_strides, pixel_box_lower_corner, pixel_box_upper_corner)
        return TensorDescriptorIm2Col(
            tensor, view.shape, view.strides, block_shape, layout, padding, round_f32_to_tf32, *pixels
        )

    def _checked(self) -> tuple[ArrayView, _Geometry, im2col.Traversal]:
        view, corners = arrays.view(self.base), (self.pixel_box_lower_corner, self.pixel_box_upper_corner)
        if view.address % _ALIGNMENT_BYTES:
            raise _misaligned(view.address)
        geometry = _geometry_of(view.dtype.name, tuple(self.shape), tuple(self.strides), len(self.shape))
        return view, geometry, im2col.traversal(geometry.shape, self.element_strides, *corners)

    def _specialize(self, values: list[Any]) -> tuple[Descriptor, ArrayView]:
        view, geometry, traversal = self._checked()
        modes = self.padding, self.round_f32_to_tf32, traversal
        tiles = _tiles_of(geometry, self.layout, tuple(self.block_shape), *modes)
        if view.device == HOST:
            values.append((view, tiles.simulated))
        else:
            values.append(pack_address(view.address) + (tiles.after_address or tiles.encode(view.address)))
        values += geometry.parameters
        return tiles.descriptor, view


class _Geometry:
    """Holds the element type, shape and strides of an array that TMA can address."""

    def __init__(self, element: dtype, shape: _Extents, strides: _Extents) -> None:
        self.element, self.shape, self.strides = element, shape, strides
        self.parameters = (*shape, *strides)
        self.recent: dict[tuple[Any, ...], _Tiles] = {}
        """This has the last tiles for each padding and block shape, since a layout is slow to hash."""


@_remembered
def _geometry_of(element_name: str, shape: _Extents, strides: _Extents, block_rank: int) -> _Geometry:
    element = dtype(element_name)
    _check_tensor(element.itemsize, shape, strides, block_rank)
    return _Geometry(element, tuple(map(operator.index, shape)), tuple(map(operator.index, strides)))


class _Tiles:
    """Holds all that a tensor map says, but for its address."""

    def __init__(
        self,
        geometry: _Geometry,
        layout: Any,
        block_shape: _Extents,
        padding: str,
        rounds_to_tf32: bool,
        traversal: im2col.Traversal | None = None,
    ) -> None:
        element, shape, strides = geometry.element, geometry.shape, geometry.strides
        _check_tensor(element.itemsize, shape, strides, len(shape if traversal else block_shape))
        if rounds_to_tf32 and not element.is_fp32():
            raise LaunchError(f"a descriptor of {element} cannot round to tf32", fix="leave out `round_f32_to_tf32`")
        if padding != "zero" and not (padding == "nan" and element.is_standard_floating()):
            raise LaunchError(
                f"a descriptor of {element} cannot be padded with {padding!r}",
                fix='use "zero", or "nan" with floats of 16 bits or more',
            )
        self.layout = layout
        self.descriptor, box = _block(element, block_shape, layout, len(shape) if traversal else 0)
        self.after_address = b""
        # No step is ever taken along an extent of 1, so frameworks give it any stride, including ones TMA refuses.
        steps_bytes = [stride * element.itemsize * (extent > 1) for extent, stride in zip(shape, strides[:-1])]
        self._span_bytes = shape[-1] * element.itemsize + sum((n - 1) * step for n, step in zip(shape, steps_bytes))
        # The driver lists dimensions from the innermost outward.
        extents, steps, box_shape = box.for_map(shape), tuple(reversed(steps_bytes)), box.for_map(box.shape)
        self._is_padded = box.is_padded
        if box.is_padded and (shape[-1] % 64 or any(step % 32 for step in steps)):
            raise LaunchError(
                "TMA cannot pad the fp4 values of this array",
                cause=f"its rows have {shape[-1]} bytes, and its strides are {list(strides)}",
                fix="make the rows a multiple of 64 bytes, and the strides multiples of 32",
            )
        self._fields = (
            element,
            extents,
            steps,
            box_shape,
            box.swizzle_bytes,
            padding == "nan",
            rounds_to_tf32,
            traversal,
            box.is_padded,
        )

    def encode(self, address: int) -> bytes:
        """Has the driver make the map once, and keeps the part that serves at any address in `after_address`.

        On Hopper and Blackwell, ptxas turns `tensormap.replace.global_address` into a store over the first 8 bytes, and
        clears bit 21 of the next word. That promises 128 KiB at the address, so it may stay if the array is that long.
        """
        rest = bytearray(driver.encode_tensor_map(address, *self._fields)[8:])
        if self._span_bytes < _PROMISED_BYTES:
            rest[2] &= ~(1 << 5)
        if not self._is_padded:  # Padded fp4 needs an address aligned to 32 bytes, which the driver then checks.
            self.after_address = bytes(rest)
        return bytes(rest)

    def simulated(self, array: Any) -> Any:
        """Gives the simulator's tensor map over one of its arrays."""
        from gluonlite.nvidia.model import HostTensorMap

        return HostTensorMap(array, *self._fields)


_tiles_of = _remembered(_Tiles)


def _misaligned(address: int) -> LaunchError:
    return LaunchError(
        "the descriptor's base is misaligned",
        cause=f"it lies {address % _ALIGNMENT_BYTES} bytes past a multiple of 16, and TMA needs 16-byte alignment",
        fix="describe the whole array and offset the coordinates in the kernel, or pass an aligned copy",
    )


def _check_tensor(itemsize: int, shape: _Extents, strides: _Extents, block_rank: int) -> None:
    """The limits are those that `cuTensorMapEncodeTiled` documents, except that a kernel sees extents as int32."""
    if not (len(shape) == len(strides) == block_rank and 1 <= block_rank <= 5):
        raise LaunchError(
            "the descriptor's rank is wrong",
            cause=f"shape has {len(shape)} dimensions, strides {len(strides)} and block_shape {block_rank}",
            fix="give all three the same rank, from 1 to 5",
        )
    if not all(hasattr(value, "__index__") for value in shape + strides):
        raise LaunchError(
            "the descriptor's shape and strides must be integers",
            cause=f"they are {shape} and {strides}",
            fix="use `//` for `/`, or `int()`",
        )
    if not all(0 < extent < 2**31 for extent in shape):
        raise LaunchError(
            "an extent of the descriptor is out of range",
            cause=f"shape is {list(shape)}, and each extent must be from 1 to 2**31 - 1",
            fix="skip the launch for an empty array, and split a longer dimension in two",
        )
    if strides[-1] != 1 and shape[-1] != 1:
        raise LaunchError(
            "the descriptor's last dimension is not contiguous",
            cause=f"strides are {list(strides)}, and TMA needs the last to be 1",
            fix="describe the transposed array and permute the tile in shared memory, or pass a contiguous copy",
        )
    for dim, stride in enumerate(strides[:-1]):
        if shape[dim] > 1 and (stride * itemsize % _ALIGNMENT_BYTES or not 0 <= stride * itemsize < 2**40):
            raise LaunchError(
                f"the descriptor's stride in dimension {dim} is misaligned or out of range",
                cause=f"{stride} elements take {stride * itemsize} bytes, and TMA needs a multiple of 16 below 2**40",
                fix=f"pad the array's rows to a multiple of {_ALIGNMENT_BYTES // itemsize} elements",
            )


@functools.cache
def _block(element: dtype, block_shape: _Extents, layout: Any, im2col_rank: int) -> tuple[Descriptor, Any]:
    from gluonlite.nvidia.tma_box import box_for

    block_shape = tuple(map(operator.index, block_shape))
    box = box_for(block_shape, element, layout, im2col=bool(im2col_rank))
    return Descriptor(element, block_shape, layout, im2col_rank), box
