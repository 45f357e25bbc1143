import numpy as np

import gluonlite as gluon
from gluonlite import language as gl
from tests.support import reported


@gluon.jit
def write_every_way(out, rows, columns, OTHER: gl.constexpr):
    places = out + rows * 8 + columns
    gl.store(places, 1, mask=columns != 1)
    gl.atomic_add(gl.convert_layout(places + 64, OTHER), 1)
    gl.atomic_cas(places + 128, 0, 1)
    gl.atomic_add(out + 192 + columns, 1)
    gl.store(out + 200, 1)


@gluon.jit
def write_pairs(out, rows, columns, OTHER: gl.constexpr):
    gl.store((out + rows * 8 + columns).reshape(16, 4), 1)


@gluon.jit
def corner(out, write: gl.constexpr, LANES: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1, 1], [LANES // 8, 8], [4, 1], [1, 0])
    rows = gl.arange(0, 8, gl.SliceLayout(1, layout))[:, None]
    columns = gl.arange(0, 8, gl.SliceLayout(0, layout))[None, :]
    with gl.only_where(rows < 5, columns < 3):
        write(out, rows, columns, gl.BlockedLayout([1, 1], [8, LANES // 8], [1, 4], [0, 1]))
    gl.store(out + 208 + columns, 1)


def test_masks_reach_the_writes_of_called_functions(device):
    out, expected = device.put(np.zeros((27, 8), np.int32)), np.zeros((27, 8), np.int32)
    corner[(1,)](out, write_every_way, gluon.device_info(out).target.warp_size)
    expected[:5, [0, 2]] = expected[8:13, :3] = expected[16:21, :3] = 1
    expected[24, :3] = expected[25, 0] = expected[26] = 1
    np.testing.assert_array_equal(device.get(out), expected)


def test_a_write_that_no_mask_fits_is_refused(device):
    out = device.put(np.zeros((27, 8), np.int32))
    with reported(gluon.CompilationError, "reshape(16, 4)", "shape [16, 4]", "[8, 1]"):
        corner[(1,)](out, write_pairs, gluon.device_info(out).target.warp_size)
