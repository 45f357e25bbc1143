# %% [markdown]
# # 13. The backward pass of attention
#
# Training needs the gradients of `q`, `k` and `v`, given `d_out`, the gradient of the result. The weights were too many
# to store, so the forward pass keeps only `lse`, the log of each softmax's denominator. That is enough to **compute any
# tile of the weights again**, with no running peak. Five products then give everything:
#
# ```text
# weights  = exp(q @ k.T * scale - lse)          dv = weights.T @ d_out
# d_scores = weights * (d_out @ v.T - delta)     dk = d_scores.T @ q * scale
#                                                dq = d_scores @ k * scale
# ```
#
# `delta` is the sum along a row of `weights * (d_out @ v.T)`, which equals the much shorter sum of `out * d_out`.
# The method here is that of FlashAttention-3 (Shah and others, 2024). Tutorial 9 has the forward pass.

# %%
import math
from functools import partial

import numpy as np
from common import DEVICE, blank, check, compare, normal

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia.hopper import (
    fence_async_shared,
    mbarrier,
    named_barrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)
from gluonlite.nvidia.hopper import TensorDescriptor

ROWS, DIM = 64, 128
SCALE, LOG2_E = 1 / math.sqrt(DIM), math.log2(math.e)
HEADS, LENGTH = (66, 2048) if DEVICE.is_gpu else (1, 128)
SQUARE = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, ROWS, 16])
WIDE = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, DIM, 16])
OPERAND = gl.DotOperandLayout(0, WIDE, k_width=2)
SHARED, FLAT = gl.NVMMASharedLayout(128, 16), gl.SwizzledSharedLayout(1, 1, 1, [0])

# %% [markdown]
# ## The formulas in NumPy
#
# We check the last head of every kernel against these. The arrays have the shape `[heads * length, DIM]`.

# %%
arrays = [normal(LENGTH, DIM) for _ in range(4)]
q, k, v, d_out = (x.astype(np.float32) for x in arrays)
lse = np.log(np.exp(q @ k.T * SCALE).sum(1))
weights = np.exp(q @ k.T * SCALE - lse[:, None])
delta = (weights @ v * d_out).sum(1)
d_scores = weights * (d_out @ v.T - delta[:, None])
expected = {"dq": d_scores @ k * SCALE, "dk": d_scores.T @ q * SCALE, "dv": weights.T @ d_out}

inputs = [TensorDescriptor.from_tensor(gluon.to_device(np.tile(x, (HEADS, 1))), [ROWS, DIM], SHARED) for x in arrays]
vectors = [gluon.to_device(np.tile(x, HEADS).astype(np.float32)) for x in (lse * LOG2_E, delta)]


