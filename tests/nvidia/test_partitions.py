import os
import re
import subprocess
import sys

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.hopper import mbarrier, named_barrier

PLAIN = gl.SwizzledSharedLayout(1, 1, 1, [0])


@gluon.jit
def indices():
    return gl.arange(0, 256, gl.BlockedLayout([1], [32], [gl.num_warps()], [0]))


@gluon.jit
def add_sum(out, value):
    """The sum needs the partition's own barrier and scratch."""
    gl.store(out, gl.load(out) + gl.sum(indices() * value, 0))
    return indices() + value


@gluon.jit
def add_sum_only(out, value):
    add_sum(out, value)


@gluon.jit
def four_roles(out, source, rounds, registers: gl.constexpr):
    for turn in range(rounds):
        loaded = gl.load(source + turn)
        result = gl.warp_specialize(
            [(add_sum, (out, 1)), *[(add_sum_only, (out + i, loaded + i * turn)) for i in (1, 2, 3)]],
            [1, 4, 2],
            registers,
        )
        gl.store(out + 4 + indices(), result + turn)
    if rounds == 2:
        gl.warp_specialize([(add_sum_only, (out, 10)), (add_sum_only, (out + 1, 100))], [8], registers and [80])


@pytest.mark.parametrize("registers", [None, (24, 120, 64)], ids=str)
@pytest.mark.parametrize("rounds", [0, 2, 3])
def test_workers_in_loops_and_branches(device, rounds, registers):
    source, out = np.array([5, 7, 11], np.int32), device.put(np.zeros(260, np.int32))
    four_roles[(1,)](out, device.put(source), rounds, registers)
    factors = np.array([rounds, *(sum(source[turn] + i * turn for turn in range(rounds)) for i in (1, 2, 3))])
    factors[:2] += [10, 100] if rounds == 2 else 0
    np.testing.assert_array_equal(device.get(out)[:4], factors * sum(range(256)))
    np.testing.assert_array_equal(device.get(out)[4:], np.arange(256) + rounds if rounds else 0)


@gluon.jit
def budgeted(out, warps: gl.constexpr, registers: gl.constexpr):
    gl.warp_specialize([(add_sum_only, (out + i, 1)) for i in range(len(warps) + 1)], warps, registers)


def test_register_requests_reach_the_assembler():
    compiled = budgeted.warmup(gl.int32, (4, 1), (230, 40), grid=(1,))
    assert {"232", "40"} <= set(re.findall(r"setmaxnreg\S+ (\d+)", compiled.asm["ptx"]))
    assert compiled.n_regs == 168


@pytest.mark.parametrize(
    ("warps", "registers", "options", "message"),
    [
        ((4, 4), (256, 256), {}, r"256 \+ 256 \+ 24 = 536 .* 3 × 168 = 504"),
        ((4, 4), (232, 232), {"maxnreg": 128}, "3 × 128 = 384"),
        ((16, 16), None, {}, "cannot have 36 warps"),
        ((3,), (40,), {}, "powers of two"),
        ((4, 4), (40,), {}, "one positive number for each worker"),
    ],
)
def test_partitions_that_do_not_fit_are_refused(warps, registers, options, message):
    with pytest.raises(gluon.CompilationError, match=rf"(?s)test_partitions.py:\d+.*{message}"):
        budgeted.warmup(gl.int32, warps, registers, grid=(1,), **options)


@gluon.jit
def send(buffer, full, empty, rounds):
    for turn in range(rounds):
        mbarrier.wait(empty, turn ^ 1)
        buffer.store(indices() + turn)
        mbarrier.arrive(full)


@gluon.jit
def receive(buffer, full, empty, rounds, out):
    total = indices() * 0
    for turn in range(rounds):
        mbarrier.wait(full, turn)
        total += buffer.load(total.type.layout)
        mbarrier.arrive(empty)
    gl.store(out + indices(), total)


