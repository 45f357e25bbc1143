"""mbarriers, fences, and barriers beyond one partition."""

from __future__ import annotations

from gluonlite.core.errors import CompilationError
from gluonlite.ir import Op, Value, ops
from gluonlite.lowering.context import Context
from gluonlite.lowering.llvm_builder import Number, Predicate
from gluonlite.lowering.llvm_types import I1
from gluonlite.lowering.shared_tile import SharedTile
from gluonlite.nvidia.lowering.partitions import workers_of
from gluonlite.nvidia.lowering.ptx import elected, lowers, ptx, spin

_SPIN_FOR_A_WHILE = (
    "{{ .reg .pred stop; .reg .u64 began, now; mov.u64 began, %globaltimer; "
    "again: mbarrier.{}.b64 {out}, [{}], {}; mov.u64 now, %globaltimer; sub.u64 now, now, began; "
    "setp.gt.u64 stop, now, {}; or.pred stop, stop, {out}; @!stop bra again; }}"
)
_PATIENCE_SECONDS = 5


def _one_lane(cx: Context) -> Predicate:
    return elected(cx.code) if "elect" in cx.target.features else cx.thread_bits_clear(31)


def leader(cx: Context, predicate: Value | None = None) -> Predicate:
    """Returns what is true in the one thread that acts for the partition, provided that `predicate` holds."""
    return cx.code.all_of(cx.scalar(predicate), cx.code.equal(cx.warp, 0), _one_lane(cx))


def barrier_address(cx: Context, barrier: Value) -> Number:
    return SharedTile.of(cx, barrier).address()


def _scale(cx: Context, op: Op) -> int:
    return max(cx.memory.arrivals.scale.get(owner, 1) for owner in cx.memory.aliases.owners(op["barrier"]))


def _holds_barrier(cx: Context, op: Op) -> Predicate:
    """An mbarrier that CTAs share lives in the lowest of them."""
    return cx.code.equal(cx.code.bits(cx.hardware.cta_rank(), ops.sharing_mask(op["barrier"].type)), 0)


def _destination(cx: Context, op: Op, block: Number | None = None) -> tuple[str, Number]:
    """Returns the state space and address to arrive at: in the CTA `block`, or else where the mbarrier is."""
    address, shared_by = barrier_address(cx, op["barrier"]), ops.sharing_mask(op["barrier"].type)
    if block is None and not shared_by:
        return ".shared::cta" if "cluster" in cx.target.features else ".shared", address
    block = cx.code.bits(cx.hardware.cta_rank(), ~shared_by) if block is None else block
    return ".shared::cluster", cx.hardware.address_in_cta(address, block)


def _arrive(cx: Context, space: str, address: Number, count: int, when: Predicate) -> None:
    if "mbarrier.arrive.count" in cx.target.features:
        ptx(cx.code, "mbarrier.arrive{}.b64 _, [{}], {}", space, address, count, when=when)
    else:  # before sm_90 an arrival that may complete the phase cannot carry a count
        for _ in range(count):
            ptx(cx.code, "mbarrier.arrive.shared.b64 _, [{}]", address, when=when)


@lowers(ops.mbarrier_init)
def _init(cx: Context, op: Op) -> None:
    count = op["count"] * _scale(cx, op) << ops.sharing_mask(op["barrier"].type).bit_count()
    if count > ops.MAX_MBARRIER_COUNT:
        raise CompilationError(
            f"an mbarrier cannot count {count} arrivals from the blocks that share it", fix="use fewer"
        )
    when = cx.code.once(("initialises", cx.partition), lambda: leader(cx))
    ptx(cx.code, "mbarrier.init.shared.b64 [{}], {}", barrier_address(cx, op["barrier"]), count, when=when)
    if "cluster" in cx.target.features:
        ptx(cx.code, "fence.mbarrier_init.release.cluster")


@lowers(ops.mbarrier_invalidate)
def _invalidate(cx: Context, op: Op) -> None:
    ptx(cx.code, "mbarrier.inval.shared.b64 [{}]", barrier_address(cx, op["barrier"]), when=leader(cx))


