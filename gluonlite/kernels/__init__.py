"""Tuned kernels, written in the public language. They take the arrays of any framework, on a GPU or the host."""

from gluonlite.kernels._attention.interface import attention, attention_backward, attention_paged, attention_varlen
from gluonlite.kernels._gemm.matmul import matmul

__all__ = ["attention", "attention_backward", "attention_paged", "attention_varlen", "matmul"]
