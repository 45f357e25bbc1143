"""Adds the barriers that let the CTAs of a cluster reach into one another's shared memory.

Every CTA runs the same ops, and has its buffers at the same offsets. So the rule within a CTA carries over: two
accesses need a cluster barrier between them if they overlap, one writes, and one is *remote*, which means that it may
reach another CTA. Besides, a CTA must have started before another reaches into it, and must not exit before that ends.
"""

from __future__ import annotations

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gluonlite.core.errors import CompilationError
from gluonlite.core.program import Addition
from gluonlite.ir import Block, Builder, Kernel, Op, ops
from gluonlite.ir.effects import (
    Access,
    Arrives,
    AsyncAccess,
    Initialises,
    JoinsBarrier,
    ReachesCluster,
    Synchronises,
    Waits,
)
from gluonlite.ir.graph import Operand
from gluonlite.lowering.passes.dataflow import NOTHING, State
from gluonlite.lowering.passes.guards import GuardSearch
from gluonlite.lowering.passes.memory_plan import MemoryPlan, Touch

_STARTING, _INITIALISING = "starting", "initialising"
"""The state holds these while other CTAs may not have started, or may not have initialised their mbarriers."""


class _Reach(NamedTuple):
    touch: Touch
    remote: bool


def _remote_accesses(op: Op) -> list[Access]:
    return [effect for effect in op.effects_of(Access) if effect.remote]


def _handed_over(kernel: Kernel, memory: MemoryPlan) -> tuple[Operand, Operand]:
    """Of the buffers with remote accesses, returns those that a copy fills, and those that several partitions use.

    An mbarrier orders such accesses within its own CTA only, so its waits and arrivals stand for them here.
    """
    remote = {
        o for op in kernel.body.walk() for e in _remote_accesses(op) for o in memory.aliases.owners(op[e.operand])
    }
    filled: set[Op] = set()
    for op in kernel.body.walk():
        filled.update(*(memory.aliases.owners(op[e.operand]) for e in op.effects_of(AsyncAccess) if e.writes))
    users: dict[Op, set[Block]] = defaultdict(set)
    for site in (op for op in kernel.body.walk() if op.declaration is ops.warp_specialize):
        for region in site.regions:
            for op in region.walk():
                for owner in memory.aliases.owners(tuple(op[effect.operand] for effect in op.effects_of(Access))):
                    users[owner].add(region)
    shared = {owner for owner, regions in users.items() if len(regions) > 1}
    return tuple(owner.result for owner in remote & filled), tuple(owner.result for owner in remote & shared)


class ClusterGuardSearch(GuardSearch):
    """Places cluster barriers, only where every CTA reaches them."""

    guard = ops.cluster_barrier
    what = "cluster barrier"

    @abstractmethod
    def own_reason(self, op: Op, state: State) -> str | None:
        """Returns why `op` itself, rather than an op inside it, needs a barrier."""

    def reason(self, op: Op, state: State) -> str | None:
        if op.regions and (op.declaration is ops.warp_specialize or op in self.memory.per_cta.branches):
            return next(filter(None, (self.reason(inner, state) for inner in op.nested())), None)
        return self.own_reason(op, state)

    # A barrier inside a partition costs more, and one on a path that only some CTAs take would hang. So what those
    # need of the ops before them is guarded before them.

    def branch(self, op: Op, state: State) -> State:
        return super().branch(op, self.guard_if_needed(op, state) if op in self.memory.per_cta.branches else state)

    def loop(self, op: Op, state: State) -> State:
        if op not in self.memory.per_cta.branches:
            return super().loop(op, state)
        return self.plain_loop(op, self.guard_if_needed(op, state))

    def partitions(self, op: Op, state: State) -> State:
        state = self.guard_if_needed(op, state)
        return NOTHING.union(*(self.run(region, state) for region in op.regions))

    def place(self, state: State = NOTHING) -> State:
        written = set(self.kernel.body.walk())
        state = super().place(state)
        _check_all_take_part(self.memory, set(self.kernel.body.walk()) - written)
        return state


