"""Functions from the vendors' libraries."""

import sys

from gluonlite.language.extra import cuda, libdevice

__all__ = ["cuda", "libdevice"]

sys.modules[f"{cuda.__name__}.libdevice"] = libdevice
