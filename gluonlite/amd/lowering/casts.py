"""The float conversions that the chips have instructions for."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir as llvm

from gluonlite.core.dtypes import bfloat16, dtype, float16, float32
from gluonlite.core.target import Target
from gluonlite.ir import ops
from gluonlite.lowering.llvm_builder import LlvmBuilder
from gluonlite.lowering.llvm_types import F16, F32, I1, I8, I32, llvm_type

_LARGEST = {"fp8e4nv": 448.0, "fp8e4b8": 240.0, "fp8e5": 57344.0, "fp8e5b16": 57344.0}


def _groups(code: LlvmBuilder, values: Sequence[llvm.Value], size: int) -> list[Sequence[llvm.Value]]:
    padded = [*values, *[code.constant(values[0].type, None)] * (-len(values) % size)]
    return [padded[first : first + size] for first in range(0, len(padded), size)]


def _from_floats(code: LlvmBuilder, values: Sequence[llvm.Value], new: dtype, rounding: str) -> list[llvm.Value]:
    words = []
    for pair in _groups(code, values, 2):
        if rounding == "rtz":
            narrow = code.function_of("llvm.amdgcn.cvt.pkrtz", llvm.VectorType(F16, 2), *pair)
        else:
            narrow = code.op("fptrunc", code.vector(pair), llvm.VectorType(llvm_type(new), 2))
        words.append(code.op("bitcast", narrow, I32))
    return code.unpack(words, llvm_type(new))[: len(values)]


def _to_fp8(code: LlvmBuilder, values: Sequence[llvm.Value], name: str, largest: float) -> list[llvm.Value]:
    def clamped(x: llvm.Value) -> llvm.Value:
        """The instruction does not saturate, and the median of three would lose a NaN."""
        x = code.op("fpext", x, F32)
        median = code.overloaded("llvm.amdgcn.fmed3", x, code.constant(F32, -largest), code.constant(F32, largest))
        return code.op("select", code.op("fcmp_ordered", "ord", x, x), median, x)

    words = []
    for group in _groups(code, list(map(clamped, values)), 4):
        word = code.constant(I32, llvm.Undefined)
        for high in (0, 1):
            pair = group[2 * high :][:2]
            word = code.function_of(f"llvm.amdgcn.cvt.pk.{name}.f32", I32, *pair, word, code.constant(I1, high))
        words.append(word)
    return code.unpack(words, I8)[: len(values)]


def _from_fp8(code: LlvmBuilder, values: Sequence[llvm.Value], name: str) -> list[llvm.Value]:
    pair, words = llvm.VectorType(F32, 2), (code.pack(group)[0] for group in _groups(code, values, 4))
    pairs = (
        code.function_of(f"llvm.amdgcn.cvt.pk.f32.{name}", pair, word, code.constant(I1, high))
        for word in words
        for high in (0, 1)
    )
    return [value for both in pairs for value in code.elements(both)][: len(values)]


def between_floats(
    code: LlvmBuilder, target: Target, values: Sequence[llvm.Value], old: dtype, new: dtype, rounding: str
) -> list[llvm.Value] | None:
    """As `Hardware.convert_floats`."""
    names, wide = dict(zip(ops.native_fp8(target), ("fp8", "bf8"))), (float16, bfloat16, float32)
    if old in names and new in wide:
        floats = _from_fp8(code, values, names[old])
        if new == bfloat16:  # exact, so there is nothing to round
            return [code.unpack([code.as_integer(x)], llvm_type(new))[1] for x in floats]
        return floats if new == float32 else _from_floats(code, floats, new, "rtz")
    if old in wide and new in names and rounding == "rtne":
        return _to_fp8(code, values, names[new], _LARGEST[new.name])
    if old == float32 and (new == float16 or (new == bfloat16 and rounding == "rtne")):
        return _from_floats(code, values, new, rounding)
    return None
