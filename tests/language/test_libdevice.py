"""Every form of every libdevice function, on a few values where it is well conditioned."""

import math
import operator
import re
from fractions import Fraction
from statistics import NormalDist

import numpy as np
import pytest

from gluonlite import language as gl
from gluonlite.language.extra import libdevice
from tests.language.support import assert_equal, check, run, sample
from tests.support import needs

NODES, WEIGHTS = np.polynomial.legendre.leggauss(200)


def integral(fn, end):
    return float(WEIGHTS @ fn((NODES + 1) * end / 2)) * end / 2


def bessel_j(n, x):
    return integral(lambda t: np.cos(n * t - x * np.sin(t)), math.pi) / math.pi


def bessel_y(n, x):
    tail = integral(lambda t: (np.exp(n * t) + (-1) ** n * np.exp(-n * t)) * np.exp(-x * np.sinh(t)), 8)
    return (integral(lambda t: np.sin(x * np.sin(t) - n * t), math.pi) - tail) / math.pi


def bessel_i(n, x):
    return integral(lambda t: np.exp(x * np.cos(t)) * np.cos(n * t), math.pi) / math.pi


def permuted_bytes(word, selector):
    return sum((word >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i for i in range(4))


def quantile(p):
    return NormalDist().inv_cdf(p)


REAL = {
    "abs": abs, "cospi": lambda x: math.cos(math.pi * x), "sinpi": lambda x: math.sin(math.pi * x),
    "cyl_bessel_i0": lambda x: bessel_i(0, x), "cyl_bessel_i1": lambda x: bessel_i(1, x),
    "j0": lambda x: bessel_j(0, x), "j1": lambda x: bessel_j(1, x), "jn": bessel_j,
    "y0": lambda x: bessel_y(0, x), "y1": lambda x: bessel_y(1, x), "yn": bessel_y,
    "erfcinv": lambda x: -quantile(x / 2) / 2**0.5, "erfinv": lambda x: quantile((x + 1) / 2) / 2**0.5,
    "erfcx": lambda x: math.exp(x * x) * math.erfc(x), "normcdf": NormalDist().cdf, "normcdfinv": quantile,
    "exp10": lambda x: 10**x, "tgamma": math.gamma, "rcbrt": lambda x: x ** (-1 / 3), "rsqrt": lambda x: x**-0.5,
    "rsqrt_rn": lambda x: x**-0.5, "rcp64h": lambda x: 1 / x, "divide": operator.truediv, "scalbn": math.ldexp,
    "logb": lambda x: math.frexp(x)[1] - 1, "ilogb": lambda x: math.frexp(x)[1] - 1, "fdim": lambda x, y: max(x - y, 0),
    **dict.fromkeys(["nearbyint", "rint", "llrint", "round", "llround"], round),
    "saturate": lambda x: min(max(x, 0), 1),
    **dict.fromkeys(["norm3d", "norm4d"], math.hypot), "fma": lambda x, y, z: x * y + z,
    **dict.fromkeys(["rhypot", "rnorm3d", "rnorm4d"], lambda *x: 1 / math.hypot(*x)),
    **dict.fromkeys(["finite", "isfinited"], math.isfinite), "signbit": lambda x: x < 0,
}  # fmt: skip
# These take the width in bits first.
INTEGER = {
    "abs": lambda w, x: abs(x), "popc": lambda w, x: (x % 2**w).bit_count(), "ffs": lambda w, x: (x & -x).bit_length(),
    "clz": lambda w, x: w - (x % 2**w).bit_length(), "brev": lambda w, x: int(f"{x % 2**w:0{w}b}"[::-1], 2),
    "hadd": lambda w, x, y: x + y >> 1, "rhadd": lambda w, x, y: x + y + 1 >> 1, "mulhi": lambda w, x, y: x * y >> w,
    "mul24": lambda w, x, y: x * y, "sad": lambda w, x, y, z: abs(x - y) + z,
    "byte_perm": lambda w, x, y, s: permuted_bytes(y << 32 | x % 2**32, s),
}  # fmt: skip
EXACT = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv, "rcp": lambda x: 1 / x,
    "fma": lambda x, y, z: x * y + z, "sqrt": lambda x: Fraction(math.isqrt(int(x * 4**200)), 2**200),
}  # fmt: skip
TO_INTEGER = {"n": round, "z": math.trunc, "u": math.ceil, "d": math.floor}
SIGNED = r"abs|ceil|floor|trunc|.*(round|rint|2int_.*|2ll_.*)|nearbyint|signbit|copysign|saturatef"
SIGNED += r"|(add|sub|mul|div|fma|double2float)_r."


