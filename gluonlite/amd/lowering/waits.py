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


class CopyWaits(Forward):
    """Finds the count of every wait for copies, by following all paths through the kernel.

    The state has a pair for each group that a wait may name: its *age*, which is the number of groups committed since,
    and the number of instructions issued since. After copies of 2, 4 and 4 instructions, each in a group of its own,
    it is {(2, 8), (1, 4), (0, 0)}. So `wait_group(1)` may leave 4 instructions unfinished.
    """

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self.exist = any(op.declaration is ops.direct_copy for op in kernel.body.walk())
        self.issued: dict[Op, int] = {}
        """For each copy, this is the number of instructions that every wave is sure to issue."""
        self._waits: dict[Op, llvm.Instruction] = {}
        self._allowed: dict[Op, int] = {}

    def wait(self, code: LlvmBuilder, op: Op) -> None:
        """Emits a wait with no count yet: in a loop, that depends on copies which are lowered later."""
        self._waits[op] = wait_for(code)

    def set_counts(self, code: LlvmBuilder) -> None:
        """Gives each wait its count, once the whole kernel is lowered."""
        if self._waits:
            self.run(self._kernel.body)
        for op, call in self._waits.items():
            call.replace_usage(call.args[0], counts(code, self._allowed[op]))

    def step(self, op: Op, state: State) -> State:
        if op in self.issued:
            return frozenset((age, min(count + self.issued[op], MOST_PENDING)) for age, count in state)
        if op.declaration is ops.async_commit:
            oldest = max(wait["pending"] for wait in self._waits)
            aged = {(age + 1, count) for age, count in state if age < oldest}
            return frozenset({(0, 0), *aged})
        if op in self._waits:
            least = min((count for age, count in state if age == op["pending"]), default=MOST_PENDING)
            self._allowed[op] = min(least, self._allowed.get(op, least))
        return state
