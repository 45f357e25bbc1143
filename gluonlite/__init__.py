"""gluonlite: a GPU kernel language with explicit layouts, a small compiler and a CPU simulator.

Programs begin with `import gluonlite as gluon` and `from gluonlite import language as gl`.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from gluonlite import _porting, amd, backends, language, nvidia, runtime, testing
from gluonlite.core.arrays import ArrayView
from gluonlite.core.arrays import view as array_view
from gluonlite.core.errors import (
    CompilationError,
    DriverError,
    Error,
    KernelFault,
    LaunchError,
    LayoutError,
    OutOfResources,
    PerformanceWarning,
    ToolchainError,
    UnsupportedError,
)
from gluonlite.language._aggregate import aggregate
from gluonlite.language._builtin import must_use_result
from gluonlite.language._constexpr import cdiv, constexpr_function, next_power_of_2
from gluonlite.layouts.choices.questions import find_targets_with
from gluonlite.runtime.ahead import GluonASTSource, GPUTarget, compile
from gluonlite.runtime.autotuner import Config, autotune, heuristics
from gluonlite.runtime.cache import remembered
from gluonlite.runtime.compiled import CompiledKernel
from gluonlite.runtime.devices import device_info
from gluonlite.runtime.jit import GluonJITFunction, JITFunction, jit
from gluonlite.runtime.memory import DeviceArray, empty, reinterpret, to_device, to_host
from gluonlite.runtime.plan import record_launches
from gluonlite.runtime.planned import planned
from gluonlite.runtime.scratch import set_allocator
from gluonlite.runtime.timeline import Timeline, timeline

if TYPE_CHECKING:
    from gluonlite import kernels, simulator

__version__ = "0.1.0"

__all__ = [
    "ArrayView",
    "CompilationError",
    "CompiledKernel",
    "Config",
    "DeviceArray",
    "DriverError",
    "Error",
    "GPUTarget",
    "GluonASTSource",
    "GluonJITFunction",
    "JITFunction",
    "KernelFault",
    "LaunchError",
    "LayoutError",
    "OutOfResources",
    "PerformanceWarning",
    "Timeline",
    "ToolchainError",
    "UnsupportedError",
    "aggregate",
    "amd",
    "array_view",
    "autotune",
    "backends",
    "cdiv",
    "compile",
    "constexpr_function",
    "device_info",
    "empty",
    "heuristics",
    "jit",
    "kernels",
    "language",
    "must_use_result",
    "next_power_of_2",
    "nvidia",
    "planned",
    "record_launches",
    "reinterpret",
    "remembered",
    "runtime",
    "set_allocator",
    "simulator",
    "testing",
    "timeline",
    "to_device",
    "to_host",
]

_porting.install()
find_targets_with(current=language.target_info.current_target, named=lambda name: backends.find_target(name)[1])


def __getattr__(name: str) -> ModuleType:
    """The subpackages that are slow to import load on first use."""
    if name in ("kernels", "simulator"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
