"""Every plan moves the right elements, without bank conflicts and within its scratch."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gluonlite.layouts import (
    BlockedLayout,
    DistributedLinearLayout,
    DotOperandLayout,
    LayoutError,
    NVMMADistributedLayout,
    conversion_cost,
    plan_conversion,
    strategies,
    to_linear_layout,
)
from tests.layouts.models import Run, stays_within

SIZES = st.sampled_from([4, 2, 1, 8])
WGMMA = NVMMADistributedLayout([3, 0], [4, 1], [16, 128, 16])
ROWS = BlockedLayout([1, 8], [2, 16], [4, 1], [1, 0])
COLUMNS = BlockedLayout([8, 1], [16, 2], [1, 4], [0, 1])


def planned(src, dst, shape, size, banks="nvidia", matrix=False, **options):
    plan = plan_conversion(src, dst, shape, size, banks=banks, matrix_load=matrix, matrix_store=matrix, **options)
    assert Run(plan, src, dst, shape, size, banks).conflicts == plan.cost.bank_conflicts == 0
    return plan


@pytest.mark.parametrize(("banks", "lanes"), [("nvidia", 32), ("cdna3", 64), ("cdna4", 64)])
@given(data=st.data(), size=SIZES, matrix=st.booleans(), scratch=st.sampled_from([16384, 2048, 1]))
def test_any_pair(banks, lanes, data, size, matrix, scratch):
    warps = data.draw(st.sampled_from([1, 2, 4, 8]))
    shape, src, dst = data.draw(strategies.layout_pairs(warps=warps, lanes=lanes))
    plan = planned(src, dst, shape, size, banks, matrix, max_scratch_bytes=scratch)
    assert plan.scratch_bytes <= max(scratch, warps * lanes * size)
    assert plan.block_barrier != stays_within(src, dst, shape, lanes)
    assert (plan.kind in ("nothing", "registers")) == stays_within(src, dst, shape, 1)
    if plan.exchange:
        assert plan.cost.shuffles == len(plan.exchange.shuffles) * (2 if size == 8 else 1)


@given(data=st.data(), size=SIZES, matrix=st.booleans(), odd=st.sampled_from([3, 5, 11]), dim=st.integers(0, 1))
def test_extents_that_are_not_powers_of_two(data, size, matrix, odd, dim):
    shape = list(data.draw(strategies.shapes(2, 2, 512)))
    _, *pair = data.draw(strategies.layout_pairs(shape, warps=2))
    src, dst = (to_linear_layout(layout, shape) for layout in pair)
    shape[dim] *= odd
    planned(src, dst, shape, size, matrix=matrix, max_scratch_bytes=2048)


@given(data=st.data(), size=SIZES)
def test_clusters_convert_within_each_block_or_are_refused(data, size):
    shape = data.draw(strategies.shapes(max_elements=1024))

    def clustered(layout):
        bases = layout.to_linear(shape).bases
        return DistributedLinearLayout(bases["register"], bases["lane"], bases["warp"][:1], bases["warp"][1:], shape)

    src, dst = map(clustered, data.draw(strategies.layout_pairs(shape, warps=4))[1:])
    if stays_within(src, dst, shape, 64):
        planned(src, dst, shape, size, matrix=True)
    else:
        assert conversion_cost(src, dst, shape, size).kind == "cluster"
        with pytest.raises(LayoutError, match="between the blocks of a cluster"):
            plan_conversion(src, dst, shape, size)


@pytest.mark.parametrize("columns", [128, 176])
def test_a_wgmma_accumulator_is_already_an_operand(columns):
    accumulator = NVMMADistributedLayout([3, 0], [4, 1], [16, columns, 16])
    assert planned(accumulator, DotOperandLayout(0, accumulator, 2), [64, columns], 2).kind == "nothing"


def test_an_fp8_operand_takes_packed_shuffles():
    plan = planned(WGMMA, DotOperandLayout(0, WGMMA, 4), [64, 128], 1)
    assert plan.kind == "shuffles" and plan.cost.shuffles == 16


def test_an_epilogue_uses_stmatrix_and_full_vectors():
    cost = planned(WGMMA, ROWS, [64, 128], 2, matrix=True).cost
    assert (cost.store_instruction, cost.load_instruction) == ("stmatrix.x4", "16-byte")


def test_a_transpose_of_halves_takes_full_wavefronts_with_matrices():
    cost = planned(ROWS, COLUMNS, [128, 128], 2, matrix=True).cost
    assert cost.wavefronts == 2 * (128 * 128 * 2 // 4 // 128)


def test_a_large_transpose_goes_in_rounds():
    rows, columns = BlockedLayout([1, 1], [1, 32], [1, 8], [1, 0]), BlockedLayout([1, 1], [32, 1], [8, 1], [0, 1])
    plan = planned(rows, columns, [128, 256], 4)
    assert (plan.scratch_bytes, len(plan.rounds)) == (16384, 8)


def test_lanes_that_all_want_one_lanes_registers():
    src = DistributedLinearLayout([[32], [64]], [[1], [2], [4], [8], [16]], [[0], [0]], [], [128])
    dst = DistributedLinearLayout([], [[32], [64], [1], [2], [4]], [[8], [16]], [], [128])
    assert planned(src, dst, [128], 4).cost.shuffles == 4


def test_wide_loads_by_pairs_of_lanes_stay_conflict_free_when_phases_merge():
    src = BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])
    lanes = [[0, 0], [1, 0], [2, 0], [4, 0], [8, 0]]
    dst = DistributedLinearLayout([[0, 1], [0, 2], [0, 4]], lanes, [[0, 8], [0, 16]], [], [16, 32])
    assert planned(src, dst, [16, 32], 4).cost.load_instruction == "16-byte"


def test_different_thread_counts_are_refused():
    with pytest.raises(LayoutError, match="number of warps is 4 for the first but 1"):
        plan_conversion(ROWS, BlockedLayout([1, 1], [1, 32], [1, 1], [1, 0]), [64, 64], 4)
