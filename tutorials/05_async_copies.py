# %% [markdown]
# # 5. Async copies, TMA and mbarriers
#
# A load from global memory takes hundreds of cycles. A GPU usually hides that by running other blocks meanwhile, but
# the kernels ahead are so large that only one block fits on a multiprocessor. Such a block must hide the wait by
# itself: **ask for data several steps before you need it**.
#
# We practise on `y = 2 * x`, with one block for each multiprocessor. `x` has 128 columns, and the blocks deal out its
# tiles of 32 rows among them.

# %%
import numpy as np
from common import DEVICE, blank, check, compare, must_fail, normal, show

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import layouts
from gluonlite.language.nvidia.ampere import async_copy
from gluonlite.language.nvidia.hopper import fence_async_shared, mbarrier, tma
from gluonlite.nvidia.hopper import TensorDescriptor

ROWS, COLUMNS, STAGES = 32, 128, 4
LAYOUT = gl.BlockedLayout([1, 4], [1, 32], [4, 1], [1, 0])
GRID = (DEVICE.multiprocessors,)
TILES = 8192 if DEVICE.is_gpu else 39

host = normal(TILES * ROWS, COLUMNS, dtype=np.float32)
x = gluon.to_device(host)


@gluon.jit
def my_iterations(tiles):
    return gl.cdiv(tiles - gl.program_id(0), gl.num_programs(0))


@gluon.jit
def first_row(iteration):
    return (iteration * gl.num_programs(0) + gl.program_id(0)) * ROWS


@gluon.jit
def offsets(iteration):
    rows = first_row(iteration) + gl.arange(0, ROWS, gl.SliceLayout(1, LAYOUT))
    return rows[:, None] * COLUMNS + gl.arange(0, COLUMNS, gl.SliceLayout(0, LAYOUT))[None, :]


@gluon.jit
def double_plain(x, y, tiles):
    for iteration in range(my_iterations(tiles)):
        gl.store(y + offsets(iteration), 2 * gl.load(x + offsets(iteration)))


y = blank(*host.shape, dtype=np.float32)
double_plain[GRID](x, y, TILES)
check(y, 2 * host, tolerance=0)

# %% [markdown]
# ## A ring of stages
#
# `async_copy.async_load` starts a copy from global to shared memory, and returns at once. We keep a *ring* of four
# buffers, called *stages*: iteration `t` uses stage `t % 4`. Before the loop we ask for four tiles. Each iteration
# reads one, and asks for the tile that will next use its stage.
#
# `commit_group` ties up the copies started so far into a group. `wait_group(3)` waits until at most the three newest
# groups are unfinished, so the oldest has arrived. Near the end there is nothing more to fetch, but we still commit an
# empty group to keep that count right.


# %%
@gluon.jit
def fetch(x, ring, iteration, iterations):
    if iteration < iterations:
        async_copy.async_load(ring.index(iteration % STAGES), x + offsets(iteration))
    async_copy.commit_group()


@gluon.jit
def double_async(x, y, tiles):
    ring = gl.allocate_shared_memory(gl.float32, [STAGES, ROWS, COLUMNS], gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))
    iterations = my_iterations(tiles)
    for iteration in gl.static_range(STAGES):
        fetch(x, ring, iteration, iterations)
    for iteration in range(iterations):
        async_copy.wait_group(STAGES - 1)
        gl.store(y + offsets(iteration), 2 * ring.index(iteration % STAGES).load(LAYOUT))
        fetch(x, ring, iteration + STAGES, iterations)


y = blank(*host.shape, dtype=np.float32)
double_async[GRID](x, y, TILES)
check(y, 2 * host, tolerance=0)

# %% [markdown]
# ## TMA
#
# There every thread still computed addresses. Hopper has a unit for that, the *tensor memory accelerator*. The host
# describes an array and a tile shape once, in a `TensorDescriptor`. In the kernel, one instruction then moves the tile
# at a given corner. Loads past the edge give zeros and stores past it are dropped, so there are no masks.
#
# TMA knows only a few shared layouts, which `NVMMASharedLayout` names. This one has rows of 128 bytes, and swizzles
# them in units of 16. A wider tile is stored as several such panels.

