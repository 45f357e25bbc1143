"""Blackwell's cluster launch control, with which a running program takes over one that has not started."""

from __future__ import annotations

from gluonlite.core import dtypes
from gluonlite.core.errors import CompilationError
from gluonlite.ir import checks
from gluonlite.ir.builder import Builder
from gluonlite.ir.declare import declare
from gluonlite.ir.effects import Access, AsyncAccess, Effect, ReachesCluster
from gluonlite.ir.graph import Op, Value
from gluonlite.ir.ops.sync import check_mbarrier, sharing_mask
from gluonlite.ir.types import SharedType, Type


def _check_answer(buffer: Value) -> None:
    type = checks.expect(buffer, SharedType, "the buffer for the answer")
    where = type.placement
    if (type.element, type.elements_per_cta, where.size_bytes) != (dtypes.int64, 2, 16) or any(where.block_columns):
        raise CompilationError(
            f"{buffer.describe('the buffer')} cannot hold the answer of `try_cancel`",
            cause=f"it is {type} in {type.layout!r}, and the answer is two neighbouring int64s in every block",
            fix="allocate `gl.int64, [2]` in `gl.SwizzledSharedLayout(1, 1, 1, [0], cga_layout)`, with zero bases",
        )


def _cancel_effects(op: Op) -> tuple[Effect, ...]:
    """In a cluster the first CTA asks, so it must know that the others are done with the answer before."""
    in_cluster = bool(op["result"].type.placement.block_columns)
    fills = AsyncAccess("result", writes=True, leader=True, remote=in_cluster, signals="barrier")
    return (fills, ReachesCluster()) if in_cluster else (fills,)


@declare("gl.clc_try_cancel", effects=_cancel_effects, needs="clc")
def clc_try_cancel(b: Builder, result: Value, barrier: Value) -> None:
    """Starts cancelling a program. The answer is written to every CTA of the cluster."""
    _check_answer(result)
    if sharing_mask(check_mbarrier(barrier)):
        raise CompilationError(
            "`try_cancel` needs an mbarrier in each block",
            cause="a zero basis in its cga_layout makes blocks share this one",
            fix="allocate it with `mbarrier.allocate_mbarrier()`",
        )


@declare("gl.clc_load_result", Access("source"), needs="clc")
def clc_load_result(b: Builder, source: Value) -> list[Type]:
    """Returns whether a program was cancelled, and then its three ids, which are 0 if none was."""
    _check_answer(source)
    return [dtypes.int1, dtypes.int32, dtypes.int32, dtypes.int32]
