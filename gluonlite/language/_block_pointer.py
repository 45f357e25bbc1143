"""Block pointers: a window on a strided array, which `load` and `store` turn into addresses and a mask."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gluonlite import layouts
from gluonlite.core.dtypes import int32, int64, pointer_type
from gluonlite.core.errors import CompilationError
from gluonlite.core.function import base_value
from gluonlite.ir import ops
from gluonlite.language import _constexpr
from gluonlite.language._builtin import (
    axis_index,
    builtin,
    describe,
    instance,
    must_use_result,
    one_of,
    static_ints,
)
from gluonlite.language._constexpr import is_sequence
from gluonlite.language._shapes import indices_along, zeros
from gluonlite.language._structure import with_parts
from gluonlite.language._tensor import convert, integer, layout_of, method, shape_of, tensor, to_tensor
from gluonlite.language._types import block_type, checked_shape

_returns_the_moved_pointer = must_use_result("it leaves its argument as it was, and returns a new block pointer")


def _one_each(values: Any, rank: int, what: str) -> Sequence[Any]:
    values = values if is_sequence(values) else [values]
    if len(values) != rank:
        raise CompilationError(f"`{what}` has {len(values)} entries for a block of rank {rank}", fix=f"give {rank}")
    return values


class block_pointer(base_value):
    """This is what `make_block_ptr` returns."""

    def __init__(self, base: tensor, shape: Any, strides: Any, offsets: Any, block_shape: Any, layout: Any) -> None:
        self.base, self.block_shape, self.layout = base, _constexpr.tuple(block_shape), layout
        rank = len(block_shape)
        self.shape = _constexpr.tuple(integer(x, int64, "an extent") for x in _one_each(shape, rank, "shape"))
        self.strides = _constexpr.tuple(integer(x, int64, "a stride") for x in _one_each(strides, rank, "strides"))
        self.offsets = _constexpr.tuple(integer(x, int64, "an offset") for x in _one_each(offsets, rank, "offsets"))

    @property
    def type(self) -> pointer_type:
        """This is a pointer to the type of the block."""
        return pointer_type(block_type(self.base.type.element_ty, self.block_shape))

    dtype = type

    def __repr__(self) -> str:
        return str(self.type)

    @_returns_the_moved_pointer
    def advance(self, offsets: Any) -> block_pointer:
        """Does the same as `gl.advance`."""
        return advance(self, offsets)

    def store(self, value: Any, *args: Any, **kwargs: Any) -> None:
        """Does the same as `gl.store`."""
        tensor.store(self, value, *args, **kwargs)  # type: ignore[attr-defined]

    def _addresses(self, layout: Any, boundary_check: Any, *unwanted: Any) -> tuple[tensor, tensor | None]:
        if any(argument is not None for argument in unwanted):
            raise CompilationError("a block pointer takes no `mask` or `other`", fix="use `boundary_check`")
        dims = boundary_check if is_sequence(boundary_check) else [boundary_check]
        checked = [axis_index(dim, len(self.shape)) for dim in dims]
        tile = zeros(self.block_shape, int32, layout)
        pointer, mask = self.base, None
        for dim, (extent, stride, offset) in enumerate(zip(self.shape, self.strides, self.offsets)):
            index = convert(indices_along(tile, dim), int64) + offset
            pointer = pointer + index * stride
            if dim in checked:
                inside = (index >= 0) & (index < extent)
                mask = inside if mask is None else mask & inside
        return pointer, mask

    def _for_load(self, mask: Any, other: Any, boundary_check: Any, padding: str) -> tuple[tensor, Any, Any]:
        pointer, mask = self._addresses(self.layout, boundary_check, mask, other)
        choices = ("", "zero", "nan") if self.base.type.element_ty.is_floating() else ("", "zero")
        pads_with_nan = one_of(padding, choices, "padding_option") == "nan" and mask is not None
        return pointer, mask, float("nan") if pads_with_nan else None

    def _for_store(self, value: Any, mask: Any, boundary_check: Any) -> tuple[tensor, Any]:
        x = to_tensor(value)
        own = len(shape_of(x)) == len(self.shape) and layouts.is_resolved(layout_of(x))
        return self._addresses(layout_of(x) if own else self.layout, boundary_check, mask)


@builtin
def make_block_ptr(
    base: tensor, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any, *, layout: Any = None
) -> block_pointer:
    """Returns a window of `block_shape` at `offsets` in the array at `base`.

    `order` lists its dimensions, fastest first.

    Loads give a tensor in `layout`. By default the compiler chooses one that suits the strides.
    """
    if not (isinstance(base, tensor) and isinstance(base.type, pointer_type)):
        raise CompilationError(f"the base must be one pointer, not {describe(base)}", fix="pass the array's parameter")
    block_shape = checked_shape(block_shape if is_sequence(block_shape) else [block_shape])
    order = static_ints(_one_each(order, len(block_shape), "order"), "`order`")
    ops.check_order(order, len(block_shape))
    return block_pointer(base, shape, strides, offsets, block_shape, layout)


@method
@_returns_the_moved_pointer
@builtin
def advance(base: block_pointer, offsets: Any) -> block_pointer:
    """Returns a block pointer whose window has moved by `offsets` elements."""
    instance(base, block_pointer, "the first argument of `advance`", "a block pointer")
    steps = _one_each(offsets, len(base.offsets), "offsets")
    moved = (old + integer(step, int64, "an offset") for old, step in zip(base.offsets, steps))
    return with_parts(base, {"offsets": _constexpr.tuple(moved)})
