"""Models barriers and fences, and the instructions that change nothing a kernel can see."""

from __future__ import annotations

from gluonlite.core.errors import KernelFault
from gluonlite.nvidia.model import mbarrier
from gluonlite.nvidia.model.assembly import Instruction, model
from gluonlite.nvidia.model.loads import CACHING, SHARED
from gluonlite.simulator.execute import barriers
from gluonlite.simulator.execute.barriers import Barrier
from gluonlite.simulator.execute.cohort import Stall
from gluonlite.simulator.execute.machine import CTA, Cluster
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.memory import checked
from gluonlite.simulator.values import U32, Numbers

_NAMED_BARRIERS = 16


class _NamedBarriers(dict[int, Barrier]):
    def __init__(self, cta: CTA) -> None:
        self._cta = cta

    def __missing__(self, number: int) -> Barrier:
        cta = self._cta
        if number >= _NAMED_BARRIERS:
            fix = f"use a number below {_NAMED_BARRIERS}"
            raise KernelFault("barrier-misuse", f"there is no barrier {number}", fix=fix)
        barrier = self[number] = Barrier(f"barrier {number}", cta.cluster.ordering, lambda: len(cta.live_warps))
        cta.on_warps_ending.append(barrier.try_to_complete)
        return barrier


@model("bar", "barrier", modifiers="cta sync arrive aligned")
def _barrier(op: Instruction) -> None:
    note, name = op.code.note, str(op)

    def arrive(threads: Threads, number: Numbers, count: Numbers) -> None:
        threads.require_whole_warps(name)
        for (own_number, own_count), warps in threads.warps_by(number, count).items():
            if own_count % 32:
                fix = "count whole warps: a multiple of 32"
                raise KernelFault("barrier-misuse", f"this barrier counts {own_count} threads", fix=fix)
            threads.cta.state(_NamedBarriers)[own_number].arrive(threads, warps, own_count // 32 or None, note)

    def wait(threads: Threads, number: Numbers, count: Numbers) -> Stall | None:
        named = threads.cta.state(_NamedBarriers)
        return barriers.wait(threads, {named[key[0]]: w for key, w in threads.warps_by(number, count).items()})

    for effect in [arrive] if "arrive" in op else [arrive, wait]:
        op.effect(effect, op.read(0, U32), op.read(1, U32, 0))


def _cluster_barrier(cluster: Cluster) -> Barrier:
    barrier = Barrier("the cluster barrier", cluster.ordering, lambda: sum(len(b.live_warps) for b in cluster.ctas))
    for cta in cluster.ctas:
        cta.on_warps_ending.append(barrier.try_to_complete)
    return barrier


@model("barrier.cluster", modifiers="arrive wait release acquire relaxed aligned")
def _barrier_of_cluster(op: Instruction) -> None:
    note = op.code.note

    def arrive(threads: Threads) -> None:
        threads.cta.cluster.state(_cluster_barrier).arrive(threads, threads.warps, None, note)

    def wait(threads: Threads) -> Stall | None:
        return barriers.wait(threads, {threads.cta.cluster.state(_cluster_barrier): threads.warps})

    op.effect(arrive if "arrive" in op else wait)


@model("fence.proxy.async", modifiers=f"global {SHARED}")
def _fence_proxy(op: Instruction) -> None:
    def effect(threads: Threads) -> None:
        threads.ordering.fence_proxy(threads.rows)
        mbarrier.publish_initialisations(threads)

    if "global" not in op:
        op.effect(effect)


@model("fence.mbarrier_init.release.cluster")
def _fence_initialisation(op: Instruction) -> None:
    op.effect(mbarrier.publish_initialisations)


@model("fence", "membar", modifiers="sc acq_rel acquire release cta cluster gpu gl sys")
def _fence(op: Instruction) -> None:
    op.effect(checked.fence)


@model("trap")
def _trap(op: Instruction) -> None:
    text = op.code.note.text

    def effect(threads: Threads) -> None:
        raise KernelFault("assertion", "the kernel ran `trap`", cause=text, fix="check the condition that leads here")

    op.effect(effect)


@model(
    "bar.warp.sync",
    "setmaxnreg",
    "griddepcontrol",
    "nanosleep",
    "pmevent",
    "prefetch",
    "cp.async.bulk.prefetch",
    "fence.proxy.tensormap::generic",
    modifiers=f"inc dec sync aligned wait launch_dependents tensormap tensor [1-5]d tile L[12] global param const "
    f"acquire release cta cluster gpu sys {CACHING}",
)
def _nothing(op: Instruction) -> None:
    """The lanes of a warp always run together here, launches never overlap, and there are no caches."""
