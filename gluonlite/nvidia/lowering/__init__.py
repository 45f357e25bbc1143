"""Lowers the tile IR for NVIDIA: the hardware interface in PTX, and the ops that only these chips have."""

from __future__ import annotations

from gluonlite.core.program import Program
from gluonlite.ir import Kernel
from gluonlite.lowering import pipeline
from gluonlite.nvidia.lowering import async_copy, mma, sync, tma, wgmma  # noqa: F401  (registers their rules)
from gluonlite.nvidia.lowering.hardware import NvidiaHardware
from gluonlite.nvidia.lowering.operand_registers import hold_invariant_operands


def lower(kernel: Kernel) -> Program:
    hold_invariant_operands(kernel)
    return pipeline.lower(NvidiaHardware(kernel))
