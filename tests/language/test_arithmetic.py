"""Operators, casts and elementwise functions, by value."""

import math

import ml_dtypes
import numpy as np
import pytest

from gluonlite import language as gl
from tests.language.support import check, gl_type, sample
from tests.support import needs

bfloat16 = ml_dtypes.bfloat16
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
FLOATS = [np.float16, bfloat16, np.float32, np.float64]
FP8 = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz]
N = 256


def comparisons(x, y):
    return [x < y, x <= y, x > y, x >= y, x == y, x != y]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operators(device, dtype):
    def common(x, y, s):
        forward = [x + y, x - y, x * y, x & y, x | y, x ^ y, x << s, x >> s, ~x, -x, +x]
        return forward + [3 + x, 3 - x, 3 * x, 5 & x, 5 | x, 5 ^ x, 1 << s, 100 >> s] + comparisons(x, y)

    def kernel(x, y, s):
        named = [gl.add(x, y), gl.sub(x, y), gl.mul(x, y), gl.maximum(x, y), gl.minimum(x, y), gl.abs(x)]
        return [*common(x, y, s), x // y, x % y, 100 // y, 100 % y, *named]

    x, y, s = sample(N, dtype, -(2**63) + 1, 2**64), sample(N, dtype, seed=1), sample(N, dtype, 0, 7)
    y[y == 0], x[:8] = 1, y[:8]
    x[x == np.iinfo(dtype).min] += 1
    hundred = np.full(N, 100, dtype)
    quotients = [(x - np.fmod(x, y)) // y, np.fmod(x, y), (hundred - np.fmod(hundred, y)) // y, np.fmod(hundred, y)]
    named = [x + y, x - y, x * y, np.maximum(x, y), np.minimum(x, y), np.abs(x)]
    check(device, kernel, [x, y, s], common(x, y, s) + quotients + named)


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operators(device, dtype):
    def common(x, y):
        return [x + y, x - y, x * y, -x, abs(x), *comparisons(x, y)]

    x, y = sample(N, dtype), sample(N, dtype, seed=1)
    x[:4], y[:4] = [np.nan, np.inf, 1, 2], [1, 1, np.nan, 2]
    wide = np.float64 if dtype is np.float64 else np.float32
    with np.errstate(invalid="ignore"):
        exact = [*common(x, y), np.fmod(x.astype(wide), y.astype(wide)), dtype(2) - x]
    check(device, lambda x, y: [*common(x, y), x % y, 2 - x], [x, y], exact)
    quotients = [x.astype(wide) / y.astype(wide), 2 / y.astype(wide)]
    check(device, lambda x, y: (x / y, 2 / y), [x, y], quotients, rtol=2.5 * np.finfo(wide).eps)


def test_mixed_types_and_literals(device):
    def kernel(small, byte, half, flag):
        return (
            small + byte, small.to(gl.int32) + byte, byte >> small.to(gl.int32) * 0 + 1, small / 2, small * 0.5,
            half * 3, half + small, small < 1000, flag + 1, flag.logical_and(small), flag.logical_or(byte), ~flag,
        )  # fmt: skip

    small, byte, half = sample(N, np.int8), sample(N, np.uint8, 0, 255), sample(N, np.float16)
    flag = sample(N, np.bool_, seed=1)
    expected = [
        small.view(np.uint8) + byte, small.astype(np.int32) + byte, byte.astype(np.int32) >> 1, small / np.float32(2),
        small * np.float32(0.5), half * 3, half + small, np.ones(N, bool), flag + np.int32(1), flag & (small != 0),
        flag | (byte != 0), ~flag,
    ]  # fmt: skip
    check(device, kernel, [small, byte, half, flag], expected)


@pytest.mark.parametrize("source", [np.bool_, *INTEGERS, *FLOATS])
def test_casts(device, source):
    signed = not gl_type(np.zeros(1, source)).is_int_unsigned()
    x = sample(N, source, -120, 120 if signed else 250)
    x[0] = 0
    is_float = gl_type(x).is_floating()
    targets = [np.bool_, *FLOATS, *(INTEGERS[:4] if is_float else INTEGERS)]
    types = [gl_type(np.zeros(1, target)) for target in targets]
    expected = [x.astype(target) for target in targets] + [np.abs(x).astype(np.uint8)]
    check(device, lambda x: [*(x.to(each) for each in types), gl.cast(gl.abs(x), gl.uint8)], [x], expected)


@pytest.mark.parametrize("dtype", FP8)
def test_fp8(device, dtype):
    codes = np.arange(256, dtype=np.uint8).view(dtype)
    x, element, most = sample(N, np.float32, -20, 20), gl_type(codes), float(ml_dtypes.finfo(dtype).max)
    x[:2] = 1e9, -1e9

    def kernel(codes, x):
        small = x.to(element)
        return codes.to(gl.float16), codes.to(gl.float32), small, gl.abs(codes), small * 0.5, small.to(gl.int32)

    small = np.clip(x, -most, most).astype(dtype)
    wide, half = codes.astype(np.float32), (small.astype(np.float32) / 2).astype(dtype)
    expected = [wide.astype(np.float16), wide, small, np.abs(wide).astype(dtype), half, small.astype(np.int32)]
    check(device, kernel, [codes, x], expected)


def test_fp8e4b15(device):
    def kernel(codes):
        wide = codes.to(gl.float8e4b15, bitcast=True).to(gl.float16)
        return wide, wide.to(gl.float8e4b15).to(gl.uint8, bitcast=True)

    codes = np.arange(256, dtype=np.uint8)
    codes[codes & 127 == 127] = 0
    exponent, mantissa = (codes >> 3 & 15).astype(int), codes & 7
    values = np.where(exponent, 8 + mantissa, 2 * mantissa) * 2.0 ** (exponent - 18) * np.where(codes > 127, -1, 1)
    check(device, kernel, [codes], [values.astype(np.float16), codes])


def test_rounding_toward_zero_and_bitcasts(device):
    def kernel(x):
        rounded = [x.to(each, fp_downcast_rounding="rtz") for each in (gl.bfloat16, gl.float16)]
        return *rounded, x.to(gl.float16, fp_downcast_rounding="rtne"), x.to(gl.uint32, bitcast=True)

    x = sample(N, np.float32, 1, 100) * np.resize(np.float32([1, -1]), N)
    chopped = [(x.view(np.uint32) >> bits << bits).view(np.float32) for bits in (16, 13)]
    expected = [chopped[0].astype(bfloat16), chopped[1].astype(np.float16), x.astype(np.float16), x.view(np.uint32)]
    check(device, kernel, [x], expected)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize("axis", [0, 1])
def test_fp4_to_fp(device, dtype, axis):
    packed = np.arange(256, dtype=np.uint8).reshape(16, 16)
    values = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], dtype)
    pairs = np.stack([values[packed & 15], values[packed >> 4]], axis + 1)
    element = gl_type(values)
    check(device, lambda x: gl.fp4_to_fp(x, element, axis), [packed], pairs.reshape((16, 32) if axis else (32, 16)))


