"""Functions from the vendors' libraries."""

from gluonlite.language.extra import cuda, libdevice

__all__ = ["cuda", "libdevice"]
