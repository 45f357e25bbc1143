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
