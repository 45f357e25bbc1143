import math

import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.amd import AMDMFMALayout, cdna3, cdna4
from tests.amd.support import FP8, TILE, count, only_gfx942, only_gfx950, reported, version
from tests.language.support import check, run
from tests.support import integers

bfloat16, e4m3, e5m2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
TYPES = {"f16": np.float16, "bf16": bfloat16, "i8": np.int8, "f32": np.float32, "xf32": np.float32, "f64": np.float64}
FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])

ON_BOTH = """f32_32x32x8_f16 f32_16x16x16_f16 f32_32x32x8_bf16 f32_16x16x16_bf16 i32_32x32x16_i8 i32_16x16x32_i8
    f32_32x32x2_f32 f32_16x16x4_f32 f64_16x16x4_f64 f32_32x32x16_fp8_fp8 f32_32x32x16_fp8_bf8 f32_32x32x16_bf8_fp8
    f32_32x32x16_bf8_bf8 f32_16x16x32_fp8_fp8 f32_16x16x32_fp8_bf8 f32_16x16x32_bf8_fp8 f32_16x16x32_bf8_bf8"""
INSTRUCTIONS = {
    "gfx942": f"{ON_BOTH} f32_32x32x4_xf32 f32_16x16x8_xf32",
    "gfx950": f"""{ON_BOTH} f32_32x32x16_f16 f32_16x16x32_f16 f32_32x32x16_bf16 f32_16x16x32_bf16 i32_32x32x32_i8
        i32_16x16x64_i8 f32_32x32x64_fp8_bf8 f32_16x16x128_bf8_fp8""",
}


def mfma(a, b, c):
    return cdna3.mfma(a, b, c)


def multiply(device, layout, width, shape, types, fn=mfma):
    """Checks one product of shape [..., M, N, K], and returns its kernel."""
    *batch, M, N, K = shape
    summed = {np.int8: np.int32, np.float64: np.float64}.get(types[0], np.float32)
    a, b, c = (
        integers(*batch, M, K, dtype=types[0]),
        integers(*batch, K, N, dtype=types[-1], seed=1),
        integers(*batch, M, N, dtype=summed),
    )
    layouts = [gl.DotOperandLayout(0, layout, width), gl.DotOperandLayout(1, layout, width), layout]
    expected = (a.astype(np.float64) @ b.astype(np.float64) + c).astype(summed)
    with gluon.record_launches() as kernels:
        check(device, fn, [a, b, c], expected, layouts, num_warps=math.prod(layout.warps_per_cta))
    return kernels[0]


