"""Arithmetic: one instruction for each register, or for each pair of 16-bit floats."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir as llvm

from gluonlite.ir import Op, TensorType, Value, element_of, ops, pointee_bytes
from gluonlite.lowering.context import Context, Registers, axis_units, keys_by_word, keys_of, linear_of, packs_of
from gluonlite.lowering.llvm_types import BF16, F16, F32, I1, I32, I64, llvm_type
from gluonlite.lowering.registry import lowers
from gluonlite.lowering.rules.debug import require

_INSTRUCTIONS = {
    ops.addi: "add",
    ops.subi: "sub",
    ops.muli: "mul",
    ops.andi: "and_",
    ops.ori: "or_",
    ops.xori: "xor",
    ops.select: "select",
    ops.div_rn: "fdiv",
}
_DIVISIONS = {ops.divsi: "sdiv", ops.divui: "udiv", ops.remsi: "srem", ops.remui: "urem"}
_SHIFTS = {ops.shli: "shl", ops.shrsi: "ashr", ops.shrui: "lshr"}
_FUSABLE = {ops.addf: "fadd", ops.subf: "fsub", ops.mulf: "fmul", ops.negf: "fneg"}
_INTRINSICS = {
    ops.minsi: "llvm.smin",
    ops.minui: "llvm.umin",
    ops.maxsi: "llvm.smax",
    ops.maxui: "llvm.umax",
    ops.minnumf: "llvm.minnum",
    ops.maxnumf: "llvm.maxnum",
    ops.minimumf: "llvm.minimum",
    ops.maximumf: "llvm.maximum",
    ops.absf: "llvm.fabs",
    ops.floor: "llvm.floor",
    ops.ceil: "llvm.ceil",
    ops.sqrt_rn: "llvm.sqrt",
    ops.fma: "llvm.fma",
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}


def each(cx: Context, operands: Sequence[Value], apply: Callable[..., Any]) -> Registers:
    """Applies a function to the operands' values under each key."""
    registers = [cx[operand] for operand in operands]
    return {key: apply(*(own[key] for own in registers)) for key in keys_of(operands[0].type)}


def _once_per_run(cx: Context, op: Op, apply: Callable[..., llvm.Value]) -> Registers:
    """Does what `each` does, but only once for registers that are known to get one result, as in many masks."""
    type, same = op.result.type, 0
    if isinstance(type, TensorType):
        linear = linear_of(type)
        for dim, runs in enumerate(cx.facts[op.result].dims):
            units = axis_units(linear, dim)[: runs.constant.bit_length() - 1]
            same |= sum(unit for unit in units if unit in cx[op.operands[0]])
    return {key: apply(*(cx[operand][key & ~same] for operand in op.operands)) for key in keys_of(type)}


def _packed(cx: Context, op: Op, apply: Callable[..., llvm.Value]) -> Registers:
    """Does what `each` does, but two at a time where the elements are 16-bit floats or the hardware asks for it."""
    code, keys, type = cx.code, keys_by_word(op.result.type, 2), llvm_type(element_of(op.result.type))
    if len(keys) % 2 or not (type in (F16, BF16) or (type == F32 and cx.hardware.pairs_floats(op))):
        return each(cx, op.operands, apply)
    if type == F32:
        pairs = (
            apply(*(code.vector([cx[x][key] for key in pair]) for x in op.operands))
            for pair in zip(keys[::2], keys[1::2])
        )
        return dict(zip(keys, (value for pair in pairs for value in code.elements(pair))))
    vectors = (
        [code.op("bitcast", word, llvm.VectorType(type, 2)) for word in code.pack([cx[operand][key] for key in keys])]
        for operand in op.operands
    )
    words = [code.op("bitcast", apply(*pairs), I32) for pairs in zip(*vectors)]
    return dict(zip(keys, code.unpack(words, type)))


@lowers(ops.literal)
def _constant(cx: Context, op: Op) -> llvm.Value:
    type = llvm_type(op.result.type)
    return cx.code.constant(type, int(op["value"]) & 1 if type == I1 else op["value"])


@lowers(*_INSTRUCTIONS)
def _instruction(cx: Context, op: Op) -> Registers:
    return _once_per_run(cx, op, lambda *x: cx.code.op(_INSTRUCTIONS[op.declaration], *x))


def _require_no_overflow(cx: Context, op: Op) -> None:
    """Asserts that a dividend is not negative, if `passes.alignment` took that from sums and products of others."""
    dividend, result = cx.facts[op["x"]], cx.facts[op.result]
    relied_on = any(new.contiguous > 1 or new.constant > old.constant for old, new in zip(dividend.dims, result.dims))
    if dividend.nonnegative and relied_on:
        values = list(cx[op["x"]].values())
        signs = functools.reduce(functools.partial(cx.code.op, "or_"), values)
        holds = cx.code.op("icmp_signed", ">=", signs, cx.code.constant(signs.type, 0))
        require(cx, holds, "the index that is divided here has overflowed; compute it in int64, or unsigned")


