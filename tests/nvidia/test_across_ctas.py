"""Whatever works across warps works across the CTAs of a cluster, in any layout.

With `--hypothesis-profile=long`, or on a GPU, these run over 500 kernels.
"""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import simulator
from gluonlite.layouts import LinearLayout, gf2, strategies
from tests.lowering.support import Case, load, store
from tests.lowering.test_random_layouts import INTEGERS, convert, gather, reduce, scan, through_shared
from tests.nvidia.test_clusters import across_inside_partitions
from tests.simulator.test_mutants import mutated
from tests.support import needs

SHAPES = strategies.shapes(max_elements=1024)
_FEW = settings(max_examples=3)
_MANY = settings(max_examples=25)


@st.composite
def _columns(draw, shape, counts, rest):
    """Deals the element bits, some of them XORed together, and some zeros, to the inputs. `rest` gets what is left."""
    units = list(draw(st.permutations(gf2.units(math.prod(shape).bit_length() - 1))))
    if draw(st.booleans()):
        units = [unit ^ draw(st.sampled_from([0, *units[:index]])) for index, unit in enumerate(units)]
    columns = {}
    for name, count in counts.items():
        columns[name] = [units.pop() if units and draw(st.integers(0, 4)) else 0 for _ in range(count)]
    return LinearLayout.from_columns(shape, **{rest: units}, **dict(reversed(columns.items())))


class ClusterCase(Case):
    def __init__(self, device, data, ctas):
        needs(device, "cluster")
        super().__init__(device, data, data.draw(st.sampled_from([1, 2, 4] if ctas < 16 else [1])), ctas)
        self.shape = tuple(data.draw(SHAPES))

    def layout(self, shape):
        counts = {"block": self.ctas.bit_length() - 1, "warp": self.warps.bit_length() - 1, "lane": 5}
        fits = lambda linear: len(linear.columns("register")) <= 5  # noqa: E731
        return gl.DistributedLinearLayout.from_linear(self.draw(_columns(shape, counts, "register").filter(fits)))

    def shared(self, shape):
        bases = self.draw(_columns(shape, {"block": self.ctas.bit_length() - 1}, "offset")).bases
        return gl.SharedLinearLayout(bases["offset"], bases["block"]) if math.prod(shape) > 1 else None


def converts(case):
    x = case.values(case.shape)
    case.check(convert, [x], [x], x.shape, case.layout(x.shape), case.layout(x.shape))


def reduces(case):
    x, axis = case.values(case.shape, case.draw(INTEGERS)), case.draw(st.sampled_from([*range(len(case.shape)), None]))
    case.check(reduce, [x], [x.sum(axis, x.dtype), x.max(axis)], x.shape, case.layout(x.shape), axis)


def scans(case):
    axis, reverse = case.draw(st.integers(0, len(case.shape) - 1)), case.draw(st.booleans())
    x = case.values(case.shape, np.int32)
    expected = np.flip(np.flip(x, axis).cumsum(axis, np.int32), axis) if reverse else x.cumsum(axis, np.int32)
    case.check(scan, [np.ones_like(x), x], [expected], x.shape, case.layout(x.shape), axis, reverse)


def gathers(case):
    x, axis = case.values(case.shape), case.draw(st.integers(0, len(case.shape) - 1))
    index = case.random.integers(0, x.shape[axis], x.shape, np.int32)
    layouts = x.shape, case.layout(x.shape), x.shape, case.layout(x.shape)
    case.check(gather, [x, index], [np.take_along_axis(x, index, axis)], *layouts, axis)


def stores_and_loads(case):
    x = case.values((2, *case.shape))
    order = tuple(case.draw(st.permutations(range(x.ndim))))
    layouts = case.layout(x.shape), case.shared(x.shape), order, case.layout(x.transpose(order).shape)
    case.check(through_shared, [x], [x.transpose(order)], x.shape, *layouts)


