"""Models NVIDIA's math library. Each function is correctly rounded here, so the card may differ by its own ulps."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from gluonlite.nvidia.model import floating, integer
from gluonlite.simulator.translate import arithmetic, math_library
from gluonlite.simulator.translate.steps import Register, StepCode
from gluonlite.simulator.values import F64, S64, SIGNED, U32, U64, Numbers

Function = Callable[..., Numbers]


_ON_INTEGERS: dict[str, Function] = {
    "hadd": lambda a, b: a + b >> 1,
    "rhadd": lambda a, b: a + b + 1 >> 1,
    "sad": lambda a, b, c: np.abs(a - b) + c,
}


def _widened(function: Function, sign: str) -> Function:
    return lambda *operands: function(*((x if sign == "u" else arithmetic.signed(x)).astype(S64) for x in operands))


# These take their operands as they come.
_EXACT: dict[str, Function] = {
    **dict.fromkeys(("fma", "fmaf"), arithmetic.fma),
    **dict.fromkeys(("nextafter", "nextafterf"), np.nextafter),
    **dict.fromkeys(("abs", "llabs"), arithmetic.on_signed(np.abs)),
    **dict.fromkeys(("popc", "popcll"), arithmetic.count_ones),
    **dict.fromkeys(("clz", "clzll"), arithmetic.leading_zeros),
    **dict.fromkeys(("brev", "brevll"), arithmetic.reverse_bits),
    **dict.fromkeys(("ffs", "ffsll"), lambda x: (arithmetic.trailing_zeros(x) + 1) * (x != 0)),
    **dict.fromkeys(("mulhi", "mul64hi"), arithmetic.on_signed(arithmetic.multiply_high)),
    **dict.fromkeys(("umulhi", "umul64hi"), arithmetic.multiply_high),
    **{f"{sign}{name}": _widened(function, sign) for sign in ("", "u") for name, function in _ON_INTEGERS.items()},
    "mul24": arithmetic.on_signed(lambda a, b: (a << 8 >> 8) * (b << 8 >> 8)),
    "umul24": lambda a, b: (a & 0xFFFFFF) * (b & 0xFFFFFF),
    "byte_perm": lambda a, b, selector: integer.permute(a, b, selector & 0x7777),
    "rcp64h": lambda x: ((1 / (x.view(U64) >> 32 << 32).view(F64)).view(U64) >> 32 << 32).view(F64),
    "double2hiint": lambda x: x.view(U64) >> 32,
    "double2loint": lambda x: x.view(U64).astype(U32),
    "hiloint2double": lambda high, low: (high.astype(U64) << 32 | low).view(F64),
}
_DIRECTIONS = {"rn": "rn", "rz": "rz", "rd": "rm", "ru": "rp"}


def _conversion(source: str, target: str, direction: str, dtype: np.dtype) -> Function:
    if dtype.kind == "f":
        toward, is_signed = floating.DIRECTIONS.get(direction), source in ("int", "ll")
        return lambda x: arithmetic.to_float(arithmetic.signed(x) if is_signed else x, dtype, toward)
    to_whole, whole = (
        floating.INTEGER_ROUNDINGS[f"{direction}i"],
        dtype if target[0] == "u" else SIGNED[dtype.itemsize],
    )
    return lambda x: floating.to_integer(to_whole(x), whole)


def _function(name: str, dtype: np.dtype) -> Function | None:
    if name in _EXACT:
        return _EXACT[name]
    if "_as_" in name:
        return lambda x: x.view(dtype)
    if match := re.fullmatch(r"(float|double|u?int|u?ll)2(float|double|u?int|u?ll)_(r[nzdu])", name):
        return _conversion(match[1], match[2], _DIRECTIONS[match[3]], dtype)
    if match := re.fullmatch(r"(?:[fd](add|sub|mul|div|rcp|sqrt|rsqrt)|(fma)f?(?:_ieee)?)_(r[nzdu])", name):
        return floating.rounded(match[1] or match[2], _DIRECTIONS[match[3]])
    return math_library.function(name.removeprefix("fast_"), dtype)


def call(code: StepCode, name: str, operands: list[Register], dtype: np.dtype) -> Register:
    function = _function(name.removeprefix("__nv_"), dtype)
    if function is None:
        raise code.unsupported(f"the libdevice function `{name}`")
    return code.apply(lambda *values: function(*values).astype(dtype), dtype, *operands)
