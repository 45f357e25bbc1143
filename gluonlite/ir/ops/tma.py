"""Hopper's bulk copies. One thread issues each for its partition. `eviction` is an L2 policy."""

from __future__ import annotations

import math

from gluonlite import layouts
from gluonlite.core import dtypes
from gluonlite.core.errors import CompilationError, UnsupportedError
from gluonlite.ir import checks
from gluonlite.ir.builder import Builder
from gluonlite.ir.declare import declare
from gluonlite.ir.effects import AsyncAccess, Commits, Effect, Global, ReachesCluster, ReachesPair
from gluonlite.ir.graph import Op, Value
from gluonlite.ir.ops.memory import check_l2_policy, pointee
from gluonlite.ir.ops.shared import check_match, check_one_tile
from gluonlite.ir.ops.sync import check_mbarrier, sharing_mask
from gluonlite.ir.types import DescriptorType, SharedType, TensorType, Type

_FILLS = AsyncAccess("destination", writes=True, leader=True, signals="barrier")
_DRAINS = (AsyncAccess("source", leader=True, queue="bulk"), Commits("bulk"))
_WORDS = (dtypes.int32, dtypes.int64)
_HALVES = (dtypes.float16, dtypes.bfloat16)
_REDUCTIONS = {
    "add": (*_WORDS, *_HALVES, dtypes.float32),
    "min": (*_WORDS, *_HALVES),
    "max": (*_WORDS, *_HALVES),
    "and": _WORDS,
    "or": _WORDS,
    "xor": _WORDS,
}


def check_start(last_coordinate: Value, element: dtypes.dtype) -> None:
    inner, size = last_coordinate.constant, element.itemsize
    if inner is not None and inner * size % 16:
        raise CompilationError(
            "a TMA copy must start on a multiple of 16 bytes",
            cause=f"the last coordinate is {inner}, which is {inner * size} bytes into a row",
            fix=f"use a multiple of {16 // size}",
        )


def _check_copy(
    descriptor: Value, coordinates: tuple[Value, ...], buffer: Value, eviction: str, im2col: bool = False
) -> None:
    block = checks.expect(descriptor, DescriptorType, "the first argument of a TMA copy")
    view = check_one_tile(buffer)
    check_l2_policy(eviction)
    if len(coordinates) != block.rank and not im2col:
        raise CompilationError(
            f"the descriptor has rank {block.rank}, but there are {len(coordinates)} coordinates",
            fix="give one coordinate for each dimension",
        )
    for coordinate in coordinates:
        checks.expect_scalar(coordinate, dtypes.int32, "a coordinate")
    check_start(coordinates[-1], block.element)
    # Dimensions of extent 1 make no difference to the bytes.
    if view.element != block.element or [e for e in view.shape if e > 1] != [e for e in block.shape if e > 1]:
        raise CompilationError(
            f"{buffer.describe('the buffer')} does not match the descriptor's block",
            cause=f"the buffer is {view}, and the block is {block}",
            fix="allocate it with the descriptor's `dtype`, `block_shape` and `layout`",
        )


def check_signal(barrier: Value, predicate: Value | None, b: Builder | None = None) -> None:
    """Checks the mbarrier of a copy. Give the builder if the instruction has a form for a pair of CTAs."""
    has_pairs = b is not None and "tcgen05" in b.target.features
    if sharing_mask(check_mbarrier(barrier, predicate)) > has_pairs:
        raise UnsupportedError(
            "a copy can only signal an mbarrier in the block that it writes to" + ", or in its pair" * has_pairs,
            cause="a zero basis in its cga_layout makes blocks share this one",
            fix="allocate it with `mbarrier.allocate_mbarrier()`",
        )


def reach_of_load(op: Op) -> tuple[Effect, ...]:
    """Returns the effect, if any, that says which other CTAs a load signals."""
    return (ReachesCluster(),) if op["multicast"] else (ReachesPair(),) if sharing_mask(op["barrier"].type) else ()


def _load_effects(op: Op) -> tuple[Effect, ...]:
    return _FILLS, *reach_of_load(op)


@declare("gl.tma_load", effects=_load_effects, needs="tma")
def tma_load(
    b: Builder,
    descriptor: Value,
    coordinates: tuple[Value, ...],
    barrier: Value,
    destination: Value,
    predicate: Value | None,
    *,
    multicast: bool = False,
    eviction: str = "",
) -> None:
    """Starts a copy to shared memory.

    With `multicast`, CTAs that hold the same part each fetch a share of it for all.
    """
    _check_copy(descriptor, coordinates, destination, eviction)
    check_signal(barrier, predicate, b)


@declare("gl.tma_load_im2col", effects=_load_effects, needs="tma")
def tma_load_im2col(
    b: Builder,
    descriptor: Value,
    coordinates: tuple[Value, ...],
    offsets: tuple[Value, ...],
    barrier: Value,
    destination: Value,
    predicate: Value | None,
    *,
    multicast: bool = False,
    eviction: str = "",
) -> None:
    """Loads a run of pixels that starts at `coordinates`, each moved by the int16 `offsets` of a filter's tap."""
    if not 3 <= len(coordinates) == len(offsets) + 2 <= 5:
        raise CompilationError(
            f"an im2col load cannot have {len(coordinates)} coordinates and {len(offsets)} offsets",
            fix="give a coordinate for each dimension of the array, and an offset for each spatial one",
        )
    for offset in offsets:
        checks.expect_scalar(offset, dtypes.int16, "an offset")
    _check_copy(descriptor, coordinates, destination, eviction, im2col=True)
    check_signal(barrier, predicate, b)


