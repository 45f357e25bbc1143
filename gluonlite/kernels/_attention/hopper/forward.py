"""The forward pass on Hopper, in the manner of FlashAttention-3.

One warp streams queries, keys and values by TMA. Each of two or three warpgroups owns 64 queries. In a *step* it starts
the scores of one tile of keys and the weighted sum of the tile before, and then does the softmax while those run. The
warpgroups take turns at starting MMAs, so that the tensor cores work for one while the others do their softmax.

The kernel is persistent, and the rhythm goes on across tiles of queries: the step that finishes one starts the next.
Keys are visited from the last tile to the first, so the diagonal comes first and the far side of a window last.
"""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels._attention.hopper.assembler import keep_in_order, reconverge
from gluonlite.kernels._attention.hopper.forward_schedule import QuerySchedule
from gluonlite.kernels._attention.hopper.queue import TileQueue
from gluonlite.kernels._attention.hopper.tensor_cores import (
    ROWS,
    as_operand,
    product_layout,
    start_product,
    tile_layout,
)
from gluonlite.kernels._attention.parts.rows import Rows
from gluonlite.kernels._attention.parts.scoring import apply_mask, cap_products
from gluonlite.kernels._attention.parts.softmax import Softmax, by_row
from gluonlite.kernels._common.hopper.ring import Ring
from gluonlite.kernels._common.indices import indices
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.hopper import named_barrier, tma


@gluon.aggregate
class Channel:
    """Shared memory and its ring. The stages are as wide as the wider of the keys and the values."""

    stages: gl.shared_memory_descriptor
    ring: Ring


@gluon.jit
def _send(descriptor: Any, channel: Any, position: Any, corner: Any) -> Any:
    """Loads a tile of keys or values at this position of the ring, and returns the next position."""
    stage, barrier = channel.ring.acquire(position, descriptor.nbytes_per_cta)
    tma.async_load(
        descriptor, [*corner, 0], barrier, channel.stages.index(stage).slice(0, descriptor.block_shape[3], 1)
    )
    return position + 1


