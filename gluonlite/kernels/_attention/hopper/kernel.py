"""Attention forward, in the manner of FlashAttention-3.

One warp streams queries, keys and values by TMA. Each of two or three warpgroups owns 64 query rows. In a step it
starts the scores of one block of keys and the weighted sum of the block before, then does the softmax while those run.
The warpgroups take turns at starting MMAs, so that the tensor cores work for one while the others do their softmax.

The kernel is persistent, and the rhythm goes on across tiles: the step that finishes one starts the next.
"""

from __future__ import annotations

import math
from typing import Any

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels._attention.parts.softmax import Softmax, by_row
from gluonlite.kernels._common.hopper.ring import Ring
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.hopper import named_barrier, tma

ROWS = 64
"""Of a warpgroup, in each block of the cluster."""


@gluon.aggregate
class Problem:
    """Cuts the work into tiles of query rows, and deals them out."""

    heads: gl.tensor
    group: gl.tensor
    """Query heads for each head of keys."""
    queries: gl.tensor
    keys: gl.tensor
    tiles: gl.tensor
    scale: gl.tuple
    tiling: gl.constexpr

    @gluon.jit
    def number(self, turn: Any) -> Any:
        """This block's tile for a turn. Causal tiles go in twos, a long one and a short one, so that all work alike."""
        if self.tiling.paired:
            return (turn // 2 * gl.num_programs(0) + gl.program_id(0)) * 2 + turn % 2
        return turn * gl.num_programs(0) + gl.program_id(0)

    @gluon.jit
    def locate(self, turn: Any) -> Any:
        """The tile's batch, head and first row, and how many blocks of keys it sees."""
        HEIGHT: gl.constexpr = ROWS * self.tiling.consumers * gl.num_ctas()
        number, per_head = self.number(turn).to(gl.uint32), gl.cdiv(self.queries, HEIGHT).to(gl.uint32)
        head, index, heads = number // per_head, number % per_head, self.heads.to(gl.uint32)
        if self.tiling.causal:
            index = gl.where(index % 2 == 0, per_head - 1 - index // 2, index // 2)
        row = index.to(gl.int32) * HEIGHT
        seen = gl.minimum(self.keys, row + HEIGHT) if self.tiling.causal else self.keys
        return (head // heads).to(gl.int32), (head % heads).to(gl.int32), row, gl.cdiv(seen, self.tiling.columns)


@gluon.aggregate
class Channel:
    """Shared memory and its ring."""

    stages: gl.shared_memory_descriptor
    ring: Ring


@gluon.jit
def _load_block(descriptor: Any, blocks: Any, turn: Any, corner: Any) -> Any:
    stage, barrier = blocks.ring.acquire(turn, descriptor.nbytes_per_cta)
    tma.async_load(descriptor, [*corner, 0], barrier, blocks.stages.index(stage), multicast=True)
    return turn + 1


@gluon.jit
def _produce(q: Any, k: Any, v: Any, queries: Any, blocks: Any, problem: Any) -> None:
    """Keys and values share a ring, in the order of their use: each block of values follows the next of keys."""
    CONSUMERS: gl.constexpr = problem.tiling.consumers
    tile, turn, owed = 0, 0, (0, 0, 0)
    while problem.number(tile) < problem.tiles:
        batch, head, row, count = problem.locate(tile)
        for block in range(count - 1, -1, -1):  # the blocks that need a mask come first
            place = (batch, head // problem.group, block * problem.tiling.columns)
            turn = _load_block(k, blocks, turn, place)
            if block == count - 1:
                stage, barrier = queries.ring.acquire(tile, CONSUMERS * q.nbytes_per_cta)
                for index in gl.static_range(CONSUMERS):
                    corner = [batch, head, row + index * q.block_shape[2], 0]
                    tma.async_load(q, corner, barrier, queries.stages.index(stage).index(index))
            if turn > 1:
                turn = _load_block(v, blocks, turn, owed)
            owed = place
        tile += 1
    _load_block(v, blocks, turn, owed)


@gluon.constexpr_function
def _accumulator_layout(columns: int, blocks: int) -> Any:
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, columns, 16], [[1, 0]] * (blocks - 1))


@gluon.aggregate
class Consumer:
    """What one warpgroup knows. Its methods are the parts of a step."""

    queries: Channel
    blocks: Channel
    problem: Problem
    index: gl.constexpr

    @gluon.jit
    def buffer(self, tile: Any) -> Any:
        """It holds the tile's queries, and at the end its result."""
        return self.queries.stages.index(self.queries.ring.stage(tile)).index(self.index)

    @gluon.jit
    def take_queries(self, tile: Any) -> Any:
        self.queries.ring.wait(tile)
        if self.problem.tiling.queries_in_registers:
            parent: gl.constexpr = _accumulator_layout(self.problem.tiling.columns, gl.num_ctas())
            return self.buffer(tile).load(gl.DotOperandLayout(0, parent, 2))
        return self.buffer(tile)

    @gluon.jit
    def release_queries(self, tile: Any, pred: Any) -> None:
        if pred:
            tma.store_wait(0)
            self.queries.ring.release(tile)

    @gluon.jit
    def take_turn(self) -> None:
        named_barrier.sync(self.index, 8)

    @gluon.jit
    def pass_turn(self) -> None:
        named_barrier.arrive((self.index + 1) % self.problem.tiling.consumers, 8)

    @gluon.jit
    def block(self, turn: Any) -> Any:
        return self.blocks.stages.index(self.blocks.ring.stage(turn))

    @gluon.jit
    def start_scores(self, q: Any, turn: Any) -> Any:
        COLUMNS: gl.constexpr = self.problem.tiling.columns
        keys = self.block(turn).permute((1, 0))
        self.take_turn()
        unused = gl.zeros([q.shape[0], COLUMNS], gl.float32, _accumulator_layout(COLUMNS, gl.num_ctas()))
        return hopper.warpgroup_mma(q, keys, unused, use_acc=False, is_async=True)

    @gluon.jit
    def masked(self, scores: Any, row: Any, block: Any) -> Any:
        layout: gl.constexpr = scores.type.layout
        last = self.problem.keys - 1
        if self.problem.tiling.causal:
            rows = row + self.index * scores.shape[0] + gl.arange(0, scores.shape[0], gl.SliceLayout(1, layout))
            last = gl.minimum(last, rows)[:, None]
        columns = gl.arange(0, scores.shape[1], gl.SliceLayout(0, layout))[None, :]
        last -= block * scores.shape[1]
        # Two bits of a column come from the lane, and moving them over saves registers. In a loop, though, LLVM would
        # then count with a value that differs by lane, which costs the whole kernel a sixth of its speed.
        if not self.problem.tiling.long_diagonal:
            columns, last = columns & ~6, last - (columns & 6)
        return gl.where(columns <= last, scores, -math.inf)

    @gluon.jit
    def softmax(self, scores: Any, peak: Any, row: Any, block: Any, MASK: gl.constexpr) -> Any:
        """The weights, the greatest score so far, and the factor that brings earlier sums to that."""
        if self.problem.tiling.negated:
            scores = -scores
        if MASK and (self.problem.tiling.causal or self.problem.tiling.ragged):
            scores = self.masked(scores, row, block)
        state, weights, factor = peak.weigh(scores, self.problem.scale)
        return weights, state, factor

    @gluon.jit
    def operand(self, weights: Any, total: Any) -> Any:
        rounded = weights.to(self.blocks.stages.dtype)
        return gl.convert_layout(rounded, gl.DotOperandLayout(0, total.type.layout, 2), assert_trivial=True)

    @gluon.jit
    def step(self, q: Any, state: Any, peak: Any, turn: Any, row: Any, block: Any, MASK: gl.constexpr) -> Any:
        """Adds the pending weights' block to the total, and gives the softmax of the next block."""
        pending, total, adds = state
        scores = self.start_scores(q, turn)
        self.blocks.ring.wait(turn + 1)
        total = hopper.warpgroup_mma(pending, self.block(turn + 1), total, use_acc=adds, is_async=True)
        self.pass_turn()
        scores = hopper.warpgroup_mma_wait(1, [scores])
        self.blocks.ring.release(turn)
        weights, peak, factor = self.softmax(scores, peak, row, block, MASK)
        # Waiting here for the next step's block also keeps the assembler from hoisting the MMA's wait to the top.
        self.blocks.ring.wait(turn + 2)
        total, weights = hopper.warpgroup_mma_wait(0, [total, weights])
        self.blocks.ring.release(turn + 1)
        return total, weights, peak, factor

    @gluon.jit
    def store(self, out: Any, lse: Any, tile: Any, corner: Any, total: Any, peak: Any) -> None:
        batch, head, row = corner[0], corner[1], corner[2] + self.index * total.shape[0]
        factor, log_total = peak.finish(self.problem.scale)
        self.buffer(tile).store((total * by_row(factor, total)).to(out.dtype))
        hopper.fence_async_shared()
        tma.async_store(out, [batch, head, row, 0], self.buffer(tile))
        if lse is not None:
            rows = row + gl.arange(0, total.shape[0], factor.type.layout)
            first = (batch.to(gl.int64) * self.problem.heads + head) * self.problem.queries
            gl.store(lse + first + rows, log_total, rows < self.problem.queries)


@gluon.jit
def _consume(self: Any, out: Any, lse: Any) -> None:
    problem = self.problem
    tiling: gl.constexpr = problem.tiling
    HEIGHT: gl.constexpr = out.block_shape[2]
    DIM: gl.constexpr = out.block_shape[3]
    lowest = Softmax.start((HEIGHT, tiling.columns), _accumulator_layout(tiling.columns, gl.num_ctas()), problem.scale)
    total = gl.zeros([HEIGHT, DIM], gl.float32, _accumulator_layout(DIM, gl.num_ctas()))
    if self.index == tiling.consumers - 1:
        self.pass_turn()

    tile, turn = 0, 1
    batch, head, row, count = problem.locate(tile)
    q = self.take_queries(tile)
    self.blocks.ring.wait(gl.to_tensor(0))
    scores = self.start_scores(q, gl.to_tensor(0))
    self.pass_turn()
    scores = hopper.warpgroup_mma_wait(0, [scores])
    self.blocks.ring.release(gl.to_tensor(0))
    weights, peak, _ = self.softmax(scores, lowest, row, count - 1, True)
    self.blocks.ring.wait(turn)
    peak, pending = peak.add(weights), self.operand(weights, total)

    while problem.number(tile) < problem.tiles:
        # Blocks below `clear` lie wholly before the diagonal.
        clear = gl.minimum((row + 1) // tiling.columns, count - 1) if tiling.long_diagonal else count - 1
        for MASK in gl.static_range(int(tiling.long_diagonal), -1, -1):
            for block in range(count - 2 if MASK else clear - 1, clear - 1 if MASK else -1, -1):
                state = (pending, total, block < count - 2)
                total, weights, peak, factor = self.step(q, state, peak, turn, row, block, MASK)
                peak, pending = peak.add(weights, factor), self.operand(weights, total)
                total *= by_row(factor, total)
                self.release_queries(tile - 1, block == count - 2 and tile > 0)
                turn += 2
        self.release_queries(tile - 1, count == 1 and tile > 0)
        corner, adds = (batch, head, row), count > 1
        if problem.number(tile + 1) < problem.tiles:
            batch, head, row, count = problem.locate(tile + 1)
            q = self.take_queries(tile + 1)
            total, weights, first_peak, _ = self.step(q, (pending, total, adds), lowest, turn, row, count - 1, True)
            if tiling.long_diagonal:  # each order is the one in which the assembler finds enough registers
                self.store(out, lse, tile, corner, total, peak)
            first_peak, pending = first_peak.add(weights), self.operand(weights, total)
            if not tiling.long_diagonal:
                self.store(out, lse, tile, corner, total, peak)
            peak = first_peak
            turn += 2
        else:
            total = hopper.warpgroup_mma(pending, self.block(turn), total, use_acc=adds)
            self.store(out, lse, tile, corner, total, peak)
        tile += 1
    tma.store_wait(0)


@gluon.jit(do_not_specialize=["heads", "group", "queries", "keys", "tiles"])
def attention(
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    lse: Any,
    heads: Any,
    group: Any,
    queries: Any,
    keys: Any,
    tiles: Any,
    scale: Any,
    tiling: gl.constexpr,
    layouts: gl.constexpr,
) -> None:
    """The descriptors are [batch, heads, length, dim]. `layouts` are those of a tile of queries and a block of keys."""
    CONSUMERS: gl.constexpr = tiling.consumers
    for descriptor in (q, k, v, out):
        tma.prefetch_descriptor(descriptor)
    rows = gl.allocate_shared_memory(q.dtype, [2, CONSUMERS, *q.block_shape[2:]], layouts[0])
    blocks = gl.allocate_shared_memory(k.dtype, [tiling.stages, *k.block_shape[2:]], layouts[1])
    channels = Channel(rows, Ring.create(2, CONSUMERS)), Channel(blocks, Ring.create(tiling.stages, CONSUMERS))  # type: ignore[call-arg]
    problem = Problem(heads, group, queries, keys, tiles, scale, tiling)  # type: ignore[call-arg]
    gl.warp_specialize(
        [(_consume, (Consumer(*channels, problem, index), out, lse)) for index in range(CONSUMERS)]  # type: ignore[call-arg]
        + [(_produce, (q, k, v, *channels, problem))],
        [4] * (CONSUMERS - 1) + [1],
        [232, 40] if CONSUMERS == 2 else [160, 160, 32],
    )
