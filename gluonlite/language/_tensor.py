"""Run-time scalars and tensors, and conversion between their element types."""

from __future__ import annotations

import ctypes
import math
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from gluonlite import ir
from gluonlite.core.dtypes import dtype, float32, float64, int1, int64, uint64
from gluonlite.core.errors import CompilationError
from gluonlite.ir import ops
from gluonlite.language import _constexpr
from gluonlite.language._builtin import builtin, describe, element_type, emit, one_of
from gluonlite.language._constexpr import Function, unwrap
from gluonlite.language._known import KnownBool
from gluonlite.language._promotion import holds, literal_type
from gluonlite.language._structure import Leaf
from gluonlite.language._types import distributed_type, extents


class tensor(Leaf):
    """This is a value in registers: a scalar that every thread has, or a tile that a layout deals out to the threads.

    It has Python's arithmetic, and most of the language's functions as methods.
    """

    _literal: int | float | None = None
    """If `to_tensor` made this scalar, this is the Python number. It keeps all its digits beside a float64."""

    # The files that define the operators and methods attach them.
    if TYPE_CHECKING:
        __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = Any  # type: Any
        __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __lshift__ = __rshift__ = __neg__ = Any  # type: Any
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __invert__ = __getitem__ = Any  # type: Any
        __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = logical_and = logical_or = Any  # type: Any

        def __getattr__(self, name: str) -> Any: ...

    @property
    def type(self) -> Any:
        """This is a scalar's dtype, or a tile's `distributed_type`."""
        type = self.handle.type
        return self.dtype if isinstance(type, dtype) else distributed_type(self.dtype, type.shape, type.layout)

    @property
    def shape(self) -> _constexpr.tuple:
        """These are the extents. A scalar has none."""
        return extents(shape_of(self))

    @property
    def numel(self) -> int:
        """This is the number of elements."""
        return _constexpr.Extent(math.prod(shape_of(self)))

    @property
    def T(self) -> tensor:
        """This is the transpose of a matrix."""
        return self.permute(1, 0)

    @builtin
    def to(self, dtype: dtype, fp_downcast_rounding: str | None = None, bitcast: bool = False) -> tensor:
        """Does the same as `gl.cast`."""
        return cast(self, dtype, fp_downcast_rounding, bitcast)

    @builtin
    def item(self) -> tensor:
        """Returns the only element, as a scalar."""
        return tensor(emit(ops.item, self), self.dtype) if shape_of(self) else self

    def __repr__(self) -> str:
        return f"{self.dtype}{list(shape_of(self)) or ''}"

    def __bool__(self) -> NoReturn:
        raise CompilationError(
            f"{describe(self)} has no truth value while compiling",
            fix="branch on it inside a `@gluon.jit` function, or make it a `gl.constexpr`",
        )

    def __iter__(self) -> NoReturn:
        raise CompilationError(f"cannot loop over or unpack {describe(self)}", fix="take it apart with `gl.split`")


class Picked(tensor, family=tensor):
    """This is what `and` or `or` gives for run-time numbers. Unlike other numbers, it may serve as a mask."""


def method(function: Function) -> Function:
    """Also makes `function` a method of tensors."""
    setattr(tensor, function.__name__, function)
    return function


def shape_of(x: Leaf) -> tuple[int, ...]:
    """Returns the extents, as plain integers."""
    return getattr(x.handle.type, "shape", ())


def layout_of(x: Leaf) -> Any:
    """Returns the layout of a tile."""
    return x.handle.type.layout


def literal(value: Any) -> Any:
    """Returns `value` as a Python number, or None if it is not a compile-time number."""
    if isinstance(value, int | float):
        return bool(value) if isinstance(value, KnownBool) else value
    if isinstance(value, numbers.Real):  # NumPy's scalars.
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    return None


def literal_of(value: Any) -> Any:
    """Returns the Python number that `value` is, or that it was made from, as after `x = 0.1`. Otherwise None."""
    return value._literal if isinstance(value, tensor) else literal(value)


def constant(value: int | float, element: dtype) -> tensor:
    """Returns a scalar of the given type."""
    if element.is_floating() and element != float64:
        value = ctypes.c_float(value).value
    return apply(ops.constant, element, bool(value) if element.is_bool() else +value, element)


@builtin
def to_tensor(x: Any) -> tensor:
    """Returns a run-time scalar with the value of a Python number. A tensor is returned as it is."""
    if isinstance(x, tensor):
        return x
    if (number := literal(x)) is not None:
        scalar = constant(number, literal_type(number))
        scalar._literal = number
        return scalar
    fix = getattr(x, "_to_get_a_tensor", "pass a tensor or a number")
    raise CompilationError(f"expected a tensor or a number, not {describe(x)}", fix=fix)


