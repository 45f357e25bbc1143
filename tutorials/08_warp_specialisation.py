# %% [markdown]
# # 8. Warp specialisation and clusters
#
# In the persistent GEMM one loop did two jobs, and had to work out where the loads would be three steps later. It is
# simpler to **give each job its own warps**. `gl.warp_specialize` runs several functions at once in one block, each on
# a *partition* of its warps. A *producer* of one warp does nothing but load. The *consumer*, our eight warps, does
# nothing but multiply and store. Each is a plain loop, and the producer runs as far ahead as the ring allows.

# %%
from functools import partial

import numpy as np
from common import DEVICE, blank, check, compare, normal, show

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import layouts
from gluonlite.language.nvidia.hopper import fence_async_shared, mbarrier, tma, warpgroup_mma, warpgroup_mma_wait
from gluonlite.nvidia.hopper import TensorDescriptor

ROWS, COLUMNS, DEPTH, STAGES = 128, 256, 64, 4

# %% [markdown]
# ## Full and empty
#
# Partitions share no registers, and the compiler puts no barriers between them. They talk through mbarriers, two for
# each stage:
#
# | mbarrier | Its phase ends when | Who waits |
# |---|---|---|
# | `full` | The stage's bytes have landed | The consumer, before it reads |
# | `empty` | The consumer has arrived, having finished reading | The producer, before it overwrites |
#
# On lap `n` the producer waits for phase `n - 1` of `empty`. A new mbarrier counts as having finished phase -1, so the
# first lap does not wait. A partition arrives as one, however many threads it has.
#
# Until the section on clusters, read `gl.num_ctas()` as 1, and ignore `all_ctas` and `multicast`.


# %%
@gluon.aggregate
class Ring:
    left: gl.shared_memory_descriptor
    right: gl.shared_memory_descriptor
    full: gl.shared_memory_descriptor
    empty: gl.shared_memory_descriptor


@gluon.jit
def count_tiles(c):
    return gl.cdiv(c.shape[0], c.block_shape[0]), gl.cdiv(c.shape[1], COLUMNS)


