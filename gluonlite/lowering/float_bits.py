"""Float conversions in integer code, for the formats and roundings that a chip has no instruction for.

A float's bits, less the sign, count its magnitudes in order. So narrowing one is a shift, and a change of bias.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from llvmlite import ir as llvm

from gluonlite.core import dtypes
from gluonlite.core.dtypes import dtype
from gluonlite.lowering.llvm_builder import LlvmBuilder
from gluonlite.lowering.llvm_types import I8, I32, llvm_type


class _Codes(NamedTuple):
    largest: int
    """This is the magnitude that larger ones saturate to."""
    nan: int


_NO_NEGATIVE_ZERO = _Codes(0x7F, 0x80)
_CODES = {
    dtypes.float8e4nv: _Codes(0x7E, 0x7F),
    dtypes.float8e5: _Codes(0x7B, 0x7F),
    dtypes.float8e4b8: _NO_NEGATIVE_ZERO,
    dtypes.float8e5b16: _NO_NEGATIVE_ZERO,
    dtypes.float8e4b15: _Codes(0x7E, 0x7E),  # it has no NaN, and stops at 1.75 as in Triton
    dtypes.float16: _Codes(0x7BFF, 0x7FFF),
    dtypes.bfloat16: _Codes(0x7F7F, 0x7FFF),
    dtypes.float32: _Codes(0x7F7FFFFF, 0x7FFFFFFF),
}


def decoded_type(element: dtype) -> dtype:
    """Returns the narrowest type that `decode` can make of an fp8 type."""
    return dtypes.float32 if element.is_fp8e5b16() else dtypes.float16


def decode(code: LlvmBuilder, byte: llvm.Value, old: dtype) -> llvm.Value:
    """Returns an fp8 value, exactly, as its `decoded_type`."""
    new = decoded_type(old)
    type, integer = llvm_type(new), llvm.IntType(new.primitive_bitwidth)

    def moved(mask: int, left: int) -> llvm.Value:
        field = code.op("zext", code.op("and_", byte, code.constant(I8, mask)), integer)
        return code.op("shl", field, code.constant(integer, left))

    sign, magnitude = moved(0x80, integer.width - 8), moved(0x7F, new.fp_mantissa_width - old.fp_mantissa_width)
    value = code.from_integer(code.op("or_", sign, magnitude), type)
    if old.exponent_bias == new.exponent_bias:
        return value
    # Multiplying, unlike adding to the exponent, is right for subnormal numbers too.
    value = code.op("fmul", value, code.constant(type, 2.0 ** (new.exponent_bias - old.exponent_bias)))
    nan = code.constant(I8, _CODES[old].nan)
    is_nan = code.equal(byte if _CODES[old] == _NO_NEGATIVE_ZERO else code.op("and_", byte, nan), nan)
    return code.either(is_nan, code.constant(type, math.nan), value)


def encode(code: LlvmBuilder, value: llvm.Value, old: dtype, new: dtype, rounding: str) -> llvm.Value:
    """Returns a float32 or float64 as a narrower type.

    An fp8 type saturates, and a wider one must be rounding toward zero.
    """
    codes, integer, result = _CODES[new], llvm.IntType(old.primitive_bitwidth), llvm.IntType(new.primitive_bitwidth)

    def apply(name: str, x: llvm.Value, number: int) -> llvm.Value:
        return code.op(name, x, code.constant(x.type, number))

    magnitude, dropped = code.overloaded("llvm.fabs", value), old.fp_mantissa_width - new.fp_mantissa_width
    bits, rebias = code.as_integer(magnitude), old.exponent_bias - new.exponent_bias << old.fp_mantissa_width
    normal = apply("sub", bits, rebias)
    if rounding == "rtne":
        is_odd = apply("and_", apply("lshr", normal, dropped), 1)
        normal = code.op("add", apply("add", normal, (1 << dropped - 1) - 1), is_odd)
    rounded = apply("lshr", normal, dropped)
    if rebias:  # What is subnormal only in the new type is a whole number of its smallest step.
        scale = code.constant(value.type, 2.0 ** (new.exponent_bias - 1 + new.fp_mantissa_width))
        is_small = code.op("icmp_unsigned", "<", bits, code.constant(integer, rebias + (1 << old.fp_mantissa_width)))
        # A larger value might not fit the integer, which LLVM leaves undefined.
        steps = code.op("fmul", code.either(is_small, magnitude, code.constant(value.type, None)), scale)
        steps = code.op("fptoui", code.overloaded("llvm.rint", steps) if rounding == "rtne" else steps, I32)
        rounded = code.either(is_small, code.op("zext", steps, integer), rounded)
    rounded = code.op("trunc", code.overloaded("llvm.umin", rounded, code.constant(integer, codes.largest)), result)
    if not new.is_fp8():
        is_infinite = code.op("fcmp_ordered", "==", magnitude, code.constant(value.type, math.inf))
        rounded = code.either(is_infinite, code.constant(result, codes.largest + 1), rounded)
    top = code.op("trunc", apply("lshr", code.as_integer(value), integer.width - result.width), result)
    signed = code.op("or_", rounded, apply("and_", top, 1 << result.width - 1))
    if codes == _NO_NEGATIVE_ZERO:
        signed = code.either(code.equal(rounded, code.constant(result, 0)), rounded, signed)
    signed = code.either(code.op("fcmp_ordered", "==", value, value), signed, code.constant(result, codes.nan))
    return code.from_integer(signed, llvm_type(new))
