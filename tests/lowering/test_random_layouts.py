"""Compiled kernels over random layouts give what NumPy gives.

`--hypothesis-profile=long` runs over 1,000 kernels, in tests that `-n` can spread.
"""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import layouts, simulator
from gluonlite.layouts import strategies
from tests.layouts.models import shapes_of, stays_within
from tests.lowering.support import DTYPES, SHAPES, Case, load, store

INTEGERS = st.sampled_from([np.int32, np.int64, np.int16, np.int8])
pytestmark = pytest.mark.parametrize("warps", [1, 4, 8])
searched = settings(max_examples=min(settings().max_examples // 5, 45))


@gluon.jit
def convert(x, out, SHAPE: gl.constexpr, SRC: gl.constexpr, DST: gl.constexpr):
    store(out, gl.convert_layout(load(x, SHAPE, SRC), DST))


@searched
@given(data=st.data())
def test_convert(device, warps, data):
    """In the simulator, also: no bank conflict, and no block barrier if every element stays in its warp."""
    case = Case(device, data, warps)
    shape, src, dst = data.draw(strategies.layout_pairs(data.draw(SHAPES), warps, case.lanes))
    shape = case.fitted(shape, src, dst)
    x = case.values(shape)
    with simulator.profile() as profile:
        case.check(convert, [x], [x], shape, src, dst)
    if not device.is_gpu:
        assert profile.total.bank_conflicts == 0
        assert (profile.total.barriers == 0) == stays_within(src, dst, shape, case.lanes)


@pytest.mark.parametrize(("dtype", "turns"), [(np.float32, True), (np.float16, True), (np.int64, False)])
def test_convert_large_tiles(device, warps, dtype, turns):
    """Transposes that need several rounds, which random shapes seldom do. In some the writers take turns."""
    case = Case(device, None, warps)
    shape, spread = ((min(128, 32 * warps), 128), [1, warps]) if turns else ((192, 32), [warps, 1])
    x = case.values(shape, dtype)
    src = gl.BlockedLayout([1, 1], [1, case.lanes], spread, [1, 0])
    dst = gl.BlockedLayout([1, 1], [case.lanes, 1], spread[::-1], [0, 1])
    with simulator.profile() as profile:
        case.check(convert, [x], [x], x.shape, src, dst)
    assert profile.total.bank_conflicts == 0


@gluon.jit
def through_shared(
    x, out, SHAPE: gl.constexpr, SRC: gl.constexpr, SHARED: gl.constexpr, ORDER: gl.constexpr, DST: gl.constexpr
):
    tile = gl.allocate_shared_memory(x.dtype.element_ty, SHAPE, SHARED)
    tile.store(load(x, SHAPE, SRC))
    store(out, tile.permute(ORDER).load(DST))


@searched
@given(data=st.data())
def test_shared_store_then_load(device, warps, data):
    case = Case(device, data, warps)
    shape, src = case.tile()
    dst, order = case.layout(shape), tuple(data.draw(st.permutations(range(len(shape)))))
    x = case.values(case.fitted(shape, src, dst))
    shared = data.draw(strategies.shared_layouts(x.shape, x.itemsize))
    dst = layouts.permute_layout(dst, x.shape, order)
    case.check(through_shared, [x], [x.transpose(order)], x.shape, src, shared, order, dst)


@gluon.jit
def reduce(x, total, largest, SHAPE: gl.constexpr, LAYOUT: gl.constexpr, AXIS: gl.constexpr):
    tile = load(x, SHAPE, LAYOUT)
    store(total, gl.sum(tile, AXIS).to(tile.dtype))
    store(largest, gl.max(tile, AXIS, keep_dims=True).to(tile.dtype))


@searched
@given(data=st.data(), dtype=INTEGERS)
def test_reduce(device, warps, data, dtype):
    case = Case(device, data, warps)
    shape, layout = case.tile()
    x, axis = case.values(shape, dtype), data.draw(st.sampled_from([*range(len(shape)), None]))
    case.check(reduce, [x], [x.sum(axis, dtype), x.max(axis)], shape, layout, axis)


@gluon.jit
def one_after_another(scale, shift, next_scale, next_shift):
    """Composes two maps `v * scale + shift`. The order matters, and no operand may be used twice."""
    return scale * next_scale, shift * next_scale + next_shift


@gluon.jit
def scan(x, y, out, SHAPE: gl.constexpr, LAYOUT: gl.constexpr, AXIS: gl.constexpr, REVERSE: gl.constexpr):
    maps = load(x, SHAPE, LAYOUT), load(y, SHAPE, LAYOUT)
    store(out, gl.associative_scan(maps, AXIS, one_after_another, reverse=REVERSE)[1])


@searched
@given(data=st.data(), dtype=INTEGERS, reverse=st.booleans())
def test_scan(device, warps, data, dtype, reverse):
    case = Case(device, data, warps)
    shape, layout = case.tile()
    scale, shift = case.values(shape, dtype) | 1, case.values(shape, dtype)
    axis, expected = data.draw(st.integers(0, len(shape) - 1)), shift.copy()
    scales, results = (np.moveaxis(a[..., None], axis, 0)[:: -1 if reverse else 1] for a in (scale, expected))
    for i in range(1, shape[axis]):
        results[i] += results[i - 1] * scales[i]
    case.check(scan, [scale, shift], [expected], shape, layout, axis, reverse)


@gluon.jit
def reshape(x, out, SHAPE: gl.constexpr, LAYOUT: gl.constexpr, NEW: gl.constexpr, ORDER: gl.constexpr):
    store(out, load(x, SHAPE, LAYOUT).reshape(NEW).permute(ORDER))


@searched
@given(data=st.data())
def test_reshape_then_permute(device, warps, data):
    case = Case(device, data, warps)
    shape, layout = case.tile()
    x = case.values(shape)
    new = data.draw(shapes_of(x.size))
    order = tuple(data.draw(st.permutations(range(len(new)))))
    case.check(reshape, [x], [x.reshape(new).transpose(order)], shape, layout, new, order)


@gluon.jit
def split(x, first, second, SHAPE: gl.constexpr, LAYOUT: gl.constexpr):
    a, b = gl.split(load(x, SHAPE, LAYOUT))
    store(first, a)
    store(second, b)


@searched
@given(data=st.data())
def test_split(device, warps, data):
    """Any register may tell the halves apart, and any lane or warp may hold them the other way round."""
    case = Case(device, data, warps)
    shape, layout = case.tile()
    bases = layout.to_linear(shape).bases
    flips = st.integers(0, 1) if data.draw(st.booleans()) else st.just(0)
    register, lane, warp = ([[*b, data.draw(flips)] for b in bases[name]] for name in ("register", "lane", "warp"))
    register.insert(data.draw(st.integers(0, len(register))), [0] * len(shape) + [1])
    x = case.values((*shape, 2))
    paired = gl.DistributedLinearLayout(register, lane, warp, [], x.shape)
    case.check(split, [x], [x[..., 0], x[..., 1]], x.shape, paired)


@gluon.jit
def join(x, y, out, SHAPE: gl.constexpr, LAYOUT: gl.constexpr):
    store(out, gl.join(load(x, SHAPE, LAYOUT), load(y, SHAPE, LAYOUT)))


@searched
@given(data=st.data(), dtype=DTYPES)
def test_join(device, warps, data, dtype):
    case = Case(device, data, warps)
    shape, layout = case.tile()
    x, y = case.values(shape, dtype), case.values(shape, dtype)
    case.check(join, [x, y], [np.stack([x, y], -1)], shape, layout)


@gluon.jit
def gather(
    x, index, out, SHAPE: gl.constexpr, SRC: gl.constexpr, NEW: gl.constexpr, DST: gl.constexpr, AXIS: gl.constexpr
):
    store(out, gl.gather(load(x, SHAPE, SRC), load(index, NEW, DST), AXIS))


@searched
@given(data=st.data())
def test_gather(device, warps, data):
    case = Case(device, data, warps)
    shape, src, dst = data.draw(strategies.layout_pairs(data.draw(SHAPES), warps, case.lanes))
    shape = case.fitted(shape, src, dst)
    x, axis = case.values(shape), data.draw(st.integers(0, len(shape) - 1))
    new = list(shape)
    new[axis] = max(1, int(shape[axis] * data.draw(st.sampled_from([1, 2, 0.5, 0.125]))))
    index = case.random.integers(0, shape[axis], new, np.int32)
    case.check(gather, [x, index], [np.take_along_axis(x, index, axis)], shape, src, index.shape, dst, axis)
