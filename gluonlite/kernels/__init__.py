"""Tuned kernels, written in the public language. They take the arrays of any framework, on a GPU or the host."""

from gluonlite.kernels._attention.interface import attention
from gluonlite.kernels._gemm.matmul import matmul

__all__ = ["attention", "matmul"]
