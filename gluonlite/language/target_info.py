"""Questions about the target: in a kernel the one it is compiled for, and on the host the default one."""

from __future__ import annotations

import importlib

from gluonlite.core.target import Target
from gluonlite.language._builtin import active_builder
from gluonlite.language._constexpr import constexpr_function

__all__ = ["cuda_capability_geq", "current_target", "is_cuda", "is_hip", "is_hip_cdna3", "is_hip_cdna4"]


@constexpr_function
def current_target() -> Target:
    """Returns the target, with its `backend`, `arch` and `warp_size`."""
    if compiling := active_builder.get():
        return compiling.target
    # Only the runtime knows the devices, and it builds on the language.
    return importlib.import_module("gluonlite.runtime.devices").device_info().target


@constexpr_function
def is_cuda() -> bool:
    """Says whether the target is NVIDIA's."""
    return current_target().backend == "cuda"


@constexpr_function
def cuda_capability_geq(major: int, minor: int = 0) -> bool:
    """Says whether the target is NVIDIA's, of at least this compute capability."""
    return is_cuda() and int(current_target().arch) >= 10 * major + minor


@constexpr_function
def is_hip() -> bool:
    """Says whether the target is AMD's."""
    return current_target().backend == "hip"


@constexpr_function
def is_hip_cdna3() -> bool:
    """Says whether the target is gfx942."""
    return current_target().arch == "gfx942"


@constexpr_function
def is_hip_cdna4() -> bool:
    """Says whether the target is gfx950."""
    return current_target().arch == "gfx950"
