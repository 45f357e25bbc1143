"""Conversions that apply a scale, and the read that repacks fp4. ml_dtypes gives the right values."""

import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.amd import AMDMFMALayout, cdna3, cdna4
from gluonlite.selftest import edge_values
from tests.amd.support import FP8, TILE, count, e2m1, only_gfx942, only_gfx950, reported

DOWN = gl.BlockedLayout([8, 1], [8, 8], [1, 4], [0, 1])
HALVES = [np.float16, ml_dtypes.bfloat16]
pytestmark = pytest.mark.filterwarnings("ignore:(overflow|invalid value) encountered")


@gluon.jit
def at(shape, layout: gl.constexpr):
    rows, columns = gl.arange(0, shape[0], gl.SliceLayout(1, layout)), gl.arange(0, shape[1], gl.SliceLayout(0, layout))
    return rows[:, None] * shape[1] + columns[None, :]


def every_scale(shape):
    return np.resize(np.random.default_rng(1).permutation(256).astype(np.uint8), shape)


def meaning(scales):
    return scales.view(ml_dtypes.float8_e8m0fnu).astype(np.float64)


def assert_same(got, expected):
    np.testing.assert_array_equal(got.astype(np.float64), expected.astype(np.float64))
    np.testing.assert_array_equal(np.signbit(got) & (got == 0), np.signbit(expected) & (expected == 0))


@gluon.jit
def upcast_fp4(codes, scales, out, SCALES: gl.constexpr, GROUP: gl.constexpr, AXIS: gl.constexpr, LAYOUT: gl.constexpr):
    packed = gl.load(codes + at((64, 64), LAYOUT))
    layout = cdna3.get_scaled_upcast_fp4_scale_layout(packed, GROUP, out.dtype.element_ty, AXIS)
    wide = cdna3.scaled_upcast(packed, gl.load(scales + at(SCALES, layout)), out.dtype.element_ty, AXIS)
    gl.store(out + at(wide.shape, wide.type.layout), wide)


