"""Ordinary Triton kernels, with no layouts. plain_triton.py also runs them under Triton, with its imports."""

import gluonlite as triton
import gluonlite.language as tl


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < n
    total = tl.load(x + at, mask=inside) + tl.load(y + at, mask=inside)
    tl.store(out + at, total, mask=inside)


@triton.jit
def softmax(x, out, n, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * n + column
    row = tl.load(x + at, mask=column < n, other=-float("inf")).to(tl.float32)
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + at, powers / tl.sum(powers, axis=0), mask=column < n)


@triton.jit
def layer_norm(x, weight, bias, out, means, scales, n, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    column = tl.arange(0, BLOCK)
    inside = column < n
    values = tl.load(x + row * n + column, mask=inside, other=0.0).to(tl.float32)
    mean = tl.sum(values) / n
    centred = tl.where(inside, values - mean, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred) / n + 1e-5)
    tl.store(means + row, mean)
    tl.store(scales + row, scale)
    result = centred * scale * tl.load(weight + column, mask=inside) + tl.load(bias + column, mask=inside)
    tl.store(out + row * n + column, result, mask=inside)


@triton.jit
def layer_norm_backward(
    x, weight, means, scales, out_grad, x_grad, weight_grad, bias_grad, rows, n, ROWS: tl.constexpr, BLOCK: tl.constexpr
):
    """Each program takes every `num_programs`-th tile of rows, and adds its share to the two parameters' gradients."""
    column = tl.arange(0, BLOCK)
    gain = tl.load(weight + column, mask=column < n, other=0.0).to(tl.float32)
    weight_sums = tl.zeros([ROWS, BLOCK], tl.float32)
    bias_sums = tl.zeros([ROWS, BLOCK], tl.float32)
    for first in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        row = first + tl.arange(0, ROWS)
        at = row[:, None] * n + column[None, :]
        inside = (row[:, None] < rows) & (column[None, :] < n)
        values = tl.load(x + at, mask=inside, other=0.0).to(tl.float32)
        incoming = tl.load(out_grad + at, mask=inside, other=0.0).to(tl.float32)
        mean = tl.load(means + row, mask=row < rows, other=0.0)
        scale = tl.load(scales + row, mask=row < rows, other=0.0)
        normed = (values - mean[:, None]) * scale[:, None]
        weighted = incoming * gain[None, :]
        correction = normed * tl.sum(normed * weighted, axis=1)[:, None] + tl.sum(weighted, axis=1)[:, None]
        tl.store(x_grad + at, (weighted - correction / n) * scale[:, None], mask=inside)
        weight_sums += incoming * normed
        bias_sums += incoming
    tl.atomic_add(weight_grad + column, tl.sum(weight_sums, axis=0), mask=column < n, sem="relaxed")
    tl.atomic_add(bias_grad + column, tl.sum(bias_sums, axis=0), mask=column < n, sem="relaxed")


@triton.jit
def dropout(x, out, n, chance, seed, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at, mask=at < n)
    kept = tl.rand(seed, at) > chance
    tl.store(out + at, tl.where(kept, values / (1 - chance), 0.0), mask=at < n)


@triton.jit
def transpose(x, out, rows, columns, TALL: tl.constexpr, WIDE: tl.constexpr):
    row = tl.program_id(0) * TALL + tl.arange(0, TALL)
    column = tl.program_id(1) * WIDE + tl.arange(0, WIDE)
    inside = (row[:, None] < rows) & (column[None, :] < columns)
    tile = tl.load(x + row[:, None] * columns + column[None, :], mask=inside)
    tl.store(out + column[None, :] * rows + row[:, None], tile, mask=inside)


