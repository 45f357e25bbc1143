"""Kinds of fault that people report against other kernel languages, each with its right outcome."""

import re
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import layouts, simulator
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.hopper import mbarrier, named_barrier, tma
from gluonlite.nvidia.hopper import TensorDescriptor
from tests.simulator.variants import variant
from tests.support import integers, offsets, reported

REFUSED = gluon.CompilationError
ROWS = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])
LINE = gl.BlockedLayout([1], [32], [4], [0])
PLAIN = gl.SwizzledSharedLayout(1, 1, 1, [0])
TILE = gl.NVMMASharedLayout(128, 32)
FENCE = "        hopper.fence_async_shared()\n"


@pytest.mark.parametrize("seed", range(4))
def test_a_refill_waits_for_the_mmas_of_every_warpgroup(seed):
    with simulator.configure(seed=seed):
        np.testing.assert_array_equal(*variant("tma_mma").run(rows=128))


def test_a_register_operand_rewritten_in_flight_is_named():
    operand = "a_part = left.load(gl.DotOperandLayout(0, layout, 2))\n        total = hopper.warpgroup_mma(a_part,"
    with reported(REFUSED, "a_part = ", "`a_part`", "may still read"):
        variant("tma_mma", "total = hopper.warpgroup_mma(left,", operand, "mma_wait(0,", "mma_wait(1,").run()


def test_a_loop_carried_register_operand_rewritten_in_flight_is_reported():
    @gluon.jit
    def kernel(out, pending: gl.constexpr):
        layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 16, 16])
        ones = gl.full([16, 16], 1, gl.float16, ROWS)
        b = gl.allocate_shared_memory(gl.float16, [16, 16], gl.NVMMASharedLayout(32, 16), ones)
        hopper.fence_async_shared()
        a, total = (
            gl.zeros([64, 16], gl.float16, gl.DotOperandLayout(0, layout, 2)),
            gl.zeros([64, 16], gl.float32, layout),
        )
        for _ in range(4):
            total = hopper.warpgroup_mma_wait(pending, [hopper.warpgroup_mma(a, b, total, is_async=True)])
            a += 1
        gl.store(out + offsets([64, 16], layout), hopper.warpgroup_mma_wait(0, [total]))

    kernel[(1,)](out := np.zeros((64, 16), np.float32), 0)
    assert (out == 16 * 6).all()
    with pytest.raises(gluon.Error, match=r"(?s)(A operand|`a`).*fix:"):
        kernel[(1,)](out, 1)


def test_a_fence_inside_a_loop_counts_only_if_the_loop_runs():
    @gluon.jit
    def kernel(out, iterations):
        buffer = gl.allocate_shared_memory(gl.float32, [32, 32], TILE, gl.zeros([32, 32], gl.float32, ROWS))
        for _ in range(iterations):
            hopper.fence_async_shared()
        tma.async_store(out, [0, 0], buffer)
        tma.store_wait(0)

    out = np.ones((32, 32), np.float32)
    with reported("missing-fence", "tma.async_store", "gl.zeros"):
        kernel[(1,)](TensorDescriptor.from_tensor(out, [32, 32], TILE), 0)
    kernel[(1,)](TensorDescriptor.from_tensor(out, [32, 32], TILE), 1)
    assert not out.any()


def test_a_refill_that_may_overtake_a_read_needs_a_fence():
    with reported("missing-fence", "tma.async_load", ".load(layout)", "`ring`"):
        variant("specialised", FENCE, "").run()


def test_a_late_fence_is_told_where_it_belongs():
    store = "        tma.async_store(target, [tile * 64, column], buffer)\n"
    with reported("missing-fence", "tma.async_store") as caught:
        variant("tma_copy", FENCE + store, store + FENCE).run()
    line = caught.value.location.line
    assert f"after line {line - 1} and before line {line}" in caught.value.fix


def test_a_global_tile_reloaded_in_another_layout_needs_a_barrier():
    @gluon.jit
    def kernel(scratch, out, meet: gl.constexpr):
        by_rows = offsets([32, 32], gl.BlockedLayout([1, 1], [1, 32], [8, 1], [1, 0]))
        by_columns = offsets([32, 32], gl.BlockedLayout([1, 1], [32, 1], [1, 8], [0, 1]))
        gl.store(scratch + by_rows, by_rows)
        if meet:
            gl.barrier()
        gl.store(out + by_columns, gl.load(scratch + by_columns))

    scratch, out = np.zeros((2, 32, 32), np.int32)
    with reported("race", "gl.load(scratch", "gl.store(scratch", "`scratch[1, 0]`", "gl.barrier()"):
        kernel[(1,)](scratch, out, False, num_warps=8)
    kernel[(1,)](scratch, out, True, num_warps=8)
    np.testing.assert_array_equal(out.ravel(), np.arange(1024))


def test_a_tail_that_skips_an_arrival_hangs_at_a_ragged_length():
    expect = "mbarrier.expect(full.index(stage), x.block_type.nbytes"
    load = "full.index(stage), ring.index(stage)"
    whole = ", pred=step * 32 + 32 <= length"
    sample = variant("specialised", expect, expect + whole, load, load + whole)
    np.testing.assert_array_equal(*sample.run(256))
    with reported("deadlock", "mbarrier.wait(full", "`full[1]`", "in phase 3", "0 of 1 arrivals", "`consume`"):
        sample.run(250)