@declare("gl.tma_store", *_DRAINS, needs="tma")
def tma_store(
    b: Builder,
    descriptor: Value,
    coordinates: tuple[Value, ...],
    source: Value,
    *,
    reduction: str = "",
    eviction: str = "",
) -> None:
    """Starts a copy to global memory.

    A `reduction` (add, min, max, and, or, xor) combines it atomically with what is there.
    """
    _check_copy(descriptor, coordinates, source, eviction)
    if reduction:
        checks.expect_element(source, _REDUCTIONS[reduction], f"the elements of a TMA {reduction}")


def _check_bulk(pointer: Value, buffer: Value, eviction: str) -> None:
    checks.expect(pointer, dtypes.dtype, "the address of a bulk copy")
    check_l2_policy(eviction)
    view = check_one_tile(buffer)
    checks.expect_element(buffer, [pointee("a bulk copy", pointer)], "the buffer of this bulk copy")  # type: ignore[list-item]
    size = math.prod(view.shape) * view.element.itemsize
    if size % 16 or not _is_row_major(view):
        raise CompilationError(
            f"a bulk copy cannot move {buffer.describe('this buffer')}",
            cause=f"it moves a multiple of 16 bytes in order, and this is {size} bytes in {view.layout!r}",
            fix="use a whole row-major buffer with no swizzle or padding, or a TMA descriptor",
        )


def _is_row_major(view: SharedType) -> bool:
    where, size = view.placement, view.element.itemsize
    steps = [where.byte_of(column) for column in where.columns]
    dense = where.size_bytes == math.prod(view.shape) * size
    return (
        view.is_whole and dense and all(column & column - 1 == 0 for column in where.columns) and steps == sorted(steps)
    )


@declare("gl.bulk_load", _FILLS, needs="tma")
def bulk_load(
    b: Builder, pointer: Value, barrier: Value, destination: Value, predicate: Value | None, *, eviction: str = ""
) -> None:
    """Fills a buffer from consecutive global memory at a scalar, 16-byte aligned pointer."""
    _check_bulk(pointer, destination, eviction)
    check_signal(barrier, predicate)


@declare("gl.bulk_store", *_DRAINS, needs="tma")
def bulk_store(
    b: Builder, pointer: Value, source: Value, *, eviction: str = "", reduction: str = "", signed: bool = True
) -> None:
    """Drains a buffer to consecutive global memory. With a `reduction`, it combines atomically with what is there."""
    _check_bulk(pointer, source, eviction)
    checks.expect_choice(reduction, ("", *_REDUCTIONS), "reduction")
    if reduction:
        elements = (*_REDUCTIONS[reduction], *[dtypes.float64] * (reduction == "add"))
        checks.expect_element(source, elements, f"the elements of a bulk {reduction}")


@declare(
    "gl.async_store",
    AsyncAccess("destination", writes=True, signals="barrier", async_proxy=False),
    ReachesCluster(),
    needs="st.async",
)
def async_store(b: Builder, destination: Value, value: Value, barrier: Value) -> None:
    """Every thread starts storing its part of a tensor. The bytes count on the mbarrier of the CTA that they reach."""
    if b.kernel.options.num_ctas == 1:
        raise CompilationError(
            "async_store needs a cluster",
            cause="the hardware's instruction is undefined with one CTA",
            fix="launch with num_ctas=2 or more, or use `buffer.store` and `mbarrier.arrive`",
        )
    check_match(destination, checks.expect(value, TensorType, "the value to store"))
    check_signal(barrier, None)


@declare("gl.prefetch_descriptor", Effect(), needs="tma")
def prefetch_descriptor(b: Builder, descriptor: Value) -> None:
    checks.expect(descriptor, DescriptorType, "the argument of prefetch_descriptor")


@declare("gl.make_descriptor", Global(writes=True), needs="tma")
def make_descriptor(
    b: Builder,
    base: Value,
    extents: tuple[Value, ...],
    strides: tuple[Value, ...],
    *,
    type: DescriptorType,
    signed: bool = True,
    padding: str = "zero",
) -> Type:
    """Makes a tensor map on the device, from int32 extents and int64 strides in elements."""
    checks.expect(base, dtypes.dtype, "the base of a descriptor")
    pointee("make_tensor_descriptor", base)
    checks.expect_choice(padding, ("zero", "nan") if type.element.is_standard_floating() else ("zero",), "padding")
    if not len(extents) == len(strides) == type.rank or not isinstance(type.layout, layouts.SharedLayout):
        raise CompilationError(
            "shape, strides, block_shape and the shared layout of a descriptor must have one rank",
            cause=f"there are {len(extents)}, {len(strides)} and {type.rank} numbers, for {type.layout!r}",
            fix="give one of each for every dimension",
        )
    *outer, inner = (stride.constant for stride in strides)
    if inner not in (1, None) or any(stride is not None and stride * type.element.itemsize % 16 for stride in outer):
        raise CompilationError(
            "TMA cannot use these strides",
            cause="the last must be 1, and the others multiples of 16 bytes",
            fix=f"pad the rows to a multiple of {16 // type.element.itemsize} elements",
        )
    return type
