"""Doubles an array tile by tile, through one buffer that TMA fills and drains."""

import numpy as np

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.hopper import mbarrier, tma
from gluonlite.nvidia.hopper import TensorDescriptor


@gluon.jit
def kernel(source, target, tiles, column):
    layout: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])
    buffer = gl.allocate_shared_memory(gl.float32, source.block_shape, source.layout)
    ready = mbarrier.allocate_mbarrier()
    mbarrier.init(ready, 1)
    for tile in range(tiles):
        mbarrier.expect(ready, source.block_type.nbytes)
        tma.async_load(source, [tile * 64, 0], ready, buffer)
        mbarrier.wait(ready, tile & 1)
        buffer.store(buffer.load(layout) * 2)
        hopper.fence_async_shared()
        tma.async_store(target, [tile * 64, column], buffer)
        tma.store_wait(0)


def run(tiles=3, column=0):
    x = np.arange(tiles * 64 * 32, dtype=np.float32).reshape(-1, 32)
    out, layout = np.zeros_like(x), gl.NVMMASharedLayout(128, 32)
    source, target = (TensorDescriptor.from_tensor(array, [64, 32], layout) for array in (x, out))
    kernel[(1,)](source, target, tiles, column)
    return out, x * 2
