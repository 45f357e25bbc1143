"""Turns a wait for groups of copies into a wait for instructions.

The hardware has no groups. It counts a wave's unfinished vector memory instructions, and loads finish in order. So a
group is done once no more are unfinished than were issued after it. Counting too few only waits longer: this takes the
least over all paths, and leaves out other loads and any copy that a whole wave may branch round.
"""

from __future__ import annotations

from llvmlite import ir as llvm

from gluonlite.amd.lowering.instructions import MOST_PENDING, counts, wait_for
from gluonlite.ir import Kernel, Op, ops
from gluonlite.lowering.llvm_builder import LlvmBuilder
from gluonlite.lowering.passes.dataflow import Forward, State


class Copies(Forward):
    """The state holds, for a committed group, (groups committed since, instructions issued since)."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self.exist = any(op.declaration is ops.direct_copy for op in kernel.body.walk())
        self.issued: dict[Op, int] = {}
        """For each copy, the instructions that every wave is sure to issue."""
        self._waits: dict[Op, llvm.Instruction] = {}
        self._allowed: dict[Op, int] = {}

    def wait(self, code: LlvmBuilder, op: Op) -> None:
        """Emits a wait with no count yet: in a loop, that depends on copies which are lowered later."""
        self._waits[op] = wait_for(code)

    def set_counts(self, code: LlvmBuilder) -> None:
        if self._waits:
            self.run(self._kernel.body)
        for op, call in self._waits.items():
            call.replace_usage(call.args[0], counts(code, self._allowed[op]))

    def step(self, op: Op, state: State) -> State:
        if op in self.issued:
            return frozenset((age, min(count + self.issued[op], MOST_PENDING)) for age, count in state)
        if op.declaration is ops.async_commit:
            oldest = max(wait["pending"] for wait in self._waits)
            return frozenset({(0, 0), *((age + 1, count) for age, count in state if age < oldest)})
        if op in self._waits:
            least = min((count for age, count in state if age == op["pending"]), default=MOST_PENDING)
            self._allowed[op] = min(least, self._allowed.get(op, least))
        return state
