"""Races are found by happens-before: in whichever order the warps and blocks ran, and never in a correct kernel."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import simulator
from gluonlite.language.nvidia.hopper import mbarrier, tma
from gluonlite.nvidia.hopper import TensorDescriptor
from tests.simulator.variants import SAMPLES, variant
from tests.support import reported

LINE = gl.BlockedLayout([1], [32], [4], [0])
PLAIN = gl.SwizzledSharedLayout(1, 1, 1, [0])


@pytest.fixture(params=[None, 0, 1])
def _schedules(request):
    with simulator.configure(seed=request.param):
        yield


pytestmark = pytest.mark.usefixtures("_schedules")


@pytest.mark.parametrize("name", SAMPLES)
def test_correct_kernels_get_no_report(name):
    np.testing.assert_array_equal(*variant(name).run())


@pytest.mark.parametrize(
    ("changes", "line", "phrases"),
    [
        (
            ("tma_copy", "tile & 1)", "tile & 1, pred=tile < 2)"),
            "buffer",
            ["buffer.load(", "tma.async_load(", "load's mbarrier"],
        ),
        (
            ("tma_copy", "store_wait(0)", "store_wait(1)"),
            "tma.async_load",
            ["tma.async_store(", "in flight", "store_wait"],
        ),
        (("tma_mma", "mma_wait(0,", "mma_wait(1,"), "tma.async_load", ["warpgroup_mma(", "`left`", "mma_wait"]),
        (("async_copy", "wait_group(1)", "wait_group(2)"), ".load(reading)", ["async_load(", "wait_group"]),
        (("async_copy", "        async_copy.commit_group()\n", ""), ".load(reading)", ["commit_group"]),
    ],
)
def test_touching_a_buffer_in_flight_is_a_race(changes, line, phrases):
    with reported("race", line, *phrases):
        variant(*changes).run()


@gluon.jit
def write(buffer, ready, signals: gl.constexpr):
    mbarrier.arrive(ready, pred=not signals)
    buffer.store(gl.arange(0, 128, LINE) + 1)
    mbarrier.arrive(ready, pred=signals)


@gluon.jit
def read(buffer, ready, out):
    mbarrier.wait(ready, 0)
    gl.store(out + gl.arange(0, 128, LINE), buffer.load(LINE))


@gluon.jit
def hand_over(out, signals: gl.constexpr):
    buffer = gl.allocate_shared_memory(gl.int32, [128], PLAIN, gl.arange(0, 128, LINE))
    ready = mbarrier.allocate_mbarrier()
    mbarrier.init(ready, 1)
    gl.warp_specialize([(write, (buffer, ready, signals)), (read, (buffer, ready, out))], [4], [40])


def test_partitions_race_if_the_signal_comes_before_the_data():
    hand_over[(1,)](out := np.zeros(128, np.int32), True)
    np.testing.assert_array_equal(out, np.arange(128) + 1)
    with reported("race", "buffer.", "buffer.store(", "buffer.load(", "`read`", "`buffer`", "mbarrier"):
        hand_over[(1,)](out, False)


@gluon.jit
def store_at(out, stride, step):
    offsets = gl.arange(0, 128, LINE)
    gl.store(out + gl.program_id(0) * stride + offsets, offsets * 0 + gl.program_id(0) * step)


def test_blocks_that_store_different_values_to_one_element_race():
    out = np.zeros(256, np.int32)
    store_at[(2,)](out, 128, 1)
    store_at[(2,)](out, 127, 0)
    with reported("race", "gl.store", "`out[127]`", "block 0", "block 1", "atomics"):
        store_at[(2,)](out, 127, 1)


def test_warps_that_store_different_values_in_one_instruction_race():
    @gluon.jit
    def kernel(out):
        offsets = gl.arange(0, 128, LINE)
        gl.store(out + offsets % 96, offsets)

    with reported("race", "gl.store", "`out[0]`", "warp 0", "warp 3"):
        kernel[(1,)](np.zeros(96, np.int32))


@gluon.jit
def double(source, target):
    offsets = gl.program_id(0) * 128 + gl.arange(0, 128, LINE)
    gl.store(target + offsets, gl.load(source + offsets) * 2)


def test_arguments_that_overlap_share_their_history():
    x = np.arange(384, dtype=np.int32)
    double[(3,)](x, x)
    np.testing.assert_array_equal(x, np.arange(384) * 2)
    with reported("race", "gl.store", "block 0", "block 1"):
        double[(2,)](x[:256], x[128:])


def test_a_store_races_with_an_earlier_blocks_read_even_after_its_own():
    @gluon.jit
    def kernel(x, out):
        offsets = gl.arange(0, 128, LINE)
        values = gl.load(x + offsets)
        gl.store(out + gl.program_id(0) * 128 + offsets, values)
        if gl.program_id(0) == 2:
            gl.store(x + offsets, values + 1)

    with reported("race", "x + offsets", "gl.load(x", "gl.store(x"):
        kernel[(3,)](np.zeros(128, np.int32), np.zeros(384, np.int32))


def test_a_scalar_that_steers_every_warp_cannot_be_overwritten_until_all_have_it():
    @gluon.jit
    def kernel(cursor, out, meet: gl.constexpr):
        at = gl.load(cursor)
        if meet:
            gl.barrier()
        gl.store(cursor, at + 128)
        gl.store(out + at + gl.arange(0, 128, LINE), 1)

    cursor, out = np.zeros(1, np.int32), np.zeros(256, np.int32)
    kernel[(1,)](cursor, out, True)
    assert cursor[0] == out.sum() == 128
    with reported("race", "(cursor", "gl.load(cursor)", "gl.store(cursor", "gl.barrier()"):
        kernel[(1,)](cursor, out, False)


@pytest.mark.parametrize("weakened", ['"acquire"', '"release"'])
def test_a_lock_needs_both_its_acquire_and_its_release(weakened):
    with reported("race", "total + offsets", "`total[", "acquiring"):
        variant("lock", weakened, '"relaxed"').run()


def test_atomics_race_when_their_scope_is_too_small_and_with_plain_accesses():
    @gluon.jit
    def kernel(total, out, scope: gl.constexpr, peeks: gl.constexpr):
        offsets = gl.arange(0, 128, LINE)
        gl.atomic_add(total + offsets % 4, offsets, sem="relaxed", scope=scope)
        if peeks:
            gl.store(out + gl.program_id(0), gl.load(total))

    total, out = np.zeros((2, 4), np.int32)
    kernel[(3,)](total, out, "gpu", False)
    np.testing.assert_array_equal(total, np.arange(128).reshape(-1, 4).sum(axis=0) * 3)
    kernel[(1,)](total, out, "cta", False)
    with reported("race", "gl.atomic_add", 'scope="gpu"'):
        kernel[(2,)](total, out, "cta", False)
    with reported("race", "total", "gl.load(total)", "gl.atomic_add("):
        kernel[(2,)](total, out, "gpu", True)


def test_a_load_races_with_the_atomics_of_other_warps_even_after_its_own():
    @gluon.jit
    def kernel(total, out):
        offsets = gl.arange(0, 128, LINE)
        gl.atomic_add(total + offsets % 32, offsets, sem="relaxed")
        gl.store(out + offsets, gl.load(total + offsets, offsets < 32))

    with reported("race", "total + offsets", "gl.load(total", "gl.atomic_add("):
        kernel[(1,)](np.zeros(32, np.int32), np.zeros(128, np.int32))


@pytest.mark.parametrize("sem", ["acq_rel", "release"])
def test_the_last_block_to_count_itself_sees_what_all_the_others_wrote(sem):
    @gluon.jit
    def kernel(parts, counter, out, sem: gl.constexpr):
        offsets = gl.arange(0, 128, LINE)
        gl.store(parts + gl.program_id(0) * 128 + offsets, offsets + gl.program_id(0))
        if gl.atomic_add(counter, 1, sem=sem) == gl.num_programs(0) - 1:
            gl.atomic_add(counter, 0, sem="acquire")
            gl.barrier()
            total = offsets * 0
            for block in range(gl.num_programs(0)):
                total += gl.load(parts + block * 128 + 127 - offsets)
            gl.store(out + offsets, total)

    kernel[(5,)](np.zeros(640, np.int32), np.zeros(1, np.int32), out := np.zeros(128, np.int32), sem)
    np.testing.assert_array_equal(out, np.arange(128)[::-1] * 5 + 10)


def test_a_tile_that_tma_stored_cannot_be_read_back_until_it_is_written():
    @gluon.jit
    def kernel(descriptor, x, out, read_only: gl.constexpr):
        buffer = gl.allocate_shared_memory(gl.int32, [128], descriptor.layout, gl.arange(0, 128, LINE))
        gl.nvidia.hopper.fence_async_shared()
        tma.async_store(descriptor, [0], buffer)
        tma.store_wait(0, read_only)
        gl.barrier()
        gl.store(out, gl.load(x + 5))

    x, out = np.zeros((2, 128), np.int32)
    descriptor = TensorDescriptor.from_tensor(x, [128], gl.NVMMASharedLayout(0, 32, rank=1))
    kernel[(1,)](descriptor, x, out, False)
    assert out[0] == 5
    with reported("race", "gl.load(x", "tma.async_store(", "read_only=False"):
        kernel[(1,)](descriptor, x, out, True)


def test_a_multicast_races_with_the_other_blocks_read_unless_it_hears_from_it():
    @gluon.jit
    def kernel(x, out, hears: gl.constexpr):
        layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0], [[0]])
        buffer = gl.allocate_shared_memory(gl.int32, [128], x.layout)
        full, empty = mbarrier.allocate_mbarrier(), mbarrier.allocate_mbarrier()
        mbarrier.init(full, 1)
        mbarrier.init(empty, 2 if hears else 1)
        total = gl.zeros([128], gl.int32, layout)
        for step in range(3):
            mbarrier.expect(full, 512)
            tma.async_load(x, [step * 128], full, buffer, multicast=True)
            mbarrier.wait(full, step & 1)
            total += buffer.load(layout)
            gl.nvidia.hopper.fence_async_shared()
            mbarrier.arrive(empty, all_ctas=hears)
            mbarrier.wait(empty, step & 1)
        gl.store(out + gl.arange(0, 128, layout), total)

    x, out = np.arange(384, dtype=np.int32), np.zeros(128, np.int32)
    descriptor = TensorDescriptor.from_tensor(x, [128], gl.NVMMASharedLayout(0, 32, rank=1, cga_layout=[[0]]))
    kernel[(1,)](descriptor, out, True, num_ctas=2)
    np.testing.assert_array_equal(out, x.reshape(3, 128).sum(axis=0))
    with pytest.raises(gluon.KernelFault, match=r"(?s)\((race|barrier-misuse)\).*tma.async_load"):
        kernel[(1,)](descriptor, out, False, num_ctas=2)


def test_races_go_unreported_with_the_checks_off():
    with simulator.configure(checks=False):
        np.testing.assert_array_equal(*variant("tma_copy", "store_wait(0)", "store_wait(1)").run())
