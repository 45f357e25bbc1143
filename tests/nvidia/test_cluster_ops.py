"""Ops across elements when a cluster's blocks split a tile, or share it."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia.ampere import async_copy
from tests.lowering.support import load
from tests.support import needs, offsets

SHAPE = (16, 64)
X = np.random.default_rng(0).integers(0, 16, SHAPE, np.int32)


def blocked(cga):
    return gl.BlockedLayout([1, 2], [2, 16], [2, 2], [1, 0], cga)


@pytest.mark.parametrize("cga", [[[1, 0]], [[0, 0]], [[0, 0], [1, 0]]], ids=str)
def test_along_an_axis_that_each_block_has_whole(device, cga):
    needs(device, "cluster")

    @gluon.jit
    def kernel(x, out, LAYOUT: gl.constexpr, SHARED: gl.constexpr):
        to, buffer = out + offsets(SHAPE, LAYOUT), gl.allocate_shared_memory(gl.int32, SHAPE, SHARED)
        async_copy.async_load(buffer, x + offsets(SHAPE, LAYOUT))
        async_copy.commit_group()
        async_copy.wait_group(0)
        values = buffer.load(LAYOUT)
        gl.store(to, gl.cumsum(values, 1) + gl.sum(values, 1)[:, None])
        gl.store(to + 1024, gl.gather(values, values * 4, 1))
        gl.store(to + 2048, buffer.gather(values * 4, 1))
        buffer.scatter(values, 63 - offsets(SHAPE, LAYOUT) % 64, 1)
        gl.store(to + 3072, buffer.load(LAYOUT))
        gl.atomic_add(to + 4096, values)

    out, shared = device.put(np.zeros((5, *SHAPE), np.int32)), gl.SwizzledSharedLayout(2, 1, 4, [1, 0], cga)
    kernel[(1,)](device.put(X), out, blocked(cga), shared, num_ctas=1 << len(cga))
    gathered = np.take_along_axis(X, 4 * X, 1)
    np.testing.assert_array_equal(device.get(out), [X.cumsum(1) + X.sum(1)[:, None], gathered, gathered, X[:, ::-1], X])


def test_each_block_counts_a_tile_that_all_hold(device):
    needs(device, "cluster")

    @gluon.jit
    def kernel(x, out, LAYOUT: gl.constexpr):
        BINS: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0], [[1]])
        gl.store(out + gl.arange(0, 16, BINS), gl.histogram(load(x, SHAPE, LAYOUT), 16, layout=BINS))

    out = device.put(np.zeros(16, np.int32))
    kernel[(1,)](device.put(X), out, blocked([[0, 0]]), num_ctas=2)
    np.testing.assert_array_equal(device.get(out), np.bincount(X.ravel()))
