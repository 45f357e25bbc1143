# %% [markdown]
# # 10. An MFMA GEMM for AMD
#
# The language is the same on AMD's CDNA cards, but **the hardware's layouts are different**. A warp, there called a
# *wave*, has 64 lanes. There is no TMA. The matrix instruction, MFMA, belongs to one wave and takes both operands from
# registers. So a tile travels from global memory to registers, to shared memory (the *LDS*), and back to registers in
# the layout that MFMA wants.
#
# We compile for `gfx942`, the MI300. The arrays here are NumPy's, so the kernel runs in the simulator whatever card you
# have. It has never been run on an AMD card, and so there are no timings.

# %%
import numpy as np
from common import check, normal, show

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import layouts
from gluonlite.language.amd import AMDMFMALayout, cdna3

one_wave = AMDMFMALayout(version=3, instr_shape=[16, 16, 16], transposed=True, warps_per_cta=[1, 1])
show(layouts.view(one_wave, [16, 16]))

# %% [markdown]
# That is the accumulator of one 16 × 16 × 16 instruction. With `transposed=True` a lane's four values are neighbours in
# a row, so they can be stored as one vector.
#
# An operand's layout follows from the accumulator's. `k_width` is how many neighbours along K a lane holds. One
# instruction takes four, but with eight a lane can read 16 bytes of LDS at a time, for two instructions.

# %%
show(layouts.view(gl.DotOperandLayout(operand_index=0, parent=one_wave, k_width=8), [16, 32]))

# %% [markdown]
# ## The layouts
#
# Four waves compute a 128 × 128 tile of `a @ b.T`. Both operands have K as their contiguous dimension, so for `b`,
# whose tiles are [K, N], the order is reversed. AMD's banks serve the lanes in other groups than NVIDIA's, so we let
# `best_shared_layout` derive the swizzles, as in tutorial 4.

# %%
SIZE, DEPTH = 128, 64
ACCUMULATOR = AMDMFMALayout(version=3, instr_shape=[16, 16, 16], transposed=True, warps_per_cta=[2, 2])
A_OPERAND, B_OPERAND = (gl.DotOperandLayout(index, ACCUMULATOR, k_width=8) for index in (0, 1))
A_LOADED = gl.BlockedLayout([1, 8], [8, 8], [4, 1], [1, 0])
B_LOADED = gl.BlockedLayout([8, 1], [8, 8], [1, 4], [0, 1])
A_SHARED = layouts.best_shared_layout(A_LOADED, A_OPERAND, [SIZE, DEPTH], element_bytes=2)
B_SHARED = layouts.best_shared_layout(B_LOADED, B_OPERAND, [DEPTH, SIZE], element_bytes=2)

# %% [markdown]
# ## The kernel
#
# `buffer_load` takes one pointer and a tile of 32-bit offsets, which needs half the registers of a tile of pointers.
# Its mask costs no branch.
#
# The pipeline lives in registers. A load holds up a wave only when its result is first used, so we start the next
# step's loads, multiply this step's tiles, and only then put the new ones in LDS.


# %%
@gluon.jit
def indices(row, column, SHAPE: gl.constexpr, LAYOUT: gl.constexpr):
    rows = row + gl.arange(0, SHAPE[0], gl.SliceLayout(1, LAYOUT))
    columns = column + gl.arange(0, SHAPE[1], gl.SliceLayout(0, LAYOUT))
    return rows[:, None], columns[None, :]


@gluon.jit
def fetch(a, b, row, column, depth, M, N, K):
    m, k = indices(row, depth, [SIZE, DEPTH], A_LOADED)
    left = cdna3.buffer_load(a, m * K + k, mask=(m < M) & (k < K), other=0.0)
    k, n = indices(depth, column, [DEPTH, SIZE], B_LOADED)
    return left, cdna3.buffer_load(b, n * K + k, mask=(n < N) & (k < K), other=0.0)


@gluon.jit
def gemm(a, b, c, M, N, K):
    row, column = gl.program_id(0) * SIZE, gl.program_id(1) * SIZE
    left = gl.allocate_shared_memory(gl.float16, [SIZE, DEPTH], A_SHARED)
    right = gl.allocate_shared_memory(gl.float16, [DEPTH, SIZE], B_SHARED)

    total = gl.zeros([SIZE, SIZE], gl.float32, ACCUMULATOR)
    next_left, next_right = fetch(a, b, row, column, 0, M, N, K)
    for depth in range(0, K, DEPTH):
        left.store(next_left)
        right.store(next_right)
        next_left, next_right = fetch(a, b, row, column, depth + DEPTH, M, N, K)
        total = cdna3.mfma(left.load(A_OPERAND), right.load(B_OPERAND), total)

    m, n = indices(row, column, [SIZE, SIZE], ACCUMULATOR)
    cdna3.buffer_store(total.to(gl.float16), c, m * N + n, mask=(m < M) & (n < N))


M, N, K = 200, 144, 160
a, b, c = normal(M, K, dtype=np.float16), normal(N, K, dtype=np.float16), np.full((M, N), np.nan, np.float16)
with gluon.simulator.profile() as profile:
    compiled = gemm[gluon.cdiv(M, SIZE), gluon.cdiv(N, SIZE)](a, b, c, M, N, K, target="gfx942")
check(c, a.astype(np.float32) @ b.astype(np.float32).T, tolerance=1e-3)

# %% [markdown]
# ## Judging it without a card
#
# The simulator counts bank conflicts by AMD's rules, and LLVM's assembly shows whether the accesses came out wide:
# `dwordx4` and `b128` both mean 16 bytes a lane.

# %%
print("bank conflicts:", profile.total.bank_conflicts)
assert profile.total.bank_conflicts == 0

words = compiled.asm["amdgcn"].split()
for name in sorted({word for word in words if word.startswith(("v_mfma", "buffer_", "ds_"))}):
    print(f"{words.count(name):4} {name}")
assert {word for word in words if word.startswith("buffer_load")} == {"buffer_load_dwordx4"}

# %% [markdown]
# ## Exercise
#
# Replace `A_SHARED` with plain rows, and count the conflicts. Then move to the MI350: launch with `target="gfx950"`,
# and give the accumulator `version=4` and `instr_shape=[16, 16, 32]`. How many MFMAs are left? That card has 64 banks,
# so pass `banks="cdna4"` to `best_shared_layout`.
