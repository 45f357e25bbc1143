import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels import matmul
from tests.kernels.test_matmul import assert_rounds_to, product
from tests.support import integers, reported

SHAPES = [(70, 72, 40), pytest.param((5, 72, 1032), marks=pytest.mark.long)]
"""On Hopper the second is swapped."""


@gluon.jit
def bias_and_relu(x, rows, columns, bias):
    return gl.maximum(x + gl.load(bias + columns), 0.0)


@gluon.jit
def gated(x, rows, columns, factors, batch):
    gate, up = gl.split(x.reshape(x.shape[0], x.shape[1] // 2, 2))
    return gl.maximum(gate, 0.0) * up * gl.load(factors + batch)


@gluon.jit
def keep_and_sum(x, rows, columns, kept, N, sums):
    gl.store(kept + rows * N + columns, x)
    gl.atomic_add(sums + columns + 0 * rows, x + 1.0)
    return x


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_loads_need_no_mask(device, shape):
    M, N, K = shape
    a, b, bias = integers(M, K), integers(K, N), integers(N, dtype=np.float32)
    got = matmul(device.put(a), device.put(b), epilogue=bias_and_relu, epilogue_args=[device.put(bias)])
    assert_rounds_to(device.get(got), np.maximum(product(a, b) + bias, 0), np.float16)


@pytest.mark.parametrize("shape", [*SHAPES, (9, 6, 0)], ids=str)
def test_half_the_columns_and_the_batch_index(device, shape):
    M, N, K = shape
    a, b, factors = integers(2, M, K), integers(K, N), np.array([0.25, -0.125], np.float32)
    got = matmul(device.put(a), device.put(b), epilogue=gated, epilogue_args=[device.put(factors)])
    whole = product(a, b)
    expected = np.maximum(whole[..., ::2], 0) * whole[..., 1::2] * factors[:, None, None]
    assert_rounds_to(device.get(got), expected, np.float16)


def test_an_argument_called_batch_is_still_the_callers(device):
    a, factors = integers(8, 8), np.array([0, 0, 2], np.float32)
    got = matmul(device.put(a), device.put(a), epilogue=gated, epilogue_args=[device.put(factors), 2])
    assert_rounds_to(device.get(got), np.maximum(product(a, a)[:, ::2], 0) * product(a, a)[:, 1::2] * 2, np.float16)


@gluon.jit
def add_residual(x, rows, columns, residual, N):
    return x + gl.load(residual + rows * N + columns)


@pytest.mark.long
@pytest.mark.parametrize("target", ["sm_90a", "sm_80", "gfx942"])
def test_an_epilogue_may_read_the_element_that_it_replaces(target):
    a, b, out = integers(70, 16), integers(16, 72), integers(70, 72, dtype=np.float32)
    expected = product(a, b) + out
    matmul(a, b, out=out, epilogue=add_residual, epilogue_args=[out, 72], target=target)
    np.testing.assert_array_equal(out, expected)


@gluon.jit
def times_default(x, rows, columns, batch=3):
    return x * batch


@gluon.jit
def times_second(x, rows, columns, factors):
    return x * factors[1]


@pytest.mark.long
@pytest.mark.parametrize(
    ("epilogue", "arguments"),
    [(times_default, ()), (times_default, range(3, 4)), (times_second, [gl.constexpr([0, 3])])],
    ids=["default", "range", "unhashable"],
)
def test_defaults_and_arguments_of_every_kind(device, epilogue, arguments):
    a = integers(8, 8)
    got = matmul(device.put(a), device.put(a), epilogue=epilogue, epilogue_args=arguments)
    assert_rounds_to(device.get(got), 3 * product(a, a), np.float16)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_stores_and_atomics_act_once_for_each_element(device, shape):
    M, N, K = shape
    a, b = integers(M, K), integers(K, N)
    kept, sums = device.put(np.zeros((M, N), np.float32)), device.put(np.zeros(N, np.float32))
    matmul(device.put(a), device.put(b), epilogue=keep_and_sum, epilogue_args=[kept, N, sums], tune=True)
    np.testing.assert_array_equal(device.get(kept), product(a, b))
    np.testing.assert_array_equal(device.get(sums), (product(a, b) + 1).sum(0))


def test_a_result_of_another_shape_is_refused():
    @gluon.jit
    def row_sums(x, rows, columns):
        return gl.sum(x, 1)[:, None]

    with pytest.raises(gluon.CompilationError, match="or always one with half the columns"):
        matmul(integers(8, 8), integers(8, 8), epilogue=row_sums)
    with pytest.raises(gluon.LaunchError, match="even number of columns"):
        matmul(integers(8, 8), integers(8, 7), epilogue=gated, epilogue_args=[np.ones(1, np.float32)])


def test_a_mistake_is_reported_at_the_epilogues_line():
    @gluon.jit
    def misspelt(x, rows, columns):
        return gl.maximun(x, 0.0)

    with reported(gluon.CompilationError, "gl.maximun"):
        matmul(integers(8, 8), integers(8, 8), epilogue=misspelt)
