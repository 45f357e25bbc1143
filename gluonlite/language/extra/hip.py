"""Triton's path to libdevice and to the real-time counter on AMD."""

from gluonlite.core.dtypes import int64
from gluonlite.ir import ops
from gluonlite.language._builtin import builtin, emit
from gluonlite.language._tensor import tensor
from gluonlite.language.extra import libdevice

__all__ = ["libdevice", "memrealtime"]


@builtin
def memrealtime() -> tensor:
    """Returns the GPU's clock, in ticks of 10 nanoseconds. Each warp reads it for itself."""
    return tensor(emit(ops.nanoseconds), int64) // 10
