"""Which kernels serve which target."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import gluonlite as gluon

_TUNED = {"sm_90a": "hopper.launch", "gfx942": "cdna", "gfx950": "cdna"}
_FAMILIES = {"attention": _TUNED, "gemm": _TUNED | dict.fromkeys(["sm_80", "sm_86", "sm_89"], "ampere")}


@functools.cache
def kernels_for(target: Any, name: str) -> Any:
    """The module that has the kernel `name` for a target."""
    if target.name not in _FAMILIES[name]:
        raise gluon.UnsupportedError(
            f"the library has no {name} kernel for {target.name}", fix=f"use one of {', '.join(_FAMILIES[name])}"
        )
    return importlib.import_module(f"gluonlite.kernels._{name}.{_FAMILIES[name][target.name]}")
