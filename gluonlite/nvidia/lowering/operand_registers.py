"""Protects wgmma's register operands from an assembler that reuses them too soon, as ptxas 13.0 does.

- An operand that is made before a loop, and read only by a wgmma in it, can lose its registers after the first turn.
- A `mov` into an operand's registers can be moved above the wait for the wgmma that still reads them.

Both are avoided with instructions that depend on a condition which is never true, but which ptxas cannot see through.
"""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir as llvm

from gluonlite.ir import Block, Builder, Kernel, Op, TensorType, ops
from gluonlite.lowering.context import Context
from gluonlite.lowering.llvm_types import I1, I32
from gluonlite.lowering.passes.dataflow import LOOPS
from gluonlite.nvidia.lowering.ptx import lowers, ptx


def _never(cx: Context) -> llvm.Value:
    text = "{{ .reg .u32 height; mov.u32 height, %nctaid.y; setp.eq.u32 {out}, height, 0; }}"
    return ptx(cx.code, text, results=[I1], pure=True)[0]


def copied(cx: Context, words: Sequence[llvm.Value]) -> list[llvm.Value]:
    """The same words in registers of their own."""
    return [ptx(cx.code, "selp.b32 {out}, 0, {}, {}", word, _never(cx), results=[I32])[0] for word in words]


def hold_invariant_operands(kernel: Kernel) -> None:
    """Adds a use of each such operand after its loop."""
    builder = Builder(kernel)

    def visit(block: Block) -> None:
        old, block.ops = block.ops, []
        for op in old:
            block.ops.append(op)
            inner = op.nested() if op.declaration in LOOPS else ()
            operands = {
                own["a"] for own in inner if own.declaration is ops.wgmma and isinstance(own["a"].type, TensorType)
            }
            builder.location = op.location
            with builder.inside(block):
                for value in (value for region in op.regions if operands for value in region.captures()):
                    if value in operands:
                        ops.hold_registers(builder, value)
            for region in op.regions:
                visit(region)

    visit(kernel.body)


@lowers(ops.hold_registers)
def _hold(cx: Context, op: Op) -> None:
    registers = cx[op["x"]]
    words = cx.code.pack([registers[key] for key in sorted(registers)])
    for first in range(0, len(words), 4):
        address = cx.code.plus(cx.hardware.shared_base(), 4 * first)  # stores to one place would be merged
        cx.hardware.store_shared(address, words[first : first + 4], _never(cx))
