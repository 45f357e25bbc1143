"""Finds the parts of ROCm, which may be installed in a folder of its own or as wheels in site-packages."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from pathlib import Path

# A wheel cannot hold links, so it has the runtime only under its versioned name.
RUNTIME_NAMES = ("libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6")


def loaded_runtime() -> Path | None:
    """Return the copy of the HIP runtime that this process has loaded, such as torch's, if it has one."""
    maps = Path("/proc/self/maps")
    found = maps.exists() and re.search(rb"(?m) (/.*/libamdhip64[^/\n]*\.so[.\d]*)$", maps.read_bytes())
    return Path(os.fsdecode(found[1])) if found else None


def roots() -> list[Path]:
    """Return the folders that may hold ROCm, in the order in which they are searched."""
    chosen = [Path(path)] if (path := os.environ.get("ROCM_PATH")) else []
    in_use = [runtime.parent.parent] if (runtime := loaded_runtime()) else []
    wheel = importlib.util.find_spec("_rocm_sdk_core")
    from_wheel = [Path(folder) for folder in (wheel and wheel.submodule_search_locations) or ()]
    return [*chosen, *in_use, *from_wheel, Path("/opt/rocm")]


def runtime_candidates() -> list[str]:
    """Return the paths and names under which to try loading the HIP runtime.

    A stream or an allocation means nothing to any copy but its own, so a copy that is loaded is the only candidate.
    """
    if runtime := loaded_runtime():
        return [str(runtime)]
    torch = [Path(folder) for folder in getattr(sys.modules.get("torch"), "__path__", ())]
    paths = [root / "lib" / name for root in [*torch, *roots()] for name in RUNTIME_NAMES]
    return [*(str(path) for path in paths if path.exists()), *RUNTIME_NAMES]


def tool_folders() -> list[Path]:
    """Return the folders that may hold LLVM's tools."""
    return [root / folder for root in roots() for folder in ("lib/llvm/bin", "llvm/bin")]


def bitcode_folders() -> list[Path]:
    """Return the folders that may hold the device libraries."""
    return [root / folder for root in roots() for folder in ("amdgcn/bitcode", "lib/llvm/amdgcn/bitcode")]