@gluon.jit
def shuffled(x, places, out, part, row, LAYOUTS: gl.constexpr, SHAPE: gl.constexpr, AXIS: gl.constexpr):
    buffer = gl.allocate_shared_memory(x.dtype.element_ty, SHAPE, LAYOUTS[0])
    buffer.scatter(load(x, SHAPE, LAYOUTS[1]), load(places, SHAPE, LAYOUTS[1]), AXIS)
    store(out, buffer.gather(load(places, SHAPE, LAYOUTS[2]), AXIS))
    store(part, buffer.slice(SHAPE[AXIS] // 2, (SHAPE[AXIS] + 1) // 2, AXIS).load(LAYOUTS[3]))
    store(row, buffer.index(gl.num_programs(0)).load(LAYOUTS[4]))


def scatters_and_slices(case):
    x = case.values((2, *case.shape))
    axis, scattered = case.draw(st.integers(0, x.ndim - 1)), np.empty_like(x)
    places = case.random.random(x.shape).argsort(axis).astype(np.int32)
    np.put_along_axis(scattered, places, x, axis)
    part = scattered.take(range(x.shape[axis] // 2, x.shape[axis]), axis)
    layouts = case.shared(x.shape), *map(case.layout, (x.shape, x.shape, part.shape, case.shape))
    case.check(shuffled, [x, places], [x, part, scattered[1]], layouts, x.shape, axis)


@gluon.jit
def count(x, totals, counts, old, SHAPE: gl.constexpr, LAYOUT: gl.constexpr, BINS: gl.constexpr):
    store(counts, gl.histogram(load(x, SHAPE, LAYOUT), 16, layout=BINS))
    store(old, gl.atomic_add(totals + gl.arange(0, 16, BINS), 1) + gl.atomic_add(totals + 16, 1))


def counts(case):
    x, totals = case.random.integers(0, 16, case.shape, np.int32), np.arange(1, 18, dtype=np.int32)
    expected = np.bincount(x.ravel(), minlength=16).astype(np.int32), totals[:16] + 17
    case.check(count, [x, totals], expected, x.shape, case.layout(x.shape), case.layout((16,)))


PROPERTIES = [converts, reduces, scans, gathers, stores_and_loads, scatters_and_slices, counts]


@pytest.mark.parametrize("check", PROPERTIES)
@_FEW
@given(data=st.data())
def test_a_few_layouts(device, check, data):
    check(ClusterCase(device, data, 4))


@pytest.mark.long
@pytest.mark.parametrize("ctas", [2, 4, 8, 16])
@pytest.mark.parametrize("check", PROPERTIES)
@_MANY
@given(data=st.data())
def test_many_layouts(device, check, ctas, data):
    check(ClusterCase(device, data, ctas))


def cluster_barriers(program):
    """Each barrier of the cluster, as the new texts that leave only a barrier of the CTA or the partition."""

    def calls(text):
        return [call for call in program.notes if text in getattr(getattr(call, "callee", None), "asm", "")]

    whole = [{a: "", b: "bar.sync 0;"} for a, b in zip(calls("barrier.cluster.arrive"), calls("barrier.cluster.wait"))]
    return whole + [{wait: ""} for wait in calls("try_wait.parity.acquire.cluster")]


def split(dim):
    return gl.BlockedLayout([1, 2], [4, 8], [2, 1], [1, 0], [[1 - dim, dim]])


@gluon.jit
def back_and_forth(x, out, n, ROWS: gl.constexpr, COLUMNS: gl.constexpr):
    tile = load(x, [16, 32], ROWS)
    buffer = gl.allocate_shared_memory(gl.int32, [16, 32], gl.SwizzledSharedLayout(1, 1, 1, [1, 0], [[1, 0]]))
    for _ in range(n):
        tile = gl.convert_layout(gl.convert_layout(tile, COLUMNS) + 1, ROWS)
    for _ in range(n):
        tile -= gl.min(tile, 0)[None, :]
    buffer.store(tile)
    store(out + 1024, buffer.load(COLUMNS))
    buffer.store(tile * 2)
    store(out, buffer.load(COLUMNS))


@pytest.fixture
def mutants(monkeypatch):
    """The lines whose cluster barriers launches were tried without, and those for which that was not reported."""
    real, survivors, tried = simulator.run, [], []

    def try_mutants(program, *launch):
        for texts in cluster_barriers(program):
            tried.append(program.notes[next(iter(texts))].location.excerpt().split("\n")[0].strip())
            try:
                with mutated(program, texts) as mutant:
                    real(mutant, *launch)
                survivors.append(tried[-1])
            except gluon.KernelFault as fault:
                assert fault.kind != "compiler-bug", fault
        real(program, *launch)

    monkeypatch.setattr(simulator, "run", try_mutants)
    return tried, survivors


def test_removing_any_cluster_barrier_is_reported(mutants):
    tried, survivors = mutants
    x, out = np.arange(512, dtype=np.int32).reshape(16, 32), np.zeros(2048, np.int32)
    back_and_forth[(1,)](x, out, 2, split(0), split(1), num_warps=2, num_ctas=2)
    np.testing.assert_array_equal(out[:512].reshape(16, 32), 2 * (x - x[0]))
    assert len(tried) > 6 and survivors == []


def test_removing_one_inside_a_partition_is_reported(mutants):
    tried, survivors = mutants
    across_inside_partitions[(1,)](np.zeros(3, np.int32), 3, False, num_ctas=2)
    # The barrier after the compiler's own mbarriers are set up is harmless to remove, since the author's need one too.
    assert len(tried) > 5 and survivors == tried[:1]
