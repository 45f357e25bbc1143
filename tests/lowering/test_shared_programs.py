"""Random programs on shared memory, with no barrier written by hand, against NumPy.

The simulator's race checks judge barrier placement and the reuse of bytes; the values judge the views.
"""

import random

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl

SIZE = 32
SHARED = [
    gl.SwizzledSharedLayout(1, 1, 1, [1, 0]),
    gl.SwizzledSharedLayout(2, 1, 8, [0, 1]),
    gl.NVMMASharedLayout(64, 32),
    gl.NVMMASharedLayout(128, 32, transposed=True),
    gl.PaddedSharedLayout.with_identity_for([[32, 4]], [SIZE, SIZE], [1, 0]),
]


@gluon.constexpr_function
def spread(choice, lanes):
    return [
        gl.BlockedLayout([1, 4], [lanes // 8, 8], [4, 1], [1, 0]),
        gl.BlockedLayout([2, 1], [8, lanes // 8], [1, 4], [0, 1]),
        gl.BlockedLayout([1, 1], [2, lanes // 2], [2, 2], [1, 0]),
    ][choice]


def random_steps(rng, depth):
    def view():
        return rng.choice([0, 1, "turn"]), rng.random() < 0.5, rng.choice([None, 0, 1]), rng.choice([0, 16])

    kinds = ["load", "store", "load", "store", "convert", "sum"] + ["loop", "if", "fresh", "swap"] * (depth > 0)
    return tuple(
        (kind, rng.randrange(2), view(), rng.randrange(3), random_steps(rng, depth - 1) if kind in kinds[6:] else ())
        for kind in rng.choices(kinds, k=rng.randint(2, 4))
    )


@gluon.jit
def viewed(ring, turn, view: gl.constexpr):
    tile = ring.index(turn % 2 if view[0] == "turn" else view[0])
    tile = tile.permute((1, 0)) if view[1] else tile
    return tile if view[2] is None else tile.slice(view[3], 16, view[2])


@gluon.jit
def filled(x, layout: gl.constexpr):
    ring = gl.allocate_shared_memory(gl.int32, [2, SIZE, SIZE], layout)
    ring.index(0).store(x)
    ring.index(1).store(~x)
    return ring


@gluon.jit
def run(x, rings, turn, steps: gl.constexpr, lanes: gl.constexpr):
    home: gl.constexpr = x.type.layout
    for index in gl.static_range(len(steps)):
        kind: gl.constexpr = steps[index][0]
        inner: gl.constexpr = steps[index][4]
        layout: gl.constexpr = spread(steps[index][3], lanes)
        tile = viewed(rings[steps[index][1]], turn, steps[index][2])
        if kind == "load":
            y = tile.load(layout)
            if tile.numel < x.numel:
                y = gl.join(y, y).reshape(SIZE, SIZE)
            x = x * 3 + gl.convert_layout(y, home)
        elif kind == "store":
            y = x
            if tile.numel < x.numel:
                y = gl.sum(x.reshape(*tile.shape, 2), 2)
            tile.store(gl.convert_layout(y, layout))
        elif kind == "convert":
            x = gl.convert_layout(gl.convert_layout(x, layout).T, home)
        elif kind == "sum":
            x += gl.sum(x, 0)[None, :]
        elif kind == "if":
            if turn % 2:
                x = run(x, rings, turn, inner, lanes)
        elif kind == "fresh":
            x = run(x, (filled(x, rings[0].layout), rings[1]), turn, inner, lanes)
        else:
            first, second = rings[0], filled(x, rings[0].layout) if kind == "swap" else rings[0]
            for count in range(turn + 1):
                x = run(x, (first, rings[1]), count, inner, lanes)
                first, second = second, first
    return x


@gluon.jit
def program(data, turn, steps: gl.constexpr, shared: gl.constexpr, lanes: gl.constexpr):
    layout: gl.constexpr = spread(0, lanes)
    rows, columns = gl.arange(0, SIZE, gl.SliceLayout(1, layout)), gl.arange(0, SIZE, gl.SliceLayout(0, layout))
    places = data + rows[:, None] * SIZE + columns[None, :]
    x = gl.load(places)
    gl.store(places, run(x, (filled(x, shared[0]), filled(x + 1, shared[1])), turn, steps, lanes))


def model(x, rings, turn, steps):
    for kind, ring, (stage, transposed, dim, start), _, inner in steps:
        tile = rings[ring][turn % 2 if stage == "turn" else stage]
        tile = tile.T if transposed else tile
        tile = tile if dim is None else tile[(np.s_[:],) * dim + (np.s_[start : start + 16],)]
        if kind == "load":
            x = x * 3 + np.repeat(tile, x.size // tile.size).reshape(SIZE, SIZE)
        elif kind == "store":
            tile[...] = x.reshape(*tile.shape, -1).sum(2, dtype=np.int32)
        elif kind == "convert":
            x = x.T
        elif kind == "sum":
            x = x + x.sum(0, dtype=np.int32)
        elif kind == "if":
            x = model(x, rings, turn, inner) if turn % 2 else x
        elif kind == "fresh":
            x = model(x, (np.stack([x, ~x]), rings[1]), turn, inner)
        else:
            both = rings[0], np.stack([x, ~x]) if kind == "swap" else rings[0]
            for count in range(turn + 1):
                x = model(x, (both[count % 2], rings[1]), count, inner)
    return x


@pytest.mark.parametrize("seed", range(16))
def test_a_random_program_has_no_race_and_the_right_values(device, seed):
    rng = random.Random(seed)
    steps, shared = random_steps(rng, 2), tuple(rng.sample(SHARED, 2))
    x = np.random.default_rng(seed).integers(-99, 99, (SIZE, SIZE), np.int32)
    for turn in (2, 3):
        data = device.put(x)
        program[(1,)](data, turn, steps, shared, gluon.device_info(data).target.warp_size)
        expected = model(x, (np.stack([x, ~x]), np.stack([x + 1, ~(x + 1)])), turn, steps)
        np.testing.assert_array_equal(device.get(data), expected)


@gluon.jit(do_not_specialize=["row"])
def arena(out, row, lanes: gl.constexpr):
    flat: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
    numbers = gl.arange(0, 1024, gl.BlockedLayout([1], [lanes], [4], [0]))
    whole = gl.allocate_shared_memory(gl.int32, [1024], flat, numbers)
    half = gl.arange(0, 512, gl.BlockedLayout([4], [lanes], [4], [0]))
    gl.store(out + half, whole.slice(512, 512).reinterpret(gl.int32, [512], flat).load(half.type.layout))
    two_stages = whole.reinterpret(gl.int32, [4, 256], flat).index(row).reinterpret(gl.int32, [512], flat)
    gl.store(out + 512 + half, two_stages.load(half.type.layout))
    one_row = whole.reinterpret(gl.int32, [2, 512], gl.SwizzledSharedLayout(4, 1, 2, [1, 0])).index(row)
    gl.store(out + 1024 + half, one_row.load(half.type.layout))


def test_reinterpreted_slices_stages_and_rows(device):
    out = device.put(np.zeros((3, 512), np.int32))
    arena[(1,)](out, 1, gluon.device_info(out).target.warp_size)
    half = np.arange(512)
    np.testing.assert_array_equal(device.get(out), [512 + half, 256 + half, 512 + (half ^ 4)])
