"""The matrix product that leaves the choice of an instruction to the compiler."""

from __future__ import annotations

from gluonlite.ir import checks
from gluonlite.ir.builder import Builder
from gluonlite.ir.declare import declare
from gluonlite.ir.graph import Value
from gluonlite.ir.ops.mma import check_product
from gluonlite.ir.types import TensorType, Type


@declare("gl.dot", follows="accumulator")
def dot(
    builder: Builder,
    a: Value,
    b: Value,
    accumulator: Value,
    *,
    signed: tuple[bool, bool] = (True, True),
    ieee: bool = False,
    imprecise_depth: int = 0,
) -> Type:
    """Returns `accumulator + a @ b`, for operands in any layout. `passes.auto_layouts` replaces it by an instruction.

    With `ieee`, float32 may not be read as tf32. The other attributes are as for `wgmma`.
    """
    for operand in (a, b):
        checks.expect(operand, TensorType, "an operand of dot")
    return check_product("dot", a, b, accumulator)
