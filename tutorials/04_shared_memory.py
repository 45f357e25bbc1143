# %% [markdown]
# # 4. Shared memory: bank conflicts, swizzles and padding
#
# A transpose reads rows and writes columns, so no one layout coalesces both. We will load a tile with lanes along its
# rows, put it in shared memory, and take it out with lanes down its columns.
#
# Shared memory has 32 *banks*, which hold its 4-byte words in rotation. Each bank serves one word at a time, so lanes
# that want different words of one bank must queue. That is a *bank conflict*. **A shared layout decides where each
# element lies, and a good one spreads both the writer's lanes and the reader's over the banks.**

# %%
from functools import partial

import numpy as np
from common import DEVICE, blank, check, compare, normal, show

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import layouts

TILE = [32, 32]
ALONG = gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0])
DOWN = gl.BlockedLayout([1, 1], [32, 1], [1, 4], [0, 1])


@gluon.jit
def indices(LAYOUT: gl.constexpr):
    rows = gl.program_id(0) * 32 + gl.arange(0, 32, gl.SliceLayout(1, LAYOUT))
    columns = gl.program_id(1) * 32 + gl.arange(0, 32, gl.SliceLayout(0, LAYOUT))
    return rows[:, None], columns[None, :]


@gluon.jit
def transpose(source, target, size, SHARED: gl.constexpr):
    buffer = gl.allocate_shared_memory(gl.float32, TILE, SHARED)
    rows, columns = indices(ALONG)
    buffer.store(gl.load(source + rows * size + columns))
    rows, columns = indices(DOWN)
    gl.store(target + columns * size + rows, buffer.load(DOWN))


# %% [markdown]
# There is no `__syncthreads()`. The compiler sees that warps read what other warps wrote, and places the barrier.
#
# ## Plain rows
#
# The picture shows the offsets of the first eight rows, coloured by bank. A row of 32 floats goes once round the banks,
# so a whole column lies in one of them.

# %%
plain = gl.SwizzledSharedLayout(vec=1, per_phase=1, max_phase=1, order=[1, 0])
show(layouts.view(plain, [8, 32]))
print(layouts.bank_report(DOWN, plain, TILE, element_bytes=4))

# %% [markdown]
# ## Padding
#
# The classic cure leaves one word unused after every 32, so that each row starts one bank further on.

# %%
padded = gl.PaddedSharedLayout.with_identity_for([[32, 1]], TILE, order=[1, 0])
show(layouts.view(gl.PaddedSharedLayout.with_identity_for([[32, 1]], [8, 32], order=[1, 0]), [8, 32]))

# %% [markdown]
# ## Swizzling
#
# A *swizzle* wastes nothing. It puts the element (row, column) at column `column ^ row` of its row. In general, groups
# of `vec` elements move together, and a group's number is XORed with `row // per_phase % max_phase`. TMA and the tensor
# cores use swizzles, and it is the XOR that makes them linear layouts too.

# %%
swizzled = gl.SwizzledSharedLayout(vec=1, per_phase=1, max_phase=32, order=[1, 0])
show(layouts.view(swizzled, [8, 32]))

# %% [markdown]
# You need not find swizzles by hand. `best_shared_layout` derives one from the writer's and the reader's bases, which
# is what `gl.convert_layout` does when it goes through shared memory.

# %%
derived = layouts.best_shared_layout(ALONG, DOWN, TILE, element_bytes=4)
CHOICES = {"plain": plain, "padded": padded, "swizzled": swizzled, "derived": derived}

SIZE = 4096 if DEVICE.is_gpu else 64
host = normal(SIZE, SIZE, dtype=np.float32)
source, grid = gluon.to_device(host), (SIZE // 32, SIZE // 32)

for name, shared in CHOICES.items():
    target = blank(SIZE, SIZE, dtype=np.float32)
    transpose[grid](source, target, SIZE, shared)
    check(target, host.T, tolerance=0)

    with gluon.simulator.profile() as profile:
        transpose[(1, 1)](host, np.empty_like(host), SIZE, shared)
    print(f"{name:9} extra passes for one tile: {profile.total.bank_conflicts}")
    assert profile.total.bank_conflicts == (32 * 31 if name == "plain" else 0)

# %% [markdown]
# ## What it gained

# %%
compare(
    {name: partial(transpose[grid], source, target, SIZE, shared) for name, shared in CHOICES.items()},
    size_bytes=2 * host.nbytes,
)

# %% [markdown]
# On an H200, for 4096 × 4096 floats:
#
# | Shared layout | GB/s |
# |---|---|
# | Plain | 1,569 |
# | Padded | 3,435 |
# | Swizzled | 3,430 |
# | Derived | 3,479 |
#
# Any of the cures will do. With the conflicts gone, global memory is the limit again.
#
# ## Exercise
#
# Let the writer hold four neighbours, with `gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])`. Look for `st.shared` in
# the PTX: which of the shared layouts let it store all four at once? Ask `layouts.bank_conflicts` about a swizzle with
# `vec=4`, and then see what `best_shared_layout` does about the trade.
