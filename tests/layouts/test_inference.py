"""After a shape operation every thread holds what NumPy says it should, with nothing moved."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gluonlite.layouts import (
    AutoLayout,
    BlockedLayout,
    LayoutError,
    NVMMADistributedLayout,
    NVMMASharedLayout,
    PaddedSharedLayout,
    SliceLayout,
    broadcast_layout,
    expand_dims_layout,
    join_layout,
    permute_layout,
    placement,
    reduce_layout,
    reshape_layout,
    same_distribution,
    scan_layout,
    split_layout,
    strategies,
    to_linear_layout,
)
from tests.layouts.models import contents, shapes_of

LANES = st.sampled_from([32, 64])
WGMMA = NVMMADistributedLayout([3, 0], [4, 1], [16, 176, 16])


def drawn(data, lanes, min_rank=1):
    shape = data.draw(strategies.shapes(min_rank, max_elements=512))
    return data.draw(strategies.distributed_layouts(shape, 2, lanes)), np.arange(math.prod(shape)).reshape(shape)


def values(layout, array):
    """For each thread, the set of values that it holds."""
    linear = layout.to_linear(array.shape)
    return [{array[linear.unflatten(number)] for number in held.values()} for held in contents(layout, array.shape)]


def addresses(layout, array):
    tile, linear = placement(layout, array.shape, 2), layout.to_linear(array.shape)
    return {value: tile.byte_of(tile.offset(linear.flatten(index))) for index, value in np.ndenumerate(array)}


@given(st.data(), LANES)
def test_reshape_and_permute(data, lanes):
    layout, x = drawn(data, lanes)
    shape, order = data.draw(shapes_of(x.size)), data.draw(st.permutations(range(x.ndim)))
    assert values(reshape_layout(layout, x.shape, shape), x.reshape(shape)) == values(layout, x)
    assert values(permute_layout(layout, x.shape, order), x.transpose(order)) == values(layout, x)


@given(st.data())
def test_shared_reshape_and_permute(data):
    _, x = drawn(data, 32)
    layout = data.draw(strategies.shared_layouts(x.shape, 2))
    shape, order = data.draw(shapes_of(x.size)), data.draw(st.permutations(range(x.ndim)))
    assert addresses(reshape_layout(layout, x.shape, shape), x.reshape(shape)) == addresses(layout, x)
    assert addresses(permute_layout(layout, x.shape, order), x.transpose(order)) == addresses(layout, x)


@given(st.data(), LANES)
def test_join_then_split(data, lanes):
    layout, x = drawn(data, lanes)
    joined, pairs = join_layout(layout, x.shape), np.stack([x, ~x], -1)
    assert values(joined, pairs) == [held | {~value for value in held} for held in values(layout, x)]
    assert same_distribution(split_layout(joined, pairs.shape), layout, x.shape)


@given(st.data(), LANES)
def test_reduce_then_expand_then_broadcast(data, lanes):
    layout, x = drawn(data, lanes)
    axis = data.draw(st.integers(0, x.ndim - 1))
    kept = x.min(axis, keepdims=True)
    reduced = reduce_layout(layout, x.shape, axis)
    expanded = expand_dims_layout(reduced, kept.squeeze(axis).shape, axis)
    assert broadcast_layout(expanded, kept.shape, x.shape) == scan_layout(layout, x.shape, axis) == layout
    expected = values(layout, np.broadcast_to(kept, x.shape))
    assert values(reduced, kept.squeeze(axis)) == values(expanded, kept) == expected


def test_a_true_extent_survives_reshape_and_permute():
    x = np.arange(64 * 176).reshape(64, 176)
    assert values(reshape_layout(WGMMA, x.shape, [64, 88, 2]), x.reshape(64, 88, 2)) == values(WGMMA, x)
    tile, y = NVMMASharedLayout(128, 16), np.arange(176 * 128).reshape(176, 128)
    assert permute_layout(tile, y.shape, [1, 0]) == NVMMASharedLayout(128, 16, transposed=True)
    assert addresses(permute_layout(tile, y.shape, [1, 0]), y.T) == addresses(tile, y)
    assert addresses(reshape_layout(tile, y.shape, [11, 16, 128]), y.reshape(11, 16, 128)) == addresses(tile, y)


def test_auto_stays_auto():
    auto = AutoLayout()
    results = [reshape_layout(auto, [4], [2, 2]), permute_layout(auto, [2, 4], [1, 0]), join_layout(auto, [4])]
    results += [split_layout(auto, [4, 2]), reduce_layout(auto, [4, 2], 0), expand_dims_layout(auto, [4], 1)]
    assert set(results) == {auto}


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: reshape_layout(WGMMA, [64, 176], [64, 2, 88]), r"split 176 as \[88, 2\]"),
        (lambda: reshape_layout(WGMMA, [64, 64], [64]), "4096 and 64 elements"),
        (lambda: permute_layout(WGMMA, [64, 64], [0, 0]), "`order` must be a permutation"),
        (lambda: expand_dims_layout(SliceLayout(0, WGMMA), [64], 1), "dimension 1(.|\n)*SliceLayout of dimension 0"),
        (lambda: reduce_layout(WGMMA, [64, 64], 2), "`axis` must be an integer from -2 to 1"),
        (lambda: broadcast_layout(WGMMA, [64, 2], [64, 4]), "only extents of 1"),
        (lambda: split_layout(WGMMA, [64, 4]), "a last dimension of 2"),
        (lambda: split_layout(BlockedLayout([1], [32], [1], [0]), [2]), "both elements of each pair in one thread"),
        (lambda: to_linear_layout(PaddedSharedLayout([[2, 1]], [[1]], [], [2]), [2]), "without padding"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises(LayoutError, match=message):
        misuse()
