"""Barriers, mbarriers and fences. A `predicate` is an optional int1 scalar: the op does nothing where it is false."""

from __future__ import annotations

from gluonlite.core import dtypes
from gluonlite.core.errors import CompilationError
from gluonlite.ir import checks
from gluonlite.ir.builder import Builder
from gluonlite.ir.declare import declare
from gluonlite.ir.effects import (
    Access,
    Arrives,
    Effect,
    FencesProxy,
    Holds,
    Initialises,
    JoinsBarrier,
    ReachesCluster,
    Releases,
    Retires,
    Synchronises,
    Waits,
)
from gluonlite.ir.graph import Op, Value
from gluonlite.ir.ops.memory import check_pending
from gluonlite.ir.types import SharedType

MAX_MBARRIER_COUNT = 2**20 - 1
"""A phase counts at most this many arrivals or bytes (PTX ISA, "Contents of the mbarrier object")."""


@declare("gl.barrier", Synchronises())
def barrier(b: Builder) -> None:
    """Waits for every thread of the partition."""


@declare("gl.placed_barrier", Synchronises())
def placed_barrier(b: Builder) -> None:
    """This is a `barrier` that the compiler added."""


@declare(
    "gl.cluster_barrier",
    effects=lambda op: (Synchronises(cluster=True, orders_memory=not op["relaxed"]),),
    needs="cluster",
)
def cluster_barrier(b: Builder, *, relaxed: bool = False) -> None:
    """Waits for every thread of the partition, in every CTA of the cluster. A relaxed one orders no memory."""


@declare(
    "gl.named_barrier", effects=lambda op: (JoinsBarrier("name", "num_warps", op["wait"]),), needs="warp_specialize"
)
def named_barrier(b: Builder, *, name: int | str, num_warps: int, wait: bool) -> None:
    """The partition's warps arrive at the barrier `name`, and may `wait` until `num_warps` warps have."""
    if not b.num_warps <= num_warps <= b.target.max_threads // b.target.warp_size:
        raise CompilationError(
            f"a named barrier cannot count {num_warps} warps",
            cause=f"this partition alone brings {b.num_warps}",
            fix="count the warps of every partition that arrives or waits",
        )


@declare("gl.fence_async_shared", FencesProxy(), needs="fence.proxy.async")
def fence_async_shared(b: Builder, *, cluster: bool = False) -> None:
    """Orders ordinary shared accesses before later TMA copies and wgmmas."""


def sharing_mask(type: SharedType) -> int:
    """Returns the bits of a CTA's rank that do not matter to an mbarrier. CTAs that differ only in them share it."""
    return sum(1 << bit for bit, column in enumerate(type.placement.block_columns) if not column)


def check_mbarrier(barrier: Value, predicate: Value | None = None) -> SharedType:
    type = checks.expect(barrier, SharedType, "the mbarrier")
    if type.element != dtypes.int64 or type.elements_per_cta != 1:
        raise CompilationError(
            f"{barrier.describe('the operand')} is not one mbarrier",
            cause=f"it is {type}, and an mbarrier is one int64 in each block",
            fix="allocate it with `mbarrier.allocate_mbarrier()`, and pick one of several with `.index(i)`",
        )
    checks.expect_scalar(predicate, dtypes.int1, "pred")
    return type


def _check_count(count: int | None, least: int, what: str) -> None:
    if count is not None and not least <= count <= MAX_MBARRIER_COUNT:
        raise CompilationError(
            f"an mbarrier cannot count {count} {what}", fix=f"use a number from {least} to {MAX_MBARRIER_COUNT}"
        )


@declare(
    "gl.mbarrier_init", Access("barrier", writes=True, leader=True), Initialises("barrier", "count"), needs="mbarrier"
)
def mbarrier_init(b: Builder, barrier: Value, *, count: int) -> None:
    check_mbarrier(barrier)
    _check_count(count, 1, "arrivals")


@declare("gl.mbarrier_invalidate", Access("barrier", writes=True, leader=True), needs="mbarrier")
def mbarrier_invalidate(b: Builder, barrier: Value) -> None:
    check_mbarrier(barrier)