class _ClusterBarriers(ClusterGuardSearch):
    def __init__(self, kernel: Kernel, memory: MemoryPlan) -> None:
        super().__init__(kernel, memory)
        self._filled, self._shared = _handed_over(kernel, memory)

    def _reaches(self, operand: Operand, writes: bool, remote: bool = False) -> Iterator[_Reach]:
        return (_Reach(touch, remote) for touch in self.memory.touches(operand, writes, False))

    def _at_start(self, op: Op) -> Iterator[_Reach]:
        for effect in op.effects_of(Access):
            yield from self._reaches(op[effect.operand], effect.writes, effect.remote)
        if op.has(Arrives, JoinsBarrier) and not op.has(ReachesCluster):
            yield from self._reaches(self._shared, writes=True)
        yield from (_Reach(touch, self.memory.exchanges_in_cluster(op)) for touch in self.memory.scratch_touches(op))

    def _at_end(self, op: Op) -> Iterator[_Reach]:
        for effect in op.effects_of(Access):
            if not isinstance(effect, AsyncAccess):
                yield from self._reaches(op[effect.operand], effect.writes, effect.remote)
        for started in self.memory.in_flight.retired.get(op, ()):
            yield from self._reaches(started.operand, started.access.writes)
        if op.has(Waits, JoinsBarrier):
            yield from self._reaches(self._filled, writes=True)
            yield from self._reaches(self._shared, writes=True)
        yield from (_Reach(touch, False) for touch in self.memory.scratch_touches(op))

    def own_reason(self, op: Op, state: State) -> str | None:
        if op.has(ReachesCluster) and _INITIALISING in state:
            return "the other CTAs must have initialised their mbarriers"
        new = list(self._at_start(op))
        if _STARTING in state and (op.has(ReachesCluster) or any(reach.remote for reach in new)):
            return "the other CTAs must have started"
        for old in sorted(old for old in state if isinstance(old, _Reach)):
            for touch, remote in new:
                if touch.overlaps(old.touch) and (touch.writes or old.touch.writes) and (remote or old.remote):
                    return f"another CTA may not be done with the same shared memory in {self.describe(old)}"
        return None

    def after(self, op: Op, state: State) -> State:
        barriers = [effect for effect in op.effects_of(Synchronises) if effect.cluster]
        if self.memory.exchanges_in_cluster(op) or any(effect.orders_memory for effect in barriers):
            state = NOTHING
        elif barriers:
            state -= {_STARTING, _INITIALISING}
        elif op.has(Initialises):
            state |= {_INITIALISING}
        return state | self.made_by(op, self._at_end(op))

    def partitions(self, op: Op, state: State) -> State:
        for inner in op.nested() if any(inner.has(ReachesCluster) for inner in op.nested()) else ():
            if inner.has(Initialises):
                raise CompilationError(
                    "in a kernel whose blocks signal each other, mbarriers cannot be initialised inside a partition",
                    cause="a cluster barrier must follow, and needs every warp",
                    fix="initialise it before `warp_specialize`",
                    location=inner.location,
                )
        return super().partitions(op, state)


def _check_all_take_part(memory: MemoryPlan, placed: set[Op]) -> None:
    for branch in memory.per_cta.branches:
        for op in branch.nested():
            if op in placed or memory.exchanges_in_cluster(op):
                raise CompilationError(
                    "this needs every CTA of the cluster, but they may take different paths",
                    cause=f"it needs a cluster barrier, but line {branch.location.line} depends on the rank",
                    fix="move it out of that loop or branch",
                    location=op.location,
                )


def reaches_other_ctas(kernel: Kernel, memory: MemoryPlan) -> bool:
    """Says whether the kernel has an ordinary access to another CTA's shared memory."""
    everything = kernel.body.walk() if kernel.options.num_ctas > 1 else ()
    return any(_remote_accesses(op) or memory.exchanges_in_cluster(op) for op in everything)


def place_cluster_barriers(kernel: Kernel, memory: MemoryPlan) -> None:
    signals = kernel.options.num_ctas > 1 and any(op.has(ReachesCluster) for op in kernel.body.walk())
    if not (signals or reaches_other_ctas(kernel, memory)):
        return
    at_exit = _ClusterBarriers(kernel, memory).place(frozenset([_STARTING]))
    # An author who ends with a relaxed barrier has waited for the other CTAs' signals, and wants no fence for them.
    signals_may_be_late = signals and kernel.body.ops[-1].declaration is not ops.cluster_barrier
    if signals_may_be_late or any(isinstance(old, _Reach) and old.remote for old in at_exit):
        ops.cluster_barrier(Builder(kernel))
        reason = "at the kernel's end, no CTA may leave while another can still reach it"
        memory.additions.append(Addition("cluster barrier", kernel.location, reason))
