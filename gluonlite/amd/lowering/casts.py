"""Lowers the conversions that the chips have instructions for. Most of those convert a pair of elements."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir as llvm

from gluonlite.amd.errata import FENCE
from gluonlite.amd.lowering.instructions import call_helper, lowers
from gluonlite.core.dtypes import bfloat16, dtype, float16, float32, int8
from gluonlite.core.target import Target
from gluonlite.ir import Op, element_of, ops
from gluonlite.lowering import registry
from gluonlite.lowering.context import Context, Registers, keys_by_word
from gluonlite.lowering.llvm_builder import LlvmBuilder
from gluonlite.lowering.llvm_types import F16, F32, I1, I8, I32, llvm_type, mangled

_LARGEST = {"fp8e4nv": 448.0, "fp8e4b8": 240.0, "fp8e5": 57344.0, "fp8e5b16": 57344.0}
_WIDE = (float16, bfloat16, float32)


def fp8_names(target: Target) -> dict[dtype, str]:
    """Returns AMD's name for each of the chip's two fp8 types."""
    return dict(zip(ops.native_fp8(target), ("fp8", "bf8")))


def _groups(code: LlvmBuilder, values: Sequence[llvm.Value], size: int) -> list[Sequence[llvm.Value]]:
    """Returns the values in groups of `size`. Zeros fill up the last group."""
    padded = [*values, *[code.constant(values[0].type, None)] * (-len(values) % size)]
    return [padded[first : first + size] for first in range(0, len(padded), size)]


def _to_16_bits(code: LlvmBuilder, floats: Sequence[llvm.Value], new: dtype, rounding: str) -> list[llvm.Value]:
    words = []
    for pair in _groups(code, floats, 2):
        if rounding == "rtz":
            narrow = code.function_of("llvm.amdgcn.cvt.pkrtz", llvm.VectorType(F16, 2), *pair)
        else:
            narrow = code.op("fptrunc", code.vector(pair), llvm.VectorType(llvm_type(new), 2))
        words.append(code.op("bitcast", narrow, I32))
    return code.unpack(words, llvm_type(new))[: len(floats)]


def _exactly_narrowed(code: LlvmBuilder, floats: Sequence[llvm.Value], new: dtype) -> list[llvm.Value]:
    """Returns float32 values that a 16-bit type holds exactly, so the cheapest way of dropping bits will do."""
    if new == bfloat16:
        return [code.unpack([code.as_integer(x)], llvm_type(new))[1] for x in floats]
    return _to_16_bits(code, floats, new, "rtz")


def _clamped(code: LlvmBuilder, target: Target, x: llvm.Value, largest: float) -> llvm.Value:
    """Returns `x` as a float32 of magnitude `largest` at most. A NaN stays a NaN."""
    x, low, high = code.op("fpext", x, F32), code.constant(F32, -largest), code.constant(F32, largest)
    if "minimum3" in target.features:
        return code.overloaded("llvm.minimum", code.overloaded("llvm.maximum", x, low), high)
    median = code.overloaded("llvm.amdgcn.fmed3", x, low, high)
    return code.op("select", code.op("fcmp_ordered", "ord", x, x), median, x)


def _to_fp8(code: LlvmBuilder, target: Target, values: Sequence[llvm.Value], new: dtype) -> list[llvm.Value]:
    """The instruction fills one half of a word. It does not saturate, so the values are clamped first."""
    name, words = f"llvm.amdgcn.cvt.pk.{fp8_names(target)[new]}.f32", []
    for four in _groups(code, [_clamped(code, target, x, _LARGEST[new.name]) for x in values], 4):
        spent = code.op("bitcast", four[0], I32)  # Writing over an operand saves clearing a register.
        low_half = code.function_of(name, I32, *four[:2], spent, code.constant(I1, 0))
        words.append(code.function_of(name, I32, *four[2:], low_half, code.constant(I1, 1)))
    return code.unpack(words, I8)[: len(values)]


def widen_pair(
    code: LlvmBuilder, word: llvm.Value, pair: int, format: str, type: llvm.Type, scale: llvm.Value
) -> list[llvm.Value]:
    """Returns the numbered pair of a word's fp4 or fp8 elements as two 16-bit floats, times `scale`. It is CDNA4's."""
    name = f"llvm.amdgcn.cvt.scalef32.pk.{mangled(type)}.{format}"
    selector = code.constant(I32 if format == "fp4" else I1, pair)
    both = code.function_of(name, llvm.VectorType(type, 2), word, scale, selector)
    return code.unpack([code.op("bitcast", both, I32)], type)


def _from_fp8(
    code: LlvmBuilder, target: Target, values: Sequence[llvm.Value], old: dtype, new: dtype
) -> list[llvm.Value]:
    format, type = fp8_names(target)[old], llvm_type(new)
    pairs = [(code.pack(four)[0], pair) for four in _groups(code, values, 4) for pair in (0, 1)]
    if new != float32 and "cvt_scale" in target.features:
        one = code.constant(F32, 1.0)
        return [x for word, pair in pairs for x in widen_pair(code, word, pair, format, type, one)][: len(values)]
    name, two_floats = f"llvm.amdgcn.cvt.pk.f32.{format}", llvm.VectorType(F32, 2)
    vectors = [code.function_of(name, two_floats, word, code.constant(I1, pair)) for word, pair in pairs]
    floats = [x for vector in vectors for x in code.elements(vector)][: len(values)]
    return floats if new == float32 else _exactly_narrowed(code, floats, new)


def between_floats(
    code: LlvmBuilder, target: Target, values: Sequence[llvm.Value], old: dtype, new: dtype, rounding: str
) -> list[llvm.Value] | None:
    """Returns the values cast to `new`, or None if the chip has no instruction for that."""
    native = ops.native_fp8(target)
    if old in native and new in _WIDE:
        return _from_fp8(code, target, values, old, new)
    if old in _WIDE and new in native and rounding == "rtne":
        return _to_fp8(code, target, values, new)
    if old == float32 and (new == float16 or (new == bfloat16 and rounding == "rtne")):
        return _to_16_bits(code, values, new, rounding)
    return None


def to_32_bits(code: LlvmBuilder, value: llvm.Value, signed: bool) -> llvm.Value:
    """Returns a float as a 32-bit integer that is truncated, clamped to the range, and 0 for a NaN.

    The chips' instruction does just that, but LLVM surrounds it with six more for its own saturating cast. Its plain
    cast is that one instruction. A fence on each side keeps the optimiser from assuming that the value is in range.
    """
    wide, cast = code.op("fpext", value, F32) if value.type == F16 else value, "fptosi" if signed else "fptoui"

    def fenced(builder: llvm.IRBuilder, x: llvm.Value) -> llvm.Value:
        name, type = f"{FENCE}.{mangled(x.type)}", llvm.FunctionType(x.type, [x.type])
        return builder.call(builder.module.globals.get(name) or llvm.Function(builder.module, type, name), [x])

    def convert(builder: llvm.IRBuilder, x: llvm.Value) -> llvm.Value:
        return fenced(builder, getattr(builder, cast)(fenced(builder, x), I32))

    return call_helper(code, f"gl.saturating.{cast}.{mangled(wide.type)}", I32, wide, convert)


@lowers(ops.cast)
def _cast(cx: Context, op: Op) -> Registers:
    """A byte is exact in either 16-bit float, and the quickest way there is through float32."""
    new = element_of(op.result.type)
    if element_of(op["x"].type) != int8 or new not in (float16, bfloat16):
        return registry.lowers[ops.cast].emit(cx, op)
    keys = keys_by_word(op.result.type, 4)
    floats = [cx.code.op("sitofp" if op["signed"] else "uitofp", cx[op["x"]][key], F32) for key in keys]
    return dict(zip(keys, _exactly_narrowed(cx.code, floats, new)))
