"""The tensor memory accelerator: one instruction copies a tile between global and shared memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gluonlite import ir, layouts
from gluonlite.core.dtypes import base_type, dtype, int32, int64, uint16
from gluonlite.core.errors import CompilationError
from gluonlite.core.function import base_value
from gluonlite.ir import ops
from gluonlite.language import _constexpr, _types
from gluonlite.language._arithmetic import where
from gluonlite.language._builtin import builtin, emit, instance, named, static, static_flag, static_int, static_ints
from gluonlite.language._cache_policies import AnyCachePolicy, cache_hints
from gluonlite.language._constexpr import is_sequence
from gluonlite.language._memory import pointee
from gluonlite.language._shared import buffer_operand, shared_layout, shared_memory_descriptor
from gluonlite.language._structure import Leaf
from gluonlite.language._tensor import integer, predicate, shape_of, tensor

__all__ = [
    "async_atomic_add", "async_atomic_and", "async_atomic_max", "async_atomic_min", "async_atomic_or",
    "async_atomic_xor", "async_bulk_atomic_add", "async_bulk_atomic_and", "async_bulk_atomic_max",
    "async_bulk_atomic_min", "async_bulk_atomic_or", "async_bulk_atomic_xor", "async_bulk_load", "async_bulk_store",
    "async_copy_global_to_shared", "async_copy_global_to_shared_im2col", "async_copy_shared_to_global", "async_load",
    "async_load_im2col", "async_store", "make_tensor_descriptor", "prefetch_descriptor", "store_wait",
    "tensor_descriptor", "tensor_descriptor_im2col", "tensor_descriptor_im2col_type", "tensor_descriptor_type",
]  # fmt: skip


@dataclass(frozen=True)
class tensor_descriptor_type(base_type):
    """This is the type of a tensor descriptor."""

    block_type: _types.block_type
    shape_type: Any
    strides_type: Any
    layout: Any

    def __repr__(self) -> str:
        return f"descriptor of {self.block_type} in {self.layout!r}"

    @property
    def nbytes_per_cta(self) -> int:
        """This counts the bytes of a tile that one CTA of the cluster holds."""
        block = self.block_type
        if list(block.shape[:-1]) == [1] and isinstance(self.layout, layouts.NVMMASharedLayout):
            # The layout of a row to gather is that of a whole buffer, and may be too tall for this.
            return block.nbytes >> sum(columns > 0 for _, columns in self.layout.cga_layout)
        return _types.shared_memory_descriptor_type(block.scalar, block.shape, self.layout, block.shape).nbytes_per_cta


class TensorMap(Leaf):
    """This is the part of a descriptor that the hardware reads."""

    @property
    def type(self) -> str:
        return f"descriptor of {self.dtype}{list(shape_of(self))} in {self.handle.type.layout!r}"


class tensor_descriptor(base_value):
    """Describes an array in global memory, with its `shape` and `strides`, and the tile of it that each copy moves."""

    def __init__(self, tensor_map: TensorMap, shape: Sequence[tensor], strides: Sequence[tensor]) -> None:
        self._map = tensor_map
        self.shape = _constexpr.tuple(shape)
        self.strides = _constexpr.tuple(strides)

    def __repr__(self) -> str:
        return repr(self.type)

    @property
    def type(self) -> tensor_descriptor_type:
        """This is the descriptor's type."""
        return tensor_descriptor_type(self.block_type, self.shape.type, self.strides.type, self.layout)

    @property
    def dtype(self) -> dtype:
        """This is the type of the elements."""
        return self._map.dtype

    @property
    def block_shape(self) -> _constexpr.tuple:
        """This is the shape of a tile."""
        return _types.extents(shape_of(self._map))

    @property
    def block_type(self) -> _types.block_type:
        """This is the type of a tile. Its `nbytes` is what an mbarrier should expect for one load."""
        return _types.block_type(self.dtype, shape_of(self._map))

    @property
    def layout(self) -> Any:
        """This is the layout of a tile in shared memory."""
        return self._map.handle.type.layout

    @property
    def nbytes_per_cta(self) -> int:
        """This counts the bytes of a tile that one CTA of the cluster holds."""
        return self.type.nbytes_per_cta


class tensor_descriptor_im2col_type(tensor_descriptor_type):
    """This is the type of a descriptor for im2col mode."""


class tensor_descriptor_im2col(tensor_descriptor):
    """A kernel receives this for a `TensorDescriptorIm2Col`. Its tile is [pixels, channels], whatever its rank."""

    @property
    def type(self) -> tensor_descriptor_im2col_type:
        """This is the descriptor's type."""
        return tensor_descriptor_im2col_type(self.block_type, self.shape.type, self.strides.type, self.layout)


