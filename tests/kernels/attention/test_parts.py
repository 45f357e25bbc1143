"""The band's arithmetic, against a matrix of which keys each query sees."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels.attention_parts import Band

HEIGHT, WIDTH = 6, 4


@gluon.jit(do_not_specialize=["numbers"])
def find_tiles(out, numbers, BACKWARDS: gl.constexpr):
    rows, columns, low, high, row = numbers
    tiles = Band(rows, columns, low, high).tiles(row, HEIGHT, WIDTH, columns if BACKWARDS else None)
    for index in gl.static_range(4):
        gl.store(out + index, (tiles.origin, tiles.count, tiles.clear_from, tiles.clear_to)[index])


@pytest.mark.parametrize("backwards", [False, True])
@given(st.integers(1, 20), st.integers(0, 30), st.integers(-25, 25), st.integers(0, 40), st.data())
def test_the_tiles_cover_the_band_and_only_its_edges_need_masks(device, backwards, rows, columns, low, width, data):
    row, out = data.draw(st.integers(1 - HEIGHT, rows - 1)), device.put(np.zeros(4, np.int32))
    find_tiles[(1,)](out, (rows, columns, low, low + width, row), backwards, num_warps=1)
    origin, count, clear_from, clear_to = device.get(out)
    keys, queries = origin + np.arange(-40, 80), np.arange(max(row, 0), min(row + HEIGHT, rows))[:, None]
    seen = (keys >= 0) & (keys < columns) & (keys >= queries + low) & (keys <= queries + low + width)
    by_tile = seen.reshape(len(queries), -1, WIDTH)
    tiles = np.arange(by_tile.shape[1]) - 40 // WIDTH
    assert tiles[by_tile.any((0, 2))].tolist() == list(range(count))
    assert tiles[by_tile.all((0, 2))].tolist() == list(range(clear_from, min(clear_to, count)))
    assert count == 0 or (columns - origin if backwards else origin) % WIDTH == 0
