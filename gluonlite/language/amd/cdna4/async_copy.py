"""Copies from global to shared memory that do not pass through registers.

Each lane copies 16 bytes at a time on gfx950, or 4 on either chip, and a wave's lanes must fill one contiguous run of
shared memory, in any order.
"""

from __future__ import annotations

from typing import Any

from gluonlite.ir import ops
from gluonlite.language._builtin import builtin, emit, static
from gluonlite.language._memory import aligned, pointee
from gluonlite.language._shared import buffer_operand, shared_memory_descriptor
from gluonlite.language._tensor import convert, tensor
from gluonlite.language.amd.cdna3 import _source
from gluonlite.language.nvidia.ampere.async_copy import commit_group, wait_group

__all__ = ["buffer_load_to_shared", "commit_group", "global_load_to_shared", "load_shared_relaxed", "wait_group"]


def _copy(dest: Any, operands: list[Any], cache_modifier: Any) -> None:
    cache = static(cache_modifier, "`cache_modifier`") or ""
    emit(ops.direct_copy, buffer_operand(dest, "the destination"), *operands, cache=cache)


@builtin
def global_load_to_shared(
    dest: shared_memory_descriptor, ptr: Any, mask: Any = None, other: Any = None, cache_modifier: str = ""
) -> None:
    """Starts copying the elements at `ptr` into `dest`. Where `mask` is false, `dest` gets `other`, or else zero."""
    element = pointee(ptr, "global_load_to_shared")
    ptr, mask, other = aligned(ptr, mask, None if other is None else convert(other, element))
    _copy(dest, [ptr, None, mask, None if mask is None else other], cache_modifier)


@builtin
def buffer_load_to_shared(
    dest: shared_memory_descriptor,
    ptr: Any,
    offsets: Any,
    mask: Any = None,
    other: Any = None,
    cache_modifier: str = "",
) -> None:
    """Does `global_load_to_shared` of `ptr + offsets`, and is to it as `buffer_load` is to `gl.load`."""
    _copy(dest, _source("buffer_load_to_shared", ptr, offsets, mask, other), cache_modifier)


@builtin
def load_shared_relaxed(smem: shared_memory_descriptor, layout: Any) -> tensor:
    """Does `smem.load(layout)`. Neither waits for copies in flight: `wait_group` does."""
    return buffer_operand(smem, "the source").load(layout)
