# %% [markdown]
# # 17. A GEMM in tensor memory
#
# On Hopper the sums of a product fill most of the registers, and every thread takes part in each wgmma. Blackwell has
# no wgmma. It gives each multiprocessor a second memory, of 128 rows by 512 columns of 32-bit *cells*, and the tensor
# cores keep their sums there. **The sums leave the registers, and one thread drives the tensor cores.** Its
# instructions are called tcgen05.
#
# This tutorial follows on from [tutorial 7](07_pipelined_gemm.py). No card has run it, so it quotes no speeds.

# %%
from functools import partial

import numpy as np
from common import BLACKWELL, ON_BLACKWELL, check, compare, must_fail, normal, to_blackwell

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import layouts
from gluonlite.language.nvidia import blackwell
from gluonlite.language.nvidia.blackwell import clc, mbarrier, tcgen05_commit, tcgen05_mma, tma
from gluonlite.nvidia.blackwell import TensorDescriptor

ROWS, COLUMNS, DEPTH, STAGES, PANEL = 128, 256, 64, 4, 64

# %% [markdown]
# ## Who can reach what
#
# A tile of 128 rows lies as you would guess, with a float32 in each cell. But a warp can reach only a quarter of the
# rows, which NVIDIA and the simulator's reports call lanes. So it takes four warps to read a tile, and only a few
# register layouts will do. In the usual one, each thread has a whole row.

# %%
SUMS = blackwell.TensorMemoryLayout([ROWS, COLUMNS], col_stride=1)
reader = blackwell.get_tmem_reg_layout(gl.float32, [ROWS, COLUMNS], SUMS, num_warps=4)
for element in ([0, 0], [0, 9], [5, 9], [100, 9]):
    print(element, "goes to", layouts.holders(reader, [ROWS, COLUMNS], element)[0])

# %% [markdown]
# ## One step at a time
#
# `tcgen05_mma(a, b, total)` starts adding a product of two shared tiles to a tile of tensor memory. With
# `use_acc=False` it overwrites that tile, which saves clearing it.
#
# There is no instruction that waits for a product. `tcgen05_commit` makes the tensor cores arrive on an mbarrier once
# they have done everything that was asked so far, and you wait on that, as you would for a TMA load.


# %%
@gluon.jit
def new_mbarriers(count: gl.constexpr):
    barriers = mbarrier.allocate_mbarrier(count)
    for index in gl.static_range(count):
        mbarrier.init(barriers.index(index), count=1)
    return barriers


@gluon.jit
def load_step(a, b, row, column, step, full, left, right):
    mbarrier.expect(full, a.block_type.nbytes + b.block_type.nbytes)
    tma.async_load(a, [row, step * DEPTH], full, left)
    tma.async_load(b, [step * DEPTH, column], full, right)


