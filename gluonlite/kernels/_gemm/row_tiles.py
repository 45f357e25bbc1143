"""Cuts the groups of a grouped product into tiles of rows. It runs on the device, since only that knows their sizes.

The table starts with the number of tiles, and then has a (group, first row, end of the group) for each. With tiles of
4 rows, 11 rows in all, and groups that end at 5, 5 and 8, it is:

    4,  0 0 5,  0 4 5,  2 5 8,  3 8 11

The rows after the last group make one more group, whose result is zero. An end that lies below an earlier one, or
outside the rows, is moved to the nearest place that does not. So no table of ends leads outside the arrays.
"""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import ArrayView
from gluonlite import language as gl

_GROUPS_AT_ONCE = 256


@gluon.jit
def _larger(first: Any, second: Any) -> Any:
    return gl.maximum(first, second)


@gluon.jit
def _ends_of(ends: Any, stride: Any, group: Any, groups: Any, rows: Any, earlier_end: Any) -> Any:
    """The ends of these consecutive groups, made to rise from `earlier_end` and to stop at `rows`."""
    given = gl.load(ends + group.to(gl.int64) * stride, (group >= 0) & (group < groups), other=0)
    inside = gl.where(group < groups, gl.minimum(given, rows), rows)
    return gl.associative_scan(gl.maximum(inside, earlier_end), 0, _larger)


@gluon.jit(do_not_specialize=["stride", "groups", "rows", "height"])
def _fill(table: Any, ends: Any, stride: Any, groups: Any, rows: Any, height: Any, layout: gl.constexpr) -> None:
    earlier_tiles, earlier_end = 0, 0
    for first_group in range(0, groups + 1, _GROUPS_AT_ONCE):
        group = first_group + gl.arange(0, _GROUPS_AT_ONCE, layout)
        start = _ends_of(ends, stride, group - 1, groups, rows, earlier_end)
        end = _ends_of(ends, stride, group, groups, rows, earlier_end)
        count = gl.cdiv(end - start, height)
        first_tile = earlier_tiles + gl.cumsum(count, 0) - count
        for index in range(gl.max(count, 0)):
            entry = table + 1 + 3 * (first_tile + index)
            gl.store(entry, group, index < count)
            gl.store(entry + 1, start + index * height, index < count)
            gl.store(entry + 2, end, index < count)
        earlier_tiles, earlier_end = earlier_tiles + gl.sum(count, 0), gl.max(end, 0)
    gl.store(table, earlier_tiles)


def most_row_tiles(rows: int, groups: int, height: int) -> int:
    """How many tiles there can be, whatever the ends are."""
    return min(rows // height + groups + 1, rows)


def row_tiles(ends: ArrayView, rows: int, height: int, target: Any) -> Any:
    """Launches the kernel that makes the table for tiles of `height` rows, and returns the table."""
    (groups,), (stride,) = ends.shape, ends.strides
    table = gluon.empty(1 + 3 * most_row_tiles(rows, groups, height), gl.int32, like=ends)
    layout = gl.BlockedLayout([_GROUPS_AT_ONCE // target.warp_size], [target.warp_size], [1], [0])
    _fill[(1,)](table, ends, stride, groups, rows, height, layout, num_warps=1, target=target.name)
    return table


@gluon.jit
def read_row_tile(table: Any, tile: Any) -> Any:
    """The group of a tile, its first row, and the row at which the group ends."""
    return [gl.load(table + 1 + 3 * tile + field) for field in range(3)]
