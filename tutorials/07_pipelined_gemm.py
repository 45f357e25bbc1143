# %% [markdown]
# # 7. A pipelined, persistent GEMM
#
# The last GEMM took turns at loading and multiplying. Here we **keep the tensor cores busy all the time**, by closing
# three gaps: while a tile loads, between one MMA and the next, and between one output tile and the next.
#
# Every version computes 128 × 256 tiles with two warpgroups. A stage holds 64 of K, which is 48 KB, and four fit in
# shared memory. The accumulator's rows go to the eight warps 16 at a time. This shows the rows that each thread has.

# %%
from functools import partial

import numpy as np
from common import DEVICE, blank, check, compare, normal, show

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import layouts
from gluonlite.language.nvidia.hopper import fence_async_shared, mbarrier, tma, warpgroup_mma, warpgroup_mma_wait
from gluonlite.nvidia.hopper import TensorDescriptor

ROWS, COLUMNS, DEPTH = 128, 256, 64
ACCUMULATOR = gl.NVMMADistributedLayout([3, 0], [8, 1], [16, COLUMNS, 16])
SHARED = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16)
show(layouts.view(gl.SliceLayout(1, ACCUMULATOR), [128], hardware=True))

# %% [markdown]
# ## The ring as a value
#
# `@gluon.aggregate` bundles values into a record with methods. It costs nothing at run time. This one is the ring of
# tutorial 5, with a tile of each operand in every stage.


