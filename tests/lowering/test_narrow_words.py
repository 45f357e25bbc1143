"""Narrow elements stay in the words that they arrived in, whichever axis of the tile is the contiguous one."""

import re

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl


@gluon.jit
def offsets(DOWN: gl.constexpr, LANES: gl.constexpr):
    if DOWN:
        tile: gl.constexpr = gl.BlockedLayout([16, 1], [4, LANES // 4], [1, 1], [0, 1])
    else:
        tile: gl.constexpr = gl.BlockedLayout([1, 16], [LANES // 4, 4], [1, 1], [1, 0])
    i, j = gl.arange(0, 64, gl.SliceLayout(1, tile))[:, None], gl.arange(0, 64, gl.SliceLayout(0, tile))[None, :]
    return i + j * 64 if DOWN else i * 64 + j


@gluon.jit
def relay(x, out, n, DOWN: gl.constexpr, LANES: gl.constexpr):
    at = offsets(DOWN, LANES)
    held = gl.load(x + at)
    for step in range(n):
        coming = gl.load(x + (step + 1) * 4096 + at)
        wide = held.to(out.dtype.element_ty)
        gl.store(out + step * 4096 + at, wide + wide if wide.dtype == gl.float16 else wide)
        held = coming


def moves(kernel):
    """How many instructions take words apart or put them together."""
    text = kernel.asm["ptx" if "ptx" in kernel.asm else "amdgcn"]
    return len(re.findall(r"(?m)^\t(prmt|bfe|bfi|mov\.b32\s+\S*\{|mov\.b32.*\}|v_perm|v_lsh|v_or|v_and|v_pack)", text))


@pytest.mark.parametrize(("target", "lanes"), [("sm_90a", 32), ("gfx950", 64)])
@pytest.mark.parametrize("types", [(gl.int8, gl.int8), (gl.float8e4nv, gl.float16), (gl.float16, gl.float16)], ids=str)
def test_a_column_major_tile_costs_what_a_row_major_one_does(types, target, lanes):
    across, down = (moves(relay.warmup(*types, 7, down, lanes, num_warps=1, target=target)) for down in (False, True))
    assert down <= across + 4


def test_a_column_major_tile_crosses_a_loop_edge_whole(device):
    x = np.random.default_rng(0).integers(-100, 100, 3 * 4096).astype(np.int8)
    out, lanes = device.put(np.zeros(2 * 4096, np.float16)), gluon.device_info(target=device.target).target.warp_size
    relay[(1,)](device.put(x), out, 2, True, lanes, num_warps=1)
    np.testing.assert_array_equal(device.get(out), 2.0 * x[: 2 * 4096])


@gluon.jit
def deal(x, out, LANES: gl.constexpr):
    before, after = gl.BlockedLayout([8], [LANES], [1], [0]), gl.BlockedLayout([4], [LANES], [1], [0])
    gl.store(
        out + gl.arange(0, 8 * LANES, after), gl.convert_layout(gl.load(x + gl.arange(0, 8 * LANES, before)), after)
    )


@pytest.mark.parametrize(("target", "lanes", "move"), [("sm_90a", 32, "selp.b16"), ("gfx942", 64, "v_perm_b32")])
def test_a_conversion_within_a_warp_selects_whole_words(target, lanes, move):
    kernel = deal.warmup(gl.bfloat16, gl.bfloat16, lanes, num_warps=1, target=target)
    text = kernel.asm["ptx" if "ptx" in kernel.asm else "amdgcn"]
    assert re.search("shfl|bpermute", text) and move not in text
