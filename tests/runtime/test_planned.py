"""A planned function does on every call what it would do if it ran each time."""

import dataclasses
import functools
import gc
import weakref
from typing import NamedTuple

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.nvidia.hopper import TensorDescriptor
from tests.runtime.support import add
from tests.runtime.test_descriptors import PLAIN, copy_corner

SHIFT = 0


def aligned(values, dtype=np.float32, offset_bytes=0):
    """Gives a host array at a known address modulo 128."""
    values = np.asarray(values, dtype)
    memory = np.empty(values.nbytes + 256, np.uint8)
    start = -memory.ctypes.data % 128 + offset_bytes
    array = memory[start : start + values.nbytes].view(dtype).reshape(values.shape)
    array[...] = values
    return array


@pytest.fixture
def put(device):
    return lambda *arguments: device.put(aligned(*arguments)) if device.is_gpu else aligned(*arguments)


def counted(fn, **settings):
    """Gives the planned function, and a list that grows whenever its body runs."""
    runs = []

    @functools.wraps(fn)
    def body(*args, **kwargs):
        runs.append(None)
        return fn(*args, **kwargs)

    return gluon.planned(**settings)(body), runs


def sum_of_three(x, rest, out=None):
    partial = gluon.empty(x.shape, like=x)
    out = gluon.empty(x.shape, like=x) if out is None else out
    add[(1,)](x, rest[0], partial, x.shape[0])
    add[(1,)](partial, rest[1], out, x.shape[0])
    return out


def test_later_calls_repeat_the_launches_on_their_own_arrays(device, put):
    planned, runs = counted(sum_of_three, outputs=["out"])
    same = put([1, 2])
    results = [planned(same, (same, same))]
    with gluon.record_launches() as launched:
        results += [planned(put([n, n]), (put([10, 20]), put([100, 200]))) for n in (1, 2)]
    assert [device.get(result).tolist() for result in results] == [[3, 6], [111, 221], [112, 222]]
    assert (len(runs), len(launched), type(results[-1])) == (1, 4, type(same))
    for _ in range(2):
        assert planned(same, (same, same), out=(out := put([0, 0]))) is out
        assert device.get(out).tolist() == [3, 6]
    assert len(runs) == 2


def test_each_kind_of_call_has_its_own_plan():
    planned, runs = counted(lambda *args, **kwargs: repr((args[1:], kwargs)))
    x = aligned(np.zeros((2, 2)))
    arrays = [x, x.T, x[:1], x.view(np.int32), aligned(x, np.float32, 16), np.broadcast_to(x, (2, 2))]
    calls = [((array,), {}) for array in arrays]
    calls += [((x, value), {}) for value in (1, True, 1.0, 0.0, -0.0, None, (1,), [1], {"a": 1}, {"a": 1.0}, gl.int8)]
    calls += [((x,), {"a": 1}), ((x,), {"b": 1}), ((x, 1, "a"), {})]
    for args, kwargs in calls * 2:
        assert planned(*args, **kwargs) == repr((args[1:], kwargs))
    assert len(runs) == len(calls)
    planned.forget()
    planned(x)
    assert len(runs) == len(calls) + 1


def test_views_and_descriptors_move_with_their_arrays(device, put):
    class Result(NamedTuple):
        out: object
        rows: int

    def copy_lower_half(x):
        out = gluon.empty((8, 8), like=x)
        half = dataclasses.replace(x, address=x.address + 256, shape=(8, 8))
        copy_corner[(1,)](*(TensorDescriptor.from_tensor(end, [8, 8], PLAIN) for end in (half, out)), target="sm_90a")
        return Result(out, 8)

    planned, runs = counted(copy_lower_half)
    sources = [np.arange(128).reshape(16, 8) * sign for sign in (1, -1)]
    for source, result in [(source, planned(put(source))) for source in sources]:
        np.testing.assert_array_equal(device.get(result.out), source[8:])
    assert (len(runs), result.rows) == (1, 8)


def test_an_output_that_overlaps_an_argument_always_runs_the_function():
    planned, runs = counted(lambda x, out: abs(x.address - out.address) < 128, outputs=["out"])
    memory = aligned(np.zeros(96))
    places = [(32, 32), (32, 0), (32, 64), (0, 0), (0, 64)]
    assert [planned(memory[x : x + 32], memory[out : out + 32]) for x, out in places] == [x == out for x, out in places]
    assert len(runs) == 3


def test_a_change_to_what_a_kernel_reads_is_seen(device, put, monkeypatch):
    @gluon.jit
    def shifted(out):
        gl.store(out, SHIFT + 1)

    planned, out = gluon.planned(lambda out: shifted[(1,)](out) and None), put([0])
    for shift in (0, 0, 5):
        monkeypatch.setitem(globals(), "SHIFT", shift)
        planned(out)
        assert device.get(out)[0] == shift + 1


def test_one_planned_function_may_call_another(device, put):
    inner = gluon.planned(sum_of_three)
    outer, runs = counted(lambda x: inner(inner(x, (x, x)), rest=(x, x)))
    assert [device.get(outer(put([value])))[0] for value in (1, 2)] == [5, 10]
    assert len(runs) == 1


def test_a_plan_keeps_outside_arrays_alive_and_none_of_the_calls(device, put):
    def plus_table(x):
        add[(1,)](x, put([5]), out := gluon.empty(1, like=x), 1)
        return out

    planned = gluon.planned(plus_table)
    references = [weakref.ref(x := put([1])), weakref.ref(planned(x))]
    del x
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert device.get(planned(put([2])))[0] == 7


def test_the_trials_of_a_timing_are_not_repeated(put):
    trials = [lambda x: gluon.testing.do_bench(lambda: add[(1,)](x, x, x, 1), warmup=0, rep=0)]

    def tuned_once(x):
        if trials:
            trials.pop()(x)
        add[(1,)](x, x, x, 1)

    (planned, runs), x = counted(tuned_once), put([0])
    planned(x), planned(x)
    with gluon.record_launches() as launched:
        planned(x)
    assert (len(runs), len(launched)) == (2, 1)


def test_mistakes_are_named():
    x, planned = aligned(np.zeros((8, 8))), gluon.planned(outputs=["out"])(lambda out: out)
    with pytest.raises(gluon.LaunchError, match="`out`: it is read-only"):
        planned(np.broadcast_to(x, x.shape))
    with pytest.raises(gluon.LaunchError, match="cannot take a descriptor"):
        planned(TensorDescriptor.from_tensor(x, [8, 8], PLAIN))
    with pytest.raises(gluon.LaunchError, match="no parameter 'result'"):
        gluon.planned(outputs=["result"])(sum_of_three)
    for returns_another in (lambda view: x, lambda view: dataclasses.replace(view, shape=(4, 8))):
        with pytest.raises(gluon.LaunchError, match="not one of its call's"):
            gluon.planned(returns_another)(x)


def test_torch_tensors(device):
    torch = pytest.importorskip("torch")
    planned, where = gluon.planned(outputs=["out"])(sum_of_three), "cuda" if device.is_gpu else "cpu"
    x, out = torch.tensor([1.0], device=where), torch.zeros(1, device=where)
    negated = torch._neg_view(torch.tensor([10.0], device=where))
    for turn in range(1, 4):
        assert planned(x, (x, x)).tolist() == [3]
        assert planned(x, (negated, x)).tolist() == [-8]
        assert planned(x, (x, x), out) is out
        assert out._version == turn
    with pytest.raises(gluon.LaunchError, match="`out`: the tensor is lazily negated"):
        planned(x, (x, x), negated)
