"""Models integer and bitwise instructions, and moves."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from gluonlite.nvidia.model.assembly import Instruction, model
from gluonlite.simulator.translate import arithmetic
from gluonlite.simulator.values import BOOL, S32, S64, SIGNED, U32, U64, UNSIGNED, Numbers, select

_SAME_TYPE: dict[str, Callable[..., Numbers]] = {
    "add": operator.add,
    "sub": operator.sub,
    "div": arithmetic.divide_toward_zero,
    "rem": np.fmod,
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "neg": operator.neg,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "cnot": lambda a: (a == 0).astype(a.dtype),
    "brev": arithmetic.reverse_bits,
}


_OPERANDS = dict.fromkeys(("add", "sub", "mul", "div", "rem", "min", "max", "and", "or", "xor", "copysign"), 2)
_OPERANDS |= {"fma": 3, "mad": 3}


def lanewise(op: Instruction, function: Callable[..., Numbers], operands: int | None = None) -> None:
    """Applies `function` to each item packed in operands of the instruction's type. `operands` may say how many."""
    code, kind = op.code, op.types[-1]
    if len(op.operands) != 1 + (operands or _OPERANDS.get(op.parts[0], 1)):
        raise op.unsupported(" with these operands")
    sources = [code.regroup([op.read(index, kind.whole)], kind.item) for index in range(1, len(op.operands))]
    items = [code.apply(function, kind.item, *each) for each in zip(*sources, strict=True)]
    op.write(op.names(0)[0], code.regroup(items, kind.whole)[0])


@model("rem", "and", "or", "xor", "not", "cnot", "brev")
def integer_arithmetic(op: Instruction) -> None:
    """This also models the integer forms of the opcodes that floats share."""
    name, dtype = op.parts[0], op.types[-1].item
    if name in ("mul", "mad"):
        _multiply(op, dtype)
    elif "sat" in op:
        lanewise(op, lambda a, b: np.clip(_SAME_TYPE[name](a.astype(S64), b), -(2**31), 2**31 - 1).astype(S32))
    elif name in _SAME_TYPE and "relu" not in op:
        lanewise(op, _SAME_TYPE[name])
    else:
        raise op.unsupported()


def _multiply(op: Instruction, dtype: np.dtype) -> None:
    if "sat" in op:
        raise op.unsupported()
    result = (SIGNED if dtype.kind == "i" else UNSIGNED)[2 * dtype.itemsize] if "wide" in op else dtype
    product = arithmetic.multiply_high if "hi" in op else lambda a, b: a.astype(result) * b
    op.compute(lambda a, b, c: product(a, b) + c, result, op.read(1, dtype), op.read(2, dtype), op.read(3, result, 0))


