"""Keeps LLVM and ptxas from disturbing the registers of a wgmma that is in flight.

- ptxas 13.0 can give away the registers of an operand that is made before a loop and read only by a wgmma in it. A use
  after the loop keeps them.
- An operand that a loop computes anew needs a copy, since no ptxas gives it a second set of registers. ptxas 13.0 moves
  a plain `mov` above the wait for the wgmma that still reads the old value, so the copy is a select.
- ptxas moves a wait above the arithmetic that was meant to overlap with the MMA, unless a `pmevent` stands before it.
- LLVM fills a constant accumulator again on the path that skips its loop, and ptxas then serialises every MMA. The
  accumulator is hidden from LLVM before the loop.

The use and the select depend on a condition that is never true, but which ptxas cannot see through.
"""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir as llvm

from gluonlite.ir import Block, Builder, Kernel, Op, TensorType, Value, ops
from gluonlite.lowering.context import Context, Registers
from gluonlite.lowering.llvm_types import F32, I1, I32, llvm_type
from gluonlite.lowering.passes.dataflow import LOOPS
from gluonlite.nvidia.lowering.ptx import lowers, ptx


def to_hardware(cx: Context, values: Sequence[llvm.Value]) -> list[llvm.Value]:
    """Returns the 32-bit registers in which wgmma takes these values."""
    return list(values) if values[0].type == F32 else cx.code.pack(values)


def from_hardware(cx: Context, registers: Sequence[llvm.Value], type: llvm.Type) -> list[llvm.Value]:
    return list(registers) if type == F32 else cx.code.unpack(registers, type)


def _never(cx: Context) -> llvm.Value:
    text = "{{ .reg .u32 height; mov.u32 height, %nctaid.y; setp.eq.u32 {out}, height, 0; }}"
    return ptx(cx.code, text, results=[I1], pure=True)[0]


def copied(cx: Context, words: Sequence[llvm.Value]) -> list[llvm.Value]:
    """Returns the same words in registers of their own."""
    return [ptx(cx.code, "selp.b32 {out}, 0, {}, {}", word, _never(cx), results=[I32])[0] for word in words]


def keep_in_order(cx: Context) -> None:
    """Emits an instruction that does nothing unless a profiler counts it, and across which ptxas moves no other."""
    ptx(cx.code, "pmevent 0")


def _invariant_operands(loop: Op) -> list[Value]:
    operands = {op["a"] for op in loop.nested() if op.declaration is ops.wgmma and isinstance(op["a"].type, TensorType)}
    return [value for region in loop.regions if operands for value in region.captures() if value in operands]


def _hide_constant_accumulators(builder: Builder, loop: Op) -> None:
    """This concerns the accumulators that may leave the loop in flight."""
    initial = list(loop["initial"])
    for index, last in enumerate(loop.regions[-1].yielded):
        if last.op is not None and last.op.declaration is ops.wgmma and initial[index].constant is not None:
            initial[index] = ops.hide_registers(builder, initial[index])
    loop.inputs["initial"] = tuple(initial)


def protect_registers(kernel: Kernel) -> None:
    """Adds the ops that go before and after each loop with a wgmma in it."""
    builder = Builder(kernel)

    def visit(block: Block, num_warps: int | None) -> None:
        old, block.ops = block.ops, []
        with builder.inside(block, num_warps):
            for op in old:
                builder.location = op.location
                if op.declaration in LOOPS:
                    _hide_constant_accumulators(builder, op)
                block.ops.append(op)
                for value in _invariant_operands(op) if op.declaration in LOOPS else ():
                    ops.hold_registers(builder, value)
                for region, own_warps in zip(op.regions, ops.region_warps(op, builder.num_warps)):
                    visit(region, own_warps)

    visit(kernel.body, None)


@lowers(ops.hold_registers)
def _hold(cx: Context, op: Op) -> None:
    registers = cx[op["x"]]
    words = cx.code.pack([registers[key] for key in sorted(registers)])
    for first in range(0, len(words), 4):
        address = cx.code.plus(cx.hardware.shared_base(), 4 * first)  # stores to one place would be merged
        cx.hardware.store_shared(address, words[first : first + 4], _never(cx))


@lowers(ops.hide_registers)
def _hide(cx: Context, op: Op) -> Registers:
    keys = sorted(cx[op["x"]])
    hidden = ptx(cx.code, "", results=to_hardware(cx, [cx[op["x"]][key] for key in keys]))
    return dict(zip(keys, from_hardware(cx, hidden, llvm_type(op.result.type.element))))
