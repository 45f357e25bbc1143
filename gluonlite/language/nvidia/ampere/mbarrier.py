"""Barriers in shared memory. One completes a phase when its count of arrivals, and any expected bytes, are in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gluonlite.core.dtypes import int32, int64
from gluonlite.ir import ops
from gluonlite.language._builtin import builtin, emit, static_flag, static_int
from gluonlite.language._program import num_ctas
from gluonlite.language._shared import allocate_shared_memory, buffer_operand, shared_memory_descriptor
from gluonlite.language._structure import leaves
from gluonlite.language._tensor import convert, integer, predicate, to_tensor
from gluonlite.layouts import MBarrierLayout

__all__ = ["MBarrierLayout", "allocate_mbarrier", "arrive", "init", "invalidate", "wait"]


@builtin
def allocate_mbarrier(batch: int | None = None, two_ctas: bool = False) -> shared_memory_descriptor:
    """Allocates shared memory for one mbarrier, or for `batch` of them.

    With `two_ctas`, each pair of CTAs shares one.
    """
    ctas = num_ctas()
    layout = MBarrierLayout.multicta(ctas, static_flag(two_ctas, "two_ctas"))
    stages = [] if batch is None else [static_int(batch, "`batch`")]
    return allocate_shared_memory(int64, [*stages, ctas // 2 if two_ctas else ctas], layout)


@builtin
def init(mbarrier: shared_memory_descriptor, count: int) -> None:
    """Starts phase 0, to end after `count` arrivals. A whole partition arrives as one."""
    emit(ops.mbarrier_init, buffer_operand(mbarrier, "the mbarrier"), count=static_int(count, "`count`"))


@builtin
def invalidate(mbarrier: shared_memory_descriptor) -> None:
    """Ends the mbarrier's life, so that its memory may hold something else."""
    emit(ops.mbarrier_invalidate, buffer_operand(mbarrier, "the mbarrier"))


def route(from_cta: Any) -> int | None:
    """Returns the mask that says which CTA arrives on each mbarrier, or None if each CTA arrives on its own."""
    mask = None if from_cta is None else static_int(from_cta, "`from_cta`")
    return None if mask == num_ctas() - 1 else mask


@builtin
def arrive(mbarrier: shared_memory_descriptor, *, pred: Any = True, from_cta: int | None = None) -> None:
    """Arrives once for the whole partition, if `pred` is true. `from_cta` is as for Hopper's `arrive`."""
    emit(ops.mbarrier_arrive, buffer_operand(mbarrier, "the mbarrier"), predicate(pred), from_cta=route(from_cta))


@builtin
def wait(mbarrier: shared_memory_descriptor, phase: Any, pred: Any = True, deps: Sequence[Any] = ()) -> None:
    """Waits, if `pred` is true, until the phase with the parity of `phase` is over. Keeps the buffers `deps` alive."""
    barrier = buffer_operand(mbarrier, "the mbarrier")
    low_bits = convert(phase, int32) if to_tensor(phase).dtype.is_int() else phase
    emit(ops.mbarrier_wait, barrier, integer(low_bits, int32, "the phase"), predicate(pred), leaves(deps))
