"""Models floating-point instructions, comparisons and conversions. An `.approx` gives the correctly rounded value."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import cache, partial, reduce

import numpy as np

from gluonlite.nvidia.model.assembly import Instruction, Type, model
from gluonlite.nvidia.model.integer import integer_arithmetic, lanewise
from gluonlite.nvidia.model.narrow_floats import FORMATS, convert_narrow
from gluonlite.simulator.translate import arithmetic
from gluonlite.simulator.values import BOOL, F16, F32, F64, U32, UNSIGNED, Numbers

DIRECTIONS = {"rz": 0.0, "rm": -np.inf, "rp": np.inf}
INTEGER_ROUNDINGS: dict[str, Callable[[Numbers], Numbers]] = {
    "rni": np.rint,
    "rzi": np.trunc,
    "rmi": np.floor,
    "rpi": np.ceil,
}
FUNCTIONS: dict[str, Callable[..., Numbers]] = {
    "add": arithmetic.add_to_odd,
    "sub": lambda a, b: arithmetic.add_to_odd(a, -b),
    "mul": operator.mul,
    "fma": lambda a, b, c: arithmetic.add_to_odd(a * b, c),
    "div": operator.truediv,
    "rcp": lambda a: 1 / a,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
}
"""These take float64 operands, and come close enough to the exact result to round it to a narrower type."""
_IN_OWN_TYPE: dict[str, Callable[..., Numbers]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "fma": arithmetic.fma,
    "abs": np.abs,
    "neg": operator.neg,
    "min": arithmetic.minnum,
    "max": arithmetic.maxnum,
    "min.NaN": arithmetic.minimum,
    "max.NaN": arithmetic.maximum,
    "copysign": lambda sign, magnitude: np.copysign(magnitude, sign),
}


@cache
def _smallest_normal(dtype: np.dtype) -> Numbers:
    return np.finfo(dtype).tiny if dtype in (F16, F32, F64) else dtype.type(2.0**-126)


def flush(x: Numbers) -> Numbers:
    """Subnormal numbers become zeros of the same sign."""
    tiny = np.abs(x) < _smallest_normal(x.dtype)
    return np.where(tiny, x * x.dtype.type(0), x) if np.count_nonzero(tiny) else x


def _error_sign(name: str, nearest: float, *operands: float) -> int:
    """Returns the sign of the exact result less `nearest`, in float64."""
    if math.isnan(nearest) or not all(map(math.isfinite, operands)) or (name in ("div", "rcp") and not operands[-1]):
        return 0
    if math.isinf(nearest):
        return -1 if nearest > 0 else 1
    near, exact = Fraction(nearest), [Fraction(x) for x in operands]
    on_fractions: dict[str, Callable[..., Fraction]] = {
        **{name: FUNCTIONS[name] for name in ("mul", "div", "rcp")},
        "add": operator.add,
        "sub": operator.sub,
        "fma": lambda a, b, c: a * b + c,
    }
    error = exact[0] - near * near if name == "sqrt" else on_fractions[name](*exact) - near
    return (error > 0) - (error < 0)


def rounded(name: str, direction: str) -> Callable[..., Numbers]:
    """Returns the operation `name`, rounded to its operands' type in the `direction` that PTX calls so."""
    to_nearest = _IN_OWN_TYPE.get(name) or arithmetic.in_double(FUNCTIONS[name])
    if direction not in DIRECTIONS:
        return to_nearest

    def directed(toward: float, *operands: Numbers) -> Numbers:
        if operands[0].dtype != F64:
            return arithmetic.to_float(FUNCTIONS[name](*(x.astype(F64) for x in operands)), operands[0].dtype, toward)
        nearest = to_nearest(*operands)
        error = np.vectorize(partial(_error_sign, name), otypes=[int])(nearest, *operands)
        return np.where(error * np.sign(toward or -nearest) > 0, np.nextafter(nearest, toward), nearest)

    if direction == "rm" and name in ("add", "sub", "fma"):
        # A sum that is exactly zero is negative when rounding down.
        return lambda first, *rest: -directed(np.inf, -first, *rest[:-1], -rest[-1])
    return partial(directed, DIRECTIONS[direction])


def _clamped(op: Instruction, x: Numbers) -> Numbers:
    zero = x.dtype.type(0)
    if "sat" in op:
        return np.where(x > zero, np.minimum(x, x.dtype.type(1)), zero)
    return np.where(x <= zero, zero, x) if "relu" in op else x


@model(
    *FUNCTIONS,
    "mad",
    "abs",
    "neg",
    "min",
    "max",
    "copysign",
    modifiers="r[nzmp] approx full ftz sat relu NaN lo hi wide abs xorsign",
)
def _arithmetic(op: Instruction) -> None:
    if not op.types[-1].is_float:
        return integer_arithmetic(op)
    name = op.parts[0].replace("mad", "fma") + ".NaN" * ("NaN" in op)
    plain = function = rounded(name, op.one_of(DIRECTIONS))
    is_extremum = op.parts[0] in ("min", "max")
    if is_extremum:
        plain = function = partial(_extremum, op, plain)
    elif "abs" in op.parts[1:] or "xorsign" in op:
        raise op.unsupported()
    if "ftz" in op:
        function = lambda *operands: flush(plain(*map(flush, operands)))  # noqa: E731
    if "sat" in op or "relu" in op:
        function = partial(_clamping, op, function)
    if len(op.types) == 2:
        return _mixed_precision(op, function)
    return lanewise(op, function, 3 if is_extremum and len(op.operands) == 4 and "f32" in op else None)