def rounded(exact, mode, dtype):
    """A fraction, rounded in one of the four modes."""
    if np.issubdtype(dtype, np.integer):
        return TO_INTEGER[mode](exact)
    step = Fraction(2) ** (math.frexp(exact)[1] - 1 - np.finfo(dtype).nmant)
    return float(TO_INTEGER[mode](exact / step) * step)


def operands(name, types):
    arrays = []
    for seed, element in enumerate(types):
        if element.is_int():
            small = len(set(types)) > 1 and name != "sad"
            bound = 2**23 - 1 if name == "mul24" else 2**63
            arrays.append(sample(16, element.array_name, *((0, 3) if small else (-bound + 1, bound)), seed=seed))
        else:
            bounds = (-9, 9) if re.fullmatch(SIGNED, name) else (1.1, 9) if re.match("acosh|.*2u", name) else (0.2, 0.8)
            arrays.append(sample(16, element.array_name, *bounds, seed=seed))
    if re.match("is|finite", name):
        arrays[0][:2] = np.nan, -np.inf
    return arrays


def reference(name, arrays, dtype):
    """The expected results, and their relative tolerance."""
    rows, (stem, _, mode) = list(zip(*(array.tolist() for array in arrays))), name.partition("_r")
    if "_as_" in name:
        return arrays[0].view(dtype), 0
    if name == "nextafter":
        return np.nextafter(*arrays), 0
    if name in ("double2loint", "double2hiint"):
        return arrays[0].view(dtype)["hi" in name :: 2], 0
    if name == "hiloint2double":
        return np.stack(arrays[::-1], 1).view(dtype).ravel(), 0
    if mode and stem != "rsqrt":
        return np.array(
            [rounded(EXACT.get(stem, Fraction)(*map(Fraction, row)), mode, dtype) for row in rows], dtype
        ), 0
    if all(array.dtype.kind in "iu" for array in arrays):
        return np.array([INTEGER[name](8 * arrays[0].itemsize, *row) % 2**64 for row in rows], np.uint64).astype(
            dtype
        ), 0
    plain = re.sub("^fast_(.*)f$|^(saturate|finite)f$", r"\1\2", name)
    tolerance = 1e-3 if name == "fast_tanhf" else 1e-5 if dtype == np.float32 or name == "rcp64h" else 1e-11
    return np.array([(REAL.get(plain) or getattr(math, plain))(*row) for row in rows]).astype(dtype), tolerance


FAMILIES = {}
for name, forms in libdevice._FORMS.items():
    for types, (_, result) in forms.items():
        FAMILIES.setdefault(types, []).append((name, np.dtype(result.array_name)))


def check_forms(device, types, forms):
    names = [name for name, _ in forms]
    inputs = [operands(name, types) for name in names]
    expected = [reference(name, arrays, dtype) for (name, dtype), arrays in zip(forms, inputs)]
    count = len(types)

    def kernel(*tensors):
        return [getattr(libdevice, name)(*tensors[i * count : (i + 1) * count]) for i, name in enumerate(names)]

    results = run(device, kernel, [x for arrays in inputs for x in arrays], [want for want, _ in expected])
    for name, got, (want, tolerance) in zip(names, results, expected):
        assert_equal(got, want, rtol=tolerance, atol=tolerance / 10, message=name)


@pytest.mark.parametrize("types", FAMILIES, ids=lambda types: "-".join(map(str, types)))
def test_values(device, types):
    needs(device, "cuda")
    check_forms(device, types, FAMILIES[types])


def test_a_number_takes_the_type_that_the_function_needs(device):
    needs(device, "cuda")
    x = sample(16, np.float64, 1, 2)
    check(
        device, lambda x: (libdevice.pow(x, 2), gl.extra.cuda.libdevice.pow(2, arg1=x)), [x], [x**2, 2**x], rtol=1e-14
    )
