# %% [markdown]
# # 11. Finding a race and a deadlock
#
# On a GPU a race gives a wrong answer once in a while, and a deadlock gives nothing at all. **Run the same launch on
# NumPy arrays, and the simulator names the lines.** It does not wait for bad luck. It tracks which accesses are ordered
# by barriers and waits, and reports two that are not, even if they happened to run in the right order.
#
# ## A race between warps
#
# This kernel reverses 64 numbers by way of a scratch array in global memory.

# %%
import numpy as np
from common import must_fail, show

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import layouts
from gluonlite.language.nvidia.hopper import mbarrier

TWO_WARPS = gl.BlockedLayout([1], [32], [2], [0])
show(layouts.view(TWO_WARPS, [64], hardware=True))


# %%
@gluon.jit
def reverse(x, scratch, BARRIER: gl.constexpr):
    index = gl.arange(0, 64, TWO_WARPS)
    gl.store(scratch + index, gl.load(x + index))
    if BARRIER:
        gl.barrier()
    gl.store(x + index, gl.load(scratch + 63 - index))


with must_fail("(race)"):
    reverse[(1,)](np.arange(64), np.zeros(64, int), BARRIER=False, num_warps=2)

# %% [markdown]
# The report gives both accesses, the warps, and an element that they share. The picture shows why: warp 1 writes
# element 63, and warp 0 reads it. The compiler places barriers for shared memory, but global memory is yours to order.

# %%
x = gluon.to_device(np.arange(64))
reverse[(1,)](x, gluon.to_device(np.zeros(64, int)), BARRIER=True, num_warps=2)
assert (gluon.to_host(x) == np.arange(64)[::-1]).all()

# %% [markdown]
# ## A deadlock between partitions
#
# Next, the handshake of tutorial 8 with a single stage. A producer passes rows through shared memory to a consumer,
# which adds them up. We give it two classic bugs, each with a switch.


# %%
@gluon.jit
def produce(x, buffer, full, empty, rows, WRONG_PHASE: gl.constexpr):
    index = gl.arange(0, 128, gl.BlockedLayout([4], [32], [1], [0]))
    for row in range(rows):
        mbarrier.wait(empty, phase=row if WRONG_PHASE else row - 1)
        buffer.store(gl.load(x + row * 128 + index))
        mbarrier.arrive(full)


@gluon.jit
def consume(out, buffer, full, empty, rows, EARLY_RELEASE: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    total = gl.zeros([128], gl.int32, layout)
    for row in range(rows):
        mbarrier.wait(full, phase=row)
        mbarrier.arrive(empty, pred=EARLY_RELEASE)
        total += buffer.load(layout)
        mbarrier.arrive(empty, pred=not EARLY_RELEASE)
    gl.store(out + gl.arange(0, 128, layout), total)


@gluon.jit
def add_rows(x, out, rows, WRONG_PHASE: gl.constexpr = False, EARLY_RELEASE: gl.constexpr = False):
    buffer = gl.allocate_shared_memory(gl.int32, [128], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    full, empty = mbarrier.allocate_mbarrier(), mbarrier.allocate_mbarrier()
    mbarrier.init(full, count=1)
    mbarrier.init(empty, count=1)
    shared = (buffer, full, empty, rows)
    gl.warp_specialize([(consume, (out, *shared, EARLY_RELEASE)), (produce, (x, *shared, WRONG_PHASE))], [1])


table, sums = np.arange(5 * 128, dtype=np.int32).reshape(5, 128), np.zeros(128, np.int32)
with must_fail("(deadlock)"):
    add_rows[(1,)](table, sums, 5, WRONG_PHASE=True, EARLY_RELEASE=True)

# %% [markdown]
# Read it as a circle. The consumer waits for `full`, which only the producer can complete. The producer waits for phase
# 0 of `empty`, which only the consumer can complete. Someone has to go first: the buffer starts empty, so the producer
# should wait for the phase *before* its row's.
#
# With that mended the kernel finishes, and on a GPU it would very likely pass its tests.

# %%
with must_fail("(race)"):
    add_rows[(1,)](table, sums, 5, EARLY_RELEASE=True)

# %% [markdown]
# The consumer says "empty" before it has read, so nothing keeps the next row from landing first. With both mended:

# %%
out = gluon.to_device(sums)
add_rows[(1,)](gluon.to_device(table), out, 5)
assert (gluon.to_host(out) == table.sum(axis=0)).all()

# %% [markdown]
# ## When the bug needs a large input
#
# The simulator is far slower than a card, so shrink the problem first, but leave enough to go round every ring twice.
# If that loses the bug, keep the size and run only some blocks, inside `with gluon.simulator.configure(blocks=[0, 1])`.
# On the card itself, `debug=True` turns an endless wait on an mbarrier into an error with a line.
#
# ## Exercise
#
# Launch `add_rows` with two blocks. They store the same sums to the same place: is that reported? Give each block its
# own rows, and make them add into `out`, first with `gl.load` and `gl.store` and then with `gl.atomic_add`.
