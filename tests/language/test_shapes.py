"""Making tensors, and changing their shapes and layouts, by value."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from tests.language.support import blocked, check, sample

X = sample((16, 32), np.int32, -1000, 1000)
Y = sample((16, 32), np.int32, -1000, 1000, seed=1)


def test_new_tensors(device):
    line = blocked(device, 1)

    def kernel(x, scalar):
        return (
            gl.arange(-8, 56, line), gl.full([8], 2.5, gl.float16, line), gl.full([8], scalar, gl.int64, line),
            gl.zeros([4], gl.int1, line), gl.full_like(x, 7), gl.zeros_like(x, dtype=gl.float32),
            gl.full_like(x, -1, [2], gl.int8, line), gl.to_tensor(2**40), gl.full([], 3, gl.int16),
            gl.full([1], scalar, gl.int32, line).item(),
        )  # fmt: skip

    expected = [
        np.arange(-8, 56, dtype=np.int32), np.full(8, 2.5, np.float16), np.full(8, 5), np.zeros(4, bool),
        np.full_like(X, 7), np.zeros(X.shape, np.float32), np.full(2, -1, np.int8), np.int64(2**40), np.int16(3),
        np.int32(5),
    ]  # fmt: skip
    check(device, kernel, [X, np.int32(5)], expected)


def test_broadcasting(device):
    tile = blocked(device, 2)

    def kernel(rows, columns, x):
        return (
            rows[:, None] * columns[None, :], x + columns, x - rows[..., None], gl.expand_dims(rows, -1),
            rows.expand_dims(1).broadcast_to(16, 4), gl.broadcast_to(columns[None], [2, 32]),
            *gl.broadcast(rows[:, None], columns[None, :]),
        )  # fmt: skip

    rows, columns = X[:, 0], X[0]
    expected = [
        np.outer(rows, columns), X + columns, X - rows[:, None], rows[:, None], np.repeat(rows[:, None], 4, 1),
        np.stack([columns] * 2), *np.broadcast_arrays(rows[:, None], columns),
    ]  # fmt: skip
    check(device, kernel, [rows, columns, X], expected, [gl.SliceLayout(1, tile), gl.SliceLayout(0, tile), tile])


def test_rearranging(device):
    def kernel(x, y):
        cube = x.reshape(4, 4, 32)
        return (
            x.T, gl.trans(cube), cube.trans(2, 0, 1), gl.permute(cube, (1, 2, 0)), gl.reshape(x, [64, 8]), x.ravel(),
            x.view(8, 64), gl.join(x, y), *x.reshape(16, 16, 2).split(), *gl.split(gl.join(x, y)), gl.interleave(x, y),
            gl.cat(x.ravel(), y.ravel()), gl.cat(x, y, dim=1), x.flip(), gl.flip(x, 0),
        )  # fmt: skip

    cube, pairs = X.reshape(4, 4, 32), np.stack([X, Y], -1)
    expected = [
        X.T, cube.swapaxes(1, 2), cube.transpose(2, 0, 1), cube.transpose(1, 2, 0), X.reshape(64, 8), X.ravel(),
        X.reshape(8, 64), pairs, X[:, ::2], X[:, 1::2], X, Y, pairs.reshape(16, 64), np.concatenate([X, Y]).ravel(),
        np.concatenate([X, Y], 1), X[:, ::-1], X[::-1],
    ]  # fmt: skip
    check(device, kernel, [X, Y], expected)


def test_layouts_that_mean_the_same_are_interchangeable(device):
    tile = blocked(device, 2)
    linear = gl.to_linear_layout(tile, [16, 32])
    columns = gl.BlockedLayout([4, 1], tile.threads_per_warp[::-1], [1, 4], [0, 1])

    @gluon.jit
    def kernel(x, y, n):
        total = x
        for _ in range(n):
            total = y + total
        chosen = x if n > 5 else y
        return x + y, total, chosen, gl.convert_layout(x, columns), gl.convert_layout(x, linear, assert_trivial=True)

    check(device, kernel, [X, Y, np.int32(3)], [X + Y, X + 3 * Y, Y, X, X], [tile, linear, None])


@pytest.mark.parametrize("how", ["by use", "by set_auto_layout", "coalesced"])
def test_unresolved_layouts(device, how):
    line = blocked(device, 1)

    @gluon.jit
    def kernel(source, out, how: gl.constexpr):
        index = gl.arange(0, 512, gl.CoalescedLayout() if how == "coalesced" else gl.AutoLayout())
        total = gl.zeros_like(index)
        for _ in range(2):
            total += gl.load(source + index)
        if how == "by use":
            total += gl.zeros([512], gl.int32, line)
        elif how == "by set_auto_layout":
            total = gl.set_auto_layout(total, line)
        gl.store(out + index, total)

    out = device.put(np.zeros(512, np.int32))
    kernel[(1,)](device.put(X.ravel()), out, how)
    np.testing.assert_array_equal(device.get(out), 2 * X.ravel())


def test_the_grid_and_swizzle2d(device):
    @gluon.jit
    def kernel(out):
        i, j = gl.program_id(0), gl.program_id(axis=1)
        row, column = gl.swizzle2d(i, j, gl.num_programs(0), gl.num_programs(1), 2)
        gl.store(out + row * 4 + column, (i * 4 + j) * gl.num_ctas() + 100 * gl.num_warps())

    out = device.put(np.zeros((3, 4), np.int32))
    kernel[(3, 4)](out, num_warps=2)
    np.testing.assert_array_equal(device.get(out) - 200, [[0, 2, 4, 6], [1, 3, 5, 7], [8, 9, 10, 11]])
