"""Numbers that are known when compiling keep their values, and act as their run-time twins do."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from tests.language.support import check
from tests.support import reported

SIZE = 3_000_000_000


def test_the_argument_one_computes_as_any_other_integer(device):
    def results(out, n, pair):
        byte = gl.load(out).to(gl.int8) + 100
        divided = (n - 4) % 4, (n - 4) // 2, -n // 2, n / 3, n / 3 * 7, 1.0 / (n - 1), (pair[0] - 6) % 4
        through_calls = (abs(n) - 4) % 4, (min(n, 0) - 3) % 4, sum((n, -4)) // 2, (gluon.cdiv(n, 4) - 4) % 4
        wrapped = (n << 31) >> 31, n * 1103515245 * 12345 >> 16, byte * (n + 1), ~(n > 4), ~(n == 1), not n
        for index, value in enumerate(divided + through_calls + wrapped):
            gl.store(out + 1 + index, value)

    outs = [device.put(np.zeros(18)) for _ in range(2)]
    for out, unspecialized in zip(outs, ([], ["n", "pair"])):
        gluon.jit(results, do_not_specialize=unspecialized)[(1,)](out, 1, (1,))
    known, at_run_time = map(device.get, outs)
    np.testing.assert_allclose(known, at_run_time, rtol=3e-7)  # The GPU's quotient may be 2 units off.
    assert known[1] == -3 and known[4] == np.float32(1 / 3)


def test_the_argument_one_is_still_a_constexpr_and_a_constexpr_one_still_floors(device):
    @gluon.jit
    def kernel(out, n, wrapped):
        gl.static_assert(n == 1 and len([0] * (n + 1)) == 2 and (n == 1) is True)
        gl.store(out, (wrapped - 4) % 4)

    out = device.put(np.zeros(1, np.int32))
    kernel[(1,)](out, 1, gl.constexpr(1))
    assert device.get(out) == [1]


def test_a_literal_keeps_its_digits_beside_a_float64(device):
    @gluon.jit
    def tenth():
        return 0.1

    @gluon.jit
    def kernel(x):
        assigned = 0.1
        extrema = gl.maximum(x - 1, 0.1), gl.clamp(x + 1, 0.0, 0.1), min(x + 1, 0.1)
        products = gl.fma(x, 0.0, 0.1), (x + 0.9) * assigned, (x + 0.9) * tenth()
        return x == 0.1, x >= 0.1, gl.div_rn(x, 0.1), gl.cast(0.1, gl.float64), *extrema, *products

    check(device, kernel, [np.float64(0.1)], [np.True_, np.True_, np.float64(1), *[np.float64(0.1)] * 7])


def test_a_literal_outside_a_type_keeps_its_sign(device):
    @gluon.jit
    def kernel(x, unsigned):
        assigned, last = SIZE, gl.full([], 0, gl.int64)
        for i in range(x, SIZE, SIZE):
            last += i
        compared = x < SIZE, x >= assigned, unsigned > -1, x.to(gl.int64) < 2**63
        return *compared, gl.minimum(x, SIZE), max(x, assigned), gl.where(x < 0, -1, SIZE), last

    expected = [np.True_, np.False_, np.True_, np.True_, *np.int64([-5, SIZE, -1, SIZE - 10])]
    check(device, kernel, [np.int32(-5), np.uint32(5)], expected)


def test_or_and_and_pick_elements_of_tiles(device):
    x, y = np.arange(256, dtype=np.int32) % 3, np.arange(256, dtype=np.float32)
    kernel = gluon.jit(_picked)
    check(device, kernel, [x, y], [np.where(x, x, np.int32(5)), np.where(x, y, 0), (x > 0) & (y > 9)])


def _picked(x, y):
    return x or 5, x and y, x > 0 and 1 and y > 9


def test_a_block_pointer_keeps_64_bit_offsets(device):
    @gluon.jit
    def kernel(x, out, far):
        window = gl.make_block_ptr(x - far, [far + 128], [1], [far - 2**31], [128], [0])
        for _ in range(2):
            window = window.advance([2**30])
        gl.store(gl.make_block_ptr(out, [128], [1], [0], [128], [0]), gl.load(window, boundary_check=[0]))

    x, out = np.arange(128, dtype=np.int8), device.put(np.zeros(128, np.int8))
    kernel[(1,)](device.put(x), out, 2**33)
    np.testing.assert_array_equal(device.get(out), x)


def test_the_simulator_reports_an_index_that_does_not_fit_32_bits():
    @gluon.jit
    def kernel(out, stage):
        ring = gl.allocate_shared_memory(gl.int32, [2, 4], gl.SwizzledSharedLayout(1, 1, 1, [0]))
        ring.index(stage)._keep_alive()

    with reported("assertion", "ring.index(stage)", "must fit in 32 bits"):
        kernel[(1,)](np.zeros(1), 2**32 + 1)


@pytest.mark.parametrize("descending", [False, True])
def test_sort_puts_nans_above_every_number(device, descending):
    x = np.array([5, -np.nan, 3, np.inf, np.nan, 7, -np.inf, 1], np.float32)
    check(device, lambda x: gl.sort(x, descending=descending), [x], np.sort(x)[:: -1 if descending else 1])
