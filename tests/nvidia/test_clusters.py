import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia.hopper import cluster, mbarrier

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
def barrier_in_a_worker():
    gl.warp_specialize([(nothing, ()), (calls_cluster_barrier, ())], [1])


@gluon.jit
def calls_cluster_barrier():
    cluster.barrier()


@gluon.jit
def sum_across_blocks(out):
    gl.store(out, gl.sum(gl.arange(0, 256, SPLIT), 0))


def test_what_a_cluster_cannot_do_is_refused_at_its_line():
    with pytest.raises(gluon.CompilationError, match=r"(?s)cannot be inside warp_specialize\s+cluster.barrier"):
        barrier_in_a_worker.warmup(grid=(1,), num_ctas=2)
    with pytest.raises(gluon.UnsupportedError, match=r"(?s)cannot reduce across the blocks.*gl.sum"):
        sum_across_blocks.warmup(gl.int32, grid=(1,), num_ctas=2)
