"""Cases that LLVM leaves undefined have one value, in the simulator and after LLVM's optimiser."""

import itertools
import re

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from tests.lowering.support import each, line
from tests.support import reported

LOWEST, HIGHEST = -(2**31), 2**31 - 1


@gluon.jit
def quotient(x, y):
    return x // y


@gluon.jit
def remainder(x, y):
    return x % y


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32, np.int64])
def test_division_by_zero_and_by_minus_one(device, dtype):
    limits = np.iinfo(dtype)
    edges = [value for value in (limits.min, -7, -1, 0, 1, 2, 7, limits.max) if value >= limits.min]
    pairs = list(itertools.product(edges, edges))
    whole = [0 if y == 0 else abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1) for x, y in pairs]
    inputs = list(np.array(pairs, dtype).T.copy())
    wrapped = [limits.min if value > limits.max else value for value in whole]
    assert each(device, quotient, inputs, dtype).tolist() == wrapped
    assert each(device, remainder, inputs, dtype).tolist() == [x - q * y for (x, y), q in zip(pairs, whole)]


@gluon.jit
def guarded(out, n, LAYOUT: gl.constexpr):
    i = gl.arange(0, 256, LAYOUT)
    gl.store(out + i, n // i, mask=i > 0)
    gl.store(out + 256 + i, gl.where(i > 0, n % i, -5))


def test_a_mask_or_a_where_still_guards_a_division(device):
    out = device.put(np.full(512, -9, np.int32))
    guarded[(1,)](out, 1000, line(device, 1))
    divisors = range(1, 256)
    assert device.get(out).tolist() == [-9, *(1000 // i for i in divisors), -5, *(1000 % i for i in divisors)]


def test_the_optimiser_keeps_the_guard_of_a_division():
    layout = gl.BlockedLayout([1], [32], [8], [0])
    ptx = guarded.warmup(gl.int32, 1000, layout, grid=(1,), num_warps=8, target="sm_90a").asm["ptx"]
    (predicate,) = re.findall(r"@(%p\d+) st\.global", ptx)
    assert re.search(rf"setp\.\S+\s+{predicate},", ptx) and "-5" in ptx


@gluon.jit
def walk(out, start, stop, step, STEP: gl.constexpr):
    count, last = 0, 0
    for i in range(start, stop, step if STEP is None else STEP):
        count += 1
        last = i
    gl.store(out, count)
    gl.store(out + 1, last)


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize(
    "bounds",
    [
        (HIGHEST - 2047, HIGHEST, 1024),
        (HIGHEST - 3, HIGHEST, 1),
        (LOWEST, HIGHEST, 2**30),
        (LOWEST, LOWEST + 5, 1024),
        (HIGHEST, LOWEST, 1024),
        (5, HIGHEST, HIGHEST),
        (LOWEST + 2047, LOWEST + 1, -1024),
    ],
)
def test_a_loop_near_the_ends_of_int32(device, bounds, known):
    out = device.put(np.zeros(2, np.int32))
    walk[(1,)](out, *bounds, bounds[2] if known else None)
    assert device.get(out).tolist() == [len(range(*bounds)), [0, *range(*bounds)][-1]]


@gluon.jit
def wrapped(out, LAYOUT: gl.constexpr):
    i = gl.arange(0, 512, LAYOUT)
    gl.store(out + gl.program_id(0) * 512 + i, (gl.program_id(0) * 2**30 + i) // 8)


def test_dividing_an_index_that_overflowed_is_reported(device):
    out = np.zeros(3 * 512, np.int32)
    wrapped[(2,)](out, line(device))
    assert out[512:1024].tolist() == [(2**30 + i) // 8 for i in range(512)]
    with reported("assertion", "2**30", "has overflowed"):
        wrapped[(3,)](out, line(device))
