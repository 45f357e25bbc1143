"""The inner modules of Gluon and Triton that programs import from, such as `language.core` and `language._layouts`.

They are all this one module, which has every name of `gl`, every layout class, and the few names below.
"""

from __future__ import annotations

import sys
from typing import Any

from gluonlite import layouts
from gluonlite.language._aggregate import aggregate as _aggregate  # noqa: F401
from gluonlite.language._builtin import builtin, must_use_result
from gluonlite.language._constexpr import constexpr_function
from gluonlite.language._constexpr import unwrap as _unwrap_shape  # noqa: F401
from gluonlite.language._types import get_int_dtype

__all__ = ["builtin", "constexpr_function", "extern", "get_int_dtype", "must_use_result"]

extern = builtin

_OTHER_PATHS = ("_core", "_layouts", "_math", "_standard", "random", "standard", "amd._layouts")


def install_other_paths() -> None:
    """Makes this module importable under its other names."""
    for name in _OTHER_PATHS:
        path = f"{__package__}.{name}"
        parent, _, last = path.rpartition(".")
        sys.modules[path] = sys.modules[__name__]
        setattr(sys.modules[parent], last, sys.modules[__name__])


def __getattr__(name: str) -> Any:
    for module in (sys.modules[__package__], layouts, sys.modules.get(f"{__package__}.amd")):
        if not name.startswith("__") and hasattr(module, name):
            return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
