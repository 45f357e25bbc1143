"""Tensor descriptors that a kernel makes."""

import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia.hopper import fence_async_shared, mbarrier, tma
from tests.support import needs


@gluon.jit
def describe(base, shape, strides, BLOCK: gl.constexpr, padding: gl.constexpr = "zero"):
    layout: gl.constexpr = gl.NVMMASharedLayout.get_default_for(BLOCK, base.dtype.element_ty)
    return tma.make_tensor_descriptor(base, shape, strides, BLOCK, layout, padding)


@gluon.jit
def copy(source, target, store: gl.constexpr = tma.async_store):
    buffer, ready = (
        gl.allocate_shared_memory(source.dtype, source.block_shape, source.layout),
        mbarrier.allocate_mbarrier(),
    )
    origin: gl.constexpr = [0] * len(source.block_shape)
    mbarrier.init(ready, 1)
    mbarrier.expect(ready, source.block_type.nbytes)
    tma.async_load(source, origin, ready, buffer)
    mbarrier.wait(ready, 0)
    mbarrier.invalidate(ready)
    fence_async_shared()
    store(target, origin, buffer)
    tma.store_wait(0)


def strides(array):
    return tuple(stride // array.itemsize for stride in array.strides)


@gluon.jit
def padded(x, out, shape, steps, out_steps, BLOCK: gl.constexpr, padding: gl.constexpr, store: gl.constexpr):
    copy(describe(x, shape, steps, BLOCK, padding), describe(out, BLOCK, out_steps, BLOCK), store)


@pytest.mark.parametrize(
    ("dtype", "shape", "block", "padding"),
    [
        (np.int8, (48,), (64,), "zero"), (np.float16, (5, 72), (8, 128), "nan"), (np.float64, (7, 6), (8, 8), "zero"),
        (ml_dtypes.bfloat16, (3, 8, 16), (4, 8, 16), "nan"), (np.float32, (2, 1, 3, 8, 12), (2, 2, 4, 8, 16), "nan"),
    ],
)  # fmt: skip
def test_ranks_types_and_padding(device, dtype, shape, block, padding):
    needs(device, "tma")
    x, want = np.random.default_rng(0).integers(1, 99, shape).astype(dtype), np.zeros(block, np.float64)
    want[...] = np.nan if padding == "nan" else 0
    want[tuple(map(slice, shape))] = x
    out = device.put(blank := np.ones(block, dtype))
    assert padded[(1,)](device.put(x), out, shape, strides(x), strides(blank), block, padding, tma.async_store).n_regs
    np.testing.assert_array_equal(device.get(out).astype(np.float64), want)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64, np.float16, ml_dtypes.bfloat16])
def test_a_reduction_knows_the_type(device, dtype):
    needs(device, "tma")
    x, old = np.random.default_rng(0).integers(-99, 99, (2, 8, 16)).astype(dtype)
    out = device.put(old)
    padded[(1,)](device.put(x), out, (8, 16), (16, 1), (16, 1), (8, 16), "zero", tma.async_atomic_max)
    np.testing.assert_array_equal(device.get(out), np.maximum(x, old))


@gluon.jit
def shift_tiles(x, out, count):
    """Each descriptor is used a turn after it is made, when the same line has made another."""
    x, out = x + gl.program_id(0) * count * 256, out + gl.program_id(0) * count * 256
    previous = describe(x + (count - 1) * 256, [8, 32], [32, 1], [8, 32])
    for turn in range(count):
        current = describe(x + turn * 256, [8, 32], [32, 1], [8, 32])
        copy(previous, describe(out + turn * 256, [8, 32], [32, 1], [8, 32]))
        previous = current


@gluon.jit
def idle():
    pass


@gluon.jit
def in_a_worker(x, out, count):
    gl.warp_specialize([(idle, ()), (shift_tiles, (x, out, count))], [2])


@gluon.jit
def handed_to_a_worker(x, out, count):
    for turn in range(count):
        first = gl.program_id(0) * count
        source = describe(x + (first + (turn + count - 1) % count) * 256, [8, 32], [32, 1], [8, 32])
        target = describe(out + (first + turn) * 256, [8, 32], [32, 1], [8, 32])
        gl.warp_specialize([(idle, ()), (copy, (source, target))], [1])


@pytest.mark.parametrize("kernel", [shift_tiles, in_a_worker, handed_to_a_worker], ids=lambda kernel: kernel.__name__)
def test_in_loops_and_workers(device, kernel):
    needs(device, "tma")
    x = np.arange(3 * 11 * 256, dtype=np.int32).reshape(3, 11, 256)
    out = device.put(np.zeros_like(x))
    assert kernel[(3,)](device.put(x), out, 11).n_regs
    np.testing.assert_array_equal(device.get(out), np.roll(x, 1, axis=1))


def test_a_last_stride_of_two_is_caught():
    x = np.zeros((8, 32), np.float32)
    with pytest.raises(gluon.KernelFault, match="last stride of a descriptor must be 1"):
        padded[(1,)](x, x.copy(), (8, 16), (32, 2), (32, 1), (8, 16), "zero", tma.async_store, target="sm_90a")
