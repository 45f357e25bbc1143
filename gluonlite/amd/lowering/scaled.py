"""CDNA4's conversions between fp4 or fp8 and wider floats, which apply a scale on the way.

One instruction converts two elements. It takes the scale as a float32, of which it reads only the exponent.
CDNA3 has no such instruction, and widens fp4 by looking its bytes up in a table.
"""

from __future__ import annotations

from llvmlite import ir as llvm

from gluonlite.amd.lowering.bytewise import pick_bytes
from gluonlite.amd.lowering.casts import fp8_names, widen_pair
from gluonlite.amd.lowering.instructions import lowers
from gluonlite.ir import Op, Value, ops
from gluonlite.lowering.context import Context, Registers, axis_units, keys_by_word, keys_of, linear_of
from gluonlite.lowering.llvm_builder import LlvmBuilder
from gluonlite.lowering.llvm_types import BF16, F16, F32, I8, I32, llvm_type, mangled

_EXPONENT_SHIFT = 23
_MAGNITUDE_BITS = {
    F16: [0x0000, 0x3800, 0x3C00, 0x3E00, 0x4000, 0x4200, 0x4400, 0x4600],
    BF16: [0x0000, 0x3F00, 0x3F80, 0x3FC0, 0x4000, 0x4040, 0x4080, 0x40C0],
}
"""These are 0, 0.5, 1, 1.5, 2, 3, 4 and 6, which are the magnitudes of e2m1."""


def _scale_at(cx: Context, scale: Value | None, key: int) -> llvm.Value:
    """Returns an element's scale as a float32. Elements that are known to have one scale get the same LLVM value."""
    code = cx.code
    if scale is None:
        return code.constant(F32, 1.0)
    linear = linear_of(scale.type)
    for dim, runs in enumerate(cx.facts[scale].dims):
        for unit in axis_units(linear, dim)[: runs.constant.bit_length() - 1]:
            key &= ~unit if unit in cx[scale] else -1
    return code.op("bitcast", code.shift(code.op("zext", cx[scale][key], I32), _EXPONENT_SHIFT), F32)


def _places_in_words(cx: Context, x: Value) -> dict[int, tuple[llvm.Value, int]]:
    """Returns, for the key of each byte, the word that holds it and its place there."""
    keys, zero = keys_by_word(x.type, 4), cx.code.constant(I8, 0)
    words = cx.code.pack([cx[x][key] for key in keys] + [zero] * (-len(keys) % 4))
    return {key: (words[index // 4], index % 4) for index, key in enumerate(keys)}


def _look_up_fp4(code: LlvmBuilder, word: llvm.Value, pair: int, type: llvm.Type) -> list[llvm.Value]:
    """Returns the two e2m1 values in one byte of a word. Each `v_perm` looks up one byte of four values at once."""

    def look_up(codes: llvm.Value, shift: int) -> llvm.Value:
        table = bytes(bits >> shift & 0xFF for bits in _MAGNITUDE_BITS[type])
        first, last = (int.from_bytes(half, "little") for half in (table[:4], table[4:]))
        return pick_bytes(code, first, last, code.bits(codes, 0x07070707)) if any(table) else code.i32(0)

    parts = []
    for codes in (word, code.shift(word, -4)):
        signs = code.shift(code.bits(codes, 0x08080808), 4)
        for four in (look_up(codes, 0), code.op("or_", look_up(codes, 8), signs)):
            parts.append(code.unpack([four], I8)[pair])
    return code.unpack(code.pack(parts), type)


@lowers(ops.scaled_upcast)
def _upcast(cx: Context, op: Op) -> Registers:
    """Each element asks for its whole pair. The builder repeats no call, so a pair with one scale is converted once."""
    x, axis, type = op["x"], op["axis"], llvm_type(op.result.type.element)
    places, packed, unpacked = _places_in_words(cx, x), linear_of(x.type), linear_of(op.result.type)
    registers = Registers()
    for key in keys_of(op.result.type):
        if axis is None:
            word, place = places[key]
            format, (pair, half) = fp8_names(cx.target)[x.type.element], divmod(place, 2)
        else:
            index = list(unpacked.unflatten(key))
            index[axis], half = divmod(index[axis], 2)
            format, (word, pair) = "fp4", places[packed.flatten(index)]
        if "cvt_scale" in cx.target.features:
            registers[key] = widen_pair(cx.code, word, pair, format, type, _scale_at(cx, op["scale"], key))[half]
        else:
            registers[key] = _look_up_fp4(cx.code, word, pair, type)[half]
    return registers


@lowers(ops.scaled_pack_fp4)
def _pack_fp4(cx: Context, op: Op) -> Registers:
    """Each instruction fills one byte of a word, and keeps the other three."""
    code, type = cx.code, llvm_type(op["low"].type.element)
    keys, words = keys_by_word(op.result.type, 4), []
    for first in range(0, len(keys), 4):
        word = None
        for place, key in enumerate(keys[first : first + 4]):
            pair = [cx[op["low"]][key], cx[op["high"]][key]]
            if type != F32:
                pair = [code.op("bitcast", *code.pack(pair), llvm.VectorType(type, 2))]
            # The first instruction writes over its own operand, which saves clearing a register.
            word = code.op("bitcast", pair[0], I32) if word is None else word
            arguments = word, *pair, _scale_at(cx, op["scale"], key), code.i32(place)
            word = code.function_of(f"llvm.amdgcn.cvt.scalef32.pk.fp4.{mangled(type)}", I32, *arguments)
        words.append(word)
    return dict(zip(keys, code.unpack(words, I8)))
