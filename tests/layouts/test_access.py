"""Planned loads and stores reach the right offsets with the widest instructions."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gluonlite.layouts import (
    BlockedLayout,
    DotOperandLayout,
    NVMMADistributedLayout,
    NVMMASharedLayout,
    placement,
    plan_shared_access,
    registers,
    strategies,
)
from tests.layouts.models import contents, touched

WGMMA = NVMMADistributedLayout([3, 0], [4, 1], [16, 176, 16])
MMA = NVMMADistributedLayout([2, 0], [2, 2], [16, 8])


def planned(layout, shared, shape, size, *, fixed_bits=0, matrix=True):
    """The plan, once every byte that it moves has been checked."""
    linear, tile, held = layout.to_linear(shape), placement(shared, shape, size), contents(layout, shape)
    keys = registers(layout, shape)
    access = plan_shared_access(
        linear, keys, tile.columns, size, max_bytes=tile.vector_bytes, matrix=matrix, fixed_bits=fixed_bits
    )
    assert sorted(key for _, step in access.steps for key in step) == list(keys)
    for step in access.steps:
        moves, addresses = touched(access, step, len(held), linear.size("lane"), size)
        assert all(offset == tile.offset(held[thread][key]) for thread, key, offset in moves)
        count = len(step[1]) if access.kind == "vector" else 16 // size
        assert not fixed_bits % count
        for address in addresses:
            first = tile.byte_of(address)
            assert first % (count * size) == 0 and tile.byte_of(address + count - 1) == first + (count - 1) * size
    return access


@given(data=st.data(), size=st.sampled_from([2, 4, 1, 8]), fixed_bits=st.sampled_from([0, 0, 1, 4, 48]))
def test_any_layouts(data, size, fixed_bits):
    shape = data.draw(strategies.shapes(max_elements=2048))
    layout = data.draw(strategies.distributed_layouts(shape, 2))
    planned(layout, data.draw(strategies.shared_layouts(shape, size)), shape, size, fixed_bits=fixed_bits)


@given(data=st.data(), size=st.sampled_from([2, 4, 1]), shape=st.sampled_from([(32, 32), (16, 64), (64, 16)]))
def test_matrix_layouts(data, size, shape):
    planned(data.draw(strategies.mma_layouts(2)), data.draw(strategies.shared_layouts(shape, size)), shape, size)


@given(data=st.data(), size=st.sampled_from([2, 4, 1, 8]))
def test_no_wider_vector_exists(data, size):
    shape = data.draw(strategies.shapes(max_elements=1024))
    layout = data.draw(strategies.distributed_layouts(shape, 1, mixed=False))
    shared = data.draw(strategies.shared_layouts(shape, size, padded=False))
    width = len(planned(layout, shared, shape, size, matrix=False).steps[0][1])
    tile = placement(shared, shape, size)
    threads = [{key: tile.offset(element) for key, element in held.items()} for held in contents(layout, shape)]
    by_offset = {offset: key for key, offset in threads[0].items()}
    wider = [by_offset.get(offset) for offset in range(2 * width)]
    if width * size < 16 and None not in wider and max(wider).bit_count() == width.bit_length():
        firsts = [key for key in threads[0] if not key & max(wider)]
        assert any(thread[key] % (2 * width) for thread in threads for key in firsts)


@pytest.mark.parametrize(
    ("layout", "shared", "shape", "size", "kind", "keys"),
    [
        (WGMMA, NVMMASharedLayout(128, 16), [64, 128], 2, "matrix", 8),
        (WGMMA, NVMMASharedLayout(32, 16), [64, 176], 2, "matrix", 8),
        (WGMMA, NVMMASharedLayout(128, 16, transposed=True), [64, 176], 2, "matrix_transposed", 8),
        (WGMMA, NVMMASharedLayout(0, 16), [64, 24], 2, "matrix", 4),
        (WGMMA, NVMMASharedLayout(128, 32), [64, 128], 4, "vector", 2),
        (DotOperandLayout(1, MMA, 2), NVMMASharedLayout(128, 16), [64, 64], 2, "matrix_transposed", 8),
        (DotOperandLayout(0, MMA, 4), NVMMASharedLayout(64, 8), [64, 64], 1, "matrix", 16),
        (DotOperandLayout(0, MMA, 1), NVMMASharedLayout(128, 32), [64, 32], 4, "matrix", 4),
        (BlockedLayout([1, 8], [32, 1], [4, 1], [1, 0]), NVMMASharedLayout(0, 32), [128, 6], 4, "vector", 2),
    ],
)
def test_instruction_choice(layout, shared, shape, size, kind, keys):
    access = planned(layout, shared, shape, size)
    assert (access.kind, len(access.steps[0][1])) == (kind, keys)
