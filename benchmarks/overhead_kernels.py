"""The kernels of overhead.py, which runs this file under both gluonlite and Gluon by changing only its imports."""

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia.hopper import fence_async_shared, mbarrier, tma, warpgroup_mma, warpgroup_mma_wait
from gluonlite.nvidia.hopper import TensorDescriptor


@gluon.jit
def add(x, y, out, n, BLOCK: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([4], [32], [4], [0])
    offsets = gl.program_id(0) * BLOCK + gl.arange(0, BLOCK, layout=layout)
    inside = offsets < n
    gl.store(out + offsets, gl.load(x + offsets, mask=inside) + gl.load(y + offsets, mask=inside), mask=inside)


@gluon.jit
def takes_descriptors(a, b, c):
    pass


def launch_with_descriptors(a, b, c, layout):
    """What a GEMM's wrapper does on each call."""
    a_tiles = TensorDescriptor.from_tensor(a, [128, 64], layout)
    b_tiles = TensorDescriptor.from_tensor(b, [64, 256], layout)
    c_tiles = TensorDescriptor.from_tensor(c, [128, 256], layout)
    takes_descriptors[(1,)](a_tiles, b_tiles, c_tiles, num_warps=8)


@gluon.jit
def unrolled(x, out, STEPS: gl.constexpr):
    """Straight-line code of any length: each step loads a tile, reduces its rows, and updates a running tile."""
    layout: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])
    rows = gl.arange(0, 32, layout=gl.SliceLayout(1, layout))
    columns = gl.arange(0, 32, layout=gl.SliceLayout(0, layout))
    offsets = rows[:, None] * 32 + columns[None, :]
    total = gl.zeros([32, 32], gl.float32, layout)
    for step in gl.static_range(STEPS):
        tile = gl.load(x + step * 1024 + offsets)
        total = total * tile + gl.sum(tile, axis=1)[:, None]
    gl.store(out + offsets, total)


@gluon.jit
def make_barriers(count: gl.constexpr):
    barriers = gl.allocate_shared_memory(gl.int64, [count, 1], mbarrier.MBarrierLayout())
    for index in gl.static_range(count):
        mbarrier.init(barriers.index(index), count=1)
    return barriers


@gluon.jit
def store_tile(descriptor, row, column, values):
    staged = gl.allocate_shared_memory(descriptor.dtype, descriptor.block_shape, descriptor.layout)
    staged.store(values.to(descriptor.dtype))
    fence_async_shared()
    tma.async_copy_shared_to_global(descriptor, [row, column], staged)
    tma.store_wait(0)


@gluon.jit
def load_operands(a, b, a_ring, b_ring, full, empty):
    STAGES: gl.constexpr = a_ring.shape[0]
    BLOCK_K: gl.constexpr = a.block_shape[1]
    row, column = gl.program_id(0) * a.block_shape[0], gl.program_id(1) * b.block_shape[1]
    for step in range(gl.cdiv(a.shape[1], BLOCK_K)):
        slot = step % STAGES
        mbarrier.wait(empty.index(slot), (step // STAGES & 1) ^ 1)
        mbarrier.expect(full.index(slot), a.block_type.nbytes + b.block_type.nbytes)
        tma.async_copy_global_to_shared(a, [row, step * BLOCK_K], full.index(slot), a_ring.index(slot))
        tma.async_copy_global_to_shared(b, [step * BLOCK_K, column], full.index(slot), b_ring.index(slot))


@gluon.jit
def multiply(a, c, a_ring, b_ring, full, empty):
    STAGES: gl.constexpr = a_ring.shape[0]
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [8, 1], [16, c.block_shape[1], 16])
    total = gl.full(c.block_shape, 0, gl.float32, layout)
    for step in range(gl.cdiv(a.shape[1], a.block_shape[1])):
        slot = step % STAGES
        mbarrier.wait(full.index(slot), step // STAGES & 1)
        pending = warpgroup_mma(a_ring.index(slot), b_ring.index(slot), total, is_async=True)
        total = warpgroup_mma_wait(0, deps=[pending])
        mbarrier.arrive(empty.index(slot))
    store_tile(c, gl.program_id(0) * c.block_shape[0], gl.program_id(1) * c.block_shape[1], total)


@gluon.jit
def gemm(a, b, c, STAGES: gl.constexpr):
    """c = a @ b, with one warp that loads and eight that multiply."""
    a_ring = gl.allocate_shared_memory(a.dtype, [STAGES, a.block_shape[0], a.block_shape[1]], a.layout)
    b_ring = gl.allocate_shared_memory(b.dtype, [STAGES, b.block_shape[0], b.block_shape[1]], b.layout)
    full, empty = make_barriers(STAGES), make_barriers(STAGES)
    gl.warp_specialize(
        [(multiply, (a, c, a_ring, b_ring, full, empty)), (load_operands, (a, b, a_ring, b_ring, full, empty))],
        [1],
        [24],
    )


@gluon.jit
def load_keys(k, v, k_ring, v_ring, full, block):
    slot, row = block % 2, block * k.block_shape[0]
    more = row < k.shape[0]
    mbarrier.expect(full.index(slot), k.block_type.nbytes + v.block_type.nbytes, pred=more)
    tma.async_copy_global_to_shared(k, [row, 0], full.index(slot), k_ring.index(slot), pred=more)
    tma.async_copy_global_to_shared(v, [row, 0], full.index(slot), v_ring.index(slot), pred=more)


@gluon.jit
def attention(q, k, v, out, scale_log2):
    """One head of softmax(q @ k.T) @ v, with 128 queries to a block and the keys double-buffered."""
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [8, 1], [16, 128, 16])
    by_row: gl.constexpr = gl.SliceLayout(1, layout)
    queries = gl.allocate_shared_memory(q.dtype, [128, 128], q.layout)
    k_ring = gl.allocate_shared_memory(k.dtype, [2, 128, 128], k.layout)
    v_ring = gl.allocate_shared_memory(v.dtype, [2, 128, 128], v.layout)
    full = make_barriers(3)
    mbarrier.expect(full.index(2), q.block_type.nbytes)
    tma.async_copy_global_to_shared(q, [gl.program_id(0) * 128, 0], full.index(2), queries)
    load_keys(k, v, k_ring, v_ring, full, 0)
    mbarrier.wait(full.index(2), 0)
    largest = gl.full([128], float("-inf"), gl.float32, by_row)
    weight = gl.zeros([128], gl.float32, by_row)
    total = gl.zeros([128, 128], gl.float32, layout)
    for block in range(gl.cdiv(k.shape[0], 128)):
        load_keys(k, v, k_ring, v_ring, full, block + 1)
        mbarrier.wait(full.index(block % 2), block // 2 & 1)
        keys = k_ring.index(block % 2).permute([1, 0])
        scores = warpgroup_mma(queries, keys, gl.zeros([128, 128], gl.float32, layout), use_acc=False) * scale_log2
        new_largest = gl.maximum(largest, gl.max(scores, axis=1))
        shrink, weights = gl.exp2(largest - new_largest), gl.exp2(scores - new_largest[:, None])
        largest, weight = new_largest, weight * shrink + gl.sum(weights, axis=1)
        operand = gl.convert_layout(weights.to(v.dtype), gl.DotOperandLayout(0, layout, 2))
        total = warpgroup_mma(operand, v_ring.index(block % 2), total * shrink[:, None])
        gl.thread_barrier()
    store_tile(out, gl.program_id(0) * 128, 0, total / weight[:, None])
