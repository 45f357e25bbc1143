"""Scalar types. Their names and methods are Gluon's."""

from __future__ import annotations

import enum
import functools
from typing import Any, ClassVar

from gluonlite.core.errors import CompilationError

# name: (bits, mantissa bits, exponent bias, the name NumPy, ml_dtypes and torch use)
_FLOATS = {
    "fp8e4b15": (8, 3, 15, None),
    "fp8e4nv": (8, 3, 7, "float8_e4m3fn"),
    "fp8e4b8": (8, 3, 8, "float8_e4m3fnuz"),
    "fp8e5": (8, 2, 15, "float8_e5m2"),
    "fp8e5b16": (8, 2, 16, "float8_e5m2fnuz"),
    "fp16": (16, 10, 15, "float16"),
    "bf16": (16, 7, 127, "bfloat16"),
    "fp32": (32, 23, 127, "float32"),
    "fp64": (64, 52, 1023, "float64"),
}


class base_type:
    """This is the type of any value in a kernel."""


class dtype(base_type):
    """This is the type of a scalar, or of a tensor's elements.

    The `is_*` methods test for the type or the family that they name. `is_standard_floating` leaves out fp8, `is_bool`
    is `is_int1`, `is_const` is for pointers to constants, and `is_block` is for tensors.
    """

    SINT_TYPES: ClassVar[list[str]] = ["int8", "int16", "int32", "int64"]
    UINT_TYPES: ClassVar[list[str]] = ["int1", "uint8", "uint16", "uint32", "uint64"]
    FP_TYPES: ClassVar[list[str]] = list(_FLOATS)
    STANDARD_FP_TYPES: ClassVar[list[str]] = ["fp16", "bf16", "fp32", "fp64"]
    OTHER_TYPES: ClassVar[list[str]] = ["void"]

    class SIGNEDNESS(enum.Enum):
        """Says whether an integer type has a sign."""

        SIGNED = 0
        UNSIGNED = 1

    class KIND(enum.Enum):
        """These are the classes of number, in the order in which they promote."""

        BOOLEAN = 0
        INTEGRAL = 1
        FLOATING = 2

    array_name: str | None = None
    """This is what NumPy, ml_dtypes and torch call this type, if they have it."""

    def __init__(self, name: str) -> None:
        self.name = name
        if name in _FLOATS:
            self.primitive_bitwidth, self.fp_mantissa_width, self.exponent_bias, self.array_name = _FLOATS[name]
        elif self.is_int():
            self.primitive_bitwidth = self.int_bitwidth = int(name.lstrip("uint"))
            self.int_signedness = self.SIGNEDNESS.SIGNED if self.is_int_signed() else self.SIGNEDNESS.UNSIGNED
            self.array_name = "bool" if name == "int1" else name
        elif name == "void":
            self.primitive_bitwidth = 0
        else:
            known = ", ".join(self.SINT_TYPES + self.UINT_TYPES + self.FP_TYPES)
            raise CompilationError(f"there is no dtype {name!r}", fix=f"use one of {known}")

    def __eq__(self, other: Any) -> bool:
        return self.name == other.name if isinstance(other, dtype) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return "gl." + self.name.replace("fp", "float").replace("bf", "bfloat")

    @functools.cached_property
    def itemsize(self) -> int:
        """This counts the bytes that one element takes in memory. An int1 takes one."""
        return (self.primitive_bitwidth + 7) // 8

    @property
    def scalar(self) -> dtype:
        """This is the element type, and a scalar type is its own."""
        return self

    def with_element_ty(self, element_ty: dtype) -> dtype:
        """Returns the type of the same shape with other elements."""
        return element_ty

    def kind(self) -> KIND:
        """Says whether the type is boolean, integral or floating."""
        return self.KIND.BOOLEAN if self.is_bool() else self.KIND.INTEGRAL if self.is_int() else self.KIND.FLOATING

    def get_int_max_value(self) -> int:
        """Returns the largest value of an integer type."""
        value_bits = self.int_bitwidth - 1 if self.is_int_signed() else self.int_bitwidth
        return 2**value_bits - 1

    def get_int_min_value(self) -> int:
        """Returns the smallest value of an integer type."""
        return -(2 ** (self.int_bitwidth - 1)) if self.is_int_signed() else 0

    @staticmethod
    def is_dtype(type_str: str) -> bool:
        """Says whether `type_str` names a dtype."""
        return type_str in dtype.SINT_TYPES + dtype.UINT_TYPES + dtype.FP_TYPES + dtype.OTHER_TYPES

    # fmt: off
    def is_floating(self) -> bool: return self.name in _FLOATS
    def is_standard_floating(self) -> bool: return self.name in self.STANDARD_FP_TYPES
    def is_fp8(self) -> bool: return "fp8" in self.name  # As in Gluon, pointers to fp8 and tiles of it count.
    def is_fp8e4b15(self) -> bool: return self.name == "fp8e4b15"
    def is_fp8e4b8(self) -> bool: return self.name == "fp8e4b8"
    def is_fp8e4nv(self) -> bool: return self.name == "fp8e4nv"
    def is_fp8e5(self) -> bool: return self.name == "fp8e5"
    def is_fp8e5b16(self) -> bool: return self.name == "fp8e5b16"
    def is_fp16(self) -> bool: return self.name == "fp16"
    def is_bf16(self) -> bool: return self.name == "bf16"
    def is_fp32(self) -> bool: return self.name == "fp32"
    def is_fp64(self) -> bool: return self.name == "fp64"
    def is_int(self) -> bool: return self.is_int_signed() or self.is_int_unsigned()
    def is_int_signed(self) -> bool: return self.name in self.SINT_TYPES
    def is_int_unsigned(self) -> bool: return self.name in self.UINT_TYPES
    def is_bool(self) -> bool: return self.name == "int1"
    def is_int1(self) -> bool: return self.name == "int1"
    def is_int8(self) -> bool: return self.name == "int8"
    def is_int16(self) -> bool: return self.name == "int16"
    def is_int32(self) -> bool: return self.name == "int32"
    def is_int64(self) -> bool: return self.name == "int64"
    def is_uint8(self) -> bool: return self.name == "uint8"
    def is_uint16(self) -> bool: return self.name == "uint16"
    def is_uint32(self) -> bool: return self.name == "uint32"
    def is_uint64(self) -> bool: return self.name == "uint64"
    def is_void(self) -> bool: return self.name == "void"
    def is_ptr(self) -> bool: return False
    def is_const(self) -> bool: return False
    def is_block(self) -> bool: return False
    # fmt: on


