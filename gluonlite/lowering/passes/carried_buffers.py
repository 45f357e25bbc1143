"""Refuses a use of a buffer whose allocation has run again since.

An allocation has one place in shared memory, however often a loop reaches it. Python would give each iteration a new
buffer, so `previous` and `current` below would be two buffers there and one here:

    for i in range(n):
        current = allocate_shared_memory(...)
        difference = current.load(layout) - previous.load(layout)
        previous = current
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from gluonlite.core.errors import CompilationError
from gluonlite.ir import BufferType, Kernel, Op, Value, ops
from gluonlite.lowering.passes.aliases import Aliases
from gluonlite.lowering.passes.dataflow import LOOPS, Forward, State


class _Replaced(Forward):
    """The state holds the views whose bytes an allocation may have given to a newer buffer."""

    def __init__(self, kernel: Kernel, aliases: Aliases) -> None:
        self.views: dict[Op, set[Value]] = defaultdict(set)
        self.parents = {region.ops[-1]: op for op in kernel.body.walk() for region in op.regions}
        for op in kernel.body.walk():
            for value in op.operands:
                for owner in aliases.owners(value):
                    self.views[owner].add(value)

    def _hand_on(self, op: Op, handed: Sequence[Value], state: State) -> State:
        """Each value that `op` passes one of the `handed` values to is as old as that one."""
        flows = [(source, destination) for source, destination in op.declaration.flows(op) if source in handed]
        kept = state.difference(destination for _, destination in flows)
        return kept.union(destination for source, destination in flows if source in state)

    def loop(self, op: Op, state: State) -> State:
        return super().loop(op, self._hand_on(op, op.operands, state))

    def step(self, op: Op, state: State) -> State:
        if op.declaration in ops.ALLOCATIONS:
            return state.union(self.views[op]) - {op.result}
        if op in self.parents:
            return self._hand_on(self.parents[op], op.operands, state)
        if op.viewed is not None:
            return state | {op.result} if op.viewed in state else state - {op.result}
        for value in state.intersection(op.operands):
            raise CompilationError(
                f"{value.describe('this buffer')} may be from an earlier iteration of the loop that allocates it",
                cause="an allocation has the same bytes each time, so the newer buffer has replaced this one",
                fix="allocate two stages before the loop, and alternate between them with `.index(i % 2)`",
                location=op.location,
            )
        return state.difference(op.results)


def check_carried_buffers(kernel: Kernel, aliases: Aliases) -> None:
    loops = (op for op in kernel.body.walk() if op.declaration in LOOPS)
    carrying = (loop for loop in loops if any(isinstance(value.type, BufferType) for value in loop.operands))
    if any(op.declaration in ops.ALLOCATIONS for loop in carrying for op in loop.nested()):
        _Replaced(kernel, aliases).run(kernel.body)
