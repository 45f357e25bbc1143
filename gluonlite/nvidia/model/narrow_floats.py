"""Models Blackwell's conversions of pairs of 4-bit floats, of 6-bit floats and of power-of-two scales."""

from __future__ import annotations

from functools import partial

import numpy as np

from gluonlite.nvidia.model.assembly import Instruction
from gluonlite.simulator.values import F32, U32, Numbers


def _magnitudes(exponent_bits: int, fraction_bits: int) -> np.ndarray:
    """Returns the value of each code that has no sign bit. These formats have neither infinities nor NaNs.

    >>> _magnitudes(2, 1).tolist()
    [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0]
    """
    exponent, fraction = np.divmod(np.arange(1 << exponent_bits + fraction_bits), 1 << fraction_bits)
    bias = (1 << exponent_bits - 1) - 1
    return ((exponent > 0) + fraction / (1 << fraction_bits)) * 2.0 ** (np.maximum(exponent, 1) - bias)


_MAGNITUDES = {"e2m1x2": _magnitudes(2, 1), "e2m3x2": _magnitudes(2, 3), "e3m2x2": _magnitudes(3, 2)}
_SCALES = "ue8m0x2"
_POWERS = 2.0 ** np.arange(-127, 128)
"""These are the values of a scale's codes but the last, which is NaN."""
FORMATS = (*_MAGNITUDES, _SCALES)


def _scale_code(op: Instruction, x: Numbers) -> Numbers:
    """A scale has no sign and no zero, so the least code stands for everything smaller."""
    size = np.abs(x)
    code = np.searchsorted(_POWERS, size) if "rp" in op else np.maximum(np.searchsorted(_POWERS, size, "right") - 1, 0)
    code = np.minimum(code, 254) if "satfinite" in op else np.where(np.isinf(size), 255, code)
    return np.where(np.isnan(size), 255, code)


def _nearest_code(op: Instruction, name: str, x: Numbers) -> Numbers:
    """A tie goes to the even code, and a NaN to the largest positive number."""
    magnitudes = _MAGNITUDES[name]
    x, halfway = np.where(x <= 0, 0, x) if "relu" in op else x, (magnitudes[:-1] + magnitudes[1:]) / 2
    down, up = (np.searchsorted(halfway, np.abs(x), side) for side in ("left", "right"))
    return np.where(down % 2, up, down) + len(magnitudes) * (np.signbit(x) & ~np.isnan(x))


def _value(op: Instruction, name: str, code: Numbers) -> Numbers:
    if name == _SCALES:
        return np.append(_POWERS, np.nan)[code]
    positive = _MAGNITUDES[name]
    return np.concatenate([positive, 0 * positive if "relu" in op else -positive])[code % (2 * len(positive))]


def convert_narrow(op: Instruction) -> None:
    """Models a `cvt` that has one of the `FORMATS` on either side."""
    code, (target, source) = op.code, op.types
    narrow = target if target.name in FORMATS else source
    bits = 4 * narrow.whole.itemsize
    if narrow is source:

        def half(shift: int, pair: Numbers) -> Numbers:
            return _value(op, narrow.name, (pair >> shift).astype(U32) % (1 << bits)).astype(target.item)

        halves = [code.apply(partial(half, shift), target.item, op.read(1, source.whole)) for shift in (0, bits)]
        op.write(op.names(0)[0], code.regroup(halves, target.whole)[0])
        return
    encode = partial(_scale_code, op) if narrow.name == _SCALES else partial(_nearest_code, op, narrow.name)

    def pair(low: Numbers, high: Numbers) -> Numbers:
        return (encode(low.astype(F32)) | encode(high.astype(F32)) << bits).astype(target.whole)

    # Of two source operands, the first goes to the upper half.
    packed = [op.read(index, source.whole) for index in range(len(op.operands) - 1, 0, -1)]
    op.compute(pair, target.whole, *code.regroup(packed, source.item))
