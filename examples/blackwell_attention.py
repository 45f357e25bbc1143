"""Attention for Blackwell, with the scores, the weights and the sums all in tensor memory.

A CTA takes 128 queries of one head, and has three partitions. One warp loads keys and values. One warp drives the
tensor cores, and keeps the scores a tile ahead. Four warps do the softmax, a row in each thread, and hand the weights
back through tensor memory, where the second product reads them.

No Blackwell card has run it. On any other machine it runs in the simulator.
"""

import math

import numpy as np

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import blackwell
from gluonlite.language.nvidia.blackwell import mbarrier, tcgen05_commit, tcgen05_mma, tma
from gluonlite.nvidia.blackwell import TensorDescriptor

TILE, PANEL = 128, 32


@gluon.aggregate
class Channel:
    """A ring of buffers, in either memory, that one partition fills and another uses. Tile `n` has slot `n % size`."""

    slots: gl.base_value
    full: gl.shared_memory_descriptor
    empty: gl.shared_memory_descriptor

    @gluon.jit
    def around(slots):
        full, empty = mbarrier.allocate_mbarrier(slots.shape[0]), mbarrier.allocate_mbarrier(slots.shape[0])
        for slot in gl.static_range(slots.shape[0]):
            mbarrier.init(full.index(slot), count=1)
            mbarrier.init(empty.index(slot), count=1)
        return Channel(slots, full, empty)

    @gluon.jit
    def to_fill(self, n):
        """Waits until tile `n` may be written. Returns its buffer, and the mbarrier that will say it has been."""
        slot, lap = n % self.slots.shape[0], n // self.slots.shape[0]
        mbarrier.wait(self.empty.index(slot), lap - 1)
        return self.slots.index(slot), self.full.index(slot)

    @gluon.jit
    def to_use(self, n):
        """Waits until tile `n` is there. Returns its buffer, and the mbarrier that will say it has been used."""
        slot, lap = n % self.slots.shape[0], n // self.slots.shape[0]
        mbarrier.wait(self.full.index(slot), lap)
        return self.slots.index(slot), self.empty.index(slot)


@gluon.jit
def fetch(channel, n, source, first_row):
    buffer, full = channel.to_fill(n)
    mbarrier.expect(full, source.block_type.nbytes)
    tma.async_load(source, [gl.program_id(1), first_row, 0], full, buffer)


@gluon.jit
def load(q, k, v, queries, keys, values, tiles):
    fetch(queries, 0, q, gl.program_id(0) * TILE)
    for n in range(tiles):
        fetch(keys, n, k, n * TILE)
        fetch(values, n, v, n * TILE)


@gluon.jit
def as_matrix(buffer):
    return buffer.reshape(buffer.shape[1:])


@gluon.jit
def start_scores(query_tile, keys, scores, n):
    key_tile, keys_used = keys.to_use(n)
    score_tile, scored = scores.to_fill(n)
    transposed = as_matrix(key_tile).permute([1, 0])
    tcgen05_mma(query_tile, transposed, score_tile, use_acc=False, mbarriers=[keys_used, scored])


@gluon.jit
def multiply(queries, keys, values, scores, weights, total, tiles):
    query_tile = as_matrix(queries.to_use(0)[0])
    start_scores(query_tile, keys, scores, 0)
    for n in range(tiles):
        if n + 1 < tiles:
            start_scores(query_tile, keys, scores, n + 1)
        value_tile, values_used = values.to_use(n)
        weight_tile, weights_used = weights.to_use(n)
        tcgen05_mma(weight_tile, as_matrix(value_tile), total, use_acc=n > 0)
        tcgen05_commit(values_used)
        tcgen05_commit(weights_used)


@gluon.jit
def scaled_panel(total, start: gl.constexpr, factor):
    """Returns some columns of the sums, each row times its `factor`. All of them at once would take 128 registers."""
    panel = total.slice(start, PANEL).load()
    factor = gl.convert_layout(factor, gl.SliceLayout(1, panel.type.layout), assert_trivial=True)
    return blackwell.mul2(panel, factor[:, None])