@gluon.jit
def locate(c, tile):
    down, across = count_tiles(c)
    i, j = gl.swizzle2d(tile // across, tile % across, down, across, 2048 // c.block_shape[0])
    return i * c.block_shape[0], j * COLUMNS


@gluon.jit
def produce(a, b, c, ring, tiles, steps):
    iteration = 0
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        row, column = locate(c, tile)
        for step in range(steps):
            stage = iteration % STAGES
            mbarrier.wait(ring.empty.index(stage), phase=iteration // STAGES - 1)
            full = ring.full.index(stage)
            mbarrier.expect(full, a.nbytes_per_cta + b.nbytes_per_cta)
            tma.async_load(a, [row, step * DEPTH], full, ring.left.index(stage))
            tma.async_load(b, [step * DEPTH, column], full, ring.right.index(stage), multicast=True)
            iteration += 1


@gluon.jit
def release(ring, iteration, pred=True):
    mbarrier.arrive(ring.empty.index(iteration % STAGES), pred=pred, all_ctas=True)


@gluon.jit
def consume(c, ring, tiles, steps):
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [8, 1], [16, COLUMNS, 16], c.layout.cga_layout)
    panels = gl.allocate_shared_memory(c.dtype, [2, *c.block_shape], c.layout)
    iteration = 0
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        total = gl.zeros([c.block_shape[0], COLUMNS], gl.float32, layout)
        for step in range(steps):
            stage = iteration % STAGES
            mbarrier.wait(ring.full.index(stage), phase=iteration // STAGES)
            total = warpgroup_mma(ring.left.index(stage), ring.right.index(stage), total, is_async=True)
            total = warpgroup_mma_wait(1, [total])
            release(ring, iteration - 1, pred=step > 0)  # only the product before this one is known to be done
            iteration += 1
        result = warpgroup_mma_wait(0, [total]).to(c.dtype)
        release(ring, iteration - 1)

        row, column = locate(c, tile)
        for index in gl.static_range(COLUMNS // 64):  # one panel is filled while the other is on its way out
            tma.store_wait(1)
            panels.index(index % 2).store(gl.subtile(result, c.block_shape, [0, index * 64]))
            fence_async_shared()
            tma.async_store(c, [row, column + index * 64], panels.index(index % 2))
    tma.store_wait(0)


# %% [markdown]
# The first function in the list runs on the kernel's own `num_warps` warps. The others are *workers*, and get extra
# warps. Each worker also states the registers that its threads need. The producer needs few, and what it gives up goes
# to the consumer.


# %%
@gluon.jit
def gemm(a, b, c):
    ring = Ring(
        gl.allocate_shared_memory(a.dtype, [STAGES, *a.block_shape], a.layout),
        gl.allocate_shared_memory(b.dtype, [STAGES, *b.block_shape], b.layout),
        mbarrier.allocate_mbarrier(STAGES),
        mbarrier.allocate_mbarrier(STAGES),
    )
    for stage in gl.static_range(STAGES):
        mbarrier.init(ring.full.index(stage), count=1)
        mbarrier.init(ring.empty.index(stage), count=gl.num_ctas())
    down, across = count_tiles(c)
    work = (ring, down * across, gl.cdiv(a.shape[1], DEPTH))
    gl.warp_specialize([(consume, (c, *work)), (produce, (a, b, c, *work))], worker_num_warps=[1], worker_num_regs=[40])


# %% [markdown]
# ## Clusters
#
# Two blocks whose tiles lie one above the other load the same tiles of `b`. With `num_ctas=2` they form a *cluster*:
# they run at the same time on neighbouring multiprocessors, and can reach each other's shared memory.
#
# A kernel then describes the whole cluster. `program_id` counts clusters, a tile has 256 rows, and each layout says how
# the blocks divide it. Its `cga_layout` has a basis for each bit of the block's number. `[[1, 0]]` splits the rows, as
# in this small picture. `[[0, 0]]` gives both blocks the whole tile.

# %%
show(layouts.view(gl.BlockedLayout([1, 1], [4, 8], [1, 1], [1, 0], cga_layout=[[1, 0]]), [8, 8]))

# %% [markdown]
# `a` and `c` are split, and `b` is shared. With `multicast=True` each block fetches half of a shared tile and delivers
# it to both, which cuts the traffic from L2 by a third. A producer now writes into both blocks, so it must wait for
# both consumers: they arrive with `all_ctas=True`, and `empty` counts to two.


# %%
SPLIT = {1: gl.NVMMASharedLayout(128, 16), 2: gl.NVMMASharedLayout(128, 16, cga_layout=[[1, 0]])}
WHOLE = {1: gl.NVMMASharedLayout(128, 16), 2: gl.NVMMASharedLayout(128, 16, cga_layout=[[0, 0]])}


def multiply(a, b, c, blocks):
    tiles = gluon.cdiv(c.shape[0], ROWS * blocks) * gluon.cdiv(c.shape[1], COLUMNS)
    gemm[(min(tiles, DEVICE.multiprocessors // blocks),)](
        TensorDescriptor.from_tensor(a, [ROWS * blocks, DEPTH], SPLIT[blocks]),
        TensorDescriptor.from_tensor(b, [DEPTH, COLUMNS], WHOLE[blocks]),
        TensorDescriptor.from_tensor(c, [ROWS * blocks, 64], SPLIT[blocks]),
        num_warps=8,
        num_ctas=blocks,
    )


# %% [markdown]
# ## What each step gained

# %%
M, N, K = (4096, 4096, 4096) if DEVICE.is_gpu else (400, 520, 200)
host_a, host_b = normal(M, K), normal(K, N)
expected = host_a.astype(np.float32) @ host_b.astype(np.float32)
a, b = gluon.to_device(host_a), gluon.to_device(host_b)

versions = {
    "a producer warp": partial(multiply, blocks=1),
    "and clusters of two": partial(multiply, blocks=2),
    "gluon.kernels.matmul": lambda a, b, c: gluon.kernels.matmul(a, b, out=c),
}
for run in versions.values():
    c = blank(M, N)
    run(a, b, c)
    check(c, expected)
compare({name: partial(run, a, b, c) for name, run in versions.items()}, flops=2 * M * N * K)

# %% [markdown]
# On an H200, for 4096³ in bfloat16:
#
# | Version | TFLOP/s |
# |---|---|
# | A producer warp | 782 |
# | And clusters of two | 777 |
# | `gluon.kernels.matmul` | 800 |
#
# That is the last tutorial's speed, from two simple loops. The cluster gains nothing at this shape, where L2 already
# keeps up. It pays when loads are dearer, as when rows do not start on 128-byte boundaries.
#
# ## Exercise
#
# Make `empty` count to 1, drop `all_ctas`, and run the cluster on NumPy arrays. Why can a copy now land too soon? Then
# put the blocks side by side instead, so that they share `a`. Which way saves more traffic?
