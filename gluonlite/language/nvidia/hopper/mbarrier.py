"""Ampere's mbarriers, which on Hopper can also count bytes and be reached from other CTAs."""

from __future__ import annotations

from typing import Any

from gluonlite.core.dtypes import int32
from gluonlite.core.errors import CompilationError
from gluonlite.ir import ops
from gluonlite.language._builtin import builtin, emit, static_flag, static_int
from gluonlite.language._shared import buffer_operand, shared_memory_descriptor
from gluonlite.language._tensor import integer, predicate
from gluonlite.language.nvidia.ampere.mbarrier import MBarrierLayout, allocate_mbarrier, init, invalidate, route, wait

__all__ = ["MBarrierLayout", "allocate_mbarrier", "arrive", "expect", "init", "invalidate", "wait"]


@builtin
def expect(
    mbarrier: shared_memory_descriptor,
    bytes: Any = None,
    pred: Any = True,
    *,
    bytes_per_cta: Any = None,
    from_cta: int | None = None,
) -> None:
    """If `pred` is true, arrives once and makes the phase also wait for copies of that many bytes into this CTA.

    The count may be a run-time value. `bytes_per_cta` is another name for `bytes`. `from_cta` is as for `arrive`.
    """
    if (bytes is None) == (bytes_per_cta is None):
        raise CompilationError(
            "`expect` needs one count of bytes", fix="pass it as in `expect(bar, desc.block_type.nbytes)`"
        )
    size = integer(bytes_per_cta if bytes is None else bytes, int32, "the count of bytes")
    emit(ops.mbarrier_expect, buffer_operand(mbarrier, "the mbarrier"), size, predicate(pred), from_cta=route(from_cta))


@builtin
def arrive(
    mbarrier: shared_memory_descriptor,
    *,
    count: int = 1,
    pred: Any = True,
    all_ctas: bool = False,
    from_cta: int | None = None,
) -> None:
    """If `pred` is true, arrives `count` times for the partition; with `all_ctas`, in every CTA of the cluster.

    `from_cta` is a mask. With it, the mbarrier of the CTA of rank `r` gets its arrival from the CTA `r & from_cta`.
    """
    attributes = {"count": static_int(count, "`count`"), "all_ctas": static_flag(all_ctas, "all_ctas")}
    emit(
        ops.mbarrier_arrive,
        buffer_operand(mbarrier, "the mbarrier"),
        predicate(pred),
        from_cta=route(from_cta),
        **attributes,
    )
