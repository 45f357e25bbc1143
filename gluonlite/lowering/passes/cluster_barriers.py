"""Adds the barriers that let the CTAs of a cluster reach into one another's shared memory."""

from __future__ import annotations

from gluonlite.core.errors import CompilationError
from gluonlite.core.program import Addition
from gluonlite.ir import Builder, Kernel, Op, ops
from gluonlite.ir.effects import Initialises, ReachesCluster, Synchronises
from gluonlite.lowering.passes.dataflow import NOTHING, State
from gluonlite.lowering.passes.guards import GuardSearch
from gluonlite.lowering.passes.memory_plan import MemoryPlan


class _ClusterBarriers(GuardSearch):
    """Other CTAs must have started, and initialised their mbarriers, before this one reaches into them."""

    guard = ops.cluster_barrier
    what = "cluster barrier"

    def reason(self, op: Op, state: State) -> str | None:
        if any(inner.has(ReachesCluster) for inner in (op, *op.nested())):
            return "the other CTAs must have started, and initialised their mbarriers"
        return None

    def after(self, op: Op, state: State) -> State:
        if any(effect.cluster for effect in op.effects_of(Synchronises)):
            return NOTHING
        return state | {op} if op.has(Initialises) else state

    def partitions(self, op: Op, state: State) -> State:
        state = self.step(op, state)
        for inner in op.nested():
            if inner.has(Initialises) and self.reason(op, state):
                raise CompilationError(
                    "in a kernel whose blocks signal each other, mbarriers cannot be initialised inside a partition",
                    cause="a cluster barrier must follow, and needs every warp",
                    fix="initialise it before `warp_specialize`",
                    location=inner.location,
                )
        return state


def place_cluster_barriers(kernel: Kernel, memory: MemoryPlan) -> None:
    if kernel.options.num_ctas > 1 and any(op.has(ReachesCluster) for op in kernel.body.walk()):
        _ClusterBarriers(kernel, memory).place(frozenset(["the start"]))
        ops.cluster_barrier(Builder(kernel))
        reason = "at the kernel's end, no CTA may leave while another can still reach it"
        memory.additions.append(Addition("cluster barrier", kernel.location, reason))
