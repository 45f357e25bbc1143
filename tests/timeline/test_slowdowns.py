"""For a slowdown that was planted, the timeline puts the guilty line first: in the simulator, and on a card."""

import linecache
import re

import numpy as np

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia.hopper import mbarrier, tma
from gluonlite.nvidia.hopper import TensorDescriptor
from tests.support import needs

LINE = gl.BlockedLayout([4], [32], [4], [0])
PLAIN = gl.SwizzledSharedLayout(1, 1, 1, [0])


def first_line(launch):
    """Returns the source of the line to look at first, and the whole text."""
    with gluon.timeline() as timeline:
        launch()
        launch()
    print(text := str(timeline))
    return linecache.getline(__file__, int(re.search(r"Look first at test_slowdowns.py:(\d+)", text)[1])), text


@gluon.jit
def churn(values, rounds):
    for _ in range(rounds):
        values = values * 5 + 1
        values ^= values >> 3
    return values


@gluon.jit
def load_tiles(x, ring, full, empty, tiles):
    STAGES: gl.constexpr = ring.shape[0]
    for tile in range(tiles):
        stage = tile % STAGES
        mbarrier.wait(empty.index(stage), tile // STAGES - 1)
        mbarrier.expect(full.index(stage), x.nbytes_per_cta)
        tma.async_load(x, [tile * 64, 0], full.index(stage), ring.index(stage))


@gluon.jit
def add_tiles(out, ring, full, empty, tiles):
    STAGES: gl.constexpr = ring.shape[0]
    layout: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])
    total = gl.zeros([64, 32], gl.int32, layout)
    for tile in range(tiles):
        stage = tile % STAGES
        mbarrier.wait(full.index(stage), tile // STAGES)
        total += ring.index(stage).load(layout)
        gl.nvidia.hopper.fence_async_shared()
        mbarrier.arrive(empty.index(stage))
    gl.store(out + gl.arange(0, 64, gl.SliceLayout(1, layout)), gl.sum(total, 1))


@gluon.jit
def sum_rows(x, out, tiles, STAGES: gl.constexpr):
    ring = gl.allocate_shared_memory(gl.int32, [STAGES, 64, 32], x.layout)
    full, empty = mbarrier.allocate_mbarrier(STAGES), mbarrier.allocate_mbarrier(STAGES)
    for stage in gl.static_range(STAGES):
        mbarrier.init(full.index(stage), 1)
        mbarrier.init(empty.index(stage), 1)
    shared = ring, full, empty, tiles
    gl.warp_specialize([(add_tiles, (out, *shared)), (load_tiles, (x, *shared))], [1])


def test_a_ring_of_one_stage(device):
    needs(device, "tma")
    x, out = device.put(np.ones((32 * 64, 32), np.int32)), device.put(np.zeros(64, np.int32))
    tiles = TensorDescriptor.from_tensor(x, [64, 32], gl.NVMMASharedLayout(128, 32))
    line, text = first_line(lambda: sum_rows[(1,)](tiles, out, 32, 1))
    assert "mbarrier.wait(full" in line and "It has one stage" in text and (device.get(out) == 32 * 32).all()
    pattern = r"`add_tiles` waits (\d+)% of its \w+ on `full\[stage\]`, which `load_tiles` signals at line (\d+)"
    share, signal = map(int, re.search(pattern, text).groups())
    assert "tma.async_load" in linecache.getline(__file__, signal)
    _, mended = first_line(lambda: sum_rows[(1,)](tiles, out, 32, 8))
    assert int(re.search(pattern, mended)[1]) < share and "It has one stage" not in mended


@gluon.jit
def hand_over(out, buffer, ready, rounds, late: gl.constexpr):
    at = gl.arange(0, 512, LINE)
    buffer.store(at)
    if not late:
        mbarrier.arrive(ready)
    gl.store(out + at, churn(at, rounds))
    if late:
        mbarrier.arrive(ready)  # long after the buffer was ready


@gluon.jit
def take_over(out, buffer, ready, rounds):
    mbarrier.wait(ready, 0)
    gl.store(out + 512 + gl.arange(0, 512, LINE), churn(buffer.load(LINE), rounds))


@gluon.jit
def relay(out, late: gl.constexpr, rounds):
    buffer, ready = gl.allocate_shared_memory(gl.int32, [512], PLAIN), mbarrier.allocate_mbarrier()
    mbarrier.init(ready, 1)
    gl.warp_specialize(
        [(hand_over, (out, buffer, ready, 2 * rounds, late)), (take_over, (out, buffer, ready, rounds))], [4]
    )


def test_a_late_arrival(device):
    needs(device, "warp_specialize")
    out = device.put(np.zeros(1024, np.int32))
    line, text = first_line(lambda: relay[(1,)](out, True, 100))
    assert "long after the buffer was ready" in line and "on `ready`, which `hand_over` signals" in text
    assert "mbarrier" not in first_line(lambda: relay[(1,)](out, False, 100))[0]


@gluon.jit
def add_transposed(out, at, rounds, layout: gl.constexpr, shared: gl.constexpr):
    tile = gl.allocate_shared_memory(gl.int32, [64, 64], shared)
    total = gl.load(at + gl.arange(0, 64, gl.SliceLayout(1, layout))[:, None] + gl.zeros([64, 64], gl.int32, layout))
    for _ in range(rounds):
        tile.store(total)
        total += tile.permute((1, 0)).load(layout)
    gl.store(out + gl.arange(0, 64, gl.SliceLayout(1, layout)), gl.sum(total, 1))


def test_a_bank_conflict(device):
    lanes = gluon.device_info(target=device.target).target.warp_size
    rows = gl.BlockedLayout([1, 1], [1, lanes], [4, 1], [1, 0])
    out, at = device.put(np.zeros(64, np.int32)), device.put(np.arange(64, dtype=np.int32))

    def launch(shared):
        return lambda: add_transposed[(1,)](out, at, 8, rows, shared)

    assert "permute((1, 0)).load" in first_line(launch(gl.SwizzledSharedLayout(1, 1, 1, [1, 0])))[0]
    assert "tile.store" in first_line(launch(gl.SwizzledSharedLayout(1, 1, 1, [0, 1])))[0]
