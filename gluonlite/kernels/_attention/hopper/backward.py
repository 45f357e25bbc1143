"""The backward pass on Hopper, in the manner of FlashAttention-3.

A persistent CTA holds 128 keys and their values, and streams the tiles of `q` and `d_out` that see them. Each of two
warpgroups owns 64 of the keys, and works on the transposed scores, so that these feed the next products from registers:

    weights = softmax(k @ q.T)                     dv += weights @ d_out
    d_scores = weights * (v @ d_out.T - delta)     dk += d_scores @ q

The fifth product, `dq.T = k.T @ d_scores`, sums over all 128 keys. So the warpgroups pool their `d_scores` in shared
memory, and each computes half of it. Other CTAs have other keys for the same queries, so a spare warp adds each half
to a float32 sum in global memory, by TMA.
"""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels._attention.hopper.assembler import reconverge, unhoisted
from gluonlite.kernels._attention.hopper.dq_sums import in_register_order
from gluonlite.kernels._attention.hopper.queue import StoreRing, TileQueue
from gluonlite.kernels._attention.hopper.tensor_cores import (
    ROWS,
    as_operand,
    product_layout,
    start_product,
    tile_layout,
)
from gluonlite.kernels._attention.ledger import ledger_slot
from gluonlite.kernels._attention.parts.band import TileRange
from gluonlite.kernels._attention.parts.rows import Rows
from gluonlite.kernels._attention.parts.scoring import apply_mask, cap_products, recover_weights
from gluonlite.kernels._attention.parts.segments import Segment
from gluonlite.kernels._common.hopper.ring import Ring
from gluonlite.kernels._common.indices import indices
from gluonlite.language.nvidia.hopper import fence_async_shared, named_barrier, tma, warpgroup_mma, warpgroup_mma_wait

KEYS = 2 * ROWS
"""The keys that a CTA holds."""
_STAGES = 2
_FLAT = gl.SwizzledSharedLayout(1, 1, 1, [0])
_REGISTERS = 504
"""One thread from each of the three warpgroups may have so many between them."""


@gluon.aggregate
class KeyTile:
    """The keys of a segment from `key` on, which may be negative, and the query heads and `queries` that they meet.

    Where there are few tiles, the query heads of a group are cut into *shares*, each with a tile of its own.
    """

    segment: Segment
    index: gl.tensor
    """The tile's place among those of its segment."""
    key: gl.tensor
    share: gl.tensor
    first_head: gl.tensor
    end_head: gl.tensor
    queries: TileRange


@gluon.aggregate
class KeySchedule:
    """Hands out `KeyTile`s. Tiles of keys and of queries are both laid out backwards from the end of their segment."""

    queue: TileQueue
    sequences: gl.tuple
    ledger: gl.tuple
    heads_of_a_share: gl.tensor

    @gluon.jit
    def take(self, tile: Any) -> Any:
        segment, share, index = self.queue.take(tile)
        band, first_head = segment.band, share * self.heads_of_a_share
        key = band.columns - (gl.cdiv(band.columns, KEYS) - index) * KEYS
        queries = band.transposed().tiles(key, KEYS, self.ledger.height, edge=band.rows)
        return KeyTile(segment, index, key, share, first_head, first_head + self.heads_of_a_share, queries)

    @gluon.jit
    def first_slot(self, own: Any, head: Any) -> Any:
        """Gives the ledger's slot for the first tile of `own.queries`."""
        return ledger_slot(self.ledger, self.sequences, own.segment, head, own.queries.origin)


