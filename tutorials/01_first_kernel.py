# %% [markdown]
# # 1. A first kernel
#
# In CUDA you write what one thread does. In gluonlite you write what one *block* of threads does, to whole *tiles* of
# data. **A layout says which thread holds which element of a tile**, and from it the compiler writes the threads' code.
#
# Our first kernel computes `out = a * x + y`. A block takes 256 elements and has two warps of 32 threads, or *lanes*.
# The layout gives each thread four neighbours.

# %%
import numpy as np
from common import DEVICE, must_fail, show

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import layouts

LAYOUT = gl.BlockedLayout(size_per_thread=[4], threads_per_warp=[32], warps_per_cta=[2], order=[0])
show(layouts.view(LAYOUT, [256]))

# %% [markdown]
# `T1:2` means thread 1, register 2. "CTA" is NVIDIA's word for a block.
#
# ## The kernel
#
# - `gl.program_id(0)` is the block's number, CUDA's `blockIdx.x`. There is no `threadIdx`: the layout stands for it.
# - `gl.arange` makes the tile 0, 1, 2 and so on. Whatever is computed from a tile inherits its layout.
# - An array arrives as a pointer, so `x + index` is a tile of pointers.
# - The last block hangs over the end, and `mask` turns those elements off.
# - A `gl.constexpr` is known while compiling, like a template parameter. Shapes and layouts must be.


# %%
@gluon.jit
def axpy(a, x, y, out, n, BLOCK: gl.constexpr):
    index = gl.program_id(0) * BLOCK + gl.arange(0, BLOCK, LAYOUT)
    inside = index < n
    result = a * gl.load(x + index, mask=inside) + gl.load(y + index, mask=inside)
    gl.store(out + index, result, mask=inside)


# %% [markdown]
# ## Running it
#
# `kernel[grid](...)` compiles on first use, and launches `grid` blocks. Arrays on a GPU run there, and arrays on the
# host run in the simulator. `gluon.to_device` gives the first kind if you have a GPU and the second if not, so every
# tutorial works either way. Torch and CuPy arrays would do as well.

# %%
n = 2000
host_x, host_y = np.arange(n, dtype=np.float32), np.ones(n, np.float32)
x, y, out = gluon.to_device(host_x), gluon.to_device(host_y), gluon.to_device(np.zeros(n, np.float32))

compiled = axpy[(gluon.cdiv(n, 256),)](3.0, x, y, out, n, BLOCK=256, num_warps=2)

np.testing.assert_array_equal(gluon.to_host(out), 3 * host_x + host_y)
print("Right, on:", DEVICE.name)

# %% [markdown]
# The launch returns the compiled kernel. Its PTX shows what the layout bought: each thread fetches its four neighbours
# with one instruction, marked `v4`. That needs the mask to be the same for all four, which the compiler knows because
# it notes which arguments are multiples of 16, and `n` is one.

# %%
loads = [line.strip() for line in compiled.asm["ptx"].splitlines() if "ld.global" in line]
print(*loads, sep="\n")
assert len(loads) == 2

# %% [markdown]
# ## Getting it wrong
#
# The simulator runs the code that the compiler made, and checks every access. Let us lie about the length. A GPU would
# probably read someone else's memory and say nothing.

# %%
with must_fail("out-of-bounds"):
    axpy[(8,)](3.0, host_x, host_y, np.zeros(n, np.float32), 2048, BLOCK=256, num_warps=2)

# %% [markdown]
# ## Exercise
#
# Launch with `BLOCK=1024`, and draw `LAYOUT` for that shape. How many elements does a thread hold, and are they all
# neighbours? Then launch with `num_warps=4` and read the error.
