"""Where barriers go. That they are enough is checked by the simulator in every test that runs a kernel."""

import numpy as np

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia.hopper import mbarrier, tma
from gluonlite.nvidia.hopper import TensorDescriptor

PLAIN = gl.SwizzledSharedLayout(1, 1, 1, [0])
NARROW, WIDE = (gl.BlockedLayout([width], [32], [4], [0]) for width in (1, 4))


def barriers_run(kernel, *arguments):
    """By one warp."""
    with gluon.simulator.profile() as profile:
        kernel[(1,)](*arguments, target="sm_90a")
    return profile.total.barriers // 4


@gluon.jit
def stages(out, written: gl.constexpr, read: gl.constexpr):
    ring = gl.allocate_shared_memory(gl.int32, [2, 512], PLAIN)
    ring.index(0).store(gl.arange(0, 512, NARROW))
    gl.barrier()
    ring.index(written).store(gl.arange(0, 512, NARROW))
    gl.store(out + gl.arange(0, 512, WIDE), ring.index(read).load(WIDE))


def test_only_overlapping_bytes_need_a_barrier():
    out = np.zeros(512, np.int32)
    assert barriers_run(stages, out, 1, 0) == 1
    assert barriers_run(stages, out, 1, 1) == 2


@gluon.jit
def reads_in_a_loop(out, rounds):
    buffer = gl.allocate_shared_memory(gl.int32, [512], PLAIN, gl.arange(0, 512, NARROW))
    for turn in range(rounds):
        gl.store(out + turn * 512 + gl.arange(0, 512, WIDE), buffer.load(WIDE))


def test_a_barrier_for_the_first_turn_goes_before_the_loop():
    assert barriers_run(reads_in_a_loop, np.zeros((5, 512), np.int32), 5) == 1


@gluon.jit
def two_sums(out):
    x = gl.arange(0, 512, NARROW)
    gl.store(out, gl.sum(x - gl.sum(x, 0), 0))


def test_reductions_in_a_row_take_one_barrier_each():
    assert barriers_run(two_sums, np.zeros(1, np.int32)) == 2


@gluon.jit
def refills(source, out, rounds):
    buffer = gl.allocate_shared_memory(gl.int32, [256], source.layout)
    barrier = mbarrier.allocate_mbarrier()
    mbarrier.init(barrier, 1)
    total = gl.zeros([256], gl.int32, NARROW)
    for turn in range(rounds):
        mbarrier.expect(barrier, 1024)
        tma.async_load(source, [turn * 256], barrier, buffer)
        mbarrier.wait(barrier, turn)
        total += buffer.load(NARROW)
    gl.store(out + gl.arange(0, 256, NARROW), total)


def test_a_refill_is_fenced_against_the_partitions_own_reads():
    data, out = np.arange(768, dtype=np.int32), np.zeros(256, np.int32)
    source = TensorDescriptor.from_tensor(data, [256], gl.NVMMASharedLayout(0, 32, 1))
    assert "fence.proxy.async" in refills[(1,)](source, out, 3, target="sm_90a").asm["ptx"]
    np.testing.assert_array_equal(out, data.reshape(3, 256).sum(0))
