"""`mma_v2` on every type, operand width and shape. Small whole numbers make every product exact."""

import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia.ampere import mma_v2
from tests.lowering.support import load, with_oldest
from tests.support import needs, offsets

E4, E5 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


@gluon.jit
def product(a, b, c, SHAPES: gl.constexpr, LAYOUT: gl.constexpr, WIDTHS: gl.constexpr):
    left = load(a, SHAPES[0], gl.DotOperandLayout(0, LAYOUT, WIDTHS[0]))
    right = load(b, SHAPES[1], gl.DotOperandLayout(1, LAYOUT, WIDTHS[1]))
    gl.store(c + offsets(SHAPES[2], LAYOUT), mma_v2(left, right, load(c, SHAPES[2], LAYOUT)))


def check(device, types, sizes, warps, k_width, target):
    *batch, m, n, k = sizes
    shapes, random = ((*batch, m, k), (*batch, k, n), (*batch, m, n)), np.random.default_rng(0)
    a, b, c = (random.integers(*(0, 250) if t == np.uint8 else (-4, 5), s).astype(t) for s, t in zip(shapes, types))
    out, layout = device.put(c), gl.NVMMADistributedLayout([2, 0], warps, [1] * len(batch) + [16, 8])
    options = {"num_warps": int(np.prod(warps)), "target": target}
    assert product[(1,)](device.put(a), device.put(b), out, shapes, layout, (k_width,) * 2, **options).n_regs
    np.testing.assert_array_equal(device.get(out), a.astype(np.float64) @ b.astype(np.float64) + c)


@pytest.mark.parametrize(
    ("types", "k_width"),
    [
        ((np.float16, np.float16, np.float32), 2), ((np.float16, np.float16, np.float16), 8),
        ((np.float16, np.float16, np.float32), 1), ((ml_dtypes.bfloat16, ml_dtypes.bfloat16, np.float32), 4),
        ((np.float32, np.float32, np.float32), 1), ((np.float32, np.float32, np.float32), 4),
        ((np.int8, np.int8, np.int32), 4), ((np.uint8, np.int8, np.int32), 16), ((np.int8, np.uint8, np.int32), 2),
        ((np.float64, np.float64, np.float64), 1), ((np.float64, np.float64, np.float64), 2),
    ],
)  # fmt: skip
def test_types(device, types, k_width):
    needs(device, "mma_v2")
    for target in with_oldest(device):
        check(device, types, (32, 32, 64), [2, 2], k_width, target)


@pytest.mark.parametrize("types", [(E4, E4, np.float32), (E5, E4, np.float32), (E4, E5, np.float16)])
def test_fp8(device, types):
    needs(device, "fp8")
    for target in {device.target, "sm_89"}:
        check(device, types, (32, 32, 64), [2, 2], 4, target)


@pytest.mark.parametrize(
    ("sizes", "warps", "k_width"),
    [
        ((4, 16, 16, 32), [2, 1, 2], 2), ((2, 32, 8, 16), [4, 1, 1], 2), ((16, 8, 16), [2, 4], 2),
        ((64, 64, 16), [1, 1], 8), ((8, 4, 8), [1, 2], 2), ((1, 1, 2), [2, 1], 4), ((24, 40, 48), [1, 1], 2),
    ],
)  # fmt: skip
def test_batches_and_small_or_odd_tiles(device, sizes, warps, k_width):
    needs(device, "mma_v2")
    check(device, (np.float16, np.float16, np.float32), sizes, warps, k_width, device.target)


def test_operands_must_agree_on_the_order_of_k():
    layout = gl.NVMMADistributedLayout([2, 0], [4, 1], [16, 8])
    with pytest.raises(gluon.CompilationError, match="with one k_width"):
        product.warmup(gl.float16, gl.float16, gl.float32, ((64, 64),) * 3, layout, (2, 4), target="sm_80")
