"""A grouped GEMM for Hopper, as in a mixture of experts: each run of rows of `a` meets its own matrix in `b`.

The group sizes stay on the device. Persistent blocks share out the tiles of all groups, and feed wgmma through a ring
of TMA buffers.
"""

import itertools

import numpy as np

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.hopper import mbarrier, tma
from gluonlite.nvidia.hopper import TensorDescriptor

BLOCK_M, BLOCK_N, BLOCK_K, STAGES = 128, 128, 64, 4


@gluon.aggregate
class Ring:
    """Buffers for tiles of `a` and `b`. The block's n-th pair of tiles goes to slot `n % STAGES`."""

    a: gl.shared_memory_descriptor
    b: gl.shared_memory_descriptor
    ready: gl.shared_memory_descriptor

    @gluon.jit
    def allocate(a, b):
        ready = mbarrier.allocate_mbarrier(STAGES)
        for slot in gl.static_range(STAGES):
            mbarrier.init(ready.index(slot), count=1)
        return Ring(
            gl.allocate_shared_memory(a.dtype, [STAGES, BLOCK_M, BLOCK_K], a.layout),
            gl.allocate_shared_memory(b.dtype, [STAGES, 1, BLOCK_K, BLOCK_N], b.layout),
            ready,
        )

    @gluon.jit
    def fetch(self, n, a, b, group, row, column, k, wanted):
        slot = n % STAGES
        ready = self.ready.index(slot)
        mbarrier.expect(ready, a.block_type.nbytes + b.block_type.nbytes, wanted)
        tma.async_load(a, [row, k], ready, self.a.index(slot), wanted)
        tma.async_load(b, [group, k, column], ready, self.b.index(slot), wanted)

    @gluon.jit
    def wait(self, n):
        slot = n % STAGES
        mbarrier.wait(self.ready.index(slot), n // STAGES & 1)
        return self.a.index(slot), self.b.index(slot).reshape([BLOCK_K, BLOCK_N])


@gluon.jit
def multiply_tile(ring, used, steps, a, b, group, row, column):
    """One tile of a group's product, in `steps` steps along K. The ring has had `used` pairs of tiles before."""
    ahead: gl.constexpr = STAGES - 2  # One slot is being multiplied, and the one before may still be.
    for step in gl.static_range(ahead):
        ring.fetch(used + step, a, b, group, row, column, step * BLOCK_K, step < steps)
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [gl.num_warps(), 1], [16, BLOCK_N, 16])
    total = hopper.warpgroup_mma_init(gl.zeros([BLOCK_M, BLOCK_N], gl.float32, layout))
    for step in range(steps):
        later = step + ahead
        ring.fetch(used + later, a, b, group, row, column, later * BLOCK_K, later < steps)
        a_tile, b_tile = ring.wait(used + step)
        total = hopper.warpgroup_mma(a_tile, b_tile, total, is_async=True)
        total = hopper.warpgroup_mma_wait(1, [total])
    return hopper.warpgroup_mma_wait(0, [total])


@gluon.jit
def store_tile(out, tile, row, column, end, width):
    """Stores the rows before `end`. A TMA store would run on into the next group's rows."""
    layout: gl.constexpr = gl.BlockedLayout([1, 8], [2, 16], [gl.num_warps(), 1], [1, 0])
    rows = row + gl.arange(0, BLOCK_M, gl.SliceLayout(1, layout))[:, None]
    columns = column + gl.arange(0, BLOCK_N, gl.SliceLayout(0, layout))[None, :]
    tile = gl.convert_layout(tile.to(out.dtype.element_ty), layout)
    gl.store(out + rows.to(gl.int64) * width + columns, tile, (rows < end) & (columns < width))


@gluon.jit
def grouped_gemm_kernel(a, b, out, bounds):
    groups, depth, width = b.shape
    steps, tiles_across = gl.cdiv(depth, BLOCK_K), gl.cdiv(width, BLOCK_N)
    ring = Ring.allocate(a, b)
    used = 0
    tile = gl.program_id(0)  # Counted from the first tile of the current group.
    for group in range(groups):
        start, end = gl.load(bounds + group), gl.load(bounds + group + 1)
        tiles = gl.cdiv(end - start, BLOCK_M) * tiles_across
        while tile < tiles:
            row, column = start + tile // tiles_across * BLOCK_M, tile % tiles_across * BLOCK_N
            product = multiply_tile(ring, used, steps, a, b, group, row, column)
            store_tile(out, product, row, column, end, width)
            used += steps
            tile += gl.num_programs(0)
        tile -= tiles


def grouped_gemm(a, b, bounds, blocks=None):
    """Returns `out`, where `out[i:j] = a[i:j] @ b[g]` for `i, j = bounds[g], bounds[g + 1]`.

    `a` is [rows, K] and `b` is [groups, K, N], of one 16-bit float type, with K and N multiples of 8. `bounds` is
    int32. `blocks` defaults to one for each multiprocessor.
    """

    def describe(array, block):
        layout = gl.NVMMASharedLayout.get_default_for(block, gluon.array_view(array).dtype)
        return TensorDescriptor.from_tensor(array, block, layout)

    out = gluon.empty((a.shape[0], b.shape[2]), like=a)
    grid = (blocks or gluon.device_info(a).multiprocessors,)
    a_tiles, b_tiles = describe(a, [BLOCK_M, BLOCK_K]), describe(b, [1, BLOCK_K, BLOCK_N])
    grouped_gemm_kernel[grid](a_tiles, b_tiles, out, bounds, num_warps=8)
    return out


def reference(a, b, bounds):
    """The same product, by NumPy."""
    runs = itertools.pairwise(bounds)
    return np.concatenate([a[i:j].astype(np.float64) @ matrix.astype(np.float64) for (i, j), matrix in zip(runs, b)])


if __name__ == "__main__":
    random = np.random.default_rng(0)
    sizes = [200, 0, 7, 130]
    bounds = np.cumsum([0, *sizes], dtype=np.int32)
    a = random.standard_normal((sum(sizes), 320)).astype(np.float16)
    b = random.standard_normal((len(sizes), 320, 200)).astype(np.float16)
    out = gluon.to_host(grouped_gemm(*map(gluon.to_device, (a, b, bounds))))
    np.testing.assert_allclose(out, reference(a, b, bounds), rtol=2e-3, atol=2e-3)
    print(f"A GEMM in groups of {sizes} rows matches NumPy, on: {gluon.device_info().name}")
