"""Which keys each query sees, and so which tiles of the scores a kernel must visit and which of them need a mask.

Causal masks and windows are both a band around a diagonal. With `low=-2` and `high=0`:

```text
          key 0 1 2 3 4 5
    query 0   x . . . . .
          1   x x . . . .
          2   x x x . . .
          3   . x x x . .
```
"""

from __future__ import annotations

import math
from typing import Any

import gluonlite as gluon
from gluonlite import language as gl


@gluon.jit
def _tiles_to_cover(length: Any, SIZE: gl.constexpr) -> Any:
    """Divides by `SIZE`, rounding up. A negative length needs no tiles."""
    return gl.cdiv(gl.maximum(length, 0).to(gl.uint32), SIZE).to(gl.int32)


@gluon.aggregate
class TileRange:
    """A run of `count` tiles of `size` columns from column `origin`, which may be negative.

    The tiles from `clear_from` up to `clear_to` lie wholly inside the band. Those before and after them need a mask.
    """

    origin: gl.tensor
    count: gl.tensor
    clear_from: gl.tensor
    clear_to: gl.tensor
    size: gl.constexpr

    @gluon.jit
    def start(self, tile: Any) -> Any:
        """Gives the first column of a tile."""
        return self.origin + tile * self.size

    @gluon.jit
    def needs_mask(self, tile: Any) -> Any:
        """Says whether some of a tile lies outside the band."""
        return (tile < self.clear_from) | (tile >= self.clear_to)


@gluon.aggregate
class Band:
    """In a matrix of `rows` by `columns`, row `i` sees the columns from `i + low` to `i + high`, both included.

    `low` or `high` is None where that side is open. The rows are queries, or keys in the `transposed` band.
    """

    rows: gl.tensor
    columns: gl.tensor
    low: Any
    high: Any

    @gluon.jit
    def transposed(self) -> Any:
        """Gives the band that says which rows see each column."""
        low = None if self.high is None else -self.high
        high = None if self.low is None else -self.low
        return Band(self.columns, self.rows, low, high)

    @gluon.jit
    def _begin(self, row: Any) -> Any:
        return gl.to_tensor(0) if self.low is None else gl.maximum(row + self.low, 0)

    @gluon.jit
    def _end(self, row: Any) -> Any:
        return self.columns if self.high is None else gl.minimum(row + self.high + 1, self.columns)

    @gluon.jit
    def _real_rows(self, row: Any, height: Any) -> Any:
        """Gives the first and last of the `height` rows from `row` on that lie inside the matrix."""
        return gl.maximum(row, 0), gl.minimum(row + height, self.rows) - 1

    @gluon.jit
    def reach(self, row: Any, height: Any) -> Any:
        """Gives the range `(begin, end)` of the columns that any of the `height` rows from `row` on sees."""
        top, bottom = self._real_rows(row, height)
        end = gl.maximum(self._end(bottom), 0)
        return gl.minimum(self._begin(top), end), end

    @gluon.jit
    def tiles(self, row: Any, height: Any, SIZE: gl.constexpr, edge: Any = None) -> Any:
        """Gives the `TileRange` that covers the `reach` of some rows.

        The tiles start at multiples of `SIZE`. With an `edge`, at or past the end of the reach, they are laid out
        backwards from that column instead.
        """
        begin, end = self.reach(row, height)
        origin = begin // SIZE * SIZE if edge is None else edge - _tiles_to_cover(edge - begin, SIZE) * SIZE
        count = _tiles_to_cover(end - origin, SIZE)
        if self.low is not None or edge is not None:
            count = gl.where(begin < end, count, 0)
        top, bottom = self._real_rows(row, height)
        clear_from = _tiles_to_cover(self._begin(bottom) - origin, SIZE)
        clear_to = _tiles_to_cover(self._end(top) - origin - (SIZE - 1), SIZE)
        return TileRange(origin, count, clear_from, clear_to, SIZE)

    @gluon.jit
    def masked(self, logits: Any, rows: Any, column: Any, LOW: gl.constexpr = True, HIGH: gl.constexpr = True) -> Any:
        """Puts minus infinity outside the band, in a tile that starts at `column`. `rows` has the shape [height, 1].

        A caller that knows the tile to be clear of the band's `LOW` or `HIGH` side can leave that side out.
        """
        WIDTH: gl.constexpr = logits.shape[1]
        columns = gl.arange(0, WIDTH, gl.SliceLayout(0, logits.type.layout))[None, :]
        # Some bits of a column come from the lane. Taking them from the bound leaves a constant for each register.
        # The bounds are clamped so that LLVM does not make a loop count with a value that differs by lane.
        LANE_BITS: gl.constexpr = 4 if gl.target_info.is_hip() else 6
        of_lane, of_register = columns & LANE_BITS, columns & ~LANE_BITS
        if LOW:
            begin = gl.maximum(self._begin(rows) - column, 0)
            logits = gl.where(of_register >= begin - of_lane, logits, -math.inf)
        if HIGH:
            end = gl.minimum(self._end(rows) - column, WIDTH)
            logits = gl.where(of_register < end - of_lane, logits, -math.inf)
        return logits