@lowers(*_DIVISIONS)
def _divide(cx: Context, op: Op) -> Registers:
    """`x // 0` is 0, `x % 0` is `x`, and the lowest integer divided by -1 wraps around.

    LLVM takes both cases never to happen, and would delete the very mask or `where` that guards against them. So the
    instruction divides by 1 in place of 0 or -1, and the result is then corrected.
    """
    code, name, type = cx.code, _DIVISIONS[op.declaration], llvm_type(element_of(op.result.type))
    if type == I1:  # the only divisor besides 0 is 1, which a signed instruction would take for -1
        name = "u" + name[1:]
    zero, one, known = code.constant(type, 0), code.constant(type, 1), op["y"].constant

    def divide(x: llvm.Value, y: llvm.Value) -> llvm.Value:
        if known is not None and known not in (0, -1):
            return code.op(name, x, y)
        is_zero = code.equal(y, zero)
        is_special = code.op("icmp_unsigned", "<=", code.op("add", y, one), one) if name[0] == "s" else is_zero
        result = code.op(name, x, code.either(is_special, one, y))
        if name.endswith("rem"):
            return code.either(is_zero, x, result)
        return code.op("mul", result, code.either(is_special, y, one))

    if name[0] == "s":
        _require_no_overflow(cx, op)
    return _once_per_run(cx, op, divide)


@lowers(*_SHIFTS)
def _shift(cx: Context, op: Op) -> Registers:
    """A count of the width or more, taken as unsigned, shifts every bit out. LLVM would leave that undefined."""
    code, name, type = cx.code, _SHIFTS[op.declaration], llvm_type(element_of(op.result.type))
    last = code.constant(type, type.width - 1)

    def shift(x: llvm.Value, count: llvm.Value) -> llvm.Value:
        if op["y"].constant in range(type.width):
            return code.op(name, x, count)
        if name == "ashr":
            return code.op(name, x, code.overloaded("llvm.umin", count, last))
        is_inside = code.op("icmp_unsigned", "<=", count, last)
        return code.either(is_inside, code.op(name, x, code.op("and_", count, last)), code.constant(type, 0))

    return each(cx, op.operands, shift)


@lowers(*_FUSABLE)
def _fusable(cx: Context, op: Op) -> Registers:
    flags = ("contract",) * cx.kernel.options.enable_fp_fusion
    return _packed(cx, op, lambda *x: cx.code.op(_FUSABLE[op.declaration], *x, flags=flags))


@lowers(*_INTRINSICS)
def _intrinsic(cx: Context, op: Op) -> Registers:
    return _packed(cx, op, lambda *x: cx.code.overloaded(_INTRINSICS[op.declaration], *x))


@lowers(ops.exp, ops.exp2, ops.log, ops.log2, ops.sin, ops.cos, ops.erf, ops.rsqrt, ops.sqrt, ops.divf, ops.remf)
def _math(cx: Context, op: Op) -> Registers:
    return each(cx, op.operands, lambda *x: cx.hardware.math(op.name.partition(".")[2], x))


@lowers(ops.extern)
def _extern(cx: Context, op: Op) -> Registers:
    type = llvm_type(element_of(op.result.type))
    return each(cx, op.operands, lambda *x: cx.hardware.library_function(op["symbol"], type, x))


@lowers(ops.absi)
def _absi(cx: Context, op: Op) -> Registers:
    return each(cx, op.operands, lambda x: cx.code.overloaded("llvm.abs", x, cx.code.constant(I1, 0)))


@lowers(ops.umulhi)
def _umulhi(cx: Context, op: Op) -> Registers:
    code = cx.code

    def high(x: llvm.Value, y: llvm.Value) -> llvm.Value:
        def upper(value: llvm.Value) -> llvm.Value:
            return code.op("lshr", value, code.constant(I64, 32))

        def lower(value: llvm.Value) -> llvm.Value:
            return code.op("and_", value, code.constant(I64, 0xFFFFFFFF))

        if x.type == I32:
            return code.op("trunc", upper(code.op("mul", code.op("zext", x, I64), code.op("zext", y, I64))), I32)
        first = code.op("add", code.op("mul", upper(x), lower(y)), upper(code.op("mul", lower(x), lower(y))))
        second = code.op("add", code.op("mul", lower(x), upper(y)), lower(first))
        return code.op("add", code.op("add", code.op("mul", upper(x), upper(y)), upper(first)), upper(second))

    return each(cx, op.operands, high)


@lowers(ops.cmpi, ops.cmpf)
def _compare(cx: Context, op: Op) -> Registers:
    predicate = op["predicate"]
    if op.declaration is ops.cmpi:
        name = "icmp_signed" if predicate[0] == "s" else "icmp_unsigned"
    else:
        name = "fcmp_ordered" if predicate[0] == "o" else "fcmp_unordered"
    symbol = _COMPARISONS.get(predicate[-2:], predicate)
    return _once_per_run(cx, op, lambda x, y: cx.code.op(name, symbol, x, y))


@lowers(ops.add_pointer)
def _add_pointer(cx: Context, op: Op) -> Registers:
    element = llvm.IntType(8 * pointee_bytes(op.result.type))
    return each(cx, op.operands, lambda pointer, offset: cx.code.op("advance", pointer, offset, element))


@lowers(ops.hint, ops.set_auto_layout, ops.expand_dims, ops.reshape)
def _unchanged(cx: Context, op: Op) -> Registers:
    """Every element keeps its number, and so its key."""
    return cx[op["x"]]


@lowers(ops.map_)
def _map(cx: Context, op: Op) -> list[Registers]:
    pack, results = op["pack"], [Registers() for _ in op.results]
    for group in packs_of(op.operands[0].type, pack):
        values = cx.call(op.regions[0], *(cx[operand][key] for operand in op.operands for key in group))
        for index, result in enumerate(results):
            result.update(reversed(list(zip(group, values[index * pack :]))))
    return results