@gluon.aggregate
class QueryFeed:
    """A ring of tiles of `q` or `d_out`. Each comes with a vector from the ledger: the log totals, or the deltas."""

    tiles: gl.shared_memory_descriptor
    vectors: gl.shared_memory_descriptor
    ring: Ring

    @gluon.jit
    def create(descriptor: Any) -> Any:
        shape: gl.constexpr = descriptor.block_shape[2:]
        tiles = gl.allocate_shared_memory(descriptor.dtype, [_STAGES, *shape], tile_layout(shape[1]))
        vectors = gl.allocate_shared_memory(gl.float32, [_STAGES, shape[0]], _FLAT)
        return QueryFeed(tiles, vectors, Ring.create(_STAGES, 2))

    @gluon.jit
    def send(self, iteration: Any, descriptor: Any, corner: Any, vectors: Any, slot: Any) -> None:
        HEIGHT: gl.constexpr = self.vectors.shape[1]
        stage, barrier = self.ring.acquire(iteration, descriptor.nbytes_per_cta + 4 * HEIGHT)
        tma.async_load(descriptor, corner, barrier, self.tiles.index(stage))
        tma.async_bulk_load(
            gl.multiple_of(vectors, 16) + slot.to(gl.int64) * HEIGHT, barrier, self.vectors.index(stage)
        )

    @gluon.jit
    def wait(self, iteration: Any) -> Any:
        stage = self.ring.wait(iteration)
        return self.tiles.index(stage), self.vectors.index(stage)


@gluon.aggregate
class Workspace:
    """The shared memory of a CTA, and its rings."""

    keys: gl.shared_memory_descriptor
    values: gl.shared_memory_descriptor
    held: Ring
    """This guards `keys` and `values`."""
    queries: QueryFeed
    d_outs: QueryFeed
    d_scores: gl.shared_memory_descriptor
    halves: gl.shared_memory_descriptor
    """Each warpgroup's half of `dq`, on its way out."""
    outgoing: StoreRing


@gluon.jit
def _produce(maps: Any, space: Any, schedule: Any) -> None:
    q, k, v, d_out = maps
    tile, iteration = 0, 0
    schedule.queue.claim(tile, KEYS, True)
    while schedule.queue.has(tile):
        own = schedule.take(tile)
        segment = own.segment
        corner = [
            segment.batch + segment.first_key,
            own.first_head // unhoisted(schedule.sequences.group, tile),
            own.key,
            0,
        ]
        stage, barrier = space.held.acquire(tile, 2 * k.nbytes_per_cta)
        tma.async_load(k, corner, barrier, space.keys.index(stage))
        tma.async_load(v, corner, barrier, space.values.index(stage))
        for head in range(own.first_head, own.end_head):
            first_slot = schedule.first_slot(own, head)
            for query_tile in range(own.queries.count - 1, -1, -1):
                place = [segment.batch + segment.first_query, head, own.queries.start(query_tile), 0]
                space.queries.send(iteration, q, place, schedule.ledger.log_totals, first_slot + query_tile)
                space.d_outs.send(iteration, d_out, place, schedule.ledger.deltas, first_slot + query_tile)
                iteration += 1
        tile += 1
        schedule.queue.claim(tile, KEYS, True)


@gluon.jit
def _await_turn(turn: Any, own: Any, query_tile: Any) -> None:
    """Waits until the tile of keys before this one has added its `dq`, if it has any for these queries."""
    first_key_seen, _ = own.segment.band.reach(own.queries.start(query_tile), own.queries.size)
    if own.key > first_key_seen:
        while gl.atomic_load(turn, sem="acquire") < own.index:
            pass


@gluon.jit
def _add_dq(sums: Any, turns: Any, space: Any, schedule: Any) -> None:
    """Adds the halves of `dq` to their `sums`. With `turns`, the tiles of keys take turns, so the bits repeat."""
    tile, position = 0, 0
    while schedule.queue.has(tile):
        own = schedule.take(tile)
        for head in range(own.first_head, own.end_head):
            first_slot = schedule.first_slot(own, head)
            for query_tile in range(own.queries.count - 1, -1, -1):
                slot = first_slot + query_tile
                if turns is not None:
                    _await_turn(turns + slot, own, query_tile)
                for half in gl.static_range(2):
                    space.outgoing.wait(position + half)
                    source = space.halves.index(half)
                    tma.async_bulk_atomic_add(sums + (2 * slot + half).to(gl.int64) * source.numel, source)
                for half in gl.static_range(2):
                    tma.store_wait(1 - half)
                    space.outgoing.release(position + half)
                if turns is not None:
                    tma.store_wait(0, read_only=False)
                    gl.atomic_max(turns + slot, own.index + 1, sem="release")
                position += 2
        tile += 1


