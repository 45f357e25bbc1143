"""Checks the launch options, and turns them into attributes of the LLVM function."""

from __future__ import annotations

import re

from gluonlite.amd.targets import WAVES_PER_SIMD
from gluonlite.core.errors import UnsupportedError
from gluonlite.ir import Kernel

_NUMBER, _RANGE, _FLAG = r"\d{1,4}", r"\d{1,4}(,\d{1,4})?", "true|false"
_TUNING = {
    "amdgpu-agpr-alloc": _RANGE,
    "amdgpu-max-memory-cluster-dwords": _NUMBER,
    "amdgpu-memory-bound": _FLAG,
    "amdgpu-num-sgpr": _NUMBER,
    "amdgpu-num-vgpr": _NUMBER,
    "amdgpu-sched-strategy": "max-occupancy|max-ilp|max-memory-clause|iterative-ilp|iterative-maxocc|iterative-minreg",
    "amdgpu-unroll-threshold": _NUMBER,
    "amdgpu-wave-limiter": _FLAG,
    "amdgpu-waves-per-eu": _RANGE,
}
"""These are the attributes that `llvm_fn_attrs` may set, with the patterns of their values.

They only tune scheduling and register allocation. Any other might make the card disagree with the simulator.
"""


def check_options(kernel: Kernel) -> None:
    """Refuses the launch options that these chips cannot honour."""
    options = kernel.options

    def refuse(what: str, fix: str) -> None:
        raise UnsupportedError(f"{what} is not supported on {kernel.target.name}", fix=fix, location=kernel.location)

    if options.maxnreg:
        refuse("maxnreg", "limit registers with `waves_per_eu`")
    if options.launch_pdl:
        refuse("launch_pdl", "leave it out")
    if options.waves_per_eu > WAVES_PER_SIMD:
        refuse(f"waves_per_eu={options.waves_per_eu}", f"use 0 to {WAVES_PER_SIMD}")
    for name, value in options.llvm_fn_attrs:
        if name not in _TUNING:
            refuse(f"the attribute {name!r} in llvm_fn_attrs", f"use only {', '.join(_TUNING)}")
        if not re.fullmatch(_TUNING[name], value, re.ASCII):
            refuse(f"the value {value!r} of {name}", f"give one that matches `{_TUNING[name]}`")


def function_attributes(kernel: Kernel, threads: int) -> list[str]:
    """Returns the attributes as LLVM spells them."""
    attributes = {"amdgpu-flat-work-group-size": f"{threads},{threads}", "uniform-work-group-size": "true"}
    if waves := kernel.options.waves_per_eu:
        attributes["amdgpu-waves-per-eu"] = f"{waves},{waves}"
    return [f'"{name}"="{value}"' for name, value in (attributes | dict(kernel.options.llvm_fn_attrs)).items()]
