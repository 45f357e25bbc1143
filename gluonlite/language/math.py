"""Elementwise mathematics. Each function is also on `gl` itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gluonlite.core import dtypes
from gluonlite.core.errors import CompilationError
from gluonlite.ir import ops
from gluonlite.language._arithmetic import elementwise, in_float32, promoted
from gluonlite.language._builtin import builtin, named
from gluonlite.language._shapes import broadcast_all
from gluonlite.language._tensor import apply, convert, method, tensor, to_tensor

__all__ = [
    "abs", "ceil", "cos", "div_rn", "erf", "exp", "exp2", "fdiv", "floor", "fma", "log", "log2", "rsqrt", "sin", "sqrt",
    "sqrt_rn", "umulhi",
]  # fmt: skip

_WIDE = (dtypes.float32, dtypes.float64)


def _on_wide_floats(op: Callable[..., Any], name: str, *operands: tensor) -> tensor:
    element = operands[0].dtype
    if element not in _WIDE:
        raise CompilationError(f"`{name}` needs fp32 or fp64, not {element}", fix="convert it with `.to(gl.float32)`")
    return apply(op, element, *operands)


def _unary(name: str, doc: str) -> Callable[[Any], tensor]:
    def function(x: Any) -> tensor:
        return _on_wide_floats(getattr(ops, name), name, to_tensor(x))

    return method(named(function, name, f"Computes {doc}, in float32 or float64."))


ceil = _unary("ceil", "the least whole number that is not below `x`")
floor = _unary("floor", "the greatest whole number that is not above `x`")
exp = _unary("exp", "e to the power `x`")
exp2 = _unary("exp2", "2 to the power `x`")
log = _unary("log", "the natural logarithm")
log2 = _unary("log2", "the logarithm to base 2")
sin = _unary("sin", "the sine")
cos = _unary("cos", "the cosine")
erf = _unary("erf", "the error function")
sqrt = _unary("sqrt", "a fast square root")
sqrt_rn = _unary("sqrt_rn", "the correctly rounded square root")
rsqrt = _unary("rsqrt", "a fast reciprocal of the square root")


@method
@builtin
def abs(x: Any) -> tensor:
    """Returns the absolute value."""
    x = to_tensor(x)
    if x.dtype.is_fp8():
        return _abs_fp8(x)
    return x if x.dtype.is_int_unsigned() else apply(ops.absf if x.dtype.is_floating() else ops.absi, x.dtype, x)


def _abs_fp8(x: tensor) -> tensor:
    if x.dtype.is_fp8e4b8() or x.dtype.is_fp8e5b16():  # Their NaN is the sign bit alone.
        return in_float32(ops.absf, x)
    return (x.to(dtypes.uint8, bitcast=True) & 0x7F).to(x.dtype, bitcast=True)


tensor.__abs__ = abs  # type: ignore[attr-defined]


@builtin
def div_rn(x: Any, y: Any) -> tensor:
    """Returns the correctly rounded quotient, in float32 or float64."""
    return _on_wide_floats(ops.div_rn, "div_rn", *promoted(to_tensor(x), to_tensor(y)))


@builtin
def fdiv(x: Any, y: Any, ieee_rounding: bool = False, approx: bool = False) -> tensor:
    """Returns the quotient of floats, in their own type: fast, or with `ieee_rounding` correctly rounded."""
    x, y = promoted(to_tensor(x), to_tensor(y))
    if not x.dtype.is_floating():
        raise CompilationError(f"`fdiv` needs floats, not {x.dtype}", fix="use `/` or `//` on integers")
    op = ops.div_rn if ieee_rounding else ops.divf
    return apply(op, x.dtype, x, y) if x.dtype in _WIDE else in_float32(op, x, y)


@builtin
def fma(x: Any, y: Any, z: Any) -> tensor:
    """Returns `x * y + z`, rounded once."""
    x, y = promoted(to_tensor(x), to_tensor(y))
    x, z = promoted(x, to_tensor(z))
    return elementwise(ops.fma, *broadcast_all(x, convert(y, x.dtype), z))


@builtin
def umulhi(x: Any, y: Any) -> tensor:
    """Returns the high half of the unsigned product of 32-bit or 64-bit integers."""
    return elementwise(ops.umulhi, *promoted(to_tensor(x), to_tensor(y)))
