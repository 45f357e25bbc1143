"""Ampere's and Hopper's names, by value."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import ampere, hopper
from gluonlite.language.nvidia.hopper import mbarrier, tma
from gluonlite.nvidia.hopper import TensorDescriptor
from tests.language.support import assert_equal, check, sample
from tests.support import needs, offsets

LINE = gl.BlockedLayout([4], [32], [4], [0])
TILE = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])
FLAT = gl.SwizzledSharedLayout(1, 1, 1, [0])
SWIZZLED = gl.NVMMASharedLayout(128, 32)
X = sample((40, 64), np.int32)


@pytest.mark.parametrize("waits_on", ["group", "mbarrier"])
def test_async_copy(device, waits_on):
    needs(device, "cp.async")

    @gluon.jit
    def kernel(source, out, n, waits_on: gl.constexpr):
        index = gl.arange(0, 512, LINE)
        ring = gl.allocate_shared_memory(gl.int32, [2, 512], FLAT)
        ready = gl.allocate_shared_memory(gl.int64, [1], ampere.mbarrier.MBarrierLayout())
        ampere.mbarrier.init(ready, count=1)
        ampere.async_copy.async_copy_global_to_shared(ring.index(0), source + index, index < n)
        ampere.async_copy.async_load(ring.index(1), source + 512 + index, cache_modifier=".cg")
        if waits_on == "group":
            ampere.async_copy.commit_group()
            ampere.async_copy.wait_group(0)
        else:
            ampere.async_copy.mbarrier_arrive(ready)
            ampere.mbarrier.arrive(ready)
            ampere.mbarrier.wait(ready, phase=0, deps=[ring])
        ampere.mbarrier.invalidate(ready)
        gl.store(out + index, ring.index(0).load(LINE) + ring.index(1).load(LINE))

    flat, out = X.ravel(), device.put(np.zeros(512, np.int32))
    kernel[(1,)](device.put(flat), out, 400, waits_on)
    assert_equal(device.get(out), flat[:512] * (np.arange(512) < 400) + flat[512:1024])


@gluon.jit
def copy_tile(source, target, store: gl.constexpr):
    """Copies the tile at row 16, of which the last 8 rows lie outside the source, to row 0."""
    tma.prefetch_descriptor(source)
    buffer = gl.allocate_shared_memory(source.dtype, source.block_shape, source.layout)
    ready = mbarrier.allocate_mbarrier()
    mbarrier.init(ready, 1)
    mbarrier.expect(ready, source.nbytes_per_cta, pred=source.shape[0] > 0)
    tma.async_copy_global_to_shared(source, [16, source.strides[0] - 32], ready, buffer)
    mbarrier.wait(ready, 0)
    store(target, [0, 0], buffer)
    tma.store_wait(0)


@pytest.mark.parametrize(
    ("store", "combine"),
    [
        (tma.async_copy_shared_to_global, lambda _, new: new), (tma.async_atomic_add, np.add),
        (tma.async_atomic_min, np.minimum), (tma.async_atomic_max, np.maximum), (tma.async_atomic_and, np.bitwise_and),
        (tma.async_atomic_or, np.bitwise_or), (tma.async_atomic_xor, np.bitwise_xor),
    ],
    ids=lambda each: each.__name__,
)  # fmt: skip
def test_tma_stores(device, store, combine):
    needs(device, "tma")
    old = sample((32, 32), np.int32, seed=1)
    out = device.put(old)
    copy_tile[(1,)](*(TensorDescriptor.from_tensor(x, [32, 32], SWIZZLED) for x in (device.put(X), out)), store)
    assert_equal(device.get(out), combine(old, np.pad(X[16:, 32:], [(0, 8), (0, 0)])))


def test_descriptors_made_on_the_device(device):
    needs(device, "tma")

    @gluon.jit
    def kernel(source, out, rows):
        descriptors = [tma.make_tensor_descriptor(x, [rows, 64], [64, 1], [32, 32], SWIZZLED) for x in (source, out)]
        tile = gl._experimental_descriptor_load(descriptors[0], [16, 32], [32, 32], gl.int32)
        gl._experimental_descriptor_store(descriptors[1], tile + 1, [0, 0])

    out = device.put(np.zeros_like(X))
    kernel[(1,)](device.put(X), out, 40)
    assert_equal(device.get(out)[:32, :32], np.pad(X[16:, 32:], [(0, 8), (0, 0)]) + 1)


def test_bulk_copies_and_dependent_launch(device):
    needs(device, "tma")

    @gluon.jit
    def kernel(source, out, size):
        buffer, ready = gl.allocate_shared_memory(gl.int32, [128], FLAT), mbarrier.allocate_mbarrier(2).index(1)
        mbarrier.init(ready, 1)
        hopper.gdc_wait()
        mbarrier.expect(ready, bytes_per_cta=size)
        tma.async_bulk_load(source + 4, ready, buffer)
        mbarrier.wait(ready, 0)
        hopper.gdc_launch_dependents()
        tma.async_bulk_store(out, buffer)
        tma.store_wait(0, read_only=False)

    out = device.put(np.zeros(128, np.int32))
    kernel[(1,)](device.put(X.ravel()), out, 512, launch_pdl=True)
    assert_equal(device.get(out), X.ravel()[4:132])


@pytest.mark.parametrize("a_in_registers", [False, True])
def test_warpgroup_mma(device, a_in_registers):
    needs(device, "wgmma")
    mma = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])

    @gluon.jit
    def kernel(a, b, c, n):
        right = gl.allocate_shared_memory(gl.float16, b.shape, gl.NVMMASharedLayout(128, 16), b)
        left = a if a_in_registers else gl.allocate_shared_memory(gl.float16, a.shape, right.layout, a)
        hopper.fence_async_shared()
        started, plain = hopper.warpgroup_mma_init(c), c
        for i in range(n):
            started = hopper.warpgroup_mma(left, right, started, use_acc=i > 0, is_async=True)
        started, left = hopper.warpgroup_mma_wait(num_outstanding=0, deps=(started, left))
        for _ in range(n):
            plain = hopper.warpgroup_mma(left, right.permute((1, 0)), plain, is_async=True)
        return started, hopper.warpgroup_mma(left, right, hopper.warpgroup_mma_wait(deps=[plain]))

    a, b, c = (sample((64, 64), np.int8, -3, 3, seed).astype(np.float32) for seed in range(3))
    layouts = [gl.DotOperandLayout(0, mma, 2), None, mma, None]
    inputs = [a.astype(np.float16), b.astype(np.float16), c, np.int32(2)]
    check(device, kernel, inputs, [2 * a @ b, c + 2 * a @ b.T + a @ b], layouts)


@gluon.jit
def produce(buffer, ready, scale: gl.constexpr, named: gl.constexpr):
    buffer.store(gl.arange(0, 512, gl.BlockedLayout([1], [32], [gl.num_warps()], [0])) * scale + gl.num_warps())
    if named:
        hopper.named_barrier.arrive("filled", 7)
    else:
        mbarrier.arrive(ready, count=gl.num_warps())


@gluon.jit
def consume(x, buffers, ready, named: gl.constexpr):
    if named:
        hopper.named_barrier.sync("filled", 7)
    else:
        mbarrier.wait(ready, 0)
    return x + buffers.index(0).load(LINE), (buffers.index(1).load(LINE), 5)


@pytest.mark.parametrize("named", [False, True])
def test_warp_specialize(device, named):
    needs(device, "warp_specialize")

    def kernel(x):
        buffers, ready = gl.allocate_shared_memory(gl.int32, [2, 512], FLAT), mbarrier.allocate_mbarrier()
        mbarrier.init(ready, 3)
        workers = [(produce, (buffers.index(i), ready, 10**i, named)) for i in range(2)]
        first, (second, five) = gl.warp_specialize([(consume, (x, buffers, ready, named)), *workers], [1, 2], [48, 48])
        return first, second * five

    x, index = X.ravel()[:512], np.arange(512, dtype=np.int32)
    check(device, kernel, [x], [x + index + 1, (10 * index + 2) * 5], LINE)


def test_a_cluster_shares_a_multicast_tile(device):
    needs(device, "cluster")

    @gluon.jit
    def kernel(source, out):
        buffer = gl.allocate_shared_memory(source.dtype, source.block_shape, source.layout)
        ready, done = mbarrier.allocate_mbarrier(), mbarrier.allocate_mbarrier()
        mbarrier.init(ready, 1)
        mbarrier.init(done, gl.num_ctas())
        mbarrier.expect(ready, source.nbytes_per_cta)
        hopper.cluster.barrier()
        tma.async_load(source, [0, 0], ready, buffer, multicast=True)
        mbarrier.wait(ready, 0)
        halves: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0], cga_layout=[[1, 0]])
        gl.store(out + offsets([32, 32], halves), buffer.load(halves))
        mbarrier.arrive(done, all_ctas=True)
        mbarrier.wait(done, 0)
        gl.barrier(cluster=True)

    shared, out = gl.NVMMASharedLayout(128, 32, cga_layout=[[0, 0]]), device.put(np.zeros((32, 32), np.int32))
    kernel[(1,)](TensorDescriptor.from_tensor(device.put(X), [32, 32], shared), out, num_ctas=2)
    assert_equal(device.get(out), X[:32, :32])


def test_subtile(device):
    needs(device, "cuda")
    check(device, lambda x: gl.subtile(x, [16, 32], [16, 32]), [X[:32]], X[16:32, 32:], TILE)
