"""The kernels of memory_bound.py, which runs this file under both gluonlite and Gluon by changing only its imports."""

import gluonlite as gluon
from gluonlite import language as gl


@gluon.jit
def add(x, y, out, n, VECTOR: gl.constexpr, WARPS: gl.constexpr):
    BLOCK: gl.constexpr = VECTOR * 32 * WARPS
    at = gl.program_id(0) * BLOCK + gl.arange(0, BLOCK, gl.BlockedLayout([VECTOR], [32], [WARPS], [0]))
    gl.store(out + at, gl.load(x + at, at < n) + gl.load(y + at, at < n), at < n)


@gluon.jit
def transpose(x, out, rows, columns, TALL: gl.constexpr, WIDE: gl.constexpr, VECTOR: gl.constexpr, WARPS: gl.constexpr):
    READ: gl.constexpr = gl.BlockedLayout([1, VECTOR], [32 * VECTOR // WIDE, WIDE // VECTOR], [WARPS, 1], [1, 0])
    WRITE: gl.constexpr = gl.BlockedLayout([VECTOR, 1], [TALL // VECTOR, 32 * VECTOR // TALL], [1, WARPS], [0, 1])
    top, left = gl.program_id(0) * TALL, gl.program_id(1) * WIDE
    row = top + gl.arange(0, TALL, gl.SliceLayout(1, READ))
    column = left + gl.arange(0, WIDE, gl.SliceLayout(0, READ))
    tile = gl.load(x + row[:, None] * columns + column[None, :])
    row = top + gl.arange(0, TALL, gl.SliceLayout(1, WRITE))
    column = left + gl.arange(0, WIDE, gl.SliceLayout(0, WRITE))
    gl.store(out + column[None, :] * rows + row[:, None], gl.convert_layout(tile, WRITE))


@gluon.jit
def softmax(x, out, n, BLOCK: gl.constexpr, VECTOR: gl.constexpr, WARPS: gl.constexpr):
    at, start = gl.arange(0, BLOCK, gl.BlockedLayout([VECTOR], [32], [WARPS], [0])), gl.program_id(0) * n
    row = gl.load(x + start + at, at < n, other=-float("inf")).to(gl.float32)
    powers = gl.exp(row - gl.max(row, 0))
    gl.store(out + start + at, powers / gl.sum(powers, 0), at < n)


@gluon.jit
def layer_norm(x, weight, bias, out, n, BLOCK: gl.constexpr, VECTOR: gl.constexpr, WARPS: gl.constexpr):
    at, start = gl.arange(0, BLOCK, gl.BlockedLayout([VECTOR], [32], [WARPS], [0])), gl.program_id(0) * n
    row = gl.load(x + start + at, at < n, other=0.0).to(gl.float32)
    centred = gl.where(at < n, row - gl.sum(row, 0) / n, 0.0)
    scale = gl.rsqrt(gl.sum(centred * centred, 0) / n + 1e-5)
    scaled = centred * scale * gl.load(weight + at, at < n).to(gl.float32)
    gl.store(out + start + at, scaled + gl.load(bias + at, at < n).to(gl.float32), at < n)
