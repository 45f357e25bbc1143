"""The operators of tensors, and the functions that choose between elements."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable
from typing import Any, NoReturn

from gluonlite.core.dtypes import bfloat16, dtype, float32, float64, int1, int32, int64, uint64
from gluonlite.core.errors import CompilationError
from gluonlite.ir import ops
from gluonlite.language._builtin import builtin, instance
from gluonlite.language._constexpr import unwrap
from gluonlite.language._known import KnownScalar
from gluonlite.language._promotion import common_type, holds, literal_type, type_of_literals, type_with_literal
from gluonlite.language._shapes import broadcast_all
from gluonlite.language._tensor import apply, convert, filled_like, literal, literal_of, method, tensor, to_tensor

# Each symbol has its method, and its op for each kind of element: signed integers, unsigned integers and floats.
_OPERATORS: dict[str, tuple[str, tuple[Any, Any, Any]]] = {
    "+": ("add", (ops.addi, ops.addi, ops.addf)),
    "-": ("sub", (ops.subi, ops.subi, ops.subf)),
    "*": ("mul", (ops.muli, ops.muli, ops.mulf)),
    "/": ("truediv", (None, None, ops.divf)),
    "//": ("floordiv", (ops.divsi, ops.divui, None)),
    "%": ("mod", (ops.remsi, ops.remui, ops.remf)),
    "&": ("and", (ops.andi, ops.andi, None)),
    "|": ("or", (ops.ori, ops.ori, None)),
    "^": ("xor", (ops.xori, ops.xori, None)),
    "<<": ("lshift", (ops.shli, ops.shli, None)),
    ">>": ("rshift", (ops.shrsi, ops.shrui, None)),
}
# Each method has its predicate for the same three kinds.
_COMPARISONS = {
    "eq": ("eq", "eq", "oeq"),
    "ne": ("ne", "ne", "une"),
    "lt": ("slt", "ult", "olt"),
    "le": ("sle", "ule", "ole"),
    "gt": ("sgt", "ugt", "ogt"),
    "ge": ("sge", "uge", "oge"),
}


class PropagateNan(enum.Enum):
    """Says what `maximum`, `minimum` and `clamp` do with a NaN: pass over it (`NONE`) or return it (`ALL`)."""

    NONE = 0
    ALL = 0xFFFF


def _kind(element: dtype) -> int:
    """Returns the column of the tables above for this element type."""
    return 2 if element.is_floating() else int(element.is_int_unsigned())


def _operand(value: Any) -> Any:
    """Returns an operand as a tensor, or as a Python number if it is a literal."""
    number = literal(unwrap(value))
    return to_tensor(value) if number is None or isinstance(number, KnownScalar) else number


def _type(operand: Any) -> dtype:
    return operand.dtype if isinstance(operand, tensor) else literal_type(operand)


def promoted(x: Any, y: Any, *, dividing: bool = False) -> list[tensor]:
    """Converts two tensors or Python numbers to their common type and shape."""
    x, y = _operand(x), _operand(y)
    if _type(x).is_ptr() or _type(y).is_ptr():
        element = _pointer_type(_type(x), _type(y))
    elif isinstance(x, tensor) == isinstance(y, tensor):
        element = common_type(_type(x), _type(y), dividing=dividing)
    else:
        tile, number = (x, y) if isinstance(x, tensor) else (y, x)
        element = type_with_literal(tile.dtype, number, dividing=dividing)
    return broadcast_all(convert(x, element), convert(y, element))


def _pointer_type(left: Any, right: Any) -> dtype:
    if not (left.is_ptr() and right.is_ptr() and left.element_ty == right.element_ty):
        raise CompilationError(f"{left} and {right} have no common type", fix="convert one of them with `.to(...)`")
    return left if left.is_const() else right


def in_float32(op: Callable[..., Any], *operands: tensor) -> tensor:
    """Applies an op that exists only for wider floats than these, and rounds the result back."""
    return convert(apply(op, float32, *(convert(x, float32) for x in operands)), operands[0].dtype)


def elementwise(op: Callable[..., Any], *operands: tensor) -> tensor:
    """Applies an op to operands of one type. No chip computes in fp8."""
    element = operands[0].dtype
    return in_float32(op, *operands) if element.is_fp8() else apply(op, element, *operands)


def _binary(symbol: str, x: Any, y: Any) -> tensor:
    x, y = _operand(x), _operand(y)
    if _type(x).is_ptr() or _type(y).is_ptr():
        return _move_pointer(symbol, to_tensor(x), to_tensor(y))
    left, right = promoted(x, y, dividing=symbol in ("/", "//", "%"))
    if symbol == "/" and left.dtype.is_int():
        left, right = convert(left, float32), convert(right, float32)
    # Whether `>>` brings in the sign depends on the shifted tensor alone, and not on the count.
    shifts_a_tensor = symbol == ">>" and isinstance(x, tensor) and left.dtype.is_int()
    _, ops_by_kind = _OPERATORS[symbol]
    op = ops_by_kind[_kind(x.dtype if shifts_a_tensor else left.dtype)]
    if op is None:
        fix = "write `gl.floor(x / y)`" if symbol == "//" else "reach a float's bits with `.to(gl.int32, bitcast=True)`"
        raise CompilationError(f"`{symbol}` needs integers, not {_type(x)} and {_type(y)}", fix=fix)
    if op in (ops.divf, ops.remf) and left.dtype not in (float32, float64):
        return in_float32(op, left, right)
    return elementwise(op, left, right)


def _move_pointer(symbol: str, x: tensor, y: tensor) -> tensor:
    pointer, offset = (y, x) if symbol == "+" and y.dtype.is_ptr() else (x, y)
    if symbol not in ("+", "-") or not (pointer.dtype.is_ptr() and offset.dtype.is_int()):
        raise CompilationError(
            f"cannot compute {x.dtype} {symbol} {y.dtype}",
            cause="a pointer can only move by a whole number of elements",
            fix="add or subtract integers; `.to(gl.int64)` gives the address",
        )
    if offset.dtype.int_bitwidth < 32:
        offset = convert(offset, int32)
    elif offset.dtype.is_int_unsigned():
        offset = convert(offset, int64)
    return apply(ops.add_pointer, pointer.dtype, *broadcast_all(pointer, -offset if symbol == "-" else offset))


def _would_lose_sign(x: tensor, y: tensor) -> bool:
    """Says whether a literal is outside the other operand's type, and their common type is unsigned.

    Then a negative value would wrap, though the author never chose to mix signed and unsigned types.
    """
    if not (x.dtype.is_int() and y.dtype.is_int() and common_type(x.dtype, y.dtype).is_int_unsigned()):
        return False
    pairs = [(literal_of(own), other) for own, other in ((x, y), (y, x)) if literal_of(own) is not None]
    return any(
        not holds(other.dtype, number) and (number < 0 or other.dtype.is_int_signed()) for number, other in pairs
    )


def _compare_out_of_range(name: str, x: tensor, y: tensor) -> tensor:
    """Compares a tensor with a literal that lies beyond all the values of its type, so any of them gives the answer."""
    tile, number = (x, literal_of(y)) if literal_of(y) is not None else (y, literal_of(x))
    if name in ("eq", "ne") and literal_of(tile) is None:
        raise CompilationError(
            f"no {tile.dtype} equals {number}",
            cause="Triton would compare their bits, and Python their values",
            fix=f"to compare bits write `gl.cast({number}, {tile.dtype!r})`; to compare values, widen the tensor",
        )
    answer = getattr(operator, name)(literal_of(x) or 0, literal_of(y) or 0)
    return filled_like(convert(tile, int1), answer)


def _compare(name: str, x: tensor, y: Any) -> Any:
    if name in ("eq", "ne") and (unwrap(y) is None or isinstance(unwrap(y), str)):
        return name == "ne"
    # Unlike in arithmetic, a literal keeps its own type: `x < 1000` is true for every int8.
    left, right = (convert(z, uint64) if z.dtype.is_ptr() else z for z in (x, to_tensor(y)))
    if _would_lose_sign(left, right):
        return _compare_out_of_range(name, left, right)
    left, right = promoted(left, right)
    if left.dtype.is_fp8():
        left, right = convert(left, float32), convert(right, float32)
    op = ops.cmpf if left.dtype.is_floating() else ops.cmpi
    return apply(op, int1, left, right, predicate=_COMPARISONS[name][_kind(left.dtype)])


def _attach_operator(symbol: str, name: str) -> None:
    setattr(tensor, f"__{name}__", lambda self, other, _semantic=None: _binary(symbol, self, other))
    setattr(tensor, f"__r{name}__", lambda self, other, _semantic=None: _binary(symbol, other, self))


def _attach_comparison(name: str) -> None:
    setattr(tensor, f"__{name}__", lambda self, other, _semantic=None: _compare(name, self, other))


for _symbol, (_name, _) in _OPERATORS.items():
    _attach_operator(_symbol, _name)
for _name in _COMPARISONS:
    _attach_comparison(_name)


@method
def __pos__(self: tensor) -> tensor:
    return self


@method
def __neg__(self: tensor) -> tensor:
    return elementwise(ops.negf, self) if self.dtype.is_floating() else _binary("-", False, self)


@method
def __invert__(self: tensor) -> tensor:
    if not self.dtype.is_int():
        raise CompilationError(f"`~` needs an integer, not {self.dtype}", fix="compare it first, as in `x == 0`")
    return self ^ filled_like(self, -1)


@method
def __pow__(self: tensor, other: Any) -> NoReturn:
    raise CompilationError("`**` needs compile-time operands", fix="multiply, or call `gl.extra.libdevice.pow`")


tensor.__rpow__ = __pow__  # type: ignore[attr-defined]


@method
@builtin
def logical_and(self: tensor, other: Any) -> tensor:
    """Says whether both elements are nonzero."""
    return convert(self, int1) & convert(other, int1)


@method
@builtin
def logical_or(self: tensor, other: Any) -> tensor:
    """Says whether either element is nonzero."""
    return convert(self, int1) | convert(other, int1)


@builtin
def add(x: Any, y: Any, sanitize_overflow: bool = True) -> tensor:
    """Returns `x + y`. Integers wrap, whatever `sanitize_overflow` is."""
    return _binary("+", x, y)


@builtin
def sub(x: Any, y: Any, sanitize_overflow: bool = True) -> tensor:
    """Returns `x - y`. Integers wrap, whatever `sanitize_overflow` is."""
    return _binary("-", x, y)


@builtin
def mul(x: Any, y: Any, sanitize_overflow: bool = True) -> tensor:
    """Returns `x * y`. Integers wrap, whatever `sanitize_overflow` is."""
    return _binary("*", x, y)


@builtin
def where(condition: Any, x: Any, y: Any) -> tensor:
    """Returns `x` where the condition holds, else `y`. Both are computed everywhere."""
    numbers = [literal(x), literal(y)]
    chosen = promoted(x, y) if None in numbers else [convert(z, type_of_literals(*numbers)) for z in numbers]
    return apply(ops.select, chosen[0].dtype, *broadcast_all(convert(condition, int1), *chosen))


@builtin
def without_bfloat16(value: Any) -> tensor:
    """Returns `value`, in float32 if it is bfloat16."""
    x = to_tensor(value)
    return convert(x, float32) if x.dtype == bfloat16 else x


def _extremum(ops_by_kind: tuple[Any, ...], propagating_op: Any, x: Any, y: Any, propagate_nan: PropagateNan) -> tensor:
    instance(propagate_nan, PropagateNan, "`propagate_nan`", "gl.PropagateNan.NONE or gl.PropagateNan.ALL")
    x, y = without_bfloat16(x), without_bfloat16(y)
    if _would_lose_sign(x, y):
        if uint64 in (x.dtype, y.dtype):
            raise CompilationError(f"no integer type holds both {x.dtype} and {y.dtype}", fix="convert one of them")
        x, y = convert(x, int64), convert(y, int64)
    left, right = promoted(x, y)
    propagates = left.dtype.is_floating() and propagate_nan is PropagateNan.ALL
    return elementwise(propagating_op if propagates else ops_by_kind[_kind(left.dtype)], left, right)


_maximum = functools.partial(_extremum, (ops.maxsi, ops.maxui, ops.maxnumf), ops.maximumf)
_minimum = functools.partial(_extremum, (ops.minsi, ops.minui, ops.minnumf), ops.minimumf)


@builtin
def maximum(x: Any, y: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """Returns the greater of each pair. bfloat16 gives float32, and a literal keeps its own type."""
    return _maximum(x, y, propagate_nan)


@builtin
def minimum(x: Any, y: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """Returns the lesser of each pair. bfloat16 gives float32, and a literal keeps its own type."""
    return _minimum(x, y, propagate_nan)


@builtin
def clamp(x: Any, min: Any, max: Any, propagate_nan: PropagateNan = PropagateNan.NONE) -> tensor:
    """Returns `x` limited to the range from `min` to `max`."""
    return _minimum(_maximum(x, min, propagate_nan), max, propagate_nan)