@gluon.jit
def handoff(out, rounds):
    buffer = gl.allocate_shared_memory(gl.int32, [256], PLAIN)
    barriers = mbarrier.allocate_mbarrier(2)
    for index in gl.static_range(2):
        mbarrier.init(barriers.index(index), 1)
    shared = (buffer, barriers.index(0), barriers.index(1), rounds)
    gl.warp_specialize([(receive, (*shared, out)), (send, shared)], [2], [40])


@pytest.mark.parametrize("debug", [False, True])
def test_partitions_of_different_sizes_hand_data_over(device, debug):
    out = device.put(np.zeros(256, np.int32))
    assert handoff[(1,)](out, 5, num_warps=8, debug=debug).n_regs == 168
    np.testing.assert_array_equal(device.get(out), 5 * np.arange(256) + 10)


HANGS = """
import numpy as np
import gluonlite as gluon
from gluonlite.language.nvidia.hopper import mbarrier

@gluon.jit
def hangs(out):
    barrier = mbarrier.allocate_mbarrier()
    mbarrier.init(barrier, 1)
    mbarrier.wait(barrier, 0)

out = gluon.to_device(np.zeros(1))
hangs[(1,)](out, num_warps=1, debug=True)
gluon.to_host(out)
"""


def test_under_debug_a_wait_that_never_ends_stops_at_its_line(device, tmp_path, pytestconfig):
    """In a process of its own, since a trap ends a GPU's context."""
    (tmp_path / "hangs.py").write_text(HANGS)
    environment = os.environ | {"PYTHONPATH": str(pytestconfig.rootpath)}
    run = subprocess.run([sys.executable, "hangs.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 1
    assert "hangs.py:10" in run.stderr
    assert ("did not end within 5 seconds" if device.is_gpu else "deadlock") in run.stderr


@gluon.jit
def fill_then_signal(buffer):
    buffer.store(indices() * 3)
    named_barrier.arrive("filled", 6)


@gluon.jit
def wait_then_drain(buffer, out):
    named_barrier.sync("filled", 6)
    gl.store(out + indices(), buffer.load(indices().type.layout))


@gluon.jit
def by_named_barrier(out):
    buffer = gl.allocate_shared_memory(gl.int32, [256], PLAIN)
    gl.warp_specialize([(wait_then_drain, (buffer, out)), (fill_then_signal, (buffer,))], [2])


def test_a_named_barrier_orders_two_partitions(device):
    out = device.put(np.zeros(256, np.int32))
    by_named_barrier[(1,)](out)
    np.testing.assert_array_equal(device.get(out), 3 * np.arange(256))


@gluon.jit
def increment(pointer):
    hopper.gdc_launch_dependents()
    hopper.gdc_wait()
    gl.store(pointer + indices(), gl.load(pointer + indices()) + 1)


def test_dependent_launches_see_each_others_writes(device):
    array = device.put(np.zeros(256, np.int32))
    for _ in range(20):
        increment[(1,)](array, launch_pdl=True)
    np.testing.assert_array_equal(device.get(array), 20)


@gluon.jit
def reverse_after_meeting(out, WARPS: gl.constexpr):
    buffer = gl.allocate_shared_memory(gl.int32, [256], PLAIN, indices())
    named_barrier.sync("meeting", WARPS)
    gl.store(out + indices(), buffer.gather(255 - indices(), 0))


@gluon.jit
def come_to_meeting(WARPS: gl.constexpr):
    named_barrier.arrive("meeting", WARPS)


@gluon.jit
def meeting(out, GUESTS: gl.constexpr, WARPS: gl.constexpr):
    gl.warp_specialize([(reverse_after_meeting, (out, WARPS)), *[(come_to_meeting, (WARPS,))] * GUESTS], [4] * GUESTS)


def test_a_named_barrier_spares_one_of_ours_if_it_needs_every_warp(device):
    out = device.put(np.zeros(256, np.int32))
    assert "bar.sync 0" not in meeting[(1,)](out, 1, 8).asm["ptx"]
    np.testing.assert_array_equal(device.get(out), 255 - np.arange(256))
    assert "bar.sync 0" in meeting.warmup(out, 2, 8, grid=(1,)).asm["ptx"]
