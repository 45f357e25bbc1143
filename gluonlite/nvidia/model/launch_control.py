"""Models cluster launch control, with which a cluster cancels one that has not started.

A card may refuse any request, so no program can count on how many succeed. Here a cluster gets half of the clusters
that were waiting at its first request, rounded up. In a grid of 9, cluster 0 takes over 1 to 4, cluster 5 takes 6 and
7, and cluster 8 is refused at once. So even a small grid has both answers, and several clusters that work.
"""

from __future__ import annotations

import operator
from dataclasses import replace

import numpy as np

from gluonlite.core.errors import KernelFault
from gluonlite.nvidia.model import mbarrier
from gluonlite.nvidia.model.assembly import Instruction, model
from gluonlite.nvidia.model.bulk import FENCE
from gluonlite.simulator.execute.machine import CTA, Cluster
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.memory import checked
from gluonlite.simulator.memory.access import AccessKind, Site, lone_access
from gluonlite.simulator.memory.checked import Space
from gluonlite.simulator.memory.shared_memory import RANK_SHIFT
from gluonlite.simulator.races.shadow import fault_at
from gluonlite.simulator.values import BOOL, U8, U32, U64, Numbers

_ANSWER = AccessKind(
    "answer of try_cancel", True, remedy="wait on its mbarrier first, for the phase that it completes", fence=FENCE
)
# The card's 16 bytes are opaque. The model's are the three ids and then one of these words.
_CANCELED, _REFUSED = 0xC1C0_0001, 0xC1C0_0000
_TO_ALL = "multicast::cluster::all"


class _Allowance:
    """This counts how many more of a cluster's requests will succeed."""

    def __init__(self, cluster: Cluster) -> None:
        self.left = -(-operator.length_hint(cluster.launch.unstarted) // 2)


class _Asker:
    """This holds what one CTA knows of its cluster's requests."""

    def __init__(self, cta: CTA) -> None:
        self._cta = cta
        self.saw_refusal = False
        self.answers: dict[int, tuple[int, Site]] = {}
        """For the agent of each mbarrier that gets answers, this has the time and the site of the latest."""
        cta.on_warps_ending.append(self._check_exit)

    def _check_exit(self) -> None:
        cta = self._cta
        if cta.live_warps or not cta.cluster.launch.settings.checks:
            return
        known = cta.cluster.ordering.clocks[cta.warps.start : cta.warps.stop].max(axis=0)
        for agent, (time, site) in self.answers.items():
            if known[agent] < time:
                cause = "nothing waits for its answer, so nothing does the work of a program that it cancels"
                summary, fix = "a block may exit before this request is answered", _ANSWER.remedy
                raise fault_at(site, KernelFault("race", summary, cause=cause, fix=fix))


def _answer(cluster: Cluster) -> np.ndarray:
    allowance, launch = cluster.state(_Allowance), cluster.launch
    allowance.left -= 1
    if allowance.left < 0 or (number := launch.cancel_cluster()) is None:
        return np.array([[0, 0, 0, _REFUSED]], U32).view(U8)
    x, y, z = launch.program_id(number)
    return np.array([[x * len(cluster.ctas), y, z, _CANCELED]], U32).view(U8)


@model("clusterlaunchcontrol.try_cancel", modifiers=f"async shared::cta mbarrier::complete_tx::bytes {_TO_ALL}")
def _try_cancel(op: Instruction) -> None:
    writing, signalling = op.code.site(_ANSWER), op.code.site(replace(mbarrier.ARRIVE, noun="try_cancel"))

    def effect(threads: Threads, *addresses: Numbers) -> None:
        cluster = threads.cta.cluster
        if threads.cta.state(_Asker).saw_refusal:
            raise KernelFault(
                "barrier-misuse",
                "this block asks to cancel a program after it has seen a request refused",
                cause="the PTX ISA leaves that undefined",
                fix="stop asking once `is_canceled()` is false",
            )
        for warp, target, place in threads.each(*addresses):
            answer = _answer(cluster)
            for cta in cluster.ctas if _TO_ALL in op else [threads.cta]:
                there, signal = (x % (1 << RANK_SHIFT) | cta.rank << RANK_SHIFT for x in (target, place))
                barrier = mbarrier.use(threads, signalling, signal, [warp])
                barrier.start_copy(warp)
                clock = threads.ordering.clocks[warp]
                access = lone_access(writing, threads.cta, clock, barrier.signal.agent, barrier.signal.time)
                checked.write(Space.SHARED, access, np.array([there]), answer)
                cta.state(_Asker).answers[barrier.signal.agent] = barrier.signal.time, writing
                barrier.finish_copy(warp, answer.size)
        threads.ordering.tick(threads.rows)

    op.effect(effect, op.address(0), op.address(1))


@model("clusterlaunchcontrol.query_cancel", modifiers="is_canceled get_first_ctaid(::[xyz])? v4")
def _query(op: Instruction) -> None:
    *ids, status = op.code.regroup(op.read_all(1, U64), U32)

    def is_canceled(threads: Threads, word: Numbers) -> list[Numbers]:
        words = threads.take(word)
        if not np.isin(words, (_CANCELED, _REFUSED)).all():
            summary, fix = "these bytes are not an answer of try_cancel", "read the buffer that `try_cancel` was given"
            raise KernelFault("uninitialized", summary, fix=fix)
        threads.cta.state(_Asker).saw_refusal |= bool((words == _REFUSED).any())
        return [words == _CANCELED]

    def require_canceled(threads: Threads, word: Numbers) -> None:
        if not is_canceled(threads, word)[0].all():
            fix = "read it only where `is_canceled` is true"
            raise KernelFault("uninitialized", "this reads the id in a request that was refused", fix=fix)

    if "is_canceled" in op:
        op.effect(is_canceled, status, outputs=op.names(0), dtype=BOOL)
        return
    op.effect(require_canceled, status)
    axis = op.parts[2].partition("::")[2]
    for name, value in zip(op.names(0), [ids["xyz".index(axis)]] if axis else [*ids, status], strict=True):
        op.write(name, value)
