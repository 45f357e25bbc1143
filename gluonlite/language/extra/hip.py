"""Triton's path to libdevice on AMD. The functions are the same on every target."""

from gluonlite.language.extra import libdevice

__all__ = ["libdevice"]
