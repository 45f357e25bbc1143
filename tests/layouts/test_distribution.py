"""Registers, launch checks and the questions about one register layout, against listing every thread."""

import itertools
import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gluonlite.layouts import (
    BlockedLayout,
    DistributedLinearLayout,
    GlobalAccess,
    Holder,
    LayoutError,
    NVMMADistributedLayout,
    bank_conflicts,
    best_shared_layout,
    check_distributed,
    conversion_cost,
    describe_difference,
    gf2,
    global_access,
    holders,
    registers,
    replication,
    same_distribution,
    strategies,
    to_linear_layout,
)
from tests.layouts.models import contents

WGMMA = NVMMADistributedLayout([3, 0], [4, 1], [16, 176, 16])
BLOCKED = BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])


@given(st.data(), st.tuples(st.integers(1, 24), st.integers(1, 48)))
def test_any_extent_is_held_exactly_or_refused_with_legal_ones(data, shape):
    layout = data.draw(strategies.distributed_layouts([8, 8], 1))
    linear = layout.to_linear(shape)
    inside = {linear.flatten(index) for index in itertools.product(*map(range, shape))}
    starts, keys = gf2.span(linear.columns("lane")), gf2.span(linear.columns("register"))
    if all(len({key ^ start in inside for start in starts}) == 1 for key in keys):
        assert {key ^ start for key in registers(layout, shape) for start in starts} == inside
        return
    with pytest.raises(LayoutError, match="cuts through lanes") as refusal:
        registers(layout, shape)
    dim = int(re.search(r"dimension (\d)", refusal.value.summary)[1])
    for extent in re.match(r"use (\d+) or (\d+)", refusal.value.fix).groups():
        assert registers(layout, [int(extent) if d == dim else 1 for d in range(2)])


def test_176_columns_of_an_accumulator():
    assert len(registers(WGMMA, [64, 176])) == 88
    with pytest.raises(LayoutError, match=r"extent 180 of dimension 1 cuts through lanes(.|\n)*use 176 or 184"):
        registers(WGMMA, [64, 180])


@pytest.mark.parametrize(
    ("shape", "launch", "message"),
    [
        ([16, 32], (32, 8, 1), "has 4 warps, but this code runs on 8(.|\n)*num_warps=4"),
        ([16, 32], (64, 4, 1), "has 32 lanes in a warp, but the target has 64"),
        ([16, 32], (32, 4, 2), "spans 1 blocks, but a cluster has 2"),
        ([16], (32, 4, 1), "rank 2 cannot hold a tile of rank 1(.|\n)*SliceLayout"),
        ([1 << 20, 1 << 20], (32, 4, 1), "too large for registers"),
    ],
)
def test_a_layout_must_fit_its_launch(shape, launch, message):
    with pytest.raises(LayoutError, match=message):
        check_distributed(BLOCKED, shape, **dict(zip(("warp_size", "num_warps", "num_ctas"), launch)))


@given(st.data())
def test_same_distribution_means_the_same_contents(data):
    shape, a, b = data.draw(strategies.layout_pairs(data.draw(strategies.shapes(max_elements=256)), 2))
    same = contents(a, shape) == contents(b, shape)
    assert same_distribution(a, b, shape) == same == ("same place" in describe_difference(a, b, shape))
    assert same_distribution(a, to_linear_layout(a, shape), shape)


def test_layouts_that_differ_only_in_their_copies():
    lanes = [[1], [2], [4], [8], [16]]
    a, b = (DistributedLinearLayout(held, lanes, [], [], [32]) for held in ([], [[16]]))
    assert "element [16] is in lane 16" in describe_difference(a, b, [32])


@given(st.data(), st.sampled_from([32, 64]))
def test_holders_and_replication(data, lanes):
    shape = data.draw(strategies.shapes(max_elements=512))
    layout = data.draw(strategies.distributed_layouts(shape, 2, lanes))
    linear = layout.to_linear(shape)
    element = linear.unflatten(data.draw(st.integers(0, math.prod(shape) - 1)))
    expected = {}
    for position in linear.positions():
        if linear.apply(**position) == element:
            expected.setdefault((position["warp"], position["lane"]), Holder(**position))
    assert holders(layout, shape, element) == list(expected.values())
    assert replication(layout, shape) == len(expected)


@pytest.mark.parametrize(
    ("layout", "size", "strides", "expected"),
    [
        (BLOCKED, 4, None, GlobalAccess(16, 8, 16, 16)),
        (BLOCKED, 1, None, GlobalAccess(4, 8, 4, 4)),
        (BLOCKED, 8, None, GlobalAccess(16, 16, 32, 16)),
        (BLOCKED, 4, [66, 1], GlobalAccess(8, 16, 18, 8)),
        (BLOCKED, 4, [1, 64], GlobalAccess(4, 32, 8, 4)),
        (BLOCKED, 4, [0, 1], GlobalAccess(16, 8, 4, 4)),
        (WGMMA, 2, None, GlobalAccess(4, 16, 8, 4)),
    ],
)
def test_global_access(layout, size, strides, expected):
    assert global_access(layout, [64, 64], size, strides) == expected


def test_queries_work_on_tiles_too_large_to_list():
    shape, columns = [1 << 24, 1 << 24], BlockedLayout([4, 1], [8, 4], [1, 4], [0, 1])
    assert replication(BLOCKED, shape) == len(holders(BLOCKED, shape, [4095, 4095])) == 1
    assert global_access(BLOCKED, shape, 4).instructions == 1 << 39
    assert conversion_cost(BLOCKED, columns, shape, 4).scratch_bytes == 16384
    assert bank_conflicts(columns, best_shared_layout(BLOCKED, columns, shape, 4), shape, 4) == 0
