"""Ampere's `mma.sync`, on tiles of 16 by 8.

Each lane gives the instruction two words of a row of A, the same for the row eight further down, and two words of a
column of B (PTX ISA, "Matrix Fragments for mma.m16n8k16"). K is summed over, so its order does not matter as long as A
and B have the same one. That is why any `k_width` works with no exchange between lanes.
"""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir as llvm

from gluonlite import layouts
from gluonlite.core.errors import CompilationError
from gluonlite.ir import Op, Value, ops
from gluonlite.layouts import gf2
from gluonlite.lowering.context import Context, Registers, keys_of, linear_of
from gluonlite.lowering.llvm_types import F32, F64, llvm_type
from gluonlite.nvidia.lowering.ptx import lowers, ptx
from gluonlite.nvidia.lowering.wgmma import ACCUMULATOR_NAMES, operand_name


def _check_operands(op: Op) -> None:
    a, b, parent = op["a"].type, op["b"].type, ops.mma_layout("mma_v2", op["a"], op.result.type)

    def fits(k_width: int) -> bool:
        wanted = (layouts.DotOperandLayout(index, parent, k_width) for index in (0, 1))
        return all(layouts.same_distribution(own.layout, layout, own.shape) for own, layout in zip((a, b), wanted))

    if not any(map(fits, (getattr(a.layout, "k_width", 0) or 1, *gf2.units(7)))):
        raise CompilationError(
            "the operands of mma_v2 need DotOperandLayouts of the accumulator's layout, with one k_width",
            cause=f"a has {a.layout!r}\nb has {b.layout!r}\nthe accumulator has {parent!r}",
            fix=f"convert them to DotOperandLayout(0 or 1, <that layout>, k_width={max(4 // a.element.itemsize, 1)})",
        )


class _Fragments:
    """This is operand A or B. What a tile smaller than the instruction lacks is zero."""

    def __init__(self, cx: Context, value: Value, transposed: bool) -> None:
        self.code, self.linear, self.transposed = cx.code, linear_of(value.type), transposed
        self.zero = cx.code.constant(llvm_type(value.type.element), None)
        # With a short K, several lanes hold the same part of it, and only one may count.
        counts = cx.thread_bits_clear(self.linear.free_bits()["lane"] & 3)
        self.registers = {key: cx.code.either(counts, own, self.zero) for key, own in cx[value].items()}

    def word(self, batch: Sequence[int], outer: int, depths: Sequence[int | None]) -> llvm.Value:
        values, inside = [], outer < self.linear.shape[-1 if self.transposed else -2]
        for depth in depths:
            if depth is not None and inside:
                key = self.linear.flatten((*batch, depth, outer) if self.transposed else (*batch, outer, depth))
                values.append(self.registers.get(key, self.zero))
            else:
                values.append(self.zero)
        return values[0] if self.zero.type == F64 else self.code.pack(values)[0]


def _product(
    cx: Context, op: Op, a: list[llvm.Value], b: list[llvm.Value], total: list[llvm.Value]
) -> list[llvm.Value]:
    """Multiplies one tile. `a` has the upper and the lower row for the first half of K, and then for the second."""
    code, element, type = cx.code, op["a"].type.element, total[0].type

    def instruction(
        shape: str, types: str, a: list[llvm.Value], b: list[llvm.Value], c: list[llvm.Value]
    ) -> list[llvm.Value]:
        result = ACCUMULATOR_NAMES[op.result.type.element.name]
        name = f"mma.sync.aligned.{shape}.row.col.{result}.{types}.{result}"
        return ptx(code, "{} {{{out}}}, {{{}}}, {{{}}}, {{{out}}}", name, a, b, results=c)

    if type == F64 and "mma.m16.f64" in cx.target.features:
        return instruction("m16n8k8", "f64.f64", a, b, total)
    if type == F64:  # Ampere has it for 8 rows only
        rows = [total[:2], total[2:]]
        for index, left in enumerate(a):
            rows[index % 2] = instruction("m8n8k4", "f64.f64", [left], [b[index // 2]], rows[index % 2])
        return rows[0] + rows[1]
    types = ".".join(operand_name(op[name].type.element, signed) for name, signed in zip("ab", op["signed"]))
    held = instruction(f"m16n8k{32 // element.itemsize}", types, a, b, total if type == F32 else code.pack(total))
    return held if type == F32 else code.unpack(held, type)


@lowers(ops.mma_v2)
def _mma(cx: Context, op: Op) -> Registers:
    _check_operands(op)
    a, b = _Fragments(cx, op["a"], transposed=False), _Fragments(cx, op["b"], transposed=True)
    linear, totals = linear_of(op.result.type), dict(cx[op["accumulator"]])
    width, zero = max(4 // op["a"].type.element.itemsize, 1), cx.code.constant(totals[0].type, None)
    depths: list[int | None] = [*sorted({a.linear.unflatten(key)[-1] for key in keys_of(op["a"].type)})]
    depths += [None] * (-len(depths) % (2 * width))
    corners = [index for index in map(linear.unflatten, sorted(totals)) if not (index[-2] & 8 or index[-1] & 1)]
    for first in range(0, len(depths), 2 * width):
        halves = depths[first : first + width], depths[first + width : first + 2 * width]
        for *batch, row, column in corners:
            places = [(row + down, column + across) for down in (0, 8) for across in (0, 1)]
            keys = [
                linear.flatten((*batch, *place)) if all(map(int.__lt__, place, op.result.type.shape[-2:])) else -1
                for place in places
            ]
            left = [a.word(batch, row + down, half) for half in halves for down in (0, 8)]
            right = [b.word(batch, column, half) for half in halves]
            summed = _product(cx, op, left, right, [totals.get(key, zero) for key in keys])
            totals.update((key, value) for key, value in zip(keys, summed) if key in totals)
    return totals
