"""Global and shared memory, by value."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from tests.language.support import assert_equal, blocked, check, sample
from tests.support import offsets


def test_masks_hints_and_pointer_arithmetic(device):
    @gluon.jit
    def kernel(source: gl.const, out, n, layout: gl.constexpr):
        gl.assume(n > 0)
        index = gl.max_contiguous(gl.multiple_of(gl.arange(0, 256, layout), 256), [256])
        inside = gl.max_constancy(index < n, 4)
        gl.multiple_of(n, 4)
        gl.store(out + index, gl.load(source + index, inside, -1, cache_modifier=".cg"), cache_modifier=".cs")
        last = (source.to(gl.int64) + 4 * (n - 1)).to(gl.pointer_type(gl.float32))
        (out + 256 + index).store(gl.load(last - index, inside, eviction_policy="evict_last"), mask=inside)
        unsigned = source + index.to(gl.uint8)
        policy: gl.constexpr = gl.CachePolicy("cg", "evict_first")
        gl.store(512 + index + out, gl.load(gl.where(inside, unsigned, source), volatile=True), cache_policy=policy)

    x, out = sample(200, np.float32), device.put(np.full((3, 256), 7.0))
    kernel[(1,)](device.put(x), out, 200, blocked(device, 1))
    assert_equal(device.get(out), np.array([[*x, *[-1] * 56], [*x[::-1], *[7] * 56], [*x, *[x[0]] * 56]]))


def test_a_bool_array_gets_ones_and_zeros(device):
    @gluon.jit
    def kernel(out, layout: gl.constexpr):
        index = gl.arange(0, 4, layout)
        gl.store(out + index, index * index * index * 32.0 - 0.5 * (index == 1) * 63)

    out = device.put(np.zeros(4, bool))
    kernel[(1,)](out, blocked(device, 1))
    assert device.get(out).view(np.uint8).tolist() == [0, 1, 1, 1]  # From 0, 0.5, 256 and 864.


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.float32, np.float64])
def test_atomics(device, dtype):
    ufuncs = {"add": np.add, "max": np.maximum, "min": np.minimum, "xchg": lambda _, new: new}
    if np.issubdtype(dtype, np.integer):
        ufuncs |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}

    @gluon.jit
    def kernel(memory, values, olds, kinds: gl.constexpr, layout: gl.constexpr):
        index = gl.arange(0, 64, layout)
        value = gl.load(values + index)
        for i in gl.static_range(len(kinds)):
            old = getattr(memory + 64 * i + index, "atomic_" + kinds[i])(value, index < 60, sem="relaxed", scope="cta")
            gl.store(olds + 64 * i + index, old, index < 60)
        last = 64 * len(kinds) + index
        gl.store(olds + last, gl.atomic_cas(memory + last, gl.where(index < 60, gl.load(memory + last), 101), value))

    start, values = sample((len(ufuncs) + 1, 64), dtype), sample(64, dtype, seed=1)
    if dtype is np.uint32:
        values[:8] = 2**32 - 5
    memory, olds = device.put(start), device.put(start * (np.arange(64) >= 60))
    kernel[(1,)](memory, device.put(values), olds, tuple(ufuncs), blocked(device, 1))
    expected = start.copy()
    for row, ufunc in zip(expected, [*ufuncs.values(), ufuncs["xchg"]]):
        row[:60] = ufunc(row, values)[:60]
    assert_equal(device.get(memory), expected)
    assert_equal(device.get(olds), start)


def test_float_extrema_order_the_two_zeros(device):
    @gluon.jit
    def kernel(memory, minus_zero):
        gl.atomic_max(memory, 0.0)
        gl.atomic_max(memory + 1, gl.load(minus_zero))
        gl.atomic_min(memory + 2, gl.load(minus_zero))

    memory = device.put(np.float32([-0.0, -1.0, 0.0]))
    kernel[(1,)](memory, device.put(np.float32([-0.0])))
    assert device.get(memory).tobytes() == np.float32([0.0, -0.0, -0.0]).tobytes()


def test_a_scalar_atomic_acts_once_for_each_program(device):
    @gluon.jit
    def kernel(counter, tickets):
        gl.store(tickets + gl.atomic_add(counter, 1), 1)

    counter, tickets = device.put(np.zeros(1, np.int32)), device.put(np.zeros(6, np.int32))
    kernel[(5,)](counter, tickets)
    assert [*device.get(counter), *device.get(tickets)] == [5, 1, 1, 1, 1, 1, 0]


def test_a_program_polls_for_the_one_before_it(device):

    @gluon.jit
    def kernel(turn, values):
        i = gl.program_id(0)
        turn.atomic_poll(i)
        gl.store(values + i + 1, 2 * gl.load(values + i))
        gl.atomic_xchg(turn, i + 1, sem="release")

    values = device.put(np.ones(5, np.int32))
    kernel[(4,)](device.put(np.zeros(1, np.int32)), values)
    assert device.get(values).tolist() == [1, 2, 4, 8, 16]


@pytest.mark.parametrize("barrier", [gl.barrier, gl.thread_barrier, gl.debug_barrier])
def test_a_barrier_orders_global_memory(device, barrier):
    @gluon.jit
    def kernel(scratch, out, barrier: gl.constexpr, layout: gl.constexpr):
        index = gl.arange(0, 512, layout)
        gl.store(scratch + index, index)
        barrier()
        gl.store(out + index, gl.load(scratch + 511 - index))

    out = device.put(np.zeros(512, np.int32))
    kernel[(1,)](device.put(np.zeros(512, np.int32)), out, barrier, blocked(device, 1))
    assert_equal(device.get(out), np.arange(512, dtype=np.int32)[::-1])


@pytest.mark.parametrize("padding", ["zero", "nan"])
def test_block_pointers(device, padding):
    @gluon.jit
    def kernel(source, out, padding: gl.constexpr):
        window = gl.make_block_ptr(source, (20, 30), (30, 1), (-2, 0), (32, 16), (1, 0))
        target = gl.make_block_ptr(
            out, shape=(32, 31), strides=(1, 32), offsets=(0, 0), block_shape=(32, 16), order=(0, 1)
        )
        for _ in range(2):
            tile = gl.load(window, boundary_check=(0, 1), padding_option=padding)
            gl.store(target, tile.to(target.dtype.element_ty.scalar), boundary_check=(1,))
            window, target = gl.advance(window, (0, 16)), target.advance([0, 16])

    x, out = sample((20, 30), np.float32), device.put(np.ones((32, 32), np.float32))
    kernel[(1,)](device.put(x), out, padding)
    expected = np.full((32, 32), 0 if padding == "zero" else np.nan, np.float32)
    expected[2:22, :30], expected[:, 31] = x, 1
    assert_equal(device.get(out).T, expected)


SHARED_LAYOUTS = [
    gl.SwizzledSharedLayout(4, 1, 4, [1, 0]),
    gl.NVMMASharedLayout(64, 32),
    gl.PaddedSharedLayout.with_identity_for([[32, 4]], [16, 32], [1, 0]),
    gl.to_linear_layout(gl.SwizzledSharedLayout(2, 2, 2, [0, 1]), [16, 32]),
]


@pytest.mark.parametrize("shared", SHARED_LAYOUTS, ids=lambda layout: type(layout).__name__)
def test_views_of_shared_memory(device, shared):
    tile = blocked(device, 2)

    def kernel(x, stage):
        ring = gl.allocate_shared_memory(x.dtype, [3] + x.shape, shared)
        ring.index(stage).store(x)
        buffer = gl.allocate_shared_memory(x.dtype, x.shape, shared, x + 1)
        assert (ring.rank, ring.numel, buffer.nbytes_per_cta, buffer.slice(8, 8).type.alloc_shape) == (
            3,
            1536,
            2048,
            [16, 32],
        )
        views = ring.index(2), buffer.slice(8, 8), buffer.slice(16, 16, dim=1), buffer.permute((1, 0))
        results = [view.load(tile) for view in (*views, buffer.reshape([32, 16]), buffer.reinterpret(gl.uint32))]
        ring._keep_alive()
        return results

    x = sample((16, 32), np.int32)
    y = x + 1
    check(device, kernel, [x, np.int32(2)], [x, y[8:], y[:, 16:], y.T, y.reshape(32, 16), y.view(np.uint32)])


def test_reinterpreting_and_indexed_access(device):
    line, tile = blocked(device, 1), blocked(device, 2)
    rows, flat = gl.SwizzledSharedLayout(1, 1, 1, [1, 0]), gl.SwizzledSharedLayout(1, 1, 1, [0])

    def kernel(x, order):
        buffer = gl.allocate_shared_memory(x.dtype, x.shape, rows, x)
        read = buffer._reinterpret(gl.int16, [1024], flat).load(line), buffer.gather(order, 1)
        buffer.scatter(offsets(x.shape, tile), order, axis=1)
        return *read, buffer.load(tile)

    x = sample((16, 32), np.int32)
    order = np.argsort(x, 1).astype(np.int32)
    scattered = np.empty_like(x)
    np.put_along_axis(scattered, order, np.arange(512).reshape(16, 32), 1)
    check(device, kernel, [x, order], [x.view(np.int16).ravel(), np.take_along_axis(x, order, 1), scattered])


def test_bank_conflicts_outside_and_inside_kernels(device):
    lanes = gluon.device_info(target=device.target).target.warp_size
    down, rows = gl.BlockedLayout([1, 1], [lanes, 1], [1, 4], [0, 1]), gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
    types = (
        gl.distributed_type(gl.int32, [64, 4], down),
        gl.shared_memory_descriptor_type(gl.int32, [64, 4], rows, [64, 4]),
    )

    def kernel(x):
        return gl.to_tensor(gl.bank_conflicts(x.type, gl.allocate_shared_memory(gl.int32, x.shape, rows).type))

    assert gl.bank_conflicts(*types) == 3  # Rows of 4 words put 32 lanes in 8 banks.
    if lanes == 32:
        check(device, kernel, [np.zeros((64, 4), np.int32)], np.int32(3), down)
