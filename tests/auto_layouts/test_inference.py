"""`AutoLayout` and `CoalescedLayout`: what is chosen, that values are right, and what cannot be inferred."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gluonlite as gluon
from gluonlite import language as gl
from tests.lowering.support import Case, line

AUTO = gl.AutoLayout()


@gluon.jit
def grid(ROWS: gl.constexpr, COLUMNS: gl.constexpr, row_stride, column_stride, LAYOUT: gl.constexpr):
    return gl.arange(0, ROWS, LAYOUT)[:, None] * row_stride + gl.arange(0, COLUMNS, LAYOUT)[None, :] * column_stride


@gluon.jit
def one_anchor(x, out, turns, ROWS: gl.constexpr, COLUMNS: gl.constexpr, LAYOUT: gl.constexpr):
    """The layout of the last line reaches back through every kind of op."""
    tile = gl.load(x + grid(ROWS, COLUMNS, COLUMNS, 1, AUTO))
    total = gl.zeros([ROWS, COLUMNS], gl.int32, AUTO)
    for turn in range(turns):
        if turn % 2:
            total += gl.cumsum(tile, 1)
        else:
            total -= gl.max(tile, 0)[None, :]
    while turns > 2:
        total, turns = total * 3, turns - 1
    even, odd = gl.load(x + gl.arange(0, 2 * total.numel, AUTO) // 2).reshape(ROWS, COLUMNS, 2).split()
    turned = gl.load(x + grid(COLUMNS, ROWS, ROWS, 1, AUTO)).permute(1, 0)
    gl.store(out + grid(ROWS, COLUMNS, COLUMNS, 1, AUTO), gl.set_auto_layout(total + even + odd + turned, LAYOUT))


@settings(max_examples=settings().max_examples // 4)
@given(st.data(), st.sampled_from([(16, 32), (2, 8), (64, 4)]))
def test_one_layout_decides_them_all(device, data, shape):
    case = Case(device, data, 4)
    layout = case.layout(shape)
    x = case.values(case.fitted(shape, layout), np.int32)
    out = device.put(np.zeros_like(x))
    one_anchor[(1,)](device.put(x), out, 3, *x.shape, layout)
    total = np.cumsum(x, 1, np.int32) - 2 * x.max(0)
    np.testing.assert_array_equal(device.get(out), 3 * total + 2 * x + x.reshape(x.shape[::-1]).T)


@gluon.jit
def coalesced_copy(x, out, strides, ROWS: gl.constexpr, COLUMNS: gl.constexpr):
    tile = gl.load(x + grid(ROWS, COLUMNS, *strides, gl.CoalescedLayout()))
    to = out + grid(ROWS, COLUMNS, *strides[::-1], gl.CoalescedLayout())
    gl.store(to, gl.convert_layout(tile, gl.CoalescedLayout()))


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float64])
@pytest.mark.parametrize("strides", [(64, 1), (1, 64)])
def test_each_coalesced_access_gets_its_own_layout(dtype, strides):
    x = np.random.default_rng(0).integers(0, 99, (64, 64)).astype(dtype)
    x, out = gluon.to_host(x), gluon.to_host(x)
    with gluon.simulator.profile() as profile:
        compiled = coalesced_copy[(1,)](x, out, strides, 64, 64, target="sm_90a")
    np.testing.assert_array_equal(out, x.T)
    assert profile.total.sectors == 2 * x.nbytes // 32
    assert set(re.findall(r"(?:ld|st)\.global\S*", compiled.asm["ptx"])) == {"ld.global.v4.b32", "st.global.v4.b32"}


@pytest.mark.parametrize("size", [1, 8, 128, 1024])
def test_a_coalesced_tile_may_be_small_or_unaligned(device, size):
    @gluon.jit
    def kernel(x, out, start):
        at = gl.arange(0, size, gl.CoalescedLayout())
        gl.store(out + at, gl.load(x + start + at) + gl.sum(at, 0))

    x = np.arange(size + 3, dtype=np.int32)
    out = device.put(np.zeros(size, np.int32))
    kernel[(1,)](device.put(x), out, 3)
    np.testing.assert_array_equal(device.get(out), x[3:] + np.arange(size).sum())


def test_a_row_follows_the_tile_that_it_joins(device):
    @gluon.jit
    def kernel(bias, x):
        row = gl.load(bias + gl.arange(0, 64, gl.CoalescedLayout()))
        at = x + grid(16, 64, 64, 1, gl.CoalescedLayout())
        gl.store(at, gl.load(at) + row[None, :])

    x = np.arange(1024, dtype=np.int32).reshape(16, 64)
    out = device.put(x)
    kernel[(1,)](device.put(x[3]), out)
    np.testing.assert_array_equal(device.get(out), x + x[3])


def test_two_layouts_for_one_tensor_are_refused(device):
    @gluon.jit
    def kernel(x, ONE: gl.constexpr, OTHER: gl.constexpr):
        at = gl.arange(0, 1024, AUTO)
        gl.store(x + gl.set_auto_layout(at, ONE), 0)
        gl.store(x + gl.set_auto_layout(at, OTHER), 0)

    with pytest.raises(gluon.CompilationError, match=r"different layouts\n.*set_auto_layout"):
        kernel.warmup(gl.int32, line(device, 1), line(device, 2))
