"""Ops across the elements of a tensor, by value."""

import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from tests.language.support import blocked, check, sample

SHAPE = (16, 32)


@pytest.mark.parametrize("axis", [0, -1, None])
@pytest.mark.parametrize("keep_dims", [False, True])
def test_reductions(device, axis, keep_dims):
    def kernel(x):
        return [
            reduction(x, axis, keep_dims=keep_dims) for reduction in (gl.sum, gl.max, gl.min, gl.xor_sum, gl.reduce_or)
        ]

    x = sample(SHAPE, np.int32, -1000, 1000)
    ufuncs = np.add, np.maximum, np.minimum, np.bitwise_xor, np.bitwise_or
    check(device, kernel, [x], [each.reduce(x, axis, np.int32, keepdims=keep_dims) for each in ufuncs])


def test_narrow_types_widen(device):
    def kernel(small, byte, half, flag):
        return small.sum(1), byte.sum(0), byte.max(1), half.min(1), half.sum(1, dtype=gl.float32), gl.sum(flag)

    small, byte, flag = sample(SHAPE, np.int8), sample(SHAPE, np.uint8, 0, 255), sample(SHAPE, np.bool_)
    half = small.astype(np.float16)
    expected = [
        small.sum(1, np.int32), byte.sum(0, np.uint32), byte.max(1).astype(np.int32), half.min(1).astype(np.float32),
        half.sum(1, np.float32), flag.sum(dtype=np.uint32),
    ]  # fmt: skip
    check(device, kernel, [small, byte, half, flag], expected)


@pytest.mark.parametrize("axis", [0, 1, None])
def test_indices_of_extrema_are_the_first_and_pass_over_nans(device, axis):
    x = sample(SHAPE, np.int32, 0, 5).astype(np.float32)
    x[0, :3] = x[5, 7] = np.nan
    first = [np.nanargmax(x, axis).astype(np.int32), np.nanargmin(x, axis).astype(np.int32)]
    expected = [*first, np.nanmax(x, axis), first[0], np.nanmin(x, axis), first[1]]

    def kernel(x):
        return x.argmax(axis), gl.argmin(x, axis), *x.max(axis, return_indices=True), *gl.min(x, axis, True)

    check(device, kernel, [x], expected)


@gluon.jit
def add_and_keep_greater(total, greatest, other_total, other_greatest):
    if other_greatest > greatest:
        greatest = other_greatest
    return total + other_total, greatest


@gluon.jit
def compose(a, b, c, d):
    """The map t -> a t + b, then t -> c t + d. It is associative but not commutative."""
    return a * c, b * c + d


def test_reducing_several_tensors(device):
    x, y = sample((4, 8, 16), np.int64), sample((4, 8, 16), np.float32)
    check(device, lambda x, y: gl.reduce((x, y), 1, add_and_keep_greater), [x, y], [x.sum(1), y.max(1)])
    check(device, lambda y: y.reduce(0, gl.minimum), [y], y.min(0))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("reverse", [False, True])
def test_scans(device, axis, reverse):
    def kernel(a, b):
        builtin = gl.cumsum(b, axis, reverse), a.cumprod(axis, reverse), b.to(gl.int8).cumsum(axis, reverse)
        return (
            gl.associative_scan((a, b), axis, compose, reverse)[1],
            *builtin,
            b.associative_scan(axis, gl.maximum, reverse),
        )

    def oriented(x):
        return np.flip(x, axis) if reverse else x

    a, b = sample(SHAPE, np.int32, 0, 1) * 2 - 1, sample(SHAPE, np.int32, seed=1)
    states = np.moveaxis(oriented(b), axis, 0).copy()
    for step in range(1, len(states)):
        states[step] += states[step - 1] * np.moveaxis(oriented(a), axis, 0)[step]
    sums = np.cumsum(oriented(b), axis, np.int32)
    products, greatest = np.cumprod(oriented(a), axis, np.int32), np.maximum.accumulate(oriented(b), axis)
    check(device, kernel, [a, b], [oriented(x) for x in (np.moveaxis(states, 0, axis), sums, products, sums, greatest)])


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, ml_dtypes.bfloat16])
def test_sort(device, dtype):
    x = sample((8, 32), dtype, -200, 200)
    expected = [np.sort(x.astype(float), 1), np.sort(x.astype(float), 0)[::-1]]
    check(device, lambda x: (x.sort(), gl.sort(x, 0, descending=True)), [x], [each.astype(dtype) for each in expected])


def test_softmax(device):
    x = sample(SHAPE, np.float32, -5, 5)
    powers = np.exp(x.astype(float))
    expected = [(powers / powers.sum(axis, keepdims=True)).astype(np.float32) for axis in (0, 1)]
    check(device, lambda x: (x.softmax(), gl.softmax(x, 1)), [x], expected, rtol=3e-6)


def test_gather(device):
    x, down, across = sample(SHAPE, np.float32), sample((8, 32), np.int64, 0, 15), sample((16, 64), np.int32, 0, 31)
    expected = [np.take_along_axis(x, down, 0), np.take_along_axis(x, across, 1)]
    check(device, lambda x, down, across: (gl.gather(x, down, 0), x.gather(across, -1)), [x, down, across], expected)


def test_histogram(device):
    line = blocked(device, 1)

    def kernel(x, wide):
        return gl.histogram(x, 16, layout=line), x.histogram(16, x > 3, line), gl.histogram(wide, 16, layout=line)

    x = sample(64, np.int32, -2, 20)
    wide = x + (np.arange(64) % 2 << 32)
    expected = [(values[:, None] == np.arange(16)).sum(0, np.int32) for values in (x, x[x > 3], wide)]
    check(device, kernel, [x, wide], expected)


@gluon.jit
def collatz_steps(n, limit):
    steps = 0
    while n != 1 and steps < limit:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


@gluon.jit
def swap_and_add(x0, x1, y0, y1):
    return x1, x0, x0 + y0, x1 + y1


def test_map_elementwise(device):
    def kernel(x):
        return gl.map_elementwise(collatz_steps, x, 10), *gl.map_elementwise(swap_and_add, x, x, pack=2)

    x = sample(256, np.int32, 1, 40)
    steps = np.array([collatz_steps.fn(n, 10) for n in x], np.int32)
    check(device, kernel, [x], [steps, x.reshape(-1, 2)[:, ::-1].ravel(), 2 * x])