def apply(op: Callable[..., Any], element: dtype, /, *operands: Any, **attributes: Any) -> tensor:
    """Appends an op whose result is a tensor of `element`."""
    return tensor(emit(op, *operands, **attributes), element)


def filled_like(x: tensor, value: int | float) -> tensor:
    """Returns a constant of the type of `x`."""
    scalar = constant(value, x.dtype)
    return apply(ops.splat, x.dtype, scalar, shape=shape_of(x), layout=layout_of(x)) if shape_of(x) else scalar


def convert(value: Any, element: dtype, rounding: str = "rtne") -> tensor:
    """Converts a tensor or a Python number to another element type."""
    number = literal_of(unwrap(value)) if element == float64 else literal(unwrap(value))
    if number is not None and rounding == "rtne" and (element.is_floating() or math.isfinite(number)):
        return constant(number, element)
    x = to_tensor(value)
    source = x.dtype
    if ir.signless(source) == ir.signless(element):
        return tensor(x.handle, element)
    if source.is_ptr() or element.is_ptr():
        return _convert_pointer(x, element)
    if source.is_fp8() != element.is_fp8() and (source.is_int() or element.is_int()):
        return convert(convert(x, float32), element)
    if element.is_bool():
        compare, predicate = (ops.cmpf, "une") if source.is_floating() else (ops.cmpi, "ne")
        return apply(compare, int1, x, filled_like(x, 0), predicate=predicate)
    if source.is_int() and element.is_int() and not shape_of(x) and x.handle.constant is not None:
        known = x.handle.constant
        return constant(known % (1 << source.int_bitwidth) if source.is_int_unsigned() else known, element)
    signed = not (source if source.is_int() else element).is_int_unsigned()
    return apply(ops.cast, element, x, element=element, signed=signed, rounding=rounding)


def _convert_pointer(x: tensor, element: dtype) -> tensor:
    if x.dtype.is_floating() or element.is_floating():
        raise CompilationError(f"cannot cast {x.dtype} to {element}", fix="a pointer converts to and from integers")
    if x.dtype.is_int():
        return reinterpret_bits(convert(x, int64), element)
    return reinterpret_bits(x, element) if element.is_ptr() else convert(reinterpret_bits(x, uint64), element)


def reinterpret_bits(x: tensor, element: dtype) -> tensor:
    """Returns the bits of `x` as another type of the same width."""
    if ir.signless(x.dtype) == ir.signless(element):
        return tensor(x.handle, element)
    return apply(ops.bitcast, element, x, element=element)


@method
@builtin
def cast(input: Any, dtype: dtype, fp_downcast_rounding: str | None = None, bitcast: bool = False) -> tensor:
    """Converts each element to `dtype`; with `bitcast`, keeps its bits instead.

    A narrower float is rounded to nearest even (`"rtne"`) or toward zero (`"rtz"`). Floats become integers by
    truncation, and anything becomes int1 by `!= 0`.
    """
    x, element = to_tensor(input), element_type(dtype)
    if bitcast:
        return reinterpret_bits(x, element)
    rounding = one_of(fp_downcast_rounding, (None, "rtne", "rtz"), "fp_downcast_rounding")
    narrows = x.dtype.is_floating() and element.is_floating() and element.itemsize <= x.dtype.itemsize
    if rounding is not None and not narrows:
        raise CompilationError(
            f"a cast from {x.dtype} to {element} has no rounding to choose", fix="leave out `fp_downcast_rounding`"
        )
    return convert(x, element, rounding or "rtne")


def integer(value: Any, element: dtype, what: str) -> tensor:
    """Converts an integer operand, such as an index, to the type that an op needs.

    A value that does not fit is refused if it is known, and otherwise fails an assertion.
    """
    x = to_tensor(value)
    if not x.dtype.is_int():
        raise CompilationError(f"{what} must be an integer, not {x.dtype}", fix=f"convert it with `.to({element!r})`")
    problem = f"{what} must fit in {element.int_bitwidth} bits"
    if x._literal is not None and not holds(element, int(x._literal)):
        raise CompilationError(f"{problem}, but is {x._literal}", fix=f"keep it within the range of {element}")
    narrowed = convert(x, element)
    if x.dtype.int_bitwidth > element.int_bitwidth:
        emit(ops.assert_, convert(narrowed, x.dtype) == x, message=problem)
    return narrowed


def predicate(value: Any) -> tensor | None:
    """Returns a `pred` operand as an int1, or None if it is always true."""
    return None if value is None or literal(value) else convert(value, int1)
