"""TMA's im2col mode, its rounding to tf32, and bulk reductions through a plain pointer."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.hopper import mbarrier, tma
from gluonlite.nvidia.hopper import TensorDescriptor, TensorDescriptorIm2Col
from tests.nvidia.test_tma import copy, numbers, ready_barrier
from tests.support import reported

POLICY = hopper.CachePolicy(l2=hopper.FractionalEvictionPolicy("evict_last", 0.5))


@gluon.jit
def load_pixels(source, out, coord, offsets, MULTICAST: gl.constexpr):
    buffer = gl.allocate_shared_memory(source.dtype, source.block_shape, source.layout)
    barrier = ready_barrier(source.nbytes_per_cta)
    tma.async_load_im2col(source, coord, offsets, barrier, buffer, multicast=MULTICAST, cache_policy=POLICY)
    mbarrier.wait(barrier, 0)
    tma.async_store(out, [0, 0], buffer)
    tma.store_wait(0)


def loaded(put, data, block, steps, lower, upper, coord, offsets, cga_layout=()):
    layout = gl.NVMMASharedLayout(64, 16, 2, cga_layout=cga_layout)
    source = TensorDescriptorIm2Col.from_tensor(put(data), block, layout, "zero", False, [1, *steps, 1], lower, upper)
    out = put(np.ones(block, data.dtype))
    target = TensorDescriptor.from_tensor(out, block, layout)
    load_pixels[(1,)](source, target, coord, offsets, bool(cga_layout), num_ctas=1 << len(cga_layout))
    return out


@pytest.mark.parametrize(
    ("shape", "block", "steps", "lower", "upper", "coord", "offsets", "cga_layout"),
    [
        ((3, 20, 32), (32, 32), [1], [-2], [1], (1, 15, 0), (3,), ()),
        ((4, 7, 9, 72), (64, 64), [2, 3], [-1, -2], [0, -1], (0, 3, 1, 16), (2, 1), ()),
        ((9, 8, 8, 32), (512, 32), [1, 1], [0, 0], [-1, 0], (1, 2, 3, 0), (1, 0), ()),
        ((2, 3, 4, 5, 32), (64, 32), [1, 2, 1], [0, -1, 1], [-1, 0, 1], (0, 1, 1, 2, 0), (1, 0, 2), ()),
        ((2, 6, 6, 64), (32, 64), [1, 1], [-1, -1], [-1, -1], (0, 2, 0, 0), (0, 2), [[0, 0]]),
        ((2, 6, 6, 64), (32, 64), [1, 1], [-1, -1], [-1, -1], (0, 2, 0, 0), (0, 2), [[0, 1]]),
    ],
)
def test_im2col_walks_the_box_of_pixels(device, shape, block, steps, lower, upper, coord, offsets, cga_layout):
    data, margin = numbers(*shape), 8
    padded = np.pad(data, [(0, block[0])] + [(margin, margin)] * len(steps) + [(0, block[1])])
    box = [range(low, extent + high, step) for low, extent, high, step in zip(lower, shape[1:], upper, steps)]
    walk = list(itertools.product(range(len(padded)), *box))
    pixels = np.array(walk[walk.index(coord[:-1]) :][: block[0]]) + [0, *(offset + margin for offset in offsets)]
    out = loaded(device.put, data, block, steps, lower, upper, coord, offsets, cga_layout)
    np.testing.assert_array_equal(device.get(out), padded[tuple(pixels.T)][:, coord[-1] :][:, : block[1]])


@pytest.mark.parametrize(
    ("kind", "coord", "offsets", "words"),
    [
        ("out-of-bounds", (0, -2, 0, 0), (0, 0), "from [-1, -1] to below [5, 5]"),
        ("out-of-bounds", (0, 0, 0, 0), (256, 0), "from 0 to 255"),
        ("misaligned", (0, 0, 0, 4), (0, 0), "the first channel"),
    ],
)
def test_the_simulator_reports_a_bad_im2col_load(kind, coord, offsets, words):
    with reported(kind, "async_load_im2col", words):
        loaded(gluon.to_host, numbers(2, 6, 6, 32), (8, 32), [1, 1], [-1, -1], [-1, -1], coord, offsets)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"lower": [-200, 0]}, "each from -128 to 127"),
        ({"steps": [9, 1]}, "each from 1 to 8"),
        ({"upper": [-6, 0]}, "box of pixels is empty"),
        ({"block": (2048, 32)}, "at most 1024 pixels"),
        ({"offsets": (0,)}, "4 coordinates and 1 offsets"),
    ],
)
def test_im2col_refusals(changes, words):
    usual = {"block": (8, 32), "steps": [1, 1], "lower": None, "upper": None, "coord": (0,) * 4, "offsets": (0, 0)}
    with pytest.raises(gluon.Error, match=words):
        loaded(gluon.to_host, numbers(2, 6, 6, 32), **usual | changes)


def test_loads_round_to_tf32_and_stores_do_not(device):
    one, infinity = 0x3F800000, 0x7F800000
    pairs = [
        (one + 0x0FFF, one), (one + 0x1000, one), (one + 0x1001, one + 0x2000), (one + 0x3000, one + 0x4000),
        (0x80001001 + one, 0x80002000 + one), (0x3001, 0x4000), (infinity, infinity), (infinity - 1, infinity),
    ]  # fmt: skip
    bits, rounded = np.array(pairs, np.uint32).T.copy()
    layout, results = gl.NVMMASharedLayout(0, 32, 1), []
    for rounds in ((True, False), (False, True)):
        arrays = device.put(bits.view(np.float32)), device.put(np.zeros(8, np.float32))
        descriptors = [TensorDescriptor.from_tensor(x, [8], layout, "zero", flag) for x, flag in zip(arrays, rounds)]
        copy[(1,)](*descriptors, (0,), tma.async_store)
        results.append([hex(word) for word in device.get(arrays[1]).view(np.uint32)])
    assert results == [list(map(hex, rounded)), list(map(hex, bits))]


@gluon.jit
def reduce_rows(rows, out, reduce: gl.constexpr):
    row = gl.load(rows + gl.program_id(0) * 128 + gl.arange(0, 128))
    buffer = gl.allocate_shared_memory(row.dtype, [128], gl.SwizzledSharedLayout(1, 1, 1, [0]), row)
    hopper.fence_async_shared()
    reduce(out, buffer, eviction_policy="evict_last")
    tma.store_wait(0)


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        *(("add", dtype) for dtype in (np.int32, np.int64, np.float16, ml_dtypes.bfloat16, np.float32, np.float64)),
        ("min", np.int32), ("min", np.uint64), ("max", np.float16), ("and", np.int32), ("or", np.int64),
        ("xor", np.uint32),
    ],
)  # fmt: skip
def test_bulk_reductions(device, kind, dtype):
    rows = np.random.default_rng(0).integers(-20, 20, (4, 128)).astype(dtype)
    out = device.put(rows[3].copy())
    reduce_rows[(3,)](device.put(rows), out, getattr(tma, f"async_bulk_atomic_{kind}"))
    ufunc = {"add": np.add, "min": np.minimum, "max": np.maximum}.get(kind) or getattr(np, f"bitwise_{kind}")
    np.testing.assert_array_equal(device.get(out), ufunc.reduce(rows, dtype=dtype))


def test_the_simulator_reports_a_bulk_reduction_past_its_array():
    with reported("out-of-bounds", "reduce(out"):
        reduce_rows[(1,)](np.zeros(128, np.int32), np.zeros(64, np.int32), tma.async_bulk_atomic_add)
