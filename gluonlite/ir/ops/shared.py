"""Shared memory: allocations, views of them, and transfers to and from registers.

A result that is a `SharedType` is a view of the op's shared operand, if it has one.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from gluonlite import layouts
from gluonlite.core import dtypes
from gluonlite.core.errors import CompilationError, UnsupportedError
from gluonlite.ir import checks
from gluonlite.ir.builder import Builder
from gluonlite.ir.declare import declare
from gluonlite.ir.effects import Access, Effect, Holds
from gluonlite.ir.graph import Op, Value
from gluonlite.ir.ops.combine import check_gather
from gluonlite.ir.ops.shape import check_order
from gluonlite.ir.types import BufferType, SharedType, TensorType, Type, with_element
from gluonlite.layouts.algebra.linear import flatten
from gluonlite.layouts.algebra.spread import replica_ctas, within_cta
from gluonlite.layouts.arguments import rounded


def _view(value: Value) -> SharedType:
    return checks.expect(value, SharedType, "the buffer")


def check_shared(b: Builder, type: SharedType) -> None:
    if not isinstance(type.layout, layouts.SharedLayout):
        raise CompilationError(
            "shared memory needs a shared layout",
            cause=f"the layout is {type.layout!r}",
            fix="pass a layout such as NVMMASharedLayout or SwizzledSharedLayout",
        )
    if type.layout.rank > type.rank or min(type.shape) < 1:
        raise CompilationError(
            f"the layout does not fit the shape {list(type.shape)}",
            cause=f"the layout has rank {type.layout.rank} and the shape rank {type.rank}; extents must be positive",
            fix="give the shape the layout's rank, after any leading dimensions that count stages",
        )
    blocks = 1 << len(type.placement.block_columns)
    if blocks != b.options.num_ctas:
        raise CompilationError(
            f"the shared layout is for {blocks} blocks, but num_ctas is {b.options.num_ctas}",
            cause=f"the layout is {type.layout!r}",
            fix="give its cga_layout one basis for each doubling of num_ctas",
        )


@declare("gl.shared_alloc")
def shared_alloc(b: Builder, *, type: SharedType) -> Type:
    check_shared(b, type)
    return type


def check_range(source: Value, dim: int, start: int, length: int) -> None:
    extent = source.type.shape[dim]
    if start < 0 or length < 1 or start + length > extent:
        asked = f"index {start} is" if length == 1 else f"indices {start} to {start + length - 1} are"
        raise CompilationError(
            f"{asked} outside {source.describe('the buffer')}",
            cause=f"dimension {dim} has extent {extent}",
            fix=f"stay within 0 to {extent - 1}, or allocate more",
        )


@declare("gl.shared_index")
def shared_index(b: Builder, source: Value, index: Value) -> Type:
    """Drops the first dimension. A view of rank 1 gives shape [1]."""
    type = _view(source)
    checks.expect_scalar(index, dtypes.int32, "the index")
    if index.constant is not None:
        check_range(source, 0, index.constant, 1)
    alloc_shape = type.alloc_shape[1:] if type.stage_rank else type.alloc_shape
    return replace(type, shape=type.shape[1:] or (1,), alloc_shape=alloc_shape)


@declare("gl.shared_slice")
def shared_slice(b: Builder, source: Value, *, start: int, length: int, dim: int) -> Type:
    type = _view(source)
    checks.expect_axis(dim, type.rank)
    check_range(source, dim, start, length)
    if length == type.shape[dim]:
        return type
    step = 1 << (length - 1).bit_length()
    if dim >= type.stage_rank and start % step:
        raise CompilationError(
            f"a slice of length {length} cannot start at {start}",
            cause="a swizzle is only linear within aligned powers of two",
            fix=f"start at a multiple of {step}",
        )
    return replace(type, shape=(*type.shape[:dim], length, *type.shape[dim + 1 :]))


@declare("gl.shared_permute")
def shared_permute(b: Builder, source: Value, *, order: tuple[int, ...]) -> Type:
    type = _view(source)
    check_order(order, type.rank)
    if order[: type.stage_rank] != tuple(range(type.stage_rank)):
        raise CompilationError("cannot permute a dimension that counts stages", fix="take one stage with `.index(i)`")
    hidden = len(type.alloc_shape) - type.rank
    alloc_order = [*range(hidden), *(hidden + dim for dim in order)]
    stages = len(alloc_order) - type.layout.rank
    layout = layouts.permute_layout(type.layout, type.tile_shape, [dim - stages for dim in alloc_order[stages:]])
    shape = tuple(type.shape[dim] for dim in order)
    return SharedType(type.element, shape, layout, tuple(type.alloc_shape[dim] for dim in alloc_order))


@declare("gl.shared_reshape")
def shared_reshape(b: Builder, source: Value, *, shape: tuple[int, ...]) -> Type:
    type = _view(source)
    if not type.is_whole:
        raise CompilationError("cannot reshape a slice of a tile", fix="reshape first, and slice afterwards")
    stages = type.stage_rank
    if shape[:stages] != type.shape[:stages] or len(shape) == stages:
        raise CompilationError("cannot reshape a dimension that counts stages", fix="take one stage with `.index(i)`")
    return SharedType(type.element, shape, layouts.reshape_layout(type.layout, type.tile_shape, shape[stages:]))


def _is_contiguous(type: SharedType) -> bool:
    """Says whether a view's elements have the lowest offsets of their tile, wherever in it the view lies."""
    inside, end = view_columns(type), 1 << len(view_columns(type))
    return all(
        offset < end if 1 << bit in inside else offset % end == 0 for bit, offset in enumerate(type.placement.columns)
    )