@gluon.jit
def store_tile(c, row, column, total):
    """Takes the sums out a panel at a time, since a whole row would need 256 registers."""
    panels = gl.allocate_shared_memory(c.dtype, [2, ROWS, PANEL], c.layout)
    for index in gl.static_range(COLUMNS // PANEL):
        values = total.slice(index * PANEL, PANEL).load().to(c.dtype)
        tma.store_wait(1)
        panels.index(index % 2).store(values)
        blackwell.fence_async_shared()
        tma.async_store(c, [row, column + index * PANEL], panels.index(index % 2))
    tma.store_wait(0)


@gluon.jit
def in_turn(a, b, c, WAITS: gl.constexpr = True):
    row, column = gl.program_id(0) * ROWS, gl.program_id(1) * COLUMNS
    left = gl.allocate_shared_memory(a.dtype, a.block_shape, a.layout)
    right = gl.allocate_shared_memory(b.dtype, b.block_shape, b.layout)
    total = blackwell.allocate_tensor_memory(gl.float32, [ROWS, COLUMNS], SUMS)
    full, done = new_mbarriers(1).index(0), new_mbarriers(1).index(0)
    for step in range(gl.cdiv(a.shape[1], DEPTH)):
        load_step(a, b, row, column, step, full, left, right)
        mbarrier.wait(full, phase=step)
        tcgen05_mma(left, right, total, use_acc=step > 0)
        tcgen05_commit(done)
        if WAITS:
            mbarrier.wait(done, phase=step)
    store_tile(c, row, column, total)


def multiply(kernel, a, b, c, **options):
    tiles = zip((a, b, c), ([ROWS, DEPTH], [DEPTH, COLUMNS], [ROWS, PANEL]))
    descriptors = [TensorDescriptor.from_tensor(x, block, gl.NVMMASharedLayout(128, 16)) for x, block in tiles]
    grid = gluon.cdiv(c.shape[0], ROWS), gluon.cdiv(c.shape[1], COLUMNS)
    return kernel[grid](*descriptors, target=BLACKWELL, **options)


M, N, K = (4096, 4096, 4096) if ON_BLACKWELL else (200, 200, 264)
host_a, host_b = normal(M, K), normal(K, N)
expected = host_a.astype(np.float32) @ host_b.astype(np.float32)
a, b = to_blackwell(host_a), to_blackwell(host_b)


def try_out(kernel):
    c = to_blackwell(np.full((M, N), np.nan, host_a.dtype))
    multiply(kernel, a, b, c)
    check(c, expected)


try_out(in_turn)

# %% [markdown]
# The wait on `done` guards two things: the operands, which the next load overwrites, and the sums, which the last
# lines read. Without it a card would give wrong numbers now and then. The simulator says why. With one step it finds
# the second mistake, and with two it meets the first.

# %%
for depth, mistake in ((DEPTH, "tensor-memory load races"), (2 * DEPTH, "TMA load races")):
    with must_fail(mistake):
        multiply(in_turn, normal(ROWS, depth), normal(depth, COLUMNS), normal(ROWS, COLUMNS), WAITS=False)

# %% [markdown]
# ## A ring
#
# So far the tensor cores rest during each load. With a ring, the loads run ahead. Each stage has the mbarriers `full`
# and `empty` of [tutorial 8](08_warp_specialisation.py), but now it is the tensor cores that arrive on `empty`:
# `mbarriers=` adds a commit to a product. Products on one accumulator run in order, so none waits for the one before.
#
# The loads stay two stages short of a whole ring. So the stage that a load refills was last used two products ago, and
# a newer product keeps the tensor cores busy while we wait for it.


# %%
@gluon.aggregate
class Ring:
    left: gl.shared_memory_descriptor
    right: gl.shared_memory_descriptor
    full: gl.shared_memory_descriptor
    empty: gl.shared_memory_descriptor


@gluon.jit
def new_ring(a, b):
    left = gl.allocate_shared_memory(a.dtype, [STAGES, *a.block_shape], a.layout)
    right = gl.allocate_shared_memory(b.dtype, [STAGES, *b.block_shape], b.layout)
    return Ring(left, right, new_mbarriers(STAGES), new_mbarriers(STAGES))


@gluon.jit
def sum_tile(a, b, row, column, ring, used, total):
    """Starts all the products of one tile. The ring has had `used` steps before, and the new count is returned."""
    steps = gl.cdiv(a.shape[1], DEPTH)
    for step in range(2 - STAGES, steps):
        ahead = step + STAGES - 2
        if ahead < steps:
            stage, lap = (used + ahead) % STAGES, (used + ahead) // STAGES
            mbarrier.wait(ring.empty.index(stage), phase=lap - 1)
            load_step(a, b, row, column, ahead, ring.full.index(stage), ring.left.index(stage), ring.right.index(stage))
        if step >= 0:
            stage, lap = (used + step) % STAGES, (used + step) // STAGES
            mbarrier.wait(ring.full.index(stage), phase=lap)
            left, right = ring.left.index(stage), ring.right.index(stage)
            tcgen05_mma(left, right, total, use_acc=step > 0, mbarriers=[ring.empty.index(stage)])
    return used + steps


@gluon.jit
def pipelined(a, b, c):
    row, column = gl.program_id(0) * ROWS, gl.program_id(1) * COLUMNS
    ring, done = new_ring(a, b), new_mbarriers(1).index(0)
    total = blackwell.allocate_tensor_memory(gl.float32, [ROWS, COLUMNS], SUMS)
    sum_tile(a, b, row, column, ring, 0, total)
    tcgen05_commit(done)
    mbarrier.wait(done, phase=0)
    store_tile(c, row, column, total)


try_out(pipelined)

# %% [markdown]
# ## Taking over other programs
#
# Each CTA sets up its mbarriers and its tensor memory for just one tile. Tutorial 7 avoided that with one CTA for each
# multiprocessor and a fixed share of the tiles, which goes badly if some multiprocessors are busy with another kernel.
#
# With *cluster launch control*, you still launch a program for each tile. A program that is running asks to cancel one
# that has not started, and does that one's tile next. The answer comes like a TMA load of 16 bytes, so it is asked for
# before the tile and read after it.


# %%
@gluon.jit
def persistent(a, b, c):
    ring, done, answered = new_ring(a, b), new_mbarriers(1).index(0), new_mbarriers(1).index(0)
    total = blackwell.allocate_tensor_memory(gl.float32, [ROWS, COLUMNS], SUMS)
    answer = gl.allocate_shared_memory(gl.int64, [2], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    down, across, has_tile, tiles, used = gl.program_id(0), gl.program_id(1), True, 0, 0
    while has_tile:
        mbarrier.expect(answered, 16)
        clc.try_cancel(answer, answered)

        used = sum_tile(a, b, down * ROWS, across * COLUMNS, ring, used, total)
        tcgen05_commit(done)
        mbarrier.wait(done, phase=tiles)
        store_tile(c, down * ROWS, across * COLUMNS, total)

        mbarrier.wait(answered, phase=tiles)
        other = clc.load_result(answer)
        down, across, has_tile, tiles = other.program_id(0), other.program_id(1), other.is_canceled(), tiles + 1


try_out(persistent)

# %% [markdown]
# ## On a card
#
# If you have one, this prints what each step gained.

# %%
if ON_BLACKWELL:
    c = gluon.empty((M, N), like=a)
    versions = {kernel.__name__: partial(multiply, kernel, a, b, c) for kernel in (in_turn, pipelined, persistent)}
    compare(versions, flops=2 * M * N * K)

# %% [markdown]
# ## Exercise
#
# The tensor cores still rest while a tile is stored, though half of tensor memory is unused. Allocate two accumulators,
# with the shape `[2, ROWS, COLUMNS]`, and start a tile's products before storing the tile before it. How many `done`
# mbarriers does that need? The next tutorial gets the same overlap from partitions.
