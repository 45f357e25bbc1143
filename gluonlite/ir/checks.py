"""Checks that many ops share."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from gluonlite import layouts
from gluonlite.core import dtypes
from gluonlite.core.errors import CompilationError, Error, OutOfResources, refusal
from gluonlite.ir.graph import Op, Value
from gluonlite.ir.types import SharedType, TensorMemoryType, TensorType, element_of

MAX_VALUES_PER_THREAD = 2048
"""A thread has at most 512 registers, so far larger tiles only spill, after minutes in the assembler."""


@functools.lru_cache(maxsize=4096)
def check_tensor(type: TensorType, warp_size: int, num_warps: int, num_ctas: int) -> None:
    """Refuses a tensor type whose layout does not fit its shape or the warps that hold it."""
    if not isinstance(type.layout, layouts.DistributedLayout):
        raise CompilationError(
            "a tensor needs a distributed layout",
            cause=f"the layout is {type.layout!r}",
            fix="pass a layout such as BlockedLayout; shared layouts are for allocate_shared_memory",
        )
    if not layouts.is_resolved(type.layout):
        return
    layouts.check_distributed(type.layout, type.shape, warp_size=warp_size, num_warps=num_warps, num_ctas=num_ctas)
    count = 1 << layouts.gf2.rank(type.layout.to_linear(type.shape).columns("register"))
    if count > MAX_VALUES_PER_THREAD:
        raise OutOfResources(
            f"a {type} tensor is too large for {num_warps} warps",
            cause=f"each thread would hold {count} values, and the limit is {MAX_VALUES_PER_THREAD}",
            fix="use a smaller tile and a loop, or more warps",
        )


def common_type(what: str, *values: Value | None) -> Any:
    """Returns the type of the first value, after checking that the others have its shape and mean its layout."""
    first, *others = (value for value in values if value is not None)
    if isinstance(first.type, TensorType) and not layouts.is_resolved(first.type.layout):
        resolved = [v for v in others if isinstance(v.type, TensorType) and layouts.is_resolved(v.type.layout)]
        if resolved and resolved[0].type.shape == first.type.shape:
            model = common_type(what, *resolved)
            return TensorType(first.type.element, model.shape, model.layout)
    for other in others:
        if other.type is not first.type:
            _check_agree(what, first, other)
    return first.type


def _check_agree(what: str, first: Value, other: Value) -> None:
    shape, other_shape = (getattr(value.type, "shape", ()) for value in (first, other))
    if shape != other_shape:
        raise CompilationError(
            f"the operands of {what} have different shapes",
            cause=f"they are {list(shape)} and {list(other_shape)}",
            fix="broadcast or reshape one of them",
        )
    if shape and not same_layout(first.type, other.type):
        raise CompilationError(
            f"the operands of {what} have different layouts",
            cause=f"{first.describe('one')} has {first.type.layout!r}\n"
            f"{other.describe('the other')} has {other.type.layout!r}\n"
            + layouts.describe_difference(first.type.layout, other.type.layout, shape),
            fix=f"write `convert_layout({other.name or 'y'}, {first.name or 'x'}.type.layout)`, "
            "or make both in one layout",
        )


def same_layout(a: TensorType, b: TensorType) -> bool:
    """Says whether two tensors of one shape may be used together."""
    if a.layout == b.layout or not (layouts.is_resolved(a.layout) and layouts.is_resolved(b.layout)):
        return True
    return layouts.same_distribution(a.layout, b.layout, a.shape)


def expect(value: Value, kind: type, role: str) -> Any:
    """Returns the type of `value`, which must be a `kind`."""
    if not isinstance(value.type, kind):
        words = {TensorType: "a tensor", SharedType: "a shared memory descriptor", dtypes.dtype: "a scalar"}
        words[TensorMemoryType] = "a tensor memory descriptor"
        wanted = words.get(kind, "a tensor descriptor")
        found = next((word for k, word in words.items() if isinstance(value.type, k)), "a tensor descriptor")
        raise CompilationError(
            f"{role} must be {wanted}", cause=f"it is {found} of type {value.type}", fix=f"pass {wanted}"
        )
    return value.type


def expect_element(value: Value | None, allowed: Iterable[dtypes.dtype], role: str) -> None:
    """Checks the element type of an optional operand."""
    if value is not None and element_of(value.type) not in allowed:
        wanted = " or ".join(map(str, allowed))
        raise CompilationError(
            f"{role} must be {wanted}", cause=f"it is {element_of(value.type)}", fix="convert it with `.to(...)`"
        )


def expect_scalar(value: Value | None, type: dtypes.dtype, role: str) -> None:
    if value is not None:
        expect(value, dtypes.dtype, role)
        expect_element(value, [type], role)


def expect_choice(value: Any, choices: Iterable[Any], role: str) -> None:
    if value not in choices:
        raise CompilationError(f"{role} cannot be {value!r}", fix=f"use one of {', '.join(map(repr, choices))}")


def expect_axis(axis: int, rank: int) -> None:
    if not 0 <= axis < rank:
        raise CompilationError(f"axis {axis} is out of range", cause=f"the rank is {rank}", fix="use a smaller axis")


def expect_power_of_two(extents: Iterable[int], what: str) -> None:
    for extent in extents:
        if extent & extent - 1:
            raise CompilationError(
                f"{what} needs extents that are powers of two",
                cause=f"an extent is {extent}",
                fix=f"use {1 << extent.bit_length() - 1} or {1 << extent.bit_length()}",
            )


@contextmanager
def blaming(op: Op) -> Iterator[None]:
    """Gives the line of `op` to any error that has no line of the kernel yet."""
    try:
        yield
    except Error as error:
        inner = [inner.location for inner in op.nested()]
        raise error if error.location in inner else refusal(error, op.location) from None
