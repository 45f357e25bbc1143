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
    def kernel(x, iterations):
        total = 0
        for _ in range(iterations):
            total += gl.load(x, volatile=True)
        gl.store(x + 1, total)

    kernel[(1,)](x := np.array([2, 0], np.int32), 100)
    assert x[1] == 200


@gluon.jit
def spin(flags, how: gl.constexpr):
    """Waits until `flags[0]` is set."""
    spins = 0
    if how == "polls in turn":
        while gl.load(flags + 2 - spins, volatile=True) == 0:
            spins = (spins + 1) % 3
    elif how == "changes what it polls":
        while gl.atomic_add(flags, 2) % 2 == 0:
            pass
    else:
        while gl.atomic_add(flags, 0) == 0:
            if how == "counts with an atomic":
                gl.atomic_add(flags + 1, 1)
            elif how == "counts in memory":
                gl.store(flags + 1, gl.load(flags + 1) + 1)
            else:
                for _ in range(3):
                    spins += 1
    gl.store(flags + 3, spins)


@gluon.jit
def signal_flag(flags):
    gl.atomic_or(flags, 1)


@gluon.jit
def spin_on_the_last_cta(flags, how: gl.constexpr):
    if gl.program_id(0) == 0:
        spin(flags, how)
    elif gl.program_id(0) == gl.num_programs(0) - 1:
        signal_flag(flags)


@gluon.jit
def spin_on_a_partition(flags, how: gl.constexpr):
    gl.warp_specialize([(spin, (flags, how)), (signal_flag, (flags,))], [1], [40])


SPINS = ["polls in turn", "changes what it polls", "counts with an atomic", "counts in memory", "backs off"]


@pytest.mark.parametrize("how", SPINS)
@pytest.mark.parametrize(("kernel", "ctas"), [(spin_on_the_last_cta, 100), (spin_on_a_partition, 1)])
def test_any_spin_lets_the_others_run(kernel, ctas, how):
    with simulator.configure(loop_limit=40):
        kernel[(ctas,)](flags := np.zeros(4, np.int32), how)
    assert flags[0] % 2 == 1


@pytest.mark.parametrize("how", SPINS)
def test_any_spin_that_nothing_ends_is_a_deadlock(how):
    with simulator.configure(loop_limit=40), pytest.raises(gluon.KernelFault, match="deadlock"):
        spin_on_the_last_cta[(1,)](np.zeros(4, np.int32), how)


def test_a_spin_over_several_flags_is_a_deadlock_long_before_the_limit():
    with reported("deadlock", "while gl.load", "this wait never ends"):
        spin_on_the_last_cta[(1,)](np.zeros(4, np.int32), "polls in turn")


def test_a_spin_that_keeps_its_patience_in_memory_gives_up():
    @gluon.jit
    def kernel(flag, tries):
        while (gl.load(flag, volatile=True) == 0) & (gl.load(tries) < 50):
            gl.store(tries, gl.load(tries) + 1)

    kernel[(1,)](np.zeros(1, np.int32), tries := np.zeros(1, np.int32), num_warps=1)
    assert tries[0] == 50


def test_waiting_for_a_long_chain_of_ctas_does_not_use_up_the_limit():
    flags, values = np.zeros((2, 25), np.int32)
    flags[-1] = 1
    with simulator.configure(loop_limit=4):
        relay[(24,)](flags, values)
    assert values[0] == 24


@gluon.jit
def count(out, until):
    iterations = 0
    while iterations != until:
        iterations += 2
    gl.store(out, iterations)


def test_an_endless_loop_stops_at_the_limit():
    with reported("deadlock", "while iterations", "100,000", "loop_limit"):
        count[(1,)](np.zeros(1, np.int32), 3)


def test_the_limit_can_be_moved():
    with simulator.configure(loop_limit=50):
        count[(2,)](out := np.zeros(1, np.int32), 100)
        with reported("deadlock", "while iterations", "50 iterations"):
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


def test_a_copy_that_is_dropped_may_be_stale_but_not_one_that_is_used():
    @gluon.jit
    def kernel(counter, out, iterations, spreads: gl.constexpr):
        for _ in range(iterations):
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
