"""Histograms, indexed shared memory, and the ops across elements on extents that are not powers of two."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.layouts import strategies
from tests.lowering.support import Case, load, store
from tests.support import offsets

searched = settings(max_examples=settings().max_examples // 3)
WARPS = st.sampled_from([1, 4])


@gluon.jit
def histogram(x, out, SHAPE: gl.constexpr, LAYOUT: gl.constexpr, BINS: gl.constexpr, RESULT: gl.constexpr):
    values = load(x, SHAPE, LAYOUT)
    store(out, gl.histogram(values, BINS, values != 1, RESULT))


@searched
@given(data=st.data(), warps=WARPS, bins=st.sampled_from([1, 4, 64, 512]))
def test_histogram(device, data, warps, bins):
    case = Case(device, data, warps)
    shape, layout = case.tile()
    x = case.random.integers(-2, bins + 2, shape, np.int32)
    counts = np.bincount(x[(x >= 0) & (x < bins) & (x != 1)], minlength=bins).astype(np.int32)
    case.check(histogram, [x], [counts], shape, layout, bins, case.layout([bins]))


@gluon.jit
def through_shared(
    x, index, scattered, gathered, SHAPE: gl.constexpr, LAYOUT: gl.constexpr, SHARED: gl.constexpr, AXIS: gl.constexpr
):
    values, at = load(x, SHAPE, LAYOUT), load(index, SHAPE, LAYOUT)
    buffer = gl.allocate_shared_memory(values.dtype, SHAPE, SHARED)
    buffer.scatter(values, at, AXIS)
    store(scattered, buffer.load(LAYOUT))
    buffer.store(values)
    store(gathered, buffer.gather(at, AXIS))


@searched
@given(data=st.data(), warps=WARPS)
def test_shared_scatter_and_gather(device, data, warps):
    case = Case(device, data, warps)
    shape, layout = case.tile()
    x, axis = case.values(shape), data.draw(st.integers(0, len(shape) - 1))
    index, scattered = np.argsort(case.random.random(shape), axis).astype(np.int32), np.empty_like(x)
    np.put_along_axis(scattered, index, x, axis)
    shared = data.draw(strategies.shared_layouts(shape, x.itemsize))
    case.check(through_shared, [x, index], [scattered, np.take_along_axis(x, index, axis)], shape, layout, shared, axis)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("shape", "warps"), [((24, 48), [2, 2]), ((48, 24), [4, 1]), ((4, 160), [1, 4]), ((12, 56), [1, 1])]
)
def test_extents_that_are_not_powers_of_two(device, shape, warps, axis):
    case = Case(device, None, warps[0] * warps[1])
    shape = shape[0], shape[1] * case.lanes // 32

    @gluon.jit
    def kernel(x, index, out, LAYOUT: gl.constexpr):
        values, at, to = load(x, shape, LAYOUT), load(index, shape, LAYOUT), out + offsets(shape, LAYOUT)
        gl.store(to, gl.cumsum(values, axis))
        gl.store(to + values.numel, gl.cumsum(values, axis, reverse=True))
        gl.store(to + 2 * values.numel, gl.gather(values, at, axis))
        gl.store(to + 3 * values.numel, gl.atomic_add(x + offsets(shape, LAYOUT), at))

    x, index = case.values(shape, np.int32), case.random.integers(0, shape[axis], shape, np.int32)
    out = device.put(np.zeros((4, *shape), np.int32))
    layout = gl.BlockedLayout([1, 1], [4, case.lanes // 4], warps, [1, 0])
    kernel[(1,)](device.put(x), device.put(index), out, layout, num_warps=case.warps)
    sums = [np.cumsum(x, axis, np.int32), np.flip(np.cumsum(np.flip(x, axis), axis, np.int32), axis)]
    np.testing.assert_array_equal(device.get(out), [*sums, np.take_along_axis(x, index, axis), x])


@gluon.jit
def two_scans(x, out, SHAPE: gl.constexpr, FIRST: gl.constexpr, SECOND: gl.constexpr):
    first, second = gl.cumsum(load(x, SHAPE, FIRST), 0), gl.cumsum(load(x, SHAPE, SECOND), 0)
    store(out, first - gl.convert_layout(second, FIRST))


@searched
@given(data=st.data())
def test_a_scan_rounds_alike_in_every_layout(device, data):
    case = Case(device, data, 4)
    shape, first, second = data.draw(strategies.layout_pairs((256, 4), 4, case.lanes))
    shape = case.fitted(shape, first, second)
    x = case.random.normal(size=shape).astype(np.float32)
    case.check(two_scans, [x], [np.zeros_like(x)], shape, first, second)
