"""Ops that make tensors, or change their shape or layout."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gluonlite import layouts
from gluonlite.core import dtypes
from gluonlite.core.errors import CompilationError
from gluonlite.ir import checks
from gluonlite.ir.builder import Builder
from gluonlite.ir.declare import declare
from gluonlite.ir.effects import Effect
from gluonlite.ir.graph import Value
from gluonlite.ir.types import TensorType, Type
from gluonlite.layouts import DistributedLayout
from gluonlite.layouts.arguments import rounded

Shape = tuple[int, ...]


def derived_type(source: TensorType, shape: Sequence[int], rule: Callable[..., Any], *arguments: Any) -> TensorType:
    """Returns the tensor whose layout `rule` infers.

    What comes of an unresolved layout is left for lowering to choose.
    """
    resolved = layouts.is_resolved(source.layout)
    layout = rule(source.layout, source.shape, *arguments) if resolved else layouts.AutoLayout()
    return TensorType(source.element, tuple(shape), layout)


def _from_bases(shape: Sequence[int], bases: Mapping[str, Sequence[Sequence[int]]]) -> DistributedLayout:
    return layouts.DistributedLinearLayout.from_linear(layouts.LinearLayout(shape, **bases))


def input_tensor(value: Value, what: str) -> TensorType:
    return checks.expect(value, TensorType, f"the input of {what}")


@declare("gl.arange")
def arange(b: Builder, *, start: int, shape: Shape, layout: DistributedLayout) -> Type:
    return TensorType(dtypes.int32, shape, layout)


@declare("gl.splat")
def splat(b: Builder, value: Value, *, shape: Shape, layout: DistributedLayout) -> Type:
    return TensorType(checks.expect(value, dtypes.dtype, "the value to fill a tensor with"), shape, layout)


@declare("gl.item")
def item(b: Builder, x: Value) -> Type:
    """Returns the only element of a tensor."""
    type = input_tensor(x, "item")
    if math.prod(type.shape) != 1:
        raise CompilationError("item needs a tensor of one element", cause=f"it is {type}", fix="reduce it first")
    return type.element


@declare("gl.convert_layout")
def convert_layout(b: Builder, x: Value, *, layout: DistributedLayout, assert_trivial: bool = False) -> Type:
    type = input_tensor(x, "convert_layout")
    return TensorType(type.element, type.shape, layout)


@declare(
    "gl.set_auto_layout",
    effects=lambda op: () if layouts.is_resolved(op["x"].type.layout) else (Effect(),),
    keeps_layout=True,
)
def set_auto_layout(b: Builder, x: Value, *, layout: DistributedLayout) -> Type:
    """Says that `x`, whose layout is unresolved, has `layout`. That counts even if the result is unused."""
    type = input_tensor(x, "set_auto_layout")
    result = TensorType(type.element, type.shape, layout)
    checks.common_type("set_auto_layout", x, Value(result))
    return result


@declare("gl.expand_dims")
def expand_dims(b: Builder, x: Value, *, axis: int) -> Type:
    type = input_tensor(x, "expand_dims")
    checks.expect_axis(axis, type.rank + 1)
    return derived_type(type, (*type.shape[:axis], 1, *type.shape[axis:]), layouts.expand_dims_layout, axis)


@declare("gl.broadcast")
def broadcast(b: Builder, x: Value, *, shape: Shape, layout: DistributedLayout | None = None) -> Type:
    """Repeats `x` along dimensions of extent 1. The result has `layout`, if `x` is in a match for it."""
    type = input_tensor(x, "broadcast")
    if len(shape) != type.rank or any(old not in (1, new) for old, new in zip(type.shape, shape)):
        raise CompilationError(
            f"cannot broadcast {list(type.shape)} to {list(shape)}",
            cause="only a dimension of extent 1 can grow",
            fix="add dimensions with `x[:, None]` or `x[None, :]`",
        )
    if layout is not None and layouts.is_resolved(layout) and layout.rank == type.rank:
        needed = TensorType(type.element, type.shape, projected_layout(layout, shape, type.shape))
        if checks.same_layout(needed, type):
            return TensorType(type.element, shape, layout)
    return derived_type(type, shape, layouts.broadcast_layout, shape)


def projected_layout(layout: DistributedLayout, shape: Shape, source_shape: Shape) -> DistributedLayout:
    """Returns the layout that a tensor of `source_shape` must have, for its broadcast to `shape` to have `layout`."""
    bases = layout.to_linear(shape).bases
    kept = {
        name: [[index if extent > 1 else 0 for index, extent in zip(basis, source_shape)] for basis in vectors]
        for name, vectors in bases.items()
    }
    projection = _from_bases(rounded(source_shape), kept)
    return layout if layouts.same_distribution(projection, layout, source_shape) else projection


@declare("gl.reshape")
def reshape(b: Builder, x: Value, *, shape: Shape) -> Type:
    type = input_tensor(x, "reshape")
    return TensorType(type.element, shape, layouts.reshape_layout(type.layout, type.shape, shape))


def check_order(order: Sequence[int], rank: int) -> None:
    if sorted(order) != list(range(rank)):
        raise CompilationError(
            f"{list(order)} is not an order of {rank} dimensions", fix=f"name each of 0 to {rank - 1} once"
        )


@declare("gl.permute")
def permute(b: Builder, x: Value, *, order: tuple[int, ...]) -> Type:
    type = input_tensor(x, "permute")
    check_order(order, type.rank)
    return derived_type(type, [type.shape[dim] for dim in order], layouts.permute_layout, order)


@declare("gl.join")
def join(b: Builder, x: Value, y: Value) -> Type:
    """Stacks two tensors along a new last dimension."""
    checks.expect_element(y, [input_tensor(x, "join").element], "each input of this join")
    type = checks.common_type("join", x, y)
    return derived_type(type, (*type.shape, 2), layouts.join_layout)


@declare("gl.split")
def split(b: Builder, x: Value) -> list[Type]:
    """Undoes `join`. A tensor of shape [2] gives two scalars."""
    type = input_tensor(x, "split")
    if type.shape[-1] != 2:
        raise CompilationError("split needs a last extent of 2", cause=f"the tensor is {type}", fix="reshape it first")
    if type.rank == 1 and layouts.is_resolved(type.layout) and len(layouts.registers(type.layout, type.shape)) < 2:
        raise CompilationError(
            "split needs both elements of each pair in one thread",
            cause=f"different threads hold the two elements in {type.layout!r}",
            fix="convert first to a layout whose `size_per_thread` is [2]",
        )
    return [derived_type(type, type.shape[:-1], layouts.split_layout) if type.rank > 1 else type.element] * 2


@declare("gl.subtile")
def subtile(b: Builder, x: Value, *, shape: Shape, offsets: tuple[int, ...]) -> Type:
    """Returns the part of `x` of this shape at these offsets. It is a choice of registers: no data moves."""
    type = input_tensor(x, "subtile")
    steps = rounded(shape)
    if not len(shape) == len(offsets) == type.rank or any(
        extent < 1 or first % step or not 0 <= first <= whole - extent
        for first, extent, step, whole in zip(offsets, shape, steps, type.shape)
    ):
        raise CompilationError(
            f"a {type} tensor has no subtile of shape {list(shape)} at {list(offsets)}",
            fix="stay inside the tensor, and start each dimension at a multiple of its extent's next power of two",
        )
    if not layouts.is_resolved(type.layout):
        return TensorType(type.element, shape, layouts.AutoLayout())
    bases = type.layout.to_linear(type.shape).bases
    inside = {name: [v for v in vectors if all(map(int.__lt__, v, steps))] for name, vectors in bases.items()}
    mixed = any(any(map(int.__mod__, v, steps)) for v in bases["register"] if v not in inside["register"])
    if mixed or any(inside[name] != list(bases[name]) for name in ("lane", "warp", "block")):
        raise CompilationError(
            f"a subtile of shape {list(shape)} would cut through lanes or warps",
            cause=f"in {type.layout!r}, some threads hold none of it",
            fix="take a larger subtile, or convert to a layout that keeps this dimension in registers",
        )
    own = _from_bases(steps, inside)
    return TensorType(type.element, shape, type.layout if layouts.same_distribution(type.layout, own, shape) else own)


@declare("gl.unpack_fp4")
def unpack_fp4(b: Builder, x: Value, *, axis: int) -> Type:
    """Doubles `axis` of an int8 tensor: each byte gives its low four bits, then its high four, as int8."""
    type = input_tensor(x, "fp4_to_fp")
    checks.expect_axis(axis, type.rank)
    order = [*range(axis + 1), type.rank, *range(axis + 1, type.rank)]
    pairs = derived_type(type, (*type.shape, 2), layouts.join_layout)
    pairs = derived_type(pairs, [pairs.shape[dim] for dim in order], layouts.permute_layout, order)
    shape = tuple(extent * 2 if dim == axis else extent for dim, extent in enumerate(type.shape))
    return derived_type(pairs, shape, layouts.reshape_layout, shape)
