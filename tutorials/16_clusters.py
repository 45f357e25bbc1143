# %% [markdown]
# # 16. A row that no multiprocessor can hold
#
# A softmax reads its row three times: for the maximum, for the sum and for the result. If the row stays in registers,
# memory sees one read and one write, and the kernel is as fast as a copy. But a row of 262,144 floats, the size of a
# large vocabulary, is a megabyte, and a multiprocessor has a quarter of that.
#
# On Hopper, up to 16 CTAs form a *cluster*, and can reach one another's shared memory. **A cluster is one more level of
# the layout.** Its `cga_layout` has one basis for each doubling of the CTAs. The rest of the kernel is as before.

# %%
from functools import partial

import numpy as np
from common import DEVICE, blank, check, compare, normal

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import layouts

ROWS, COLUMNS, CTAS = (512, 262_144, 8) if DEVICE.is_gpu else (2, 8192, 4)
WARPS = 8
halvings = [[1 << bit] for bit in range(CTAS.bit_length() - 1)]
ROW = gl.BlockedLayout([4], [32], [WARPS], [0], cga_layout=halvings)
print("the last column is in CTA", layouts.holders(ROW, [COLUMNS], [COLUMNS - 1])[0].block)


@gluon.jit
def softmax(source, target):
    offsets = gl.program_id(0) * COLUMNS + gl.arange(0, COLUMNS, ROW)
    x = gl.load(source + offsets)
    weights = gl.exp(x - gl.max(x, axis=0))
    gl.store(target + offsets, weights * (1 / gl.sum(weights, axis=0)))


host = normal(ROWS, COLUMNS, dtype=np.float32)
expected = np.exp(host) / np.exp(host).sum(axis=1, keepdims=True)
source, target = gluon.to_device(host), blank(ROWS, COLUMNS, dtype=np.float32)
OPTIONS = {"num_warps": WARPS, "num_ctas": CTAS}
compiled = softmax[(ROWS,)](source, target, **OPTIONS)
check(target, expected, tolerance=1e-5)

# %% [markdown]
# `program_id` counts clusters, so the grid has one for each row. For each reduction, every warp sends its part to the
# shared memory of every CTA, and they all wait. The compiler adds one more barrier, since a CTA must have started
# before another may write to it.

# %%
print(compiled.asm["ptx"].count("barrier.cluster.wait"), "cluster barriers")

# %% [markdown]
# ## Meeting once
#
# While a cluster waits, it moves no data. The two reductions can become one, by the trick of
# [tutorial 9](09_attention.py): each CTA uses its own maximum, and the sums are corrected when they meet. Seen as a
# matrix with a row for each CTA, the first two reductions stay within a CTA, and only the last crosses the cluster.


# %%
@gluon.jit
def merge(peak, total, other_peak, other_total):
    highest = gl.maximum(peak, other_peak)
    return highest, total * gl.exp(peak - highest) + other_total * gl.exp(other_peak - highest)


@gluon.jit
def softmax_meeting_once(source, target, AHEAD: gl.constexpr = 0):
    offsets = gl.program_id(0) * COLUMNS + gl.arange(0, COLUMNS, ROW).reshape([CTAS, COLUMNS // CTAS])
    x = gl.load(source + offsets)
    if AHEAD:  # The next section explains this.
        prefetch(source, gl.program_id(0) + AHEAD)
    own_peak = gl.max(x, axis=1)
    weights = gl.exp(x - own_peak[:, None])
    peak, total = gl.reduce((own_peak, gl.sum(weights, axis=1)), 0, merge)
    gl.store(target + offsets, weights * (gl.exp(own_peak - peak) / total)[:, None])


target = blank(ROWS, COLUMNS, dtype=np.float32)
compiled = softmax_meeting_once[(ROWS,)](source, target, **OPTIONS)
check(target, expected, tolerance=1e-5)
print(compiled.asm["ptx"].count("barrier.cluster.wait"), "cluster barriers")

# %% [markdown]
# ## Keeping memory busy
#
# Each thread holds 128 numbers, so a multiprocessor has room for just one CTA, and an H200 for 15 clusters. None of
# them loads anything while it computes. So each cluster now asks L2 for a row that another cluster will soon start on.
# A thread names one line of 128 bytes at a time, and does not wait for it. The row must not be too far ahead, or L2
# drops it again: 8 rows gain, and 24 lose.


# %%
@gluon.jit
def prefetch(source, row):
    if row < gl.num_programs(0):
        lines = gl.arange(0, COLUMNS // 32, gl.BlockedLayout([1], [32], [WARPS], [0], cga_layout=ROW.cga_layout))
        pointers = source + row * COLUMNS + lines * 32
        gl.inline_asm_elementwise("prefetch.global.L2 [$1]; mov.b32 $0, 0;", "=r,l", [pointers], gl.int32, False, 1)


target = blank(ROWS, COLUMNS, dtype=np.float32)
prefetching = partial(softmax_meeting_once[(ROWS,)], source, target, min(8, ROWS - 1), **OPTIONS)
prefetching()
check(target, expected, tolerance=1e-5)

# %% [markdown]
# ## What it gained


# %%
@gluon.jit
def copy(source, target):
    offsets = gl.program_id(0) * 1024 + gl.arange(0, 1024, gl.BlockedLayout([4], [32], [4], [0]))
    gl.store(target + offsets, gl.load(source + offsets))


compare(
    {
        "a copy": partial(copy[(host.size // 1024,)], source, target),
        "softmax": partial(softmax[(ROWS,)], source, target, **OPTIONS),
        "softmax, meeting once": partial(softmax_meeting_once[(ROWS,)], source, target, **OPTIONS),
        "softmax, meeting once and prefetching": prefetching,
    },
    size_bytes=2 * host.nbytes,
)

# %% [markdown]
# On an H200, for 512 rows:
#
# | Kernel | GB/s | Share of a copy's speed |
# |---|---|---|
# | A copy | 4,190 | 1.00 |
# | Softmax | 3,450 | 0.82 |
# | Meeting once | 3,480 | 0.83 |
# | And prefetching | 3,710 | 0.88 |
#
# ## Exercise
#
# A CTA whose columns are all minus infinity makes the second kernel give NaN, though the first is right. Why? Mend it.
# Then write a layer norm over the same rows, with one meeting for both the mean and the variance.
