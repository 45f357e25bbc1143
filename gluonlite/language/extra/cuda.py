"""Triton's path to libdevice, to dependent launch and to NVIDIA's special registers."""

from gluonlite.core.dtypes import int32, int64
from gluonlite.language._assembly import inline_asm_elementwise
from gluonlite.language._builtin import builder, builtin
from gluonlite.language._program import num_warps
from gluonlite.language._tensor import tensor
from gluonlite.language.extra import libdevice
from gluonlite.language.nvidia.hopper import gdc_launch_dependents, gdc_wait

__all__ = ["gdc_launch_dependents", "gdc_wait", "globaltimer", "libdevice", "num_threads", "num_warps", "smid"]


@builtin
def num_threads() -> int:
    """Returns how many threads run this code, as a constexpr."""
    return num_warps() * builder().target.warp_size


@builtin
def globaltimer() -> tensor:
    """Returns the GPU's clock, in nanoseconds. Each thread reads it for itself."""
    return inline_asm_elementwise("mov.u64 $0, %globaltimer;", "=l", [], int64, is_pure=False, pack=1)


@builtin
def smid() -> tensor:
    """Returns the number of the multiprocessor that runs this CTA."""
    return inline_asm_elementwise("mov.u32 $0, %smid;", "=r", [], int32, is_pure=False, pack=1)
