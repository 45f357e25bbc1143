import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.hopper import mbarrier, tma
from gluonlite.nvidia.hopper import TensorDescriptor


def numbers(*shape, dtype=np.float16):
    return np.random.default_rng(0).integers(1, 100, shape).astype(dtype)


@gluon.jit
def ready_barrier(size_bytes):
    barrier = mbarrier.allocate_mbarrier()
    mbarrier.init(barrier, 1)
    mbarrier.expect(barrier, size_bytes)
    return barrier


@gluon.jit
def copy(
    source, destination, corner, store: gl.constexpr, multicast: gl.constexpr = False, policy: gl.constexpr = None
):
    tma.prefetch_descriptor(source)
    buffer = gl.allocate_shared_memory(source.dtype, source.block_shape, source.layout)
    barrier = ready_barrier(source.nbytes_per_cta)
    tma.async_load(source, corner, barrier, buffer, multicast=multicast, eviction_policy=policy)
    mbarrier.wait(barrier, 0)
    store(destination, [0] * len(corner), buffer)
    tma.store_wait(0)


def copied(device, data, block, layout, corner=None, before=0, store=tma.async_store, **options):
    out = device.put(np.full(block, before, data.dtype))
    source, destination = (TensorDescriptor.from_tensor(x, block, layout) for x in (device.put(data), out))
    copy[(1,)](source, destination, corner or (0,) * len(block), store, **options)
    return device.get(out)


@pytest.mark.parametrize(
    ("block", "swizzle"),
    [
        ((64,), 0),
        ((16, 8), 0),
        ((16, 64), 0),
        ((8, 32), 32),
        ((32, 64), 64),
        ((176, 128), 128),
        ((512, 64), 128),
        ((2, 8, 128), 128),
        ((2, 1, 2, 4, 32), 64),
    ],
    ids=str,
)
def test_blocks_of_any_rank_and_swizzle(device, block, swizzle):
    data = numbers(*(extent + 8 for extent in block))
    got = copied(device, data, block, gl.NVMMASharedLayout(swizzle, 16, len(block)), (8,) * len(block))
    np.testing.assert_array_equal(got, data[(np.s_[8:],) * len(block)])


def test_what_lies_outside_the_tensor_reads_as_zero(device):
    data = numbers(10, 24)
    got = copied(device, data, (16, 64), gl.NVMMASharedLayout(128, 16), (-2, -8), before=7, policy="evict_first")
    np.testing.assert_array_equal(got, np.pad(data, ((2, 4), (8, 32))))


@pytest.mark.parametrize(
    ("store", "combine", "dtype"),
    [
        (tma.async_atomic_add, np.add, np.float32),
        (tma.async_atomic_min, np.minimum, np.float16),
        (tma.async_atomic_max, np.maximum, np.int32),
        (tma.async_atomic_xor, np.bitwise_xor, np.int32),
    ],
)
def test_a_store_can_reduce(device, store, combine, dtype):
    data = numbers(16, 64, dtype=dtype) - dtype(20)
    got = copied(device, data, data.shape, gl.NVMMASharedLayout(128, 8 * data.itemsize), before=50, store=store)
    np.testing.assert_array_equal(got, combine(data, 50))


@pytest.mark.parametrize("multicast", [False, True])
@pytest.mark.parametrize("blocks", [[[0, 0]], [[1, 0]], [[0, 1], [0, 0]], [[0, 0], [0, 0]]], ids=str)
def test_a_cluster_splits_or_shares_a_block(device, blocks, multicast):
    data, layout = numbers(64, 128, dtype=np.float32), gl.NVMMASharedLayout(128, 32, cga_layout=blocks)
    options = {"multicast": multicast, "num_ctas": 1 << len(blocks)}
    got = copied(device, data, data.shape, layout, before=1, store=tma.async_atomic_add, **options)
    np.testing.assert_array_equal(got, data + 1)


