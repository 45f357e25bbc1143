"""Casts, against a search of every value that the narrower type has."""

import numpy as np
import pytest

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.core.arrays import numpy_type
from tests.lowering.support import each, with_oldest

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
FP8 = [gl.float8e4nv, gl.float8e5, gl.float8e4b8, gl.float8e5b16, gl.float8e4b15]
WIDE = [gl.float16, gl.bfloat16, gl.float32, gl.float64]


def every_value(element):
    """By bit pattern, as float64."""
    bits = np.arange(1 << element.primitive_bitwidth).astype(f"u{element.itemsize}")
    if element.is_fp8e4b15():
        exponent, mantissa = bits >> 3 & 15, bits & 7
        return (
            np.where(bits < 128, 1.0, -1.0) * np.where(exponent, 8 + mantissa, 2 * mantissa) * 2.0 ** (exponent - 18.0)
        )
    return bits.view(numpy_type(element)).astype(np.float64)


def magnitudes(element):
    values = every_value(element)[: 1 << element.primitive_bitwidth - 1]
    return values[np.isfinite(values)][: -1 if element.is_fp8e4b15() else None]


def rounded(x, element, rounding):
    """To the magnitudes, which saturates."""
    steps = magnitudes(element)
    below = np.minimum(np.searchsorted(steps, abs(x), "right") - 1, len(steps) - 1)
    above = np.minimum(below + 1, len(steps) - 1)
    middle = (steps[below] + steps[above]) / 2
    up = (rounding == "rtne") & ((abs(x) > middle) | ((abs(x) == middle) & (below % 2 == 1)))
    result = np.copysign(steps[np.where(up, above, below)], x)
    result = result + 0.0 if element in (gl.float8e4b8, gl.float8e5b16) else result
    result = result if element.is_fp8() else np.where(np.isinf(x), x, result)
    return np.where(np.isnan(x), steps[-1] if element.is_fp8e4b15() else np.nan, result)


def hard_cases(element, source):
    """Each value of `element`, each tie, and their neighbours in `source`."""
    steps, dtype = magnitudes(element), numpy_type(source)
    steps = steps if element.is_fp8() else np.concatenate([steps[:40], steps[40::199], steps[-3:]])
    points = np.concatenate([steps, (steps[1:] + steps[:-1]) / 2, steps[-1] * np.array([1.02, 1.1, 2, 1e9]), [np.inf]])
    points = points.astype(dtype)
    points = np.concatenate([points, np.nextafter(points, dtype.type(0)), np.nextafter(points, dtype.type(np.inf))])
    return np.concatenate([points, -points, np.array([np.nan], dtype)])


def assert_same(got, want):
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("new", WIDE + FP8[:1], ids=str)
@pytest.mark.parametrize("old", FP8, ids=str)
def test_from_fp8(device, old, new):
    @gluon.jit
    def cast(bits):
        return bits.to(old, bitcast=True).to(new)

    want = every_value(old) if new in WIDE else rounded(every_value(old), new, "rtne")
    for target in with_oldest(device):
        got = each(device, cast, [np.arange(256, dtype=np.uint8)], numpy_type(new), target=target)
        assert_same(got.astype(np.float64), want)


NARROWING = [(old, new, mode) for old in WIDE for new in FP8 for mode in ("rtne", "rtz")]
NARROWING += [(old, new, "rtz") for old in WIDE for new in WIDE[:2] if old != new]


@pytest.mark.parametrize(("old", "new", "rounding"), NARROWING, ids=str)
def test_narrowing(device, old, new, rounding):
    unsigned = gl.uint8 if new.is_fp8() else gl.uint16

    @gluon.jit
    def cast(x):
        return x.to(new, rounding).to(unsigned, bitcast=True)

    x = hard_cases(new, old)
    for target in with_oldest(device) if new in FP8[:2] and rounding == "rtne" else [device.target]:
        got = every_value(new)[each(device, cast, [x], unsigned.array_name, target=target)]
        assert_same(got, rounded(x.astype(np.float64), new, rounding))


def test_float64_to_float32_toward_zero(device):
    @gluon.jit
    def cast(x):
        return x.to(gl.float32, "rtz")

    x = np.array([1 + 2**-23 - 2**-50, -2 + 2**-40, 1e300, -np.inf, 1.9 * 2**-149, -1e-60, np.nan])
    want = [1, -2 + 2**-23, np.finfo(np.float32).max, -np.inf, 2**-149, -0.0, np.nan]
    assert_same(each(device, cast, [x], np.float32), np.array(want, np.float32))


@pytest.mark.parametrize("new", [gl.int8, gl.uint16, gl.int32, gl.uint32, gl.int64, gl.uint64], ids=str)
@pytest.mark.parametrize("old", WIDE, ids=str)
def test_floats_out_of_an_integers_range(device, old, new):
    @gluon.jit
    def cast(x):
        return x.to(new) ^ gl.full_like(x, float("inf")).to(new)

    x = np.array([0.9, -0.9, -1.5, 300.7, -70000, 3e9, -3e9, 1e19, -1e19, 1e30, np.inf, -np.inf], numpy_type(old))
    limits = np.iinfo(new.array_name if new.itemsize >= 4 else np.int32)
    whole = [max(limits.min, min(limits.max, int(np.clip(float(value), -1e30, 1e30)))) for value in x]
    want = np.array([value ^ limits.max for value in [*whole, 0]], limits.dtype).astype(new.array_name)
    np.testing.assert_array_equal(each(device, cast, [np.append(x, x.dtype.type(np.nan))], new.array_name), want)
