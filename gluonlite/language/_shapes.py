"""Making tensors, and changing their shapes and layouts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gluonlite import layouts
from gluonlite.core.dtypes import dtype, int32
from gluonlite.core.errors import CompilationError
from gluonlite.ir import ops
from gluonlite.language import _constexpr
from gluonlite.language._builtin import (
    axis_index,
    builtin,
    describe,
    element_type,
    emit,
    spread,
    static_flag,
    static_int,
    static_ints,
)
from gluonlite.language._constexpr import is_sequence
from gluonlite.language._promotion import common_type, holds
from gluonlite.language._structure import Leaf
from gluonlite.language._tensor import apply, convert, layout_of, literal, method, shape_of, tensor, to_tensor
from gluonlite.language._types import checked_shape


def chosen_layout(layout: Any) -> Any:
    """Checks the `layout=` argument of a new tensor. None leaves the choice to the compiler."""
    if layout is None:
        return layouts.AutoLayout()
    if not isinstance(layout, layouts.DistributedLayout):
        raise CompilationError(
            f"a tensor needs a distributed layout, not {describe(layout)}",
            fix="pass one such as gl.BlockedLayout; shared layouts are for `allocate_shared_memory`",
        )
    return layout


@builtin
def arange(start: int, end: int, layout: Any = None) -> tensor:
    """Returns the int32 values from `start` up to, but not including, `end`."""
    start, end = static_int(start, "the start of `arange`"), static_int(end, "the end of `arange`")
    if not (start < end and holds(int32, start) and holds(int32, end - 1)):
        raise CompilationError(
            f"`arange` cannot run from {start} to {end}", fix="keep the end above the start, and both within int32"
        )
    return apply(ops.arange, int32, start=start, shape=checked_shape([end - start]), layout=chosen_layout(layout))


@builtin
def full(shape: Sequence[int], value: Any, dtype: dtype, layout: Any = None) -> tensor:
    """Returns a tensor that has the scalar `value` everywhere. An empty shape gives a scalar."""
    scalar = convert(value if literal(value) is not None else to_tensor(value).item(), element_type(dtype))
    if not (shape := checked_shape(shape)):
        return scalar
    return apply(ops.splat, scalar.dtype, scalar, shape=shape, layout=chosen_layout(layout))


@builtin
def zeros(shape: Sequence[int], dtype: dtype, layout: Any = None) -> tensor:
    """Returns a tensor of zeros."""
    return full(shape, 0, dtype, layout)


@builtin
def full_like(input: Any, value: Any, shape: Any = None, dtype: dtype | None = None, layout: Any = None) -> tensor:
    """Returns a tensor full of `value`, with the shape, dtype and layout of `input` unless they are given."""
    x = input if isinstance(input, Leaf) else to_tensor(input)
    layout = layout_of(x) if layout is None and shape_of(x) else layout
    return full(shape_of(x) if shape is None else shape, value, dtype or x.dtype, layout)


@builtin
def zeros_like(input: Any, shape: Any = None, dtype: dtype | None = None, layout: Any = None) -> tensor:
    """Returns a tensor of zeros, with the shape, dtype and layout of `input` unless they are given."""
    return full_like(input, 0, shape, dtype, layout)


@builtin
def convert_layout(value: Any, layout: Any, assert_trivial: bool = False) -> tensor:
    """Returns the same tensor in another layout.

    With `assert_trivial`, it is an error if data must move between threads.
    """
    x = to_tensor(value)
    trivial = static_flag(assert_trivial, "assert_trivial")
    return apply(ops.convert_layout, x.dtype, x, layout=chosen_layout(layout), assert_trivial=trivial)


@builtin
def set_auto_layout(value: Any, layout: Any) -> tensor:
    """Gives a layout to a tensor in `AutoLayout`, and so to every such tensor that it is computed from or with."""
    x = to_tensor(value)
    return apply(ops.set_auto_layout, x.dtype, x, layout=chosen_layout(layout))


@builtin
def in_layout_of(x: tensor, model: tensor) -> tensor:
    """Returns `x`, which was rearranged from `model`, back in the layout of `model`."""
    if not layouts.is_resolved(layout_of(model)) or layout_of(x) == layout_of(model):
        return x
    return convert_layout(x, layout_of(model))


@builtin
def indices_along(x: tensor, axis: int) -> tensor:
    """Returns each element's index along `axis`, in the shape and layout of `x`."""
    shape, layout = shape_of(x), layout_of(x)
    others = [dim for dim in range(len(shape)) if dim != axis]
    for dim in reversed(others):
        layout = layouts.SliceLayout(dim, layout) if layouts.is_resolved(layout) else layouts.AutoLayout()
    return broadcast_all(expand_dims(arange(0, shape[axis], layout), others), x)[0]


@method
@builtin
def expand_dims(input: Any, axis: int | Sequence[int]) -> tensor:
    """Adds dimensions of extent 1 at these axes of the result. Each undoes a `SliceLayout` of that axis."""
    x = to_tensor(input)
    axes: Any = axis if is_sequence(axis) else [axis]
    positions = sorted(axis_index(each, len(shape_of(x)) + len(axes)) for each in axes)
    if len(set(positions)) < len(positions):
        raise CompilationError(f"the axes {list(axes)} repeat", fix="name each new axis once")
    if not shape_of(x):
        return full([1] * len(positions), x, x.dtype)
    for position in positions:
        x = apply(ops.expand_dims, x.dtype, x, axis=position)
    return x


