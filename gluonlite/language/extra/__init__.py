"""Functions from the vendors' libraries."""

import sys

from gluonlite.language.extra import cuda, hip, libdevice

__all__ = ["cuda", "hip", "libdevice"]

sys.modules[f"{cuda.__name__}.libdevice"] = sys.modules[f"{hip.__name__}.libdevice"] = libdevice
