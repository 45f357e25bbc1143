"""Runs a function of tensors as a kernel and compares what it returns with NumPy's answer."""

import numpy as np

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.core import dtypes
from gluonlite.core.signature import Constant, Scalar
from gluonlite.core.target import Options
from gluonlite.frontend import build_kernel
from tests.support import offsets


def gl_type(array):
    return dtypes.BY_ARRAY_NAME[np.asarray(array).dtype.name]


def blocked(device, rank):
    """A layout for 4 warps that spreads every dimension, and has runs of 2 in the last."""
    lanes = gluon.device_info(target=device.target).target.warp_size
    threads = {1: [lanes], 2: [lanes // 8, 8], 3: [2, lanes // 8, 4]}[rank]
    warps = {1: [4], 2: [2, 2], 3: [2, 1, 2]}[rank]
    return gl.BlockedLayout([1] * (rank - 1) + [2], threads, warps, list(reversed(range(rank))))


@gluon.jit
def _kernel(fn: gl.constexpr, inputs, outputs, loaded: gl.constexpr, shapes: gl.constexpr):
    results = fn(*[gl.load(pointer + offsets(*tile)) for pointer, tile in zip(inputs, loaded)])
    results = results if isinstance(results, gl.tuple) else (results,)
    gl.static_assert(len(results) == len(outputs))
    for i in gl.static_range(len(outputs)):
        x = results[i]
        gl.static_assert(x.dtype == outputs[i].dtype.element_ty and x.shape == shapes[i], f"result {i} is {x.type}")
        gl.store(outputs[i] + offsets(x.shape, x.type.layout if x.shape else None), x)


def run(device, fn, inputs, like, layout=None, **options):
    """What `fn` returns for the inputs, loaded in `layout` (one, or one each). It must have the types of `like`."""
    inputs = [np.asarray(array) for array in inputs]
    layouts = layout if isinstance(layout, list) else [layout] * len(inputs)
    loaded = tuple((x.shape, each or (x.ndim and blocked(device, x.ndim))) for x, each in zip(inputs, layouts))
    outputs = tuple(device.put(np.ones(np.size(array), np.asarray(array).dtype)) for array in like)
    arrays = tuple(device.put(x.flatten()) for x in inputs)
    _kernel[(1,)](fn, arrays, outputs, loaded, tuple(np.shape(array) for array in like), **options)
    return [device.get(output).reshape(np.shape(array)) for output, array in zip(outputs, like)]


def assert_equal(got, want, rtol=0.0, atol=0.0, message=""):
    if gl_type(want).is_floating():
        got, want = (np.asarray(x).astype(np.float64) for x in (got, want))
        np.testing.assert_allclose(got, want, rtol=rtol, atol=atol, err_msg=message)
    else:
        np.testing.assert_array_equal(got, want, err_msg=message)


def check(device, fn, inputs, expected, layout=None, rtol=0.0, atol=0.0, **options):
    """Asserts that `fn` gives the values, dtypes and shapes of `expected`: one array, or a list of them."""
    expected = list(expected) if isinstance(expected, list | tuple) else [expected]
    for index, (got, want) in enumerate(zip(run(device, fn, inputs, expected, layout, **options), expected)):
        assert_equal(got, want, rtol, atol, f"result {index}")


def sample(shape, dtype, low=-100, high=100, seed=0):
    """Seeded values between `low` and `high`, as far as the type has them."""
    rng, element = np.random.default_rng(seed), gl_type(np.zeros(0, dtype))
    if element.is_floating():
        return rng.uniform(low, high, shape).astype(dtype)
    low, high = max(low, element.get_int_min_value()), min(high, element.get_int_max_value())
    return rng.integers(low, high, shape, dtype, endpoint=True)


@gluon.jit
def _traced(fn: gl.constexpr, pointer):
    fn(pointer)


def trace(fn, target="sm_90a", **options):
    """Builds the IR of `fn(pointer to float32)`, and no more."""
    arguments = {"fn": Constant(fn), "pointer": Scalar(gl.pointer_type(gl.float32))}
    return build_kernel(_traced, arguments, gluon.device_info(target=target).target, Options(**options))
