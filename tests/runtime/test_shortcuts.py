"""Once a kernel has been launched often in one way, every launch still does what it would have done at first."""

import itertools

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.nvidia.hopper import TensorDescriptor
from gluonlite.runtime import jit
from tests.runtime.test_descriptors import PLAIN, copy_corner

OFFSET = gl.constexpr(0)


@pytest.fixture(autouse=True)
def _soon(monkeypatch):
    monkeypatch.setattr(jit, "_OFTEN", 2)


def kernel_with_shortcut(*arguments, grid=(1,), **options):
    @gluon.jit
    def put(out, value, SCALE: gl.constexpr = 1):
        gl.store(out + gl.program_id(0) + gl.program_id(1), value * SCALE + OFFSET)

    compiled = [put[grid](*arguments, **options) for _ in range(2)][-1]
    put._plans.clear()
    assert put[grid](*arguments, **options) is compiled
    assert not put._plans, "the last launch should not have looked for a plan"
    return put


VALUES = [0, 1, 2, 16, 17, -16, -3, 2**31 - 16, 2**31, 2**40 + 1, True, 2.0, np.int32(32), gl.constexpr(16)]


@pytest.mark.parametrize("first", [1, 16, 17, 2.0], ids=str)
def test_every_number_gets_the_kernel_that_it_would_have(device, first):
    out = device.put(np.zeros(1, np.float64))
    put = kernel_with_shortcut(out, first)
    fresh = gluon.jit(put.fn)
    for value in VALUES:
        assert put[(1,)](out, value).asm["mlir"] == fresh.warmup(out, value).asm["mlir"]
        assert device.get(out)[0] == getattr(value, "value", value)


def test_constants_and_options_are_told_apart(device):
    out = device.put(np.zeros(1, np.float32))
    put = kernel_with_shortcut(out, 3, SCALE=1, num_warps=2)
    usual = put[(1,)](out, 3, 1, num_warps=2)
    others = [put[(1,)](out, 3, scale, num_warps=2) for scale in (True, 1.0, 2)]
    assert device.get(out)[0] == 6
    others += [put[(1,)](out, 3), put[(1,)](out, 3, num_warps=2, debug=True)]
    assert len({usual, *others}) == 6


def test_a_rebound_global_is_seen(device, monkeypatch):
    out = device.put(np.zeros(1, np.int32))
    put = kernel_with_shortcut(out, 3)
    monkeypatch.setitem(globals(), "OFFSET", gl.constexpr(10))
    put[(1,)](out, 3)
    assert device.get(out)[0] == 13


@pytest.mark.parametrize("first", [(1,), (1, 1), [1]], ids=str)
def test_every_kind_of_grid(device, first):
    put = kernel_with_shortcut(device.put(np.zeros(4, np.int32)), 5, grid=first)
    grids = [((3,), 3), ((2, 2), 3), ([2], 2), ((0,), 0), ((np.int8(2),), 2), (lambda given: (given["value"] - 1,), 4)]
    for grid, count in grids:
        out = device.put(np.zeros(4, np.int32))
        put.warmup(out, 5)
        put[grid](out, 5)
        assert np.count_nonzero(device.get(out)) == count
    for grid in [(-1,), (2**31,), (1, 65536), (1.0,)]:
        with pytest.raises(gluon.LaunchError, match="the grid"):
            put[grid](out, 5)


def test_mistakes_are_named_and_launches_recorded(device):
    out = device.put(np.zeros(1, np.int32))
    put = kernel_with_shortcut(out, 3)
    for arguments, message in [((out,), "`value`.*not given"), ((object(), 3), "`out`"), ((out, 3, 1, 1), "too many")]:
        with pytest.raises(gluon.LaunchError, match=message):
            put[(1,)](*arguments)
    with gluon.record_launches() as launched:
        assert [put[(1,)](out, 3)] == launched


def test_descriptors_are_told_apart(device):
    array, copy = np.arange(64, dtype=np.float32).reshape(8, 8), gluon.jit(copy_corner.fn)
    for columns, sign in [(4, 1), (4, 1), (4, -1), (8, 1), (4, 1)]:
        ends = device.put(sign * array), device.put(np.zeros_like(array))
        copy[(1,)](*(TensorDescriptor.from_tensor(end, [8, columns], PLAIN) for end in ends), target="sm_90a")
        np.testing.assert_array_equal(device.get(ends[1]), sign * array * (np.arange(8) < columns))
    assert [plan.launches for plan in copy._plans.values()] == [2, 1]


@pytest.mark.gpu
def test_every_tensor_gets_the_kernel_that_it_would_have():
    torch = pytest.importorskip("torch")
    put = kernel_with_shortcut(torch.zeros(2, device="cuda"), 7)
    fresh = gluon.jit(put.fn)
    for place, dtype, start in itertools.product(["cuda", "cpu"], [torch.float32, torch.int32], [0, 1, 4]):
        out = torch.zeros(5, device=place, dtype=dtype)[start:]
        assert put[(1,)](out, 7).asm["mlir"] == fresh.warmup(out, 7).asm["mlir"]
        assert out[0] == 7
