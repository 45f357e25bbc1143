"""Narrow elements stay in their words. The simulator and the assembly itself both give NumPy's values."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.selftest import edge_values
from gluonlite.selftest.reference import truncated
from tests.amd.machine_code import execute
from tests.amd.support import count
from tests.amd.test_microscaling import at

SQUARES = gl.BlockedLayout([4, 4], [16, 4], [1, 1], [1, 0])


@gluon.jit
def apply(x, y, out, FUNCTION: gl.constexpr):
    offsets, rows = at((64, 16), SQUARES), gl.arange(0, 64, gl.SliceLayout(1, SQUARES))[:, None]
    result = FUNCTION(gl.load(x + offsets), gl.load(y + offsets), rows)
    gl.store(out + at(result.shape, result.type.layout), result)


def check(device, function, dtype, reference, most_instructions):
    x, y = (edge_values(dtype, 1024, seed).reshape(64, 16) for seed in (0, 1))
    with np.errstate(all="ignore"):
        expected = reference(x, y, np.arange(64)[:, None]).ravel()
    simulated, executed = device.put(np.zeros_like(expected)), np.zeros_like(expected)
    kernel = apply[(1,)](device.put(x), device.put(y), simulated, function, num_warps=1)
    execute(kernel.asm["amdgcn"], [x.ravel(), y.ravel(), executed])
    np.testing.assert_array_equal(device.get(simulated), expected)
    np.testing.assert_array_equal(executed, expected)
    addressing = 24
    assert count(kernel, "v_") <= most_instructions + addressing


@gluon.jit
def nibbles(x, y, rows):
    return (x >> 4 | y << 5) ^ (x & 0x5A)


@gluon.jit
def by_row(x, y, rows):
    return gl.where(rows % 4 == 1, x, y)


@gluon.jit
def by_element(x, y, rows):
    return gl.where(x > y, x + 1, y >> 3)


@gluon.jit
def transposed(x, y, rows):
    return x.permute(1, 0)


def test_bit_operations_act_on_words(device):
    check(device, nibbles, "uint8", nibbles.fn, 4 * 7)


@pytest.mark.parametrize("dtype", ["int8", "uint16"])
def test_where_selects_words(device, dtype):
    check(device, by_row, dtype, lambda x, y, rows: np.where(rows % 4 == 1, x, y), 8)


def test_what_differs_within_a_word_goes_byte_by_byte(device):
    check(device, by_element, "int8", lambda x, y, rows: np.where(x > y, x + 1, y >> 3), 16 * 12)


def test_sixteen_bytes_are_transposed_by_eight_instructions(device):
    check(device, transposed, "uint8", lambda x, y, rows: x.T, 8)


@pytest.mark.parametrize(("old", "new"), [("float32", "int32"), ("float32", "uint32"), ("float32", "int8")])
def test_a_cast_to_an_integer_is_one_instruction_that_saturates(device, old, new):
    @gluon.jit
    def cast(x, y, rows):
        return x.to(getattr(gl, new))

    check(device, cast, old, lambda x, y, rows: truncated(x, np.dtype(new).type).astype(new), 16 + 12)
