"""Sums the rows of each block's tiles, passing each tile through a ring in shared memory."""

import numpy as np

import gluonlite as gluon
from gluonlite import language as gl


@gluon.jit
def kernel(x, out, steps):
    layout: gl.constexpr = gl.BlockedLayout([1, 4], [2, 16], [4, 1], [1, 0])
    other: gl.constexpr = gl.BlockedLayout([4, 1], [8, 4], [1, 4], [0, 1])
    swizzled: gl.constexpr = gl.SwizzledSharedLayout(4, 1, 8, [1, 0])
    rows = gl.arange(0, 64, gl.SliceLayout(1, layout))
    columns = gl.arange(0, 64, gl.SliceLayout(0, layout))
    offsets = rows[:, None] * 64 + columns[None, :]
    ring = gl.allocate_shared_memory(gl.float32, [2, 64, 64], swizzled)
    total = gl.zeros([64, 64], gl.float32, other)
    for step in range(steps):
        tile = gl.load(x + (gl.program_id(0) * steps + step) * 4096 + offsets)
        stage = ring.index(step % 2)
        stage.store(tile)
        total = total + stage.load(other)
    sums = gl.convert_layout(gl.sum(total, 1), gl.SliceLayout(1, layout))
    gl.store(out + gl.program_id(0) * 64 + rows, sums)


def run():
    x = np.random.default_rng(0).integers(-9, 9, (2, 3, 64, 64)).astype(np.float32)
    out = np.zeros((2, 64), np.float32)
    kernel[(2,)](x, out, 3, num_warps=4)
    return out, x.sum(axis=(1, 3))
