"""NVIDIA's instructions, a module for each generation of chip."""

import sys

from gluonlite.language.nvidia import ampere, blackwell, hopper, rubin

__all__ = ["ampere", "blackwell", "hopper", "rubin"]

# A later chip's module holds some of an earlier one's, and programs import from those under either path.
for _chip in (hopper, blackwell, rubin):
    for _name, _member in vars(_chip).items():
        if _name in ("async_copy", "clc", "cluster", "mbarrier", "tma"):
            sys.modules[f"{_chip.__name__}.{_name}"] = _member
