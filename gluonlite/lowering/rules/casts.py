"""Conversions between number types."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir as llvm

from gluonlite.core.dtypes import dtype, float16, float32
from gluonlite.ir import Op, element_of, ops
from gluonlite.lowering import float_bits
from gluonlite.lowering.context import Context, Registers, keys_by_word
from gluonlite.lowering.interface import Hardware
from gluonlite.lowering.llvm_types import F32, I32, llvm_type
from gluonlite.lowering.registry import lowers


def between_floats(
    hardware: Hardware, values: Sequence[llvm.Value], old: dtype, new: dtype, rounding: str = "rtne"
) -> Sequence[llvm.Value]:
    """Widens, which is exact, until one rounding can finish the job."""
    code = hardware.code
    if old == new:
        return values
    # LLVM folds its own instruction on a constant, such as the `other` of a load, but not the hardware's.
    folds = rounding == "rtne" and not new.is_fp8() and all(isinstance(value, llvm.Constant) for value in values)
    if not folds and (direct := hardware.convert_floats(values, old, new, rounding)) is not None:
        return direct
    if old.is_fp8():
        for between in (float16, float32):
            if (wide := hardware.convert_floats(values, old, between, "rtne")) is not None:
                return between_floats(hardware, wide, between, new, rounding)
        between = float_bits.decoded_type(old)
        return between_floats(hardware, [float_bits.decode(code, x, old) for x in values], between, new, rounding)
    if new.itemsize > old.itemsize:
        return [code.op("fpext", value, llvm_type(new)) for value in values]
    if old.itemsize == 2:
        return between_floats(hardware, between_floats(hardware, values, old, float32), float32, new, rounding)
    if new.is_fp8() or rounding == "rtz":
        return [float_bits.encode(code, value, old, new, rounding) for value in values]
    return [code.op("fptrunc", value, llvm_type(new)) for value in values]


def _with_integers(hardware: Hardware, value: llvm.Value, old: dtype, new: dtype, signed: bool) -> llvm.Value:
    code, type = hardware.code, llvm_type(new)
    if old.is_floating():
        wide = code.op("fpext", value, F32) if old.is_bf16() else value
        if new.int_bitwidth < 32:
            return code.op("trunc", hardware.float_to_integer(wide, I32, signed=True), type)
        return hardware.float_to_integer(wide, type, signed)
    signed = signed and not old.is_int1()
    if new.is_floating():
        return code.op("sitofp" if signed else "uitofp", value, type)
    return code.op("trunc" if new.int_bitwidth < old.int_bitwidth else "sext" if signed else "zext", value, type)


@lowers(ops.cast)
def _cast(cx: Context, op: Op) -> Registers:
    old, new = element_of(op["x"].type), element_of(op.result.type)
    keys = keys_by_word(op.result.type, max(4 // min(old.itemsize, new.itemsize), 1))
    values, signed = [cx[op["x"]][key] for key in keys], op["signed"]
    if old.is_int() and new.is_bf16():
        values, old = [_with_integers(cx.hardware, value, old, float32, signed) for value in values], float32
    if old.is_floating() and new.is_floating():
        return dict(zip(keys, between_floats(cx.hardware, values, old, new, op["rounding"])))
    return {key: _with_integers(cx.hardware, value, old, new, signed) for key, value in zip(keys, values)}


@lowers(ops.bitcast)
def _bitcast(cx: Context, op: Op) -> Registers:
    code, type = cx.code, llvm_type(element_of(op.result.type))
    return {key: x if x.type == type else code.from_integer(code.as_integer(x), type) for key, x in cx[op["x"]].items()}
