"""Lowers the tile IR for AMD: the hardware interface in LLVM's intrinsics, and the ops that only these chips have.

As in AMD's manuals, a warp is called a wave here, and shared memory is the LDS (local data share).
"""

from __future__ import annotations

# Importing a module registers its rules.
from gluonlite.amd.lowering import buffers, bytewise, copies, masking, mfma, scaled, scheduling, transposing  # noqa: F401
from gluonlite.amd.lowering.hardware import AmdHardware
from gluonlite.core.program import Program
from gluonlite.ir import Kernel
from gluonlite.lowering import function


def lower(kernel: Kernel) -> Program:
    return function.lower(AmdHardware(kernel))