@triton.jit
def sort(x, out, ROWS: tl.constexpr, LENGTH: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    at = row[:, None] * LENGTH + tl.arange(0, LENGTH)[None, :]
    values = tl.load(x + at)
    tl.store(out + at, tl.sort(values, dim=1))


@triton.jit
def quantise(x, codes, scales, ROWS: tl.constexpr, GROUP: tl.constexpr):
    """Rounds each group to 4 bits with a scale of its own, and packs neighbours into bytes."""
    group = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    values = tl.load(x + group[:, None] * GROUP + tl.arange(0, GROUP)[None, :]).to(tl.float32)
    scale = tl.max(tl.abs(values), axis=1) / 7
    levels = (values * (1 / scale)[:, None] + 8.5).to(tl.uint8)
    low, high = tl.split(tl.reshape(levels, [ROWS, GROUP // 2, 2]))
    tl.store(codes + group[:, None] * (GROUP // 2) + tl.arange(0, GROUP // 2)[None, :], low | (high << 4))
    tl.store(scales + group, scale)


@triton.jit
def matmul(
    a, b, c, M, N, K, a_m, a_k, b_k, b_n, TALL: tl.constexpr, WIDE: tl.constexpr, DEEP: tl.constexpr, BAND: tl.constexpr
):
    """Programs go down bands of `BAND` rows of tiles. Indices past the edge wrap around, and are not stored."""
    in_band = BAND * tl.cdiv(N, WIDE)
    top = tl.program_id(0) // in_band * BAND
    height = min(tl.cdiv(M, TALL) - top, BAND)
    row = (top + tl.program_id(0) % in_band % height) * TALL + tl.arange(0, TALL)
    column = tl.program_id(0) % in_band // height * WIDE + tl.arange(0, WIDE)
    depth = tl.arange(0, DEEP)
    a_at = a + (row % M)[:, None] * a_m + depth[None, :] * a_k
    b_at = b + depth[:, None] * b_k + (column % N)[None, :] * b_n
    total = tl.zeros([TALL, WIDE], tl.float32)
    for done in range(0, K, DEEP):
        left = tl.load(a_at, mask=depth[None, :] < K - done, other=0.0)
        right = tl.load(b_at, mask=depth[:, None] < K - done, other=0.0)
        total = tl.dot(left, right, total)
        a_at += DEEP * a_k
        b_at += DEEP * b_k
    result = total.to(c.dtype.element_ty)
    tl.store(c + row[:, None] * N + column[None, :], result, mask=(row[:, None] < M) & (column[None, :] < N))


@triton.jit
def grouped_matmul(a, b, c, starts, groups, N, K, TALL: tl.constexpr, WIDE: tl.constexpr, DEEP: tl.constexpr):
    """Multiplies the rows from `starts[g]` up to `starts[g + 1]` by `b[g]`. The programs take the tiles in turn."""
    tile, passed = tl.program_id(0), 0
    across = N // WIDE
    for group in range(groups):
        first, end = tl.load(starts + group), tl.load(starts + group + 1)
        count = tl.cdiv(end - first, TALL) * across
        while tile < passed + count:
            row = first + (tile - passed) // across * TALL + tl.arange(0, TALL)
            column = (tile - passed) % across * WIDE + tl.arange(0, WIDE)
            total = tl.zeros([TALL, WIDE], tl.float32)
            for done in range(0, K, DEEP):
                depth = done + tl.arange(0, DEEP)
                left = tl.load(a + row[:, None] * K + depth[None, :], mask=row[:, None] < end, other=0.0)
                right = tl.load(b + (group * K + depth[:, None]) * N + column[None, :])
                total += tl.dot(left, right)
            result = total.to(c.dtype.element_ty)
            tl.store(c + row[:, None] * N + column[None, :], result, mask=row[:, None] < end)
            tile += tl.num_programs(0)
        passed += count


@triton.jit
def attention(
    q, k, v, out, length, scale, QUERIES: tl.constexpr, KEYS: tl.constexpr, HEAD: tl.constexpr, CAUSAL: tl.constexpr
):
    """The length is a multiple of both tiles."""
    head = tl.program_id(1) * length * HEAD
    query = tl.program_id(0) * QUERIES + tl.arange(0, QUERIES)
    feature = tl.arange(0, HEAD)
    queries = tl.load(q + head + query[:, None] * HEAD + feature[None, :])
    peak = tl.full([QUERIES], -float("inf"), tl.float32)
    mass = tl.zeros([QUERIES], tl.float32)
    total = tl.zeros([QUERIES, HEAD], tl.float32)
    for first in range(0, (tl.program_id(0) + 1) * QUERIES if CAUSAL else length, KEYS):
        key = first + tl.arange(0, KEYS)
        at = head + key[:, None] * HEAD + feature[None, :]
        keys = tl.load(k + at)
        scores = tl.dot(queries, tl.trans(keys)) * (scale * 1.44269504)
        if CAUSAL:
            scores = tl.where(query[:, None] >= key[None, :], scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, axis=1))
        weights = tl.exp2(scores - new_peak[:, None])
        fade = tl.exp2(peak - new_peak)
        mass = mass * fade + tl.sum(weights, axis=1)
        values = tl.load(v + at)
        total = tl.dot(weights.to(values.dtype), values, total * fade[:, None])
        peak = new_peak
    result = (total / mass[:, None]).to(out.dtype.element_ty)
    tl.store(out + head + query[:, None] * HEAD + feature[None, :], result)
