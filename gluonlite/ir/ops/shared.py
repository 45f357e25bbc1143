"""Shared memory: allocations, views of them, and transfers to and from registers.

A result that is a `SharedType` is a view of the op's shared operand, if it has one.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from gluonlite import layouts
from gluonlite.core import dtypes
from gluonlite.core.errors import CompilationError, UnsupportedError
from gluonlite.ir import checks
from gluonlite.ir.builder import Builder
from gluonlite.ir.declare import declare
from gluonlite.ir.effects import Access, Holds
from gluonlite.ir.graph import Value
from gluonlite.ir.ops.combine import check_gather
from gluonlite.ir.ops.shape import check_order
from gluonlite.ir.types import SharedType, TensorType, Type, with_element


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


def _check_range(source: Value, dim: int, start: int, length: int) -> None:
    extent = source.type.shape[dim]
    if start < 0 or length < 1 or start + length > extent:
        asked = f"index {start} is" if length == 1 else f"indices {start} to {start + length - 1} are"
        raise CompilationError(
            f"{asked} outside {source.describe('the buffer')}",
            cause=f"dimension {dim} has extent {extent}",
            fix=f"stay within 0 to {extent - 1}, or allocate more",
        )


def _check_within_block(type: SharedType, dim: int) -> None:
    """A view that cuts the tile must not choose among blocks: every block takes the same part of its own share."""
    if dim >= type.stage_rank and any(
        basis[dim - type.rank] for basis in type.layout.to_linear(type.tile_shape).bases["block"]
    ):
        raise UnsupportedError(
            f"cannot index or slice dimension {dim} of this buffer",
            cause="its cga_layout splits that dimension over the blocks",
            fix="slice another dimension, or allocate a buffer for each part",
        )


@declare("gl.shared_index")
def shared_index(b: Builder, source: Value, index: Value) -> Type:
    """Drops the first dimension. A view of rank 1 gives shape [1]."""
    type = _view(source)
    checks.expect_scalar(index, dtypes.int32, "the index")
    if index.constant is not None:
        _check_range(source, 0, index.constant, 1)
    _check_within_block(type, 0)
    alloc_shape = type.alloc_shape[1:] if type.stage_rank else type.alloc_shape
    return replace(type, shape=type.shape[1:] or (1,), alloc_shape=alloc_shape)


@declare("gl.shared_slice")
def shared_slice(b: Builder, source: Value, *, start: int, length: int, dim: int) -> Type:
    type = _view(source)
    checks.expect_axis(dim, type.rank)
    _check_range(source, dim, start, length)
    if length == type.shape[dim]:
        return type
    _check_within_block(type, dim)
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
    """Whether a view's elements have the lowest offsets of their tile, wherever in it the view lies."""
    inside, end = view_columns(type), 1 << len(view_columns(type))
    return all(
        offset < end if 1 << bit in inside else offset % end == 0 for bit, offset in enumerate(type.placement.columns)
    )


@declare("gl.shared_reinterpret")
def shared_reinterpret(b: Builder, source: Value, *, type: SharedType) -> Type:
    """The bytes from where `source` starts, as another type. It may run on into later stages of the allocation."""
    if not _is_contiguous(_view(source)):
        raise CompilationError(
            "cannot reinterpret a slice that is not contiguous",
            cause=f"the view is {list(source.type.shape)} out of {list(source.type.tile_shape)}",
            fix="reinterpret first, and slice afterwards",
        )
    check_shared(b, type)
    while source.op is not None and source.op.viewed is not None:
        source = source.op.viewed
    if source.op is not None and source.op.declaration is shared_alloc and type.size_bytes > source.type.size_bytes:
        raise CompilationError(
            f"cannot reinterpret {source.describe('the buffer')} as {type}",
            cause=f"that takes {type.size_bytes} bytes, and the allocation has {source.type.size_bytes}",
            fix="reinterpret to a type that is no larger",
        )
    return type


def view_columns(type: SharedType) -> tuple[int, ...]:
    """For each bit of an element's number within the view, that element's number within the tile."""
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


def check_transfer(b: Builder, buffer: Value, tensor: Any, fills: bool = True) -> None:
    """Checks that a tensor can be stored to, or loaded from, a view."""
    type = check_one_tile(buffer)
    if (type.element, type.shape) != (tensor.element, tensor.shape):
        raise CompilationError(
            f"the tensor does not match {buffer.describe('the buffer')}",
            cause=f"the tensor is {tensor}, and the buffer is {type}",
            fix="cast the tensor with `.to(...)`, or slice the buffer to its shape",
        )
    if b.options.num_ctas > 1 and layouts.is_resolved(tensor.layout):
        check_same_blocks(type, tensor.layout.to_linear(tensor.shape).columns("block"), fills)


def check_same_blocks(type: SharedType, block_columns: tuple[int, ...], fills: bool = False) -> None:
    """A block may read part of what it holds, but a store that `fills` the view must reach all of every copy."""
    columns = view_columns(type)
    wanted = tuple(layouts.gf2.apply(columns, column) for column in block_columns)
    if any((held or fills) and held != want for held, want in zip(type.placement.block_columns, wanted)):
        raise UnsupportedError(
            "a block would need another block's shared memory",
            cause=f"{type.layout!r} splits the tile over the blocks differently from the registers",
            fix="give both layouts the same cga_layout",
        )


@declare("gl.shared_load", Access("source"))
def shared_load(b: Builder, source: Value, *, layout: layouts.DistributedLayout) -> Type:
    type = TensorType(_view(source).element, source.type.shape, layout)
    checks.check_tensor(type, b.target.warp_size, b.num_warps, b.options.num_ctas)
    check_transfer(b, source, type, fills=False)
    return type


@declare("gl.shared_store", Access("destination", writes=True))
def shared_store(b: Builder, destination: Value, value: Value) -> None:
    check_transfer(b, destination, checks.expect(value, TensorType, "the value to store"))


@declare("gl.shared_gather", Access("source"), follows="indices")
def shared_gather(b: Builder, source: Value, indices: Value, *, axis: int) -> Type:
    type = check_one_tile(source)
    _check_within_block(type, axis % type.rank)
    return with_element(check_gather(type.shape, indices, axis), type.element)


@declare("gl.shared_scatter", Access("destination", writes=True), keeps_layout=True)
def shared_scatter(b: Builder, destination: Value, values: Value, indices: Value, *, axis: int) -> None:
    type = check_one_tile(destination)
    _check_within_block(type, axis % type.rank)
    check_gather(type.shape, indices, axis)
    checks.expect_element(values, [type.element], "the values to scatter")
    checks.common_type("scatter", values, indices)


@declare("gl.keep_alive", Holds("buffer"))
def keep_alive(b: Builder, buffer: Value) -> None:
    _view(buffer)