@model("mov", "cvta", modifiers="to global param const")
def _move(op: Instruction) -> None:
    dtype, targets, sources = op.types[-1].whole, op.names(0), op.names(1)
    values = op.read_all(1, dtype if len(sources) == 1 else UNSIGNED[dtype.itemsize // len(sources)])
    values = op.code.regroup(values, dtype if len(targets) == 1 else UNSIGNED[dtype.itemsize // len(targets)])
    for name, value in zip(targets, values, strict=True):
        op.write(name, value)


@model("mov.b128")
def _move_halves(op: Instruction) -> None:
    for name, value in zip(op.names(0), op.read_all(1, U64), strict=True):
        op.write(name, value)


@model("selp")
def _select(op: Instruction) -> None:
    dtype = op.types[-1].whole
    op.compute(select, dtype, op.read(3, BOOL), op.read(1, dtype), op.read(2, dtype))


@model("shl", "shr")
def _shift(op: Instruction) -> None:
    dtype, shift = op.types[-1].item, operator.lshift if op.parts[0] == "shl" else operator.rshift
    op.compute(lambda a, b: shift(a, np.minimum(b, 64).astype(dtype)), dtype, op.read(1, dtype), op.read(2, U32))


def _on_words(op: Instruction, function: Callable[[Numbers, Numbers, Numbers], Numbers]) -> None:
    op.compute(function, U32, *(op.read(index, U32) for index in (1, 2, 3)))


@model("shf", modifiers="l r clamp wrap")
def _funnel_shift(op: Instruction) -> None:
    def shift(low: Numbers, high: Numbers, amount: Numbers) -> Numbers:
        both, amount = high.astype(U64) << 32 | low, np.minimum(amount, 32) if "clamp" in op else amount & 31
        return (both << amount >> 32 if "l" in op else both >> amount).astype(U32)

    _on_words(op, shift)


def permute(a: Numbers, b: Numbers, selector: Numbers) -> Numbers:
    """Each 4 bits of `selector` choose a byte of `a` and `b`, or with their top bit set, its sign."""
    both, result = b.astype(U64) << 32 | a, U32.type(0)
    for place in range(4):
        chosen = (both >> 8 * (selector >> 4 * place & 7)).astype(U32) & 0xFF
        result = result | select(selector >> 4 * place & 8 != 0, (chosen >> 7) * 0xFF, chosen) << 8 * place
    return result


@model("prmt")
def _permute(op: Instruction) -> None:
    _on_words(op, permute)


@model("lop3")
def _look_up(op: Instruction) -> None:
    table = op.immediate(4)

    def logic(a: Numbers, b: Numbers, c: Numbers) -> Numbers:
        rows = [row for row in range(8) if table >> row & 1]
        terms = ((a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c) for row in rows)
        return reduce(operator.or_, terms, U32.type(0))

    _on_words(op, logic)


@model("popc", "clz", "bfind")
def _count_bits(op: Instruction) -> None:
    dtype = op.types[-1].item
    count = {
        "popc": arithmetic.count_ones,
        "clz": arithmetic.leading_zeros,
        "bfind": lambda a: 8 * dtype.itemsize - 1 - arithmetic.leading_zeros(np.where(a < 0, ~a, a)),
    }[op.parts[0]]
    op.compute(lambda a: count(a).astype(U32), U32, op.read(1, dtype))


def _ones(length: Numbers, dtype: np.dtype) -> Numbers:
    return ~(~dtype.type(0) << (length & 0xFF).astype(dtype))


@model("bfe")
def _extract_field(op: Instruction) -> None:
    dtype = op.types[-1].item

    def extract(a: Numbers, start: Numbers, length: Numbers) -> Numbers:
        start, length, ones = start & 0xFF, length & 0xFF, _ones(length, UNSIGNED[dtype.itemsize]).view(dtype)
        field = a >> start.astype(dtype) & ones
        negative = (dtype.kind == "i") & (length > 0) & (a >> (start + length - 1).astype(dtype) & 1 == 1)
        return np.where(negative, field | ~ones, field)

    op.compute(extract, dtype, op.read(1, dtype), op.read(2, U32), op.read(3, U32))


@model("bfi")
def _insert_field(op: Instruction) -> None:
    dtype = op.types[-1].item

    def insert(field: Numbers, whole: Numbers, start: Numbers, length: Numbers) -> Numbers:
        start = (start & 0xFF).astype(dtype)
        mask = _ones(length, dtype) << start
        return whole & ~mask | field << start & mask

    op.compute(insert, dtype, op.read(1, dtype), op.read(2, dtype), op.read(3, U32), op.read(4, U32))


@model("dp4a")
def _dot_of_bytes(op: Instruction) -> None:
    a, b = (op.code.regroup([op.read(i, U32)], np.dtype(f"{t.item.kind}1")) for i, t in enumerate(op.types, 1))

    def dot(total: Numbers, *items: Numbers) -> Numbers:
        return sum((x.astype(S32) * y for x, y in zip(items[:4], items[4:], strict=True)), total)

    op.compute(dot, S32, op.read(3, S32), *a, *b)
