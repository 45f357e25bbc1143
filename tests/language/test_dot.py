"""Matrix products. The inputs are small integers unless precision is the subject, so the results are exact."""

import ml_dtypes
import numpy as np
import pytest

from gluonlite import language as gl
from gluonlite.language.nvidia import ampere
from tests.language.support import blocked, check, sample
from tests.support import needs

M, N, K = 64, 32, 64
E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def operands(dtype):
    return [sample(shape, np.int8, -4, 4, seed).astype(dtype) for seed, shape in enumerate([(M, K), (K, N)])]


def accumulator_layout(device, instruction, dtype):
    if instruction == "fma":
        return blocked(device, 2)
    needs(device, instruction)
    if instruction == "mma_v2":
        if np.dtype(dtype).name.startswith("float8"):
            needs(device, "fp8")
        return gl.NVMMADistributedLayout([2, 0], [2, 2], [16, 8])
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, N, 32 // np.dtype(dtype).itemsize])


@pytest.mark.parametrize("instruction", ["mma_v2", "wgmma"])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, E4M3, E5M2, np.int8])
def test_the_accumulators_layout_chooses_the_instruction(device, instruction, dtype):
    a, b = operands(dtype)
    wide = np.int32 if dtype is np.int8 else np.float32
    c = sample((M, N), np.int8).astype(wide)
    layouts = [None, None, accumulator_layout(device, instruction, dtype)]
    check(device, gl.dot, [a, b, c], c + a.astype(wide) @ b.astype(wide), layouts)


@pytest.mark.parametrize(("dtype", "wide"), [(np.float16, np.float32), (np.int8, np.int32), (np.float64, np.float64)])
def test_a_batch_without_an_accumulator(device, dtype, wide):
    a, b = (sample(shape, np.int8, -4, 4).astype(dtype) for shape in [(2, 16, 8), (2, 8, 16)])
    check(device, gl.dot, [a, b], a.astype(wide) @ b.astype(wide))


@pytest.mark.parametrize("precision", ["tf32x3", "ieee"])
def test_float32_precision(device, precision):
    a, b = sample((32, 16), np.float32, 1, 2), sample((16, N), np.float32, 1, 2, seed=1)
    layout = accumulator_layout(device, "mma_v2", np.float32)

    def kernel(a, b):
        return gl.dot(a, b, gl.zeros([32, N], gl.float32, layout), input_precision=precision)

    check(device, kernel, [a, b], (a.astype(float) @ b).astype(np.float32), rtol=3e-6)  # tf32 alone is off by 1e-3


def test_explicit_operand_layouts(device):
    a, b = (x[:16, :16] for x in operands(np.float16))
    c = sample((16, 16), np.int8).astype(np.float32)
    for product, instruction, k_width in ((gl.dot_fma, "fma", 0), (ampere.mma_v2, "mma_v2", 2)):
        parent = accumulator_layout(device, instruction, np.float16)
        layouts = [gl.DotOperandLayout(0, parent, k_width), gl.DotOperandLayout(1, parent, k_width), parent]
        check(device, product, [a, b, c], c + a.astype(np.float32) @ b, layouts)


@pytest.mark.parametrize("k_pack", [True, False])
def test_dot_scaled(device, k_pack):
    codes = sample((M, K), np.uint8, 0, 15)
    a = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes & 7] * np.where(codes > 7, -1, 1)
    packed = codes[:, ::2] | codes[:, 1::2] << 4 if k_pack else codes[::2] | codes[1::2] << 4
    b = operands(E4M3)[1]
    scales = [sample((extent, K // 32), np.uint8, 125, 129, seed=extent) for extent in (M, N)]
    scales[0][3, 1] = 255
    factors = [np.repeat(np.where(each == 255, np.nan, 2.0 ** (each - 127.0)), 32, 1) for each in scales]
    layout = accumulator_layout(device, "mma_v2", np.float16)

    def kernel(a, a_scale, b, b_scale):
        acc = gl.zeros([M, N], gl.float32, layout)
        return gl.dot_scaled(a, a_scale, "e2m1", b, b_scale, "e4m3", acc, lhs_k_pack=k_pack)

    expected = (a * factors[0]) @ (b.astype(float) * factors[1].T)
    check(device, kernel, [packed, scales[0], b, scales[1]], expected.astype(np.float32))
