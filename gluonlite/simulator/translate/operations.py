"""Gives LLVM's elementwise instructions and intrinsics as functions of NumPy values."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from gluonlite.simulator.translate import arithmetic
from gluonlite.simulator.translate.arithmetic import on_signed, signed
from gluonlite.simulator.values import BOOL, SIGNED, U8, Numbers, select

Function = Callable[..., Numbers]

_PLAIN: dict[str, Function] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "udiv": operator.floordiv,
    "urem": operator.mod,
    "sdiv": on_signed(arithmetic.divide_toward_zero),
    "srem": on_signed(np.fmod),
    "shl": operator.lshift,
    "lshr": operator.rshift,
    "ashr": on_signed(operator.rshift),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "fadd": operator.add,
    "fsub": operator.sub,
    "fmul": operator.mul,
    "fdiv": operator.truediv,
    "frem": np.fmod,
    "fneg": operator.neg,
    "select": select,
}


def plain(name: str, dtype: np.dtype) -> Function | None:
    """Returns the instruction `name`, whose result has this type."""
    function = _PLAIN.get(name)
    if function is not None and dtype == BOOL and name not in ("and", "or", "xor", "select"):
        return lambda *operands: function(*(x.astype(U8) for x in operands)) & 1 == 1
    return function


def comparison(name: str, predicate: str) -> Function:
    if name == "fcmp":
        return arithmetic.FLOAT_COMPARISONS[predicate]
    compare = getattr(operator, predicate[-2:])
    return (lambda a, b: compare(signed(a), signed(b))) if predicate[0] == "s" else compare


def cast(name: str, dtype: np.dtype) -> Function | None:
    """Returns the cast `name` to this type."""
    match name:
        case "trunc" if dtype == BOOL:
            return lambda x: x & 1 == 1
        case "trunc" | "zext" | "fpext" | "ptrtoint" | "inttoptr":
            return lambda x: x.astype(dtype)
        case "sext":
            return lambda x: signed(x).astype(dtype)
        case "fptrunc" | "uitofp":
            return lambda x: _to_float(x, dtype)
        case "sitofp":
            return lambda x: _to_float(signed(x), dtype)
        case "fptosi" | "fptoui" if dtype == BOOL:
            return lambda x: np.abs(x) >= 1
        case "fptosi":
            return lambda x: arithmetic.to_integer(x, SIGNED[dtype.itemsize]).view(dtype)
        case "fptoui":
            return lambda x: arithmetic.to_integer(x, dtype)
    return None


def _to_float(x: Numbers, dtype: np.dtype) -> Numbers:
    # ml_dtypes converts by way of float32, which would round twice.
    direct = dtype.kind == "f" or x.itemsize < 4 or x.dtype == np.float32
    return x.astype(dtype) if direct else arithmetic.to_float(x, dtype)


ATOMICS: dict[str, Function] = {
    **{name: _PLAIN[name] for name in ("add", "and", "or", "xor", "fadd")},
    "xchg": lambda old, new: new,
    "min": on_signed(np.minimum),
    "max": on_signed(np.maximum),
    "umin": np.minimum,
    "umax": np.maximum,
    "fmin": arithmetic.minnum,
    "fmax": arithmetic.maxnum,
    "cmpxchg": lambda old, expected, new: np.where(old == expected, new, old),
}
"""This gives the function for the new value, for each operation of an `atomicrmw`."""


INTRINSICS: dict[str, Function] = {
    "fma": arithmetic.fma,
    "fabs": np.abs,
    "copysign": np.copysign,
    "minnum": arithmetic.minnum,
    "maxnum": arithmetic.maxnum,
    "minimum": arithmetic.minimum,
    "maximum": arithmetic.maximum,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rint": np.rint,
    "round": arithmetic.in_double(arithmetic.round_away),
    "sqrt": np.sqrt,
    **{name: arithmetic.in_double(getattr(np, name)) for name in ("exp", "exp2", "log", "log2", "sin", "cos")},
    "abs": lambda x, _: np.abs(signed(x)).view(x.dtype),
    "smin": on_signed(np.minimum),
    "smax": on_signed(np.maximum),
    "umin": np.minimum,
    "umax": np.maximum,
    "ctpop": arithmetic.count_ones,
    "ctlz": lambda x, _: arithmetic.leading_zeros(x),
    "bitreverse": arithmetic.reverse_bits,
}
"""These go by their names after `llvm.`."""