def _leaves_cta(op: Op) -> bool:
    return op["from_cta"] is not None or sharing_mask(op["barrier"].type) != 0


def _check_route(b: Builder, barrier: Value, from_cta: int | None, all_ctas: bool = False) -> None:
    if from_cta is not None and (all_ctas or not 0 <= from_cta < b.options.num_ctas):
        raise CompilationError(
            f"from_cta cannot be {from_cta}{' together with all_ctas' * all_ctas}",
            cause="it is a mask: each CTA gets the arrival from the CTA that has only those bits of its rank",
            fix=f"use a number from 0 to {b.options.num_ctas - 1}, without all_ctas",
        )
    if (all_ctas or from_cta is not None) and sharing_mask(barrier.type):
        raise CompilationError(
            f"{'all_ctas' if all_ctas else 'from_cta'} needs an mbarrier in each block",
            cause="a zero basis in its cga_layout makes blocks share this one",
            fix="allocate it with `mbarrier.allocate_mbarrier()`",
        )


def _expect_effects(op: Op) -> tuple[Effect, ...]:
    own = Arrives("barrier", by="leader", expects="size_bytes", scales=True), Releases()
    return (*own, ReachesCluster()) if _leaves_cta(op) else own


def _arrive_effects(op: Op) -> tuple[Effect, ...]:
    own = Arrives("barrier", by="partition", count="count", scales=True), Releases()
    return (*own, ReachesCluster()) if op["all_ctas"] or _leaves_cta(op) else own


@declare("gl.mbarrier_expect", effects=_expect_effects, needs="mbarrier.expect_tx")
def mbarrier_expect(
    b: Builder, barrier: Value, size_bytes: Value, predicate: Value | None, *, from_cta: int | None = None
) -> None:
    """Arrives once, and makes the phase also wait for copies of `size_bytes` (an int32) into this CTA."""
    check_mbarrier(barrier, predicate)
    checks.expect_scalar(size_bytes, dtypes.int32, "the byte count")
    _check_count(size_bytes.constant, 0, "bytes")
    _check_route(b, barrier, from_cta)


@declare("gl.mbarrier_arrive", effects=_arrive_effects, needs="mbarrier")
def mbarrier_arrive(
    b: Builder,
    barrier: Value,
    predicate: Value | None,
    *,
    count: int = 1,
    all_ctas: bool = False,
    from_cta: int | None = None,
) -> None:
    """Arrives `count` times for the whole partition.

    With `all_ctas`, it does so on every CTA's own mbarrier. With `from_cta`, here and in `mbarrier_expect`, the
    mbarrier of the CTA of rank `r` gets its arrival from the CTA of rank `r & from_cta`.
    """
    check_mbarrier(barrier, predicate)
    _check_count(count, 1, "arrivals")
    _check_route(b, barrier, from_cta, all_ctas)


@declare("gl.mbarrier_wait", Waits("barrier"), Holds("deps"), needs="mbarrier")
def mbarrier_wait(b: Builder, barrier: Value, phase: Value, predicate: Value | None, deps: tuple[Value, ...]) -> None:
    """Waits until the phase with the parity of `phase` (an int32) is over. `deps` are buffers to keep until then."""
    check_mbarrier(barrier, predicate)
    checks.expect_scalar(phase, dtypes.int32, "the phase")


@declare("gl.async_copy_arrive", Arrives("barrier", by="threads"), needs="cp.async")
def async_copy_arrive(b: Builder, barrier: Value, *, increment_count: bool) -> None:
    """Every thread arrives once its earlier async copies are done. `increment_count` first adds one to wait for."""
    check_mbarrier(barrier)


@declare("gl.tma_store_wait", Retires("bulk", "pending"), needs="tma")
def tma_store_wait(b: Builder, *, pending: int, read_only: bool = True) -> None:
    """Waits until older TMA stores have read shared memory or, if not `read_only`, have written global memory."""
    check_pending(pending)
