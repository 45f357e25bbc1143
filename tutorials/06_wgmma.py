# %% [markdown]
# # 6. wgmma
#
# Hopper's tensor cores take their orders from a *warpgroup*: four warps that act together. One `wgmma` instruction adds
# the product of a 64 × 16 and a 16 × N matrix to a 64 × N accumulator, for N up to 256. **The instruction dictates the
# layouts**: the operands lie in shared memory just as TMA leaves them, and the accumulator is spread over the
# warpgroup's registers in a fixed pattern.
#
# Each warp has 16 rows of that pattern. Here is the first warp's share for N = 16. A row lies in four neighbouring
# lanes, two columns at a time.

# %%
from functools import partial

import numpy as np
from common import DEVICE, blank, check, compare, normal, show

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import layouts
from gluonlite.language.nvidia.hopper import fence_async_shared, mbarrier, tma, warpgroup_mma
from gluonlite.nvidia.hopper import TensorDescriptor

one_warp = gl.NVMMADistributedLayout(version=[2, 0], warps_per_cta=[1, 1], instr_shape=[16, 8])
show(layouts.view(one_warp, [16, 16]))

# %% [markdown]
# Version 2 is the older, one-warp instruction. Version 3 is wgmma, which stacks four or more copies of the same
# pattern. Its `instr_shape` is one warp's share of an instruction: 16, N and the depth.


# %%
@gluon.constexpr_function
def accumulator_layout(columns, warps):
    return gl.NVMMADistributedLayout(version=[3, 0], warps_per_cta=[warps, 1], instr_shape=[16, columns, 16])


assert accumulator_layout(16, 4).to_linear([64, 16]).columns("lane") == one_warp.to_linear([16, 16]).columns("lane")

# %% [markdown]
# ## A first GEMM
#
# Each block computes one tile of `c = a @ b`. It walks along K: load a tile of `a` and one of `b`, wait, multiply.
# `warpgroup_mma` takes whole tiles, and issues as many instructions as they need. TMA deals with ragged edges.


# %%
@gluon.jit
def gemm(a, b, c):
    ROWS: gl.constexpr = c.block_shape[0]
    COLUMNS: gl.constexpr = c.block_shape[1]
    DEPTH: gl.constexpr = a.block_shape[1]
    row, column = gl.program_id(0) * ROWS, gl.program_id(1) * COLUMNS

    left = gl.allocate_shared_memory(a.dtype, a.block_shape, a.layout)
    right = gl.allocate_shared_memory(b.dtype, b.block_shape, b.layout)
    arrived = mbarrier.allocate_mbarrier()
    mbarrier.init(arrived, count=1)

    total = gl.zeros([ROWS, COLUMNS], gl.float32, accumulator_layout(COLUMNS, gl.num_warps()))
    for step in range(gl.cdiv(a.shape[1], DEPTH)):
        mbarrier.expect(arrived, a.block_type.nbytes + b.block_type.nbytes)
        tma.async_load(a, [row, step * DEPTH], arrived, left)
        tma.async_load(b, [step * DEPTH, column], arrived, right)
        mbarrier.wait(arrived, phase=step)
        total = warpgroup_mma(left, right, total)

    result = gl.allocate_shared_memory(c.dtype, c.block_shape, c.layout, total.to(c.dtype))
    fence_async_shared()
    tma.async_store(c, [row, column], result)
    tma.store_wait(0)


SHARED = gl.NVMMASharedLayout(swizzle_byte_width=128, element_bitwidth=16)


def describe(array, *tile):
    return TensorDescriptor.from_tensor(array, tile, SHARED)


def multiply(a, b, c, rows, columns):
    grid = gluon.cdiv(c.shape[0], rows), gluon.cdiv(c.shape[1], columns)
    descriptors = describe(a, rows, 64), describe(b, 64, columns), describe(c, rows, columns)
    return gemm[grid](*descriptors, num_warps=rows // 16)


M, N, K = (4096, 4096, 4096) if DEVICE.is_gpu else (200, 264, 136)
host_a, host_b = normal(M, K), normal(K, N)
expected = host_a.astype(np.float32) @ host_b.astype(np.float32)
a, b = gluon.to_device(host_a), gluon.to_device(host_b)

TILES = [(64, 64), (128, 128), (128, 256)]
for tile in TILES:
    c = blank(M, N)
    compiled = multiply(a, b, c, *tile)
    check(c, expected)
    print(tile, "uses", next(word for word in compiled.asm["ptx"].split() if word.startswith("wgmma.mma_async")))

# %% [markdown]
# ## The size of the tile
#
# A step loads `(rows + columns) × 64` elements and does `rows × columns × 64` multiply-adds, so a large tile does more
# with each byte. Registers set the limit: 128 × 256 floats over 8 warps is 128 registers a thread, of at most 255.
#
# Large tiles have a price, though. This kernel computes nothing while it loads, and counts on other blocks of the same
# multiprocessor to fill the gaps. The larger the tile, the fewer of those fit. The next tutorial removes the gaps.

# %%
compare({f"{tile[0]} × {tile[1]}": partial(multiply, a, b, c, *tile) for tile in TILES}, flops=2 * M * N * K)

# %% [markdown]
# On an H200, for 4096³ in bfloat16:
#
# | Tile | TFLOP/s |
# |---|---|
# | 64 × 64 | 393 |
# | 128 × 128 | 432 |
# | 128 × 256 | 332 |
#
# The largest tile has its multiprocessor to itself, and loses for now.
#
# ## One product feeding another
#
# The left operand may also come from registers, in a `DotOperandLayout`. For 16-bit types that is the accumulator's own
# pattern, so a result can go into the next product without any data moving. Attention depends on this.

# %%
accumulator = accumulator_layout(128, 4)
operand = gl.DotOperandLayout(operand_index=0, parent=accumulator, k_width=2)
cost = layouts.conversion_cost(accumulator, operand, [64, 128], element_bytes=2)
print(cost)
assert layouts.same_distribution(accumulator, operand, [64, 128])

# %% [markdown]
# ## Exercise
#
# Weights are often stored transposed, as [N, K]. Make `gemm` take `b` that way. Load `[COLUMNS, DEPTH]` tiles, and give
# `right.permute((1, 0))` to `warpgroup_mma`. The permutation moves nothing: wgmma reads 16-bit tiles either way round.