@pytest.mark.parametrize(
    ("axis", "layout", "group", "dtype"),
    [(1, TILE, 32, HALVES[1]), (1, TILE, 1, HALVES[0]), (0, DOWN, 8, HALVES[0]), (0, TILE, 32, HALVES[1])],
)
def test_fp4_is_widened_and_scaled(device, axis, layout, group, dtype):
    codes = np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8)
    values = e2m1(codes, axis)
    scales = every_scale([extent // group if dim == axis else extent for dim, extent in enumerate(values.shape)])
    out = device.put(np.zeros(values.shape, dtype))
    kernel = upcast_fp4[(1,)](device.put(codes), device.put(scales), out, scales.shape, group, axis, layout)
    assert_same(device.get(out), (values * np.repeat(meaning(scales), group, axis)).astype(np.float32).astype(dtype))
    assert (kernel.metadata.shared, count(kernel, "ds_bpermute")) == (0, 0)
    if device.target == "gfx950" and group > 1:
        assert count(kernel, "v_cvt_scalef32_pk") == values.size // 256 // 2


@gluon.jit
def upcast_fp8(x, scales, out):
    offsets = at((32, 64), TILE)
    gl.store(out + offsets, cdna4.scaled_upcast(gl.load(x + offsets), gl.load(scales + offsets), out.dtype.element_ty))


@pytest.mark.parametrize(("fp8", "dtype"), list(zip([*FP8["gfx950"], FP8["gfx942"][0]], HALVES * 2)))
def test_fp8_is_widened_and_scaled(device, fp8, dtype):
    x, scales = np.random.default_rng(0).integers(0, 256, (32, 64), np.uint8).view(fp8), every_scale((32, 64))
    out = device.put(np.zeros(x.shape, dtype))
    upcast_fp8[(1,)](device.put(x), device.put(scales), out)
    assert_same(device.get(out), (x.astype(np.float64) * meaning(scales)).astype(np.float32).astype(dtype))


@only_gfx950
@pytest.mark.parametrize("dtype", HALVES)
def test_a_plain_cast_widens_two_at_a_time(device, dtype):
    @gluon.jit
    def widen(x, codes, out):
        offsets = at((32, 64), TILE)
        gl.store(out + offsets, gl.load(x + offsets).to(out.dtype.element_ty))
        wide = gl.fp4_to_fp(gl.load(codes + offsets), out.dtype.element_ty, 1)
        gl.store(out + 2048 + at(wide.shape, wide.type.layout), wide)

    codes, out = every_scale((32, 64)), device.put(np.zeros(3 * 2048, dtype))
    kernel = widen[(1,)](device.put(codes.view(FP8["gfx950"][1])), device.put(codes), out)
    assert_same(device.get(out), np.append(codes.view(FP8["gfx950"][1]).astype(np.float64), e2m1(codes, 1)))
    assert (count(kernel, "v_cvt_scalef32_pk"), count(kernel, "v_perm")) == (12, 0)


@gluon.jit
def downcast(x, scales, out, SCALES: gl.constexpr, FORMAT: gl.constexpr, AXIS: gl.constexpr, LAYOUT: gl.constexpr):
    narrow = cdna4.scaled_downcast(gl.load(x + at((64, 64), LAYOUT)), gl.load(scales + at(SCALES, TILE)), FORMAT, AXIS)
    gl.store(out + at(narrow.shape, narrow.type.layout), narrow)


@only_gfx950
@pytest.mark.parametrize(
    ("dtype", "axis", "layout"), [("float32", 1, TILE), ("bfloat16", 0, DOWN), ("float16", -1, TILE)]
)
def test_floats_are_scaled_and_packed_as_fp4(device, dtype, axis, layout):
    x = edge_values(dtype, 4096, 0).reshape(64, 64)
    x[np.isnan(x)], x[0, :16] = 1, np.arange(16) / 2 + 0.25 * (np.arange(16) < 4)  # The ties, when the scale is 1.
    scales = np.random.default_rng(1).integers(124, 131, (2, 64) if axis == 0 else (64, 2), np.uint8)
    scales[0], out = 127, device.put(np.zeros((32, 64) if axis == 0 else (64, 32), np.uint8))
    kernel = downcast[(1,)](device.put(x), device.put(scales), out, scales.shape, "e2m1", axis, layout)
    exact = np.clip(x.astype(np.float64) / np.repeat(meaning(scales), 32, axis), -6, 6)
    assert_same(e2m1(device.get(out), axis % 2), exact.astype(np.float32).astype(ml_dtypes.float4_e2m1fn))
    assert count(kernel, "v_cvt_scalef32_pk_fp4") == 8


@pytest.mark.parametrize(("format", "fp8"), list(zip(["e4m3", "e5m2"], FP8["gfx950"])))
def test_floats_are_scaled_and_saturate_as_fp8(device, format, fp8):
    x, scales = edge_values("float32", 4096, 0).reshape(64, 64), every_scale((64, 8))
    out, largest = device.put(np.zeros((64, 64), fp8)), float(ml_dtypes.finfo(fp8).max)
    downcast[(1,)](device.put(x), device.put(scales), out, scales.shape, format, 1, TILE)
    exact = np.clip(x / np.repeat(meaning(scales), 8, 1), -largest, largest)
    assert_same(device.get(out), exact.astype(np.float32).astype(fp8))


def test_scales_of_another_shape_are_refused():
    with reported(r"scales of shape \[32, 2\] do not suit values of shape \[64, 64\]", "scaled_downcast"):
        downcast.warmup(gl.float32, gl.uint8, gl.uint8, (32, 2), "e2m1", 1, TILE, target="gfx950")
    with reported("must share a scale", "scaled_downcast"):
        downcast.warmup(gl.float32, gl.uint8, gl.uint8, (64, 64), "e2m1", 1, TILE, target="gfx950")


@only_gfx942
def test_gfx942_cannot_pack_fp4(device):
    with reported("gfx942", "scaled_downcast", gluon.UnsupportedError):
        downcast.warmup(gl.float32, gl.uint8, gl.uint8, (64, 2), "e2m1", 1, TILE)


@gluon.jit
def repack(codes, out, SHAPE: gl.constexpr, SHARED: gl.constexpr, OPERAND: gl.constexpr, FILLED: gl.constexpr = True):
    tile = gl.allocate_shared_memory(gl.uint8, SHAPE, SHARED)
    if FILLED:
        tile.store(gl.load(codes + at(SHAPE, TILE)))
    operand = cdna4.load_shared_fp4_repacked(tile, OPERAND)
    gl.store(out + at(operand.shape, OPERAND), operand)


def operand_of(index, size):
    return gl.DotOperandLayout(index, AMDMFMALayout(4, [size, size, 2048 // size], True, [2, 2]), 16)


@only_gfx950
@pytest.mark.parametrize("size", [16, 32])
@pytest.mark.parametrize("index", [0, 1])
def test_fp4_is_repacked_along_k(device, index, size):
    shape = (32, 128) if index == 0 else (128, 32)
    codes, shared = every_scale(shape) ^ np.arange(shape[0], dtype=np.uint8)[:, None], [index, 1 - index]
    out = device.put(np.zeros((64, 64), np.uint8))
    layout = gl.SwizzledSharedLayout(8, 2, 4, shared)
    kernel = repack[(1,)](device.put(codes), out, shape, layout, operand_of(index, size))
    assert_same(e2m1(device.get(out), 1 - index), e2m1(codes, index))
    assert count(kernel, "ds_read") == count(kernel, "ds_read_b64_tr_b4") == 4


def test_a_repacking_read_is_checked():
    arrays = np.zeros((32, 128), np.uint8), np.zeros((64, 64), np.uint8)
    along_m, along_k = (gl.SwizzledSharedLayout(1, 1, 1, order) for order in ([0, 1], [1, 0]))
    with reported("uninitialized", "load_shared_fp4_repacked", gluon.KernelFault):
        repack[(1,)](*arrays, (32, 128), along_m, operand_of(0, 16), False, target="gfx950")
    with reported("do not suit the 4-bit transposing read", "load_shared_fp4_repacked"):
        repack[(1,)](*arrays, (32, 128), along_k, operand_of(0, 16), target="gfx950")
