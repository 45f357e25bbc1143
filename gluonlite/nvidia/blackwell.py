"""Describes arrays to Blackwell's TMA, on the host. The descriptors are Hopper's."""

from gluonlite.nvidia.hopper import TensorDescriptor, TensorDescriptorIm2Col

__all__ = ["TensorDescriptor", "TensorDescriptorIm2Col"]
