"""The newer name of `gfx1250`."""

from gluonlite.amd.gfx1250 import TensorDescriptor

__all__ = ["TensorDescriptor"]
