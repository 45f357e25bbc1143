"""Gives the layout of each shape operation's result. None of them moves data between threads."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar, cast

from gluonlite.core.errors import LayoutError
from gluonlite.layouts import arguments
from gluonlite.layouts.algebra import gf2
from gluonlite.layouts.algebra.linear import THREAD_INPUTS, LinearLayout
from gluonlite.layouts.arguments import Shape, log2
from gluonlite.layouts.named.base import DistributedLayout, Layout, SharedLayout, distributed_bases
from gluonlite.layouts.named.blocked import AutoLayout, BlockedLayout, DistributedLinearLayout, SliceLayout, is_resolved
from gluonlite.layouts.named.shared import (
    NVMMASharedLayout,
    PaddedSharedLayout,
    SharedLinearLayout,
    SwizzledSharedLayout,
)
from gluonlite.layouts.named.tiling import backwards

Kind = TypeVar("Kind", DistributedLayout, SharedLayout, Layout)


def to_linear_layout(layout: Layout, shape: Sequence[int]) -> DistributedLinearLayout | SharedLinearLayout:
    """Returns `layout` with its bases written out for this shape, as a layout that a kernel can use."""
    layout = arguments.plain(layout)
    if isinstance(layout, PaddedSharedLayout) or not isinstance(layout, Layout):
        raise arguments.invalid("layout", layout, "a layout without padding", "for a padded one, use `placement`")
    return cast("DistributedLinearLayout | SharedLinearLayout", _spelled(layout.to_linear(shape), layout))


def _spelled(linear: LinearLayout, like: Layout, candidate: Layout | None = None) -> Layout:
    """Returns `linear` as a layout of the same kind as `like`: the named `candidate` if that has these bases."""
    if candidate is not None:
        try:
            if candidate.to_linear(linear.shape) == linear:
                return candidate
        except LayoutError:  # It cannot hold this shape.
            pass
    if not isinstance(like, DistributedLayout | SharedLayout):
        raise arguments.invalid("layout", like, "a layout of registers or of shared memory", "see its `to_linear`")
    if not isinstance(like, SharedLayout):
        return DistributedLinearLayout.from_linear(linear)
    if isinstance(like, PaddedSharedLayout):
        bases = linear.bases
        return PaddedSharedLayout(like.interval_padding_pairs, bases["offset"], bases["block"], linear.shape)
    return SharedLinearLayout.from_linear(linear, like._alignment())


def _unresolved(layout: Layout) -> DistributedLayout:
    """Returns what an operation makes of a placeholder."""
    assert isinstance(layout, DistributedLayout)
    return AutoLayout() if isinstance(layout, SliceLayout) else layout


def _axis(axis: int, rank: int) -> int:
    return arguments.integer("axis", axis, -rank, rank - 1) % rank


def _gaps(shape: Shape) -> list[int]:
    """Returns a key that is equal for shapes that number their elements alike. A power of two joins its left."""
    merged = [1]
    for extent in shape:
        merged += [merged.pop() * extent] if extent.bit_count() == 1 else [extent]
    return merged


def reshape_layout(layout: Kind, shape: Sequence[int], new_shape: Sequence[int]) -> Kind:
    """Returns the layout after a row-major reshape. Every element keeps its number."""
    old, new = arguments.extents(shape), arguments.extents(new_shape)
    if math.prod(old) != math.prod(new):
        raise LayoutError(
            f"cannot reshape {list(old)} to {list(new)}",
            cause=f"they have {math.prod(old)} and {math.prod(new)} elements",
            fix="keep the number of elements",
        )
    if _gaps(old) != _gaps(new):
        raise LayoutError(
            f"cannot reshape {list(old)} to {list(new)} in place",
            cause="an extent that is not a power of two may only gain or lose powers of two on its right",
            fix="split 176 as [88, 2] or [11, 16], not [2, 88]",
        )
    if not is_resolved(layout):
        return cast(Kind, _unresolved(layout))
    linear = layout.to_linear(old)
    if old == new and isinstance(layout, BlockedLayout | SharedLayout):
        return layout
    candidate: Layout | None = None
    if new and isinstance(layout, BlockedLayout | NVMMASharedLayout | SwizzledSharedLayout) and not layout.cga_layout:
        if isinstance(layout, BlockedLayout):
            candidate = _reshaped_blocked(layout, linear.shape, arguments.rounded(new))
        elif isinstance(layout, NVMMASharedLayout):
            candidate = dataclasses.replace(layout, rank=len(new))
        else:
            candidate = SwizzledSharedLayout(layout.vec, layout.per_phase, layout.max_phase, backwards(len(new)))
    return cast(Kind, _spelled(linear.reshape(arguments.rounded(new)), layout, candidate))


def _groups(old: Shape, new: Shape) -> Iterator[tuple[range, range]]:
    """Yields the shortest runs of old and new dimensions with the same elements. Trailing 1s join the run before."""
    i = j = 0
    while i < len(old):
        p, q = i + 1, j + 1
        while (have := math.prod(old[i:p])) != (want := math.prod(new[j:q])):
            p, q = (p + 1, q) if have < want else (p, q + 1)
        while old[p : p + 1] == (1,):
            p += 1
        while new[q : q + 1] == (1,):
            q += 1
        yield range(i, p), range(j, q)
        i, j = p, q


def _reshaped_blocked(layout: BlockedLayout, old: Shape, new: Shape) -> BlockedLayout | None:
    """Returns the only `BlockedLayout` that might hold the reshaped tile. The caller checks whether it does."""
    levels = (layout.size_per_thread, layout.threads_per_warp, layout.warps_per_cta)
    counts, room, speed = [[1] * len(new) for _ in levels], list(new), {}
    for sources, targets in _groups(old, new):
        if any(math.prod(level[dim] for level in levels) > old[dim] for dim in sources[1:]):
            return None
        for level, result in zip(levels, counts):
            left = math.prod(level[dim] for dim in sources)
            for dim in reversed(targets):
                result[dim] = left if dim == targets[0] else min(left, room[dim])
                room[dim] = max(1, room[dim] // result[dim])
                left //= result[dim]
        speed.update({dim: (min(map(layout.order.index, sources)), -dim) for dim in targets})
    return BlockedLayout(counts[0], counts[1], counts[2], sorted(speed, key=speed.__getitem__))


def permute_layout(layout: Kind, shape: Sequence[int], order: Sequence[int]) -> Kind:
    """Returns the layout after a transpose whose dimension `i` is the old `order[i]`."""
    shape = arguments.extents(shape)
    order = arguments.permutation("order", order, len(shape))
    if not is_resolved(layout):
        return cast(Kind, _unresolved(layout))
    linear = layout.to_linear(shape)
    if order == sorted(order):
        return layout
    candidate: Layout | None = None
    if isinstance(layout, BlockedLayout | SwizzledSharedLayout | NVMMASharedLayout):
        changes: dict[str, Any] = {"cga_layout": [[basis[dim] for dim in order] for basis in layout.cga_layout]}
        if isinstance(layout, NVMMASharedLayout):
            changes["transposed"] = order[0] == (0 if layout.transposed else len(order) - 1)
        else:
            changes["order"] = [order.index(dim) for dim in layout.order]
        if isinstance(layout, BlockedLayout):
            for name in ("size_per_thread", "threads_per_warp", "warps_per_cta"):
                changes[name] = [getattr(layout, name)[dim] for dim in order]
        candidate = dataclasses.replace(layout, **changes)
    return cast(Kind, _spelled(linear.sublayout(dims=order), layout, candidate))


def expand_dims_layout(layout: DistributedLayout, shape: Sequence[int], axis: int) -> DistributedLayout:
    """Returns the layout after inserting an extent of 1 at `axis`: the parent of a `SliceLayout` on that axis."""
    axis = _axis(axis, len(arguments.extents(shape)) + 1)
    if isinstance(layout, SliceLayout) and layout.dim == axis:
        return layout.parent
    if not isinstance(layout, SliceLayout) and not is_resolved(layout):
        return layout
    found = f"a SliceLayout of dimension {layout.dim}" if isinstance(layout, SliceLayout) else str(layout)
    raise LayoutError(
        f"a new axis {axis} needs a SliceLayout of dimension {axis}",
        cause=f"the tensor's layout is {found}",
        fix=f"make the tensor with `SliceLayout({axis}, parent)`, where `parent` is the layout of the result",
    )


def reduce_layout(layout: DistributedLayout, shape: Sequence[int], axis: int) -> DistributedLayout:
    """Returns the layout after reducing `axis` away: a `SliceLayout`, of rank 0 if the result is a scalar."""
    axis = _axis(axis, len(arguments.extents(shape)))
    return SliceLayout(axis, layout) if is_resolved(layout) else _unresolved(layout)


def scan_layout(layout: DistributedLayout, shape: Sequence[int], axis: int) -> DistributedLayout:
    """Returns the layout after a scan along `axis`: the same."""
    _axis(axis, len(arguments.extents(shape)))
    return layout


def broadcast_layout(layout: DistributedLayout, shape: Sequence[int], new_shape: Sequence[int]) -> DistributedLayout:
    """Returns the layout after stretching extents of 1: the same recipe, since each thread has what it will need."""
    old, new = arguments.extents(shape), arguments.extents(new_shape)
    if len(old) != len(new) or any(extent not in (1, wanted) for extent, wanted in zip(old, new)):
        raise LayoutError(
            f"cannot broadcast {list(old)} to {list(new)}",
            cause="a broadcast keeps the rank and stretches only extents of 1",
            fix="add the missing axes first, as in `x[:, None]`",
        )
    return layout


def join_layout(layout: DistributedLayout, shape: Sequence[int]) -> DistributedLayout:
    """Returns the layout after pairing two tensors along a new last dimension. A thread holds both of each pair."""
    if not is_resolved(layout):
        return _unresolved(layout)
    linear, rank = layout.to_linear(shape), layout.rank
    joined = LinearLayout([1] * rank + [2], register=[[0] * rank + [1]]) * linear.reshape([*linear.shape, 1])
    if isinstance(layout, SliceLayout) and layout.dim == rank:
        whole = layout.parent.to_linear(joined.shape)
        held = whole.columns("register")
        if all(held) and 1 in held and whole.columns(*THREAD_INPUTS) == joined.columns(*THREAD_INPUTS):
            return layout.parent
    if isinstance(layout, BlockedLayout):
        return BlockedLayout(
            [*layout.size_per_thread, 2],
            [*layout.threads_per_warp, 1],
            [*layout.warps_per_cta, 1],
            [rank, *layout.order],
            [[*basis, 0] for basis in layout.cga_layout],
        )
    return DistributedLinearLayout.from_linear(joined)


def split_layout(layout: DistributedLayout, shape: Sequence[int]) -> DistributedLayout:
    """Returns the layout of each half after splitting a last dimension of 2. A thread must hold both of each pair."""
    shape = arguments.extents(shape)
    if shape[-1:] != (2,):
        raise LayoutError(
            f"cannot split a tensor of shape {list(shape)}",
            cause="split takes apart a last dimension of 2",
            fix="reshape and permute so that the last extent is 2",
        )
    if not is_resolved(layout):
        return _unresolved(layout)
    if not gf2.contains(layout.to_linear(shape).columns("register"), 1):
        raise LayoutError(
            "split needs both elements of each pair in one thread",
            cause=f"different threads hold the two halves of the last dimension in {layout}",
            fix="convert first to a layout whose `size_per_thread` ends in 2",
        )
    return SliceLayout(len(shape) - 1, layout)


def bitcast_layout(layout: DistributedLayout, shape: Sequence[int], from_bits: int, to_bits: int) -> DistributedLayout:
    """Returns the layout after the bits along the last dimension are cut into elements of another width.

    Eight elements of 4 bits make one of 32, so a thread must hold all eight:

    >>> bitcast_layout(BlockedLayout([16], [32], [4], [0]), [2048], 4, 32).size_per_thread
    [2]
    """
    layout, shape = arguments.plain(layout), arguments.extents(shape)
    old, new = arguments.power_of_two("from_bits", from_bits), arguments.power_of_two("to_bits", to_bits)
    if not shape or shape[-1] * old % new:
        raise arguments.invalid("shape", list(shape), f"a shape whose last extent holds whole elements of {new} bits")
    if not is_resolved(layout):
        return _unresolved(layout)
    linear, merged = distributed_bases(layout, shape), max(new // old, 1)
    parts = gf2.units(log2(merged))
    threads_differ = gf2.reach(linear.columns(*THREAD_INPUTS)) % merged
    if threads_differ or not gf2.contains(linear.columns("register"), *parts):
        raise LayoutError(
            f"{merged} neighbours of {old} bits make one element of {new}, so one thread must hold them in order",
            cause=f"the layout is {layout}",
            fix=f"use a layout whose `size_per_thread` ends in a multiple of {merged}",
        )
    columns = {name: [column * old // new for column in linear.columns(name)] for name in linear.inputs}
    columns["register"] = [*gf2.units(log2(max(old // new, 1))), *filter(None, columns["register"])]
    result = LinearLayout.from_columns([*linear.shape[:-1], linear.shape[-1] * old // new], **columns)
    candidate = None
    if isinstance(layout, BlockedLayout):
        *outer, run = layout.size_per_thread
        candidate = dataclasses.replace(layout, size_per_thread=[*outer, max(run * old // new, 1)])
    return cast(DistributedLayout, _spelled(result, layout, candidate))


def in_whole_bytes(shape: Sequence[int], element_bytes: float, *held: Any) -> tuple[Any, ...]:
    """Returns the shape, the element size and the layouts `held`, after packing elements that are smaller than a byte.

    Neighbours along the last dimension share a byte. Whole elements, and all but register layouts, stay as they are.
    """
    shape, size = arguments.extents(shape), arguments.element_size(element_bytes, fractions=True)
    held = tuple(map(arguments.plain, held))
    if size >= 1:
        return shape, size, *held
    bits = int(8 * size)
    packed = [bitcast_layout(each, shape, bits, 8) if isinstance(each, DistributedLayout) else each for each in held]
    return (*shape[:-1], shape[-1] * bits // 8), 1, *packed