# %%
SHARED = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=32)
show(layouts.view(SHARED, [8, 32]))

# %% [markdown]
# ## mbarriers
#
# A TMA load reports to an *mbarrier*, eight bytes of shared memory that count. Its life is a series of *phases*. A
# phase ends when the number of arrivals given to `init` have come, and so have all the bytes announced.
#
# - `expect(barrier, n)` arrives, and announces `n` bytes.
# - `tma.async_load` counts its bytes on the barrier as they land.
# - `wait(barrier, phase)` returns once that phase has ended. The hardware keeps only the lowest bit of the number, so
#   you can wait for the current phase or the one before it, and no other.
#
# Each stage has its own mbarrier, which goes through one phase for each lap of the ring.
#
# A TMA store is simpler: `store_wait(n)` waits until at most `n` are still reading shared memory. But TMA reaches
# shared memory by a different path from the threads, and sees what they wrote only after `fence_async_shared`.


# %%
@gluon.jit
def fetch_by_tma(x, ring, arrived, iteration, iterations):
    stage = iteration % STAGES
    if iteration < iterations:
        mbarrier.expect(arrived.index(stage), x.block_type.nbytes)
        tma.async_load(x, [first_row(iteration), 0], arrived.index(stage), ring.index(stage))


@gluon.jit
def double_tma(x, y, FENCE: gl.constexpr = True):
    ring = gl.allocate_shared_memory(x.dtype, [STAGES, ROWS, COLUMNS], x.layout)
    outgoing = gl.allocate_shared_memory(y.dtype, [2, ROWS, COLUMNS], y.layout)
    arrived = mbarrier.allocate_mbarrier(STAGES)
    for stage in gl.static_range(STAGES):
        mbarrier.init(arrived.index(stage), count=1)

    iterations = my_iterations(gl.cdiv(x.shape[0], ROWS))
    for iteration in gl.static_range(STAGES):
        fetch_by_tma(x, ring, arrived, iteration, iterations)
    for iteration in range(iterations):
        mbarrier.wait(arrived.index(iteration % STAGES), phase=iteration // STAGES)
        tile = ring.index(iteration % STAGES).load(LAYOUT)
        fetch_by_tma(x, ring, arrived, iteration + STAGES, iterations)

        tma.store_wait(1)  # the store before last has finished with this buffer
        outgoing.index(iteration % 2).store(2 * tile)
        if FENCE:
            fence_async_shared()
        tma.async_store(y, [first_row(iteration), 0], outgoing.index(iteration % 2))
    tma.store_wait(0)  # shared memory must outlast the stores


def describe(array):
    return TensorDescriptor.from_tensor(array, [ROWS, COLUMNS], SHARED)


y = blank(*host.shape, dtype=np.float32)
double_tma[GRID](describe(x), describe(y))
check(y, 2 * host, tolerance=0)

# %% [markdown]
# Without the fence a GPU gives the right answer nearly every time, which is the worst kind of bug. NumPy arrays always
# run in the simulator, and it objects.

# %%
with must_fail("missing-fence"):
    double_tma[(1,)](describe(host[:ROWS]), describe(np.zeros_like(host[:ROWS])), FENCE=False)

# %% [markdown]
# ## What it gained

# %%
compare(
    {
        "plain loads": lambda: double_plain[GRID](x, y, TILES),
        "async copies": lambda: double_async[GRID](x, y, TILES),
        "TMA": lambda: double_tma[GRID](describe(x), describe(y)),
    },
    size_bytes=2 * host.nbytes,
)

# %% [markdown]
# On an H200, for 128 MiB of floats:
#
# | Loads | GB/s |
# |---|---|
# | Plain | 3,182 |
# | Async copies | 3,718 |
# | TMA | 3,678 |
#
# The gain comes from asking early, whichever instruction asks. TMA's advantage is that it leaves the threads and their
# registers free, which the next kernels need.
#
# ## Exercise
#
# Give `double_tma` an array of 1,000 rows, which is not a whole number of tiles, and check that it needs no change.
# Then, on NumPy arrays, announce only half the bytes in `expect`, or always wait for phase 0. Predict each report
# before you read it.
