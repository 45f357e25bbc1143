"""The NVIDIA back end. `hopper` holds what the host passes to kernels; the rest is internal."""

from gluonlite.nvidia import hopper

__all__ = ["hopper"]
