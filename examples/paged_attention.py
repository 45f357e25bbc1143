"""A variant of attention, built from the library's parts: one new token over pages, with ALiBi. For Ampere and later.

ALiBi (Press and others, 2022) lowers each score by the key's distance from the query, times a slope for each head.
`gluon.kernels.attention_paged` has no such option, but the pages, the mask and the softmax can be borrowed from it.

A CTA of one warp takes one head of keys and all the query heads that share it. It gathers the next tile of tokens with
`cp.async` while the tensor cores work on this one.
"""

import dataclasses
import math

import numpy as np

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels.attention_parts import Band, GroupedRows, PagedRows, Paging, Softmax, Strided, Temperature
from gluonlite.language.nvidia.ampere import async_copy, mma_v2

TOKENS = 16  # A tile has so many. Pages may be of any size.
ROWS = 16  # An `mma.sync` has so many, which is the most query heads that may share a head of keys.
MMA = gl.NVMMADistributedLayout([2, 0], [1, 1], [16, 8])
LEFT, RIGHT = gl.DotOperandLayout(0, MMA, 2), gl.DotOperandLayout(1, MMA, 2)
COPIES = gl.BlockedLayout([1, 8], [4, 8], [1, 1], [1, 0])


@gluon.jit
def fetch(loaders, buffers, tile):
    """Starts copying a tile of keys and one of values. Tokens past the end of the sequence become zero."""
    for side in gl.static_range(2):
        buffer = buffers[side].index(tile % 2)
        pointer, offsets, inside = loaders[side].locate(tile * TOKENS, buffer.shape, COPIES)
        async_copy.async_load(buffer, pointer + offsets, inside)
    async_copy.commit_group()


@gluon.jit
def paged_attention_kernel(queries, cache, out, paging, lengths, slopes, temperature, group, DIM: gl.constexpr):
    dtype: gl.constexpr = queries.base.dtype.element_ty
    shared: gl.constexpr = gl.NVMMASharedLayout.get_default_for([TOKENS, DIM], dtype)
    sequence, head = gl.program_id(0), gl.program_id(1)
    length = gl.load(lengths + sequence)
    loaders = [PagedRows.of(pages, paging, sequence, head, length) for pages in cache]
    buffers = [gl.allocate_shared_memory(dtype, [2, TOKENS, DIM], shared) for _ in cache]
    fetch(loaders, buffers, 0)

    query = GroupedRows.of(queries, sequence, head, group, 0, 1).load(0, (ROWS, DIM), LEFT)
    rows = gl.arange(0, ROWS, gl.SliceLayout(1, MMA))[:, None]
    band = Band(ROWS, length, None, None)  # Every row sees every token.
    softmax, total = Softmax.start((ROWS, TOKENS), MMA, temperature), gl.zeros([ROWS, DIM], gl.float32, MMA)
    for tile in range(gl.cdiv(length, TOKENS)):
        fetch(loaders, buffers, tile + 1)
        async_copy.wait_group(1)
        keys, values = buffers[0].index(tile % 2), buffers[1].index(tile % 2)
        scores = mma_v2(query, keys.permute([1, 0]).load(RIGHT), gl.zeros([ROWS, TOKENS], gl.float32, MMA))
        scores *= 1 / math.sqrt(DIM)
        if slopes is not None:
            distances = length - 1 - (tile * TOKENS + gl.arange(0, TOKENS, gl.SliceLayout(0, MMA))[None, :])
            scores -= gl.load(slopes + head * group + rows, rows < group, 0.0) * distances
        scores = band.masked(scores, rows, tile * TOKENS)

        softmax, shrink = softmax.raise_peak(scores, temperature)
        weights = softmax.weigh(scores, temperature)
        softmax = softmax.add(weights, shrink)
        total = mma_v2(gl.convert_layout(weights.to(dtype), LEFT), values.load(RIGHT), total * shrink[:, None])
    async_copy.wait_group(0)

    factor, _ = softmax.finish(temperature)
    GroupedRows.of(out, sequence, head, group, 0, 1).store(0, total * factor[:, None])


def strided(array, order):
    """Describes an array to the parts, which take [batch or pages, heads, rows, dim]. None adds a dimension."""
    view = gluon.array_view(array)
    shape, strides = ([1 if dim is None else sizes[dim] for dim in order] for sizes in (view.shape, view.strides))
    return Strided.of(dataclasses.replace(view, shape=tuple(shape), strides=tuple(strides)))


def paged_attention(queries, keys, values, table, lengths, slopes=None):
    """Gives the attention of `queries` [sequences, heads, dim] over the first `lengths[s]` tokens of each sequence.

    `keys` and `values` are [pages, tokens in a page, key heads, dim], and row `s` of the int32 `table` lists the pages
    of sequence `s`. `slopes` has a float32 for each head. All arrays are dense. An empty sequence gives zeros.
    """
    sequences, heads, dim = queries.shape
    pages, page_size, key_heads, _ = keys.shape
    if heads % key_heads or heads > ROWS * key_heads:
        raise ValueError(f"{heads} query heads do not make {key_heads} equal groups of at most {ROWS}")
    out = gluon.empty(queries.shape, like=queries)
    paged_attention_kernel[sequences, key_heads](
        strided(queries, (0, 1, None, 2)),
        (strided(keys, (0, 2, 1, 3)), strided(values, (0, 2, 1, 3))),
        strided(out, (0, 1, None, 2)),
        Paging(table, (table.shape[1], 1), pages, gl.constexpr(page_size)),
        *(lengths, slopes, Temperature.of(math.log2(math.e)), heads // key_heads, dim),
        num_warps=1,
    )
    return out


def reference(queries, keys, values, table, lengths, slopes=None):
    """The same attention, by NumPy."""
    out = np.zeros(queries.shape)
    group = queries.shape[1] // keys.shape[2]
    for s in np.flatnonzero(lengths):
        k, v = (np.concatenate(x[table[s]])[: lengths[s]].repeat(group, 1).astype(np.float64) for x in (keys, values))
        scores = np.einsum("hd,thd->ht", queries[s].astype(np.float64), k) / math.sqrt(queries.shape[2])
        if slopes is not None:
            scores -= slopes[:, None] * np.arange(lengths[s])[::-1]
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        out[s] = np.einsum("ht,thd->hd", weights / weights.sum(axis=1, keepdims=True), v)
    return out


if __name__ == "__main__":
    random = np.random.default_rng(0)
    lengths = np.array([150, 1, 64], np.int32)
    table = random.permutation(30).astype(np.int32).reshape(3, 10)
    queries = random.standard_normal((3, 8, 128)).astype(np.float16)
    keys, values = random.standard_normal((2, 30, 16, 2, 128)).astype(np.float16)
    arrays = queries, keys, values, table, lengths, 2 ** -np.arange(1, 9, dtype=np.float32)
    out = gluon.to_host(paged_attention(*map(gluon.to_device, arrays)))
    np.testing.assert_allclose(out, reference(*arrays), rtol=2e-3, atol=2e-3)
    print(f"Paged attention over {lengths} tokens matches NumPy, on: {gluon.device_info().name}")
