"""Adds up tiles that cp.async brings in, one step ahead of their use."""

import numpy as np

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia.ampere import async_copy


@gluon.jit
def kernel(x, out, steps):
    copying: gl.constexpr = gl.BlockedLayout([4], [32], [4], [0])
    reading: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    offsets = gl.arange(0, 512, copying)
    ring = gl.allocate_shared_memory(gl.int32, [2, 512], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    async_copy.async_load(ring.index(0), x + offsets)
    async_copy.commit_group()
    total = gl.zeros([512], gl.int32, reading)
    for step in range(steps):
        async_copy.async_load(ring.index((step + 1) % 2), x + (step + 1) * 512 + offsets, mask=step + 1 < steps)
        async_copy.commit_group()
        async_copy.wait_group(1)
        total += ring.index(step % 2).load(reading)
    gl.store(out + gl.arange(0, 512, reading), total)


def run():
    x, out = np.arange(4 * 512, dtype=np.int32).reshape(4, 512), np.zeros(512, np.int32)
    kernel[(1,)](x, out, 4)
    return out, x.sum(axis=0)
