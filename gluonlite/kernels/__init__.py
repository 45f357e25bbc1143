"""Tuned kernels, written in the public language. They take the arrays of any framework, on a GPU or the host."""

from gluonlite.kernels._attention.interface import attention, attention_backward, attention_paged, attention_varlen
from gluonlite.kernels._gemm.grouped import grouped_matmul
from gluonlite.kernels._gemm.int4 import Int4Weight, quantize_int4
from gluonlite.kernels._gemm.linear import linear
from gluonlite.kernels._gemm.matmul import matmul

__all__ = [
    "Int4Weight",
    "attention",
    "attention_backward",
    "attention_paged",
    "attention_varlen",
    "grouped_matmul",
    "linear",
    "matmul",
    "quantize_int4",
]
