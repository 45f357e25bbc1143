"""Models float instructions and ROCm's math library. Each is exact here, so the card may differ by its ulps."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from gluonlite.amd.model.calls import Call, model
from gluonlite.simulator.translate import arithmetic, math_library
from gluonlite.simulator.translate.steps import Register
from gluonlite.simulator.values import F16, F32, F64, U8, U32, Numbers, named_dtype

_FP8 = {"fp8": "float8_e4m3fn", "bf8": "float8_e5m2"}
_FP8_UNSIGNED_ZERO = {"fp8": "float8_e4m3fnuz", "bf8": "float8_e5m2fnuz"}
_C_NAMES = {
    "i0": "cyl_bessel_i0", "i1": "cyl_bessel_i1", "isfinite": "finite", "len3": "norm3d", "len4": "norm4d",
    "rlen3": "rnorm3d", "rlen4": "rnorm4d", "ncdf": "normcdf", "ncdfinv": "normcdfinv", "pown": "powi",
}  # fmt: skip
_TRANSCENDENTAL: dict[str, Callable[[Numbers], Numbers]] = {
    "exp2": np.exp2,
    "rcp": np.reciprocal,
    "rsq": lambda x: 1 / np.sqrt(x),
    "sqrt": np.sqrt,
}
_TABLE_BITS = 1201


def fp8_type(call: Call, name: str) -> np.dtype:
    """Returns the fp8 format that an instruction means by `name`, which differs from chip to chip."""
    return named_dtype((_FP8 if call.is_cdna4 else _FP8_UNSIGNED_ZERO)[name])


def _flushed(x: Numbers) -> Numbers:
    return np.where(np.abs(x) < np.finfo(F32).smallest_normal, np.copysign(F32.type(0), x), x)


@model(r"(exp2|rcp|rsq|sqrt)\.f32")
def _transcendental(call: Call, name: str) -> list[Register]:
    """These units have no subnormals."""
    function = arithmetic.in_double(_TRANSCENDENTAL[name])
    return call.apply(lambda x: _flushed(function(_flushed(x))))


@model(r"frexp\.(mant|exp)\.[\w.]+")
def _frexp(call: Call, part: str) -> list[Register]:
    index, dtype = int(part == "exp"), call.results[0]
    return call.apply(lambda x: np.frexp(x)[index].astype(dtype))


@model(r"llvm\.ldexp\.[\w.]+")
def _ldexp(call: Call) -> list[Register]:
    return call.apply(lambda x, exponent: np.ldexp(x, arithmetic.signed(exponent)))


@model(r"(?:llvm\.canonicalize|softwqm|gl\.pin\.[av])\.\w+")
def _unchanged(call: Call) -> list[Register]:
    return call.operands


@model(r"gl\.saturating\.(fpto[su]i)\.f(?:32|64)")
def _to_integer(call: Call, cast: str) -> list[Register]:
    """`v_cvt_i32_f32` and its kin saturate, and give 0 for a NaN."""
    dtype = np.dtype(np.int32) if cast == "fptosi" else U32
    return call.apply(lambda x: arithmetic.to_integer(x, dtype).view(U32))


@model(r"fmed3\.f32")
def _median(call: Call) -> list[Register]:
    def median(*three: Numbers) -> Numbers:
        least, middle, greatest = np.sort(np.broadcast_arrays(*three), axis=0)
        return np.where(np.isnan(greatest), least, middle)

    return call.apply(median)


@cache
def _two_over_pi() -> int:
    """Returns the first `_TABLE_BITS` bits of 2/π after the point, by Machin's formula."""
    one = 1 << _TABLE_BITS + 64

    def arccot(x: int) -> int:
        return sum((-1) ** k * (one // x ** (2 * k + 1) // (2 * k + 1)) for k in range(_TABLE_BITS // 4))

    return (one << _TABLE_BITS) // (8 * arccot(5) - 2 * arccot(239))


@cache
def _pieces(segment: int) -> np.ndarray:
    """Returns this 53-bit segment of 2/π for each biased exponent that an operand may have."""
    shifts = [53 * segment + max(exponent - 1077, 0) for exponent in range(2048)]
    windows = [(_two_over_pi() << shift) % (1 << _TABLE_BITS) >> _TABLE_BITS - 53 for shift in shifts]
    return np.array([math.ldexp(windows[e], 128 * (e >= 1968) - 53 - shifts[e]) for e in range(2048)], F64)


@model(r"trig\.preop\.f64")
def _trig_preop(call: Call) -> list[Register]:
    pieces = _pieces(call.immediate(1))
    return call.apply(lambda x, _: pieces[arithmetic.bits(x) >> 52 & 2047])


@model(r"cvt\.pkrtz")
def _toward_zero(call: Call) -> list[Register]:
    return [call.code.apply(partial(arithmetic.to_float, dtype=F16, toward=0.0), F16, x) for x in call.operands]


@model(r"cvt\.pk\.(fp8|bf8)\.f32")
def _to_fp8(call: Call, name: str) -> list[Register]:
    """The instruction does not saturate."""
    dtype, shift = fp8_type(call, name), 16 * call.immediate(3)

    def convert(first: Numbers, second: Numbers, old: Numbers, _: Numbers) -> Numbers:
        low, high = (x.astype(dtype).view(U8).astype(U32) for x in (first, second))
        return old & 0xFFFF0000 >> shift | (low | high << 8) << shift

    return call.apply(convert)


@model(r"cvt\.pk\.f32\.(fp8|bf8)")
def _from_fp8(call: Call, name: str) -> list[Register]:
    chosen = call.code.regroup(call.operands[:1], fp8_type(call, name))[2 * call.immediate(1) :][:2]
    return [call.code.apply(lambda x: x.astype(F32), F32, byte) for byte in chosen]


@model(r"__ocml_(\w+)_f(?:32|64)")
def _library(call: Call, name: str) -> list[Register]:
    exact: dict[str, Callable[..., Numbers]] = {"fma": arithmetic.fma, "nextafter": np.nextafter}
    function = exact.get(name) or math_library.function(_C_NAMES.get(name, name), call.results[0])
    if function is None:
        raise call.code.unsupported(f"the function `{call.name}`")
    return call.apply(function)
