"""TMA's gather and scatter."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import blackwell
from gluonlite.language.nvidia.blackwell import mbarrier, tma
from gluonlite.nvidia.blackwell import TensorDescriptor
from tests.nvidia.test_tma import numbers, ready_barrier
from tests.support import offsets, reported


def in_fours(warps=4, run=4, cga_layout=()):
    return gl.SliceLayout(0, gl.BlockedLayout([1, run], [32, 1], [1, warps], [1, 0], cga_layout))


@gluon.jit
def gather(
    source, rows, column, out, COUNT: gl.constexpr, LAYOUT: gl.constexpr, MULTICAST: gl.constexpr, WAIT: gl.constexpr
):
    SHAPE: gl.constexpr = [COUNT, source.block_shape[1]]
    buffer = gl.allocate_shared_memory(source.dtype, [2] + SHAPE, source.layout).index(1)
    gl.static_assert(source.nbytes_per_cta * COUNT == buffer.nbytes_per_cta << source.layout.cga_layout.count([1, 0]))
    barrier = ready_barrier(buffer.nbytes_per_cta)
    tma.async_gather(source, gl.load(rows + gl.arange(0, COUNT, LAYOUT)), column, barrier, buffer, multicast=MULTICAST)
    if WAIT:
        mbarrier.wait(barrier, 0)
    gl.store(out + offsets(SHAPE, None), buffer.load(None))


def gathered(put, data, rows, width, shared, layout, column=0, multicast=False, wait=True, **options):
    out, source = (
        put(np.ones((len(rows), width), data.dtype)),
        TensorDescriptor.from_tensor(put(data), [1, width], shared),
    )
    arguments = source, put(np.array(rows, np.int32)), column, out, len(rows), layout, multicast, wait
    return gather[(1,)](*arguments, num_ctas=1 << len(shared.cga_layout), **options), out


@pytest.mark.parametrize(
    ("count", "width", "dtype", "swizzle", "layout", "cga_layout", "multicast"),
    [
        (32, 128, np.float16, 128, in_fours(), (), False),
        (8, 16, np.float16, 32, in_fours(), (), False),
        (64, 32, np.float32, 64, in_fours(run=8), (), False),
        (48, 64, np.float16, 128, in_fours(), (), False),
        (16, 32, np.uint8, 0, None, (), False),
        (8, 512, np.float16, 0, gl.SliceLayout(0, gl.BlockedLayout([1, 4], [32, 1], [4, 1], [1, 0])), (), False),
        (32, 64, np.float16, 128, in_fours(cga_layout=[[0, 1]]), [[1, 0]], False),
        (32, 64, np.float16, 128, None, [[1, 0]], False),
        (16, 128, np.float16, 128, None, [[0, 1]], False),
        (64, 64, np.float16, 128, in_fours(cga_layout=[[0, 0], [0, 1]]), [[0, 0], [1, 0]], True),
    ],
)
def test_gather_reads_any_rows_and_pads(device, count, width, dtype, swizzle, layout, cga_layout, multicast):
    data, rows = numbers(40, width + 16, dtype=dtype), np.random.default_rng(0).integers(-4, 44, count)
    shared = gl.NVMMASharedLayout(swizzle, 8 * data.itemsize, cga_layout=cga_layout)
    _, out = gathered(device.put, data, rows, width, shared, layout, 32, multicast)
    np.testing.assert_array_equal(device.get(out), np.pad(data, [(4, 4), (0, 16)])[rows + 4, 32:])


@gluon.jit
def scatter(values, target, log, rows, column, COUNT: gl.constexpr, LAYOUT: gl.constexpr, PENDING: gl.constexpr):
    """A plain store follows the scatter, and the wait for the scatter alone must count it in every warp."""
    SHAPE: gl.constexpr = [COUNT, target.block_shape[1]]
    x = gl.load(values + offsets(SHAPE, None))
    buffer, other = (gl.allocate_shared_memory(target.dtype, SHAPE, target.layout, x) for _ in range(2))
    blackwell.fence_async_shared()
    tma.async_scatter(target, gl.load(rows + gl.arange(0, COUNT, LAYOUT)), column, buffer)
    tma.async_store(log, [0, 0], other)
    tma.store_wait(PENDING)
    buffer.store(x * 0)
    tma.store_wait(0)


def scattered(put, values, rows, column=8, cga_layout=(), layout=None, pending=1):
    shared, out = gl.NVMMASharedLayout(128, 16, cga_layout=cga_layout), put(np.zeros((40, 128), np.float16))
    target = TensorDescriptor.from_tensor(out, [1, 128], shared)
    log = TensorDescriptor.from_tensor(put(values * 0), values.shape, shared)
    arguments = put(values), target, log, put(np.array(rows, np.int32)), column, len(rows), layout, pending
    return scatter[(1,)](*arguments, num_ctas=1 << len(cga_layout)), out


@pytest.mark.parametrize(("layout", "cga_layout"), [(in_fours(), ()), (None, [[1, 0]]), (None, [[0, 0]])])
def test_scatter_writes_any_rows_and_clips(device, layout, cga_layout):
    values, rows = numbers(32, 128), np.random.default_rng(0).permutation(48)[:32]
    expected = np.zeros((48, 136), np.float16)
    expected[rows, 8:] = values
    _, out = scattered(device.put, values, rows, 8, cga_layout, layout)
    np.testing.assert_array_equal(device.get(out), expected[:40, :128])


@gluon.jit
def permute_rows(source, out, rows):
    SHARED: gl.constexpr = gl.NVMMASharedLayout(128, 16)
    buffer, barrier = gl.allocate_shared_memory(gl.float16, [16, 64], SHARED), mbarrier.allocate_mbarrier()
    mbarrier.init(barrier, 1)
    for step in range(2):
        old = tma.make_tensor_descriptor(source + step * 1024, [16, 64], [64, 1], [1, 64], SHARED)
        new = tma.make_tensor_descriptor(out + step * 1024, [16, 64], [64, 1], [1, 64], SHARED)
        mbarrier.expect(barrier, 16 * old.block_type.nbytes)
        tma.async_gather(old, gl.load(rows + gl.arange(0, 16)), 0, barrier, buffer)
        mbarrier.wait(barrier, step)
        tma.async_scatter(new, 15 - gl.arange(0, 16), 0, buffer)
        tma.store_wait(0)


def test_every_warp_can_use_a_descriptor_that_was_made_on_the_device(device):
    data, rows = numbers(2, 16, 64), np.random.default_rng(0).permutation(16).astype(np.int32)
    out = device.put(data * 0)
    kernel = permute_rows[(1,)](device.put(data), out, device.put(rows))
    np.testing.assert_array_equal(device.get(out), data[:, rows[::-1]])
    assert kernel.n_spills == 0


def test_sm_120a_gathers_into_its_own_block_and_cannot_scatter():
    data, rows = numbers(8, 64), range(7, -1, -1)
    kernel, out = gathered(gluon.to_host, data, rows, 64, gl.NVMMASharedLayout(128, 16), None, target="sm_120a")
    np.testing.assert_array_equal(out, data[::-1])
    assert kernel.n_spills == 0
    with reported(gluon.UnsupportedError, "async_gather", "a multicast gather is not supported on sm_120a"):
        twice = gl.NVMMASharedLayout(128, 16, cga_layout=[[0, 0]])
        gathered(gluon.to_host, data, rows, 64, twice, None, multicast=True, target="sm_120a")
    with reported(gluon.UnsupportedError, "async_scatter", "sm_120a"):
        permute_rows.warmup(gl.float16, gl.float16, gl.int32, grid=(1,), target="sm_120a")


@pytest.mark.parametrize(
    ("kind", "changes", "words"),
    [
        (gluon.CompilationError, {"layout": gl.BlockedLayout([4], [32], [4], [0])}, "convert it to SliceLayout"),
        (gluon.CompilationError, {"layout": in_fours(run=2)}, "in runs of four"),
        (gluon.CompilationError, {"rows": range(4), "shared": gl.NVMMASharedLayout(0, 16)}, "a multiple of 8 rows"),
        (gluon.CompilationError, {"width": 8, "shared": gl.NVMMASharedLayout(0, 16)}, "a multiple of 32 bytes"),
        (
            gluon.CompilationError,
            {"layout": in_fours(cga_layout=[[0, 1]]), "shared": gl.NVMMASharedLayout(128, 16, cga_layout=[[0, 0]])},
            "does not hold the offsets of its own rows",
        ),
        ("misaligned", {"column": 4}, "multiple of 8 elements"),
    ],
)
def test_a_bad_gather_is_reported(kind, changes, words):
    usual = {"rows": range(32), "width": 64, "shared": gl.NVMMASharedLayout(128, 16), "layout": in_fours()}
    with reported(kind, "async_gather", words):
        gathered(gluon.to_host, numbers(32, 64), **usual | changes)


def test_the_simulator_reports_early_reads_and_writes_and_negative_rows():
    with reported("race", "buffer.load", "TMA load"):
        gathered(gluon.to_host, numbers(8, 64), range(8), 64, gl.NVMMASharedLayout(128, 16), None, wait=False)
    with reported("race", "buffer.store", "TMA store"):
        scattered(gluon.to_host, numbers(32, 128), range(32), pending=2)
    with reported("out-of-bounds", "async_scatter", "negative"):
        scattered(gluon.to_host, numbers(32, 128), range(-1, 31))
