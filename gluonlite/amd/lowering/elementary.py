"""Computes the core math functions with no library.

The chips have float32 exp2, log2 and roots. The rest is a reduction of the argument and then a series. Sine and cosine
are computed in float64 for both types, which these chips run at full rate.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from fractions import Fraction

from llvmlite import ir as llvm

from gluonlite.lowering.llvm_builder import LlvmBuilder
from gluonlite.lowering.llvm_types import F32, F64, I32, mangled

_LN2, _LN2_REST = math.log(2), 2.3190468138462996e-17
_LOG2E_REST = 2.0355273740931033e-17
_ERF_IS_ONE = 6.0
"""From here on, erf rounds to 1 in float64."""
_MIDDLE = 0.229
"""This is the middle of the values that `1 / (x + 2)` takes from 1 to 6."""


class _Real:
    """Gives an LLVM float Python's operators. Nothing is contracted, so rounding errors can be recovered."""

    def __init__(self, code: LlvmBuilder, value: llvm.Value) -> None:
        self.code, self.value, self.type = code, value, value.type

    def _raw(self, x: _Real | float) -> llvm.Value:
        return x.value if isinstance(x, _Real) else self.code.constant(self.type, float(x))

    def like(self, x: _Real | float) -> _Real:
        return _Real(self.code, self._raw(x))

    def op(self, name: str, *others: _Real | float) -> _Real:
        return _Real(self.code, self.code.op(name, self.value, *map(self._raw, others)))

    def call(self, name: str, *others: _Real | float) -> _Real:
        return _Real(self.code, self.code.overloaded(f"llvm.{name}", self.value, *map(self._raw, others)))

    def with_integer(self, name: str, integer: llvm.Value) -> _Real:
        return _Real(self.code, self.code.function_of(f"llvm.{name}", self.type, self.value, integer))

    def test(self, symbol: str, other: float) -> llvm.Value:
        return self.code.op("fcmp_ordered", symbol, self.value, self._raw(other))

    def unless(self, condition: llvm.Value, other: _Real | float) -> _Real:
        """Returns `other` where the condition holds, and this value elsewhere."""
        return _Real(self.code, self.code.op("select", condition, self._raw(other), self.value))

    def to(self, type: llvm.Type) -> _Real:
        return _Real(self.code, self.code.op("fpext" if type == F64 else "fptrunc", self.value, type))

    def whole(self) -> llvm.Value:
        """Returns a small whole number as an i32. A NaN, whose cast LLVM leaves undefined, becomes -4096."""
        return self.code.op("fptosi", self.call("maxnum", -4096).value, I32)

    def series(self, coefficients: Sequence[float]) -> _Real:
        """Returns the polynomial in this value whose coefficients are given from the constant one up."""
        total = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = total.call("fma", self, coefficient)
        return total

    __add__ = functools.partialmethod(op, "fadd")
    __sub__ = functools.partialmethod(op, "fsub")
    __mul__ = functools.partialmethod(op, "fmul")
    __truediv__ = functools.partialmethod(op, "fdiv")


def _exponential(x: _Real, base_two: bool) -> _Real:
    """In float64, the result is `2 ** n * exp(rest)` for a whole `n` and a small `rest`."""
    if x.type == F32:
        return (x if base_two else x * (1 / _LN2)).call("amdgcn.exp2")
    x = x.unless(x.test("<", -1100), -1100).unless(x.test(">", 1100), 1100)
    n = (x if base_two else x * (1 / _LN2)).call("rint")
    rest = (x - n) * _LN2 if base_two else n.call("fma", -_LN2_REST, n.call("fma", -_LN2, x))
    return rest.series([1 / math.factorial(k) for k in range(14)]).with_integer("ldexp.f64.i32", n.whole())


def _logarithm(x: _Real, base_two: bool) -> _Real:
    if x.type == F32:
        return x.call("log2" if base_two else "log")
    code, mantissa = x.code, x.call("amdgcn.frexp.mant")
    exponent = _Real(code, code.op("sitofp", code.function_of("llvm.amdgcn.frexp.exp.i32.f64", I32, x.value), F64))
    low = mantissa.test("<", math.sqrt(0.5))
    mantissa, exponent = mantissa.unless(low, mantissa * 2), exponent.unless(low, exponent - 1)
    # log(1 + f) is 2 atanh(ratio). Written as f less a small correction, it keeps the last bit.
    f = mantissa - 1
    ratio, half_square = f / (mantissa + 1), f * f * 0.5
    higher = (ratio * ratio).series([0, *(2 / (2 * k + 1) for k in range(1, 11))])
    correction = ratio.call("fma", half_square + higher, half_square.op("fneg"))
    if base_two:
        result = f.call("fma", 1 / _LN2, correction.call("fma", 1 / _LN2, f * _LOG2E_REST)) + exponent
    else:
        result = exponent.call("fma", _LN2, f + exponent.call("fma", _LN2_REST, correction))
    result = result.unless(x.test("==", math.inf), math.inf).unless(x.test("==", 0), -math.inf)
    return result.unless(x.test("<", 0), math.nan)