def _clamping(op: Instruction, function: Callable[..., Numbers], *operands: Numbers) -> Numbers:
    return _clamped(op, function(*operands))


def _extremum(op: Instruction, of_two: Callable[..., Numbers], *operands: Numbers) -> Numbers:
    """Returns the `min` or `max` of two or three operands."""
    result = reduce(of_two, map(np.abs, operands) if "abs" in op else operands)
    if "xorsign" not in op:
        return result
    return np.where((np.signbit(operands[0]) != np.signbit(operands[1])) & ~np.isnan(result), -result, result)


def _mixed_precision(op: Instruction, function: Callable[..., Numbers]) -> None:
    """In `add.f32.f16` and its kin, every operand but the last is narrow, and is widened first."""
    *narrow, last = range(1, len(op.operands))
    if op.parts[0] not in ("add", "sub", "fma") or op.types[0].name != "f32" or len(narrow) != 1 + ("fma" in op):
        raise op.unsupported()
    widened = [op.code.apply(lambda x: x.astype(F32), F32, op.read(index, op.types[1].item)) for index in narrow]
    op.compute(function, F32, *widened, op.read(last, F32))


_UNSIGNED_NAMES = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}


@model("setp", "set", modifiers="(eq|ne|lt|le|gt|ge)u? lo ls hi hs num nan and or xor ftz")
def _compare(op: Instruction) -> None:
    code, kind = op.code, op.types[-1]
    name = next(part for part in op.parts[1:] if part != "ftz")
    if kind.count > 1:
        raise op.unsupported()
    if kind.is_float:
        key = {"num": "ord", "nan": "uno"}.get(name) or ("u" if name[-1] == "u" else "o") + name[:2]
        compare = arithmetic.FLOAT_COMPARISONS[key]
    else:
        compare = getattr(operator, _UNSIGNED_NAMES.get(name, name))
    a, b = (op.read(index, kind.item) for index in (1, 2))
    if "ftz" in op:
        a, b = (code.apply(flush, kind.item, x) for x in (a, b))
    truth = code.apply(compare, BOOL, a, b)
    results = [truth, code.apply(operator.invert, BOOL, truth)] if len(op.names(0)) > 1 else [truth]
    if join := op.one_of(("and", "or", "xor")):
        results = [code.apply(getattr(operator, f"__{join}__"), BOOL, x, op.read(3, BOOL)) for x in results]
    if op.parts[0] == "set":
        dtype, is_float = op.types[0].item, op.types[0].is_float
        return op.compute(lambda x: x.astype(dtype) if is_float else -x.astype(dtype), dtype, results[0])
    for target, result in zip(op.names(0), results, strict=True):
        op.write(target, result)
    return None


def _to_tf32(op: Instruction, x: Numbers) -> Numbers:
    bits = x.view(U32)
    half = {"rna": 0x1000, "rn": 0xFFF + (bits >> 13 & 1), "rz": 0}[op.one_of(("rna", "rn", "rz"))]
    return np.where(np.isfinite(x), bits + half & 0xFFFFE000, bits).view(F32)


def to_integer(x: Numbers, dtype: np.dtype) -> Numbers:
    """Converts as `cvt` does: a NaN gives 0, or just the top bit if either type has 64 bits."""
    whole = arithmetic.to_integer(x, dtype)
    if 8 not in (x.itemsize, dtype.itemsize):
        return whole
    return np.where(np.isnan(x), UNSIGNED[dtype.itemsize].type(1 << 8 * dtype.itemsize - 1).view(dtype), whole)


def _converted(op: Instruction, target: Type, source: Type, x: Numbers) -> Numbers:
    dtype = target.item
    if source.is_float:
        x = x.astype(F64 if x.dtype == F64 else F32)
        x = flush(x) if "ftz" in op else x
    if rounding := op.one_of(INTEGER_ROUNDINGS):
        x = INTEGER_ROUNDINGS[rounding](x)
    if not target.is_float:
        if source.is_float:
            return to_integer(x, dtype)
        if "sat" in op:
            wanted, possible = np.iinfo(dtype), np.iinfo(x.dtype)
            x = np.clip(x, max(wanted.min, possible.min), min(wanted.max, possible.max))
        return x.astype(dtype)
    if "satfinite" in op:
        largest = _LARGEST[target.name.removesuffix("x2")]
        x = np.clip(x, -largest, largest)
    if target.name == "tf32":
        return _clamped(op, _to_tf32(op, x))
    x = _clamped(op, arithmetic.to_float(x, dtype, DIRECTIONS.get(op.one_of(DIRECTIONS))))
    return flush(x) if "ftz" in op and dtype == F32 else x


_LARGEST = {"e4m3": 448.0, "e5m2": 57344.0, "f16": 65504.0, "bf16": (2 - 2**-7) * 2**127, "tf32": (2 - 2**-10) * 2**127}


@model("cvt", modifiers="r[nzmp]i? rna ftz sat satfinite relu")
def _convert(op: Instruction) -> None:
    if op.one_of(FORMATS):
        convert_narrow(op)
        return
    code, (target, source) = op.code, op.types
    # Of two source operands, the first goes to the upper half.
    packed = [op.read(index, source.whole) for index in range(len(op.operands) - 1, 0, -1)]
    convert = partial(_converted, op, target, source)
    items = [code.apply(convert, target.item, item) for item in code.regroup(packed, source.item)]
    (result,) = code.regroup(items, target.whole)
    op.write(op.names(0)[0], result)