def _route(cx: Context, op: Op, all_ctas: bool = False) -> tuple[str, Number, Predicate]:
    """Returns the state space and address to arrive at, and which lanes of a warp arrive."""
    code, num_ctas = cx.code, cx.kernel.options.num_ctas
    if num_ctas == 1 or not (all_ctas or op["from_cta"] is not None):
        lane = _one_lane(cx)
        return *_destination(cx, op), lane
    cx.hardware.warp_barrier()  # there is a lane for each CTA
    rank = code.bits(cx.thread, num_ctas - 1)
    lanes = cx.thread_bits_clear(32 - num_ctas)
    if not all_ctas:
        lanes = code.all_of(lanes, code.equal(code.bits(rank, op["from_cta"]), cx.hardware.cta_rank()))
    return *_destination(cx, op, rank), lanes


@lowers(ops.mbarrier_expect)
def _expect(cx: Context, op: Op) -> None:
    code, size = cx.code, cx.number(op["size_bytes"])
    first_warp = code.all_of(cx.scalar(op["predicate"]), code.equal(cx.warp, 0))
    space, address, lanes = _route(cx, op)
    when = code.all_of(first_warp, lanes)
    if _scale(cx, op) == 1:
        ptx(code, "mbarrier.arrive.expect_tx{}.b64 _, [{}], {}", space, address, size, when=when)
    else:
        ptx(code, "mbarrier.expect_tx{}.b64 [{}], {}", space, address, size, when=when)
        _arrive(cx, space, address, _scale(cx, op), when)


@lowers(ops.mbarrier_arrive)
def _arrive_for_partition(cx: Context, op: Op) -> None:
    code, count, warp = cx.code, op["count"] * _scale(cx, op), None
    if op in cx.memory.arrivals.by_warp:
        cx.hardware.warp_barrier()
        count //= len(cx.partition.warps)
    else:
        warp = code.equal(cx.warp, 0)
    space, address, lanes = _route(cx, op, op["all_ctas"])
    _arrive(cx, space, address, count, code.all_of(cx.scalar(op["predicate"]), warp, lanes))


@lowers(ops.mbarrier_wait)
def _wait(cx: Context, op: Op) -> None:
    code = cx.code
    test = "try_wait.parity.shared::cta" if "mbarrier.try_wait" in cx.target.features else "test_wait.parity.shared"
    with code.only_if(code.all_of(cx.scalar(op["predicate"]), _holds_barrier(cx, op))):
        operands = test, barrier_address(cx, op["barrier"]), code.i32(code.bits(cx.number(op["phase"]), 1))
        if not cx.kernel.options.debug:
            spin(code, *operands)
        else:
            (done,) = ptx(code, _SPIN_FOR_A_WHILE, *operands, _PATIENCE_SECONDS * 10**9, results=[I1])
            with code.only_if(code.op("not_", done)):
                cx.hardware.fail(f"this mbarrier wait did not end within {_PATIENCE_SECONDS} seconds", op.location)
        # The warp may pass the news that the tensor cores are done on to others, with no tcgen05 op of its own.
        if cx.memory.aliases.owners(op["barrier"]) & cx.memory.committed:
            ptx(code, "tcgen05.fence::after_thread_sync")
            ptx(code, "tcgen05.fence::before_thread_sync")


@lowers(ops.fence_async_shared)
def _fence(cx: Context, op: Op) -> None:
    ptx(cx.code, "fence.proxy.async.shared::{}", "cluster" if op["cluster"] else "cta")


@lowers(ops.named_barrier)
def _named_barrier(cx: Context, op: Op) -> None:
    number = workers_of(cx.hardware).barrier_of((op["name"],))
    ptx(cx.code, "bar.{} {}, {}", "sync" if op["wait"] else "arrive", number, op["num_warps"] * 32)


@lowers(ops.grid_dependency_wait, ops.launch_dependents)
def _grid_dependency(cx: Context, op: Op) -> None:
    ptx(cx.code, "griddepcontrol.{}", "wait" if op.declaration is ops.grid_dependency_wait else "launch_dependents")
