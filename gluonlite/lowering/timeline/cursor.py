"""One variable that any instruction may read and assign, in a function whose other values are all in SSA form."""

from __future__ import annotations

from collections import defaultdict

from llvmlite import ir as llvm

from gluonlite.lowering.llvm_builder import LlvmBuilder
from gluonlite.lowering.llvm_types import I32


class Cursor:
    """This is an i32 that keeps its value across branches and loops. It must be set first, in the entry block.

    Each block that uses it starts from a placeholder. Once all the branches are known, `connect` points each
    placeholder at the value that comes into its block, through a phi where paths meet.
    """

    def __init__(self, code: LlvmBuilder) -> None:
        self._code = code
        self._placeholders: dict[llvm.Block, llvm.Instruction] = {}
        self._latest: dict[llvm.Block, llvm.Value] = {}

    def get(self) -> llvm.Value:
        code, block = self._code, self._code.block
        if block not in self._latest:
            self._placeholders[block] = self._latest[block] = code.add(code.i32(0), code.i32(0))
        return self._latest[block]

    def set(self, value: llvm.Value) -> None:
        self._latest[self._code.block] = value

    def connect(self) -> None:
        code, predecessors, phis = self._code, defaultdict(list), {}
        for block in code.function.blocks:
            for target in block.terminator.operands:
                if isinstance(target, llvm.Block):
                    predecessors[target].append(block)
        # Blocks are in structured order, so a block's only predecessor always comes before it.
        for block in code.function.blocks[1:]:
            if len(predecessors[block]) == 1:
                incoming = self._latest[predecessors[block][0]]
            else:
                code.position_at_start(block)
                incoming = phis[block] = code.phi(I32)
            if block in self._placeholders:
                self._placeholders[block].operands = [incoming, code.i32(0)]
            self._latest.setdefault(block, incoming)
        for block, phi in phis.items():
            for predecessor in predecessors[block]:
                phi.add_incoming(self._latest[predecessor], predecessor)
