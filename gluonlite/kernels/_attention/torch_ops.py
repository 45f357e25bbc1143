"""Attention as `torch.library` ops."""

import torch

import gluonlite as gluon


@torch.library.custom_op("gluonlite::attention", mutates_args=())
def attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool = False,
    scale: float | None = None,
    target: str | None = None,
) -> torch.Tensor:
    """`gluonlite.kernels.attention`. It has no gradient."""
    return gluon.kernels.attention(q, k, v, causal=causal, scale=scale, target=target)


@torch.library.custom_op("gluonlite::attention_with_lse", mutates_args=())
def attention_with_lse(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool = False,
    scale: float | None = None,
    target: str | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """`gluonlite.kernels.attention` with `return_lse`."""
    return gluon.kernels.attention(q, k, v, causal=causal, scale=scale, return_lse=True, target=target)


attention.register_fake(lambda q, *_, **__: q.new_empty(q.shape))
attention_with_lse.register_fake(
    lambda q, *_, **__: (q.new_empty(q.shape), q.new_empty(q.shape[:3], dtype=torch.float32))
)
