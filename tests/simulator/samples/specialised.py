"""One partition loads tiles into a ring by TMA, and two others each add them up."""

import numpy as np

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.hopper import mbarrier, tma
from gluonlite.nvidia.hopper import TensorDescriptor


@gluon.jit
def produce(x, ring, full, empty, length):
    for step in range(gl.cdiv(length, 32)):
        stage = step % 2
        mbarrier.wait(empty.index(stage), step // 2 & 1 ^ 1)
        mbarrier.expect(full.index(stage), x.block_type.nbytes)
        tma.async_load(x, [step * 32, 0], full.index(stage), ring.index(stage))


@gluon.jit
def consume(out, ring, full, empty, length):
    layout: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])
    total = gl.zeros([32, 32], gl.float32, layout)
    for step in range(gl.cdiv(length, 32)):
        stage = step % 2
        mbarrier.wait(full.index(stage), step // 2 & 1)
        total += ring.index(stage).load(layout)
        hopper.fence_async_shared()
        mbarrier.arrive(empty.index(stage))
    gl.store(out + gl.arange(0, 32, gl.SliceLayout(0, layout)), gl.sum(total, 0))


@gluon.jit
def kernel(x, out, length):
    ring = gl.allocate_shared_memory(gl.float32, [2, 32, 32], x.layout)
    full = mbarrier.allocate_mbarrier(2)
    empty = mbarrier.allocate_mbarrier(2)
    for stage in gl.static_range(2):
        mbarrier.init(full.index(stage), 1)
        mbarrier.init(empty.index(stage), 2)
    shared = (ring, full, empty, length)
    gl.warp_specialize(
        [(consume, (out, *shared)), (consume, (out + 32, *shared)), (produce, (x, *shared))], [4, 4], [80, 40]
    )


def run(length=256):
    x = np.random.default_rng(0).integers(-9, 9, (length, 32)).astype(np.float32)
    out = np.zeros((2, 32), np.float32)
    kernel[(1,)](TensorDescriptor.from_tensor(x, [32, 32], gl.NVMMASharedLayout(128, 32)), out, length)
    return out, np.stack([x.sum(axis=0)] * 2)
