"""Lowers the tile IR for AMD: the hardware interface in LLVM's intrinsics, and the ops that only these chips have."""

from __future__ import annotations

from gluonlite.amd.lowering import buffers, copies, mfma, stages, transposing  # noqa: F401  (registers their rules)
from gluonlite.amd.lowering.hardware import AmdHardware
from gluonlite.core.program import Program
from gluonlite.ir import Kernel
from gluonlite.lowering import function


def lower(kernel: Kernel) -> Program:
    return function.lower(AmdHardware(kernel))
