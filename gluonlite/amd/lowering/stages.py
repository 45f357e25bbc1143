"""Scheduling: barriers for LLVM's scheduler, and loops in which two halves of the block take turns.

A block of 8 waves has two on each SIMD. If the second half runs one barrier behind the first, one wave of each pair is
in the stage that multiplies while the other is in the stage that moves data.
"""

from __future__ import annotations

from gluonlite.amd.lowering.hardware import amd
from gluonlite.amd.lowering.instructions import lowers
from gluonlite.amd.targets import SIMDS
from gluonlite.ir import Op, ops
from gluonlite.lowering import registry
from gluonlite.lowering.context import Context, Registers
from gluonlite.lowering.llvm_types import I16, VOID


def _pin(cx: Context, allowed: int = 0) -> None:
    cx.code.external("llvm.amdgcn.sched.barrier", VOID, [cx.code.i32(allowed)], convergent=True)


def _prioritise(cx: Context, priority: int) -> None:
    """If any stage has a priority, all other code runs at 0."""
    if any(op.declaration is ops.pipeline_stage and op["priority"] >= 0 for op in cx.kernel.body.walk()):
        cx.code.external("llvm.amdgcn.s.setprio", VOID, [cx.code.constant(I16, max(priority, 0))])


@lowers(ops.sched_barrier)
def _sched_barrier(cx: Context, op: Op) -> None:
    _pin(cx, op["allowed"])


@lowers(ops.pipeline_stage)
def _stage(cx: Context, op: Op) -> None:
    _pin(cx)
    amd(cx).one_barrier()
    _prioritise(cx, op["priority"])
    _pin(cx)


@lowers(ops.for_, ops.while_)
def _loop(cx: Context, op: Op) -> list[Registers]:
    hardware, plain, half = amd(cx), registry.lowers[op.declaration].emit, len(cx.partition.warps) // 2
    if hardware.staggered or not any(inner.declaration is ops.pipeline_stage for inner in op.regions[-1].ops):
        return plain(cx, op)

    def catch_up(which: int) -> None:
        if half >= SIMDS:
            with cx.code.only_if(cx.code.equal(cx.code.bits(cx.warp, half), which * half)):
                hardware.one_barrier()

    catch_up(1)
    hardware.staggered = half >= SIMDS
    results = plain(cx, op)
    hardware.staggered = False
    _prioritise(cx, 0)
    catch_up(0)
    return results
