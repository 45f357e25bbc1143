"""The library kernels as `torch.library` ops. Importing this registers them under `torch.ops.gluonlite`.

Under `torch.compile`, the functions of `gluonlite.kernels` call these by themselves.
"""

from gluonlite.kernels._attention.torch_ops import (
    attention,
    attention_backward,
    attention_forward,
    attention_paged,
    attention_with_lse,
)
from gluonlite.kernels._gemm.torch_ops import grouped_matmul, linear, matmul

__all__ = [
    "attention",
    "attention_backward",
    "attention_forward",
    "attention_paged",
    "attention_with_lse",
    "grouped_matmul",
    "linear",
    "matmul",
]
