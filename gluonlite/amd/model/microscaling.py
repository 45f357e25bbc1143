"""CDNA4's instructions for microscaled formats: conversions that apply a scale, and the 4-bit transposing read."""

from __future__ import annotations

import numpy as np

from gluonlite.amd.model.calls import Call, model
from gluonlite.amd.model.floating import fp8_type
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.memory import checked
from gluonlite.simulator.memory.access import LOAD
from gluonlite.simulator.memory.checked import Space
from gluonlite.simulator.translate import arithmetic
from gluonlite.simulator.translate.steps import Register
from gluonlite.simulator.values import F32, F64, U8, U32, Numbers

_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def _require_cdna4(call: Call) -> None:
    if not call.is_cdna4:
        raise call.code.unsupported(f"`{call.name}` on this chip")


def _power_of_two(scale: Numbers) -> Numbers:
    """Returns what a float32 scale means. Only its exponent counts, and that is read as an e8m0 byte."""
    exponent = (arithmetic.bits(scale) >> 23 & 255).astype(F64)
    return np.where(exponent == 255, np.nan, 2.0 ** (exponent - 127))


@model(r"cvt\.scalef32\.pk\.b?f16\.(fp4|fp8|bf8)")
def _widen_pair(call: Call, format: str) -> list[Register]:
    _require_cdna4(call)
    bits, dtype = 4 if format == "fp4" else 8, call.results[0]
    meanings = _E2M1 if format == "fp4" else np.arange(256, dtype=U8).view(fp8_type(call, format)).astype(F64)

    def element(index: int) -> Register:
        def widen(word: Numbers, scale: Numbers) -> Numbers:
            exact = meanings[word >> index * bits & (1 << bits) - 1] * _power_of_two(scale)
            return exact.astype(F32).astype(dtype)  # Only the second cast can round.

        return call.code.apply(widen, dtype, *call.operands[:2])

    return [element(2 * call.immediate(2) + half) for half in (0, 1)]


def _nearest_e2m1(x: Numbers) -> Numbers:
    """Returns the code of the nearest value, or the even code at a tie. The format has no infinity, so it saturates."""
    midpoints = (_E2M1[:7] + _E2M1[1:8]) / 2
    below, above = (np.searchsorted(midpoints, np.abs(x), side) for side in ("left", "right"))
    return (np.where(below % 2, above, below) + 8 * np.signbit(x)).astype(U32)


@model(r"cvt\.scalef32\.pk\.fp4\.(?:f32|f16|bf16)")
def _narrow_pair(call: Call) -> list[Register]:
    _require_cdna4(call)
    shift = 8 * call.immediate(4)

    def narrow(old: Numbers, first: Numbers, second: Numbers, scale: Numbers, _: Numbers) -> Numbers:
        low, high = (_nearest_e2m1(x.astype(F64) / _power_of_two(scale)) for x in (first, second))
        return old & (0xFFFFFFFF ^ 0xFF << shift) | (low | high << 4) << shift

    return call.apply(narrow)


@model(r"ds\.read\.tr4\.b64\.v2i32")
def _read_transposed(call: Call) -> list[Register]:
    """Each of sixteen lanes addresses one row of a 16 by 16 matrix of 4-bit elements, and gets one column."""
    _require_cdna4(call)
    load = checked.load(Space.SHARED, call.code.site(LOAD), U8, 8)

    def effect(threads: Threads, address: Numbers) -> np.ndarray:
        threads.require_whole_warps(call.name)
        rows = load(threads, address).T
        matrices = np.stack([rows & 15, rows >> 4], axis=-1).reshape(-1, 16, 16)
        columns = matrices.transpose(0, 2, 1).reshape(-1, 16)
        return np.ascontiguousarray(np.ascontiguousarray(columns[:, ::2] | columns[:, 1::2] << 4).view(U32).T)

    return call.effect(effect, call.operands)
