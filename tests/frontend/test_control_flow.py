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


SQUARES = {}


def cached_square(n):
    if n not in SQUARES:
        SQUARES[n] = n * n
    return SQUARES[n]


def is_negative(x):
    return x.to(gl.int32, bitcast=True) < 0 if isinstance(x, gl.tensor) else np.signbit(x)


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


@case
def break_and_continue(a, b):
    total = 0
    for i in range(a, -4, -1):
        if i == b:
            break
        if i & 1:
            continue
        for j in range(20):
            if j > b:
                break
            total += j
        else:
            total += 1000
    else:
        total += 50
    while True:
        b += 1
        if b % 3 == 0:
            continue
        if b > a:
            break
    return (total * 100 + i) * 100 + b


@case
def run_time_exits_from_an_unrolled_loop(a, b):
    total = 0
    for i in gl.static_range(4):
        if i == a:
            continue
        if i == b:
            break
        if a + b == 17:
            return -total
        total += (10, 20, 30, 40)[i]
    else:
        total += 1
    return total * 10 + i


@case
def many_guarded_returns(a, b):
    for i in gl.static_range(24):
        if a > i // 2:  # noqa: SIM102
            if b == i:
                return i
    return -1


@case
def what_a_loop_leaves_in_its_variable(a, b):
    i = 77
    for i in range(a):
        i += b
    j = b
    for j in range(a):  # noqa: B007
        pass
    return i * 100 + j


@case
def and_and_or_give_an_operand(a, b):
    flag = (a > 1) and b
    return (a or 7) + 10 * (a and b) + 1000 * ((a and b) or 3) + 100000 * flag + (0 if a and "text" and b > 0.5 else 1)


@case
def closures_see_the_latest_value(a, b):
    get, frozen, later = (lambda: a), (lambda a=a: a), (a * x for x in (1, 2))
    shared = [lambda: i for i in (1, 2)]  # noqa: B023
    total = 0
    for _ in range(b):
        a += 1
        total += get()
    return total * 1000 + frozen() + sum(later) * 20 + sum(later) + shared[0]()


@case
def objects_change_where_the_compiler_can_follow(a, b):
    table = {"x": a}
    alias = table
    alias |= {"y": b}
    items = [a]
    items += [b]
    for i in range(a):
        own = {"step": 1}
        own.update(step=i)
        b += own["step"] + sum(x * y for x, y in zip(items, items)) + cached_square(3)
    return table["y"] + len(items) + 10 * b


@case
def ranges_outside_a_loop(a, b):
    for i in reversed(range(3)):
        a = a * 3 + i
    return a + len(range(1, 9, 3)) + range(5)[-1] + (100 if range(0) or range(2) != range(0, 2) else 0)


@case
def signed_zeros_and_wide_numbers_join(a, b):
    zero = 0.0 if a > b else -0.0
    wide = -1 if a > 2 else 2**31
    return wide + (1 if is_negative(zero) else 0) + (10 if (a > b) is True else 0)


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


@pytest.mark.parametrize("may_break", [False, True])
@pytest.mark.parametrize(
    ("element", "start", "end", "step"),
    [
        (gl.int32, 2**31 - 5, 2**31 - 1, 3),
        (gl.int32, -(2**31) + 5, -(2**31), -2),
        (gl.int32, -(2**31), 0, -1),
        (gl.int32, -(2**31), 2**31 - 1, 2**30),
        (gl.uint64, 2**63 - 2, 2**63 + 2, 1),
        (gl.uint64, 2**63 + 2, 2**63 - 2, -1),
    ],
)
def test_loops_at_the_ends_of_their_type(device, element, start, end, step, may_break):
    @gluon.jit
    def kernel(out, bounds, STEP: gl.constexpr, MAY_BREAK: gl.constexpr):
        count = 0
        for i in range(gl.load(bounds), gl.load(bounds + 1), STEP):  # noqa: B007
            count += 1
            if MAY_BREAK and count == 99:
                break
        gl.store(out, count)
        gl.store(out + 1, i)

    out = device.put(np.zeros(2, element.array_name))
    kernel[(1,)](out, device.put(np.array([start, end], element.array_name)), step, may_break)
    indices = range(start, end, step)
    assert device.get(out).tolist() == [len(indices), indices[-1] if indices else start]


def test_a_scalar_cuts_and_and_or_short(device):
    @gluon.jit
    def kernel(counts, n):
        i = gl.program_id(0)
        if i < n and gl.atomic_add(counts, 1) >= 0:
            gl.atomic_add(counts + 1, 1)
        _ = i < n or gl.atomic_add(counts + 2, 1)
        _ = n < i < gl.atomic_add(counts + 3, 1)

    counts = device.put(np.zeros(4, np.int32))
    kernel[(5,)](counts, 2)
    assert device.get(counts).tolist() == [2, 2, 3, 2]


def test_tiles_and_views_pass_a_guarded_return(device):
    @gluon.jit
    def kernel(x, n):
        at = gl.arange(0, 512, gl.BlockedLayout([4], [WARP_SIZE], [gl.num_warps()], [0]))
        ring = gl.allocate_shared_memory(gl.int32, [2, 512], gl.SwizzledSharedLayout(1, 1, 1, [0]))
        for i in gl.static_range(2):
            if gl.program_id(0) == n + i:
                return
            pointers, stage = x + gl.program_id(0) * 512 + at, ring.index(n & 1)
        stage.store(at)
        gl.store(pointers, stage.load(at.type.layout), mask=at < 512 and n)

    WARP_SIZE = gluon.device_info(target=device.target).target.warp_size
    x = device.put(np.zeros((5, 512), np.int32))
    compiled = kernel[(5,)](x, 2)
    assert device.get(x)[:, -1].tolist() == [511, 511, 0, 0, 511]
    assert "ptx" not in compiled.asm or "st.global.v4" in compiled.asm["ptx"]
