import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.hopper import cluster, mbarrier
from tests.support import integers, offsets, reported

SPLIT = gl.BlockedLayout([1], [32], [4], [0], [[1]])


@gluon.jit
def numbered(out):
    places = gl.program_id(0) * 256 + gl.arange(0, 256, SPLIT)
    gl.store(out + places, places + gl.num_programs(0))


def test_program_id_counts_clusters_and_blocks_split_the_tile(device):
    out = device.put(np.zeros(768, np.int32))
    numbered[(3,)](out, num_ctas=2)
    np.testing.assert_array_equal(device.get(out), np.arange(768) + 3)


@gluon.jit
def nothing():
    pass


@gluon.jit
def swap_halves(scratch, out, how: gl.constexpr):
    places = gl.arange(0, 256, SPLIT)
    gl.store(scratch + places, places)
    if how == "workers":
        gl.warp_specialize([(nothing, ()), (nothing, ())], [1])
    if how != "nothing":
        cluster.barrier()
    gl.store(out + places, gl.load(scratch + (places ^ 128)))


@pytest.mark.parametrize("how", ["alone", "workers"])
def test_a_cluster_barrier_orders_the_blocks(device, how):
    scratch, out = (device.put(np.zeros(256, np.int32)) for _ in range(2))
    swap_halves[(1,)](scratch, out, how, num_ctas=2)
    np.testing.assert_array_equal(device.get(out), np.arange(256) ^ 128)


def test_without_it_they_race():
    with pytest.raises(gluon.KernelFault, match="race"):
        swap_halves[(1,)](np.zeros(256, np.int32), np.zeros(256, np.int32), "nothing", num_ctas=2)


@gluon.jit
def meet_at_a_shared_mbarrier(out, arrives: gl.constexpr):
    barrier = mbarrier.allocate_mbarrier(two_ctas=True)
    mbarrier.init(barrier, 1)
    mbarrier.arrive(barrier, pred=arrives)
    mbarrier.wait(barrier, 0)
    gl.store(out, 1)


def test_blocks_that_share_an_mbarrier_all_count(device):
    out = device.put(np.zeros(1, np.int32))
    meet_at_a_shared_mbarrier[(1,)](out, True, num_ctas=2)
    assert device.get(out)[0] == 1
    with pytest.raises(gluon.KernelFault, match="deadlock"):
        meet_at_a_shared_mbarrier[(1,)](np.zeros(1, np.int32), False, num_ctas=2)


@gluon.jit
def by_rank(out):
    rank = cluster.rank()
    gl.store(out + rank, rank + 10)
    if rank % 2 == 1:
        gl.atomic_add(out + 16, 1)
    gl.store(out + 18 + rank, gl.atomic_add(out + 17, rank * 0 + 1) >= 0)


@pytest.mark.parametrize("num_ctas", [1, 4, 16])
def test_what_depends_on_the_rank_is_done_by_each_cta(device, num_ctas):
    out = device.put(np.zeros(34, np.int32))
    by_rank[(1,)](out, num_ctas=num_ctas, num_warps=1)
    rest = [0] * (16 - num_ctas)
    assert device.get(out).tolist() == [
        *range(10, 10 + num_ctas),
        *rest,
        num_ctas // 2,
        num_ctas,
        *[1] * num_ctas,
        *rest,
    ]


WHOLE = gl.BlockedLayout([1], [32], [4], [0], [[0]])
HALVES = gl.SwizzledSharedLayout(1, 1, 1, [0], [[1]])


@gluon.jit
def one_cta_sums(out, LAYOUT: gl.constexpr):
    buffer = gl.allocate_shared_memory(gl.int32, [256], HALVES, gl.arange(0, 256, SPLIT))
    if cluster.rank() == 1:
        gl.store(out, gl.sum(buffer.load(LAYOUT), 0))  # all but one never come here


def test_one_cta_alone_can_read_the_others_but_not_meet_them(device):
    out = device.put(np.zeros(1, np.int32))
    one_cta_sums[(1,)](out, WHOLE, num_ctas=2)
    assert device.get(out)[0] == sum(range(256))
    with reported(gluon.CompilationError, "all but one", "needs every CTA", "depends on the rank"):
        one_cta_sums[(1,)](out, SPLIT, num_ctas=2)


@gluon.jit
def produce(buffer, full, empty, n):
    for i in range(n):
        mbarrier.wait(empty, i - 1)
        buffer.store(gl.arange(0, 256, SPLIT) * i)
        mbarrier.arrive(full)


@gluon.jit
def consume(out, buffer, full, empty, n):
    for i in range(n):
        mbarrier.wait(full, i)
        x = buffer.load(WHOLE)
        mbarrier.arrive(empty)
        gl.store(out + i, gl.sum(gl.convert_layout(x, SPLIT), 0) + gl.max(x, 0))
        cluster.barrier()


@gluon.jit
def across_inside_partitions(out, n, CONSUMER_FIRST: gl.constexpr):
    buffer = gl.allocate_shared_memory(gl.int32, [256], HALVES)
    full, empty = mbarrier.allocate_mbarrier(), mbarrier.allocate_mbarrier()
    mbarrier.init(full, 1)
    mbarrier.init(empty, 1)
    if CONSUMER_FIRST:
        gl.warp_specialize([(consume, (out, buffer, full, empty, n)), (produce, (buffer, full, empty, n))], [4])
    else:
        gl.warp_specialize([(produce, (buffer, full, empty, n)), (consume, (out, buffer, full, empty, n))], [4])


