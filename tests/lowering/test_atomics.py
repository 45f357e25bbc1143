"""Atomics act once for each element, and every thread that holds it sees the old value."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gluonlite as gluon
from gluonlite import language as gl
from tests.lowering.support import Case, line, load, store, with_oldest
from tests.support import offsets


@gluon.jit
def add_twice(memory, x, first, second, SHAPE: gl.constexpr, LAYOUT: gl.constexpr):
    pointers, values = memory + offsets(SHAPE, LAYOUT), load(x, SHAPE, LAYOUT)
    store(first, gl.atomic_add(pointers, values, values != 3))
    gl.barrier()
    store(second, gl.atomic_xchg(pointers, values))


@settings(max_examples=settings().max_examples // 2)
@given(data=st.data(), warps=st.sampled_from([1, 4]), dtype=st.sampled_from([np.int32, np.float32, np.int64]))
def test_any_layout(device, data, warps, dtype):
    case = Case(device, data, warps)
    shape, layout = case.tile()
    old, x = case.random.integers(1, 9, (2, *shape)).astype(dtype)
    case.check(add_twice, [old, x], [old * (x != 3), old + x * (x != 3)], shape, layout)


@pytest.mark.parametrize("used", [True, False])
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 2, 8])
def test_float_sums_from_many_programs(device, dtype, width, used):
    @gluon.jit
    def kernel(total, seen, n, LAYOUT: gl.constexpr):
        at = gl.arange(0, 256, LAYOUT)
        old = gl.atomic_add(total + at, at % 7 + 1, at < n, sem="relaxed")
        if used:
            gl.store(seen + gl.program_id(0) * 256 + at, old)

    step = (np.arange(256) % 7 + 1) * (np.arange(256) < 208)
    for target in with_oldest(device):
        total, seen = device.put(np.zeros(256, dtype)), device.put(np.zeros((5, 256), np.float32))
        assert kernel[(5,)](total, seen, 208, line(device, width), target=target).n_regs
        np.testing.assert_array_equal(device.get(total).astype(np.float32), 5 * step)
        np.testing.assert_array_equal(np.sort(device.get(seen), axis=0), np.outer(np.arange(5), step) * used)


@pytest.mark.parametrize("dtype", [np.int16, np.float16, np.uint32, np.float64])
def test_compare_and_swap(device, dtype):
    @gluon.jit
    def kernel(memory, out, LAYOUT: gl.constexpr):
        at = gl.arange(0, 64, LAYOUT)
        gl.store(out + at, gl.atomic_cas(memory + at, at % 2, at + 5, sem="acquire", scope="sys"))

    old = (np.arange(64) % 3).astype(dtype)
    memory, out = device.put(old), device.put(np.zeros_like(old))
    assert kernel[(1,)](memory, out, line(device, 2)).n_regs
    np.testing.assert_array_equal(device.get(out), old)
    np.testing.assert_array_equal(device.get(memory), np.where(old == np.arange(64) % 2, np.arange(64) + 5, old))


def test_a_lock_covers_every_warp(device):
    @gluon.jit
    def kernel(lock, total, LAYOUT: gl.constexpr):
        while gl.atomic_cas(lock, 0, 1) == 1:
            pass
        at = gl.arange(0, 1024, LAYOUT)
        gl.store(total + at, gl.load(total + at, cache_modifier=".cg") + at)
        gl.atomic_xchg(lock, 0)

    lock, total = device.put(np.zeros(1, np.int32)), device.put(np.zeros(1024, np.int32))
    kernel[(12,)](lock, total, line(device))
    np.testing.assert_array_equal(device.get(total), 12 * np.arange(1024))


def test_an_element_function_cannot_act_for_the_partition(device):
    @gluon.jit
    def count(pointer):
        return gl.atomic_add(pointer, 1)

    @gluon.jit
    def kernel(x, LAYOUT: gl.constexpr):
        gl.map_elementwise(count, x + gl.arange(0, 128, LAYOUT))

    with pytest.raises(gluon.CompilationError, match="map_elementwise cannot use `atomic`"):
        kernel.warmup(gl.int32, line(device))
