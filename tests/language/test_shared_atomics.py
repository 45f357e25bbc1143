"""Atomics on shared memory, against NumPy's unbuffered `at`."""

import ml_dtypes
import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from tests.language.support import blocked, run, sample
from tests.support import needs, offsets, reported

ROWS, LINE = gl.SwizzledSharedLayout(2, 1, 4, [1, 0]), gl.SwizzledSharedLayout(1, 1, 1, [0])
UFUNCS = {
    "add": np.add, "max": np.maximum, "min": np.minimum, "and": np.bitwise_and, "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}  # fmt: skip


@pytest.mark.parametrize(
    ("kind", "dtype", "axis"),
    [
        *(("add", dtype, 1) for dtype in (np.int32, np.float32, np.float16, ml_dtypes.bfloat16, np.float64)),
        ("max", np.int32, 0), ("max", np.uint32, 1), ("min", np.int64, 1), ("and", np.int32, 0), ("or", np.uint64, 1),
        ("xor", np.int32, 1),
    ],
)  # fmt: skip
def test_every_kind_with_repeated_indices(device, kind, dtype, axis):
    def scatter(before, values, indices):
        buffer = gl.allocate_shared_memory(before.dtype, before.shape, ROWS, before)
        getattr(buffer, f"atomic_scatter_{kind}")(values, gl.where(indices < 7, indices, -99), axis, indices < 7)
        return buffer.load(before.type.layout)

    before, values = (sample((8, 16), np.int32, -9, 9, seed).astype(dtype) for seed in (0, 1))
    indices, expected = sample((8, 16), np.int32, 0, 7, 2), before.copy()
    places = list(np.indices(indices.shape))
    places[axis] = indices
    UFUNCS[kind].at(expected, tuple(place[indices < 7] for place in places), values[indices < 7])
    np.testing.assert_array_equal(run(device, scatter, [before, values, indices], [expected])[0], expected)


def test_each_element_acts_once_and_its_holders_learn_the_old_value(device):
    def take_tickets(bins):
        counts = gl.allocate_shared_memory(gl.int32, [4], LINE, gl.zeros([4], gl.int32))
        tickets = counts.atomic_scatter_add(1, bins, 0)
        swapped = counts.atomic_scatter_xchg(-1, gl.arange(0, 4), 0)
        return tickets, gl.sum(tickets * gl.full_like(bins, 1)), swapped, counts.load(None)

    bins = np.arange(32, dtype=np.int32) % 4
    like = [bins, np.int32(0), bins[:4], bins[:4]]
    tickets, total, swapped, after = run(device, take_tickets, [bins], like, blocked(device, 1))
    assert np.sort(tickets.reshape(8, 4), 0).tolist() == [[ticket] * 4 for ticket in range(8)]
    assert (total, swapped.tolist(), after.tolist()) == (tickets.sum(), [8] * 4, [-1] * 4)


@pytest.mark.parametrize("buffer_basis", [0, 1])
@pytest.mark.parametrize("index_basis", [0, 1])
def test_the_ctas_of_a_cluster_count_together(device, index_basis, buffer_basis):
    needs(device, "wgmma")

    @gluon.jit
    def kernel(x, out, tickets, layout: gl.constexpr, shared: gl.constexpr):
        at = offsets([256], layout)
        counts = gl.allocate_shared_memory(gl.int32, [256], shared, at * 0)
        gl.store(tickets + at, counts.atomic_scatter_add(1, gl.load(x + at), 0))
        gl.store(out + at, counts.load(layout))

    x = sample(256, np.int32, 0, 255)
    out, tickets = (device.put(np.zeros(256, np.int32)) for _ in range(2))
    layout = gl.BlockedLayout([1], [32], [4], [0], [[index_basis]])
    kernel[(1,)](
        device.put(x), out, tickets, layout, gl.SwizzledSharedLayout(1, 1, 1, [0], [[buffer_basis]]), num_ctas=2
    )
    counts = np.bincount(x, minlength=256)
    np.testing.assert_array_equal(device.get(out), counts)
    assert device.get(tickets).sum() == (counts * (counts - 1) // 2).sum()


@gluon.jit
def count(x, CLEARS: gl.constexpr):
    at = gl.arange(0, 128)
    counts = gl.allocate_shared_memory(gl.int32, [128], LINE, at * 0 if CLEARS else None)
    gl.store(x + at, counts.atomic_scatter_add(1, gl.load(x + at), 0))


def test_the_simulator_reports_a_bad_index_and_a_buffer_that_was_never_cleared():
    with reported("assertion", "atomic_scatter_add", "from 0 to 127"):
        count[(1,)](np.arange(1, 129, dtype=np.int32), True)
    with reported("uninitialized", "atomic_scatter_add"):
        count[(1,)](np.arange(128, dtype=np.int32), False)
