"""Functions from the vendors' libraries."""

from gluonlite.language.extra import cuda, hip, libdevice

__all__ = ["cuda", "hip", "libdevice"]
