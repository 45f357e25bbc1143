"""What the host passes to Blackwell kernels. They are not supported, but programs import this beside `hopper`."""

from gluonlite.nvidia.hopper import TensorDescriptor

__all__ = ["TensorDescriptor"]
