"""A GEMM of one tile: TMA loads, a warpgroup MMA for each step along K, and a TMA store."""

import numpy as np

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.hopper import mbarrier, tma
from gluonlite.nvidia.hopper import TensorDescriptor


@gluon.jit
def kernel(a, b, c, steps):
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], [16, 64, 16])
    left = gl.allocate_shared_memory(gl.float16, a.block_shape, a.layout)
    right = gl.allocate_shared_memory(gl.float16, b.block_shape, b.layout)
    ready = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(ready, 1)
    total = gl.zeros(c.block_shape, gl.float32, layout)
    for step in range(steps):
        mbarrier.expect(ready, a.block_type.nbytes + b.block_type.nbytes)
        tma.async_load(a, [0, step * 64], ready, left)
        tma.async_load(b, [step * 64, 0], ready, right)
        mbarrier.wait(ready, step & 1)
        total = hopper.warpgroup_mma(left, right, total, is_async=True)
        total = hopper.warpgroup_mma_wait(0, [total])
    mbarrier.invalidate(ready)
    staging = gl.allocate_shared_memory(gl.float16, c.block_shape, c.layout)
    staging.store(total.to(gl.float16))
    hopper.fence_async_shared()
    tma.async_store(c, [0, 0], staging)
    tma.store_wait(0)


def run(rows=64, steps=3):
    random = np.random.default_rng(0)
    a, b = (random.integers(-2, 3, shape).astype(np.float16) for shape in [(rows, 192), (192, 64)])
    c, layout = np.zeros((rows, 64), np.float16), gl.NVMMASharedLayout(128, 16)
    blocks = [rows, 64], [64, 64], [rows, 64]
    descriptors = [TensorDescriptor.from_tensor(x, block, layout) for x, block in zip((a, b, c), blocks)]
    kernel[(1,)](*descriptors, steps, num_warps=rows // 16)
    return c, a[:, : 64 * steps] @ b[: 64 * steps]
