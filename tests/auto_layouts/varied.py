"""Triton kernels in the many styles that people write, with no layouts. `CASES` has a launch of each."""

import ml_dtypes
import numpy as np

import gluonlite as triton
import gluonlite.language as tl
from tests.auto_layouts.ordinary import Launch, blank, normal, softmax_of
from tests.support import integers

CASES = {}


def launching(kernel):
    return lambda make: CASES.setdefault(make.__name__.lstrip("_"), (kernel, make))


def indices(high, *shape):
    return np.random.default_rng([high, *shape]).integers(0, high, shape).astype(np.int32)


@triton.jit
def tile_at(pointer, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    return pointer + tl.arange(0, ROWS)[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@triton.jit
def rms_norm(x, weight, out, n, BLOCK: tl.constexpr):
    x += tl.program_id(0).to(tl.int64) * n
    out += tl.program_id(0).to(tl.int64) * n
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        part = tl.load(x + at, at < n, 0.0).to(tl.float32)
        squares += part * part
    scale = 1 / tl.sqrt(tl.sum(squares, 0) / n)
    at = tl.arange(0, BLOCK)
    for _ in tl.range(0, n, BLOCK, num_stages=2):
        tl.store(out + at, tl.load(x + at, at < n) * scale * tl.load(weight + at, at < n), at < n)
        at += BLOCK


@launching(rms_norm)
def _rms_norm():
    x, weight = integers(2, 600), normal(600)
    expected = x / np.sqrt((x.astype(float) ** 2).mean(1, keepdims=True)) * weight
    return Launch((2,), (x, weight, blank(2, 600), 600, 256), {2: expected}, 1e-5)


@triton.jit
def cross_entropy(logits, labels, losses, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    label = tl.load(labels + row)
    if label < 0:
        tl.store(losses + row, 0.0)
        return
    peak, mass = -float("inf"), 0.0
    for start in range(0, n, BLOCK):
        at = start + tl.arange(0, BLOCK)
        part = tl.load(logits + row * n + at, at < n, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(part))
        mass = mass * tl.exp(peak - new_peak) + tl.sum(tl.exp(part - new_peak))
        peak = new_peak
    tl.store(losses + row, peak + tl.log(mass) - tl.load(logits + row * n + label))


@launching(cross_entropy)
def _cross_entropy():
    x = normal(3, 300)
    expected = -np.log(softmax_of(x)[[0, 1, 2], [5, 0, 299]]) * [1, 0, 1]
    return Launch((3,), (x, np.int64([5, -100, 299]), blank(3), 300, 128), {2: expected}, 1e-5)


@triton.jit
def rotary(x, cosines, sines, out, ROWS: tl.constexpr, HALF: tl.constexpr, PAIRED: tl.constexpr):
    tile = tl.load(tile_at(x, ROWS, 2 * HALF))
    cos, sin = tl.load(cosines + tl.arange(0, HALF)), tl.load(sines + tl.arange(0, HALF))
    if PAIRED:
        first, second = tile.reshape(ROWS, HALF, 2).split()
        turned = tl.interleave(first * cos - second * sin, second * cos + first * sin)
    else:
        first, second = tile.reshape(ROWS, 2, HALF).permute(0, 2, 1).split()
        turned = tl.join(first * cos - second * sin, second * cos + first * sin).permute(0, 2, 1).reshape(tile.shape)
    tl.store(tile_at(out, ROWS, 2 * HALF), turned)


def _rotary(first, second, paired):
    x, cos, sin, expected = normal(8, 64), normal(32), normal(32, seed=1), np.zeros((8, 64))
    expected[:, first], expected[:, second] = (
        x[:, first] * cos - x[:, second] * sin,
        x[:, second] * cos + x[:, first] * sin,
    )
    return Launch((1,), (x, cos, sin, blank(8, 64), 8, 32, paired), {3: expected}, 1e-5)


@launching(rotary)
def _rotary_of_neighbours():
    return _rotary(slice(0, None, 2), slice(1, None, 2), True)


@launching(rotary)
def _rotary_of_halves():
    return _rotary(slice(32), slice(32, None), False)


@triton.jit
def embedding(table, tokens, out, counts, n, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    row = tl.arange(0, ROWS)
    token = tl.load(tokens + row, row < n, 0)
    at = token[:, None] * WIDTH + tl.arange(0, WIDTH)
    vectors = tl.load(table + at)
    tl.store(tile_at(out, ROWS, WIDTH), vectors, (row < n)[:, None])
    tl.atomic_add(counts + at, vectors, (row < n)[:, None])


@launching(embedding)
def _embedding():
    table, tokens, sums = integers(9, 64, dtype=np.float32), indices(9, 30), np.zeros((9, 64), np.float32)
    expected = {2: table[tokens], 3: table * np.bincount(tokens, minlength=9)[:, None]}
    return Launch((1,), (table, tokens, blank(30, 64), sums, 30, 32, 64), expected)


@triton.jit
def _then(gate, value, next_gate, next_value):
    return gate * next_gate, value * next_gate + next_value


@triton.jit
def recurrence(gates, values, out, ROWS: tl.constexpr, STEPS: tl.constexpr):
    pair = tl.load(tile_at(gates, STEPS, ROWS)).T, tl.load(tile_at(values, ROWS, STEPS))
    _, states = tl.associative_scan(pair, 1, _then)
    tl.store(tile_at(out, ROWS, STEPS), states + tl.cumsum(states, 0, reverse=True))


@launching(recurrence)
def _recurrence():
    gates, values = np.sign(normal(64, 16)), integers(16, 64, dtype=np.float32)
    states = values.copy()
    for step in range(1, 64):
        states[:, step] += states[:, step - 1] * gates[step]
    return Launch((1,), (gates, values, blank(16, 64), 16, 64), {2: states + states[::-1].cumsum(0)[::-1]})


@triton.jit
def route(scores, chosen, counts, picked, ROWS: tl.constexpr, EXPERTS: tl.constexpr):
    tile = original = tl.load(tile_at(scores, ROWS, EXPERTS))
    total = tl.zeros([EXPERTS], tl.int32)
    for rank in tl.static_range(2):
        best = tl.argmax(tile, 1)
        tl.store(chosen + tl.arange(0, ROWS) * 2 + rank, best)
        tile = tl.where(tl.arange(0, EXPERTS)[None, :] == best[:, None], -float("inf"), tile)
        total += tl.histogram(best, EXPERTS)
    tl.store(counts + tl.arange(0, EXPERTS), total)
    tl.store(picked + tl.arange(0, ROWS)[:, None], tl.gather(tl.flip(original, 1), EXPERTS - 1 - best[:, None], 1))


@launching(route)
def _route():
    scores = normal(32, 16)
    best = np.argsort(-scores)[:, :2]
    expected = {1: best, 2: np.bincount(best.ravel(), minlength=16), 3: np.sort(scores)[:, -2]}
    outputs = blank(32, 2, dtype=np.int32), blank(16, dtype=np.int32), blank(32)
    return Launch((1,), (scores, *outputs, 32, 16), expected)


@triton.jit
def paged_decode(q, k, v, pages, out, length, HEADS: tl.constexpr, PAGE: tl.constexpr, HEAD: tl.constexpr):
    feature = tl.arange(0, HEAD)
    queries = tl.load(tile_at(q, HEADS, HEAD))
    peak, mass = tl.zeros([HEADS], tl.float32) - float("inf"), tl.zeros([HEADS], tl.float32)
    total = tl.zeros([HEADS, HEAD], tl.float32)
    for start in range(0, length, 32):
        position = start + tl.arange(0, 32)
        slot = tl.load(pages + position // PAGE, position < length, 0) * PAGE + position % PAGE
        keys = tl.load(k + slot[None, :] * HEAD + feature[:, None], position[None, :] < length, 0.0)
        values = tl.load(v + slot[:, None] * HEAD + feature[None, :], position[:, None] < length, 0.0)
        if HEADS >= 16:
            scores = tl.dot(queries, keys)
        else:
            scores = tl.sum(queries[:, :, None].to(tl.float32) * keys[None, :, :], 1)
        scores = tl.where(position < length, scores * 0.25, -float("inf"))
        new_peak = tl.maximum(tl.max(scores, 1), peak)
        weights, fade = tl.exp(scores - new_peak[:, None]), tl.exp(peak - new_peak)
        total *= fade[:, None]
        if HEADS >= 16:
            total += tl.dot(weights.to(tl.float16), values)
        else:
            total += tl.sum(weights[:, :, None] * values[None, :, :], 1)
        peak, mass = new_peak, mass * fade + tl.sum(weights, 1)
    tl.store(tile_at(out, HEADS, HEAD), total / mass[:, None])


def _decode(heads):
    q, k, v = (normal(rows, 32, dtype=np.float16, seed=seed) for seed, rows in enumerate((heads, 64, 64)))
    pages = np.int32([2, 0, 3])
    slots = (pages[:, None] * 16 + np.arange(16)).ravel()[:41]
    expected = softmax_of(q.astype(float) @ k[slots].T / 4) @ v[slots]
    return Launch((1,), (q, k, v, pages, blank(heads, 32), 41, heads, 16, 32), {4: expected}, 3e-3)


@launching(paged_decode)
def _decode_with_products():
    return _decode(16)


@launching(paged_decode)
def _decode_with_sums():
    return _decode(2)


@triton.jit
def attention_backward(q, k, v, out_grad, norms, deltas, q_grad, k_grad, v_grad, n, N: tl.constexpr, D: tl.constexpr):
    keys, values = tl.load(tile_at(k, N, D)), tl.load(tile_at(v, N, D))
    key_sums, value_sums = tl.zeros([N, D], tl.float32), tl.zeros([N, D], tl.float32)
    for first in range(0, n, N):
        queries, incoming = tl.load(tile_at(q + first * D, N, D)), tl.load(tile_at(out_grad + first * D, N, D))
        row = first + tl.arange(0, N)
        weights = tl.exp(tl.dot(keys, queries.T) - tl.load(norms + row)[None, :])
        value_sums += tl.dot(weights.to(tl.float16), incoming)
        changes = (weights * (tl.dot(values, incoming.T) - tl.load(deltas + row)[None, :])).to(tl.float16)
        key_sums = tl.dot(changes, queries, key_sums)
        tl.atomic_add(tile_at(q_grad + first * D, N, D), tl.dot(changes.T, keys))
    tl.store(tile_at(k_grad, N, D), key_sums)
    tl.store(tile_at(v_grad, N, D), value_sums)


@launching(attention_backward)
def _attention_backward():
    q, k, v, incoming = (normal(n, 16, dtype=np.float16, seed=i) / 2 for i, n in enumerate((128, 64, 64, 128)))
    scores = q.astype(float) @ k.T
    weights = softmax_of(scores)
    norms, deltas = np.log(np.exp(scores).sum(1)), (weights @ v * incoming).sum(1)
    changes = weights * (incoming.astype(float) @ v.T - deltas[:, None])
    grads = np.zeros((128, 16), np.float32), blank(64, 16), blank(64, 16)
    arguments = q, k, v, incoming, np.float32(norms), np.float32(deltas), *grads, 128, 64, 16
    return Launch((1,), arguments, {6: changes @ k, 7: changes.T @ q, 8: weights.T @ incoming}, 3e-3)


@triton.jit
def four_bit_matmul(a, words, scales, c, K, M: tl.constexpr, N: tl.constexpr, DEEP: tl.constexpr):
    depth, column = tl.arange(0, DEEP), tl.arange(0, N)
    total = tl.zeros([M, N], tl.float32)
    for _ in range(K // DEEP):
        left = tl.load(a + tl.arange(0, M)[:, None] * K + depth[None, :])
        packed = tl.load(words + depth[:, None] // 8 * N + column[None, :])
        right = ((packed >> depth[:, None] % 8 * 4 & 15) - 8).to(tl.float16) * tl.load(scales + column)[None, :]
        total = tl.dot(left, right, acc=total)
        depth += DEEP
    tl.store(tile_at(c, M, N), total)


@launching(four_bit_matmul)
def _four_bit_matmul():
    a, codes, scales = integers(16, 64), indices(16, 64, 32), integers(32)
    words = np.bitwise_or.reduce(codes.reshape(8, 8, 32) << 4 * np.arange(8, dtype=np.int32)[:, None], 1)
    return Launch((1,), (a, words, scales, blank(16, 32), 64, 16, 32, 32), {3: a @ ((codes - 8.0) * scales)})


@triton.jit
def scaled_matmul(a, b, a_scales, b_scales, bias, c, K, M: tl.constexpr, N: tl.constexpr, DEEP: tl.constexpr):
    row, column, depth = tl.arange(0, M), tl.arange(0, N), tl.arange(0, DEEP)
    total = tl.zeros([M, N], tl.float32)
    for step in range(tl.program_id(0), K // DEEP, tl.num_programs(0)):
        left = tl.load(a + row[:, None] * K + step * DEEP + depth[None, :])
        right = tl.load(b + column[None, :] * K + step * DEEP + depth[:, None])
        total += tl.dot(left, right) * tl.load(a_scales + step * M + row)[:, None] * tl.load(b_scales + column)
    if tl.program_id(0) == 0:
        total += tl.load(tile_at(bias, M, N))
    tl.atomic_add(tile_at(c, M, N), total)


def _scaled(dtype):
    a, b, bias = integers(64, 128, dtype=dtype), integers(32, 128, dtype=dtype), integers(64, 32)
    a_scales, b_scales = integers(4, 64, dtype=np.float32), integers(32, dtype=np.float32)
    expected = a.astype(float) * a_scales.T.repeat(32, 1) @ b.astype(float).T * b_scales + bias
    arguments = a, b, a_scales, b_scales, bias, np.zeros((64, 32), np.float32), 128, 64, 32, 32
    return Launch((2,), arguments, {5: expected})


@launching(scaled_matmul)
def _split_k_fp8():
    return _scaled(ml_dtypes.float8_e4m3fn)


@launching(scaled_matmul)
def _split_k_int8():
    return _scaled(np.int8)


@triton.jit
def linear_attention(q, k, v, decays, out, n, C: tl.constexpr, D: tl.constexpr):
    state = tl.zeros([D, D], tl.float32)
    earlier = tl.arange(0, C)[:, None] >= tl.arange(0, C)[None, :]
    k_block = tl.make_block_ptr(k, (D, n), (1, D), (0, 0), (D, C), (0, 1))
    for first in range(0, n, C):
        queries = tl.load(tl.make_block_ptr(q, (n, D), (D, 1), (first, 0), (C, D), (1, 0)), boundary_check=(0, 1))
        values = tl.load(tl.make_block_ptr(v, (n, D), (D, 1), (first, 0), (C, D), (1, 0)), boundary_check=(0,))
        keys = tl.load(k_block, boundary_check=(1,))
        decay = tl.load(tl.make_block_ptr(decays, (n,), (1,), (first,), (C,), (0,)), boundary_check=(0,))
        within = tl.where(earlier, tl.dot(queries, keys) * (decay[:, None] - decay[None, :]), 0)
        result = tl.dot(within.to(values.dtype), values) + tl.dot(queries, state.to(queries.dtype))
        tl.store(tl.make_block_ptr(out, (n, D), (D, 1), (first, 0), (C, D), (1, 0)), result, boundary_check=(0,))
        state += tl.dot(keys, values)
        k_block = tl.advance(k_block, (0, C))


@launching(linear_attention)
def _linear_attention():
    q, k, v = (integers(100, 16, seed=seed) for seed in range(3))
    decays, chunk = integers(100, dtype=np.float32), np.arange(100) // 64
    weights = np.where(chunk[:, None] == chunk, (decays[:, None] - decays) * np.tri(100), np.tri(100))
    expected = q.astype(float) @ k.T * weights @ v
    return Launch((1,), (q, k, v, decays, blank(100, 16), 100, 64, 16), {4: expected})


@triton.jit
def convolution(x, w, out, SIDE: tl.constexpr, CHANNELS: tl.constexpr):
    pixel, channel = tl.arange(0, SIDE * SIDE), tl.arange(0, CHANNELS)
    total = tl.zeros([SIDE * SIDE, CHANNELS], tl.float32)
    for tap in range(9):
        y, z = pixel // SIDE + tap // 3 - 1, pixel % SIDE + tap % 3 - 1
        inside = (y >= 0) & (y < SIDE) & (z >= 0) & (z < SIDE)
        patch = tl.load(x + (y * SIDE + z)[:, None] * CHANNELS + channel, inside[:, None], 0.0)
        total += tl.dot(patch, tl.load(tile_at(w + tap * CHANNELS * CHANNELS, CHANNELS, CHANNELS)))
    tl.store(out + channel[None, :] * SIDE * SIDE + pixel[:, None], tl.maximum(total, 0))


@launching(convolution)
def _convolution():
    x, w = integers(8, 8, 16, dtype=np.float32), integers(3, 3, 16, 16, dtype=np.float32)
    padded = np.pad(x, [(1, 1), (1, 1), (0, 0)])
    total = sum(padded[i : i + 8, j : j + 8] @ w[i, j] for i in range(3) for j in range(3))
    return Launch((1,), (x, w, blank(16, 64), 8, 16), {2: np.maximum(total, 0).reshape(64, 16).T})


@triton.jit
def experts(x, gate, up, order, weights, out, n, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    token = tl.load(order + tl.arange(0, M)).to(tl.int64)
    is_real = token < n
    x_at = x + token[:, None] * K + tl.arange(0, 16)[None, :]
    gated, plain = tl.zeros([M, N], tl.float32), tl.zeros([M, N], tl.float32)
    for done in range(0, K, 16):
        left = tl.load(x_at, is_real[:, None], 0.0)
        gated += tl.dot(left, tl.load(tile_at(gate + done * N, 16, N)))
        plain += tl.dot(left, tl.load(tile_at(up + done * N, 16, N)))
        x_at += 16
    result = gated * tl.sigmoid(gated) * plain * tl.load(weights + token, is_real, 0.0)[:, None]
    tl.store(out + token[:, None] * N + tl.arange(0, N)[None, :], result, is_real[:, None])


@launching(experts)
def _experts():
    x, gate, up = (
        integers(*shape, dtype=ml_dtypes.bfloat16, seed=i) for i, shape in enumerate([(50, 32), *[(32, 32)] * 2])
    )
    weights, order = normal(50), np.random.default_rng(0).permutation(64).astype(np.int32)
    gated, plain = (x.astype(float) @ w.astype(float) for w in (gate, up))
    expected = gated / (1 + np.exp(-gated)) * plain * weights[:, None]
    return Launch((1,), (x, gate, up, order, weights, blank(50, 32), 50, 64, 32, 32), {5: expected}, 1e-4)


@triton.jit
def batches(a, b, c):
    left = tl.load(a + tl.arange(0, 4 * 16 * 32).reshape(2, 2, 16, 32))
    right = tl.load(b + tl.arange(0, 4 * 16 * 32)).reshape(2, 2, 16, 32).permute(0, 1, 3, 2)
    tl.store(c + tl.arange(0, 1024), tl.ravel(tl.dot(left, right)))


@launching(batches)
def _batches():
    a, b = integers(4, 16, 32), integers(4, 16, 32, seed=1)
    return Launch((1,), (a, b, blank(4, 16, 16)), {2: a.astype(float) @ b.transpose(0, 2, 1)})


@triton.jit
def _merged(mean, spread, count, other_mean, other_spread, other_count):
    total = count + other_count
    step = (other_mean - mean) * tl.where(total == 0, 0.0, other_count / total)
    return mean + step, spread + other_spread + (other_mean - mean) * step * count, total


@triton.jit
def generated(x, variances, out, rows, n, XBLOCK: tl.constexpr, RBLOCK: tl.constexpr):
    """Compilers write kernels like this, in which every tensor has the full rank."""
    row = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)[:, None]
    column = tl.arange(0, RBLOCK)[None, :]
    inside = (row < rows) & (column < n) & tl.full([XBLOCK, RBLOCK], True, tl.int1)
    tile = tl.load(x + (row % 4 + 4 * column + 4 * n * (row // 4)), inside, eviction_policy="evict_last", other=0.0)
    ones = tl.where(inside, tl.broadcast_to(tl.full([1, 1], 1, tl.float32), [XBLOCK, RBLOCK]), 0)
    mean, spread, _ = tl.reduce((tile, tl.zeros_like(tile), ones), 1, _merged)
    tl.store(variances + row, spread[:, None] / n, row < rows)
    tl.store(out + column + n * row, tile - mean[:, None], inside)


@launching(generated)
def _generated():
    x = normal(3, 48, 4)
    rows = x.transpose(0, 2, 1).reshape(12, 48)
    expected = {1: rows.var(1), 2: rows - rows.mean(1, keepdims=True)}
    return Launch((2,), (x, blank(12), blank(12, 48), 12, 48, 8, 64), expected, 1e-5)


@triton.jit
def invert_triangle(x, out, N: tl.constexpr):
    index = tl.arange(0, N)
    inverse = -tl.where(index[:, None] > index[None, :], tl.load(tile_at(x, N, N)), 0)
    for step in range(1, N):
        row = tl.sum(tl.where((index == step)[:, None], inverse, 0), 0)
        row += tl.sum(row[:, None] * inverse, 0)
        inverse = tl.where((index == step)[:, None], row, inverse)
    tl.store(tile_at(out, N, N), inverse + (index[:, None] == index[None, :]))


@launching(invert_triangle)
def _invert_triangle():
    x = normal(16, 16) / 4
    return Launch((1,), (x, blank(16, 16), 16), {1: np.linalg.inv(np.tril(x, -1) + np.eye(16))}, 1e-5)


@triton.jit
def balance(x, y, out, limit, N: tl.constexpr):
    """Its tile is in no array, and it meets both its own transpose and its sums along both axes."""
    index = tl.arange(0, N)
    tile = tl.abs(tl.load(x + index)[:, None] - tl.load(y + index)[None, :])
    tile += tile.T
    while tl.max(tile) > limit:
        tile = tile * 0.5
    tl.store(out + index, tl.sum(tile, 0) + tl.min(tile, 1))


@launching(balance)
def _balance():
    x, y = normal(64), normal(64, seed=1)
    tile = abs(x[:, None] - y) + abs(x - y[:, None])
    tile /= 2 ** np.ceil(np.log2(tile.max()))
    return Launch((1,), (x, y, blank(64), 1.0, 64), {2: tile.sum(0) + tile.min(1)}, 1e-5)


@triton.jit
def locked_sum(x, total, lock, N: tl.constexpr):
    at = tl.arange(0, N)
    part = tl.sum(tl.load(tile_at(x + tl.program_id(0) * 4 * N, 4, N)), 0)
    while tl.atomic_cas(lock, 0, 1) == 1:
        pass
    if tl.atomic_add(lock + 1, 1) > 0:
        part += tl.load(total + at)
    tl.store(total + at, part)
    tl.debug_barrier()
    tl.atomic_xchg(lock, 0)


@launching(locked_sum)
def _locked_sum():
    x = integers(12, 32, dtype=np.float32)
    return Launch((3,), (x, blank(32), np.zeros(2, np.int32), 32), {1: x.sum(0)})


@triton.jit
def compact(x, out, scale, N: tl.constexpr):
    """It updates a tile in place that is too small for the warps, and keeps the positive elements in order."""
    values = tl.load(x + tl.arange(0, N))
    tl.store(x + tl.arange(0, N), values * scale)
    place = tl.cumsum((values > 0).to(tl.int32), 0) - 1
    tl.store(out + place, values, values > 0)


@launching(compact)
def _compact():
    x = normal(16)
    return Launch((1,), (x, blank(int((x > 0).sum())), 2.0, 16), {0: 2 * x, 1: x[x > 0]})


@triton.jit
def double_in_place(x, N: tl.constexpr):
    at = x + tl.arange(0, N)
    tl.store(at, 2 * tl.load(at))


@launching(double_in_place)
def _double_in_place():
    return Launch((1,), (normal(16), 16), {0: 2 * normal(16)})


@triton.jit
def microscaled(a, a_scales, b, c, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    left, scales = tl.load(tile_at(a, M, K // 2)), tl.load(tile_at(a_scales, M, K // 32))
    tl.store(tile_at(c, M, N), tl.dot_scaled(left, scales, "e2m1", tl.load(tile_at(b, K, N)), None, "bf16"))


@launching(microscaled)
def _microscaled():
    codes, scales = np.uint8(indices(8, 64, 64)), np.uint8(126 + indices(3, 64, 2))
    a = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes] * 2.0 ** (scales - 127.0).repeat(32, 1)
    b = integers(64, 16, dtype=ml_dtypes.bfloat16)
    arguments = codes[:, ::2] | codes[:, 1::2] << 4, scales, b, blank(64, 16), 64, 16, 64
    return Launch((1,), arguments, {3: a @ b.astype(float)})


@triton.jit
def powers(x, out, count, N: tl.constexpr):
    """The result of a product comes back as both operands of the next."""
    tile = tl.load(tile_at(x, N, N))
    for _ in range(count):
        tile = tl.dot(tile, tile, input_precision="tf32x3")
    tl.store(tile_at(out, N, N), tile)


@launching(powers)
def _powers():
    x = normal(64, 64) / 8
    return Launch((1,), (x, blank(64, 64), 2, 64), {1: np.linalg.matrix_power(x.astype(float), 4)}, 1e-5)
