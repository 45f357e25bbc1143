"""A race is found even if a later access has hidden one side of it, or a warp has only a copy of the element."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import simulator
from gluonlite.simulator.races import history
from tests.support import reported


@pytest.fixture(params=[("sm_90a", None), ("sm_90a", 0), ("gfx942", None)], ids=str)
def line(request, monkeypatch):
    """This is a layout with one element in each thread. The fixture also chooses the target and the schedule."""
    target, seed = request.param
    monkeypatch.setenv("GLUONLITE_TARGET", target)
    with simulator.configure(seed=seed):
        yield gl.BlockedLayout([1], [64 if target == "gfx942" else 32], [4], [0])


def zeros(size=1):
    return np.zeros(size, np.int32)


@pytest.mark.parametrize("then", ["stores", "stores from the same line", "adds"])
def test_what_follows_a_store_that_every_cta_makes_must_follow_them_all(line, then):
    @gluon.jit
    def kernel(flag, chosen, then: gl.constexpr):
        is_chosen = gl.program_id(0) == chosen
        for value in range(1 + (is_chosen & (then == "stores from the same line"))):
            gl.store(flag, value)
        if is_chosen & (then == "stores"):
            gl.store(flag, 1)
        if is_chosen & (then == "adds"):
            gl.atomic_add(flag, 1)

    kernel[(4,)](zeros(), 9, then)
    for chosen in (0, 3):
        with reported("race", "flag", "`flag[0]`", "block"):
            kernel[(4,)](zeros(), chosen, then)


def test_a_store_that_every_cta_makes_races_with_another_value_that_one_of_them_stored_first(line):
    @gluon.jit
    def kernel(flag):
        if gl.program_id(0) == 0:
            gl.store(flag, 1)
        gl.store(flag, 0)

    with reported("race", "gl.store(flag", "gl.store(flag, 1)"):
        kernel[(2,)](zeros())


def test_a_store_must_follow_every_warp_that_stored_the_same_bits_before(line):
    @gluon.jit
    def kernel(flag, line: gl.constexpr, meets: gl.constexpr):
        gl.store(flag + gl.arange(0, 256, line) // 256, 0)
        if meets:
            gl.barrier()
        gl.store(flag, 1)

    kernel[(1,)](zeros(), line, True)
    with reported("race", "gl.store(flag", "gl.barrier()"):
        kernel[(1,)](zeros(), line, False)


@pytest.mark.parametrize("first", ["stores", "loads"])
def test_an_atomic_races_with_a_plain_access_that_another_atomic_has_followed(line, first):
    @gluon.jit
    def kernel(total, out, first: gl.constexpr):
        if gl.program_id(0) == 0:
            if first == "stores":
                gl.store(total, 0)
            else:
                gl.store(out, gl.load(total))
        gl.atomic_add(total, 1, sem="relaxed")

    kernel[(1,)](zeros(), zeros(), first)
    with reported("race", "total", "gl.atomic_add(total"):
        kernel[(3,)](zeros(), zeros(), first)


@gluon.jit
def overwrite_after_many_reads(x, out, line: gl.constexpr):
    offsets = gl.arange(0, 256, line)
    gl.store(out + gl.program_id(0) * 256 + offsets, gl.load(x + offsets // 256) + gl.load(x))
    gl.barrier()
    if gl.program_id(0) == 1:
        gl.store(x, 1)


def test_a_store_races_with_a_read_however_many_reads_came_between(line):
    with reported("race", "x", "block 0", "block 1", "gl.store(x, 1)"):
        overwrite_after_many_reads[(2,)](zeros(), zeros(512), line)


def test_the_oldest_reads_are_forgotten_past_the_limit(monkeypatch):
    monkeypatch.setattr(history, "MOST_KEPT", 64)
    reads, cell = history.History(1, history.Pool()), np.array([0])
    for stamp in range(1, 201):
        reads.add(cell, np.array([stamp]))
    kept = np.concatenate(list(reads.stamps(cell))).ravel()
    assert kept[kept > 0].tolist() == list(range(200, 135, -1))


@pytest.mark.parametrize("use", ["store", "buffer", "atomic", "reduction", "mask"])
def test_a_counter_that_every_warp_uses_cannot_be_overwritten_until_all_have_it(line, use):
    @gluon.jit
    def kernel(counter, out, line: gl.constexpr, use: gl.constexpr, meets: gl.constexpr):
        step, offsets = gl.load(counter), gl.arange(0, 256, line)
        if meets:
            gl.barrier()
        gl.store(counter, step + 1)
        if use == "store":
            gl.store(out + offsets, step)
        elif use == "buffer":
            buffer = gl.allocate_shared_memory(gl.int32, [256], gl.SwizzledSharedLayout(1, 1, 1, [0]), offsets + step)
            gl.store(out + offsets, buffer.load(line))
        elif use == "atomic":
            gl.atomic_add(out + offsets, step, sem="relaxed")
        elif use == "reduction":
            gl.store(out, gl.sum(offsets * step, 0))
        else:
            gl.store(out + offsets, 1, offsets < step)

    kernel[(1,)](zeros(), zeros(256), line, use, True)
    with reported("race", "(counter", "gl.load(counter)", "gl.store(counter", "gl.barrier()"):
        kernel[(1,)](zeros(), zeros(256), line, use, False)


def test_a_small_tensor_can_be_updated_in_place_since_the_other_warps_drop_their_copies(line):
    @gluon.jit
    def kernel(x, line: gl.constexpr):
        offsets = gl.arange(0, 32, line)
        values = gl.load(x + offsets)
        gl.device_print("values", values)
        gl.store(x + offsets, values - gl.max(values, 0), values != 5)

    kernel[(1,)](x := np.arange(32, dtype=np.int32), line)
    np.testing.assert_array_equal(x, np.where(np.arange(32) == 5, 5, np.arange(32) - 31))
