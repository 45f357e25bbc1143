"""One kernel that uses Blackwell's features together: an expert's GEMM, whose rows are gathered and scattered.

Partitions load, multiply, store and fetch tiles by launch control. It runs on one CTA, on a pair, and on two pairs that
share their operands by multicast.
"""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import blackwell
from gluonlite.language.nvidia.blackwell import clc, mbarrier, tma
from gluonlite.nvidia.blackwell import TensorDescriptor
from tests.support import integers

DEPTH, STAGES = 64, 2


@gluon.aggregate
class Shared:
    left: gl.shared_memory_descriptor
    right: gl.shared_memory_descriptor
    sums: blackwell.tensor_memory_descriptor
    answer: gl.shared_memory_descriptor
    loaded: gl.shared_memory_descriptor
    used: gl.shared_memory_descriptor
    summed: gl.shared_memory_descriptor
    stored: gl.shared_memory_descriptor
    answered: gl.shared_memory_descriptor
    heard: gl.shared_memory_descriptor

    @gluon.jit
    def next_tile(self, turn):
        mbarrier.wait(self.answered.index(0), turn)
        result = clc.load_result(self.answer)
        mbarrier.arrive(self.heard.index(0))
        return result.program_id(0), result.is_canceled(), turn + 1


@gluon.jit
def rows_of(table, tile, ROWS: gl.constexpr):
    return gl.load(table + tile * ROWS + gl.arange(0, ROWS))


@gluon.jit
def schedule(shared):
    has_tile, turn = True, 0
    while has_tile:
        mbarrier.wait(shared.heard.index(0), turn - 1)
        mbarrier.expect(shared.answered.index(0), 16)
        clc.try_cancel(shared.answer, shared.answered.index(0))
        _, has_tile, turn = shared.next_tile(turn)


@gluon.jit
def load(shared, a, b, sources, steps):
    tile, has_tile, turn = gl.program_id(0), True, 0
    while has_tile:
        rows = rows_of(sources, tile, shared.sums.shape[1])
        for step in range(steps):
            stage, lap = (turn * steps + step) % STAGES, (turn * steps + step) // STAGES
            left, right, loaded = shared.left.index(stage), shared.right.index(stage), shared.loaded.index(stage)
            mbarrier.wait(shared.used.index(stage), lap - 1)
            mbarrier.expect(loaded, left.nbytes_per_cta + right.nbytes_per_cta)
            tma.async_gather(a, rows, step * DEPTH, loaded, left, multicast=True)
            tma.async_load(b, [step * DEPTH, 0], loaded, right, multicast=True)
        tile, has_tile, turn = shared.next_tile(turn)