def _integers(values: Any, element: dtype, what: str) -> list[tensor]:
    if not is_sequence(values):
        raise CompilationError(
            f"{what} must be a list", fix="give one number for each dimension, as in `[row, column]`"
        )
    return [integer(value, element, f"each entry of {what}") for value in values]


def _coordinates(coord: Any) -> list[tensor]:
    """The hardware takes 32-bit coordinates. A wider one that does not fit lies outside the array, and stays so."""

    def narrowed(x: Any) -> Any:
        if not (isinstance(x, tensor) and x.dtype.is_int() and x.dtype.int_bitwidth == 64):
            return x
        return where(x.to(int32).to(x.dtype) == x, x.to(int32), int32.get_int_min_value())

    return _integers(list(map(narrowed, coord)) if is_sequence(coord) else coord, int32, "`coord`")


def _map_of(descriptor: Any) -> TensorMap:
    """Returns the tensor map of a descriptor for whole tiles."""
    if isinstance(descriptor, tensor_descriptor_im2col):
        raise CompilationError("this descriptor is for im2col mode", fix="load through it with `tma.async_load_im2col`")
    return instance(descriptor, tensor_descriptor, "the first argument", "a tensor descriptor")._map


def _eviction(eviction_policy: str | None, cache_policy: AnyCachePolicy | None) -> str:
    """TMA passes L1 by, so its one hint is for L2."""
    hints = cache_hints(None, eviction_policy, cache_policy, "a TMA copy", "l2")
    return hints.get("l2", hints["eviction"])


@builtin
def make_tensor_descriptor(
    base: tensor, shape: Any, strides: Any, block_shape: Sequence[int], layout: Any, padding_option: str = "zero"
) -> tensor_descriptor:
    """Makes a descriptor on the device. Strides count elements. Loads outside `shape` give zero, or `"nan"`."""
    element = pointee(base, "make_tensor_descriptor")
    type = ir.DescriptorType(element, static_ints(block_shape, "`block_shape`"), shared_layout(layout))
    shape, strides = _integers(shape, int32, "`shape`"), _integers(strides, int64, "`strides`")
    signed, padding = not element.is_int_unsigned(), static(padding_option, "`padding_option`") or "zero"
    handle = emit(ops.make_descriptor, base, shape, strides, type=type, signed=signed, padding=padding)
    return tensor_descriptor(TensorMap(handle, element), shape, strides)


@builtin
def prefetch_descriptor(tensor_desc: tensor_descriptor) -> None:
    """Fetches a descriptor into the cache, so that its first copy starts sooner."""
    emit(ops.prefetch_descriptor, instance(tensor_desc, tensor_descriptor, "the argument", "a tensor descriptor")._map)


@builtin
def async_load(
    tensor_desc: tensor_descriptor,
    coord: Sequence[Any],
    barrier: shared_memory_descriptor,
    result: shared_memory_descriptor,
    pred: Any = True,
    multicast: bool = False,
    cache_policy: AnyCachePolicy | None = None,
    *,
    eviction_policy: str | None = None,
) -> None:
    """If `pred` is true, starts copying the tile at `coord` into `result`. Its bytes are counted on `barrier`.

    With `multicast`, the CTAs of a cluster that hold the same part of the tile each fetch a share of it for all.
    """
    buffers = buffer_operand(barrier, "`barrier`"), buffer_operand(result, "`result`")
    options = {
        "multicast": static_flag(multicast, "multicast"),
        "eviction": _eviction(eviction_policy, cache_policy),
    }
    emit(ops.tma_load, _map_of(tensor_desc), _coordinates(coord), *buffers, predicate(pred), **options)


@builtin
def async_load_im2col(
    tensor_desc: tensor_descriptor_im2col,
    coord: Sequence[Any],
    offsets: Sequence[Any],
    barrier: shared_memory_descriptor,
    result: shared_memory_descriptor,
    pred: Any = True,
    multicast: bool = False,
    cache_policy: AnyCachePolicy | None = None,
) -> None:
    """Does what `async_load` does, for a run of pixels that each fill a row of `result`.

    `coord` is the image, the first pixel and the first channel. The run goes on through the descriptor's box of pixels
    in row-major order, and then into the next image. `offsets`, one for each spatial dimension, are added to every
    pixel. So for a convolution, `coord` says where the filter starts for the first output, and `offsets` picks a tap.
    """
    instance(tensor_desc, tensor_descriptor_im2col, "the first argument", "a descriptor for im2col mode")
    rank, coordinates = len(tensor_desc.shape), _coordinates(coord)
    if len(coordinates) != rank:
        summary = f"the descriptor has rank {rank}, but there are {len(coordinates)} coordinates"
        raise CompilationError(summary, fix="give one coordinate for each dimension")
    buffers = buffer_operand(barrier, "`barrier`"), buffer_operand(result, "`result`")
    options = {"multicast": static_flag(multicast, "multicast"), "eviction": _eviction(None, cache_policy)}
    taps = _integers(offsets, uint16, "`offsets`")
    emit(ops.tma_load_im2col, tensor_desc._map, coordinates, taps, *buffers, predicate(pred), **options)


