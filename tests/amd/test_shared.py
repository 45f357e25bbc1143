"""Copies straight to LDS, their waits, and transposing reads."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.amd import AMDMFMALayout, cdna4
from gluonlite.language.amd.cdna4 import async_copy
from gluonlite.simulator import profile
from tests.amd.support import TILE, count, only_gfx950, reported
from tests.language.support import check
from tests.support import offsets

PLAIN, SWIZZLED = gl.SwizzledSharedLayout(1, 1, 1, [1, 0]), gl.SwizzledSharedLayout(8, 1, 8, [1, 0])
PAIRS = gl.BlockedLayout([1, 2], [2, 32], [4, 1], [1, 0])


def numbered(shape, dtype=np.int16):
    return np.random.default_rng(0).integers(1, 127, shape).astype(dtype)


@gluon.jit
def staged(x, out, limit, SHAPE: gl.constexpr, layouts: gl.constexpr, BUFFER: gl.constexpr, OTHER: gl.constexpr = None):
    tile, index = gl.allocate_shared_memory(x.dtype.element_ty, SHAPE, layouts[1]), offsets(SHAPE, layouts[0])
    mask = None if limit is None else index < limit
    if BUFFER:
        async_copy.buffer_load_to_shared(tile, x, index, mask, OTHER)
    else:
        async_copy.global_load_to_shared(tile, x + index, mask, OTHER)
    async_copy.commit_group()
    async_copy.wait_group(0)
    gl.store(out + offsets(SHAPE, layouts[-1]), async_copy.load_shared_relaxed(tile, layouts[-1]))


def copy(device, shape, layouts, buffer=True, limit=None, other=None, dtype=np.int16):
    x = numbered(shape, dtype).ravel()
    out = device.put(np.full_like(x, -1))
    kernel = staged[(1,)](device.put(x[:limit]), out, limit, shape, layouts, buffer, other)
    np.testing.assert_array_equal(device.get(out), np.where(np.arange(x.size) < (limit or x.size), x, other or 0))
    return kernel


@pytest.mark.parametrize("buffer", [True, False], ids=["buffer", "global"])
@pytest.mark.parametrize(
    ("shared", "limit", "other"), [(PLAIN, None, None), (SWIZZLED, 1616, None), (SWIZZLED, 1616, 9)], ids=str
)
def test_copies(device, buffer, shared, limit, other):
    wide = device.target == "gfx950"
    kernel = copy(device, (32, 64), (TILE if wide else PAIRS, shared, TILE), buffer, limit, other)
    width = "dwordx4" if wide else "dword"
    assert count(kernel, f"buffer_load_{width} .* lds" if buffer else f"global_load_lds_{width} ") == (1 if wide else 4)
    assert (count(kernel, "ds_bpermute") > 0) == (shared is SWIZZLED)


@only_gfx950
@pytest.mark.parametrize(
    ("shape", "layout", "shared"),
    [
        ((2, 64), TILE, SWIZZLED),
        ((1, 8), TILE, PLAIN),
        ((96, 64), TILE, SWIZZLED),
        ((32, 64), gl.BlockedLayout([1, 8], [8, 8], [4, 1], [0, 1]), PLAIN),
        ((64, 64), TILE, gl.PaddedSharedLayout.with_identity_for([[512, 16]], [64, 64], [1, 0])),
    ],
    ids=["short", "tiny", "uneven", "reordered", "padded"],
)
def test_any_tile_whose_lanes_fill_a_run(device, shape, layout, shared):
    copy(device, shape, (layout, shared, TILE))


@only_gfx950
def test_a_copy_into_a_slice_of_a_swizzled_tile(device):
    @gluon.jit
    def by_halves(x, out):
        tile = gl.allocate_shared_memory(gl.int16, [16, 64], gl.SwizzledSharedLayout(8, 2, 8, [1, 0]))
        for first in gl.static_range(0, 16, 8):
            async_copy.buffer_load_to_shared(tile.slice(first, 8), x + first * 64, offsets((8, 64), TILE))
        async_copy.commit_group()
        async_copy.wait_group(0)
        gl.store(out + offsets((16, 64), TILE), tile.load(TILE))

    out = device.put(np.zeros((16, 64), np.int16))
    by_halves[(1,)](device.put(numbered((16, 64))), out)
    np.testing.assert_array_equal(device.get(out), numbered((16, 64)))


@pytest.mark.parametrize(
    ("device", "layout", "shared", "limit", "message"),
    [
        ("gfx950", TILE, PLAIN, 1001, "(?s)16 or 4 bytes.*runs of only 1"),
        ("gfx942", TILE, PLAIN, None, "(?s)moves 4 bytes.*do not fill one contiguous run"),
        ("gfx950", TILE, gl.SwizzledSharedLayout(1, 1, 8, [1, 0]), None, "does not keep a thread's 8 neighbours"),
        ("gfx950", TILE, gl.PaddedSharedLayout.with_identity_for([[64, 8]], [32, 64], [1, 0]), None, "padding breaks"),
    ],
    indirect=["device"],
)
def test_a_copy_with_no_instruction_gives_the_legal_widths(device, layout, shared, limit, message):
    with reported(message, "buffer_load_to_shared"):
        copy(device, (32, 64), (layout, shared, TILE), limit=limit)


@gluon.jit
def pipelined_sum(x, out, steps, PENDING: gl.constexpr, SKIPS: gl.constexpr):
    """Two tiles ahead, with four instructions to a tile. `SKIPS` makes the copies past the end conditional."""
    ring, index = gl.allocate_shared_memory(gl.int16, [3, 32, 64], PLAIN), offsets((32, 64), PAIRS)
    for step in gl.static_range(2):
        async_copy.buffer_load_to_shared(ring.index(step), x + step * 2048, index)
        async_copy.commit_group()
    total = gl.zeros([32, 64], gl.int16, TILE)
    for step in range(steps):
        if not SKIPS or step + 2 < steps:
            async_copy.buffer_load_to_shared(ring.index((step + 2) % 3), x + (step + 2) * 2048, index, step + 2 < steps)
        async_copy.commit_group()
        async_copy.wait_group(PENDING)
        total += ring.index(step % 3).load(TILE)
    gl.store(out + offsets((32, 64), TILE), total)


@pytest.mark.parametrize(("skips", "allowed"), [(False, 8), (True, 0)])
def test_a_wait_allows_the_instructions_that_surely_follow_its_group(device, skips, allowed):
    x, out = numbered((5, 32, 64)), device.put(np.zeros((32, 64), np.int16))
    kernel = pipelined_sum[(1,)](device.put(x), out, 5, 2, skips)
    np.testing.assert_array_equal(device.get(out), x.sum(0))
    assert set(re.findall(r"vmcnt\((\d+)\)", kernel.asm["amdgcn"])) == {str(allowed)}


def test_a_wait_that_leaves_too_much_pending_is_a_race(device):
    with reported("(?s)races with the async copy.*wait_group", ".load(TILE)", gluon.KernelFault):
        pipelined_sum[(1,)](numbered((5, 32, 64)), np.zeros((32, 64), np.int16), 5, 3, False)


def through(shared, layout):
    return lambda x: gl.allocate_shared_memory(x.dtype, x.shape, shared, x).load(layout)


@pytest.mark.parametrize(("dtype", "size", "width"), [(np.int16, 16, 8), (np.int16, 32, 4), (np.int8, 32, 16)])
def test_an_operand_stored_across_k_is_read_transposed(device, dtype, size, width):
    x, layout = (
        numbered((64, 64), dtype),
        gl.DotOperandLayout(1, AMDMFMALayout(3, [size, size, 8], True, [2, 2]), width),
    )
    with gluon.record_launches() as kernels:
        check(device, through(SWIZZLED, layout), [x], x, TILE)
    transposing = count(kernels[0], f"ds_read_b64_tr_b{8 * x.itemsize}")
    assert transposing == (device.target == "gfx950") * 32 * x.itemsize // 8


def test_transposing_reads_are_right_for_any_layout_that_allows_them():
    """Lanes start along the rows, and the other bits go anywhere."""

    @settings(max_examples=settings().max_examples // 4)
    @given(st.sampled_from([np.int16, np.int8]), st.permutations(range(9)), st.sampled_from([PLAIN, SWIZZLED]))
    def holds(dtype, order, shared):
        bases, x = [[0, 1 << bit] for bit in range(6)] + [[1 << bit, 0] for bit in range(6)], numbered((64, 64), dtype)
        rest = [bases[3 + index] for index in order]
        layout = gl.DistributedLinearLayout(rest[:4], bases[:3] + rest[4:7], rest[7:], [], [64, 64])
        out = np.zeros_like(x)
        kernel = stored_and_loaded[(1,)](x, out, shared, layout, target="gfx950")
        np.testing.assert_array_equal(out, x)
        assert "ds.read.tr" in kernel.asm["llir"]

    holds()


@gluon.jit
def stored_and_loaded(x, out, shared: gl.constexpr, layout: gl.constexpr):
    tile = gl.allocate_shared_memory(x.dtype.element_ty, [64, 64], shared, gl.load(x + offsets((64, 64), TILE)))
    gl.store(out + offsets((64, 64), layout), tile.load(layout))


@only_gfx950
@pytest.mark.parametrize("along_k", [True, False])
@pytest.mark.parametrize(("dtype", "size", "width"), [(np.float16, 16, 8), (np.float16, 32, 8), (np.int8, 16, 16)])
def test_the_efficient_padded_layout_takes_wide_copies_and_has_no_conflict(device, dtype, size, width, along_k):
    operand = gl.DotOperandLayout(int(not along_k), AMDMFMALayout(4, [size, size, 32], True, [2, 2]), width)
    element, shape = gl.float16 if dtype is np.float16 else gl.int8, (128, 128 // np.dtype(dtype).itemsize)
    shared = cdna4.compute_efficient_padded_shared_layout(operand, shape, element, along_k)
    bases, own = shared.offset_bases, 5 - element.itemsize
    layout = gl.DistributedLinearLayout(
        [*bases[:own], *bases[own + 8 :]], bases[own:][:6], bases[own + 6 :][:2], [], shape
    )
    with profile() as counts:
        kernel = copy(device, shape, (layout, shared, operand), dtype=dtype)
    assert (counts.total.bank_conflicts, count(kernel, "buffer_load_dwordx4 .* lds")) == (0, 4)


def test_indices_that_wrap_round_are_trusted_and_checked(device):
    @gluon.jit
    def wrapped(x, out, start, n):
        layout: gl.constexpr = gl.BlockedLayout([2], [64], [4], [0])
        tile = gl.allocate_shared_memory(gl.int16, [512], gl.SwizzledSharedLayout(1, 1, 1, [0]))
        async_copy.buffer_load_to_shared(tile, x, (start + gl.arange(0, 512, layout)) % n)
        async_copy.commit_group()
        async_copy.wait_group(0)
        gl.store(out + gl.arange(0, 512, layout), tile.load(layout))

    x, out = numbered((96,)), device.put(np.zeros(512, np.int16))
    wrapped[(1,)](device.put(x), out, 32, 96)
    np.testing.assert_array_equal(device.get(out), x[np.arange(32, 544) % 96])
    with reported("divide nothing negative", "buffer_load_to_shared", gluon.KernelFault):
        wrapped[(1,)](x, np.zeros(512, np.int16), -192, 96)
