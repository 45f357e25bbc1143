# %% [markdown]
# # 2. Blocked and slice layouts, and coalescing
#
# Every layout gives the same answer, but not at the same speed. Global memory is read in *sectors* of 32 bytes, and a
# warp's load pays for every sector that any lane touches. So **put neighbouring elements in neighbouring lanes**. Such
# an access is called *coalesced*.
#
# A `BlockedLayout` builds its pattern in three steps: a thread holds a patch of elements, a warp is a grid of threads,
# and a block is a grid of warps. `order` lists the dimensions from the fastest-changing one. Here a thread holds 1 × 2,
# a warp is 4 × 8 threads, and two warps lie one above the other.

# %%
from functools import partial

import numpy as np
from common import DEVICE, blank, check, compare, must_fail, normal, show

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import layouts

small = gl.BlockedLayout(size_per_thread=[1, 2], threads_per_warp=[4, 8], warps_per_cta=[2, 1], order=[1, 0])
show(layouts.view(small, [8, 16]))

# %% [markdown]
# On a larger tile the pattern repeats, and each thread gets more registers. On a smaller one, several threads hold
# copies of the same element.
#
# ## Slice layouts
#
# We build the offsets of a tile as NumPy would: `rows[:, None] * stride + columns[None, :]`. What layout should the
# vector `rows` have? Each thread needs the numbers of just the rows in which it holds something. That is
# `SliceLayout(1, parent)`: the parent with dimension 1 taken away. A sum along dimension 1 has this layout too.

# %%
for row in range(3):
    print("row", row, "is in lanes", [holder.lane for holder in layouts.holders(gl.SliceLayout(1, small), [8], [row])])

# %% [markdown]
# Every thread then has what it needs, so broadcasting moves no data. The compiler never moves data between threads
# unless you ask, and refuses a vector in any other layout.


# %%
@gluon.jit
def wrong_slice():
    return gl.arange(0, 8, gl.SliceLayout(0, small))[:, None]


with must_fail("SliceLayout"):
    wrong_slice.warmup(num_warps=2)

# %% [markdown]
# ## One kernel, three layouts
#
# This kernel copies a row-major matrix in tiles of 64 × 64. The layout is a parameter.


# %%
@gluon.jit
def copy(source, target, stride, LAYOUT: gl.constexpr):
    rows = gl.program_id(1) * 64 + gl.arange(0, 64, gl.SliceLayout(1, LAYOUT))
    columns = gl.program_id(0) * 64 + gl.arange(0, 64, gl.SliceLayout(0, LAYOUT))
    offsets = rows[:, None] * stride + columns[None, :]
    gl.store(target + offsets, gl.load(source + offsets))


CHOICES = {
    "lanes down a column": gl.BlockedLayout([1, 1], [32, 1], [1, 4], [0, 1]),
    "lanes along a row": gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0]),
    "and four elements each": gl.BlockedLayout([1, 4], [2, 16], [4, 1], [1, 0]),
}
SIZE = 4096 if DEVICE.is_gpu else 128
host = normal(SIZE, SIZE, dtype=np.float32)
source, grid = gluon.to_device(host), (SIZE // 64, SIZE // 64)

for name, layout in CHOICES.items():
    target = blank(SIZE, SIZE, dtype=np.float32)
    copy[grid](source, target, SIZE, layout)
    check(target, host, tolerance=0)
    print(f"{name:24}", layouts.global_access(layout, [64, 64], element_bytes=4, strides=[SIZE, 1]))

# %% [markdown]
# `global_access` works that out from the layout alone. Down a column, each lane takes 4 bytes from a sector of its own,
# so a warp touches eight times as many as it needs. The last layout touches no fewer than the second, but needs a
# quarter of the instructions.
#
# The simulator can count what a kernel really did. One tile is 512 sectors, read once and written once.

# %%
sectors = {}
for name, layout in CHOICES.items():
    with gluon.simulator.profile() as profile:
        copy[(1, 1)](host, np.empty_like(host), SIZE, layout)
    sectors[name] = profile.total.sectors
print(sectors)
assert list(sectors.values()) == [8 * 1024, 1024, 1024]

# %% [markdown]
# ## What it gained

# %%
compare(
    {name: partial(copy[grid], source, target, SIZE, layout) for name, layout in CHOICES.items()},
    size_bytes=2 * host.nbytes,
)

# %% [markdown]
# On an H200, for 4096 × 4096 floats:
#
# | Layout | GB/s |
# |---|---|
# | Lanes down a column | 496 |
# | Lanes along a row | 3,582 |
# | And four elements each | 3,625 |
#
# Coalescing is nearly everything. Wide loads add little here, where the threads have nothing else to do.
#
# ## Exercise
#
# If four elements each are good, are sixteen better? Ask `global_access` about
# `gl.BlockedLayout([1, 16], [8, 4], [4, 1], [1, 0])`, knowing that one instruction moves at most 16 bytes a lane. Then
# write a kernel that sums each row with `gl.sum(tile, axis=1)`, and stores the sums.