@method
def __getitem__(self: tensor, slices: Any) -> tensor:
    items = list(slices) if is_sequence(slices) else [slices]
    kept = [item for item in items if item is not None and item is not ...]
    if not all(isinstance(item, slice) and item == slice(None) for item in kept):
        raise CompilationError(
            "a tensor can only be indexed with `:` and `None`",
            cause="its elements are spread over the threads",
            fix="pick elements with `gl.gather`, `gl.split` or `gl.where`, or through shared memory",
        )
    if len(kept) > len(shape_of(self)):
        raise CompilationError(f"{len(kept)} indices are too many for {describe(self)}", fix="remove a `:`")
    if ... in items:
        gap = items.index(...)
        items[gap : gap + 1] = [slice(None)] * (len(shape_of(self)) - len(kept))
    return expand_dims(self, [axis for axis, item in enumerate(items) if item is None])


def _stretch(x: tensor, shape: Sequence[int], layout: Any) -> tensor:
    """Returns `x` broadcast to `shape`, in `layout` if it is given and suits `x`."""
    if shape_of(x) == tuple(shape):
        return x
    if not shape_of(x):
        return full(shape, x, x.dtype, layout)
    x = expand_dims(x, list(range(len(shape) - len(shape_of(x)))))
    return apply(ops.broadcast, x.dtype, x, shape=checked_shape(shape), layout=layout)


def broadcast_all(*operands: tensor) -> list[tensor]:
    """Returns the operands in one shape, by NumPy's rule."""
    shapes = {shape_of(x) for x in operands}
    if len(shapes) < 2:
        return list(operands)
    rank = max(map(len, shapes))
    padded_shapes = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    extents_by_dim = [set(extents) for extents in zip(*padded_shapes)]
    if any(len(extents - {1}) > 1 for extents in extents_by_dim):
        raise CompilationError(
            f"cannot broadcast the shapes {' and '.join(str(x.shape) for x in operands if x.shape)}",
            cause="in each dimension the extents must be equal, or 1",
            fix="add dimensions with `x[:, None]` or `x[None, :]`",
        )
    shape = tuple(map(max, extents_by_dim))
    # The others take their layout from one operand of full rank: one that has a layout, and if possible the shape.
    tiles = [x for x in operands if len(shape_of(x)) == rank]
    model = max(tiles, key=lambda x: (layouts.is_resolved(layout_of(x)), shape_of(x) == shape))
    whole = _stretch(model, shape, None)
    return [whole if x is model else _stretch(x, shape, layout_of(whole)) for x in operands]


@builtin
def broadcast(input: Any, other: Any) -> _constexpr.tuple:
    """Returns both operands, broadcast to one shape."""
    return _constexpr.tuple(broadcast_all(to_tensor(input), to_tensor(other)))


@method
@builtin
def broadcast_to(input: Any, *shape: Any) -> tensor:
    """Returns `input` repeated along its dimensions of extent 1, to make `shape`."""
    return _stretch(to_tensor(input), checked_shape(spread(shape)), None)


@method
@builtin
def reshape(input: Any, *shape: Any, can_reorder: bool = False) -> tensor:
    """Returns the same elements, in row-major order, in a new shape. The layout follows, so no data moves."""
    x, sizes = to_tensor(input), checked_shape(spread(shape))
    if not sizes:
        return x.item()
    if not shape_of(x):
        x = full([1], x, x.dtype)
    return x if shape_of(x) == sizes else apply(ops.reshape, x.dtype, x, shape=sizes)


@method
@builtin
def ravel(x: Any, can_reorder: bool = False) -> tensor:
    """Returns `x` in one dimension."""
    return reshape(x, to_tensor(x).numel)


@method
@builtin
def permute(input: Any, *dims: Any) -> tensor:
    """Reorders the dimensions. The layout follows, so no data moves."""
    x = to_tensor(input)
    order = [axis_index(dim, len(shape_of(x))) for dim in static_ints(spread(dims), "the order")]
    return apply(ops.permute, x.dtype, x, order=order)


@method
@builtin
def trans(input: Any, *dims: Any) -> tensor:
    """Does what `permute` does, but by default swaps the last two dimensions."""
    batch_dims = range(len(shape_of(to_tensor(input))) - 2)
    return permute(input, *(dims or (*batch_dims, -1, -2)))


@builtin
def subtile(source: Any, shape: Sequence[int], offsets: Sequence[int]) -> tensor:
    """Returns the part of a tensor that has `shape` and starts at `offsets`.

    It must be some of each thread's registers.
    """
    x = to_tensor(source)
    return apply(ops.subtile, x.dtype, x, shape=checked_shape(shape), offsets=static_ints(offsets, "`offsets`"))


@builtin
def join(a: Any, b: Any) -> tensor:
    """Stacks two tensors along a new last dimension of extent 2, which each thread holds whole."""
    x, y = to_tensor(a), to_tensor(b)
    element = x.dtype if x.dtype == y.dtype else common_type(x.dtype, y.dtype)
    x, y = broadcast_all(convert(x, element), convert(y, element))
    if not shape_of(x):
        return reshape(join(reshape(x, 1), y), 2)
    return apply(ops.join, element, x, y)


@method
@builtin
def split(a: Any) -> _constexpr.tuple:
    """Returns the two halves of a last dimension of extent 2. It undoes `join`."""
    x = to_tensor(a)
    return _constexpr.tuple(tensor(half, x.dtype) for half in emit(ops.split, x))
