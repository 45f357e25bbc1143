"""Where shared elements lie, and which lanes collide there, against listing every address."""

import itertools
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gluonlite.layouts import (
    BlockedLayout,
    LayoutError,
    MBarrierLayout,
    NVMMASharedLayout,
    PaddedSharedLayout,
    SharedLinearLayout,
    SwizzledSharedLayout,
    bank_conflicts,
    bank_report,
    best_shared_layout,
    gf2,
    placement,
    plan_shared_access,
    registers,
    strategies,
)
from tests.layouts.models import extra_turns

SIZES = st.sampled_from([4, 2, 1, 8])
VENDORS = st.sampled_from([("nvidia", 32), ("cdna3", 64), ("cdna4", 64)])


def byte_map(layout, shape, size):
    tile, linear = placement(layout, shape, size), layout.to_linear(shape)
    return {index: tile.byte_of(tile.offset(linear.flatten(index))) for index in itertools.product(*map(range, shape))}


@given(st.data(), SIZES)
def test_elements_never_overlap_or_leave_the_tile(data, size):
    whole = data.draw(strategies.shapes(max_elements=1024))
    layout = data.draw(strategies.shared_layouts(whole, size))
    shape = [extent - data.draw(st.integers(0, (extent - 1) // 2)) for extent in whole]
    found = set(byte_map(layout, shape, size).values())
    assert len(found) == math.prod(shape) and not any(byte % size for byte in found)
    assert max(found) + size <= placement(layout, shape, size).size_bytes <= placement(layout, whole, size).size_bytes


@pytest.mark.parametrize(("rows", "panels"), [(8, 1), (176, 2), (24, 3), (352, 2)])
@pytest.mark.parametrize("width", [32, 64, 128])
def test_nvmma_panels_are_packed_and_swizzled_by_address(rows, panels, width):
    columns = width // 2
    for (row, column), byte in byte_map(NVMMASharedLayout(width, 16), [rows, panels * columns], 2).items():
        plain = (column // columns * rows + row) * width + column % columns * 2
        assert byte == plain ^ (plain >> 7) % (width // 16) << 4
    tile = placement(NVMMASharedLayout(width, 16), [rows, panels * columns], 2)
    assert (tile.size_bytes, tile.alignment) == (rows * panels * width, 8 * width)


def test_an_unswizzled_tile_is_dense():
    assert list(byte_map(NVMMASharedLayout(0, 16), [5, 24], 2).values()) == list(range(0, 240, 2))


def test_each_block_has_its_share():
    tile = placement(NVMMASharedLayout(128, 16, cga_layout=[[1, 0], [0, 0]]), [128, 64], 2)
    assert (tile.size_bytes, tile.block_columns, tile.offset(64 * 64)) == (8192, (64 * 64, 0), 0)


@pytest.mark.parametrize(
    ("layout", "shape", "message"),
    [
        (NVMMASharedLayout(128, 16), [64, 32], "needs 8 rows of 64 elements(.|\n)*get_default_for"),
        (MBarrierLayout(), [64, 64], "rank 1 cannot hold a tile of rank 2"),
        (SharedLinearLayout([[1], [2]]), [8], r"is for shape \[4\], not \[8\]"),
        (SwizzledSharedLayout(1, 1, 1, [0], [[1]]), [24], "cuts through blocks"),
        (BlockedLayout([1], [32], [1], [0]), [32], "must be a shared layout"),
    ],
)
def test_a_shared_layout_must_fit(layout, shape, message):
    with pytest.raises(LayoutError, match=message):
        placement(layout, shape, 2)


def counted(layout, shared, shape, size, banks, store):
    """The worst conflict among all the instructions of all warps, and their width."""
    linear, tile = layout.to_linear(shape), placement(shared, shape, size)
    access = plan_shared_access(linear, registers(layout, shape), tile.columns, size, max_bytes=tile.vector_bytes)
    starts, lanes, width = gf2.combinations(access.thread_offsets), linear.size("lane"), len(access.steps[0][1]) * size
    warps = [starts[first : first + lanes] for first in range(0, len(starts), lanes)]
    issued = ([tile.byte_of(offset ^ start) for start in warp] for offset, _ in access.steps for warp in warps)
    return max(extra_turns(dict(enumerate(addresses)), width, banks, store) for addresses in issued), width


@given(st.data(), SIZES, VENDORS, st.booleans())
def test_conflicts_are_the_worst_of_any_instruction(data, size, vendor, store):
    (banks, lanes), shape = vendor, data.draw(strategies.shapes(2, 2))
    layout = data.draw(strategies.distributed_layouts(shape, 2, lanes))
    shared = data.draw(strategies.shared_layouts(shape, size))
    report = bank_report(layout, shared, shape, size, banks=banks, store=store)
    assert (report.conflicts, report.vector_bytes) == counted(layout, shared, shape, size, banks, store)
    assert bool(report.collisions) == bool(report.conflicts)
    for bank, colliding, addresses in report.collisions:
        assert set(colliding) <= set(report.phase) and {address // 4 % 32 for address in addresses} == {bank % 32}


@pytest.mark.parametrize(("padding", "conflicts"), [(1, 0), (2, 1), (32, 31)])
def test_padding_a_column_read(padding, conflicts):
    shared = PaddedSharedLayout.with_identity_for([[32, padding]], [32, 32], [1, 0])
    column = BlockedLayout([1, 1], [32, 1], [1, 4], [0, 1])
    assert bank_conflicts(column, shared, [32, 32], 4) == conflicts


@given(st.data(), SIZES, VENDORS)
def test_the_best_layout_has_no_conflicts(data, size, vendor):
    banks, lanes = vendor
    shape, writer, reader = data.draw(strategies.layout_pairs(warps=2, lanes=lanes))
    shared = best_shared_layout(writer, reader, shape, size, banks=banks)
    assert counted(writer, shared, shape, size, banks, True)[0] == 0
    assert counted(reader, shared, shape, size, banks, False)[0] == 0


def test_the_best_layout_keeps_vectors_that_both_sides_have():
    writer = BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0], [[1, 0]])
    reader = BlockedLayout([1, 8], [32, 1], [1, 4], [0, 1], [[1, 0]])
    shared = best_shared_layout(writer, reader, [128, 64], 2)
    assert [counted(side, shared, [128, 64], 2, "nvidia", False) for side in (writer, reader)] == [(0, 16)] * 2
    assert shared.block_bases == [[64, 0]]
