"""LLVM's types for ours, and the little that `llvmlite.ir` cannot spell."""

from __future__ import annotations

import functools
from typing import Any

from llvmlite import ir as llvm

from gluonlite.core.dtypes import dtype


class BFloatType(llvm.Type):
    null = "0xR0000"
    intrinsic_name = "bf16"

    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BFloatType)

    def __hash__(self) -> int:
        return hash(BFloatType)


class Attributes(list[str]):
    """Attributes of a function or parameter, written as given."""

    def _to_list(self, type: Any) -> list[str]:
        return self


I1, I8, I16, I32, I64 = (llvm.IntType(bits) for bits in (1, 8, 16, 32, 64))
F16, BF16, F32, F64 = llvm.HalfType(), BFloatType(), llvm.FloatType(), llvm.DoubleType()
VOID, GENERIC, GLOBAL, SHARED = (
    llvm.VoidType(),
    llvm.PointerType(),
    llvm.PointerType(addrspace=1),
    llvm.PointerType(addrspace=3),
)
_FLOATS = {"fp16": F16, "bf16": BF16, "fp32": F32, "fp64": F64}


@functools.cache
def llvm_type(element: dtype) -> llvm.Type:
    """Returns the LLVM type of a dtype. An fp8 value is an i8."""
    return GLOBAL if element.is_ptr() else _FLOATS.get(element.name) or llvm.IntType(element.primitive_bitwidth)


def stored_bits(type: llvm.Type) -> int:
    """Returns the width of a scalar in memory."""
    if isinstance(type, llvm.IntType):
        return max(type.width, 8)
    return 16 if type in (F16, BF16) else 32 if type == F32 else 64


def mangled(type: llvm.Type) -> str:
    """Returns how the name of an intrinsic spells a type."""
    return f"v{type.count}{mangled(type.element)}" if isinstance(type, llvm.VectorType) else type.intrinsic_name