def test_a_named_barrier_arrived_at_twice_is_reported():
    @gluon.jit
    def lead(work, tiles):
        for tile in range(tiles):
            named_barrier.arrive("turn", 8)
            if gl.load(work + tile) > 0:
                named_barrier.sync("done", 8)

    @gluon.jit
    def follow(work, tiles):
        for tile in range(tiles):
            named_barrier.sync("turn", 8)
            if gl.load(work + tile) > 0:
                named_barrier.arrive("done", 8)

    @gluon.jit
    def kernel(work, tiles):
        gl.warp_specialize([(lead, (work, tiles)), (follow, (work, tiles))], [4], [40])

    kernel[(1,)](np.array([1, 1, 1], np.int32), 3)
    for seed in (None, 0, 1):
        with simulator.configure(seed=seed), reported("barrier-misuse", 'named_barrier.arrive("turn"'):
            kernel[(1,)](np.array([1, 0, 1], np.int32), 3)


def test_three_roles_whose_registers_cannot_fit_show_the_sum():
    with reported(gluon.OutOfResources, "warp_specialize", "248 + 240 + 24 = 512"):
        variant("specialised", "[80, 40]", "[248, 240]").run()


@gluon.jit
def fill_across_cluster(out, bases: gl.constexpr):
    at = offsets([32, 32], gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0], bases))
    gl.store(out + at, at)


@given(st.lists(st.lists(st.integers(-1, 4), max_size=3), max_size=3), st.sampled_from([1, 2, 4]))
def test_any_cluster_bases_work_or_raise_an_error(bases, num_ctas):
    out = np.zeros(1024, np.int32)
    try:
        fill_across_cluster[(1,)](out, bases, num_ctas=num_ctas, target="sm_90a")
    except REFUSED as error:
        assert error.location.file == __file__
    else:
        np.testing.assert_array_equal(out, np.arange(1024))


@pytest.mark.parametrize(("numbers", "field"), [("0, 1, 8", "vec"), ("4, 0, 8", "per_phase"), ("4, 1, 0", "max_phase")])
def test_a_zero_swizzle_parameter_is_named(numbers, field):
    with reported(REFUSED, "SwizzledSharedLayout", f"`{field}`"):
        variant("elementwise", "4, 1, 8", numbers).run()


def test_a_shared_layout_of_the_wrong_rank_is_refused_with_both_ranks():
    with reported(REFUSED, "allocate_shared_memory", "rank 1", "rank 2"):
        variant("tma_copy", "source.layout)", "mbarrier.MBarrierLayout())").run()


def test_a_permuted_swizzled_buffer_loads_the_transpose():
    @gluon.jit
    def kernel(x, out):
        tile = gl.load(x + offsets([32, 64], ROWS))
        buffer = gl.allocate_shared_memory(gl.float32, [32, 64], gl.SwizzledSharedLayout(4, 2, 4, [1, 0]), tile)
        turned = buffer.permute((1, 0))
        gl.static_assert(turned.layout == gl.SwizzledSharedLayout(4, 2, 4, [0, 1]))
        gl.store(out + offsets([64, 32], ROWS), turned.load(ROWS))

    x, out = np.arange(2048, dtype=np.float32).reshape(32, 64), np.zeros((64, 32), np.float32)
    kernel[(1,)](x, out)
    np.testing.assert_array_equal(out, x.T)


def test_a_misaligned_tma_offset_gives_the_16_byte_rule():
    with reported(REFUSED, "tma.async_store", "16 bytes"):
        variant("tma_copy", "64, column]", "64, 3]").run()
    with reported("misaligned", "tma.async_store", "16 bytes", "multiple of 4"):
        variant("tma_copy").run(column=3)


def test_tiny_ring_stages_are_padded_for_tma():
    @gluon.jit
    def kernel(x, out):
        ring = gl.allocate_shared_memory(gl.float32, [3, 4], x.layout)
        ready = mbarrier.allocate_mbarrier()
        mbarrier.init(ready, 1)
        mbarrier.expect(ready, 16)
        tma.async_load(x, [4], ready, ring.index(1))
        mbarrier.wait(ready, 0)
        gl.store(out + gl.arange(0, 4, LINE), ring.index(1).load(LINE))

    x, out = np.arange(8, dtype=np.float32), np.zeros(4, np.float32)
    kernel[(1,)](TensorDescriptor.from_tensor(x, [4], gl.NVMMASharedLayout(0, 32, rank=1)), out)
    np.testing.assert_array_equal(out, x[4:])


def test_a_sum_across_warps_has_the_same_bits_in_every_schedule():
    @gluon.jit
    def kernel(x, out):
        gl.store(out, gl.sum(gl.load(x + gl.arange(0, 1024, gl.BlockedLayout([2], [32], [8], [0]))), 0))

    random = np.random.default_rng(0)
    x, sums = (random.standard_normal(1024) * 10 ** random.uniform(-4, 4, 1024)).astype(np.float32), set()
    for seed in range(10):
        with simulator.configure(seed=seed):
            kernel[(1,)](x, out := np.zeros(1, np.float32), num_warps=8)
        sums.add(out.item())
    assert len(sums) == 1 and sums.pop() == pytest.approx(x.sum(dtype=np.float64), rel=1e-4)