def _in_right_angles(x: _Real) -> tuple[_Real, _Real]:
    """Returns `x / (pi / 2)`, modulo 4, as a whole number and a rest of at most a half.

    `v_trig_preop` gives 53 bits of 2 / pi at a time, leaving out those that would only add multiples of 4.
    """
    pieces = [x.with_integer("amdgcn.trig.preop.f64", x.code.i32(index)) for index in range(3)]
    x = x.unless(x.call("fabs").test(">=", 2.0**945), x * 2.0**-128)  # the pieces are scaled up from here on
    first, second = x * pieces[0], x * pieces[1]
    total = (first * 0.25).call("rint").call("fma", -4, first)
    small = x.call("fma", pieces[2], x.call("fma", pieces[1], second.op("fneg")))
    for term in (x.call("fma", pieces[0], first.op("fneg")), second):
        before, total = total, total + term
        added = total - before
        # What each sum rounds off is recovered exactly.
        small += (before - (total - added)) + (term - added)
    whole = total.call("rint")
    return whole, (total - whole) + small


def _sine(x: _Real, right_angles_ahead: int) -> _Real:
    """Returns the sine or, one right angle ahead, the cosine."""
    code, terms = x.code, 6 if x.type == F32 else 9
    right_angles, rest = _in_right_angles(x.to(F64))
    quadrant, square = code.plus(right_angles.whole(), right_angles_ahead), rest * rest
    taylor = [(-1) ** (k // 2) * (math.pi / 2) ** k / math.factorial(k) for k in range(2 * terms)]
    cosine, sine = square.series(taylor[::2]), rest * square.series(taylor[1::2])
    magnitude = cosine.unless(code.equal(code.bits(quadrant, 1), 0), sine)
    value = magnitude.op("fneg").unless(code.equal(code.bits(quadrant, 2), 0), magnitude).to(x.type)
    return value if right_angles_ahead else value.unless(x.call("fabs").test("<", 2.0**-27), x)


@functools.cache
def _erfc_series(terms: int) -> list[float]:
    """Returns `erfc(x) * exp(x * x)` from 1 to 6, as a series in `1 / (x + 2) - _MIDDLE`.

    It interpolates at Chebyshev's nodes in exact arithmetic, on values from Laplace's continued fraction.
    """
    nodes = [Fraction(round(0.105 * math.cos(math.pi * (k + 0.5) / terms) * 2**16), 2**16) for k in range(terms)]
    values = []
    for x in (1 / (node + Fraction(_MIDDLE)) - 2 for node in nodes):
        tail = x
        for k in range(250, 0, -1):
            tail = x + Fraction(k, 2) / tail
        values.append(Fraction(round(2**80 / tail), 2**80))
    for gap in range(1, terms):  # Newton's divided differences
        values[gap:] = [(values[k] - values[k - 1]) / (nodes[k] - nodes[k - gap]) for k in range(gap, terms)]
    series: list[Fraction] = []
    for node, value in zip(nodes[::-1], values[::-1]):
        series = [below - node * own for below, own in zip([value, *series], [*series, Fraction(0)])]
    return [float(coefficient) / math.sqrt(math.pi) for coefficient in series]


def _erf(x: _Real) -> _Real:
    """Below 1 this is Taylor's series, and from there on it is `1 - erfc(x)`."""
    terms, far_terms = (10, 8) if x.type == F32 else (18, 17)
    taylor = [2 / math.sqrt(math.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(terms)]
    size = x.call("fabs")
    size = size.unless(size.test(">", _ERF_IS_ONE), _ERF_IS_ONE)
    inverse = (size + 2).call("amdgcn.rcp") if x.type == F32 else x.like(1) / (size + 2)
    tail = (inverse - _MIDDLE).series(_erfc_series(far_terms)).op("fneg")
    far = tail.call("fma", _exponential((size * size).op("fneg"), base_two=False), 1).call("copysign", x)
    return far.unless(size.test("<", 1), x * (x * x).series(taylor))


def evaluate(code: LlvmBuilder, name: str, arguments: Sequence[llvm.Value]) -> llvm.Value:
    """Implements `Hardware.math`."""
    x = _Real(code, arguments[0])
    match name, mangled(x.type):
        case "divf", _:
            return code.op("fdiv", *arguments)
        case "remf", _:  # LLVM would narrow one between casts to bfloat, for which it has no expansion
            return code.overloaded("llvm.canonicalize", code.op("frem", *arguments))
        case "exp" | "exp2", _:
            return _exponential(x, name == "exp2").value
        case "log" | "log2", _:
            return _logarithm(x, name == "log2").value
        case "sin" | "cos", _:
            return _sine(x, int(name == "cos")).value
        case "erf", _:
            return _erf(x).value
        case _, "f32":
            return x.call("amdgcn.rsq" if name == "rsqrt" else "amdgcn.sqrt").value
    return (x.like(1) / x.call("sqrt") if name == "rsqrt" else x.call("sqrt")).value
