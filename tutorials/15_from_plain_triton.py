# %% [markdown]
# # 15. From plain Triton to layouts
#
# You need not start with layouts. **Write none, look at the ones that the compiler chose, and take them over one at a
# time**, where that pays. Here is a matrix product as one would write it in Triton. Only its imports differ.

# %%
from functools import partial

import numpy as np
from common import DEVICE, blank, check, compare, normal

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import layouts
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.ampere import async_copy

TALL, WIDE, DEEP, WARPS = 128, 128, 64, 8


@gluon.jit
def plain(a, b, c, N, K):
    row = gl.program_id(0) * TALL + gl.arange(0, TALL)
    column = gl.program_id(1) * WIDE + gl.arange(0, WIDE)
    depth = gl.arange(0, DEEP)
    a_at = a + row[:, None] * K + depth[None, :]
    b_at = b + depth[:, None] * N + column[None, :]
    total = gl.zeros([TALL, WIDE], gl.float32)
    for done in range(0, K, DEEP):
        left = gl.load(a_at + done)
        right = gl.load(b_at + done * N)
        total = gl.dot(left, right, total)
    result = total.to(gl.bfloat16)
    gl.store(c + row[:, None] * N + column[None, :], result)


M, N, K = (4096, 4096, 4096) if DEVICE.is_gpu else (128, 128, 256)
host_a, host_b = normal(M, K), normal(K, N)
expected = host_a.astype(np.float32) @ host_b.astype(np.float32)
a, b = gluon.to_device(host_a), gluon.to_device(host_b)
runs = {}


def run(name, kernel):
    c = blank(M, N)
    runs[name] = partial(kernel[M // TALL, N // WIDE], a, b, c, N, K, num_warps=WARPS)
    compiled = runs[name]()
    check(c, expected)
    return compiled


first = run("no layouts", plain)
print(first.layouts)

# %% [markdown]
# The loads and the store are coalesced, and the product has the layout of the tensor cores. `depth` is needed in two
# layouts, so it is computed twice. `result` is converted once, for the store.
#
# ## Step 1: paste what it chose
#
# The report is code. State a layout with `layout=` where a tensor is made, or with `gl.set_auto_layout` anywhere else.
# Whatever you leave open is still chosen for you. Below, nothing is left: each copy of an index has a line of its own.

# %%
A_TILE: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [8, 1], [1, 0])
WIDE_TILE: gl.constexpr = gl.BlockedLayout([1, 8], [2, 16], [8, 1], [1, 0])
TOTAL: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [8, 1], [16, 128, 16])


@gluon.jit
def pasted(a, b, c, N, K):
    top = gl.program_id(0) * TALL
    c_row = top + gl.arange(0, TALL, gl.SliceLayout(1, WIDE_TILE))
    a_row = top + gl.arange(0, TALL, gl.SliceLayout(1, A_TILE))
    column = gl.program_id(1) * WIDE + gl.arange(0, WIDE, gl.SliceLayout(0, WIDE_TILE))
    b_depth = gl.arange(0, DEEP, gl.SliceLayout(1, WIDE_TILE))
    a_depth = gl.arange(0, DEEP, gl.SliceLayout(0, A_TILE))
    a_at = a + a_row[:, None] * K + a_depth[None, :]
    b_at = b + b_depth[:, None] * N + column[None, :]
    total = gl.zeros([TALL, WIDE], gl.float32, TOTAL)
    for done in range(0, K, DEEP):
        left = gl.load(a_at + done)
        right = gl.load(b_at + done * N)
        total = gl.dot(left, right, total)
    result = gl.convert_layout(total.to(gl.bfloat16), WIDE_TILE)
    gl.store(c + c_row[:, None] * N + column[None, :], result)


def opcodes(compiled):
    lines = map(str.split, compiled.asm["ptx"].splitlines())
    return sorted(words[0] for words in lines if words and words[-1].endswith(";") and words[0][0] != ".")


second = run("1. the same layouts, stated", pasted)
assert {tensor.chosen_by for tensor in second.layouts.tensors} == {"author"}
assert opcodes(second) == opcodes(first)

# %% [markdown]
# The instructions are the same, so nothing is gained yet. But now the kernel can change in ways that the compiler never
# would. It pipelines no loop: each iteration loads, then multiplies, then waits.
#
# ## Step 2: take over shared memory
#
# The report showed `dot` moving both operands to shared memory. Do that yourself, and you may call the instruction
# without waiting for it. The next tiles then load while the tensor cores work.
#
# There is no need to paste, either. The compiler got its layouts from functions that you can call too.