def test_a_huge_block_is_refused_or_warned_about_at_once():
    @gluon.jit
    def kernel(x):
        at = offsets([4, 65536], ROWS)
        gl.store(x + at, gl.load(x + at) + 1)

    with warnings.catch_warnings(action="error"), pytest.raises((REFUSED, gluon.PerformanceWarning), match="thread"):
        kernel.warmup(gl.float32, grid=(1,))


@gluon.jit
def product(a, b, c, M: gl.constexpr, N: gl.constexpr, then: gl.constexpr = None):
    loading: gl.constexpr = gl.BlockedLayout([1, 8], [8, 4], [gl.num_warps(), 1], [1, 0])
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], [16, N, 16])
    narrow: gl.constexpr = gl.NVMMASharedLayout(64, 16)
    left = gl.allocate_shared_memory(gl.float16, [M, 32], narrow, gl.load(a + offsets([M, 32], loading)))
    by_columns: gl.constexpr = gl.BlockedLayout([1, 1], [8, 4], [1, gl.num_warps()], [1, 0])
    right = gl.allocate_shared_memory(gl.float16, [N, 32], narrow, gl.load(b + offsets([N, 32], by_columns)))
    hopper.fence_async_shared()
    turned = right.permute((1, 0))
    total = hopper.warpgroup_mma(left, turned, gl.zeros([M, N], c.dtype.element_ty, layout), is_async=True)
    if then == "touch":
        total = hopper.warpgroup_mma_wait(1, [total]) * 2
    if then == "print":
        gl.device_print("between", gl.program_id(0))
    if then == "chain":
        left.store(hopper.warpgroup_mma_wait(0, [total]))
        hopper.fence_async_shared()
    if then is not None:
        total = hopper.warpgroup_mma(left, turned, total, is_async=True)
    gl.store(c + offsets([M, N], layout), hopper.warpgroup_mma_wait(0, [total]))


@pytest.mark.parametrize(("M", "N"), [(128, 176), (256, 160)])
def test_an_accumulator_need_not_be_a_power_of_two_wide(M, N):
    a, b, c = integers(M, 32), integers(N, 32), np.zeros((M, N), np.float32)
    product[(1,)](a, b, c, M, N, num_warps=8)
    np.testing.assert_array_equal(c, a @ b.T)


@pytest.mark.parametrize("then", ["touch", "print"])
def test_serialised_mmas_give_a_warning_in_the_kernel(then):
    with pytest.warns(gluon.PerformanceWarning, match="(?s)mma.*fix:") as caught:
        assert product.warmup(gl.float16, gl.float16, gl.float32, 64, 64, then, grid=(1,)).asm["cubin"]
    assert caught[0].filename == __file__


def test_an_fp16_accumulator_goes_to_shared_memory_as_it_is():
    ptx = product.warmup(gl.float16, gl.float16, gl.float16, 64, 32, "chain", grid=(1,)).asm["ptx"]
    between = ptx[ptx.index("wgmma.wait_group") : ptx.rindex("wgmma.mma_async")]
    assert "stmatrix" in between and not re.search(r"prmt|mov\.b32\s+(\{|%r\d+, \{)", between)


def test_a_bulk_copy_read_before_its_wait_is_reported():
    @gluon.jit
    def kernel(x, out, waits: gl.constexpr):
        buffer, ready = gl.allocate_shared_memory(gl.int32, [128], PLAIN), mbarrier.allocate_mbarrier()
        mbarrier.init(ready, 1)
        mbarrier.expect(ready, 512)
        tma.async_bulk_load(x, ready, buffer)
        mbarrier.wait(ready, 0, pred=waits)
        gl.store(out + gl.arange(0, 128, LINE), buffer.load(LINE))

    x, out = np.arange(128, dtype=np.int32), np.zeros(128, np.int32)
    kernel[(1,)](x, out, True)
    np.testing.assert_array_equal(out, x)
    with reported("race", "buffer.load", "async_bulk_load", "in flight", "mbarrier"):
        kernel[(1,)](x, out, False)


def test_a_layout_that_overhangs_its_tile_works_and_shows_its_replication():
    @gluon.jit
    def kernel(x, out):
        gl.store(out + offsets([8, 16], ROWS), gl.load(x + offsets([8, 16], ROWS)))

    x, out = np.arange(128, dtype=np.int32), np.zeros(128, np.int32)
    kernel[(1,)](x, out)
    np.testing.assert_array_equal(out, x)
    assert layouts.replication(ROWS, [8, 16]) == 4


def test_an_async_copy_from_shared_memory_is_refused_in_the_users_terms():
    with reported(REFUSED, "async_copy.async_load", "pointer"):
        variant("async_copy", "ring.index(0), x + offsets", "ring.index(0), ring.index(1)").run()