@gluon.aggregate
class KeyOwner:
    """What one warpgroup knows. `half` says which keys are its own, and which half of `dq`."""

    space: Workspace
    scoring: gl.tuple
    half: gl.constexpr

    @gluon.jit
    def weights(self, products: Any, log_totals: Any, own: Any, head: Any, query_tile: Any) -> Any:
        """Gives the softmax of some transposed products, and that times the slope of the cap."""
        band, query = own.segment.band.transposed(), own.queries.start(query_tile)
        keys, queries = indices(products.shape, products.type.layout, own.key + self.half * ROWS, query)
        capped = cap_products(self.scoring, products)
        logits = apply_mask(self.scoring, capped, own.segment, head, queries, keys)
        if (band.low is not None or band.high is not None) and own.queries.needs_mask(query_tile):
            logits = band.masked(logits, keys, query, band.low is not None, band.high is not None)
        log_totals = log_totals.load(gl.SliceLayout(0, logits.type.layout))
        return recover_weights(self.scoring, capped, logits, log_totals[None, :])

    @gluon.jit
    def start_dq(self, keys: Any, d_scores: Any) -> Any:
        """Waits for the other warpgroup's `d_scores`, and starts half of `dq.T`: half its rows, or half its columns."""
        fence_async_shared()
        named_barrier.sync("d_scores", 8)
        if keys.shape[1] == 2 * ROWS:
            return start_product(keys.slice(self.half * ROWS, ROWS, 1).permute((1, 0)), d_scores)
        WIDTH: gl.constexpr = d_scores.shape[1] // 2
        return start_product(keys.permute((1, 0)), d_scores.slice(self.half * WIDTH, WIDTH, 1))

    @gluon.jit
    def send_dq(self, dq: Any, iteration: Any) -> None:
        self.space.outgoing.reserve(2 * iteration + self.half)
        self.space.halves.index(self.half).store(in_register_order(dq))
        fence_async_shared()
        self.space.outgoing.publish(2 * iteration + self.half)

    @gluon.jit
    def iterate(self, dk: Any, dv: Any, stage: Any, iteration: Any, own: Any, head: Any, query_tile: Any) -> Any:
        """Does the five products for one tile of queries. The arithmetic between them runs while the next one does."""
        space = self.space
        DIM: gl.constexpr = dk.shape[1]
        stage, own = unhoisted(stage, iteration), gl.aggregate_replace(own, key=unhoisted(own.key, iteration))
        keys, values = space.keys.index(stage), space.values.index(stage)
        q, log_totals = space.queries.wait(iteration)
        by_query: gl.constexpr = gl.SliceLayout(0, product_layout(q.shape[0]))
        products = start_product(keys.slice(self.half * ROWS, ROWS), q.permute((1, 0)))
        d_out, deltas = space.d_outs.wait(iteration)
        d_weights = start_product(values.slice(self.half * ROWS, ROWS), d_out.permute((1, 0)))
        weights, slopes = self.weights(warpgroup_mma_wait(1, [products]), log_totals, own, head, query_tile)
        if self.scoring.cap is not None:  # The slopes then differ from the weights, and both would not fit.
            weights = warpgroup_mma_wait(1, [weights.to(q.dtype)])
        d_weights, slopes = warpgroup_mma_wait(0, [d_weights, slopes])
        d_scores = (slopes * (d_weights - deltas.load(by_query)[None, :])).to(q.dtype)
        pooled = space.d_scores.index(iteration & 1)
        pooled.slice(self.half * ROWS, ROWS).store(d_scores)
        dv = warpgroup_mma(as_operand(weights.to(q.dtype), DIM), d_out, dv, is_async=True)
        dq = self.start_dq(keys, pooled)
        dv = warpgroup_mma_wait(1, [dv])
        space.d_outs.ring.release(iteration)
        dk = warpgroup_mma(as_operand(d_scores, DIM), q, dk, is_async=True)
        self.send_dq(warpgroup_mma_wait(1, [dq]), iteration)
        dk = warpgroup_mma_wait(0, [dk])
        space.queries.ring.release(iteration)
        return dk, dv

    @gluon.jit
    def store(self, target: Any, gradient: Any, own: Any, iteration: Any) -> None:
        """Writes the warpgroup's rows of `dk` or `dv`. TMA cannot leave out the negative rows of a first tile."""
        (descriptor, array), segment, key = target, own.segment, own.key + self.half * ROWS
        gradient = gradient.to(array.base.dtype.element_ty)
        if descriptor is not None and key >= 0:
            self.space.outgoing.reserve(2 * iteration + self.half)  # The buffer for `dq` is idle until the next tile.
            buffer = self.space.halves.index(self.half).reinterpret(
                gradient.dtype, gradient.shape, tile_layout(gradient.shape[1])
            )
            buffer.store(gradient)
            fence_async_shared()
            tma.async_store(descriptor, [segment.batch, own.share, segment.first_key + key, 0], buffer)
            tma.store_wait(0)
        else:
            Rows.of(array, segment.batch, own.share, segment.first_key, segment.band.columns).store(key, gradient)
            reconverge()