@pytest.mark.parametrize("consumer_first", [False, True])
def test_a_partition_reaches_across_ctas(device, consumer_first):
    out = device.put(np.zeros(5, np.int32))
    across_inside_partitions[(1,)](out, 5, consumer_first, num_ctas=2)
    assert device.get(out).tolist() == [(sum(range(256)) + 255) * i for i in range(5)]


@gluon.jit
def send(x, out, SHARED: gl.constexpr, WAITS: gl.constexpr):
    source: gl.constexpr = gl.BlockedLayout([1, 4], [8, 4], [4, 1], [1, 0], [[0, 1]])
    target: gl.constexpr = gl.BlockedLayout([1, 4], [8, 4], [4, 1], [1, 0], SHARED.cga_layout)
    buffer, landed = gl.allocate_shared_memory(x.dtype.element_ty, [16, 32], SHARED), mbarrier.allocate_mbarrier()
    mbarrier.init(landed, 1)
    mbarrier.expect(landed, buffer.nbytes_per_cta)
    hopper.async_store(buffer, gl.load(x + offsets([16, 32], source)), landed)
    mbarrier.wait(landed, 0, pred=WAITS)
    gl.store(out + offsets([16, 32], target), buffer.load(target))


@pytest.mark.parametrize(("cga", "dtype"), [([1, 0], np.float32), ([0, 1], np.int16), ([0, 0], np.int8)])
def test_async_store(device, cga, dtype):
    x, shared = np.arange(512).astype(dtype), gl.SwizzledSharedLayout(1, 1, 1, [1, 0], [cga])
    out = device.put(np.zeros_like(x))
    send[(1,)](device.put(x), out, shared, True, num_ctas=2)
    np.testing.assert_array_equal(device.get(out), x)
    with pytest.raises(gluon.KernelFault, match=r"race|uninitialized"):
        send[(1,)](x, np.zeros_like(x), shared, False, num_ctas=2)


def test_async_store_is_refused_without_a_cluster():
    @gluon.jit
    def alone():
        buffer = gl.allocate_shared_memory(gl.int32, [128], gl.SwizzledSharedLayout(1, 1, 1, [0]))
        hopper.async_store(buffer, gl.arange(0, 128), mbarrier.allocate_mbarrier())

    with pytest.raises(gluon.CompilationError, match="async_store needs a cluster"):
        alone.warmup(target="sm_90a")


@gluon.jit
def routed(out, MASK: gl.constexpr, EXPECTS: gl.constexpr):
    """Only the CTAs that the mask keeps arrive at all, so any other route would hang."""
    ready = mbarrier.allocate_mbarrier()
    mbarrier.init(ready, 1)
    sends = cluster.rank() & MASK == cluster.rank()
    if EXPECTS:
        mbarrier.expect(ready, 0, pred=sends, from_cta=MASK)
    else:
        mbarrier.arrive(ready, pred=sends, from_cta=MASK)
    mbarrier.wait(ready, 0)
    gl.store(out + cluster.rank(), 1)


@pytest.mark.parametrize(("mask", "expects"), [(0, False), (2, False), (1, True), (3, True)])
def test_from_cta_routes_an_arrival(device, mask, expects):
    out = device.put(np.zeros(4, np.int32))
    routed[(1,)](out, mask, expects, num_ctas=4)
    assert device.get(out).all()


@gluon.jit
def split_k(a, b, out, CGA: gl.constexpr, WARPS: gl.constexpr, IN_REGISTERS: gl.constexpr):
    loaded: gl.constexpr = gl.BlockedLayout([1, 1, 8], [1, 8, 4], [1, gl.num_warps(), 1], [2, 1, 0], CGA)
    summed: gl.constexpr = gl.NVMMADistributedLayout([3, 0], WARPS, [16, 32, 16], CGA)
    shared: gl.constexpr = gl.NVMMASharedLayout(64, 16, 3, cga_layout=CGA)
    left = gl.allocate_shared_memory(gl.float16, [2, 64, 32], shared, gl.load(a + offsets([2, 64, 32], loaded)))
    right = gl.allocate_shared_memory(gl.float16, [2, 32, 32], shared, gl.load(b + offsets([2, 32, 32], loaded)))
    if IN_REGISTERS:
        left = left.load(gl.DotOperandLayout(0, summed, 2))
    hopper.fence_async_shared()
    total = gl.sum(hopper.warpgroup_mma(left, right, gl.zeros([2, 64, 32], gl.float32, summed)), 0)
    gl.store(out + offsets([64, 32], total.type.layout), total)


@pytest.mark.parametrize(
    ("cga", "warps", "in_registers"),
    [([[1, 0, 0]], [1, 4, 1], False), ([[1, 0, 0]], [1, 4, 1], True), ([], [1, 4, 1], False), ([], [2, 4, 1], False)],
)
def test_wgmma_on_a_batch(device, cga, warps, in_registers):
    a, b, out = integers(2, 64, 32), integers(2, 32, 32), device.put(np.zeros((64, 32), np.float32))
    options = {"num_ctas": 1 << len(cga), "num_warps": warps[0] * warps[1]}
    split_k[(1,)](device.put(a), device.put(b), out, cga, warps, in_registers, **options)
    np.testing.assert_array_equal(device.get(out), (a.astype(float) @ b).sum(0))