def test_choosing_between_elements(device):
    def kernel(x, y):
        every = gl.PropagateNan.ALL
        extrema = gl.maximum(x, y), gl.minimum(x, y), gl.maximum(x, y, every), gl.minimum(x, y, propagate_nan=every)
        clamped = gl.clamp(x, -5.0, 5.0), gl.clamp(x, -5.0, 5.0, every)
        return *extrema, *clamped, gl.where(x > 0, y, 0), gl.where(x > 0, 1, 2), gl.expect_zero(x, x > 0)

    x, y = sample(N, np.float32), sample(N, np.float32, seed=1)
    x[0] = y[1] = np.nan
    extrema = [np.fmax(x, y), np.fmin(x, y), np.maximum(x, y), np.minimum(x, y)]
    clamped = [np.fmin(np.fmax(x, -5), 5), np.clip(x, -5, 5)]
    check(
        device, kernel, [x, y], [*extrema, *clamped, np.where(x > 0, y, 0), np.where(x > 0, 1, 2).astype(np.int32), x]
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-6), (np.float64, 1e-14)])
def test_math(device, dtype, tolerance):
    references = {
        "ceil": np.ceil, "floor": np.floor, "exp": np.exp, "exp2": np.exp2, "log": np.log, "log2": np.log2,
        "sin": np.sin, "cos": np.cos, "erf": np.vectorize(math.erf), "sqrt": np.sqrt, "sqrt_rn": np.sqrt,
        "rsqrt": lambda x: x**-0.5, "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    }  # fmt: skip
    names = list(references)

    def kernel(x, y):
        quotients = gl.fdiv(x, y), gl.fdiv(x, y, ieee_rounding=True), gl.div_rn(x, y)
        return *(getattr(x, name)() for name in names), gl.math.exp(x), *quotients, gl.fma(x, y, x)

    x, y = sample(N, dtype, 0.1, 3), sample(N, dtype, 1, 2, seed=1)
    wide = x.astype(np.float64)
    expected = [*(references[name](wide) for name in names), np.exp(wide), *[wide / y] * 3, wide * y + wide]
    check(device, kernel, [x, y], [each.astype(dtype) for each in expected], rtol=tolerance, atol=tolerance / 4)


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64])
def test_umulhi_and_cdiv(device, dtype):
    x, y = sample(N, dtype, 0, 2**64), sample(N, dtype, 0, 2**64, seed=1)
    high = (x.astype(object) * y.astype(object) >> 8 * x.itemsize).astype(dtype)
    check(
        device,
        lambda x, y: (gl.umulhi(x, y), gl.cdiv(x >> 1, 7), (x >> 1).cdiv(7)),
        [x, y],
        [high, *[(x // 2 + 6) // 7] * 2],
    )


def test_inline_assembly(device):
    needs(device, "cuda")

    def kernel(x, y, half):
        total = gl.inline_asm_elementwise("add.s32 $0, $1, $2;", "=r,r,r", [x, y], gl.int32, True, 1)
        text = "min.s32 $0, $2, $3; max.s32 $1, $2, $3;"
        both = gl.inline_asm_elementwise(text, "=r,=r,r,r", [x, 7], (gl.int32, gl.int32), is_pure=True, pack=1)
        return total, *both, gl.inline_asm_elementwise("add.f16x2 $0, $1, $1;", "=r,r", [half], gl.float16, True, 2)

    x, y, half = sample(N, np.int32), sample(N, np.int32, seed=1), sample(N, np.float16)
    check(device, kernel, [x, y, half], [x + y, np.minimum(x, 7), np.maximum(x, 7), half + half])
