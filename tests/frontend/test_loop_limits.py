"""Loops whose bounds lie at the limits of their type visit what Python's `range` does."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl

LOWEST, LARGEST = -(2**31), 2**31 - 1


@gluon.jit(do_not_specialize=["start", "end", "step"])
def visit(out, start, end, step, STEP: gl.constexpr):
    count = 0
    for i in range(start, end, step if STEP is None else STEP):
        gl.store(out + count, i)
        count += 1
    if count > 0:
        gl.store(out + count, i)


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize(
    "bounds",
    [
        (LOWEST + 4, LOWEST, -3),
        (LOWEST, 5, -3),
        (LARGEST, LOWEST, -(2**30)),
        (LARGEST, LOWEST, LOWEST),
        (LOWEST, LARGEST, 2**30),
        (LARGEST - 3, LARGEST, 2),
    ],
)
def test_a_loop_at_the_limits_of_int32(device, bounds, is_constant):
    out, values = device.put(np.full(8, 77, np.int32)), list(range(*bounds))
    visit[(1,)](out, *bounds, bounds[2] if is_constant else None, num_warps=1)
    assert device.get(out).tolist() == (values + values[-1:] + [77] * 8)[:8]
