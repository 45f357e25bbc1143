"""Loads and stores on global memory."""

from __future__ import annotations

from typing import Any

from gluonlite.core.dtypes import dtype, int1, int8, pointer_type
from gluonlite.core.errors import CompilationError
from gluonlite.ir import ops
from gluonlite.language._block_pointer import block_pointer
from gluonlite.language._builtin import builtin, describe, emit, static_flag
from gluonlite.language._cache_policies import AnyCachePolicy, cache_hints
from gluonlite.language._shapes import broadcast_all
from gluonlite.language._tensor import (
    Picked,
    apply,
    convert,
    literal,
    method,
    reinterpret_bits,
    shape_of,
    tensor,
    to_tensor,
)
from gluonlite.language._write_masks import with_open_masks


def pointee(pointer: Any, what: str, *, writes: bool = False) -> dtype:
    """Returns the type that `pointer` points to."""
    if not (isinstance(pointer, tensor) and isinstance(pointer.dtype, pointer_type)):
        fix = "pass an array for that parameter" if pointer is None else "add offsets to a pointer: `base + offsets`"
        raise CompilationError(f"`{what}` needs a pointer, not {describe(pointer)}", fix=fix)
    if writes and pointer.dtype.is_const():
        raise CompilationError(f"`{what}` cannot write through a const pointer", fix="remove the `gl.const` annotation")
    return pointer.dtype.element_ty


def aligned(pointer: tensor, mask: Any, *values: tensor | None) -> list[Any]:
    """Returns the pointer, mask and values of a memory op in one shape. An absent or always true mask is None."""
    mask = None if mask is None or literal(mask) else to_tensor(mask)
    mask = convert(mask, int1) if isinstance(mask, Picked) else mask
    if mask is not None and not mask.dtype.is_bool():
        raise CompilationError(f"a mask must be int1, not {mask.dtype}", fix="compare it, as in `mask != 0`")
    operands = [pointer, mask, *values]
    stretched = iter(broadcast_all(*(x for x in operands if x is not None)))
    return [None if x is None else next(stretched) for x in operands]


def aligned_for_write(pointer: tensor, mask: Any, *values: tensor) -> list[Any]:
    """Does what `aligned` does, for a store or atomic, whose mask also takes in those of `only_where`."""
    places, mask, *stretched = aligned(pointer, mask, *values)
    return [places, with_open_masks(places, mask), *stretched]


def in_bytes(pointer: tensor, element: dtype) -> tuple[tensor, dtype]:
    """An int1 is stored as a byte."""
    return (reinterpret_bits(pointer, pointer_type(int8)), int8) if element.is_bool() else (pointer, element)


def check_addresses(what: str, pointer: tensor, *values: Any) -> None:
    """Refuses to write many values through one pointer."""
    for value in values:
        if not shape_of(pointer) and isinstance(value, tensor) and value.numel > 1:
            raise CompilationError(
                f"`{what}` has one address, but {describe(value)} to go with it", fix="add offsets to the pointer"
            )


def _no_block_options(boundary_check: Any, padding_option: Any = "") -> None:
    if boundary_check or padding_option:
        raise CompilationError("`boundary_check` and `padding_option` are for block pointers", fix="use `mask`")


@builtin
def load(
    pointer: Any,
    mask: Any = None,
    other: Any = None,
    boundary_check: Any = (),
    padding_option: str = "",
    cache_modifier: str | None = "",
    eviction_policy: str | None = "",
    volatile: bool = False,
    *,
    cache_policy: AnyCachePolicy | None = None,
) -> tensor:
    """Reads global memory. Where `mask` is false nothing is read, and the result is `other`, or else zero.

    A block pointer takes `boundary_check` (the dimensions to mask) and `padding_option` (`"zero"` or `"nan"`) instead.
    """
    if isinstance(pointer, block_pointer):
        pointer, mask, other = pointer._for_load(mask, other, boundary_check, padding_option)
    else:
        _no_block_options(boundary_check, padding_option)
    element = pointee(pointer, "load")
    if mask is None and other is not None:
        raise CompilationError("`other` is given without a `mask`", fix="pass a mask, or leave `other` out")
    pointer, stored = in_bytes(pointer, element)
    pointer, mask, other = aligned(pointer, mask, None if other is None else convert(convert(other, element), stored))
    hints = cache_hints(cache_modifier, eviction_policy, cache_policy, "a load", "l1 l2 prefetch_bytes")
    fallback = None if mask is None else other
    loaded = apply(ops.load, stored, pointer, mask, fallback, volatile=static_flag(volatile, "volatile"), **hints)
    return convert(loaded, element)


@method
@builtin
def store(
    pointer: Any,
    value: Any,
    mask: Any = None,
    boundary_check: Any = (),
    cache_modifier: str | None = "",
    eviction_policy: str | None = "",
    *,
    cache_policy: AnyCachePolicy | None = None,
) -> None:
    """Writes `value`, converted to the pointer's element type, to global memory where `mask` is true."""
    if isinstance(pointer, block_pointer):
        pointer, mask = pointer._for_store(value, mask, boundary_check)
    else:
        _no_block_options(boundary_check)
    element = pointee(pointer, "store", writes=True)
    check_addresses("store", pointer, value, mask)
    pointer, stored = in_bytes(pointer, element)
    pointer, mask, value = aligned_for_write(pointer, mask, convert(convert(value, element), stored))
    emit(
        ops.store,
        pointer,
        value,
        mask,
        **cache_hints(cache_modifier, eviction_policy, cache_policy, "a store", "l1 l2"),
    )
