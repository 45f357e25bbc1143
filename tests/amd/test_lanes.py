import numpy as np

import gluonlite as gluon
from gluonlite import language as gl
from tests.amd.support import count, reported
from tests.language.support import check


def pairing(mask):
    """A layout of [64, 2] in which the two elements of a row are in lanes that differ by `mask`."""
    top = mask.bit_length() - 1
    lanes = [[mask ^ 1 << top, 1] if bit == top else [1 << bit, 0] for bit in range(6)]
    return gl.DistributedLinearLayout([[1 << top, 0]], lanes, [], [], [64, 2])


def test_a_word_reaches_every_other_lane(device):
    x = np.random.default_rng(0).integers(0, 2**20, (64, 2), np.int32)
    layouts = [pairing(mask) for mask in range(1, 64)]
    check(
        device,
        lambda *tiles: [gl.sum(tile, 1) for tile in tiles],
        [x] * 63,
        [x.sum(1, np.int32)] * 63,
        layouts,
        num_warps=1,
    )


def test_a_reduction_takes_the_cheapest_moves(device):
    x = np.arange(64, dtype=np.int32)
    with gluon.record_launches() as kernels:
        check(device, gl.sum, [x], x.sum(dtype=np.int32), gl.BlockedLayout([1], [64], [1], [0]), num_warps=1)
    moves = [count(kernels[0], name) for name in (r"\w+_dpp", "ds_swizzle", "ds_bpermute", r"v_permlane\d\d_swap")]
    assert moves == {"gfx942": [5, 1, 1, 0], "gfx950": [5, 0, 0, 2]}[device.target]


def test_a_layout_for_32_lanes_is_refused(device):
    @gluon.jit
    def kernel(out):
        gl.store(out + gl.arange(0, 128, gl.BlockedLayout([1], [32], [4], [0])), 0)

    with reported("32 lanes in a warp, but the target has 64", "gl.arange"):
        kernel[(1,)](np.zeros(128, np.int32))
