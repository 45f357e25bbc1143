# %% [markdown]
# # 9. Attention, step by step
#
# Attention is `softmax(q @ k.T * scale) @ v`: two matrix products with a softmax between them. The products run on the
# tensor cores and the softmax on the ordinary ones, so a fast kernel must **make the two run at the same time**. The
# method here is that of FlashAttention-3 (Shah and others, 2024).
#
# The matrix of scores is too large to store. We take the keys in blocks, and keep three things for each query: the
# `peak` score so far, the `sums` of the weights `exp(score - peak)`, and the weighted `total` of the values. When a
# block raises the peak, the other two shrink by a factor to match. At the end the answer is `total / sums`.
#
# A thread block takes 128 queries of one head. It has a producer warp, and two consumers: a warpgroup for each 64
# queries. In their layout a row lies in just four lanes, so a row's maximum takes two shuffles. Here is one
# warp's share of eight keys.

# %%
import math
from functools import partial

import numpy as np
from common import DEVICE, blank, check, compare, normal, show

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import layouts
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.hopper import mbarrier, named_barrier, tma, warpgroup_mma, warpgroup_mma_wait
from gluonlite.nvidia.hopper import TensorDescriptor

ROWS, KEYS, DIM = 64, 128, 128
SCALE = 1 / math.sqrt(DIM)
ACCUMULATOR = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 128, 16])
OPERAND = gl.DotOperandLayout(0, ACCUMULATOR, k_width=2)
BY_ROW = gl.SliceLayout(1, ACCUMULATOR)
SHARED = gl.NVMMASharedLayout(128, 16)
show(layouts.view(gl.NVMMADistributedLayout([2, 0], [1, 1], [16, 8]), [16, 8]))

# %% [markdown]
# ## The plumbing
#
# All of this is from tutorial 8. Queries, keys and values each get a ring of two stages, here called a `Channel`. Both
# consumers read every block of keys and values, while each has one stage of the queries to itself.
#
# The arrays have the shape `[heads * length, DIM]`, and the length is a multiple of 128.


# %%
@gluon.aggregate
class Channel:
    source: tma.tensor_descriptor
    stages: gl.shared_memory_descriptor
    full: gl.shared_memory_descriptor
    empty: gl.shared_memory_descriptor

    @gluon.jit
    def create(source, READERS: gl.constexpr):
        full, empty = mbarrier.allocate_mbarrier(2), mbarrier.allocate_mbarrier(2)
        for stage in gl.static_range(2):
            mbarrier.init(full.index(stage), count=1)
            mbarrier.init(empty.index(stage), count=READERS)
        return Channel(source, gl.allocate_shared_memory(source.dtype, [2, *source.block_shape], SHARED), full, empty)

    @gluon.jit
    def send(self, iteration, row):
        mbarrier.wait(self.empty.index(iteration & 1), phase=(iteration >> 1) - 1)
        mbarrier.expect(self.full.index(iteration & 1), self.source.block_type.nbytes)
        tma.async_load(self.source, [row, 0], self.full.index(iteration & 1), self.stages.index(iteration & 1))

    @gluon.jit
    def wait(self, iteration, pred=True):
        mbarrier.wait(self.full.index(iteration & 1), phase=iteration >> 1, pred=pred)

    @gluon.jit
    def tile(self, iteration):
        return self.stages.index(iteration & 1)

    @gluon.jit
    def release(self, iteration):
        mbarrier.arrive(self.empty.index(iteration & 1))


