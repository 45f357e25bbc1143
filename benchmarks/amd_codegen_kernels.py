"""Plain Gluon 3.6 kernels for gfx942 (`VERSION` 3) and gfx950 (4). Only the imports differ between the compilers."""

import gluonlite as gluon
from gluonlite import language as gl


@gluon.jit
def offsets(ROWS: gl.constexpr, COLUMNS: gl.constexpr, stride, layout: gl.constexpr):
    rows = gl.arange(0, ROWS, gl.SliceLayout(1, layout))
    return rows[:, None] * stride + gl.arange(0, COLUMNS, gl.SliceLayout(0, layout))[None, :]


@gluon.jit
def gemm(a, b, c, N, K, VERSION: gl.constexpr):
    """`c = a @ b.T` in 128 x 128 x 64 tiles: through registers on gfx942, and straight to LDS on gfx950."""
    blocked: gl.constexpr = gl.BlockedLayout([1, 8], [8, 8], [4, 1], [1, 0])
    shared: gl.constexpr = gl.SwizzledSharedLayout(8, VERSION - 2, 8, [1, 0])
    mfma: gl.constexpr = gl.amd.AMDMFMALayout(VERSION, [16, 16, 16 * (VERSION - 2)], True, [2, 2])
    left: gl.constexpr = gl.DotOperandLayout(0, mfma, 8)
    right: gl.constexpr = gl.DotOperandLayout(1, mfma, 8)
    row, column, tile = gl.program_id(0) * 128, gl.program_id(1) * 128, offsets(128, 64, K, blocked)
    a, b, total = a + row * K, b + column * K, gl.zeros([128, 128], gl.float32, mfma)
    a_stages = gl.allocate_shared_memory(gl.float16, [VERSION - 2, 128, 64], shared)
    b_stages = gl.allocate_shared_memory(gl.float16, [VERSION - 2, 128, 64], shared)
    if VERSION == 3:
        x, y = gl.amd.cdna3.buffer_load(a, tile), gl.amd.cdna3.buffer_load(b, tile)
        for k in range(0, K, 64):
            a_stages.index(0).store(x)
            b_stages.index(0).store(y)
            following = gl.minimum(k + 64, K - 64)
            x, y = gl.amd.cdna3.buffer_load(a + following, tile), gl.amd.cdna3.buffer_load(b + following, tile)
            total = gl.amd.cdna3.mfma(
                a_stages.index(0).load(left), b_stages.index(0).permute((1, 0)).load(right), total
            )
    else:
        gl.amd.cdna4.async_copy.buffer_load_to_shared(a_stages.index(0), a, tile)
        gl.amd.cdna4.async_copy.buffer_load_to_shared(b_stages.index(0), b, tile)
        gl.amd.cdna4.async_copy.commit_group()
        for step in range(K // 64):
            following = gl.minimum(step * 64 + 64, K - 64)
            gl.amd.cdna4.async_copy.buffer_load_to_shared(a_stages.index(~step & 1), a + following, tile)
            gl.amd.cdna4.async_copy.buffer_load_to_shared(b_stages.index(~step & 1), b + following, tile)
            gl.amd.cdna4.async_copy.commit_group()
            gl.amd.cdna4.async_copy.wait_group(1)
            x = gl.amd.cdna4.async_copy.load_shared_relaxed(a_stages.index(step & 1), left)
            y = gl.amd.cdna4.async_copy.load_shared_relaxed(b_stages.index(step & 1).permute((1, 0)), right)
            total = gl.amd.cdna4.mfma(x, y, total)
        gl.amd.cdna4.async_copy.wait_group(0)
    gl.amd.cdna3.buffer_store(total.to(gl.float16), c + row * N + column, offsets(128, 128, N, mfma))


@gluon.jit
def attention(q, k, v, out, length, scale, VERSION: gl.constexpr):
    """One head of dimension 128, with 128 queries to a block. `scale` includes log2(e)."""
    blocked: gl.constexpr = gl.BlockedLayout([1, 8], [4, 16], [4, 1], [1, 0])
    mfma: gl.constexpr = gl.amd.AMDMFMALayout(VERSION, [32, 32, 8 * (VERSION - 2)], True, [4, 1])
    keys = gl.allocate_shared_memory(gl.float16, [64, 128], gl.SwizzledSharedLayout(8, 1, 16, [1, 0]))
    values = gl.allocate_shared_memory(gl.float16, [64, 128], gl.SwizzledSharedLayout(32, 1, 4, [1, 0]))
    first, tile = gl.program_id(0) * 128 * 128, offsets(64, 128, 128, blocked)
    own = gl.amd.cdna3.buffer_load(q + first, offsets(128, 128, 128, gl.DotOperandLayout(0, mfma, 8)))
    peak = gl.full([128], float("-inf"), gl.float32, gl.SliceLayout(1, mfma))
    total, weighted = gl.zeros([128], gl.float32, gl.SliceLayout(1, mfma)), gl.zeros([128, 128], gl.float32, mfma)
    for key in range(0, length, 64):
        keys.store(gl.amd.cdna3.buffer_load(k + key * 128, tile))
        values.store(gl.amd.cdna3.buffer_load(v + key * 128, tile))
        across = keys.permute((1, 0)).load(gl.DotOperandLayout(1, mfma, 8))
        scores = gl.amd.cdna3.mfma(own, across, gl.zeros([128, 64], gl.float32, mfma))
        higher = gl.maximum(peak, gl.max(scores, 1) * scale)
        weights, shrink = gl.exp2(scores * scale - higher[:, None]), gl.exp2(peak - higher)
        peak, total = higher, total * shrink + gl.sum(weights, 1)
        weights = gl.convert_layout(weights.to(gl.float16), gl.DotOperandLayout(0, mfma, 4))
        weighted = gl.amd.cdna3.mfma(weights, values.load(gl.DotOperandLayout(1, mfma, 4)), weighted * shrink[:, None])
    gl.amd.cdna3.buffer_store((weighted / total[:, None]).to(gl.float16), out + first, offsets(128, 128, 128, mfma))


@gluon.jit
def softmax(x, out, rows, columns):
    """Of float32 rows of up to 4096 elements. Each block loops over its share of them."""
    index = gl.arange(0, 4096, gl.BlockedLayout([4], [64], [4], [0]))
    for row in range(gl.program_id(0), rows, gl.num_programs(0)):
        values = gl.load(x + row * columns + index, index < columns, float("-inf"))
        powers = gl.exp(values - gl.max(values, 0))
        gl.store(out + row * columns + index, powers / gl.sum(powers, 0), index < columns)


@gluon.jit
def fp8_gemm(a, b, c, N, K, VERSION: gl.constexpr):
    """`c = a @ b` for a column-major `b`, in 128 x 128 x 128 tiles that wait in registers for the next iteration."""
    across: gl.constexpr = gl.BlockedLayout([1, 16], [8, 8], [4, 1], [1, 0])
    down: gl.constexpr = gl.BlockedLayout([16, 1], [8, 8], [1, 4], [0, 1])
    mfma: gl.constexpr = gl.amd.AMDMFMALayout(VERSION, [16, 16, 32], True, [2, 2])
    a_tile = gl.allocate_shared_memory(a.dtype.element_ty, [128, 128], gl.SwizzledSharedLayout(16, 2, 8, [1, 0]))
    b_tile = gl.allocate_shared_memory(b.dtype.element_ty, [128, 128], gl.SwizzledSharedLayout(16, 2, 8, [0, 1]))
    row, column, total = gl.program_id(0) * 128, gl.program_id(1) * 128, gl.zeros([128, 128], gl.float32, mfma)
    a, a_offsets, b = a + row * K, offsets(128, 128, K, across), b + column * K
    b_offsets = (
        gl.arange(0, 128, gl.SliceLayout(1, down))[:, None] + gl.arange(0, 128, gl.SliceLayout(0, down))[None, :] * K
    )
    x, y = gl.amd.cdna3.buffer_load(a, a_offsets), gl.amd.cdna3.buffer_load(b, b_offsets)
    for k in range(0, K, 128):
        a_tile.store(x)
        b_tile.store(y)
        following = gl.minimum(k + 128, K - 128)
        x, y = gl.amd.cdna3.buffer_load(a + following, a_offsets), gl.amd.cdna3.buffer_load(b + following, b_offsets)
        left, right = a_tile.load(gl.DotOperandLayout(0, mfma, 16)), b_tile.load(gl.DotOperandLayout(1, mfma, 16))
        total = gl.amd.cdna3.mfma(left, right, total)
    gl.amd.cdna3.buffer_store(total.to(gl.float16), c + row * N + column, offsets(128, 128, N, mfma))


@gluon.jit
def mxfp4_gemm(a, a_scales, b, b_scales, c, N, K):
    """`c = a @ b.T` on gfx950, in 128 x 128 x 256 tiles. A byte holds two e2m1 values, and 32 values share a scale."""
    across: gl.constexpr = gl.BlockedLayout([1, 16], [8, 8], [4, 1], [1, 0])
    shared: gl.constexpr = gl.SwizzledSharedLayout(16, 2, 8, [1, 0])
    mfma: gl.constexpr = gl.amd.AMDMFMALayout(4, [16, 16, 128], True, [2, 2])
    left: gl.constexpr = gl.DotOperandLayout(0, mfma, 16)
    right: gl.constexpr = gl.DotOperandLayout(1, mfma, 16)
    a_tile = gl.allocate_shared_memory(gl.uint8, [128, 128], shared)
    b_tile = gl.allocate_shared_memory(gl.uint8, [128, 128], shared)
    row, column, total = gl.program_id(0) * 128, gl.program_id(1) * 128, gl.zeros([128, 128], gl.float32, mfma)
    row_bytes, groups = gl.multiple_of(K // 2, 16), K // 32
    a, b, tile = a + row * row_bytes, b + column * row_bytes, offsets(128, 128, row_bytes, across)
    a_groups = row * groups + offsets(128, 8, groups, gl.amd.cdna4.get_mfma_scale_layout(left, [128, 8]))
    b_groups = column * groups + offsets(128, 8, groups, gl.amd.cdna4.get_mfma_scale_layout(right, [128, 8]))
    x, y = gl.amd.cdna4.buffer_load(a, tile), gl.amd.cdna4.buffer_load(b, tile)
    for k in range(K // 256):
        a_tile.store(x)
        b_tile.store(y)
        x_scale = gl.amd.cdna4.buffer_load(a_scales + k * 8, a_groups)
        y_scale = gl.amd.cdna4.buffer_load(b_scales + k * 8, b_groups)
        following = gl.minimum(k * 128 + 128, row_bytes - 128)
        x, y = gl.amd.cdna4.buffer_load(a + following, tile), gl.amd.cdna4.buffer_load(b + following, tile)
        x_codes, y_codes = a_tile.load(left), b_tile.permute((1, 0)).load(right)
        total = gl.amd.cdna4.mfma_scaled(x_codes, x_scale, "e2m1", y_codes, y_scale, "e2m1", total)
    gl.amd.cdna4.buffer_store(total.to(gl.float16), c + row * N + column, offsets(128, 128, N, mfma))


@gluon.jit
def paged_decode(q, k, v, pages, out, length, scale, VERSION: gl.constexpr):
    """Attention of 16 bfloat16 queries to an fp8 cache of dimension 128, whose pages hold 128 keys each.

    A page of `k` is [key, dimension], and one of `v` is [dimension, key], so both operands are column-major.
    """
    mfma: gl.constexpr = gl.amd.AMDMFMALayout(VERSION, [16, 16, 16 * (VERSION - 2)], True, [1, 4])
    left: gl.constexpr = gl.DotOperandLayout(0, mfma, 16)
    right: gl.constexpr = gl.DotOperandLayout(1, mfma, 16)
    first = gl.program_id(0) * 16 * 128
    own = gl.amd.cdna3.buffer_load(q + first, offsets(16, 128, 128, left))
    down, across = gl.arange(0, 128, gl.SliceLayout(1, right)), gl.arange(0, 128, gl.SliceLayout(0, right))
    within, keys = down[:, None] + across[None, :] * 128, gl.arange(0, 128, gl.SliceLayout(0, mfma))
    peak = gl.full([16], float("-inf"), gl.float32, gl.SliceLayout(1, mfma))
    total, weighted = gl.zeros([16], gl.float32, gl.SliceLayout(1, mfma)), gl.zeros([16, 128], gl.float32, mfma)
    for index in range(gl.cdiv(length, 128)):
        page = gl.load(pages + gl.program_id(0) * gl.cdiv(length, 128) + index).to(gl.int64) * (128 * 128)
        remaining = length - index * 128
        across_keys = gl.amd.cdna3.buffer_load(k + page, within, (across < remaining)[None, :]).to(gl.bfloat16)
        scores = gl.amd.cdna3.mfma(own, across_keys, gl.zeros([16, 128], gl.float32, mfma)) * scale
        scores = gl.where((keys < remaining)[None, :], scores, float("-inf"))
        higher = gl.maximum(peak, gl.max(scores, 1))
        weights, shrink = gl.exp2(scores - higher[:, None]), gl.exp2(peak - higher)
        peak, total = higher, total * shrink + gl.sum(weights, 1)
        values = gl.amd.cdna3.buffer_load(v + page, within).to(gl.bfloat16)
        weighted = gl.amd.cdna3.mfma(
            gl.convert_layout(weights.to(gl.bfloat16), left), values, weighted * shrink[:, None]
        )
    gl.amd.cdna3.buffer_store((weighted / total[:, None]).to(gl.bfloat16), out + first, offsets(16, 128, 128, mfma))