@gluon.jit
def multiply(shared, steps):
    has_tile, turn = True, 0
    while has_tile:
        mbarrier.wait(shared.stored.index(turn % 2), turn // 2 - 1)
        for step in range(steps):
            stage, lap = (turn * steps + step) % STAGES, (turn * steps + step) // STAGES
            mbarrier.wait(shared.loaded.index(stage), lap)
            operands = shared.left.index(stage), shared.right.index(stage), shared.sums.index(turn % 2)
            blackwell.tcgen05_mma(*operands, use_acc=step > 0, multicast=True, mbarriers=[shared.used.index(stage)])
        blackwell.tcgen05_commit(shared.summed.index(turn % 2))
        _, has_tile, turn = shared.next_tile(turn)


@gluon.jit
def store(shared, c, targets):
    staged = gl.allocate_shared_memory(c.dtype, shared.sums.shape[1:], c.layout)
    tile, has_tile, turn = gl.program_id(0), True, 0
    while has_tile:
        mbarrier.wait(shared.summed.index(turn % 2), turn // 2)
        values = shared.sums.index(turn % 2).load().to(c.dtype)
        mbarrier.arrive(shared.stored.index(turn % 2))
        tma.store_wait(0)
        staged.store(values)
        blackwell.fence_async_shared()
        tma.async_scatter(c, rows_of(targets, tile, staged.shape[0]), 0, staged)
        tile, has_tile, turn = shared.next_tile(turn)
    tma.store_wait(0)


@gluon.jit
def mbarriers(size: gl.constexpr, count: gl.constexpr = 1, two_ctas: gl.constexpr = False):
    barriers = mbarrier.allocate_mbarrier(size, two_ctas)
    for index in gl.static_range(size):
        mbarrier.init(barriers.index(index), count)
    return barriers


@gluon.jit
def expert_gemm(a, b, c, sources, targets, ROWS: gl.constexpr, SUMS: gl.constexpr):
    left = gl.allocate_shared_memory(a.dtype, [STAGES, ROWS, DEPTH], a.layout)
    right = gl.allocate_shared_memory(b.dtype, [STAGES, *b.block_shape], b.layout)
    commits: gl.constexpr = blackwell.tcgen05_mma_barrier_count([left.index(0), right.index(0)], True, SUMS.two_ctas)
    everywhere: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0], [[0]] * len(a.layout.cga_layout))
    shared = Shared(
        left=left,
        right=right,
        sums=blackwell.allocate_tensor_memory(gl.float32, [2, ROWS, b.block_shape[1]], SUMS),
        answer=gl.allocate_shared_memory(gl.int64, [2], everywhere),
        loaded=mbarriers(STAGES, two_ctas=SUMS.two_ctas),
        used=mbarriers(STAGES, commits),
        summed=mbarriers(2),
        stored=mbarriers(2, two_ctas=SUMS.two_ctas),
        answered=mbarriers(1),
        heard=mbarriers(1, 4),
    )
    steps = a.shape[1] // DEPTH
    workers = [(load, (shared, a, b, sources, steps)), (multiply, (shared, steps)), (schedule, (shared,))]
    gl.warp_specialize([(store, (shared, c, targets)), *workers], [4, 1, 1])


@pytest.mark.long
@pytest.mark.parametrize(
    ("num_warps", "rows", "of_a", "of_b", "of_c"),
    [
        (8, 128, [], [], []),
        (4, 256, [[1, 0]], [[0, 1]], [[1, 0]]),
        (4, 512, [[1, 0], [2, 0]], [[0, 1], [0, 0]], [[1, 0], [2, 0]]),
        (4, 128, [[0, 0]], [[0, 1]], [[0, 1]]),
    ],
    ids=["one", "pair", "two pairs", "side by side"],
)
def test_expert_gemm(device, num_warps, rows, of_a, of_b, of_c):
    a, b, random = integers(100, 3 * DEPTH), integers(3 * DEPTH, 64, seed=1), np.random.default_rng(0)
    sources, targets = random.integers(0, 100, 4 * rows, np.int32), random.permutation(4 * rows).astype(np.int32)
    c, is_pair = device.put(np.zeros((4 * rows, 64), np.float16)), of_a[:1] == [[1, 0]]
    descriptors = [
        TensorDescriptor.from_tensor(array, block, gl.NVMMASharedLayout(swizzle, 16, cga_layout=cga_layout))
        for array, block, swizzle, cga_layout in (
            (device.put(a), [1, DEPTH], 128, of_a),
            (device.put(b), [DEPTH, 64], 64, of_b),
            (c, [1, 64], 64, of_c),
        )
    ]
    block = [128, 32 if [0, 1] in of_c else 64]
    sums = blackwell.TensorMemoryLayout(block, 1, cga_layout=of_c, two_ctas=is_pair)
    options = {"num_warps": num_warps, "num_ctas": 1 << len(of_a)}
    kernel = expert_gemm[(4,)](*descriptors, device.put(sources), device.put(targets), rows, sums, **options)
    np.testing.assert_array_equal(device.get(c)[targets], a[sources].astype(np.float32) @ b)
    assert kernel.n_spills == 0
