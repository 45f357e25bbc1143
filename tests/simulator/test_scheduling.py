"""Spinning, endless loops, and the settings of a simulation."""

import signal

import numpy as np
import pytest
import tqdm

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import simulator
from tests.simulator.variants import variant
from tests.support import reported

LINE = gl.BlockedLayout([1], [32], [4], [0])


@gluon.jit
def relay(flags, values):
    """Each block waits for the one after it."""
    block = gl.program_id(0)
    while gl.atomic_add(flags + block + 1, 0, sem="acquire") == 0:
        pass
    gl.store(values + block, gl.load(values + block + 1) + 1)
    gl.atomic_xchg(flags + block, 1, sem="release")


def test_blocks_may_spin_on_later_ones():
    flags, values = np.zeros((2, 13), np.int32)
    flags[-1] = 1
    relay[(12,)](flags, values)
    np.testing.assert_array_equal(values, np.arange(13)[::-1])


def test_spinning_on_a_flag_that_nothing_sets_is_a_deadlock():
    with reported("deadlock", "while gl.atomic_add", "block 0", "and 2 more", "sets the flag"):
        relay[(10,)](*np.zeros((2, 11), np.int32))


def test_spinning_on_a_block_that_was_left_out_says_so():
    with simulator.configure(blocks=[0]), reported("deadlock", "while gl.atomic_add", "left that block out"):
        relay[(2,)](np.array([0, 0, 1], np.int32), np.zeros(3, np.int32))


def test_a_long_loop_that_polls_the_same_value_is_no_deadlock():
    @gluon.jit
    def kernel(x, turns):
        total = 0
        for _ in range(turns):
            total += gl.load(x, volatile=True)
        gl.store(x + 1, total)

    kernel[(1,)](x := np.array([2, 0], np.int32), 100)
    assert x[1] == 200


@gluon.jit
def count(out, until):
    turns = 0
    while turns != until:
        turns += 2
    gl.store(out, turns)


def test_an_endless_loop_stops_at_the_limit():
    with reported("deadlock", "while turns", "100,000", "loop_limit"):
        count[(1,)](np.zeros(1, np.int32), 3)


def test_the_limit_can_be_moved():
    with simulator.configure(loop_limit=50):
        count[(2,)](out := np.zeros(1, np.int32), 100)
        with reported("deadlock", "while turns", "50 loop turns"):
            count[(1,)](out, 102)
    assert out[0] == 100


@gluon.jit
def mark(out):
    gl.store(out + (gl.program_id(2) * 3 + gl.program_id(1)) * 4 + gl.program_id(0), 1)


def test_only_the_chosen_blocks_run():
    out = np.zeros((2, 3, 4), np.int32)
    with simulator.configure(blocks=[2, (1, 2), (3, 0, 1)]), simulator.configure(seed=1):
        mark[(4, 3, 2)](out)
    assert np.argwhere(out).tolist() == [[0, 0, 2], [0, 2, 1], [1, 0, 3]]


@pytest.mark.parametrize(
    "settings", [{"blocks": [4]}, {"blocks": [-1]}, {"blocks": 1}, {"blocks": ["a"]}, {"loop_limit": 0}, {"seed": "a"}]
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(gluon.LaunchError, match="fix:"), simulator.configure(**settings):
        mark[(4,)](np.zeros(4, np.int32))


def test_a_seed_changes_the_order_of_blocks_and_repeats():
    @gluon.jit
    def kernel(counter, order):
        gl.store(order + gl.program_id(0), gl.atomic_add(counter, 1))

    def order(seed):
        with simulator.configure(seed=seed):
            kernel[(8,)](np.zeros(1, np.int32), found := np.zeros(8, np.int32))
        return found.tolist()

    assert order(None) == list(range(8)) == sorted(order(1))
    assert order(1) == order(1) != order(2)


def test_replicas_that_are_dropped_race_with_a_store_in_place_only_when_warps_run_alone():
    @gluon.jit
    def kernel(x):
        offsets = gl.arange(0, 32, LINE)
        values = gl.load(x + offsets)
        gl.store(x + offsets, values - gl.max(values, 0))

    kernel[(1,)](x := np.arange(32, dtype=np.int32))
    np.testing.assert_array_equal(x, np.arange(32) - 31)
    with simulator.configure(seed=0), reported("race", "x + offsets"):
        kernel[(1,)](x)


def test_a_copy_that_is_dropped_may_be_stale_but_not_one_that_is_used():
    @gluon.jit
    def kernel(counter, out, turns, spreads: gl.constexpr):
        for _ in range(turns):
            gl.store(counter, gl.load(counter) + 1)
        if spreads:
            gl.store(out + gl.arange(0, 128, LINE), gl.load(counter + 0))

    kernel[(1,)](counter := np.zeros(1, np.int32), None, 3, False)
    assert counter[0] == 3
    with reported("race", "gl.load(counter + 0)", "gl.store(counter", "gl.barrier()"):
        kernel[(1,)](counter, np.zeros(128, np.int32), 3, True)


def test_a_long_simulation_shows_progress(monkeypatch, capsys):
    bar = tqdm.tqdm
    monkeypatch.setattr(tqdm, "tqdm", lambda **options: bar(**options | {"delay": 0, "mininterval": 0}))
    mark[(4,)](np.zeros(4, np.int32))
    assert not capsys.readouterr().err
    with simulator.configure(progress=True):
        mark[(4,)](np.zeros(4, np.int32))
    shown = capsys.readouterr().err
    assert "simulating mark" in shown and "3/4" in shown


def test_an_interrupt_stops_a_simulation_and_the_next_one_works():
    count[(1,)](out := np.zeros(1, np.int32), 4)
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with simulator.configure(loop_limit=10**9), pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.1, 1)  # again, if one is lost in a finaliser
            count[(1,)](out, 3)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    np.testing.assert_array_equal(*variant("tma_copy").run())