@gluon.jit
def _consume(self: Any, schedule: Any, gradients: Any, scale: Any) -> None:
    space = self.space
    DIM: gl.constexpr = space.keys.shape[2]
    tile, iteration = 0, 0
    while schedule.queue.has(tile):
        own = schedule.take(tile)
        dk, dv = [gl.zeros([ROWS, DIM], gl.float32, product_layout(DIM)) for _ in range(2)]
        stage = space.held.wait(tile)
        for head in range(own.first_head, own.end_head):
            for query_tile in range(own.queries.count - 1, -1, -1):
                dk, dv = self.iterate(dk, dv, stage, iteration, own, head, query_tile)
                iteration += 1
        space.held.release(tile)
        self.store(gradients[0], dk * scale, own, iteration)
        self.store(gradients[1], dv, own, iteration)
        tile += 1


@gluon.jit(do_not_specialize=["gradients", "sequences", "scoring", "ledger", "roster", "heads_of_a_share"])
def attention_backward(
    maps: Any,
    sums: Any,
    gradients: Any,
    turns: Any,
    sequences: Any,
    scoring: Any,
    ledger: Any,
    roster: Any,
    heads_of_a_share: Any,
    scale: Any,
    tiling: gl.constexpr,
) -> None:
    """`maps` describes q, k, v and d_out, and `sums` points to the sums of dq.

    `gradients` has a descriptor and a `Strided` for each of dk and dv. Shares write float32 parts, with no descriptor.
    """
    q, k, _, d_out = maps
    HEIGHT: gl.constexpr = ledger.height
    held_shape: gl.constexpr = [tiling.held_stages, *k.block_shape[2:]]
    for descriptor in maps:
        tma.prefetch_descriptor(descriptor)
    space = Workspace(
        gl.allocate_shared_memory(k.dtype, held_shape, tile_layout(held_shape[2])),
        gl.allocate_shared_memory(k.dtype, held_shape, tile_layout(held_shape[2])),
        Ring.create(tiling.held_stages, 2),
        QueryFeed.create(q),
        QueryFeed.create(d_out),
        gl.allocate_shared_memory(k.dtype, [2, KEYS, HEIGHT], tile_layout(HEIGHT)),
        gl.allocate_shared_memory(gl.float32, [2, HEIGHT * held_shape[2] // 2], _FLAT),
        StoreRing.create(2, 1),
    )
    schedule = KeySchedule(TileQueue.create(roster, sequences, 4), sequences, ledger, heads_of_a_share)
    spare: gl.constexpr = _REGISTERS - 2 * tiling.registers
    gl.warp_specialize(
        [(_consume, (KeyOwner(space, scoring, half), schedule, gradients, scale)) for half in range(2)]
        + [(_produce, (maps, space, schedule)), (_add_dq, (sums, turns, space, schedule))],
        [4, 1, 1],
        [tiling.registers, spare, spare],
    )