@gluon.jit
def softmax(out, scores, weights, total, tiles, key_count, scale, CAUSAL: gl.constexpr):
    """There is one slot for weights, so when that is empty the product into `total` is done, and it can be rescaled."""
    layout: gl.constexpr = scores.slots.index(0).get_reg_layout()
    rows: gl.constexpr = gl.SliceLayout(1, layout)
    first_row = gl.program_id(0) * TILE
    visible = gl.minimum(first_row + gl.arange(0, TILE, rows) + 1, key_count) if CAUSAL else key_count
    peak, weight_sum = gl.full([TILE], -math.inf, gl.float32, rows), gl.zeros([TILE], gl.float32, rows)
    for n in range(tiles):
        score_tile, scores_used = scores.to_use(n)
        x = score_tile.load(layout)
        mbarrier.arrive(scores_used)
        if n == tiles - 1:  # Only the last tile can hold the diagonal, or the end of the keys.
            columns = gl.arange(0, TILE, gl.SliceLayout(0, layout))[None, :]
            x = gl.where(columns < (visible[:, None] if CAUSAL else visible) - n * TILE, x, -math.inf)
        old_peak, peak = peak, gl.maximum(peak, gl.max(x, axis=1) * scale)
        x, shrink = gl.exp2(blackwell.fma2(x, scale, -peak[:, None])), gl.exp2(old_peak - peak)
        weight_sum = weight_sum * shrink + gl.sum(x, axis=1)
        narrow = x.to(out.dtype)

        weight_tile, weighed = weights.to_fill(n)
        weight_tile.store(gl.convert_layout(narrow, weight_tile.get_reg_layout(), assert_trivial=True))
        if n > 0:
            for start in gl.static_range(0, total.shape[1], PANEL):
                total.slice(start, PANEL).store(scaled_panel(total, start, shrink))
        mbarrier.arrive(weighed)

    weights.to_fill(tiles)
    staged = gl.allocate_shared_memory(out.dtype, out.block_shape, out.layout)
    for start in gl.static_range(0, total.shape[1], PANEL):
        as_matrix(staged).slice(start, PANEL, dim=1).store(scaled_panel(total, start, 1 / weight_sum).to(out.dtype))
    blackwell.fence_async_shared()
    tma.async_store(out, [gl.program_id(1), first_row, 0], staged)
    tma.store_wait(0)


@gluon.jit
def in_tensor_memory(dtype: gl.constexpr, shape: gl.constexpr):
    return blackwell.allocate_tensor_memory(dtype, shape, blackwell.TensorMemoryLayout(shape[-2:], col_stride=1))


@gluon.jit
def attention_kernel(q, k, v, out, scale, CAUSAL: gl.constexpr):
    queries, keys, values = [
        Channel.around(gl.allocate_shared_memory(source.dtype, [size, *source.block_shape], source.layout))
        for source, size in ((q, 1), (k, 2), (v, 2))
    ]
    scores = Channel.around(in_tensor_memory(gl.float32, [2, TILE, TILE]))
    weights = Channel.around(in_tensor_memory(v.dtype, [1, TILE, TILE]))
    total = in_tensor_memory(gl.float32, [TILE, v.block_shape[2]])
    tiles = gl.cdiv(k.shape[1], TILE)
    if CAUSAL:
        tiles = gl.minimum(tiles, gl.program_id(0) + 1)
    gl.warp_specialize(
        [
            (softmax, (out, scores, weights, total, tiles, k.shape[1], scale, CAUSAL)),
            (multiply, (queries, keys, values, scores, weights, total, tiles)),
            (load, (q, k, v, queries, keys, values, tiles)),
        ],
        worker_num_warps=[1, 1],
    )


def attention(q, k, v, causal=False):
    """Returns `softmax(q @ k.mT / sqrt(dim)) @ v`. With `causal`, query `i` sees the keys up to `i`.

    The arrays are [heads, positions, dim], of one 16-bit float type, and `dim` is 64 or 128.
    """
    heads, positions, dim = q.shape
    out, layout = gluon.empty(q.shape, like=q), gl.NVMMASharedLayout(128, 16, rank=3)
    descriptors = [TensorDescriptor.from_tensor(x, [1, TILE, dim], layout) for x in (q, k, v, out)]
    device = gluon.device_info(q)
    target = device.target.name if has_tensor_memory(device) else "sm_100a"
    grid = gluon.cdiv(positions, TILE), heads
    attention_kernel[grid](*descriptors, math.log2(math.e) / math.sqrt(dim), causal, target=target)
    return out


def has_tensor_memory(device):
    return "tcgen05" in device.target.features


def reference(q, k, v, causal=False):
    """The same attention, by NumPy."""
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    weights = np.exp(q @ k.mT / math.sqrt(q.shape[2]))
    weights = np.tril(weights) if causal else weights
    return weights @ v / weights.sum(axis=2, keepdims=True)


if __name__ == "__main__":
    put = gluon.to_device if has_tensor_memory(gluon.device_info()) else gluon.to_host
    q, k, v = np.random.default_rng(0).standard_normal((3, 2, 330, 128)).astype(np.float16)
    out = attention(put(q), put(k), put(v), causal=True)
    np.testing.assert_allclose(gluon.to_host(out), reference(q, k, v, causal=True), rtol=2e-3, atol=2e-3)
    print(f"Causal attention in tensor memory matches NumPy, on: {gluon.device_info(out).name}")
