"""Computes the real functions of a GPU's math library, in float64."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce
from statistics import NormalDist

import numpy as np

from gluonlite.simulator.translate import arithmetic
from gluonlite.simulator.translate.arithmetic import from_c
from gluonlite.simulator.values import F64, S32, SIGNED, Numbers

Function = Callable[..., Numbers]


@partial(np.vectorize, otypes=[F64])
def _normal_quantile(p: float) -> float:
    return NormalDist().inv_cdf(p) if 0 < p < 1 else {0.0: -math.inf, 1.0: math.inf}.get(p, math.nan)


def _erfinv(x: Numbers) -> Numbers:
    # Going through 1 - x loses the digits of a small x, and a step of Newton's method brings them back.
    guess = np.copysign(_normal_quantile((1 - np.abs(x)) / 2), x) / math.sqrt(2)
    step = (from_c("erf", guess) - x) * math.sqrt(math.pi) / 2 * np.exp(guess * guess)
    return np.where(np.abs(x) < 0.5, guess - step, guess)


def _erfcx(x: Numbers) -> Numbers:
    series = reduce(lambda rest, term: 1 - term / (2 * x * x) * rest, range(15, 0, -2), 1.0)
    return np.where(x > 25, series / (x * math.sqrt(math.pi)), np.exp(x * x) * from_c("erfc", x))


def _modified_bessel(order: int, x: Numbers) -> Numbers:
    # The power series has no cancellation, and this many terms are enough wherever the sum is finite.
    series = reduce(lambda rest, term: 1 + x * x / (4 * term * (term + order)) * rest, range(600, 0, -1), 1.0)
    return (x / 2) ** order * series


def _norm(*operands: Numbers) -> Numbers:
    return reduce(np.hypot, operands)


def _exponent(x: Numbers) -> Numbers:
    return np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log2(np.abs(x)))


_AS_IN_NUMPY = "sin cos tan sinh cosh tanh exp exp2 expm1 log log2 log10 log1p sqrt cbrt floor ceil trunc rint fabs"
_AS_IN_C = "erf erfc lgamma tgamma remainder fdim j0 j1 y0 y1"

# By the name of the float64 function
REAL: dict[str, Function] = {
    **{name: getattr(np, name) for name in (*_AS_IN_NUMPY.split(), "fmod", "copysign")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{name: partial(from_c, name) for name in _AS_IN_C.split()},
    **dict.fromkeys(("pow", "powi"), np.power),
    **dict.fromkeys(("hypot", "norm3d", "norm4d"), _norm),
    **dict.fromkeys(("rhypot", "rnorm3d", "rnorm4d"), lambda *operands: 1 / _norm(*operands)),
    **dict.fromkeys(("nearbyint", "llrint"), np.rint),
    **dict.fromkeys(("round", "llround"), arithmetic.round_away),
    **dict.fromkeys(("ldexp", "scalbn"), lambda x, n: np.ldexp(x, n.astype(np.int32))),
    **dict.fromkeys(("isnan", "isnand"), np.isnan),
    **dict.fromkeys(("isinf", "isinfd"), np.isinf),
    **dict.fromkeys(("finite", "isfinited"), np.isfinite),
    **dict.fromkeys(("signbit", "signbitd"), np.signbit),
    "jn": lambda order, x: from_c("jn", order.astype(S32), x),
    "yn": lambda order, x: from_c("yn", order.astype(S32), x),
    "exp10": lambda x: 10.0**x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "sinpi": lambda x: np.sin(np.pi * (x - np.rint(x))) * (1 - 2 * (np.rint(x) % 2)),
    "cospi": lambda x: np.sin(np.pi * (0.5 - np.abs(x - np.rint(x)))) * (1 - 2 * (np.rint(x) % 2)),
    "fmin": arithmetic.minnum,
    "fmax": arithmetic.maxnum,
    "fdivide": np.divide,
    "saturate": lambda x: np.where(x > 0, np.minimum(x, 1), 0.0),
    "logb": _exponent,
    "ilogb": lambda x: np.where(np.isnan(x), -np.inf, _exponent(x)),
    "erfcx": _erfcx,
    "erfinv": _erfinv,
    "erfcinv": lambda x: -_normal_quantile(x / 2) / math.sqrt(2),
    "normcdf": lambda x: from_c("erfc", -x / math.sqrt(2)) / 2,
    "normcdfinv": _normal_quantile,
    "cyl_bessel_i0": partial(_modified_bessel, 0),
    "cyl_bessel_i1": partial(_modified_bessel, 1),
}


def function(name: str, dtype: np.dtype) -> Function | None:
    """Returns the function that C calls `name`, with or without its `f`. Its integer operands are signed."""
    real = REAL.get(name) or REAL.get(name.removesuffix("f"))
    if real is None:
        return None

    def rounded(*operands: Numbers) -> Numbers:
        result = real(*((arithmetic.signed(x) if x.dtype.kind == "u" else x).astype(F64) for x in operands))
        return (arithmetic.to_integer(result, SIGNED[dtype.itemsize]) if dtype.kind == "u" else result).astype(dtype)

    return rounded
