"""How reductions are arranged. test_random_layouts.py has their values in any layout."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gluonlite as gluon
from gluonlite import language as gl
from tests.lowering.support import Case, load, store


@gluon.jit
def sum_and_argmax(x, total, place, SHAPE: gl.constexpr, LAYOUT: gl.constexpr):
    tile = load(x, SHAPE, LAYOUT)
    store(total, gl.sum(tile, 1))
    store(place, gl.argmax(tile, 1))


@settings(max_examples=min(settings().max_examples // 8, 50))
@given(data=st.data(), shape=st.sampled_from([(1, 2048), (2, 1024), (4, 512)]))
def test_lanes_share_out_the_parts_of_many_warps(device, data, shape):
    case = Case(device, data, warps=16)
    layout = case.layout(shape)
    x = case.values(case.fitted(shape, layout), np.int32)
    case.check(sum_and_argmax, [x], [x.sum(1, np.int32), x.argmax(1).astype(np.int32)], x.shape, layout)


@gluon.jit
def sum_of_squares(x, out, n):
    at = gl.arange(0, 16384, gl.BlockedLayout([8], [32], [16], [0]))
    row = gl.load(x + at, at < n, other=0.0).to(gl.float32)
    gl.store(out, gl.sum(row * row, 0))


@pytest.mark.parametrize(
    ("instruction", "count"), [("mul.f32", 2), ("ld.shared", 2), ("shfl.sync", 6), ("cvt.rn.f16x2", 0)]
)
def test_a_sum_of_squares_wastes_no_instruction(instruction, count):
    ptx = sum_of_squares.warmup(np.float16, np.float32, 12288, num_warps=16, target="sm_90a").asm["ptx"]
    assert ptx.count(instruction) == count


@gluon.jit
def column_sums(x, out, LAYOUT: gl.constexpr):
    gl.store(out + gl.arange(0, 256, gl.SliceLayout(0, LAYOUT)), gl.sum(load(x, [16, 256], LAYOUT), 0))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(("vector", "lanes"), [(8, [1, 32]), (8, [4, 8]), (4, [2, 16]), (2, [8, 4]), (1, [1, 32])])
def test_warps_exchange_their_parts_without_bank_conflicts(vector, lanes, dtype):
    x, out = np.arange(4096, dtype=dtype).reshape(16, 256), np.zeros(256, dtype)
    with gluon.simulator.profile() as profile:
        column_sums[(1,)](x, out, gl.BlockedLayout([1, vector], lanes, [4, 1], [1, 0]), target="sm_90a")
    np.testing.assert_array_equal(out, x.sum(0))
    assert profile.total.bank_conflicts == 0