@declare("gl.shared_reinterpret")
def shared_reinterpret(b: Builder, source: Value, *, type: SharedType) -> Type:
    """Returns the bytes from where `source` starts, as another type.

    It may run on into later stages of the allocation.
    """
    if not _is_contiguous(_view(source)):
        raise CompilationError(
            "cannot reinterpret a slice that is not contiguous",
            cause=f"the view is {list(source.type.shape)} out of {list(source.type.tile_shape)}",
            fix="reinterpret first, and slice afterwards",
        )
    check_shared(b, type)
    check_fits_allocation(source, type)
    return type


def check_fits_allocation(source: Value, type: BufferType) -> None:
    """Refuses to reinterpret a view as a type that is larger than its whole allocation, if that is known."""
    while source.op is not None and source.op.viewed is not None:
        source = source.op.viewed
    if source.op is not None and not any(source.op.declaration.flows(source.op)):
        unit, size = ("bytes", 1) if isinstance(type, SharedType) else ("columns", 4)
        if type.size_bytes > source.type.size_bytes:
            raise CompilationError(
                f"cannot reinterpret {source.describe('the buffer')} as {type}",
                cause=f"that takes {type.size_bytes // size} {unit}, "
                f"and the allocation has {source.type.size_bytes // size}",
                fix="reinterpret to a type that is no larger",
            )


def view_columns(type: SharedType) -> tuple[int, ...]:
    """Returns, for each bit of an element's number within the view, that element's number within the tile."""
    tile = type.layout.to_linear(type.tile_shape)
    rank = len(type.tile_shape)
    return tuple(
        tile.flatten([1 << bit if other == dim % rank else 0 for other in range(rank)])
        for dim in range(-1, -min(type.rank, rank) - 1, -1)
        for bit in range((type.shape[dim] - 1).bit_length())
    )


def check_one_tile(buffer: Value) -> SharedType:
    type = _view(buffer)
    if math.prod(type.shape[: type.stage_rank]) > 1:
        raise CompilationError(
            f"{buffer.describe('the buffer')} has several stages",
            cause=f"its shape {list(type.shape)} has rank {type.rank}, and its layout has rank {type.layout.rank}",
            fix=f"take one stage with `.index(i)`, or allocate it with a layout of rank {type.rank}",
        )
    return type


def cuts_across_ctas(view: SharedType) -> bool:
    """Says whether a view is a part of its tile that only some CTAs hold."""
    if view.is_whole or not view.spread.copies:
        return False
    return any(rank for bit, rank in enumerate(view.spread.ranks) if 1 << bit not in view_columns(view))


