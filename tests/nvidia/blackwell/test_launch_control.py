"""Cluster launch control."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite import simulator
from gluonlite.language.nvidia.blackwell import clc, mbarrier
from tests.support import reported


@gluon.jit
def allocate_answer(WORDS: gl.constexpr = 2):
    everywhere: gl.constexpr = [[0]] * (gl.num_ctas().bit_length() - 1)
    return gl.allocate_shared_memory(gl.int64, [WORDS], gl.SwizzledSharedLayout(1, 1, 1, [0], everywhere))


@gluon.jit
def number_of(x, y, z):
    return x + gl.num_programs(0) * (y + gl.num_programs(1) * z)


@gluon.jit
def steal(visits, workers, MISTAKE: gl.constexpr = None):
    answer, barrier = allocate_answer(4 if MISTAKE == "too large" else 2), mbarrier.allocate_mbarrier()
    mbarrier.init(barrier, 1)
    own = number_of(gl.program_id(0), gl.program_id(1), gl.program_id(2))
    tile, phase, has_tile = own, 0, True
    while has_tile:
        clc.try_cancel(answer, barrier)
        mbarrier.expect(barrier, 16)
        gl.atomic_add(visits + tile, 1)
        gl.store(workers + tile, own)
        if MISTAKE != "no wait":
            mbarrier.wait(barrier, phase)
        result = clc.load_result(answer)
        tile, has_tile = number_of(*(result.program_id(dim) for dim in range(3))), result.is_canceled()
        phase ^= 1
        if MISTAKE == "leaves":
            mbarrier.expect(barrier, 16)
            clc.try_cancel(answer, barrier)  # unheard
            has_tile = False
    if MISTAKE == "asks again":
        clc.try_cancel(answer, barrier)  # once too often


@pytest.mark.parametrize(("grid", "num_ctas"), [((1,), 1), ((3, 2, 2), 1), ((5, 2), 2), ((3,), 4)])
def test_each_program_is_run_or_taken_over_once(device, grid, num_ctas):
    grid = (grid[0] * (5000 if device.is_gpu else 1), *grid[1:])  # A card starts thousands at once.
    visits, workers = (device.put(np.zeros(np.prod(grid), np.int32)) for _ in range(2))
    assert steal[grid](visits, workers, num_ctas=num_ctas).n_spills == 0
    np.testing.assert_array_equal(device.get(visits), 1)


def test_the_simulator_grants_half_of_the_waiting_programs():
    visits, workers = np.zeros((2, 9), np.int32)
    steal[(9,)](visits, workers, target="sm_120a")
    assert workers.tolist() == [0, 0, 0, 0, 0, 5, 5, 5, 8]
    with simulator.configure(seed=1, blocks=range(2, 9)):
        steal[(9,)](visits, workers)
    assert visits.tolist() == [1, 1] + [2] * 7


@gluon.jit
def ask(answer, full, empty):
    phase, has_tile = 0, True
    while has_tile:
        mbarrier.wait(empty, phase ^ 1)
        mbarrier.expect(full, 16)
        clc.try_cancel(answer, full)
        mbarrier.wait(full, phase)
        has_tile, phase = clc.load_result(answer).is_canceled(), phase ^ 1


@gluon.jit
def work(answer, full, empty, visits):
    tile, phase, has_tile = gl.program_id(0), 0, True
    while has_tile:
        gl.atomic_add(visits + tile, 1)
        mbarrier.wait(full, phase)
        result = clc.load_result(answer)
        mbarrier.arrive(empty)
        tile, has_tile, phase = result.program_id(0), result.is_canceled(), phase ^ 1


@gluon.jit
def specialised(visits):
    answer, full, empty = allocate_answer(), mbarrier.allocate_mbarrier(), mbarrier.allocate_mbarrier()
    mbarrier.init(full, 1)
    mbarrier.init(empty, 1)
    gl.warp_specialize([(work, (answer, full, empty, visits)), (ask, (answer, full, empty))], [1])


@pytest.mark.parametrize("num_ctas", [1, 2])
def test_one_partition_asks_for_another(device, num_ctas):
    visits = device.put(np.zeros(7, np.int32))
    assert specialised[(7,)](visits, num_ctas=num_ctas).n_spills == 0
    np.testing.assert_array_equal(device.get(visits), 1)


@pytest.mark.parametrize(
    ("mistake", "kind", "line", "words"),
    [
        ("no wait", "race", "load_result", "answer of try_cancel"),
        ("asks again", "barrier-misuse", "once too often", "seen a request refused"),
        ("leaves", "race", "unheard", "may exit before this request is answered"),
        ("too large", gluon.CompilationError, "try_cancel", "two neighbouring int64s"),
    ],
)
def test_mistakes_are_reported(mistake, kind, line, words):
    with reported(kind, line, words):
        steal[(2,)](*np.zeros((2, 2), np.int32), mistake)


def test_other_bytes_are_no_answer():
    @gluon.jit
    def kernel(out):
        answer = allocate_answer()
        answer.store(gl.zeros([2], gl.int64))
        gl.store(out, clc.load_result(answer).program_id(0))

    with reported("uninitialized", "load_result", "not an answer"):
        kernel[(1,)](np.zeros(1, np.int32))
    with reported(gluon.UnsupportedError, "load_result", "sm_90a"):
        kernel[(1,)](np.zeros(1, np.int32), target="sm_90a")
