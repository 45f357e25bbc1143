"""Lowers the tile IR for NVIDIA: the hardware interface in PTX, and the ops that only these chips have."""

from __future__ import annotations

from gluonlite.core.program import Program
from gluonlite.ir import Kernel
from gluonlite.lowering import function
from gluonlite.nvidia.lowering import (  # noqa: F401  (registers their rules)
    async_copy,
    async_store,
    blackwell,
    mma,
    sync,
    tma,
    wgmma,
)
from gluonlite.nvidia.lowering.hardware import NvidiaHardware


def lower(kernel: Kernel) -> Program:
    return function.lower(NvidiaHardware(kernel))
