# %% [markdown]
# # 18. Block scales on pairs of CTAs
#
# This GEMM uses three more things that Blackwell has. Its operands are 8-bit floats with a scale for every 32 numbers,
# which the tensor cores apply. **Two CTAs share one product**, so that each loads only half of `b`. And loading,
# multiplying and storing each have their own warps, as in [tutorial 8](08_warp_specialisation.py).
#
# It follows on from [tutorial 17](17_tensor_memory.py). No card has run it, so it quotes no speeds.

# %%
from functools import partial

import ml_dtypes
import numpy as np
from common import BLACKWELL, DEVICE, ON_BLACKWELL, check, compare, normal, to_blackwell

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import blackwell
from gluonlite.language.nvidia.blackwell import mbarrier, tcgen05_commit, tcgen05_copy, tcgen05_mma_scaled, tma
from gluonlite.nvidia.blackwell import TensorDescriptor

ROWS, COLUMNS, DEPTH, STAGES, PANEL = 256, 128, 128, 4, 64

# %% [markdown]
# ## The format
#
# In mxfp8, each run of 32 numbers along K shares a power of two. That scale is stored as one byte, its exponent plus
# 127. The numbers of our matrices differ in size by far more than e4m3 alone could hold.


# %%
def quantise(x):
    """Returns e4m3 numbers, their scales, and the matrix that the two stand for."""
    runs = x.reshape(len(x), -1, 32)
    exponents = np.ceil(np.log2(np.abs(runs).max(axis=2, keepdims=True) / 448))
    numbers = (runs / 2**exponents).astype(ml_dtypes.float8_e4m3fn)
    meant = numbers.astype(np.float32) * 2**exponents
    return numbers.reshape(x.shape), (exponents[..., 0] + 127).astype(np.uint8), meant.reshape(x.shape)