@pytest.mark.parametrize(
    ("device", "name", "transposed"),
    [
        (chip, name, bool((index + number) % 2))
        for number, (chip, names) in enumerate(INSTRUCTIONS.items())
        for index, name in enumerate(names.split())
    ],
    indirect=["device"],
)
def test_every_dense_instruction(device, name, transposed):
    _, shape, *kinds = name.split("_")
    size, _, depth = map(int, shape.split("x"))
    types = [TYPES.get(kind) or FP8[device.target][kind == "bf8"] for kind in kinds][:: -1 if transposed else 1]
    layout = AMDMFMALayout(version(device), [size, size, depth], transposed, [2, 1], 64 if "f64" in name else 32)
    kernel = multiply(device, layout, depth * size // 64, (2 * size, size, 2 * depth), types)
    assert count(kernel, f"v_mfma_f32_{shape}_f8f6f4" if depth * size == 2048 else f"v_mfma_{name}") == 2


@only_gfx950
@pytest.mark.parametrize(
    ("layout", "width", "shape"),
    [
        (AMDMFMALayout(3, [32, 32, 8], False, [2, 2]), 1, (64, 64, 16)),
        (AMDMFMALayout(3, [32, 32, 8], True, [1, 2]), 16, (64, 64, 32)),
        (AMDMFMALayout(3, [16, 16, 16], True, [2, 2], tiles_per_warp=[2, 2]), 8, (64, 128, 32)),
        (AMDMFMALayout(3, [16, 16, 16], False, [2, 1, 2]), 4, (4, 16, 32, 16)),
        (AMDMFMALayout(3, [32, 32, 8], False, [2, 2]), 4, (16, 8, 8)),
        (AMDMFMALayout(3, [32, 32, 8], True, [2, 2]), 4, (1, 2, 2)),
        (AMDMFMALayout(4, [16, 16, 32], True, [1, 1]), 8, (16, 16, 16)),
        (AMDMFMALayout(3, [16, 16, 16], False, [1, 1]), 4, (48, 80, 48)),
    ],
    ids=["narrow", "wide", "tiles", "batched", "small", "tiny", "shallow", "uneven"],
)
def test_any_width_and_tile(device, layout, width, shape):
    multiply(device, layout, width, shape, [np.float16])


@only_gfx942
def test_a_k_width_below_the_instructions_gives_the_same_product(device):
    layout = AMDMFMALayout(3, [32, 32, 8], True, [2, 2])
    kernels = [multiply(device, layout, width, (128, 128, 32), [np.float16]) for width in (2, 4)]
    assert [count(kernel, "v_mfma_f32_32x32x8_f16") for kernel in kernels] == [16, 16]


@only_gfx942
@pytest.mark.parametrize(
    ("dtype", "depth", "width", "K"),
    [
        (np.float16, 64, 4, 64),
        (np.float16, 64, 8, 64),
        (bfloat16, 64, 1, 32),
        (np.int8, 64, 2, 64),
        (np.float32, 16, 1, 16),
    ],
)
@pytest.mark.parametrize("tile", [(4, 64), pytest.param((64, 4), marks=pytest.mark.long)], ids=str)
def test_skinny_tiles_are_exact(device, tile, dtype, depth, width, K):
    layout = AMDMFMALayout(3, [*tile, depth], tile[1] == 4, [1, 1])
    multiply(device, layout, width, (max(tile[0], 8), max(tile[1], 8), K), [dtype])


@pytest.mark.parametrize("dtype", [np.float16, np.int8, np.float32, e4m3])
def test_dot_finds_an_instruction(device, dtype):
    def dot(a, b, c):
        return gl.dot(gl.convert_layout(a, TILE), b, c)

    kernel = multiply(device, AMDMFMALayout(version(device), [32, 32, 8], True, [2, 2]), 4, (64, 64, 32), [dtype], dot)
    assert count(kernel, "v_mfma") > 0


def microscaled(format, rows, depth, seed):
    """Bytes with K last, and the numbers that they stand for."""
    if format != "e2m1":
        values = integers(rows, depth, dtype=e4m3 if format == "e4m3" else e5m2, seed=seed)
        return values, values.astype(np.float64)
    codes = np.random.default_rng(seed).integers(0, 16, (rows, depth), np.uint8)
    return codes[:, ::2] | codes[:, 1::2] << 4, FP4[codes]


@only_gfx950
@pytest.mark.parametrize(
    ("formats", "size", "transposed", "given"),
    [
        (("e2m1", "e2m1"), 16, True, "tensor tensor"),
        (("e2m1", "e2m1"), 32, False, "none none"),
        (("e4m3", "e2m1"), 32, True, "tensor tensor"),
        (("e2m1", "e5m2"), 16, False, "tensor none"),
        (("e4m3", "e5m2"), 16, True, "number tensor"),
        (("e5m2", "e4m3"), 32, False, "tensor tensor"),
    ],
    ids=str,
)
def test_scaled(device, formats, size, transposed, given):
    layout, given = AMDMFMALayout(4, [size, size, 2048 // size], transposed, [1, 2]), given.split()
    operands = [gl.DotOperandLayout(index, layout, 16) for index in (0, 1)]
    (a, left), (b, right) = (microscaled(format, rows, 256, rows) for format, rows in zip(formats, (32, 64)))
    scales = [np.random.default_rng(rows).integers(125, 130, (rows, 8), np.uint8) for rows in (32, 64)]
    exponents = [{"tensor": x.repeat(32, 1), "number": 129, "none": 127}[how] for x, how in zip(scales, given)]
    expected = (left * 2.0 ** (exponents[0] - 127.0)) @ (right * 2.0 ** (exponents[1] - 127.0)).T

    def product(a, b, *scales):
        first, second = ({"tensor": x, "number": 129, "none": None}[how] for x, how in zip(scales, given))
        return cdna4.mfma_scaled(a, first, formats[0], b, second, formats[1], gl.zeros([32, 64], gl.float32, layout))

    layouts = operands + [cdna4.get_mfma_scale_layout(operand, x.shape) for operand, x in zip(operands, scales)]
    with gluon.record_launches() as kernels:
        check(device, product, [a, b.T, *scales], expected.astype(np.float32), layouts, num_warps=2)
    assert count(kernels[0], "v_mfma_scale") == (given != ["none", "none"]) * count(kernels[0], "v_mfma")


@only_gfx950
def test_constant_scales_of_zero_are_scales(device):
    layout, ones = AMDMFMALayout(4, [16, 16, 128], True, [2, 2]), np.ones((128, 128), e4m3)

    def product(a, b):
        return cdna4.mfma_scaled(a, 0, "e4m3", b, 0, "e4m3", gl.zeros([128, 128], gl.float32, layout))

    operands = [gl.DotOperandLayout(index, layout, 16) for index in (0, 1)]
    with gluon.record_launches() as kernels:
        check(device, product, [ones, ones], np.zeros((128, 128), np.float32), operands)
    assert count(kernels[0], r"v_mfma_scale.*, v\d+, v\d+ op_sel") == count(kernels[0], "v_mfma") > 0


@pytest.mark.parametrize("size", [16, 32])
@pytest.mark.parametrize("index", [0, 1])
def test_scale_layouts_are_gluons(size, index):
    theirs = pytest.importorskip("triton.experimental.gluon.language")
    found = []
    for language in (gl, theirs):
        parent = language.amd.AMDMFMALayout(4, [size, size, 2048 // size], True, [2, 4], tiles_per_warp=[2, 2])
        layout = language.amd.cdna4.get_mfma_scale_layout(language.DotOperandLayout(index, parent, 16), [256, 8])
        found.append([sorted(map(list, layout.reg_bases)), *map(list, layout.lane_bases + layout.warp_bases)])
    assert found[0] == found[1]


@pytest.mark.parametrize(
    ("device", "layout", "dtype", "widths", "message"),
    [
        (
            "gfx942",
            AMDMFMALayout(3, [16, 16, 32], True, [2, 2]),
            np.float16,
            (8, 8),
            r"has \[32, 32, 8\], \[16, 16, 16",
        ),
        ("gfx942", AMDMFMALayout(4, [32, 32, 16], True, [2, 2]), np.float16, (8, 8), "version 4 is for gfx950"),
        ("gfx942", AMDMFMALayout(3, [32, 32, 16], True, [2, 2]), e4m3, (8, 8), "no MFMA for gl.float8e4nv"),
        ("gfx950", AMDMFMALayout(4, [32, 32, 16], True, [2, 2]), FP8["gfx942"][0], (8, 8), "no MFMA for gl.float8e4b8"),
        ("gfx950", AMDMFMALayout(4, [32, 32, 4], True, [2, 2]), np.float32, (2, 2), "no MFMA of shape"),
        ("gfx942", AMDMFMALayout(3, [32, 32, 8], True, [2, 2]), np.float16, (4, 8), "with one k_width"),
        ("gfx942", AMDMFMALayout(3, [32, 32, 8], True, [2, 2], 64), np.float16, (4, 4), "element_bitwidth=32"),
        ("gfx942", AMDMFMALayout(3, [32, 32, 16], True, [2, 2]), np.uint8, (8, 8), "no unsigned"),
        ("gfx942", AMDMFMALayout(3, [32, 32, 8], True, [2, 2]), np.int16, (4, 4), "operand a of mfma must be"),
    ],
    indirect=["device"],
)
def test_what_a_chip_lacks_is_an_error_at_the_line(device, layout, dtype, widths, message):
    layouts = [gl.DotOperandLayout(index, layout, width) for index, width in enumerate(widths)] + [layout]
    inputs = [np.zeros((64, 64), each) for each in (dtype, dtype, np.float32)]
    with reported(message, "mfma(a, b, c)"):
        run(device, gluon.jit(mfma), inputs, inputs[2:], layouts)


@pytest.mark.parametrize(
    ("device", "width", "K", "message"),
    [
        ("gfx942", 16, 128, "mfma_scaled is not supported on gfx942"),
        ("gfx950", 32, 128, "with k_width=16"),
        ("gfx950", 16, 64, "multiple of the instruction's 128"),
        ("gfx950", 16, 128, "a_scale is not in the layout"),
    ],
    indirect=["device"],
)
def test_a_scaled_product_that_would_be_wrong_is_refused(device, width, K, message):
    layout = AMDMFMALayout(4, [16, 16, 128], True, [2, 2])

    @gluon.jit
    def product(a, b, scale):
        return cdna4.mfma_scaled(a, scale, "e4m3", b, None, "e4m3", gl.zeros([32, 32], gl.float32, layout))

    inputs = [np.zeros((32, K), e4m3), np.zeros((K, 32), e4m3), np.zeros((32, K // 32), np.uint8)]
    layouts = [gl.DotOperandLayout(0, layout, width), gl.DotOperandLayout(1, layout, width), TILE]
    with reported(message, "mfma_scaled("):
        run(device, product, inputs, [np.zeros((32, 32), np.float32)], layouts)


def test_the_older_instruction_shape_is_shown_the_new_spelling():
    with pytest.raises(gluon.LayoutError, match=r"such as \[32, 32, 8\]"):
        AMDMFMALayout(3, [32, 32], True, [2, 2])