@gluon.jit
def doubled_in_place(pointer, size_bytes, waits: gl.constexpr):
    buffer = gl.allocate_shared_memory(gl.float32, [128], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    barrier = ready_barrier(size_bytes)
    tma.async_bulk_load(pointer + 4, barrier, buffer)
    mbarrier.wait(barrier, 0, pred=waits)
    buffer.store(2 * buffer.load(gl.BlockedLayout([1], [32], [4], [0])))
    hopper.fence_async_shared()
    tma.async_bulk_store(pointer + 4, buffer)
    tma.store_wait(0)


def test_plain_bulk_copies_with_a_run_time_byte_count(device):
    data = numbers(136, dtype=np.float32)
    array = device.put(data)
    doubled_in_place[(1,)](array, 512, True)
    data[4:132] *= 2
    np.testing.assert_array_equal(device.get(array), data)


def test_reading_a_bulk_copy_early_is_reported():
    with pytest.raises(gluon.KernelFault, match="race"):
        doubled_in_place[(1,)](numbers(136, dtype=np.float32), 512, False)


@gluon.jit
def into_halves(source, out):
    buffer = gl.allocate_shared_memory(source.dtype, [64, 64], source.layout)
    barrier = ready_barrier(64 * 64 * 2)
    for half in gl.static_range(2):
        tma.async_load(source, [32 - 32 * half, 0], barrier, buffer.slice(32 * half, 32))
    mbarrier.wait(barrier, 0)
    tma.async_store(out, [0, 0], buffer)
    tma.store_wait(0)


def test_a_copy_can_fill_a_slice(device):
    data, layout = numbers(64, 64), gl.NVMMASharedLayout(128, 16)
    out = device.put(np.zeros_like(data))
    source = TensorDescriptor.from_tensor(device.put(data), [32, 64], layout)
    into_halves[(1,)](source, TensorDescriptor.from_tensor(out, [64, 64], layout))
    np.testing.assert_array_equal(device.get(out), np.roll(data, 32, 0))


@pytest.mark.parametrize("window", [np.s_[:, 1:65], np.s_[:, :64:2]], ids=str)
def test_a_misaligned_descriptor_is_refused_at_its_line(window):
    with pytest.raises(gluon.LaunchError, match=r"(?s)test_tma.py:\d+.*from_tensor.*cause: .*fix: "):
        TensorDescriptor.from_tensor(numbers(64, 72)[window], [64, 32], gl.NVMMASharedLayout(64, 16))


def test_a_layout_that_tma_cannot_write_is_refused():
    with pytest.raises(gluon.Error, match="TMA cannot write a block"):
        data = numbers(64, 64)
        descriptor = TensorDescriptor.from_tensor(data, [64, 64], gl.NVMMASharedLayout(128, 16, transposed=True))
        copy[(1,)](descriptor, descriptor, (0, 0), tma.async_store)


@gluon.jit
def load_each_stage(source, out, STAGES: gl.constexpr):
    SIZE: gl.constexpr = source.block_shape[0]
    ring = gl.allocate_shared_memory(source.dtype, [STAGES, SIZE], source.layout)
    barrier = ready_barrier(STAGES * source.block_type.nbytes)
    for stage in gl.static_range(STAGES):
        tma.async_load(source, [stage * SIZE], barrier, ring.index(stage))
    mbarrier.wait(barrier, 0)
    for stage in gl.static_range(STAGES):
        gl.store(out + stage * SIZE + gl.arange(0, SIZE), ring.index(stage).load(None))


@pytest.mark.parametrize("size", [16, 32, 64])
def test_a_block_of_one_line_is_not_swizzled_in_any_stage(device, size):
    data = np.arange(8 * size, dtype=np.float16)
    out = device.put(np.zeros_like(data))
    load_each_stage[(1,)](
        TensorDescriptor.from_tensor(device.put(data), [size], gl.NVMMASharedLayout(0, 16, 1)), out, 8
    )
    np.testing.assert_array_equal(device.get(out), data)
