"""Adds the barriers and fences that make a partition behave like one thread.

Each of the three passes carries a set of accesses that nothing has ordered yet, and puts its guard before an op that
conflicts with one of them.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gluonlite.core.errors import CompilationError
from gluonlite.core.program import Buffer
from gluonlite.ir import Block, Builder, Kernel, Op, ops
from gluonlite.ir.declare import Declaration
from gluonlite.ir.effects import (
    Access,
    Acquires,
    Arrives,
    AsyncAccess,
    FencesProxy,
    Global,
    Initialises,
    ReachesCluster,
    Releases,
    Synchronises,
    Waits,
)
from gluonlite.ir.graph import Operand
from gluonlite.lowering.passes.aliases import Aliases
from gluonlite.lowering.passes.allocation import Scratch
from gluonlite.lowering.passes.arrivals import Arrivals
from gluonlite.lowering.passes.dataflow import NOTHING, Forward, State
from gluonlite.lowering.passes.in_flight import InFlight


class Touch(NamedTuple):
    """An access to bytes of shared memory, by every thread or only by the leader."""

    start: int
    end: int
    writes: bool
    leader: bool

    def overlaps(self, other: Touch) -> bool:
        return self.start < other.end and other.start < self.end


_GLOBAL = Touch(0, 0, writes=False, leader=False)  # overlaps nothing, but a release must cover it
_ACQUIRED = Touch(0, 0, writes=True, leader=True)  # the other threads have yet to hear of it


class Memory(NamedTuple):
    """What the earlier passes found out about shared memory."""

    aliases: Aliases
    in_flight: InFlight
    arrivals: Arrivals
    scratch: Mapping[Op, Scratch]
    buffers: Mapping[Op, Buffer]

    def touches(self, operand: Operand, writes: bool, leader: bool) -> Iterator[Touch]:
        for owner, start, end in self.aliases.spans(operand):
            yield Touch(self.buffers[owner].offset + start, self.buffers[owner].offset + end, writes, leader)

    def exchanges(self, op: Op) -> bool:
        """Whether the op's own lowering has a barrier of the partition, between writing scratch and reading it."""
        return op in self.scratch and self.scratch[op].synchronises

    def scratch_touches(self, op: Op) -> list[Touch]:
        if op not in self.scratch or self.scratch[op].lasting:
            return []
        return [Touch(self.buffers[op].offset, self.buffers[op].offset + self.buffers[op].size_bytes, True, False)]


class _Guards(Forward):
    """Finds the ops that need `guard` before them. A guard empties the state."""

    guard: Declaration

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.guarded: set[Op] = set()
        self._loops: dict[tuple[Op, State], tuple[State, set[Op]]] = {}

    @abstractmethod
    def needs_guard(self, op: Op, state: State) -> bool: ...

    @abstractmethod
    def after(self, op: Op, state: State) -> State: ...

    def step(self, op: Op, state: State) -> State:
        if not op.effects and op not in self.memory.scratch:
            return state
        self.guarded.discard(op)
        if state and self.needs_guard(op, state):
            self.guarded.add(op)
            state = NOTHING
        return self.after(op, state)

    def _alone(self, op: Op, state: State) -> tuple[State, set[Op]]:
        """The state after a loop, and the guards in it."""
        if (op, state) not in self._loops:
            outside, self.guarded = self.guarded, set()
            self._loops[op, state] = super().loop(op, state), self.guarded
            self.guarded = outside
        return self._loops[op, state]

    def loop(self, op: Op, state: State) -> State:
        """A guard that only the first iteration needs goes before the loop."""
        result, inside = self._alone(op, state)
        if inside and len(self._alone(op, NOTHING)[1]) < len(inside):
            result, inside = self._alone(op, NOTHING)
            inside = inside | {op}
        self.guarded -= {op, *op.nested()}
        self.guarded |= inside
        return result

    def place(self, kernel: Kernel, state: State = NOTHING) -> None:
        self.run(kernel.body, state)
        if self.guarded:
            self._insert(Builder(kernel), kernel.body)

    def _insert(self, builder: Builder, block: Block) -> None:
        old, block.ops = block.ops, []
        for op in old:
            if op in self.guarded:
                builder.location = op.location
                with builder.inside(block):
                    self.guard(builder)
            block.ops.append(op)
            for region in op.regions:
                self._insert(builder, region)


