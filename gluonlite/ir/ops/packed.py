"""Blackwell's arithmetic on two floats at a time."""

from __future__ import annotations

from gluonlite.core import dtypes
from gluonlite.core.errors import CompilationError
from gluonlite.ir import checks
from gluonlite.ir.builder import Builder
from gluonlite.ir.declare import declare
from gluonlite.ir.graph import Value
from gluonlite.ir.types import Type, element_of

_HALVES = (dtypes.float16, dtypes.bfloat16)
PACKED_TYPES = {
    **dict.fromkeys(("add", "sub", "mul", "fma"), (*_HALVES, dtypes.float32)),
    **dict.fromkeys(("min", "max"), _HALVES),
}


@declare("gl.packed_arithmetic", needs="f32x2", keeps_layout=True)
def packed_arithmetic(b: Builder, operands: tuple[Value, ...], *, operation: str) -> Type:
    """Works on each element alone, but on two in each instruction. An int64 element is itself two float32s."""
    checks.expect_choice(operation, PACKED_TYPES, "the operation")
    what, count, allowed = f"{operation}2", 3 if operation == "fma" else 2, PACKED_TYPES[operation]
    if len(operands) != count:
        raise CompilationError(f"{what} cannot have {len(operands)} operands", fix=f"pass {count}")
    checks.expect_element(operands[0], allowed + (dtypes.int64,) * (dtypes.float32 in allowed), f"an operand of {what}")
    for other in operands[1:]:
        checks.expect_element(other, [element_of(operands[0].type)], f"each operand of this {what}")
    return checks.common_type(what, *operands)
