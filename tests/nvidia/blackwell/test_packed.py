"""Packed arithmetic, and the PTX of these chips that authors write inline."""

import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import blackwell
from gluonlite.language.nvidia.blackwell import float2
from tests.support import offsets, reported

TILE = gl.BlockedLayout([2, 4], [16, 2], [4, 1], [1, 0])
BF16 = ml_dtypes.bfloat16


def normal(count, *shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal((count, *shape)).astype(dtype)


@gluon.jit
def each_of_six(a, b, c, out, COUNT: gl.constexpr):
    index = gl.arange(0, COUNT)
    x, y, z = (gl.load(pointer + index) for pointer in (a, b, c))
    results = [blackwell.add2(x, y), blackwell.sub2(x, 0.5), blackwell.mul2(x, y), blackwell.fma2(x, y, z)]
    if x.dtype != gl.float32:
        results += [blackwell.min2(x, y), blackwell.max2(x, y)]
    for row in gl.static_range(len(results)):
        gl.store(out + row * COUNT + index, results[row])


@pytest.mark.parametrize(("dtype", "count"), [(np.float32, 512), (np.float16, 512), (BF16, 256), (np.float32, 128)])
def test_two_at_a_time(device, dtype, count):
    operands = normal(3, count, dtype=dtype)
    operands[1, 0] = np.nan
    x, y, z = operands.astype(np.float64)
    expected = np.array(
        [x + y, x - 0.5, x * y, x * y + z, np.fmin(x, y), np.fmax(x, y)][: 4 if dtype == np.float32 else 6]
    )
    out = device.put(np.zeros(expected.shape, dtype))
    kernel = each_of_six[(1,)](*map(device.put, operands), out, count)
    np.testing.assert_array_equal(device.get(out).astype(np.float64), expected.astype(dtype).astype(np.float64))
    assert kernel.asm["ptx"].count("x2 ") == len(expected) * max(count // 256, 1)
    assert kernel.n_spills == 0


def test_a_wider_dtype_is_computed_in(device):
    @gluon.jit
    def kernel(x, out):
        value = gl.load(x + gl.arange(0, 256))
        gl.store(out + gl.arange(0, 256), blackwell.mul2(value, value, gl.float32))

    x, out = normal(1, 256, dtype=np.float16), device.put(np.zeros((1, 256), np.float32))
    kernel[(1,)](device.put(x), out)
    np.testing.assert_array_equal(device.get(out), x.astype(np.float32) ** 2)


@gluon.jit
def in_pairs(source, out, sums, AXIS: gl.constexpr):
    place = offsets([128, 16], TILE)
    x = float2.pack(gl.load(source + place), AXIS)
    total = float2.full_like(x, 1.0)
    for step in range(2):
        total = float2.fma(total, float2.full_like(x, step.to(gl.float32) + 2), x * x) - x
    gl.store(out + place, gl.convert_layout(float2.unpack(total, AXIS), TILE, assert_trivial=True))
    even, odd = float2.unpack2(x.sum(axis=AXIS))
    gl.store(sums + gl.arange(0, even.shape[0], even.type.layout), even - odd)


@pytest.mark.parametrize("axis", [0, 1])
def test_float2(device, axis):
    x = np.random.default_rng(0).integers(-9, 10, (128, 16)).astype(np.float32)
    out, sums = device.put(x * 0), device.put(np.zeros(x.shape[1 - axis], np.float32))
    assert in_pairs[(1,)](device.put(x), out, sums, axis).n_spills == 0
    np.testing.assert_array_equal(device.get(out), 6 + 4 * (x * x - x))
    along = np.moveaxis(x, axis, 0)
    np.testing.assert_array_equal(device.get(sums), (along[::2] - along[1::2]).sum(0))


@pytest.mark.parametrize(
    ("function", "dtype", "words"),
    [
        (lambda x: blackwell.max2(x, x), np.float32, "must be fp16 or bf16"),
        (lambda x: blackwell.add2(x, x), np.int64, "must be fp16 or bf16 or fp32"),
        (lambda x: float2.pack2(x, x), np.float16, "must be fp32"),
        (lambda x: float2.pack2(x, x) + x, np.float32, "must be a Float2Tensor"),
    ],
)
def test_refusals(function, dtype, words):
    @gluon.jit
    def kernel(x):
        function(gl.load(x))

    with pytest.raises(gluon.CompilationError, match=words):
        kernel[(1,)](np.zeros(1, dtype))


def test_hopper_has_no_packed_arithmetic():
    with reported(gluon.UnsupportedError, "add2", "sm_90a"):
        each_of_six[(1,)](*np.zeros((4, 512), np.float32), 128, target="sm_90a")


@gluon.jit
def inline(a, b, c, out, TEXT: gl.constexpr):
    index = gl.arange(0, 256)
    words = [gl.load(pointer + index) for pointer in (a, b, c)]
    gl.store(out + index, gl.inline_asm_elementwise(TEXT, "=r,r,r,r", words, gl.uint32, is_pure=True, pack=1))


def run_inline(device, text, *operands):
    """Runs PTX on 256 words of each of up to three operands, and assembles it."""
    words = [device.put(np.ascontiguousarray(x).view(np.uint32).ravel()) for x in (operands * 3)[:3]]
    out = device.put(np.zeros(256, np.uint32))
    assert inline[(1,)](*words, out, "{ .reg .b8 byte; .reg .b16 h, g; .reg .b64 l; " + text + " }").n_spills == 0
    return device.get(out)


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        ("max.f32 $0, $1, $2, $3;", lambda *x: np.fmax.reduce(x)),
        ("min.NaN.abs.f32 $0, $1, $2, $3;", lambda *x: np.abs(x).min(0)),
        ("max.NaN.xorsign.abs.f32 $0, $1, $2;", lambda a, b, _: np.maximum(abs(a), abs(b)) * np.sign(a * b)),
        (
            "redux.sync.max.abs.f32 $0, $2, -1;",
            lambda _, b, c: np.fmax.reduce(abs(b).reshape(4, 32, 2), 1).repeat(32, 0).ravel(),
        ),
        ("mov.b64 l, {$1, $2}; mul.rn.ftz.f32x2 l, l, l; mov.b64 {_, $0}, l;", lambda _, b, c: b * b),
        ("cvt.rn.f16.f32 h, $1; sub.rn.f32.f16 $0, h, $2;", lambda a, b, _: a.astype(np.float16) - b),
        ("cvt.rn.bf16.f32 h, $1; fma.rn.f32.bf16 $0, h, h, $2;", lambda a, b, _: a.astype(BF16).astype("f4") ** 2 + b),
    ],
)
def test_inline_arithmetic(device, text, reference):
    operands = normal(3, 256)
    operands[1, 0] = np.nan
    np.testing.assert_array_equal(run_inline(device, text, *operands).view(np.float32), reference(*operands))