M, N, K = (4096, 4096, 4096) if ON_BLACKWELL else (512, 384, 256)
sizes = 2 ** np.random.default_rng(0).integers(-20, 20, K // 32).repeat(32).astype(np.float32)
host_a, host_a_scales, meant_a = quantise(normal(M, K, dtype=np.float32) * sizes)
host_b, host_b_scales, meant_b = quantise(normal(N, K, dtype=np.float32) / sizes)

# %% [markdown]
# The tensor cores read the scales from tensor memory, and `tcgen05_copy` brings them there from shared memory. It
# wants the four scales of 128 rows as a run of 512 bytes, in which rows 0, 32, 64 and 96 come first, then rows 1, 33,
# 65 and 97, and so on. We store them in that order, so that TMA has only to copy. In the kernel, a view undoes the
# shuffle and moves no data.


# %%
def shuffled(scales):
    """Returns a row of runs for each 128 rows of scales."""
    parts = scales.reshape(len(scales) // 128, 4, 32, -1, 4)
    return parts.transpose(0, 3, 2, 1, 4).reshape(len(parts), -1)


@gluon.jit
def unshuffled(runs):
    return runs.reshape([runs.shape[0], 32, 4, 4]).permute([0, 2, 1, 3]).reshape([runs.shape[0] * 128, 4])


# %% [markdown]
# ## A pair
#
# With `two_ctas=True` in the accumulator's layout, one instruction uses the tensor cores and the memories of two CTAs.
# The first CTA issues it for both. As in any cluster, the kernel describes the whole tile, and a `cga_layout` says how
# the CTAs divide it.
#
# | Tile | Each CTA holds |
# |---|---|
# | `a`, its scales and the sums | Half of the rows |
# | `b` | Half of the columns, which are rows here, since `b` is stored as [N, K] |
# | The scales of `b` | All of them, since its sums span every column |

# %%
HALVED, WHOLE = [[1, 0]], [[0, 0]]
SUMS = blackwell.TensorMemoryLayout([ROWS // 2, COLUMNS], col_stride=1, cga_layout=HALVED, two_ctas=True)

# %% [markdown]
# ## Who waits for whom
#
# There are two rings: the stages of the operands, and two accumulators, so that one is stored while the other is
# summed. A product must wait for both CTAs, so what it waits on is an mbarrier that the pair shares. That lives in the
# first CTA and counts the arrivals and bytes of both. A commit goes the other way, and arrives in each CTA.
#
# | mbarrier | Its phase ends when | Who waits | There is one for |
# |---|---|---|---|
# | `loaded` | The stage's bytes have landed | `multiply` | The pair |
# | `used` | The tensor cores have read the stage | `load` | Each CTA |
# | `summed` | The tile's last product is done | `store` | Each CTA |
# | `stored` | The accumulator has been read | `multiply` | The pair |


# %%
@gluon.aggregate
class Pipeline:
    stages: gl.tuple
    """These are the rings of `a`, of `b` and of the scales of each."""
    sums: blackwell.tensor_memory_descriptor
    loaded: gl.shared_memory_descriptor
    used: gl.shared_memory_descriptor
    summed: gl.shared_memory_descriptor
    stored: gl.shared_memory_descriptor
    turns: gl.tensor
    """This is how many tiles this pair has."""
    across: gl.tensor
    steps: gl.tensor

    @gluon.jit
    def corner(self, turn):
        tile = gl.program_id(0) + turn * gl.num_programs(0)
        return tile // self.across * ROWS, tile % self.across * COLUMNS

    @gluon.jit
    def stage_and_lap(self, turn, step):
        count = turn * self.steps + step
        return count % STAGES, count // STAGES


@gluon.jit
def load(pipe, a, b, a_scales, b_scales):
    for turn in range(pipe.turns):
        row, column = pipe.corner(turn)
        for step in range(pipe.steps):
            stage, lap = pipe.stage_and_lap(turn, step)
            left, right, left_scales, right_scales = [ring.index(stage) for ring in pipe.stages]
            loaded = pipe.loaded.index(stage)
            mbarrier.wait(pipe.used.index(stage), phase=lap - 1)
            mbarrier.expect(loaded, sum(source.nbytes_per_cta for source in (a, b, a_scales, b_scales)))
            tma.async_load(a, [row, step * DEPTH], loaded, left)
            tma.async_load(b, [column, step * DEPTH], loaded, right)
            tma.async_load(a_scales, [row // 128, step * 512], loaded, left_scales)
            tma.async_load(b_scales, [column // 128, step * 512], loaded, right_scales)


# %% [markdown]
# A product waits for the copies before it, so the scales need no wait. But the manual does not promise that a copy
# waits for the products before it. So each stage has its own scales in tensor memory too, and `used` guards them along
# with the rest of the stage.


# %%
@gluon.jit
def multiply(pipe, left_cells, right_cells):
    for turn in range(pipe.turns):
        mbarrier.wait(pipe.stored.index(turn % 2), phase=turn // 2 - 1)
        for step in range(pipe.steps):
            stage, lap = pipe.stage_and_lap(turn, step)
            left, right, left_scales, right_scales = [ring.index(stage) for ring in pipe.stages]
            mbarrier.wait(pipe.loaded.index(stage), phase=lap)
            tcgen05_copy(unshuffled(left_scales), left_cells.index(stage))
            tcgen05_copy(unshuffled(right_scales), right_cells.index(stage))
            operands = left, right.permute([1, 0]), pipe.sums.index(turn % 2)
            scales = left_cells.index(stage), right_cells.index(stage)
            tcgen05_mma_scaled(*operands, *scales, "e4m3", "e4m3", use_acc=step > 0)
            tcgen05_commit(pipe.used.index(stage))
        tcgen05_commit(pipe.summed.index(turn % 2))


@gluon.jit
def store(pipe, c):
    panels = gl.allocate_shared_memory(c.dtype, [COLUMNS // PANEL, ROWS, PANEL], c.layout)
    for turn in range(pipe.turns):
        row, column = pipe.corner(turn)
        mbarrier.wait(pipe.summed.index(turn % 2), phase=turn // 2)
        tma.store_wait(0)
        for index in gl.static_range(COLUMNS // PANEL):
            panels.index(index).store(pipe.sums.index(turn % 2).slice(index * PANEL, PANEL).load().to(c.dtype))
        mbarrier.arrive(pipe.stored.index(turn % 2))
        blackwell.fence_async_shared()
        for index in gl.static_range(COLUMNS // PANEL):
            tma.async_store(c, [row, column + index * PANEL], panels.index(index))
    tma.store_wait(0)


# %% [markdown]
# ## The kernel
#
# Only `store` touches tensor memory with its own threads, so only it needs four warps. The other two partitions just
# issue instructions, and one warp is enough for each.


# %%
@gluon.jit
def new_mbarriers(count: gl.constexpr, two_ctas: gl.constexpr):
    barriers = mbarrier.allocate_mbarrier(count, two_ctas)
    for index in gl.static_range(count):
        mbarrier.init(barriers.index(index), count=1)
    return barriers


@gluon.jit
def gemm(a, b, a_scales, b_scales, c):
    sources, across = (a, b, a_scales, b_scales), gl.cdiv(c.shape[1], COLUMNS)
    pipe = Pipeline(
        stages=[gl.allocate_shared_memory(x.dtype, [STAGES, *x.block_shape], x.layout) for x in sources],
        sums=blackwell.allocate_tensor_memory(gl.float32, [2, ROWS, COLUMNS], SUMS),
        loaded=new_mbarriers(STAGES, two_ctas=True),
        used=new_mbarriers(STAGES, two_ctas=False),
        summed=new_mbarriers(2, two_ctas=False),
        stored=new_mbarriers(2, two_ctas=True),
        turns=gl.cdiv(gl.cdiv(c.shape[0], ROWS) * across - gl.program_id(0), gl.num_programs(0)),
        across=across,
        steps=gl.cdiv(a.shape[1], DEPTH),
    )
    cells = [
        blackwell.allocate_tensor_memory(
            gl.uint8, [STAGES, rows, 4], blackwell.TensorMemoryScalesLayout(cga_layout=cga)
        )
        for rows, cga in ((ROWS, HALVED), (COLUMNS, WHOLE))
    ]
    gl.warp_specialize([(store, (pipe, c)), (load, (pipe, *sources)), (multiply, (pipe, *cells))], [1, 1])


def launch(a, b, a_scales, b_scales, c, pairs):
    def describe(array, block, swizzle, cga_layout):
        bits = gluon.array_view(array).dtype.primitive_bitwidth
        return TensorDescriptor.from_tensor(array, block, gl.NVMMASharedLayout(swizzle, bits, cga_layout=cga_layout))

    return gemm[(pairs,)](
        describe(a, [ROWS, DEPTH], 128, HALVED),
        describe(b, [COLUMNS, DEPTH], 128, HALVED),
        describe(a_scales, [ROWS // 128, 512], 0, HALVED),
        describe(b_scales, [COLUMNS // 128, 512], 0, WHOLE),
        describe(c, [ROWS, PANEL], 128, HALVED),
        num_ctas=2,
        target=BLACKWELL,
    )


operands = [to_blackwell(x) for x in (host_a, host_b, shuffled(host_a_scales), shuffled(host_b_scales))]
c = to_blackwell(np.full((M, N), np.nan, ml_dtypes.bfloat16))
run = partial(launch, *operands, c, pairs=DEVICE.multiprocessors // 2 if ON_BLACKWELL else 2)
run()
check(c, meant_a @ meant_b.T)
if ON_BLACKWELL:
    compare({"mxfp8 on pairs": run}, flops=2 * M * N * K)

# %% [markdown]
# ## Exercise
#
# Give `stored` an mbarrier in each CTA. The result is still right, and `run().report()` says what the compiler added
# to keep it so. Then change the operands to mxfp4: two `"e2m1"` numbers in each byte, so a step covers 256 of K and
# has eight scales for each row.
