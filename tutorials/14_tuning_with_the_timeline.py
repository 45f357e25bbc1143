# %% [markdown]
# # 14. Tuning with the timeline
#
# A kernel that is right but slow gives no hint of why. `gluon.timeline()` does: it **times every wait of every
# partition**, with no change to the kernel, and names the line to look at first. Here it finds two mistakes in a GEMM
# like that of tutorial 8. `STAGES` and the layout of the output's buffer are left open, so that we can mend them.

# %%
from functools import partial

import numpy as np
from common import DEVICE, blank, check, compare, normal, show

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia.hopper import fence_async_shared, mbarrier, tma, warpgroup_mma, warpgroup_mma_wait
from gluonlite.nvidia.hopper import TensorDescriptor

TILE, DEPTH = 128, 64


@gluon.jit
def locate(c, tile):
    across = c.shape[1] // TILE
    return tile // across * TILE, tile % across * TILE


@gluon.jit
def producer(a, b, c, left, right, full, empty, tiles):
    STAGES: gl.constexpr = left.shape[0]
    count = 0
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        row, column = locate(c, tile)
        for depth in range(0, a.shape[1], DEPTH):
            stage = count % STAGES
            mbarrier.wait(empty.index(stage), phase=count // STAGES - 1)
            mbarrier.expect(full.index(stage), a.nbytes_per_cta + b.nbytes_per_cta)
            tma.async_load(a, [row, depth], full.index(stage), left.index(stage))
            tma.async_load(b, [depth, column], full.index(stage), right.index(stage))
            count += 1


@gluon.jit
def consumer(a, c, left, right, full, empty, tiles):
    STAGES: gl.constexpr = left.shape[0]
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [8, 1], [16, TILE, 16])
    result = gl.allocate_shared_memory(c.dtype, c.block_shape, c.layout)
    count = 0
    for tile in range(gl.program_id(0), tiles, gl.num_programs(0)):
        total = gl.zeros([TILE, TILE], gl.float32, layout)
        for _ in range(0, a.shape[1], DEPTH):
            stage = count % STAGES
            mbarrier.wait(full.index(stage), phase=count // STAGES)
            total = warpgroup_mma(left.index(stage), right.index(stage), total, is_async=True)
            total = warpgroup_mma_wait(0, [total])
            mbarrier.arrive(empty.index(stage))
            count += 1
        with gl.scope("epilogue"):
            tma.store_wait(0)
            result.store(total.to(c.dtype))
            fence_async_shared()
            tma.async_store(c, locate(c, tile), result)
    tma.store_wait(0)


@gluon.jit
def gemm(a, b, c, STAGES: gl.constexpr):
    left = gl.allocate_shared_memory(a.dtype, [STAGES, *a.block_shape], a.layout)
    right = gl.allocate_shared_memory(b.dtype, [STAGES, *b.block_shape], b.layout)
    full, empty = mbarrier.allocate_mbarrier(STAGES), mbarrier.allocate_mbarrier(STAGES)
    for stage in gl.static_range(STAGES):
        mbarrier.init(full.index(stage), count=1)
        mbarrier.init(empty.index(stage), count=1)
    shared = (left, right, full, empty, c.shape[0] // TILE * (c.shape[1] // TILE))
    gl.warp_specialize([(consumer, (a, c, *shared)), (producer, (a, b, c, *shared))], [1], [40])


M, N, K = (2048, 4096, 256) if DEVICE.is_gpu else (256, 384, 256)
host_a, host_b = normal(M, K), normal(K, N)
a, b, c = gluon.to_device(host_a), gluon.to_device(host_b), blank(M, N)


def multiply(stages, swizzle_bytes):
    swizzled = gl.NVMMASharedLayout(128, 16)
    return gemm[(DEVICE.multiprocessors if DEVICE.is_gpu else 1,)](
        TensorDescriptor.from_tensor(a, [TILE, DEPTH], swizzled),
        TensorDescriptor.from_tensor(b, [DEPTH, TILE], swizzled),
        TensorDescriptor.from_tensor(c, [TILE, TILE], gl.NVMMASharedLayout(swizzle_bytes, 16)),
        stages,
        num_warps=8,
    )


def look(**choices):
    with gluon.timeline(blocks=[0]) as timeline:
        for _ in range(3 if DEVICE.is_gpu else 1):  # The last launch is shown, and by then the caches are warm.
            multiply(**choices)
    check(c, host_a.astype(np.float32) @ host_b.astype(np.float32))
    show(timeline)
    return timeline


# %% [markdown]
# ## The first look

# %%
first = look(stages=1, swizzle_bytes=0)

# %% [markdown]
# On an H200 it begins:
#
# ```text
# Look first at 14_tuning_with_the_timeline.py:53: `consumer` waits 35% of its time on `full[stage]`, which `producer`
# signals at lines 38 and 39. It has one stage, so each copy must wait for the last one to be used.
# ```
#
# ![One stage: the consumer's row is broken by long waits on mbarriers](images/tuning-1.svg)
#
# Each row is a partition, and time runs to the right. The consumer's green stretches are its MMAs, and the orange ones
# between them are waits on `full`. The producer waits too, for 89% of its time. When two partitions both wait for each
# other, they are taking turns, and what they need is a longer ring.
#
# The simulator has no clock. It counts steps of work in its place, so its shares differ, but it names the same line.
#
# ## Four stages

# %%
second = look(stages=4, swizzle_bytes=0)

# %% [markdown]
# ![Four stages: the waits have shrunk, and the epilogues stand out](images/tuning-2.svg)
#
# The wait on `full` falls to 10%. The producer still waits for most of its time, as it should: it is ahead. Now the
# line to look at is line 60, where `result` is stored. That store takes 15%, and the stretch after it, in which the
# fence waits for the store to finish, takes 19%.
#
# The dark bars under the consumer's row come from `gl.scope("epilogue")`. A scope gives a name to part of a kernel, and
# costs nothing outside a timeline. This one takes 44% of the time, which is more than the MMAs do.
#
# A store to shared memory is that slow when its lanes meet in the same banks, as in tutorial 4. The simulator's
# timeline confirms it, by counting thousands of bank conflicts. The buffer has no swizzle, so we give it one.
#
# ## A swizzled output

# %%
third = look(stages=4, swizzle_bytes=128)

# %% [markdown]
# ![With a swizzle the epilogues are short](images/tuning-3.svg)
#
# The epilogue falls to 20%, and the MMAs now lead the list. The pictures are all equally wide, so read their axes: this
# block takes 17,000 cycles, where the first took 36,000.
#
# ## What each step gained
#
# Recording takes a little time of its own, so measure the result outside the timeline.

# %%
versions = {"one stage": (1, 0), "four stages": (4, 0), "and a swizzled output": (4, 128)}
compare({name: partial(multiply, *choices) for name, choices in versions.items()}, flops=2 * M * N * K)

# %% [markdown]
# On an H200, for 2048 × 4096 × 256 in bfloat16:
#
# | Version | TFLOP/s |
# |---|---|
# | One stage | 150 |
# | Four stages | 240 |
# | And a swizzled output | 310 |
#
# `third.save("trace.json")` writes every interval for [Perfetto](https://ui.perfetto.dev), where you can zoom in.
#
# ## Exercise
#
# The consumer waits for each product before it starts the next. Leave one pending, as tutorial 8 does, and look again.
# Which share falls? Then try two stages, and three. How many does this shape need?
