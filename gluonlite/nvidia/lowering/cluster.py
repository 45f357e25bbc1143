"""Barriers across the CTAs of a cluster.

The hardware's barrier needs every warp of the cluster. A partition meets its twins in the other CTAs on mbarriers
instead: its warps meet, one of them arrives in every CTA, and all wait. Two mbarriers alternate, so that no CTA arrives
in a phase before another has seen the one before end. Each warp counts its meetings in a word of shared memory.
"""

from __future__ import annotations

from gluonlite.ir import Block, Op
from gluonlite.ir.effects import Access, Synchronises
from gluonlite.lowering.context import Context
from gluonlite.lowering.interface import Hardware
from gluonlite.lowering.llvm_builder import Number
from gluonlite.nvidia.lowering.ptx import ptx, spin

_MBARRIER_BYTES = 8
_COUNTS = 2 * _MBARRIER_BYTES
"""A partition's counts follow its two mbarriers."""


def hardware_barrier(cx: Context, relaxed: bool = False) -> None:
    ptx(cx.code, "barrier.cluster.arrive{}.aligned", ".relaxed" * relaxed)
    ptx(cx.code, "barrier.cluster.wait.aligned")


def may_meet(hardware: Hardware, region: Block) -> bool:
    """Says whether a partition has a cluster barrier, or an access to another CTA, which may need one."""

    def needs_cluster(op: Op) -> bool:
        scratch = hardware.scratch_of(op)
        barrier = any(effect.cluster for effect in op.effects_of(Synchronises))
        reaches = any(effect.remote for effect in op.effects_of(Access))
        return barrier or reaches or bool(scratch and scratch.cluster)

    return hardware.kernel.options.num_ctas > 1 and any(map(needs_cluster, region.walk()))


def meeting_bytes(num_warps: int) -> int:
    return _COUNTS + -(-4 * num_warps // _MBARRIER_BYTES) * _MBARRIER_BYTES


def initialise_meeting(cx: Context, place: Number, num_warps: int) -> None:
    """Sets up a partition's mbarriers and counts. A hardware barrier must follow."""
    code = cx.code
    with code.only_if(code.equal(cx.thread, 0)):
        for offset in (0, _MBARRIER_BYTES):
            ptx(code, "mbarrier.init.shared.b64 [{}], {}", code.plus(place, offset), cx.kernel.options.num_ctas)
        for warp in range(num_warps):
            cx.hardware.store_shared(code.plus(place, _COUNTS + 4 * warp), [code.i32(0)])
    ptx(code, "fence.mbarrier_init.release.cluster")


def meet(cx: Context, place: Number) -> None:
    """Waits for the threads of this partition in every CTA."""
    code, hardware, num_ctas = cx.code, cx.hardware, cx.kernel.options.num_ctas
    own_count = code.plus(code.plus(place, code.times(cx.warp, 4)), _COUNTS)
    (count,) = hardware.load_shared(own_count, 4)
    cx.barrier()
    hardware.store_shared(own_count, [code.plus(count, 1)])
    mbarrier = code.plus(place, code.times(code.bits(count, 1), _MBARRIER_BYTES))
    in_each_cta = hardware.address_in_cta(mbarrier, code.bits(cx.thread, num_ctas - 1))
    first_lanes = code.below(cx.thread, num_ctas)
    ptx(code, "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [{}]", in_each_cta, when=first_lanes)
    spin(code, "try_wait.parity.acquire.cluster.shared::cta", mbarrier, code.bits(code.shift(count, -1), 1))