def launch(kernel, keys, names, **options):
    """Runs a kernel whose CTAs each take so many `keys`, checks the named gradients, and returns the call."""
    results = {"dq": gluon.to_device(np.zeros((HEADS * LENGTH, DIM), np.float32))}
    results |= {name: blank(HEADS * LENGTH, DIM) for name in ("dk", "dv")}
    dq = TensorDescriptor.from_tensor(results["dq"], [ROWS, ROWS], gl.NVMMASharedLayout(128, 32))
    call = partial(kernel[LENGTH // keys, HEADS], inputs, vectors, dq, results["dk"], results["dv"], LENGTH, **options)
    call()
    for name in names:
        check(results[name][-LENGTH:], expected[name])
    return call


# %% [markdown]
# ## Step 1: hold the keys, and transpose the scores
#
# `dk` and `dv` sum over the queries. So a warpgroup holds 64 keys and walks through the queries, and both sums stay in
# its registers. They need `weights.T` and `d_scores.T` as left operands, and a result can become a left operand for
# free. So we compute the transposes directly, as `k @ q.T` and `v @ d_out.T`. Rows are now keys, and `lse` and `delta`
# broadcast along the columns. They come through shared memory with their queries, so they take registers only briefly.
#
# The second product is started before the first is awaited, so that it runs during the exponentials.


# %%
@gluon.jit
def start_product(left, right):
    return warpgroup_mma(left, right, gl.zeros([ROWS, ROWS], gl.float32, SQUARE), use_acc=False, is_async=True)


@gluon.jit
def transposed_scores(k, v, q, d_out, lse, delta):
    """Gives `weights.T` and `d_scores.T * scale`, for one tile of queries."""
    BY_QUERY: gl.constexpr = gl.SliceLayout(0, SQUARE)
    products, d_weights = start_product(k, q.permute((1, 0))), start_product(v, d_out.permute((1, 0)))
    weights = gl.exp2(warpgroup_mma_wait(1, [products]) * (SCALE * LOG2_E) - lse.load(BY_QUERY)[None, :])
    d_scores = weights * (warpgroup_mma_wait(0, [d_weights]) - delta.load(BY_QUERY)[None, :]) * SCALE
    return weights.to(q.dtype), d_scores.to(q.dtype)


@gluon.jit
def store_rows(out, row, tile):
    rows = row + gl.arange(0, ROWS, gl.SliceLayout(1, WIDE))[:, None]
    gl.store(out + rows * DIM + gl.arange(0, DIM, gl.SliceLayout(0, WIDE))[None, :], tile)


@gluon.jit
def load_keys(inputs, key, loaded, k, v):
    mbarrier.expect(loaded, 2 * inputs[1].block_type.nbytes)
    tma.async_load(inputs[1], [key, 0], loaded, k)
    tma.async_load(inputs[2], [key, 0], loaded, v)


@gluon.jit
def load_queries(inputs, vectors, row, loaded, q, d_out, lse, delta):
    mbarrier.expect(loaded, 2 * (inputs[0].block_type.nbytes + 4 * ROWS))
    tma.async_load(inputs[0], [row, 0], loaded, q)
    tma.async_load(inputs[3], [row, 0], loaded, d_out)
    tma.async_bulk_load(vectors[0] + row, loaded, lse)
    tma.async_bulk_load(vectors[1] + row, loaded, delta)


# %% [markdown]
# ## Step 2: add up `dq` in global memory
#
# `dq` sums over the keys, which other CTAs hold. We could compute the scores yet again in a second kernel that holds
# the queries, for seven products in all. It is faster to let each CTA add its part to a float32 array, which TMA can do
# with no registers. The order of those additions varies, and with it the last bits of the result.
#
# This product needs `d_scores` the right way round. Registers cannot be transposed for free, but shared memory can. We
# make `dq` in halves of 64 columns, because `dk` and `dv` already take 128 registers.


# %%
@gluon.jit
def add_dq(dq, row, HALF: gl.constexpr, half, buffer):
    tma.store_wait(0)  # The half before this one must have left the buffer.
    buffer.store(half)
    fence_async_shared()
    tma.async_atomic_add(dq, [row, HALF * ROWS], buffer)


@gluon.jit
def one_warpgroup(inputs, vectors, dq, dk_out, dv_out, length, WITH_DQ: gl.constexpr):
    q, k, v, d_out = [gl.allocate_shared_memory(gl.bfloat16, [ROWS, DIM], SHARED) for _ in range(4)]
    lse, delta = [gl.allocate_shared_memory(gl.float32, [ROWS], FLAT) for _ in range(2)]
    pooled = gl.allocate_shared_memory(gl.bfloat16, [ROWS, ROWS], SHARED)
    outgoing = gl.allocate_shared_memory(gl.float32, [ROWS, ROWS], dq.layout)
    loaded = mbarrier.allocate_mbarrier()
    mbarrier.init(loaded, count=1)
    first = gl.program_id(1) * length
    key = first + gl.program_id(0) * ROWS
    load_keys(inputs, key, loaded, k, v)
    mbarrier.wait(loaded, phase=0)

    dk, dv = gl.zeros([ROWS, DIM], gl.float32, WIDE), gl.zeros([ROWS, DIM], gl.float32, WIDE)
    for tile in range(length // ROWS):
        row = first + tile * ROWS
        load_queries(inputs, vectors, row, loaded, q, d_out, lse, delta)
        mbarrier.wait(loaded, phase=tile + 1)
        weights, d_scores = transposed_scores(k, v, q, d_out, lse, delta)
        if WITH_DQ:
            pooled.store(d_scores)
            fence_async_shared()
        dv = warpgroup_mma(gl.convert_layout(weights, OPERAND), d_out, dv, is_async=True)
        dk = warpgroup_mma(gl.convert_layout(d_scores, OPERAND), q, dk, is_async=True)
        dk, dv = warpgroup_mma_wait(0, [dk, dv])
        if WITH_DQ:
            for HALF in gl.static_range(2):
                half = start_product(pooled.permute((1, 0)), k.slice(HALF * ROWS, ROWS, dim=1))
                add_dq(dq, row, HALF, warpgroup_mma_wait(0, [half]), outgoing)
    store_rows(dk_out, key, dk)
    store_rows(dv_out, key, dv)
    tma.store_wait(0)


launch(one_warpgroup, ROWS, ["dk", "dv"], WITH_DQ=False)
simple = launch(one_warpgroup, ROWS, ["dq", "dk", "dv"], WITH_DQ=True)

# %% [markdown]
# ## Step 3: two warpgroups that pool their scores
#
# That kernel waits for every load, and adds 32 KiB to global memory for every 64 keys. Now a CTA holds 128 keys, in two
# warpgroups, and a producer warp loads the queries ahead through a ring. Each warpgroup puts its `d_scores` in a shared
# pool, and then computes one half of `dq` from all 128 keys. That halves both the loads and the additions.
#
# The pool has two stages. A warpgroup writes one only after a barrier that the other reached when done with it.


# %%
@gluon.jit
def produce(inputs, vectors, held, ring, length):
    first, (buffers, full, empty), (k, v, loaded) = gl.program_id(1) * length, ring, held
    for HALF in gl.static_range(2):
        key = first + (2 * gl.program_id(0) + HALF) * ROWS
        load_keys(inputs, key, loaded, k.slice(HALF * ROWS, ROWS), v.slice(HALF * ROWS, ROWS))
    for tile in range(length // ROWS):
        stage = tile & 1
        mbarrier.wait(empty.index(stage), phase=(tile >> 1) - 1)
        load_queries(inputs, vectors, first + tile * ROWS, full.index(stage), *[x.index(stage) for x in buffers])


@gluon.jit
def consume(held, ring, pool, outgoing, results, length, HALF: gl.constexpr):
    first, (buffers, full, empty), (k, v, loaded) = gl.program_id(1) * length, ring, held
    dq, dk_out, dv_out = results
    dk, dv = gl.zeros([ROWS, DIM], gl.float32, WIDE), gl.zeros([ROWS, DIM], gl.float32, WIDE)
    mbarrier.wait(loaded, phase=0)
    for tile in range(length // ROWS):
        stage, row = tile & 1, first + tile * ROWS
        q, d_out, lse, delta = [x.index(stage) for x in buffers]
        mbarrier.wait(full.index(stage), phase=tile >> 1)
        weights, d_scores = transposed_scores(
            k.slice(HALF * ROWS, ROWS), v.slice(HALF * ROWS, ROWS), q, d_out, lse, delta
        )
        pool.index(stage).slice(HALF * ROWS, ROWS).store(d_scores)
        dv = warpgroup_mma(gl.convert_layout(weights, OPERAND), d_out, dv, is_async=True)  # It runs during the barrier.
        fence_async_shared()
        named_barrier.sync("pool", 8)
        half = start_product(pool.index(stage).permute((1, 0)), k.slice(HALF * ROWS, ROWS, dim=1))
        dk = warpgroup_mma(gl.convert_layout(d_scores, OPERAND), q, dk, is_async=True)  # It runs while `dq` goes out.
        dv, half = warpgroup_mma_wait(1, [dv, half])
        add_dq(dq, row, HALF, half, outgoing.index(HALF))
        dk = warpgroup_mma_wait(0, [dk])
        mbarrier.arrive(empty.index(stage))
    key = first + (2 * gl.program_id(0) + HALF) * ROWS
    store_rows(dk_out, key, dk)
    store_rows(dv_out, key, dv)
    tma.store_wait(0)


@gluon.jit
def two_warpgroups(inputs, vectors, dq, dk_out, dv_out, length):
    k, v = [gl.allocate_shared_memory(gl.bfloat16, [2 * ROWS, DIM], SHARED) for _ in range(2)]
    tiles = [gl.allocate_shared_memory(gl.bfloat16, [2, ROWS, DIM], SHARED) for _ in range(2)]
    rows = [gl.allocate_shared_memory(gl.float32, [2, ROWS], FLAT) for _ in range(2)]
    pool = gl.allocate_shared_memory(gl.bfloat16, [2, 2 * ROWS, ROWS], SHARED)
    outgoing = gl.allocate_shared_memory(gl.float32, [2, ROWS, ROWS], dq.layout)
    loaded, full, empty = mbarrier.allocate_mbarrier(), mbarrier.allocate_mbarrier(2), mbarrier.allocate_mbarrier(2)
    mbarrier.init(loaded, count=2)
    for stage in gl.static_range(2):
        mbarrier.init(full.index(stage), count=1)
        mbarrier.init(empty.index(stage), count=2)
    held, ring, results = (k, v, loaded), ((*tiles, *rows), full, empty), (dq, dk_out, dv_out)
    shared = held, ring, pool, outgoing, results, length
    producer = (produce, (inputs, vectors, held, ring, length))
    gl.warp_specialize([(consume, (*shared, 0)), (consume, (*shared, 1)), producer], [4, 1], [240, 24])


pooled = launch(two_warpgroups, 2 * ROWS, ["dq", "dk", "dv"])
compare({"one warpgroup": simple, "two warpgroups and a producer": pooled}, flops=10 * HEADS * LENGTH**2 * DIM)

# %% [markdown]
# On an H200, for 66 heads of length 2,048:
#
# | Version | TFLOP/s |
# |---|---|
# | One warpgroup | 326 |
# | Two warpgroups and a producer | 587 |
#
# `gluon.kernels.attention_backward` goes further. Its CTAs are persistent, and a spare warp sends `dq`.
# That warp can also make the CTAs add in a fixed order, so that the bits repeat.
#
# ## Exercise
#
# Make the last kernel causal. A CTA can then skip the queries before its first key, and only the next two tiles of
# queries need a mask. Remember that the scores are transposed. Which CTAs should start first?
