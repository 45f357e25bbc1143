"""Adds the barriers and fences that make a partition behave like one thread.

Two accesses need a barrier between them if they overlap, one of them writes, and different threads may make them. Here
the load must wait for the first store, and the second store for the load. The store to `other` needs nothing.

>>> import gluonlite as gluon
>>> from gluonlite import language as gl
>>> @gluon.jit
... def reverse(data):
...     layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
...     plain: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
...     index = gl.arange(0, 128, layout)
...     buffers = gl.allocate_shared_memory(gl.int32, [2, 128], plain)
...     buffer, other = buffers.index(0), buffers.index(1)
...     buffer.store(gl.load(data + index))
...     x = buffer.gather(127 - index, 0)
...     other.store(x)
...     buffer.store(x)
>>> text = reverse.warmup(gl.int32, grid=(1,), target="sm_80").asm["llir"]
>>> import re
>>> re.findall(r"st.shared|ld.shared|bar.sync", text)
['st.shared', 'bar.sync', 'ld.shared', 'st.shared', 'bar.sync', 'st.shared']

`guards.py` has the search, which this file runs once for each kind of guard.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from gluonlite.ir import Block, Builder, Kernel, Op, ops
from gluonlite.ir.effects import (
    Access,
    Acquires,
    Arrives,
    AsyncAccess,
    FencesProxy,
    Global,
    JoinsBarrier,
    Releases,
    Synchronises,
    Waits,
)
from gluonlite.lowering.passes.cluster_barriers import place_cluster_barriers, reaches_other_ctas
from gluonlite.lowering.passes.dataflow import NOTHING, State
from gluonlite.lowering.passes.guards import GuardSearch
from gluonlite.lowering.passes.memory_plan import MemoryPlan, Touch
from gluonlite.lowering.passes.pair_barriers import place_pair_barriers

_GLOBAL = Touch(0, 0, writes=False, leader=False)
"""An access to global memory overlaps no shared bytes, but a release must cover it."""
_ACQUIRED = Touch(0, 0, writes=True, leader=True)
"""The leader has acquired something that the other threads have yet to hear of."""


class _ProxyFences(GuardSearch):
    """A TMA load must not overtake ordinary accesses to the memory that it overwrites."""

    guard = ops.fence_async_shared
    what = "proxy fence"

    def __init__(self, kernel: Kernel, memory: MemoryPlan) -> None:
        super().__init__(kernel, memory)
        self._in_cluster = reaches_other_ctas(kernel, memory)

    def add_guard(self, builder: Builder) -> None:
        self.guard(builder, cluster=self._in_cluster)

    def reason(self, op: Op, state: State) -> str | None:
        for effect in op.effects_of(AsyncAccess):
            if effect.async_proxy and effect.writes:
                for new in self.memory.touches(op[effect.operand], True, True):
                    for old in filter(new.overlaps, sorted(state)):
                        return f"this copy overwrites memory that {self.describe(old)} touched"
        return None

    def after(self, op: Op, state: State) -> State:
        if op.has(FencesProxy):
            return NOTHING
        for effect in op.effects_of(Access):
            if not (isinstance(effect, AsyncAccess) and effect.async_proxy):
                state |= self.made_by(op, self.memory.touches(op[effect.operand], True, False))
        return state | self.made_by(op, self.memory.scratch_touches(op))


class _Barriers(GuardSearch):
    """Orders the accesses of different threads in one partition."""

    guard = ops.placed_barrier
    what = "barrier"

    def __init__(self, kernel: Kernel, memory: MemoryPlan) -> None:
        super().__init__(kernel, memory)
        self._whole_meetings = _whole_meetings(kernel)

    def _touches(self, op: Op, with_async: bool) -> Iterator[Touch]:
        memory = self.memory
        for effect in op.effects:
            if isinstance(effect, Access) and (with_async or not isinstance(effect, AsyncAccess)):
                yield from memory.touches(op[effect.operand], effect.writes, effect.leader, effect.by_quarter)
            elif isinstance(effect, Waits):
                yield from memory.touches(op[effect.operand], False, False)
            elif isinstance(effect, Arrives):
                by_leader = effect.by != "threads" and op not in memory.arrivals.by_warp
                yield from memory.touches(op[effect.operand], False, by_leader)
            elif isinstance(effect, Global):
                yield _GLOBAL
        yield from memory.scratch_touches(op)

    def reason(self, op: Op, state: State) -> str | None:
        if op.has(Synchronises):
            return None
        if op.has(Releases) and op not in self.memory.arrivals.by_warp:
            for old in sorted(state):
                if not old.leader:
                    return f"one thread signals for all, so all must be done with {self.describe(old)}"
        if _ACQUIRED in state and op.has(Global) and not op.has(Acquires):
            return f"only one thread has acquired, in {self.describe(_ACQUIRED)}"
        for new in self._touches(op, with_async=True):
            for old in sorted(filter(new.overlaps, state)):
                if (new.writes or old.writes) and not new.has_threads_of(old):
                    own, other = "writes" if new.writes else "reads", "written" if old.writes else "read"
                    return f"this {own} {new.memory} that other threads may have {other} in {self.describe(old)}"
        return None

    def after(self, op: Op, state: State) -> State:
        memory = self.memory
        orders = any(effect.orders_memory for effect in op.effects_of(Synchronises))
        if orders or memory.exchanges(op) or op in self._whole_meetings:
            state = NOTHING
        elif op.has(Acquires):
            state |= self.made_by(op, [_ACQUIRED])
        # An async access enters the state at the wait that retires it, since no barrier before then could order it.
        for started in memory.in_flight.retired.get(op, ()):
            touches = memory.touches(started.operand, started.access.writes, started.access.leader)
            state |= self.made_by(started.op, touches)
        return state | self.made_by(op, self._touches(op, with_async=False))


def _whole_meetings(kernel: Kernel) -> set[Op]:
    """Returns the waits on named barriers that are sure to bring together all the warps of their partition.

    That is so if the barrier opens only when every warp that ever uses it has come. Otherwise some of a partition's
    warps could pass it with the help of another partition's.
    """
    users: dict[int | str, dict[Block, int]] = defaultdict(dict)
    joins: list[tuple[Op, JoinsBarrier]] = []
    for site in (op for op in kernel.body.walk() if op.declaration is ops.warp_specialize):
        for region, warps in zip(site.regions, ops.region_warps(site, kernel.options.num_warps)):
            for op in region.walk():
                for effect in op.effects_of(JoinsBarrier):
                    users[op[effect.name]][region] = warps or 0
                    joins.append((op, effect))
    return {op for op, effect in joins if effect.waits and sum(users[op[effect.name]].values()) == op[effect.num_warps]}


def place_barriers(kernel: Kernel, memory: MemoryPlan) -> None:
    """A cluster barrier is also a barrier of the partition, so those are placed first."""
    _ProxyFences(kernel, memory).place()
    place_cluster_barriers(kernel, memory)
    place_pair_barriers(kernel, memory)
    _Barriers(kernel, memory).place()