@gluon.jit
def my_tiles(queries):
    return gl.cdiv(queries.source.shape[0] // (2 * ROWS) - gl.program_id(0), gl.num_programs(0))


@gluon.jit
def first_query(tile):
    return (tile * gl.num_programs(0) + gl.program_id(0)) * 2 * ROWS


@gluon.jit
def produce(queries, keys, values, length):
    blocks = length // KEYS
    for tile in range(my_tiles(queries)):
        for me in gl.static_range(2):
            queries.send(2 * tile + me, first_query(tile) + me * ROWS)
        first_key = first_query(tile) // length * length
        for block in range(blocks):
            keys.send(tile * blocks + block, first_key + block * KEYS)
            values.send(tile * blocks + block, first_key + block * KEYS)


# %% [markdown]
# A consumer keeps its queries in registers. The loop over the keys is the part that we will improve, so it is a
# parameter, and so is the softmax. A jit function is a compile-time value like any other.


# %%
@gluon.jit
def consume(queries, keys, values, out, length, me: gl.constexpr, loop: gl.constexpr, softmax: gl.constexpr):
    buffer = gl.allocate_shared_memory(out.dtype, out.block_shape, SHARED)
    blocks = length // KEYS
    for tile in range(my_tiles(queries)):
        queries.wait(2 * tile + me)
        q = queries.tile(2 * tile + me).load(OPERAND)
        hopper.fence_async_shared()  # TMA will overwrite what these threads have just read
        queries.release(2 * tile + me)
        total, sums = loop(q, keys, values, tile * blocks, (tile + 1) * blocks, me, softmax)
        tma.store_wait(0)
        buffer.store((total * (1 / sums)[:, None]).to(out.dtype))
        hopper.fence_async_shared()
        tma.async_store(out, [first_query(tile) + me * ROWS, 0], buffer)
    tma.store_wait(0)


@gluon.jit
def attention(q, k, v, out, length, loop: gl.constexpr, softmax: gl.constexpr):
    channels = (Channel.create(q, 1), Channel.create(k, 2), Channel.create(v, 2))
    gl.warp_specialize(
        [
            (consume, (*channels, out, length, 0, loop, softmax)),
            (consume, (*channels, out, length, 1, loop, softmax)),
            (produce, (*channels, length)),
        ],
        worker_num_warps=[4, 1],
        worker_num_regs=[232, 40],
    )


# %% [markdown]
# ## Step 1: one thing after another
#
# The weights go from the first product into the second without leaving their registers, as tutorial 6 promised.
# `assert_trivial` makes the compiler refuse the conversion if it would cost anything.


# %%
@gluon.jit
def zeros():
    return gl.zeros([ROWS, 128], gl.float32, ACCUMULATOR)


@gluon.jit
def start_scores(q, keys, iteration):
    return warpgroup_mma(q, keys.tile(iteration).permute((1, 0)), zeros(), use_acc=False, is_async=True)


@gluon.jit
def as_operand(weights):
    return gl.convert_layout(weights.to(gl.bfloat16), OPERAND, assert_trivial=True)


@gluon.jit
def textbook_softmax(scores, peak):
    """The weights, the new peak, and the factor by which what came before must shrink."""
    scores = scores * SCALE
    higher = gl.maximum(peak, gl.max(scores, axis=1))
    return gl.exp(scores - higher[:, None]), higher, gl.exp(peak - higher)


@gluon.jit
def in_order(q, keys, values, first, end, me: gl.constexpr, softmax: gl.constexpr):
    total, peak, sums = zeros(), gl.full([ROWS], -math.inf, gl.float32, BY_ROW), gl.zeros([ROWS], gl.float32, BY_ROW)
    for iteration in range(first, end):
        keys.wait(iteration)
        scores = warpgroup_mma_wait(0, [start_scores(q, keys, iteration)])
        keys.release(iteration)
        weights, peak, factor = softmax(scores, peak)
        sums = sums * factor + gl.sum(weights, axis=1)
        values.wait(iteration)
        total = warpgroup_mma(as_operand(weights), values.tile(iteration), total * factor[:, None])
        values.release(iteration)
    return total, sums


# %% [markdown]
# ## Step 2: a cheaper softmax
#
# The hardware has only `exp2`, so `exp` multiplies by log₂e first. That makes three operations on each score before the
# exponential: scale, subtract, multiply. If the peak stays unscaled, one fused multiply-add does all three.


# %%
@gluon.jit
def fused_softmax(scores, peak):
    FACTOR: gl.constexpr = SCALE * math.log2(math.e)
    higher = gl.maximum(peak, gl.max(scores, axis=1))
    return gl.exp2(gl.fma(scores, FACTOR, (higher * -FACTOR)[:, None])), higher, gl.exp2((peak - higher) * FACTOR)


# %% [markdown]
# ## Step 3: overlap within a warpgroup
#
# Within one block of keys everything depends on what came before. But the softmax of one block does not need the
# weighted sum of the block before. So we delay that sum by an iteration: start this block's scores, start the `pending`
# sum, wait for just the scores, and do the softmax while the tensor cores are still adding.
#
# ```text
# tensor cores:  scores 1 | sum 0     |        scores 2 | sum 1     |
# other cores:            | softmax 1      |            | softmax 2      |
# ```
#
# ## Step 4: take turns
#
# The picture still has gaps, which the other warpgroup can fill if it is half an iteration out of step. Two *named
# barriers* pass a baton between them. A warpgroup waits for the baton with `sync`, starts both its products, and hands
# the baton on with `arrive`, which does not wait. Each barrier counts the 8 warps of both.


# %%
@gluon.jit
def overlapped(q, keys, values, first, end, me: gl.constexpr, softmax: gl.constexpr, BATON: gl.constexpr = False):
    keys.wait(first)
    scores = warpgroup_mma_wait(0, [start_scores(q, keys, first)])
    keys.release(first)
    weights, peak, _ = softmax(scores, gl.full([ROWS], -math.inf, gl.float32, BY_ROW))
    total, sums, pending = zeros(), gl.sum(weights, axis=1), as_operand(weights)
    if BATON and me == 1 and first == 0:
        named_barrier.arrive(0, 8)  # the first warpgroup begins

    keys.wait(first + 1, pred=first + 1 < end)
    for iteration in range(first + 1, end):
        if BATON:
            named_barrier.sync(me, 8)
        scores = start_scores(q, keys, iteration)
        values.wait(iteration - 1)
        total = warpgroup_mma(pending, values.tile(iteration - 1), total, is_async=True)
        if BATON:
            named_barrier.arrive(1 - me, 8)

        scores = warpgroup_mma_wait(1, [scores])
        keys.release(iteration)
        weights, peak, factor = softmax(scores, peak)
        # Waiting here for the next keys also stops the assembler from hoisting the MMA's wait above the whole softmax.
        keys.wait(iteration + 1, pred=iteration + 1 < end)
        total, weights = warpgroup_mma_wait(0, [total, weights])
        values.release(iteration - 1)
        total, sums, pending = total * factor[:, None], sums * factor + gl.sum(weights, axis=1), as_operand(weights)

    values.wait(end - 1)
    total = warpgroup_mma(pending, values.tile(end - 1), total)
    values.release(end - 1)
    return total, sums


@gluon.jit
def taking_turns(q, keys, values, first, end, me: gl.constexpr, softmax: gl.constexpr):
    return overlapped(q, keys, values, first, end, me, softmax, BATON=True)


# %% [markdown]
# ## Step 5: stay resident
#
# Both sides already loop over tiles, so the kernel becomes persistent just by being launched with fewer blocks.


# %%
def attend(q, k, v, out, loop, softmax, persistent=False):
    arrays = zip((q, k, v, out), (ROWS, KEYS, KEYS, ROWS))
    descriptors = [TensorDescriptor(x, [HEADS * LENGTH, DIM], [DIM, 1], [rows, DIM], SHARED) for x, rows in arrays]
    tiles = HEADS * LENGTH // (2 * ROWS)
    attention[(min(tiles, DEVICE.multiprocessors) if persistent else tiles,)](*descriptors, LENGTH, loop, softmax)


def reference(q, k, v):
    scores = q.astype(np.float32) @ k.astype(np.float32).T * SCALE
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return weights @ v.astype(np.float32) / weights.sum(axis=1, keepdims=True)


# %% [markdown]
# ## What each step gained

# %%
HEADS, LENGTH = (64, 4096) if DEVICE.is_gpu else (2, 384)
hosts = [normal(1, HEADS, LENGTH, DIM) for _ in range(3)]
expected = {head: reference(*(host[0, head] for host in hosts)) for head in (0, HEADS - 1)}
q, k, v = map(gluon.to_device, hosts)

versions = {
    "1. one thing after another": partial(attend, loop=in_order, softmax=textbook_softmax),
    "2. a cheaper softmax": partial(attend, loop=in_order, softmax=fused_softmax),
    "3. overlap": partial(attend, loop=overlapped, softmax=fused_softmax),
    "4. take turns": partial(attend, loop=taking_turns, softmax=fused_softmax),
    "5. persistent": partial(attend, loop=taking_turns, softmax=fused_softmax, persistent=True),
}
for name, run in versions.items():
    out = blank(*q.shape)
    run(q, k, v, out)
    for head, answer in expected.items():
        check(out[0, head], answer)
    print("Right:", name)

contenders = {name: partial(run, q, k, v, out) for name, run in versions.items()}
contenders["gluon.kernels.attention"] = partial(gluon.kernels.attention, q, k, v, out=out)
compare(contenders, flops=4 * HEADS * LENGTH * LENGTH * DIM)

# %% [markdown]
# On an H200, for 64 heads of length 4096 in bfloat16:
#
# | Version | TFLOP/s |
# |---|---|
# | 1. One thing after another | 537 |
# | 2. A cheaper softmax | 593 |
# | 3. Overlap | 669 |
# | 4. Take turns | 667 |
# | 5. Persistent | 694 |
# | `gluon.kernels.attention` | 733 |
#
# The baton gained nothing here, so measure before you keep one. The library's kernel also overlaps the end of one tile
# with the start of the next, and can take 160 keys at a time.
#
# ## Exercise
#
# Make `in_order` causal, so that a query sees only the keys up to its own position. Stop at the block on the diagonal,
# in the producer too, and in that block use `gl.where` to set the later keys' scores to `-math.inf`. The tiles then
# differ in length. How would you deal them out to persistent blocks?
