"""Attention for one new token of each sequence, over keys and values kept in pages. For Ampere and later.

A block takes one head of keys and all the query heads that share it. It gathers the next tile of tokens through the
page table with `cp.async` while the tensor cores work on this one.
"""

import math

import numpy as np

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia.ampere import async_copy, mma_v2

TOKENS = 64  # In a tile. Pages may be of any size.
ROWS = 16  # Of an `mma.sync`, so the most query heads that may share a head of keys.

# The four warps split the columns: tokens in the scores, features in the output.
MMA = gl.NVMMADistributedLayout([2, 0], [1, 4], [16, 8])
LEFT, RIGHT = gl.DotOperandLayout(0, MMA, 2), gl.DotOperandLayout(1, MMA, 2)


@gluon.jit
def fetch(keys, values, key_tile, value_tile, pages, first, length, PAGE: gl.constexpr):
    """Starts copying this head's tokens from `first` on. Those past `length` become zero."""
    DIM: gl.constexpr = key_tile.shape[1]
    layout: gl.constexpr = gl.BlockedLayout([1, 8], [256 // DIM, DIM // 8], [4, 1], [1, 0])
    token = first + gl.arange(0, TOKENS, gl.SliceLayout(1, layout))
    slot = gl.load(pages + token // PAGE, token < length, 0).to(gl.int64) * PAGE + token % PAGE
    row = slot * gl.num_programs(1) + gl.program_id(1)
    offsets = row[:, None] * DIM + gl.arange(0, DIM, gl.SliceLayout(0, layout))[None, :]
    async_copy.async_load(key_tile, keys + offsets, (token < length)[:, None])
    async_copy.async_load(value_tile, values + offsets, (token < length)[:, None])
    async_copy.commit_group()


@gluon.jit
def query_offsets(GROUP: gl.constexpr, DIM: gl.constexpr, layout: gl.constexpr):
    """Where this block's query heads are, and which rows of a tile hold one."""
    head = gl.arange(0, ROWS, gl.SliceLayout(1, layout))[:, None]
    first = (gl.program_id(0) * gl.num_programs(1) + gl.program_id(1)) * GROUP
    return (first + head) * DIM + gl.arange(0, DIM, gl.SliceLayout(0, layout))[None, :], head < GROUP


@gluon.jit
def paged_attention_kernel(
    queries, keys, values, out, table, lengths, table_width, GROUP: gl.constexpr, DIM: gl.constexpr, PAGE: gl.constexpr
):
    dtype: gl.constexpr = queries.dtype.element_ty
    shared: gl.constexpr = gl.NVMMASharedLayout.get_default_for([TOKENS, DIM], dtype)
    key_tiles = gl.allocate_shared_memory(dtype, [2, TOKENS, DIM], shared)
    value_tiles = gl.allocate_shared_memory(dtype, [2, TOKENS, DIM], shared)
    pages = table + gl.program_id(0) * table_width
    length = gl.load(lengths + gl.program_id(0))
    fetch(keys, values, key_tiles.index(0), value_tiles.index(0), pages, 0, length, PAGE)

    offsets, real = query_offsets(GROUP, DIM, LEFT)
    query = gl.load(queries + offsets, real, 0.0)
    peak = gl.full([ROWS], -math.inf, gl.float32, gl.SliceLayout(1, MMA))
    mass = gl.zeros_like(peak)
    total = gl.zeros([ROWS, DIM], gl.float32, MMA)
    for step in range(gl.cdiv(length, TOKENS)):
        now, then = step % 2, (step + 1) % 2
        fetch(keys, values, key_tiles.index(then), value_tiles.index(then), pages, (step + 1) * TOKENS, length, PAGE)
        async_copy.wait_group(1)

        key = key_tiles.index(now).permute([1, 0]).load(RIGHT)
        scores = mma_v2(query, key, gl.zeros([ROWS, TOKENS], gl.float32, MMA)) * (math.log2(math.e) / math.sqrt(DIM))
        token = step * TOKENS + gl.arange(0, TOKENS, gl.SliceLayout(0, MMA))
        scores = gl.where(token[None, :] < length, scores, -math.inf)

        # Softmax a tile at a time: what has been summed so far shrinks whenever the peak rises.
        higher = gl.maximum(peak, gl.max(scores, axis=1))
        shrink, weights = gl.exp2(peak - higher), gl.exp2(scores - higher[:, None])
        peak, mass = higher, mass * shrink + gl.sum(weights, axis=1)
        weights = gl.convert_layout(weights.to(dtype), LEFT)
        total = mma_v2(weights, value_tiles.index(now).load(RIGHT), total * shrink[:, None])
    async_copy.wait_group(0)

    offsets, real = query_offsets(GROUP, DIM, MMA)
    gl.store(out + offsets, total / gl.where(mass > 0, mass, 1.0)[:, None], real)


def paged_attention(queries, keys, values, table, lengths):
    """The attention of `queries` [sequences, heads, dim] over the first `lengths[s]` tokens of each sequence.

    `keys` and `values` are [pages, tokens in a page, key heads, dim], and row `s` of the int32 `table` lists the pages
    of sequence `s`. All arrays are dense. An empty sequence gives zeros.
    """
    sequences, heads, dim = queries.shape
    _, page, key_heads, _ = keys.shape
    if heads % key_heads or heads > ROWS * key_heads:
        raise ValueError(f"{heads} query heads do not make {key_heads} equal groups of at most {ROWS}")
    out = gluon.empty(queries.shape, like=queries)
    paged_attention_kernel[sequences, key_heads](
        queries, keys, values, out, table, lengths, table.shape[1], GROUP=heads // key_heads, DIM=dim, PAGE=page
    )
    return out


def reference(queries, keys, values, table, lengths):
    """The same attention, by NumPy."""
    out = np.zeros(queries.shape)
    group = queries.shape[1] // keys.shape[2]
    for s in np.flatnonzero(lengths):
        k, v = (np.concatenate(x[table[s]])[: lengths[s]].repeat(group, 1).astype(np.float64) for x in (keys, values))
        scores = np.einsum("hd,thd->ht", queries[s].astype(np.float64), k) / math.sqrt(queries.shape[2])
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        out[s] = np.einsum("ht,thd->hd", weights / weights.sum(axis=1, keepdims=True), v)
    return out


if __name__ == "__main__":
    random = np.random.default_rng(0)
    lengths = np.array([150, 1, 64], np.int32)
    table = random.permutation(30).astype(np.int32).reshape(3, 10)
    queries = random.standard_normal((3, 8, 128)).astype(np.float16)
    keys, values = random.standard_normal((2, 30, 16, 2, 128)).astype(np.float16)
    arrays = queries, keys, values, table, lengths
    out = gluon.to_host(paged_attention(*map(gluon.to_device, arrays)))
    np.testing.assert_allclose(out, reference(*arrays), rtol=2e-3, atol=2e-3)
    print(f"Paged attention over {lengths} tokens matches NumPy, on: {gluon.device_info().name}")
