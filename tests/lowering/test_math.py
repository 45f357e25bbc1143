"""The error bounds of docs/math.md, against NumPy in extended precision."""

import re
from pathlib import Path

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from tests.lowering.support import each

TABLE = re.findall(r"(?m)^\| `(.*)` \| (\d.*) \| (\d) \|$", (Path(__file__).parents[2] / "docs/math.md").read_text())


def erf(x):
    """A series of positive terms."""
    term = total = x = np.clip(x, -7, 7)
    for n in range(1, 200):
        term = term * 2 * x * x / (2 * n + 1)
        total = total + term
    return total * np.exp(-x * x) / np.sqrt(np.arctan(x.dtype.type(1)))


REFERENCES = vars(np) | {"erf": erf, "div_rn": np.divide, "sqrt_rn": np.sqrt, "rsqrt": lambda x: 1 / np.sqrt(x)}


def ordinals(x):
    bits = x.view(f"i{x.itemsize}").astype(object)
    return np.where(bits < 0, -(1 << 8 * x.itemsize - 1) - bits, bits)


def test_the_table_has_every_function():
    unlisted = set(gl.math.__all__) - {expression.partition("(")[0] for expression, *_ in TABLE}
    assert unlisted == {"abs", "fdiv", "fma", "umulhi"}  # exact, or another spelling


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="the reference needs a long double")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("expression", "single", "double"), TABLE, ids=[row[0] for row in TABLE])
@np.errstate(all="ignore")
def test_error_bound(device, expression, single, double, dtype):
    random, count = np.random.default_rng(0), 1 << 16 if device.is_gpu else 1 << 12
    exponents = np.where(
        random.random((2, count)) < 0.8, random.integers(-4, 8, count), random.integers(-60, 60, count)
    )
    x, y = (random.uniform(-1, 1, (2, count)) * 2.0**exponents).astype(dtype)
    x[:6] = 0.0, -0.0, 1.0, np.inf, -np.inf, np.nan
    got = each(device, function_of(expression), [x, y], dtype)
    exact = REFERENCES | {"x": x.astype(np.longdouble), "y": y.astype(np.longdouble)}
    if expression in ("x + y", "x * y", "x / y", "div_rn(x, y)", "sqrt(x)", "sqrt_rn(x)"):
        exact |= {"x": x, "y": y}  # IEEE rounds these once, and a long double would round twice
    want = eval(expression.replace("x % y", "fmod(x, y)"), exact).astype(dtype)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
    bound = np.broadcast_to(eval(single if dtype == np.float32 else double, {"x": np.nan_to_num(x)}), count)
    flushed = (
        (got == 0) & (abs(want) < np.finfo(np.float32).tiny) & expression.startswith("exp") & (dtype == np.float32)
    )
    errors = np.where(np.isnan(want) | flushed, 0, abs(ordinals(got) - ordinals(want)))
    worst = np.argmax(errors - bound)
    assert errors[worst] <= bound[worst], f"x = {x[worst]!r}, y = {y[worst]!r}"


def function_of(expression):
    name, binary = expression.partition("(")[0], "y" in expression
    operator = {"x + y": gl.add, "x * y": gl.mul, "x / y": gl.tensor.__truediv__, "x % y": gl.tensor.__mod__}
    function = operator.get(expression) or getattr(gl, name)

    @gluon.jit
    def apply(x, y):
        return function(x, y) if binary else function(x)

    return apply


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32, np.int64])
def test_a_long_shift_leaves_nothing(device, dtype):
    @gluon.jit
    def left(x, count):
        return x << count

    @gluon.jit
    def right(x, count):
        return (x >> count) + (x >> 100)

    x, count = (np.ravel(grid).astype(dtype) for grid in np.meshgrid([1, 77, -1, -128], np.arange(-3, 70)))
    np.testing.assert_array_equal(each(device, left, [x, count], dtype), x << count)
    np.testing.assert_array_equal(each(device, right, [x, count], dtype), (x >> count) + (x >> 100))


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_the_lowest_integer_is_its_own_negation_and_magnitude(device, dtype):
    """ptxas 13.0 forgets to wrap these before they are widened, unless they are spelt otherwise."""

    @gluon.jit
    def widened(x):
        return (-x).to(gl.int16).to(gl.int32) + 4 * gl.abs(x).to(gl.int32)

    x = np.array([np.iinfo(dtype).min, -1, 0, 7], dtype)
    np.testing.assert_array_equal(each(device, widened, [x], np.int32), [5 * int(x[0]), 5, 0, 21])


@pytest.mark.parametrize("dtype", [np.int16, np.int32])
def test_extrema_of_negations_and_magnitudes(device, dtype):
    """ptxas 13.0 gets these wrong, unless they are spelt otherwise."""

    @gluon.jit
    def extrema(x, y, z):
        return gl.maximum(gl.maximum(gl.abs(x), gl.abs(y)), gl.abs(z)) + gl.minimum(gl.minimum(-x, -y), -z) // 2

    x = np.random.default_rng(0).integers(-999, 999, (3, 1024), dtype)
    np.testing.assert_array_equal(each(device, extrema, list(x), dtype), abs(x).max(0) + np.trunc((-x).min(0) / 2))