@gluon.jit
def _produce(q: Any, k: Any, v: Any, queries: Any, pairs: Any, schedule: Any) -> None:
    """Keys and values share a ring, in the order of their use: a tile's values follow the next tile's keys."""
    CONSUMERS: gl.constexpr = schedule.tiling.consumers
    tile, position, owed = 0, 0, (0, 0, 0)
    schedule.claim(tile)
    while schedule.has(tile):
        own = schedule.take(tile)
        segment, last = own.segment, own.keys.count - 1
        for key_tile in range(last, -1, -1):
            corner = (segment.batch + segment.first_key, own.head // schedule.sequences.group, own.keys.start(key_tile))
            position = _send(k, pairs, position, corner)
            if key_tile == last:
                stage, barrier = queries.ring.acquire(tile, CONSUMERS * q.nbytes_per_cta)
                for index in gl.static_range(CONSUMERS):
                    buffer = queries.stages.index(stage).index(index).slice(0, q.block_shape[3], 1)
                    row = segment.first_query + own.row + index * ROWS
                    tma.async_load(q, [segment.batch, own.head, row, 0], barrier, buffer)
            if position > 1:
                position = _send(v, pairs, position, owed)
            owed = corner
        tile += 1
        schedule.claim(tile)
    if tile > 0:
        _send(v, pairs, position, owed)


@gluon.aggregate
class Consumer:
    """What one warpgroup knows. Its methods are the parts of a step."""

    queries: Channel
    pairs: Channel
    schedule: QuerySchedule
    scoring: gl.tuple
    tiling: gl.constexpr
    index: gl.constexpr

    @gluon.jit
    def buffer(self, tile: Any, WIDTH: gl.constexpr) -> Any:
        """Gives the buffer that holds the tile's queries, and at the end its result."""
        return self.queries.stages.index(self.queries.ring.stage(tile)).index(self.index).slice(0, WIDTH, 1)

    @gluon.jit
    def take_queries(self, tile: Any) -> Any:
        self.queries.ring.wait(tile)
        queries = self.buffer(tile, self.tiling.dim)
        if self.tiling.queries_in_registers:
            return queries.load(gl.DotOperandLayout(0, product_layout(self.tiling.columns), 2))
        return queries

    @gluon.jit
    def release_queries(self, tile: Any, wanted: Any) -> None:
        if wanted:
            tma.store_wait(0)
            self.queries.ring.release(tile)

    @gluon.jit
    def take_turn(self) -> None:
        named_barrier.sync(self.index, 8)

    @gluon.jit
    def pass_turn(self) -> None:
        named_barrier.arrive((self.index + 1) % self.tiling.consumers, 8)

    @gluon.jit
    def values(self, position: Any) -> Any:
        return self.pairs.stages.index(self.pairs.ring.stage(position)).slice(0, self.tiling.value_dim, 1)

    @gluon.jit
    def start_scores(self, q: Any, position: Any) -> Any:
        keys = self.pairs.stages.index(self.pairs.ring.stage(position)).slice(0, self.tiling.dim, 1)
        self.take_turn()
        return start_product(q, keys.permute((1, 0)))

    @gluon.jit
    def logits(self, products: Any, own: Any, key_tile: Any, sides: gl.constexpr) -> Any:
        """`sides` says whether to mask at the band's low side, and at its high side."""
        rows, columns = indices(
            products.shape, products.type.layout, own.row + self.index * ROWS, own.keys.start(key_tile)
        )
        logits = apply_mask(self.scoring, cap_products(self.scoring, products), own.segment, own.head, rows, columns)
        return own.segment.band.masked(logits, rows, own.keys.start(key_tile), *sides)

    @gluon.jit
    def operand(self, weights: Any) -> Any:
        return as_operand(weights.to(self.pairs.stages.dtype), self.tiling.value_dim)

    @gluon.jit
    def step(self, q: Any, owed: Any, softmax: Any, position: Any, own: Any, key_tile: Any, sides: gl.constexpr) -> Any:
        """Adds the product that is `owed` for the tile before to the total, and weighs this tile."""
        pending, total, adds = owed
        scores = self.start_scores(q, position)
        self.pairs.ring.wait(position + 1)
        total = hopper.warpgroup_mma(pending, self.values(position + 1), total, use_acc=adds, is_async=True)
        self.pass_turn()
        scores = hopper.warpgroup_mma_wait(1, [scores])
        self.pairs.ring.release(position)
        logits, temperature = self.logits(scores, own, key_tile, sides), self.scoring.temperature
        softmax, shrink = softmax.raise_peak(logits, temperature)
        weights = logits if self.tiling.weighs_late else softmax.weigh(logits, temperature)
        # Waiting here for the next step's keys also keeps the assembler from hoisting the MMA's wait to the top.
        self.pairs.ring.wait(position + 2)
        total, weights = hopper.warpgroup_mma_wait(0, [total, weights])
        self.pairs.ring.release(position + 1)
        if self.tiling.weighs_late:
            keep_in_order()
            weights = softmax.weigh(weights, temperature)
        return total, weights, softmax, shrink

    @gluon.jit
    def store(self, results: Any, tile: Any, own: Any, total: Any, softmax: Any) -> None:
        out_map, out, lse, sinks = results
        segment, row = own.segment, own.row + self.index * ROWS
        factor, log_total = softmax.finish(
            self.scoring.temperature, None if sinks is None else gl.load(sinks + own.head)
        )
        result = (total * by_row(factor, total)).to(out_map.dtype)
        if out is None or row + ROWS <= segment.band.rows:
            buffer = self.buffer(tile, self.tiling.value_dim)
            buffer.store(result)
            hopper.fence_async_shared()
            tma.async_store(out_map, [segment.batch, own.head, segment.first_query + row, 0], buffer)
            reconverge()
        else:  # In a packed batch, TMA would write over the next segment.
            Rows.of(out, 0, own.head, segment.first_query, segment.band.rows).store(row, result)
            hopper.fence_async_shared()
            reconverge()
        if lse is not None:
            rows = row + gl.arange(0, ROWS, log_total.type.layout)
            gl.store(
                lse + segment.row_number(self.schedule.sequences, own.head, rows), log_total, rows < segment.band.rows
            )


@gluon.jit
def _runs(keys: Any, tiling: gl.constexpr) -> Any:
    """Cuts the tiles of keys before the last into runs. Each is a range, and the sides of the band that it crosses."""
    last = keys.count - 1
    clear_to = gl.minimum(keys.clear_to, last) if tiling.long_diagonal else last
    clear_from = gl.minimum(keys.clear_from, clear_to) if tiling.backwards else 0
    return (clear_to, last), (clear_from, clear_to), (0, clear_from)


@gluon.jit
def _consume_tiles(self: Any, results: Any) -> None:
    schedule, temperature = self.schedule, self.scoring.temperature
    tiling: gl.constexpr = self.tiling
    blank = Softmax.start((ROWS, tiling.columns), product_layout(tiling.columns), temperature)
    total = gl.zeros([ROWS, tiling.value_dim], gl.float32, product_layout(tiling.value_dim))
    if self.index == tiling.consumers - 1:
        self.pass_turn()

    tile, position = 0, 0
    own, q = schedule.take(tile), self.take_queries(tile)
    self.pairs.ring.wait(position)
    scores = self.start_scores(q, position)
    self.pass_turn()
    scores = hopper.warpgroup_mma_wait(0, [scores])
    self.pairs.ring.release(position)
    logits = self.logits(scores, own, own.keys.count - 1, tiling.first_sides)
    softmax, _ = blank.raise_peak(logits, temperature)
    weights = softmax.weigh(logits, temperature)
    position += 1
    self.pairs.ring.wait(position)
    softmax, pending = softmax.add(weights), self.operand(weights)

    more = True
    while more:
        second, runs = own.keys.count - 2, _runs(own.keys, tiling)
        for RUN in gl.static_range(3):
            if tiling.run_sides[RUN] is not None:
                begin, end = runs[RUN]
                for key_tile in range(end - 1, begin - 1, -1):
                    owed = (pending, total, key_tile < second)
                    total, weights, softmax, shrink = self.step(
                        q, owed, softmax, position, own, key_tile, tiling.run_sides[RUN]
                    )
                    softmax, pending = softmax.add(weights, shrink), self.operand(weights)
                    total *= by_row(shrink, total)
                    self.release_queries(tile - 1, (key_tile == second) & (tile > 0))
                    position += 2
        self.release_queries(tile - 1, (second < 0) & (tile > 0))
        done, finished, adds = own, softmax, second >= 0
        more = schedule.has(tile + 1)
        if more:
            own, q = schedule.take(tile + 1), self.take_queries(tile + 1)
            last = own.keys.count - 1
            total, weights, softmax, _ = self.step(
                q, (pending, total, adds), blank, position, own, last, tiling.first_sides
            )
            if tiling.long_diagonal:  # Each order is the one in which the assembler finds enough registers.
                self.store(results, tile, done, total, finished)
            softmax, pending = softmax.add(weights), self.operand(weights)
            if not tiling.long_diagonal:
                self.store(results, tile, done, total, finished)
            position += 2
        else:
            total = hopper.warpgroup_mma(pending, self.values(position), total, use_acc=adds)
            self.store(results, tile, done, total, finished)
        tile += 1
    tma.store_wait(0)


@gluon.jit
def _consume(self: Any, results: Any) -> None:
    if self.schedule.queue is None or self.schedule.has(gl.to_tensor(0)):  # Other CTAs may have emptied a queue.
        _consume_tiles(self, results)


@gluon.jit(do_not_specialize=["out", "sequences", "scoring", "roster", "total"])
def attention(
    maps: Any,
    out: Any,
    lse: Any,
    sinks: Any,
    sequences: Any,
    scoring: Any,
    roster: Any,
    total: Any,
    tiling: gl.constexpr,
) -> None:
    """`maps` describes q, k, v and the result. A packed batch also passes the result as `out`, and has a `roster`."""
    CONSUMERS: gl.constexpr = tiling.consumers
    WIDTH: gl.constexpr = max(tiling.dim, tiling.value_dim)
    q, k, v, out_map = maps
    for descriptor in maps:
        tma.prefetch_descriptor(descriptor)
    query_stages = gl.allocate_shared_memory(q.dtype, [2, CONSUMERS, ROWS, WIDTH], tile_layout(WIDTH))
    pair_stages = gl.allocate_shared_memory(q.dtype, [tiling.stages, tiling.columns, WIDTH], tile_layout(WIDTH))
    queries = Channel(query_stages, Ring.create(2, CONSUMERS))
    pairs = Channel(pair_stages, Ring.create(tiling.stages, CONSUMERS))
    schedule = QuerySchedule(
        sequences, total, None if roster is None else TileQueue.create(roster, sequences, CONSUMERS + 1), tiling
    )
    results = (out_map, out, lse, sinks)
    gl.warp_specialize(
        [
            (_consume, (Consumer(queries, pairs, schedule, scoring, tiling, index), results))
            for index in range(CONSUMERS)
        ]
        + [(_produce, (q, k, v, queries, pairs, schedule))],
        [4] * (CONSUMERS - 1) + [1],
        [232, 40] if CONSUMERS == 2 else [160, 160, 32],
    )