class pointer_type(dtype):
    """This is the type of the address of an `element_ty` in global memory.

    A `const` pointer cannot be stored through.
    """

    def __init__(self, element_ty: dtype, address_space: int | str = 1, const: bool = False) -> None:
        element_ty = getattr(element_ty, "value", element_ty)  # it may come in a gl.constexpr
        if not isinstance(element_ty, dtype):
            raise CompilationError(f"a pointer cannot point to {element_ty!r}", fix="pass a dtype, such as gl.float32")
        self.element_ty = element_ty
        self.address_space = 1 if address_space == "global" else address_space
        self.const = const
        self.name = f"{'const_' if const else ''}pointer<{element_ty}>"
        self.primitive_bitwidth = 64

    def __repr__(self) -> str:
        return f"gl.pointer_type({self.element_ty!r}{', const=True' if self.const else ''})"

    def is_ptr(self) -> bool:
        return True

    def is_const(self) -> bool:
        return self.const


void = dtype("void")
int1, uint8, uint16, uint32, uint64 = map(dtype, dtype.UINT_TYPES)
int8, int16, int32, int64 = map(dtype, dtype.SINT_TYPES)
float8e4b15, float8e4nv, float8e4b8, float8e5, float8e5b16, float16, bfloat16, float32, float64 = map(dtype, _FLOATS)

NUMBERS = tuple(map(dtype, dtype.UINT_TYPES + dtype.SINT_TYPES + dtype.FP_TYPES))
BY_ARRAY_NAME = {number.array_name: number for number in NUMBERS if number.array_name}
