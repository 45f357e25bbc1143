"""The matrix products as `torch.library` ops."""

from typing import Any

import torch

import gluonlite as gluon


@torch.library.custom_op("gluonlite::matmul", mutates_args=())
def matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    out_dtype: torch.dtype | None = None,
    scale_a: torch.Tensor | None = None,
    scale_b: torch.Tensor | None = None,
    fast_accum: bool = False,
    target: str | None = None,
) -> torch.Tensor:
    """`gluonlite.kernels.matmul`. Unscaled products of 16-bit operands have gradients."""
    return gluon.kernels.matmul(
        a, b, out_dtype=out_dtype, scale_a=scale_a, scale_b=scale_b, fast_accum=fast_accum, target=target
    )


@matmul.register_fake
def _product_like(
    a: torch.Tensor, b: torch.Tensor, out_dtype: torch.dtype | None = None, *_: Any, **__: Any
) -> torch.Tensor:
    shape = (*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return a.new_empty(shape, dtype=out_dtype or (torch.bfloat16 if a.element_size() == 1 else a.dtype))


def _keep_operands(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    a, b, _, scale_a, scale_b, _, ctx.target = inputs
    ctx.is_plain = scale_a is None and scale_b is None and a.element_size() == 2
    ctx.save_for_backward(a, b)


def _product_gradients(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    if not ctx.is_plain:
        raise gluon.Error("a scaled or fp8 matmul has no gradient", fix="call it under torch.no_grad()")
    a, b = ctx.saved_tensors
    gradient = gradient.to(a.dtype)
    of_a = matmul(gradient, b.mT, target=ctx.target).sum_to_size(a.shape) if ctx.needs_input_grad[0] else None
    of_b = matmul(a.mT, gradient, target=ctx.target).sum_to_size(b.shape) if ctx.needs_input_grad[1] else None
    return of_a, of_b, None, None, None, None, None


matmul.register_autograd(_product_gradients, setup_context=_keep_operands)


def traced_matmul(
    a: torch.Tensor,
    b: torch.Tensor,
    out: Any,
    out_dtype: Any,
    scales: tuple[Any, Any],
    fast_accum: bool,
    epilogue: Any,
    target: str | None,
) -> torch.Tensor:
    """What `gluonlite.kernels.matmul` does under `torch.compile`."""
    if epilogue is not None:
        raise gluon.Error("torch.compile cannot trace an epilogue", fix="wrap this call in a torch.library.custom_op")
    if out is not None:
        out_dtype = out.dtype
    elif out_dtype is not None and not isinstance(out_dtype, torch.dtype):
        out_dtype = getattr(torch, out_dtype.array_name)
    scale_a, scale_b = (
        a.new_full((1,), scale, dtype=torch.float32) if isinstance(scale, (int, float)) else scale for scale in scales
    )
    product = torch.ops.gluonlite.matmul(a, b, out_dtype, scale_a, scale_b, fast_accum, target)
    return product if out is None else out.copy_(product)
