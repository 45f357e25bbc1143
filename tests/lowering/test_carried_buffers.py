"""An allocation in a loop has the same bytes each time, so using an older buffer after a newer one is refused."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from tests.lowering.support import line
from tests.support import reported

PLAIN = gl.SwizzledSharedLayout(1, 1, 1, [0])


@gluon.jit
def filled(value, LAYOUT: gl.constexpr):
    return gl.allocate_shared_memory(gl.int32, [256], PLAIN, gl.full([256], value, gl.int32, LAYOUT))


@gluon.jit
def both_at_once(out, n, LAYOUT: gl.constexpr):
    previous = filled(0, LAYOUT)
    for i in range(1, n):
        current = filled(i, LAYOUT)
        gl.store(out + i, gl.sum(current.load(LAYOUT) - previous.load(LAYOUT)))  # too late
        previous = current


@gluon.jit
def two_behind(out, n, LAYOUT: gl.constexpr):
    older, newer, i = filled(0, LAYOUT), filled(1, LAYOUT), 0
    while i < n:
        older, newer, i = newer, filled(i, LAYOUT), i + 1
    gl.store(out, gl.sum(older.slice(0, 256).load(LAYOUT)))  # too late


@pytest.mark.parametrize("kernel", [both_at_once, two_behind])
def test_an_older_buffer_is_refused(device, kernel):
    with reported(gluon.CompilationError, "# too late", "an earlier iteration", ".index(i % 2)"):
        kernel[(1,)](device.put(np.zeros(4, np.int32)), 4, line(device, 1))


@gluon.jit
def one_at_a_time(out, n, LAYOUT: gl.constexpr):
    buffer = filled(7, LAYOUT)
    for i in range(n):
        gl.store(out + i, gl.max(buffer.load(LAYOUT)))
        if i % 2 == 0:
            buffer = filled(i, LAYOUT)
    gl.store(out + n, gl.max(buffer.load(LAYOUT)))


def test_a_carried_buffer_may_be_used_until_the_next_is_allocated(device):
    out = device.put(np.zeros(6, np.int32))
    one_at_a_time[(1,)](out, 5, line(device, 1))
    assert device.get(out).tolist() == [7, 0, 0, 2, 2, 4]
