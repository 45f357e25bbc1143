"""NVIDIA's math library. Each function is computed in float64 and rounded once, so the card may differ by its ulps."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from gluonlite.nvidia.model import floating
from gluonlite.simulator import arithmetic
from gluonlite.simulator.code import Builder, Register
from gluonlite.simulator.values import F64, SIGNED, U32, U64, Value

Function = Callable[..., Value]


def _from_python(function: Callable[..., float], at_pole: Callable[..., float] = lambda *_: math.nan) -> Function:
    def guarded(*operands: float) -> float:
        try:
            return function(*operands)
        except OverflowError:
            return math.inf
        except ValueError:
            return at_pole(*operands)

    return np.vectorize(guarded, otypes=[F64])


_normal_quantile = _from_python(NormalDist().inv_cdf, lambda p: {0: -math.inf, 1: math.inf}.get(p, math.nan))
_erfc = _from_python(math.erfc)

# By the float64 function's name. The float32 one ends in `f`.
_REAL: dict[str, Function] = {
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"]},
    **{name: getattr(np, name) for name in ["sqrt", "cbrt", "floor", "ceil", "trunc", "rint", "fabs", "fmod", "hypot", "copysign"]},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2"]},
    "pow": np.power,
    "powi": np.power,
    "exp10": lambda x: 10.0**x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcbrt": lambda x: 1 / np.cbrt(x),
    "rhypot": lambda x, y: 1 / np.hypot(x, y),
    "sinpi": lambda x: np.sin(np.pi * (x - np.rint(x))) * (1 - 2 * (np.rint(x) % 2)),
    "cospi": lambda x: np.sin(np.pi * (0.5 - np.abs(x - np.rint(x)))) * (1 - 2 * (np.rint(x) % 2)),
    "nearbyint": np.rint,
    "llrint": np.rint,
    "round": arithmetic.round_away,
    "llround": arithmetic.round_away,
    "fmin": arithmetic.minnum,
    "fmax": arithmetic.maxnum,
    "fdim": lambda x, y: np.where(x <= y, 0.0, x - y),
    "fdivide": np.divide,
    "saturate": lambda x: np.where(x > 0, np.minimum(x, 1), 0.0),
    "ldexp": lambda x, n: np.ldexp(x, n.astype(np.int32)),
    "scalbn": lambda x, n: np.ldexp(x, n.astype(np.int32)),
    "logb": lambda x: np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log2(np.abs(x))),
    "remainder": _from_python(math.remainder),
    "erf": _from_python(math.erf),
    "erfc": _erfc,
    "erfinv": lambda x: np.where(np.abs(x) < 1e-5, x * math.sqrt(math.pi) / 2, _normal_quantile((x + 1) / 2) / 2**0.5),
    "erfcinv": lambda x: -_normal_quantile(x / 2) / 2**0.5,
    "normcdf": lambda x: _erfc(-x / 2**0.5) / 2,
    "normcdfinv": _normal_quantile,
    "lgamma": _from_python(math.lgamma, lambda x: math.inf),
    "tgamma": _from_python(math.gamma, lambda x: math.copysign(math.inf, x) if x == 0 else math.nan),
    **dict.fromkeys(("isnan", "isnand"), np.isnan),
    **dict.fromkeys(("isinf", "isinfd"), np.isinf),
    **dict.fromkeys(("finite", "isfinited"), np.isfinite),
    **dict.fromkeys(("signbit", "signbitd"), np.signbit),
}

# These take their operands as they come.
_EXACT: dict[str, Function] = {
    **dict.fromkeys(("fma", "fmaf", "fma_rn"), arithmetic.fma),
    **dict.fromkeys(("nextafter", "nextafterf"), np.nextafter),
    **dict.fromkeys(("abs", "llabs"), arithmetic.on_signed(np.abs)),
    **dict.fromkeys(("popc", "popcll"), arithmetic.count_ones),
    **dict.fromkeys(("clz", "clzll"), arithmetic.leading_zeros),
    **dict.fromkeys(("brev", "brevll"), arithmetic.reverse_bits),
    **dict.fromkeys(("ffs", "ffsll"), lambda x: (arithmetic.trailing_zeros(x) + 1) * (x != 0)),
    **dict.fromkeys(("mulhi", "mul64hi"), arithmetic.on_signed(arithmetic.multiply_high)),
    **dict.fromkeys(("umulhi", "umul64hi"), arithmetic.multiply_high),
    "double2hiint": lambda x: x.view(U64) >> 32,
    "double2loint": lambda x: x.view(U64).astype(U32),
    "hiloint2double": lambda high, low: (high.astype(U64) << 32 | low).view(F64),
}
_DIRECTIONS = {"rn": "rn", "rz": "rz", "rd": "rm", "ru": "rp"}


def _conversion(source: str, target: str, direction: str, dtype: np.dtype) -> Function:
    if dtype.kind == "f":
        toward, is_signed = floating.DIRECTIONS.get(direction), source in ("int", "ll")
        return lambda x: arithmetic.to_float(arithmetic.signed(x) if is_signed else x, dtype, toward)
    to_whole, integer = (
        floating.INTEGER_ROUNDINGS[f"{direction}i"],
        dtype if target[0] == "u" else SIGNED[dtype.itemsize],
    )
    return lambda x: arithmetic.to_integer(to_whole(x), integer)


def _function(name: str, dtype: np.dtype) -> Function | None:
    if name in _EXACT:
        return _EXACT[name]
    if "_as_" in name:
        return lambda x: x.view(dtype)
    if match := re.fullmatch(r"(float|double|u?int|u?ll)2(float|double|u?int|u?ll)_(r[nzdu])", name):
        return _conversion(match[1], match[2], _DIRECTIONS[match[3]], dtype)
    if match := re.fullmatch(r"(?:[fd](add|sub|mul|div|rcp|sqrt|rsqrt)|(fma)f(?:_ieee)?)_(r[nzdu])", name):
        possible = dtype != F64 or match[3] == "rn"
        return floating.rounded(match[1] or match[2], _DIRECTIONS[match[3]]) if possible else None
    name = name.removeprefix("fast_")
    real = _REAL.get(name) or _REAL.get(name.removesuffix("f"))
    if real is None:
        return None

    def function(*operands: Value) -> Value:
        result = real(*((arithmetic.signed(x) if x.dtype.kind == "u" else x).astype(F64) for x in operands))
        return result if dtype.kind == "f" else arithmetic.to_integer(result, SIGNED[dtype.itemsize])

    return function


def call(code: Builder, name: str, operands: list[Register], dtype: np.dtype) -> Register:
    function = _function(name.removeprefix("__nv_"), dtype)
    if function is None:
        raise code.unsupported(f"the libdevice function `{name}`")
    return code.apply(lambda *values: function(*values).astype(dtype), dtype, *operands)