# %%
@gluon.aggregate
class Operands:
    a: tma.tensor_descriptor
    b: tma.tensor_descriptor
    left: gl.shared_memory_descriptor
    right: gl.shared_memory_descriptor
    arrived: gl.shared_memory_descriptor
    stages: gl.constexpr

    @gluon.jit
    def create(a, b, STAGES: gl.constexpr):
        left = gl.allocate_shared_memory(a.dtype, [STAGES, ROWS, DEPTH], SHARED)
        right = gl.allocate_shared_memory(b.dtype, [STAGES, DEPTH, COLUMNS], SHARED)
        arrived = mbarrier.allocate_mbarrier(STAGES)
        for stage in gl.static_range(STAGES):
            mbarrier.init(arrived.index(stage), count=1)
        return Operands(a, b, left, right, arrived, STAGES)

    @gluon.jit
    def fetch(self, iteration, row, column, step, wanted):
        stage = iteration % self.stages
        barrier = self.arrived.index(stage)
        mbarrier.expect(barrier, self.a.block_type.nbytes + self.b.block_type.nbytes, pred=wanted)
        tma.async_load(self.a, [row, step * DEPTH], barrier, self.left.index(stage), pred=wanted)
        tma.async_load(self.b, [step * DEPTH, column], barrier, self.right.index(stage), pred=wanted)

    @gluon.jit
    def start_product(self, iteration, total):
        stage = iteration % self.stages
        mbarrier.wait(self.arrived.index(stage), phase=iteration // self.stages)
        return warpgroup_mma(self.left.index(stage), self.right.index(stage), total, is_async=True)


# %% [markdown]
# The output leaves in two halves through one 32 KB buffer, since that is all the room that four stages leave.
# `gl.subtile` picks out a half without moving anything between threads.


# %%
@gluon.jit
def store(c, buffer, total, row, column):
    for half in gl.static_range(2):
        part = gl.subtile(total, buffer.shape, [0, half * COLUMNS // 2]).to(c.dtype)
        tma.store_wait(0)
        buffer.store(part)
        fence_async_shared()
        tma.async_store(c, [row, column + half * COLUMNS // 2], buffer)


# %% [markdown]
# ## Steps 1 and 2: load ahead, and let the MMA lag
#
# With more than one stage, loads run during the MMAs. That closes the first gap.
#
# wgmma is asynchronous too. With `is_async=True` the result is *in flight*: the only things to do with it are to add
# another product to it, or to wait. `warpgroup_mma_wait(LAG, [total])` returns when at most `LAG` products are
# unfinished. With `LAG = 0` the tensor cores stop while we go round the loop. With `LAG = 1` the next product is
# already queued when one ends. The price is that the stage which has just come free is the one *before* this step's, so
# we can load only `STAGES - 1` steps ahead.


# %%
@gluon.jit
def pipelined(a, b, c, STAGES: gl.constexpr, LAG: gl.constexpr):
    AHEAD: gl.constexpr = STAGES - LAG
    operands = Operands.create(a, b, STAGES)
    row, column, steps = gl.program_id(0) * ROWS, gl.program_id(1) * COLUMNS, gl.cdiv(a.shape[1], DEPTH)

    for step in gl.static_range(AHEAD):
        operands.fetch(step, row, column, step, step < steps)
    total = gl.zeros([ROWS, COLUMNS], gl.float32, ACCUMULATOR)
    for step in range(steps):
        total = warpgroup_mma_wait(LAG, [operands.start_product(step, total)])
        operands.fetch(step + AHEAD, row, column, step + AHEAD, step + AHEAD < steps)
    total = warpgroup_mma_wait(0, [total])

    store(c, gl.allocate_shared_memory(c.dtype, c.block_shape, SHARED), total, row, column)
    tma.store_wait(0)


def describe(a, b, c):
    tiles = [ROWS, DEPTH], [DEPTH, COLUMNS], [ROWS, COLUMNS // 2]
    return [TensorDescriptor.from_tensor(array, tile, SHARED) for array, tile in zip((a, b, c), tiles)]


def run_pipelined(a, b, c, stages, lag):
    grid = gluon.cdiv(c.shape[0], ROWS), gluon.cdiv(c.shape[1], COLUMNS)
    pipelined[grid](*describe(a, b, c), stages, lag, num_warps=8)


# %% [markdown]
# ## Step 3: stay resident
#
# A block still begins with an empty ring, and ends by storing while nothing loads. A *persistent* kernel launches one
# block for each multiprocessor, and each works through many tiles. Its ring never drains: `iteration` goes on counting,
# so the last steps of one tile fetch the first operands of the next.
#
# We now also choose the order of the tiles. `gl.swizzle2d` walks down bands of 16 tile rows, so the tiles in progress
# at any moment cover about a square of `c`. That needs the least of `a` and `b` to stay in the L2 cache.


# %%
@gluon.jit
def corner(c, index):
    """The first row and column of this block's tile number `index`."""
    down, across = gl.cdiv(c.shape[0], ROWS), gl.cdiv(c.shape[1], COLUMNS)
    tile = gl.minimum(index * gl.num_programs(0) + gl.program_id(0), down * across - 1)
    i, j = gl.swizzle2d(tile // across, tile % across, down, across, 16)
    return i * ROWS, j * COLUMNS


@gluon.jit
def persistent(a, b, c, tiles):
    AHEAD: gl.constexpr = 3
    operands = Operands.create(a, b, AHEAD + 1)
    buffer = gl.allocate_shared_memory(c.dtype, c.block_shape, SHARED)
    mine, steps = gl.cdiv(tiles - gl.program_id(0), gl.num_programs(0)), gl.cdiv(a.shape[1], DEPTH)
    steps = gl.maximum(steps, AHEAD)  # so that we never look past the next tile; the extra steps load zeros

    row, column = corner(c, 0)
    for step in gl.static_range(AHEAD):
        operands.fetch(step, row, column, step, True)
    for index in range(mine):
        next_row, next_column = corner(c, index + 1)
        total = gl.zeros([ROWS, COLUMNS], gl.float32, ACCUMULATOR)
        for step in range(steps):
            iteration = index * steps + step
            total = warpgroup_mma_wait(1, [operands.start_product(iteration, total)])
            place = (row, column, step + AHEAD)
            if step + AHEAD >= steps:
                place = (next_row, next_column, step + AHEAD - steps)
            operands.fetch(iteration + AHEAD, *place, iteration + AHEAD < mine * steps)
        store(c, buffer, warpgroup_mma_wait(0, [total]), row, column)
        row, column = next_row, next_column
    tma.store_wait(0)


def run_persistent(a, b, c):
    tiles = gluon.cdiv(c.shape[0], ROWS) * gluon.cdiv(c.shape[1], COLUMNS)
    persistent[(min(tiles, DEVICE.multiprocessors),)](*describe(a, b, c), tiles, num_warps=8)


# %% [markdown]
# ## What each step gained
#
# The simulator claims four multiprocessors, so even a small problem sends a persistent block round its loop again.

# %%
M, N, K = (4096, 4096, 4096) if DEVICE.is_gpu else (300, 392, 328)
host_a, host_b = normal(M, K), normal(K, N)
expected = host_a.astype(np.float32) @ host_b.astype(np.float32)
a, b = gluon.to_device(host_a), gluon.to_device(host_b)

versions = {
    "one stage": partial(run_pipelined, stages=1, lag=0),
    "1. four stages": partial(run_pipelined, stages=4, lag=0),
    "2. the MMA lags": partial(run_pipelined, stages=4, lag=1),
    "3. persistent": run_persistent,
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
# | One stage | 341 |
# | 1. Four stages | 660 |
# | 2. The MMA lags | 759 |
# | 3. Persistent | 779 |
# | `gluon.kernels.matmul` | 799 |
#
# The library also stores each tile during the first steps of the next, which closes the last gap.
#
# ## Exercise
#
# In `pipelined`, set `AHEAD` to `STAGES` while `LAG` is 1, and run it on NumPy arrays. Which two operations race, and
# why might a GPU hide it? Then add a bias vector to the result in `store`. It needs the layout
# `gl.SliceLayout(0, ACCUMULATOR)`.