@pytest.mark.parametrize(("text", "dtype"), [("f16x2", np.float16), ("ftz.bf16x2", BF16)])
def test_packed_exponentials(device, text, dtype):
    (x,) = normal(1, 512, dtype=dtype)
    got = run_inline(device, f"ex2.approx.{text} $0, $1;", x).view(dtype)
    np.testing.assert_allclose(got.astype(np.float32), np.exp2(x.astype(np.float32)), rtol=2**-7)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("e2m1", ml_dtypes.float4_e2m1fn), ("e2m3", ml_dtypes.float6_e2m3fn), ("e3m2", ml_dtypes.float6_e3m2fn)],
)
def test_narrow_floats_agree_with_ml_dtypes(device, name, dtype):
    """The eighths and sixteenths hold every tie, and pass the largest numbers."""
    high = np.arange(-128, 128, dtype=np.float32) / 16
    low = high[::-1] * 4
    pair, bits = ("byte", 4) if name == "e2m1" else ("h", 8)
    narrow = f"cvt.rn.satfinite.{name}x2.f32 {pair}, $1, $2;"
    codes = [x.astype(dtype).view(np.uint8).astype(np.uint32) for x in (low, high)]
    got = run_inline(device, f"{narrow} cvt.u32.u{2 * bits} $0, {pair};", high, low)
    np.testing.assert_array_equal(got, codes[0] | codes[1] << bits)
    got = run_inline(device, f"{narrow} cvt.rn.relu.f16x2.{name}x2 $0, {pair};", high, low).view(np.float16)
    np.testing.assert_array_equal(got, np.stack([low, high], 1).astype(dtype).astype(np.float16).ravel().clip(0))


def test_scales_round_up_or_toward_zero(device):
    x = np.resize(np.array([0, 2.0**-127, 0.75, 1, 1.01, -3, 3e38, np.inf, np.nan], np.float32), 256)
    for rounding, codes in [("rz", [0, 0, 126, 127, 127, 128, 254]), ("rp", [0, 0, 127, 127, 128, 129, 254])]:
        got = run_inline(device, f"cvt.{rounding}.satfinite.ue8m0x2.f32 h, $1, 0f3F800000; cvt.u32.u16 $0, h;", x)
        np.testing.assert_array_equal(got, np.resize([*codes, 254, 255], 256) << 8 | 127)
    got = run_inline(device, "cvt.u16.u32 h, $1; cvt.rn.bf16x2.ue8m0x2 $0, h;", np.arange(256, dtype=np.uint32) * 257)
    powers = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e8m0fnu).astype(np.float32)
    np.testing.assert_array_equal(got.view(BF16).astype(np.float32), powers.repeat(2))
