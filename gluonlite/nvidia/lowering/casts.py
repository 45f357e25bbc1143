"""The forms of `cvt` that LLVM has no instruction for (PTX ISA, "cvt")."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir as llvm

from gluonlite.core import dtypes
from gluonlite.core.dtypes import dtype
from gluonlite.core.target import Target
from gluonlite.lowering.llvm_builder import LlvmBuilder
from gluonlite.lowering.llvm_types import F32, F64, I64, llvm_type, stored_bits
from gluonlite.nvidia.lowering.ptx import ptx

_FP8 = {dtypes.float8e4nv: "e4m3", dtypes.float8e5: "e5m2"}
_HALVES = {dtypes.float16: "f16", dtypes.bfloat16: "bf16"}


def _on_pairs(target: Target, old: dtype, new: dtype, rounding: str) -> str | None:
    """Returns the instruction that converts two values at once."""
    if old.is_fp32() and new in _HALVES:
        return f"cvt.{'rz' if rounding == 'rtz' else 'rn'}.{_HALVES[new]}x2.f32"
    if "fp8" not in target.features:
        return None
    if old in _FP8 and new.is_fp16():
        return f"cvt.rn.f16x2.{_FP8[old]}x2"
    if new in _FP8 and rounding == "rtne" and (old.is_fp32() or old.is_fp16()):
        return f"cvt.rn.satfinite.{_FP8[new]}x2.{'f32' if old.is_fp32() else 'f16x2'}"
    return None


def between_floats(
    code: LlvmBuilder, target: Target, values: Sequence[llvm.Value], old: dtype, new: dtype, rounding: str
) -> list[llvm.Value] | None:
    """Implements `Hardware.convert_floats`."""
    if old.is_fp64() and new.is_fp32() and rounding == "rtz":
        return [ptx(code, "cvt.rz.f32.f64 {out}, {}", value, results=[F32], pure=True)[0] for value in values]
    name = _on_pairs(target, old, new, rounding)
    if name is None:
        return None
    results, both = [], llvm.IntType(2 * new.primitive_bitwidth)
    for low, high in zip(values[::2], [*values[1::2], values[-1]]):
        sources = [high, low] if old.is_fp32() else code.pack([low, high])
        results += code.unpack(ptx(code, "{} {out}, {}", name, sources, results=[both], pure=True), llvm_type(new))
    return results[: len(values)]


def to_integer(code: LlvmBuilder, value: llvm.Value, type: llvm.Type, signed: bool) -> llvm.Value:
    """Implements `Hardware.float_to_integer`. LLVM's own instruction would leave a value out of range undefined."""
    name = f"cvt.rzi.{'s' if signed else 'u'}{type.width}.f{stored_bits(value.type)}"
    (whole,) = ptx(code, "{} {out}, {}", name, value, results=[type], pure=True)
    if value.type == F64 or type == I64:  # with 64 bits on either side, a NaN gives the top bit alone
        return code.either(code.op("fcmp_ordered", "==", value, value), whole, code.constant(type, 0))
    return whole