# %%
PRODUCT: gl.constexpr = layouts.product_layouts([TALL, DEEP], [DEEP, WIDE], gl.bfloat16, WARPS)
assert PRODUCT.accumulator == TOTAL and layouts.coalesced_layout([TALL, DEEP], 2, WARPS) == A_TILE
print(layouts.best_shared_layout.why(A_TILE, "wgmma", [TALL, DEEP], 2))


@gluon.jit
def tile(pointer, top, left, stride, ROWS: gl.constexpr, COLUMNS: gl.constexpr):
    """These pointers are left open, so they suit whatever uses them."""
    return pointer + (top + gl.arange(0, ROWS))[:, None] * stride + (left + gl.arange(0, COLUMNS))[None, :]


@gluon.jit
def finish(c, total, N):
    result = hopper.warpgroup_mma_wait(0, [total]).to(gl.bfloat16)
    at = tile(c, gl.program_id(0) * TALL, gl.program_id(1) * WIDE, N, TALL, WIDE)
    gl.store(at, gl.convert_layout(result, WIDE_TILE))


@gluon.jit
def overlapped(a, b, c, N, K):
    a_at, b_at = tile(a, gl.program_id(0) * TALL, 0, K, TALL, DEEP), tile(b, 0, gl.program_id(1) * WIDE, N, DEEP, WIDE)
    lefts = gl.allocate_shared_memory(gl.bfloat16, [2, TALL, DEEP], PRODUCT.a_shared)
    rights = gl.allocate_shared_memory(gl.bfloat16, [2, DEEP, WIDE], PRODUCT.b_shared)
    total = hopper.warpgroup_mma_init(gl.zeros([TALL, WIDE], gl.float32, PRODUCT.accumulator))
    for step in range(K // DEEP):
        left, right = gl.load(a_at + step * DEEP), gl.load(b_at + step * DEEP * N)
        lefts.index(step % 2).store(left)
        rights.index(step % 2).store(right)
        hopper.fence_async_shared()
        total = hopper.warpgroup_mma(lefts.index(step % 2), rights.index(step % 2), total, is_async=True)
        total = hopper.warpgroup_mma_wait(1, [total])  # The product before this one is done, so its stage is free.
    finish(c, total, N)


run("2. loads beside the product", overlapped)

# %% [markdown]
# ## Step 3: take over the loads
#
# The tiles pass through registers only to reach shared memory. An async copy goes straight there, so several can be
# under way at once. Its pointers still need a layout, and the compiler still finds the coalesced one.

# %%
STAGES = 3


@gluon.jit
def fetch(lefts, rights, a_at, b_at, step, N, K):
    async_copy.async_load(lefts.index(step % STAGES), a_at + step * DEEP, mask=step < K // DEEP)
    async_copy.async_load(rights.index(step % STAGES), b_at + step * DEEP * N, mask=step < K // DEEP)
    async_copy.commit_group()


@gluon.jit
def pipelined(a, b, c, N, K):
    a_at, b_at = tile(a, gl.program_id(0) * TALL, 0, K, TALL, DEEP), tile(b, 0, gl.program_id(1) * WIDE, N, DEEP, WIDE)
    lefts = gl.allocate_shared_memory(gl.bfloat16, [STAGES, TALL, DEEP], PRODUCT.a_shared)
    rights = gl.allocate_shared_memory(gl.bfloat16, [STAGES, DEEP, WIDE], PRODUCT.b_shared)
    total = hopper.warpgroup_mma_init(gl.zeros([TALL, WIDE], gl.float32, PRODUCT.accumulator))
    for step in gl.static_range(STAGES - 1):
        fetch(lefts, rights, a_at, b_at, step, N, K)
    for step in range(K // DEEP):
        async_copy.wait_group(STAGES - 2)
        hopper.fence_async_shared()
        total = hopper.warpgroup_mma(lefts.index(step % STAGES), rights.index(step % STAGES), total, is_async=True)
        total = hopper.warpgroup_mma_wait(1, [total])
        fetch(lefts, rights, a_at, b_at, step + STAGES - 1, N, K)
    async_copy.wait_group(0)
    finish(c, total, N)


run("3. async copies, 3 stages", pipelined)
compare(runs, flops=2 * M * N * K)

# %% [markdown]
# On an H200, for 4096³ in bfloat16:
#
# | Step | TFLOP/s | Gain |
# |---|---|---|
# | No layouts | 420 | |
# | 1. The same layouts, stated | 420 | None |
# | 2. Loads beside the product | 449 | 7% |
# | 3. Async copies, 3 stages | 613 | 37% more |
#
# [Tutorial 7](07_pipelined_gemm.py) goes on from here, with TMA and larger tiles.
#
# ## Exercise
#
# Remove the `convert_layout` from `pasted`, and read the error: two stated layouts never get a conversion that you did
# not write. Then mend it the wrong way, by giving `total` the layout `WIDE_TILE`. What does the warning say?
