"""Lowers the barriers for LLVM's scheduler, and the loops of `warp_pipeline_stage`, in which two halves take turns.

A CTA of 8 waves has two on each SIMD. If the second half runs one barrier behind the first, then one wave of each pair
multiplies while the other moves data:

    first half     | load 0 | multiply 0 | load 1     | multiply 1 |
    second half    |        | load 0     | multiply 0 | load 1     | multiply 1
"""

from __future__ import annotations

from gluonlite.amd.lowering.hardware import amd
from gluonlite.amd.lowering.instructions import lowers
from gluonlite.amd.targets import SIMDS
from gluonlite.ir import Op, ops
from gluonlite.lowering import registry
from gluonlite.lowering.context import Context, Registers
from gluonlite.lowering.llvm_types import I16, VOID


def _scheduling_barrier(cx: Context, allowed: int = 0) -> None:
    cx.code.external("llvm.amdgcn.sched.barrier", VOID, [cx.code.i32(allowed)], convergent=True)


def _prioritise(cx: Context, priority: int) -> None:
    """Sets the waves' priority, if any `warp_pipeline_stage` has one. Code with none runs at 0."""
    if any(op.declaration is ops.pipeline_stage and op["priority"] >= 0 for op in cx.kernel.body.walk()):
        cx.code.external("llvm.amdgcn.s.setprio", VOID, [cx.code.constant(I16, max(priority, 0))])


@lowers(ops.sched_barrier)
def _sched_barrier(cx: Context, op: Op) -> None:
    _scheduling_barrier(cx, op["allowed"])


@lowers(ops.pipeline_stage)
def _pipeline_stage(cx: Context, op: Op) -> None:
    _scheduling_barrier(cx)
    amd(cx).one_barrier()
    _prioritise(cx, op["priority"])
    _scheduling_barrier(cx)


@lowers(ops.for_, ops.while_)
def _loop(cx: Context, op: Op) -> list[Registers]:
    hardware, plain_loop, half = amd(cx), registry.lowers[op.declaration].emit, len(cx.partition.warps) // 2
    if hardware.staggered or not any(inner.declaration is ops.pipeline_stage for inner in op.regions[-1].ops):
        return plain_loop(cx, op)
    staggers = half >= SIMDS

    def extra_barrier(for_second_half: bool) -> None:
        if staggers:
            with cx.code.only_if(cx.code.equal(cx.code.bits(cx.warp, half), half if for_second_half else 0)):
                hardware.one_barrier()

    extra_barrier(for_second_half=True)
    hardware.staggered = staggers
    results = plain_loop(cx, op)
    hardware.staggered = False
    _prioritise(cx, 0)
    extra_barrier(for_second_half=False)
    return results
