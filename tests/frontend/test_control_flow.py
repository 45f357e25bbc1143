"""Jit functions of two integers must give what Python gives for the same source."""

import contextlib
import itertools

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.ir import ops
from tests.language.support import trace

PAIRS = list(itertools.product([0, 1, 2, 5, 12], repeat=2))
CASES = []


def case(fn):
    CASES.append(pytest.param(gluon.jit(fn), id=fn.__name__))


@case
def nested_ifs(a, b):
    x = 1
    if a > b:
        y = a
        if b:
            x += 10
    elif a == b and b != 2:
        x, y = 7, 3
    else:
        y = -b
    return x * 100 + y


@case
def early_returns(a, b):
    if a == 0:
        return -1
    x = a + b
    if b > 1:
        if a > 2:
            return x
        x *= 2
    for i in gl.static_range(3):
        if b == i:
            return x + 1000 * i
    return 77


@case
def conditional_expressions(a, b):
    pair = (a, 1) if a < b <= 5 else (2, b)
    return (pair[0] if not a or b > 4 else 9) * 10 + pair[1]


@case
def loops_of_every_step(a, b):
    total = 0
    for i in range(a):
        for j in range(i, b, 2):
            total = total * 3 % 1009 + j
    for i in range(a, -b, -3):
        total = total * 2 + i
    for i in range(a, b, 2 if b > a else -2):
        total = total * 2 + i
    return total


@case
def the_last_index_outlives_its_loop(a, b):
    for i in range(a, a + b + 1, 3):  # noqa: B007
        pass
    for j in range(a, -1, -2):  # noqa: B007
        pass
    return i * 100 + j


@case
def while_loops(a, b):
    steps = 0
    while b:
        a, b = b, a % b
        steps += 1
    while False:
        steps = -1
    return a * 10 + steps


@case
def carried_tuples_and_swaps(a, b):
    state = (a, (b, 0))
    same = b
    for _ in range(b):
        x, (y, count) = state
        state = (y, (x + same, count + 1))
        same = same
    return state[0] + 100 * state[1][0] + 10000 * state[1][1]


@case
def a_constexpr_that_a_loop_changes(a, b):
    power: gl.constexpr = 1
    untouched: gl.constexpr = 3
    for _ in range(a):
        power *= 2
        if untouched > 5:
            untouched = 0
    return power + len([0] * untouched)


@case
def a_name_reused_with_another_type(a, b):
    scratch = 0.5
    for i in range(a):
        scratch = (i, i)
        b += scratch[0]
    return b


@case
def unrolled_loops(a, b):
    for i in gl.static_range(10, 0, -2):
        if i == 8:
            continue
        if i < 4:
            break
        a = a * 2 + i
    for index, (weight, x) in enumerate(zip((3, 5), (a, b))):
        b += index + weight * x
    else:
        b += 1
    return b


@case
def sequences(a, b):
    first, *rest = [a, b] + [x * 2 for x in (a, b, 3) for _ in range(2)]
    table = {"a": first, "rest": rest}
    return table["a"] + max(rest[1:4]) + min(a, b, 3) + len(rest) + abs(-b) + sum(x for x in [*rest, 1])


@case
def constants(a, b):
    name: gl.constexpr = "gelu"
    floored: gl.constexpr = -7 // 2 + -7 % 2 + 2**3
    known: gl.constexpr = name in ("relu", "gelu") and f"{floored:03d}{name!r}" == "005'gelu'" and a is not None
    scaled: gl.constexpr = lambda x: x * floored  # noqa: E731
    with contextlib.nullcontext(4) as four:
        return_value = scaled(a) + four if known and float("inf") > 1e300 else 0
    return return_value


@gluon.jit
def run_on_pairs(fn: gl.constexpr, pairs, out):
    i = gl.program_id(0)
    gl.store(out + i, fn(gl.load(pairs + 2 * i), gl.load(pairs + 2 * i + 1)))


@pytest.mark.parametrize("fn", CASES)
def test_as_in_python(device, fn):
    out = device.put(np.zeros(len(PAIRS), np.int64))
    run_on_pairs[(len(PAIRS),)](fn, device.put(np.array(PAIRS, np.int32)), out)
    assert device.get(out).tolist() == [fn.fn(a, b) for a, b in PAIRS]


def test_loop_variables_take_the_type_of_their_bounds(device):
    @gluon.jit
    def kernel(out, start, wide):
        for i in gl.range(start.to(gl.uint32), start.to(gl.uint32) + 3, num_stages=2):
            gl.static_assert(i.dtype == gl.uint32)
            gl.store(out, gl.load(out) + i)
            gl.barrier()
        for j in range(wide, wide + 2):
            gl.store(out + 1 + (j - wide), j)

    out = device.put(np.zeros(3, np.int64))
    kernel[(1,)](out, 2**31 - 1, 2**40)
    assert device.get(out).tolist() == [3 * 2**31, 2**40, 2**40 + 1]


def test_a_kernel_returns_early(device):
    @gluon.jit
    def kernel(out, n):
        if gl.program_id(0) >= n:
            return
        gl.store(out + gl.program_id(0), 1)

    out = device.put(np.zeros(5, np.int32))
    kernel[(5,)](out, 3)
    assert device.get(out).tolist() == [1, 1, 1, 0, 0]


def test_loops_and_ifs_pass_only_what_changes():
    @gluon.jit
    def kernel(pointer):
        state = (pointer, 0)
        for _ in range(4):
            state = (state[0], state[1] + 1)
        while state[1] < 9:
            if state[1] > 5:
                state = (state[0], state[1] + 2)
            state = (state[0], state[1] + 1)

    regions = [op for op in trace(kernel).body.walk() if op.declaration in (ops.for_, ops.while_, ops.if_)]
    assert [[result.type for result in op.results] for op in regions] == [[gl.int32]] * 3