def check_match(buffer: Value, tensor: Any) -> None:
    type = check_one_tile(buffer)
    if (type.element, type.shape) != (tensor.element, tensor.shape):
        raise CompilationError(
            f"the tensor does not match {buffer.describe('the buffer')}",
            cause=f"the tensor is {tensor}, and the buffer is {type}",
            fix="cast the tensor with `.to(...)`, or slice the buffer to its shape",
        )


def is_remote(view: SharedType, tensor: TensorType, writes: bool, axis: int | None = None) -> bool:
    """Says whether moving a tensor to or from a view may reach another CTA. Along `axis`, indices choose the places."""
    return bool(view.spread.copies) and layouts.is_resolved(tensor.layout) and _is_remote(view, tensor, writes, axis)


@functools.lru_cache(maxsize=1024)
def _is_remote(view: SharedType, tensor: TensorType, writes: bool, axis: int | None) -> bool:
    linear, columns = tensor.layout.to_linear(tensor.shape), view_columns(view)

    def in_tile(index: Sequence[int]) -> int:
        return layouts.gf2.apply(columns, flatten(rounded(view.shape), index))

    def placed(column: int) -> int:
        return in_tile([0 if dim == axis else at for dim, at in enumerate(linear.unflatten(column))])

    steps = [] if axis is None else [1 << bit for bit in range((view.shape[axis] - 1).bit_length())]
    along = [in_tile([step * (dim == axis) for dim in range(view.rank)]) for step in steps]
    within, blocks = [*map(placed, within_cta(linear)), *along], [*map(placed, linear.columns("block"))]
    return cuts_across_ctas(view) or not view.spread.is_local(within, blocks, replica_ctas(linear) if writes else None)


def check_transfer(b: Builder, buffer: Value, tensor: Any) -> None:
    """Checks that a copy can fill a view from a tensor of pointers, with each CTA filling its own part."""
    check_match(buffer, tensor)
    if is_remote(buffer.type, tensor, writes=True):
        raise another_ctas_memory(buffer.type)


def another_ctas_memory(view: SharedType) -> UnsupportedError:
    return UnsupportedError(
        "a CTA would need another CTA's shared memory, which this instruction cannot reach",
        cause=f"{view.layout!r} splits the tile over the CTAs differently from this access",
        fix="use the same cga_layout on both sides, and slice only the dimensions that it does not split",
    )


def _reads(op: Op) -> tuple[Effect, ...]:
    return (Access("source", remote=is_remote(op["source"].type, op.result.type, False, op.attributes.get("axis"))),)


def _writes(tensor: str) -> Callable[[Op], tuple[Effect, ...]]:
    def effects(op: Op) -> tuple[Effect, ...]:
        remote = is_remote(op["destination"].type, op[tensor].type, True, op.attributes.get("axis"))
        return (Access("destination", writes=True, remote=remote),)

    return effects


@declare("gl.shared_load", effects=_reads)
def shared_load(b: Builder, source: Value, *, layout: layouts.DistributedLayout) -> Type:
    return TensorType(check_one_tile(source).element, source.type.shape, layout)


@declare("gl.shared_store", effects=_writes("value"))
def shared_store(b: Builder, destination: Value, value: Value) -> None:
    check_match(destination, checks.expect(value, TensorType, "the value to store"))


@declare("gl.shared_gather", effects=_reads)
def shared_gather(b: Builder, source: Value, indices: Value, *, axis: int) -> Type:
    type = check_one_tile(source)
    return with_element(check_gather(type.shape, indices, axis), type.element)


@declare("gl.shared_scatter", effects=_writes("indices"), keeps_layout=True)
def shared_scatter(b: Builder, destination: Value, values: Value, indices: Value, *, axis: int) -> None:
    type = check_one_tile(destination)
    check_gather(type.shape, indices, axis)
    checks.expect_element(values, [type.element], "the values to scatter")
    checks.common_type("scatter", values, indices)


@declare("gl.keep_alive", Holds("buffer"))
def keep_alive(b: Builder, buffer: Value) -> None:
    _view(buffer)
