"""Triton's path to libdevice and to dependent launch."""

from gluonlite.language.extra import libdevice
from gluonlite.language.nvidia.hopper import gdc_launch_dependents, gdc_wait

__all__ = ["gdc_launch_dependents", "gdc_wait", "libdevice"]
