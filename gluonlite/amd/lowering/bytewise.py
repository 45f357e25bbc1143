"""Keeps narrow elements in their words. Left to LLVM, each byte is cut out, worked on and put back by itself.

`v_perm` picks any four of the eight bytes of two words. Bit operations, shifts and `where` act on whole words.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import cast

from llvmlite import ir as llvm

from gluonlite.amd.lowering.instructions import lowers
from gluonlite.ir import Op, TensorType, Value, ops
from gluonlite.lowering import registry
from gluonlite.lowering.context import Context, Registers, keys_by_word
from gluonlite.lowering.llvm_builder import LlvmBuilder, Number
from gluonlite.lowering.llvm_types import I8, I32, llvm_type

_BytePlace = tuple[llvm.Value, int]
"""A byte is known by its word and its place there."""

_BIT_OPERATIONS = {ops.andi: "and_", ops.ori: "or_", ops.xori: "xor"}


def pick_bytes(code: LlvmBuilder, low: Number, high: Number, choices: Number) -> llvm.Value:
    """Returns the bytes that those of `choices` name: 0 to 3 for those of `low`, and 4 to 7 for those of `high`."""
    return code.function_of("llvm.amdgcn.perm", I32, *map(code.i32, (high, low, choices)))


class AmdBuilder(LlvmBuilder):
    """Packs four bytes with `v_perm`, straight from the words that they came in."""

    def is_one_word(self, values: Sequence[llvm.Value]) -> bool:
        """Says whether the values were unpacked from one word, in this order."""
        origins = [self._unpacked.get(id(value)) for value in values]
        return origins[0] is not None and origins == [(origins[0][0], place) for place in range(len(values))]

    def _word(self, values: Sequence[llvm.Value], width: int) -> llvm.Value:
        all_constant = all(isinstance(value, llvm.Constant) for value in values)
        if values[0].type != I8 or len(values) < 4 or all_constant or self.is_one_word(values):
            return super()._word(values, width)
        places = [self._place_of(value) for value in values]
        if len({id(word) for word, _ in places}) > 2:
            places = [*self._side_by_side(*places[:2]), *self._side_by_side(*places[2:])]
        return self._gather(places)

    def _place_of(self, byte: llvm.Value) -> _BytePlace:
        word, place = self._unpacked.get(id(byte), (byte, 0))
        if word is byte and getattr(byte, "opname", "") == "trunc" and byte.operands[0].type == I32:
            return byte.operands[0], 0
        return self.op("zext", word, I32), place

    def _gather(self, places: Sequence[_BytePlace]) -> llvm.Value:
        """Returns a word of four bytes that lie in at most two words."""
        low = places[0][0]
        high = next((word for word, _ in places if word is not low), low)
        choices = bytes(place if word is low else 4 + place for word, place in places)
        return pick_bytes(self, low, high, int.from_bytes(choices, "little"))

    def _side_by_side(self, first: _BytePlace, second: _BytePlace) -> list[_BytePlace]:
        """Brings two bytes into one word, and returns their places there.

        Their neighbours come along. In a transposition those are wanted next, and the builder reuses the instruction.
        """
        (x, x_place), (y, y_place) = first, second
        both = self._gather([(x, x_place & 2), (x, x_place | 1), (y, y_place & 2), (y, y_place | 1)])
        return [(both, x_place & 1), (both, 2 + (y_place & 1))]


def _by_word(cx: Context, op: Op, operands: Sequence[Value], apply: Callable[..., llvm.Value | None]) -> Registers:
    """Applies `apply(keys, *words)` to each word of the operands, if their elements are narrow and already packed.

    Otherwise, or if `apply` returns None, the common rule lowers the op.
    """
    code, type, registers = cast(AmdBuilder, cx.code), op.result.type, Registers()
    is_narrow = isinstance(type, TensorType) and type.element.itemsize < 4 and not type.element.is_int1()
    count = 4 // type.element.itemsize if is_narrow else 1
    keys = keys_by_word(type, count)
    for first in range(0, len(keys), count) if is_narrow and len(keys) % count == 0 else ():
        own = keys[first : first + count]
        groups = [[cx[operand][key] for key in own] for operand in operands]
        packed = [code.is_one_word(group) for group in groups]
        repeated = [all(value is group[0] for value in group) for group in groups]
        if not any(packed) or not all(map(any, zip(packed, repeated))):
            break
        if (word := apply(own, *(code.pack(group)[0] for group in groups))) is None:
            break
        registers.update(zip(own, code.unpack([word], llvm_type(type.element))))
    return registers if len(registers) == len(keys) else registry.lowers[op.declaration].emit(cx, op)


@lowers(*_BIT_OPERATIONS)
def _bit_operation(cx: Context, op: Op) -> Registers:
    return _by_word(cx, op, op.operands, lambda _, x, y: cx.code.op(_BIT_OPERATIONS[op.declaration], x, y))


@lowers(ops.shli, ops.shrui)
def _shift(cx: Context, op: Op) -> Registers:
    """A constant shift of bytes is that of their word, less the bits that crossed from one byte to the next."""
    count, goes_left = op["y"].constant, op.declaration is ops.shli

    def shift(keys: Sequence[int], word: llvm.Value) -> llvm.Value | None:
        if len(keys) < 4 or count not in range(8):
            return None
        kept = 0xFF << count & 0xFF if goes_left else 0xFF >> count
        return cx.code.bits(cx.code.shift(word, count if goes_left else -count), kept * 0x01010101)

    return _by_word(cx, op, [op["x"]], shift)


@lowers(ops.select)
def _select(cx: Context, op: Op) -> Registers:
    condition, *choices = op.operands

    def select(keys: Sequence[int], x: llvm.Value, y: llvm.Value) -> llvm.Value | None:
        first, *others = (cx[condition][key] for key in keys)
        return cx.code.either(first, x, y) if all(other is first for other in others) else None

    return _by_word(cx, op, choices, select)
