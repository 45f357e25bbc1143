"""Adds the cluster barriers that let one CTA of a pair start a product for both.

The even CTA's instruction reads and writes the odd CTA's memory too, so it must know that the odd one is ready. An
author can see to that with mbarriers that the pair shares, and then nothing is added. A barrier is needed in three
cases:

- The partition itself has touched that memory, with ordinary loads or stores.
- It has waited for an operand, or for another partition, on an mbarrier of each CTA's own. That says nothing of the
  other CTA.
- It is about to commit to an mbarrier whose last phase the other CTA may not have seen yet.
"""

from __future__ import annotations

from gluonlite.ir import Kernel, Op, ops
from gluonlite.ir.effects import Access, ActsForPair, Arrives, AsyncAccess, ReachesCluster, Synchronises, Waits
from gluonlite.lowering.passes.cluster_barriers import ClusterGuardSearch
from gluonlite.lowering.passes.dataflow import NOTHING, State
from gluonlite.lowering.passes.memory_plan import MemoryPlan, Touch

_HANDED_OVER = Touch(0, 0, writes=True, leader=False)
"""Each CTA has heard, of its own part only, that an operand or the accumulator is ready."""


def _local_hand_overs(kernel: Kernel, memory: MemoryPlan) -> set[Op]:
    """Returns the allocations of the mbarriers that a CTA's own partitions signal, or copies of a pair's operands."""
    owners, everything = memory.aliases.owners, list(kernel.body.walk())
    paired = [op[effect.operand] for op in everything if op.has(ActsForPair) for effect in op.effects_of(Access)]
    operands, found = owners(tuple(paired)), []
    for op in everything:
        found += [op[c.signals] for c in op.effects_of(AsyncAccess) if c.signals and owners(op[c.operand]) & operands]
        if not op.has(ReachesCluster):
            found += [op[effect.operand] for effect in op.effects_of(Arrives) if effect.by != "leader"]
    return owners(tuple(found))


class _PairBarriers(ClusterGuardSearch):
    """A wait is in the state as a touch by the leader, and an ordinary access as one by every thread."""

    def __init__(self, kernel: Kernel, memory: MemoryPlan) -> None:
        super().__init__(kernel, memory)
        self._hand_overs = _local_hand_overs(kernel, memory)

    def own_reason(self, op: Op, state: State) -> str | None:
        if not op.has(ActsForPair):
            return None
        if _HANDED_OVER in state and op.has(Access):
            return (
                f"one CTA starts this for a pair, and has heard only of its own part in {self.describe(_HANDED_OVER)}"
            )
        used = [(effect.operand, effect.writes) for effect in op.effects_of(Access)]
        for operand, writes in used + [(effect.operand, True) for effect in op.effects_of(Arrives)]:
            for new in self.memory.touches(op[operand], writes, False):
                for old in filter(new.overlaps, sorted(state)):
                    if writes or old.writes:
                        return f"one CTA starts this for a pair, so both must be done with {self.describe(old)}"
        return None

    def after(self, op: Op, state: State) -> State:
        memory = self.memory
        barriers = (effect.cluster and effect.orders_memory for effect in op.effects_of(Synchronises))
        if memory.exchanges_in_cluster(op) or any(barriers):
            return NOTHING
        for barrier in (op[effect.operand] for effect in op.effects_of(Waits)):
            if ops.sharing_mask(barrier.type) & 1:
                state = frozenset(touch for touch in state if not touch.leader)
            else:
                is_hand_over = bool(memory.aliases.owners(barrier) & self._hand_overs)
                state |= self.made_by(op, [*memory.touches(barrier, False, True), *[_HANDED_OVER] * is_hand_over])
        for effect in op.effects_of(Access):
            if not (isinstance(effect, AsyncAccess) or effect.leader):
                state |= self.made_by(op, memory.touches(op[effect.operand], effect.writes, False))
        for started in memory.in_flight.retired.get(op, ()):
            state |= self.made_by(started.op, memory.touches(started.operand, started.access.writes, False))
        return state


def place_pair_barriers(kernel: Kernel, memory: MemoryPlan) -> None:
    if kernel.options.num_ctas > 1 and any(op.has(ActsForPair) for op in kernel.body.walk()):
        _PairBarriers(kernel, memory).place()
