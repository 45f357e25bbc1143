"""The NVIDIA back end. `hopper` and `blackwell` hold what the host passes to kernels; the rest is internal."""

from gluonlite.nvidia import blackwell, hopper

__all__ = ["blackwell", "hopper"]