def _store(descriptor: Any, coord: Any, source: Any, **attributes: str) -> None:
    operands = _map_of(descriptor), _coordinates(coord), buffer_operand(source, "`src`")
    emit(ops.tma_store, *operands, **attributes)


@builtin
def async_store(
    tensor_desc: tensor_descriptor,
    coord: Sequence[Any],
    src: shared_memory_descriptor,
    cache_policy: AnyCachePolicy | None = None,
    *,
    eviction_policy: str | None = None,
) -> None:
    """Starts copying `src` to the tile at `coord`. What lies outside the array is left out."""
    _store(tensor_desc, coord, src, eviction=_eviction(eviction_policy, cache_policy))


async_copy_global_to_shared = async_load
async_copy_global_to_shared_im2col = async_load_im2col
async_copy_shared_to_global = async_store


def _reducing_store(kind: str) -> Callable[..., None]:
    def function(tensor_desc: tensor_descriptor, coord: Sequence[Any], src: shared_memory_descriptor) -> None:
        _store(tensor_desc, coord, src, reduction=kind)

    doc = f"Does what `async_store` does, but combines each element atomically with what is there, by {kind}."
    return named(function, f"async_atomic_{kind}", doc)


async_atomic_add = _reducing_store("add")
async_atomic_min = _reducing_store("min")
async_atomic_max = _reducing_store("max")
async_atomic_and = _reducing_store("and")
async_atomic_or = _reducing_store("or")
async_atomic_xor = _reducing_store("xor")


@builtin
def async_bulk_load(
    pointer: tensor,
    barrier: shared_memory_descriptor,
    result: shared_memory_descriptor,
    pred: Any = True,
    *,
    eviction_policy: str | None = None,
) -> None:
    """Starts copying consecutive memory at a 16-byte aligned `pointer` into a plain row-major buffer.

    As for `async_load`, its bytes are counted on `barrier`.
    """
    pointee(pointer, "async_bulk_load")
    buffers = buffer_operand(barrier, "`barrier`"), buffer_operand(result, "`result`")
    emit(ops.bulk_load, pointer, *buffers, predicate(pred), eviction=_eviction(eviction_policy, None))


@builtin
def async_bulk_store(pointer: tensor, src: shared_memory_descriptor, *, eviction_policy: str | None = None) -> None:
    """Starts copying a plain row-major buffer to consecutive memory at a 16-byte aligned `pointer`."""
    pointee(pointer, "async_bulk_store", writes=True)
    emit(ops.bulk_store, pointer, buffer_operand(src, "`src`"), eviction=_eviction(eviction_policy, None))


def _reducing_bulk_store(kind: str) -> Callable[..., None]:
    name = f"async_bulk_atomic_{kind}"

    def function(pointer: tensor, src: shared_memory_descriptor, *, eviction_policy: str | None = None) -> None:
        signed = not pointee(pointer, name, writes=True).is_int_unsigned()
        attributes = {"eviction": _eviction(eviction_policy, None), "reduction": kind, "signed": signed}
        emit(ops.bulk_store, pointer, buffer_operand(src, "`src`"), **attributes)

    doc = f"Does what `async_bulk_store` does, but combines each element atomically with what is there, by {kind}."
    return named(function, name, doc)


async_bulk_atomic_add, async_bulk_atomic_min, async_bulk_atomic_max = map(_reducing_bulk_store, ("add", "min", "max"))
async_bulk_atomic_and, async_bulk_atomic_or, async_bulk_atomic_xor = map(_reducing_bulk_store, ("and", "or", "xor"))


@builtin
def store_wait(pendings: int, read_only: bool = True) -> None:
    """Waits until all but the newest `pendings` stores have read their buffers; without `read_only`, are written."""
    emit(ops.tma_store_wait, pending=static_int(pendings, "`pendings`"), read_only=static_flag(read_only, "read_only"))