class _ProxyFences(_Guards):
    """A TMA load must not overtake ordinary accesses to the memory that it overwrites."""

    guard = ops.fence_async_shared

    def needs_guard(self, op: Op, state: State) -> bool:
        fills = (e for e in op.effects if isinstance(e, AsyncAccess) and e.async_proxy and e.writes)
        return any(
            new.overlaps(old) for e in fills for new in self.memory.touches(op[e.operand], True, True) for old in state
        )

    def after(self, op: Op, state: State) -> State:
        if op.has(FencesProxy):
            return NOTHING
        for effect in op.effects:
            if isinstance(effect, Access) and not (isinstance(effect, AsyncAccess) and effect.async_proxy):
                state = state.union(self.memory.touches(op[effect.operand], True, False))
        return state.union(self.memory.scratch_touches(op))


class _ClusterBarriers(_Guards):
    """Other blocks must have started, and initialised their mbarriers, before this one reaches into them."""

    guard = ops.cluster_barrier

    def needs_guard(self, op: Op, state: State) -> bool:
        return any(inner.has(ReachesCluster) for inner in (op, *op.nested()))

    def after(self, op: Op, state: State) -> State:
        if any(effect.cluster for effect in op.effects_of(Synchronises)):
            return NOTHING
        return state | {op} if op.has(Initialises) else state

    def partitions(self, op: Op, state: State) -> State:
        state = self.step(op, state)
        for inner in op.nested():
            if inner.has(Initialises) and self.needs_guard(op, state):
                raise CompilationError(
                    "in a kernel whose blocks signal each other, mbarriers cannot be initialised inside a partition",
                    cause="a cluster barrier must follow, and needs every warp",
                    fix="initialise it before `warp_specialize`",
                    location=inner.location,
                )
        return state


class _Barriers(_Guards):
    """Two accesses need a barrier between them if they overlap, one writes, and different threads may make them."""

    guard = ops.placed_barrier

    def _touches(self, op: Op, lasting: bool) -> Iterator[Touch]:
        """What `op` touches. An async access is not `lasting`: it enters the state at the wait that retires it."""
        memory = self.memory
        for effect in op.effects:
            if isinstance(effect, Access) and not (lasting and isinstance(effect, AsyncAccess)):
                yield from memory.touches(op[effect.operand], effect.writes, effect.leader)
            elif isinstance(effect, Waits):
                yield from memory.touches(op[effect.operand], False, False)
            elif isinstance(effect, Arrives):
                by_leader = effect.by != "threads" and op not in memory.arrivals.by_warp
                yield from memory.touches(op[effect.operand], False, by_leader)
            elif isinstance(effect, Global):
                yield _GLOBAL
        yield from memory.scratch_touches(op)

    def needs_guard(self, op: Op, state: State) -> bool:
        if op.has(Synchronises):
            return False
        if op.has(Releases) and op not in self.memory.arrivals.by_warp and not all(old.leader for old in state):
            return True
        if _ACQUIRED in state and op.has(Global) and not op.has(Acquires):
            return True
        return any(
            new.overlaps(old) and (new.writes or old.writes) and not (new.leader and old.leader)
            for new in self._touches(op, lasting=False)
            for old in state
        )

    def after(self, op: Op, state: State) -> State:
        if any(effect.orders_memory for effect in op.effects_of(Synchronises)) or self.memory.exchanges(op):
            state = NOTHING
        elif op.has(Acquires):
            state |= {_ACQUIRED}
        for started in self.memory.in_flight.retired.get(op, ()):
            state = state.union(self.memory.touches(started.operand, started.access.writes, started.access.leader))
        return state.union(self._touches(op, lasting=True))


def place_barriers(kernel: Kernel, memory: Memory) -> None:
    _ProxyFences(memory).place(kernel)
    if kernel.options.num_ctas > 1 and any(op.has(ReachesCluster) for op in kernel.body.walk()):
        _ClusterBarriers(memory).place(kernel, frozenset(["the start"]))
        ops.cluster_barrier(Builder(kernel))  # no block may leave while others can still reach it
    _Barriers(memory).place(kernel)
