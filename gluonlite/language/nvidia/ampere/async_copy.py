"""`cp.async`: copies from global to shared memory that do not pass through registers."""

from __future__ import annotations

from typing import Any

from gluonlite.ir import ops
from gluonlite.language._builtin import builtin, emit, static_flag, static_int
from gluonlite.language._cache_policies import AnyCachePolicy, cache_hints
from gluonlite.language._memory import aligned, pointee
from gluonlite.language._shared import buffer_operand, shared_memory_descriptor

__all__ = ["async_copy_global_to_shared", "async_load", "commit_group", "mbarrier_arrive", "wait_group"]


@builtin
def async_load(
    smem: shared_memory_descriptor,
    pointer: Any,
    mask: Any = None,
    cache_modifier: str | None = None,
    eviction_policy: str | None = None,
    volatile: bool = False,
    cache_policy: AnyCachePolicy | None = None,
) -> None:
    """Starts copying the elements at `pointer` into `smem`. Where `mask` is false, `smem` gets zero.

    An eviction policy has no effect: ptxas can assemble a copy that has one into an illegal instruction.
    """
    pointee(pointer, "async_load")
    hints = cache_hints(cache_modifier, eviction_policy, cache_policy, "an async copy", "l2 prefetch_bytes")
    emit(ops.async_copy, buffer_operand(smem, "the destination"), *aligned(pointer, mask), **hints)


async_copy_global_to_shared = async_load


@builtin
def commit_group() -> None:
    """Closes a group of the copies started since the last group."""
    emit(ops.async_commit)


@builtin
def wait_group(num_outstanding: int = 0) -> None:
    """Waits until at most `num_outstanding` groups, the newest, are unfinished."""
    emit(ops.async_wait, pending=static_int(num_outstanding, "`num_outstanding`"))


@builtin
def mbarrier_arrive(mbarrier: shared_memory_descriptor, increment_count: bool = True) -> None:
    """Makes each thread arrive at `mbarrier` when its earlier copies are done.

    With `increment_count` these arrivals are on top of the barrier's count. Without, the count must include them.
    """
    increment = static_flag(increment_count, "increment_count")
    emit(ops.async_copy_arrive, buffer_operand(mbarrier, "the mbarrier"), increment_count=increment)
