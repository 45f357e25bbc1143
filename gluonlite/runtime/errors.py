"""Where Gluon programs look for `OutOfResources`."""

from gluonlite.core.errors import OutOfResources

__all__ = ["OutOfResources"]
