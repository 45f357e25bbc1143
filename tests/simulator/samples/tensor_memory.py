"""Two products in a row, as in attention: the second one's A replaces the first one's result in tensor memory."""

import numpy as np

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import blackwell
from gluonlite.language.nvidia.blackwell import mbarrier, tma
from gluonlite.nvidia.hopper import TensorDescriptor


@gluon.jit
def kernel(q, k, out, steps):
    queries = gl.allocate_shared_memory(gl.float16, [128, 32], q.layout)
    keys = gl.allocate_shared_memory(gl.float16, [32, 32], k.layout)
    layout: gl.constexpr = blackwell.TensorMemoryLayout((128, 32), 1)
    scores = blackwell.allocate_tensor_memory(gl.float32, [128, 32], layout)
    total = blackwell.allocate_tensor_memory(gl.float32, [128, 32], layout)
    weights = scores.slice(0, 16)._reinterpret(gl.float16, [128, 32], layout)
    loaded, scored, summed = mbarrier.allocate_mbarrier(), mbarrier.allocate_mbarrier(), mbarrier.allocate_mbarrier()
    mbarrier.init(loaded, 1)
    mbarrier.init(scored, 1)
    mbarrier.init(summed, 1)
    for step in range(steps):
        mbarrier.expect(loaded, q.block_type.nbytes + k.block_type.nbytes)
        tma.async_load(q, [128 * step, 0], loaded, queries)
        tma.async_load(k, [32 * step, 0], loaded, keys)
        mbarrier.wait(loaded, step & 1)
        blackwell.tcgen05_mma(queries, keys.permute((1, 0)), scores, use_acc=False, mbarriers=[scored])
        mbarrier.wait(scored, step & 1)
        weights.store(gl.convert_layout(scores.load().to(gl.float16), weights.get_reg_layout()))
        blackwell.tcgen05_mma(weights, keys, total, use_acc=step > 0)
        blackwell.tcgen05_commit(summed)
        mbarrier.wait(summed, step & 1)
    registers: gl.constexpr = total.get_reg_layout()
    rows, columns = gl.arange(0, 128, gl.SliceLayout(1, registers)), gl.arange(0, 32, gl.SliceLayout(0, registers))
    gl.store(out + rows[:, None] * 32 + columns[None, :], total.load())


def run(steps=3):
    q, k = (np.random.default_rng(rows).integers(-2, 3, (steps, rows, 32)).astype(np.float16) for rows in (128, 32))
    tiles = [TensorDescriptor.from_tensor(x.reshape(-1, 32), x.shape[1:], gl.NVMMASharedLayout(64, 16)) for x in (q, k)]
    out = np.zeros((128, 32), np.float32)
    kernel[(1,)](*tiles, out, steps, num_warps=8, target="sm_100a")
    return out, (q.astype(np.float32) @ k.transpose(0, 2, 1) @ k).sum(axis=0)
