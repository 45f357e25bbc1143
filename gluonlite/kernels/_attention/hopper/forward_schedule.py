"""Deals the tiles of queries out to the persistent CTAs of the forward kernel, and says which keys each tile sees."""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels._attention.hopper.tensor_cores import ROWS
from gluonlite.kernels._attention.parts.band import TileRange
from gluonlite.kernels._attention.parts.segments import Segment


@gluon.aggregate
class QueryTile:
    """The queries of one head from `row` of a segment on, and their tiles of `keys`, of which there is at least one."""

    segment: Segment
    head: gl.tensor
    row: gl.tensor
    keys: TileRange


@gluon.aggregate
class QuerySchedule:
    """Each CTA numbers its own tiles from 0. A packed batch uses a `TileQueue`, and a dense one a fixed rule."""

    sequences: gl.tuple
    total: gl.tensor
    """The number of tiles in a dense batch."""
    queue: Any
    tiling: gl.constexpr

    @gluon.jit
    def _place(self, tile: Any) -> Any:
        """Gives a tile's place in a dense batch. Causal tiles go in twos, a long one with a short one."""
        if self.tiling.paired:
            return (tile // 2 * gl.num_programs(0) + gl.program_id(0)) * 2 + tile % 2
        return tile * gl.num_programs(0) + gl.program_id(0)

    @gluon.jit
    def claim(self, tile: Any) -> None:
        """One partition calls this for each tile, before any asks whether it exists."""
        if self.queue is not None:
            self.queue.claim(tile, ROWS * self.tiling.consumers, False)

    @gluon.jit
    def has(self, tile: Any) -> Any:
        """Says whether the CTA has so many tiles."""
        return self._place(tile) < self.total if self.queue is None else self.queue.has(tile)

    @gluon.jit
    def take(self, tile: Any) -> Any:
        """Gives the `QueryTile`. Each partition calls this once for each tile that the CTA has."""
        HEIGHT: gl.constexpr = ROWS * self.tiling.consumers
        if self.queue is None:
            per_head, heads = gl.cdiv(self.sequences.queries, HEIGHT).to(gl.uint32), self.sequences.heads.to(gl.uint32)
            place = self._place(tile).to(gl.uint32)
            line, index = place // per_head, place % per_head
            if self.sequences.right is not None:  # Long and short tiles alternate.
                index = gl.where(index % 2 == 0, per_head - 1 - index // 2, index // 2)
            segment, head = Segment.of(self.sequences, (line // heads).to(gl.int32)), (line % heads).to(gl.int32)
        else:
            segment, head, index = self.queue.take(tile)
            index = gl.cdiv(segment.band.rows, HEIGHT) - 1 - index
        row = index.to(gl.int32) * HEIGHT
        _, end = segment.band.reach(row, HEIGHT)
        keys = segment.band.tiles(row, HEIGHT, self.tiling.columns, end if self.tiling.backwards else None)
        # Queries that see nothing still take one tile, wholly masked, which keeps the warpgroups' rhythm simple.
        count = gl.maximum(keys.count, 1)
        origin = end - count * keys.size if self.tiling.backwards else 0
        return QueryTile(segment, head, row, gl.aggregate_replace(keys, origin=origin, count=count))
