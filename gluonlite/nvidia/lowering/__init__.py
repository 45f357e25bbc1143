"""Lowers the tile IR for NVIDIA: the hardware interface in PTX, and the ops that only these chips have."""

from __future__ import annotations

from gluonlite.core.program import Program
from gluonlite.ir import Kernel
from gluonlite.lowering import emit
from gluonlite.nvidia.lowering import sync, tma, wgmma
from gluonlite.nvidia.lowering.hardware import NvidiaHardware

__all__ = ["lower", "sync", "tma", "wgmma"]


def lower(kernel: Kernel) -> Program:
    return emit.lower(NvidiaHardware(kernel))
