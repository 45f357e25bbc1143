"""The matrix products as `torch.library` ops, with their gradients.

Each op has an eager twin, a `torch.autograd.Function` with the same gradient, which costs the host a third as much.
A form that has no gradient still runs, and raises an error only if a backward pass reaches it.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

import gluonlite as gluon
from gluonlite import kernels
from gluonlite.kernels._common.torch_ops import as_optional_tensor, as_scale, as_tensor, autocast, deliver, is_traced
from gluonlite.kernels._gemm.grouped import launch_grouped, launch_sums_by_group
from gluonlite.kernels._gemm.int4 import Int4Weight, launch_dequantize
from gluonlite.kernels._gemm.linear import launch_int4_linear, launch_linear
from gluonlite.kernels._gemm.matmul import launch_matmul
from gluonlite.kernels._gemm.product import SCALE_BLOCK

Gradients: TypeAlias = tuple[Tensor | None, ...]


def _differentiable(op: Any, launch: Callable[..., Tensor], keep: Any, backward: Any) -> Callable[..., Tensor]:
    """Gives `op` its gradient, and returns a function that calls either it or its eager twin, which runs `launch`."""
    op.register_autograd(backward, setup_context=keep)

    def forward(ctx: Any, *inputs: Any) -> Tensor:
        keep(ctx, inputs, output := launch(*inputs))
        return output

    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    twin: Any = type(op._name.title().replace("_", ""), (torch.autograd.Function,), members)

    def call(*inputs: Any) -> Tensor:
        return op(*inputs) if is_traced(inputs) else twin.apply(*inputs)

    return call


def no_gradient(what: str) -> gluon.Error:
    return gluon.Error(
        f"{what} has no gradient", fix="detach its inputs, or write its backward in an autograd.Function"
    )


def product_like(a: Tensor, b: Tensor, out_dtype: torch.dtype | None = None, *_: Any, **__: Any) -> Tensor:
    """An empty tensor like the result of `matmul`. Wrong shapes are refused when the op runs."""
    shape = (*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *b.shape[-1:])
    return a.new_empty(shape, dtype=out_dtype or (torch.bfloat16 if a.element_size() == 1 else a.dtype))


def _matmul(
    a: Tensor,
    b: Tensor,
    out_dtype: torch.dtype | None = None,
    scale_a: Tensor | None = None,
    scale_b: Tensor | None = None,
    fast_accum: bool = False,
    target: str | None = None,
    tune: bool = False,
) -> Tensor:
    """`gluonlite.kernels.matmul`. 16-bit operands have gradients, and scales do not."""
    return launch_matmul(a, b, None, out_dtype, scale_a, scale_b, fast_accum, None, None, target, tune)


def _keep_matmul(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, _, scale_a, scale_b, _, ctx.target, ctx.tune = inputs
    ctx.save_for_backward(a, b, scale_a, scale_b)


def _matmul_gradients(ctx: Any, gradient: Tensor) -> Gradients:
    a, b, scale_a, scale_b = ctx.saved_tensors
    if a.element_size() == 1 or any(ctx.needs_input_grad[3:5]):
        raise no_gradient("a matmul of fp8" if a.element_size() == 1 else "the scale of a matmul")
    if scale_a is not None:
        gradient = gradient * scale_a.reshape(-1, 1)
    if scale_b is not None:
        gradient = gradient * scale_b.reshape(1, -1)
    gradient, options = gradient.to(a.dtype), {"target": ctx.target, "tune": ctx.tune}
    of_a = kernels.matmul(gradient, b.mT, **options).sum_to_size(a.shape) if ctx.needs_input_grad[0] else None
    of_b = kernels.matmul(a.mT, gradient, **options).sum_to_size(b.shape) if ctx.needs_input_grad[1] else None
    return of_a, of_b, *[None] * 6


matmul = torch.library.custom_op("gluonlite::matmul", _matmul, mutates_args=())
matmul.register_fake(product_like)
_call_matmul = _differentiable(matmul, _matmul, _keep_matmul, _matmul_gradients)


def matmul_in_torch(
    a: Any,
    b: Any,
    out: Any,
    out_dtype: Any,
    scale_a: Any,
    scale_b: Any,
    fast_accum: bool,
    epilogue: Any,
    epilogue_args: Any,
    target: str | None,
    tune: bool,
) -> Tensor:
    """Does what `launch_matmul` does, with torch watching."""
    if out is not None:
        out_dtype = out.dtype
    elif out_dtype is not None and not isinstance(out_dtype, torch.dtype):
        out_dtype = _torch_dtype(out_dtype)
    a, b = as_tensor(a), as_tensor(b)
    inputs = a, b, out_dtype, as_scale(scale_a, a), as_scale(scale_b, a), bool(fast_accum), target, bool(tune)
    if epilogue is None:
        return deliver(_call_matmul(*inputs), out)

    from gluonlite.kernels._gemm.epilogue_torch_ops import matmul_with_epilogue

    return deliver(matmul_with_epilogue(inputs, epilogue, epilogue_args), out)


def _torch_dtype(dtype: Any) -> torch.dtype:
    """Gives torch's form of one of our dtypes, of NumPy's, or of a name, in steps that torch can trace."""
    if isinstance(dtype, gluon.language.dtype):
        return getattr(torch, str(dtype.array_name))
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype)
    if name not in ("float16", "bfloat16", "float32"):
        raise gluon.LaunchError(f"`out_dtype` cannot be {name}", fix="use float16, bfloat16 or float32")
    return getattr(torch, name)


def _linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, target: str | None = None, tune: bool = False
) -> Tensor:
    """`gluonlite.kernels.linear` with a 16-bit weight."""
    return launch_linear(x, weight, bias, target, tune)


def _keep_linear(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, bias, ctx.target, ctx.tune = inputs
    ctx.bias_shape = None if bias is None else bias.shape
    ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)


def _rows(x: Tensor) -> Tensor:
    return x.unsqueeze(0).flatten(0, -2)


def _bias_gradient(ctx: Any, gradient: Tensor) -> Tensor:
    sums = _rows(gradient).sum(0, dtype=torch.float32)
    return (sums.sum() if ctx.bias_shape.numel() == 1 else sums).reshape(ctx.bias_shape)


def _linear_gradients(ctx: Any, gradient: Tensor) -> Gradients:
    (x, weight), needed, options = ctx.saved_tensors, ctx.needs_input_grad, {"target": ctx.target, "tune": ctx.tune}
    of_x = _product_with(gradient, weight, options) if needed[0] else None
    of_weight = kernels.matmul(_rows(gradient).T, _rows(x), **options) if needed[1] else None
    return of_x, of_weight, _bias_gradient(ctx, gradient) if len(needed) > 2 and needed[2] else None, None, None


def _product_with(gradient: Tensor, weight: Tensor, options: dict[str, Any]) -> Tensor:
    return kernels.matmul(_rows(gradient), weight, **options).view(*gradient.shape[:-1], weight.shape[1])


linear = torch.library.custom_op("gluonlite::linear", _linear, mutates_args=())
linear.register_fake(lambda x, weight, *_, **__: x.new_empty(*x.shape[:-1], weight.shape[0]))
_call_linear = _differentiable(linear, _linear, _keep_linear, _linear_gradients)


@torch.library.custom_op("gluonlite::dequantize_int4", mutates_args=())
def dequantize_int4(words: Tensor, scales: Tensor, shape: Sequence[int], group: int, target: str | None) -> Tensor:
    """`Int4Weight.dequantize`."""
    return launch_dequantize(words, scales, tuple(shape), group, target)


dequantize_int4.register_fake(lambda words, scales, shape, *_: scales.new_empty(shape))


def _int4_linear(
    x: Tensor,
    words: Tensor,
    scales: Tensor,
    N: int,
    K: int,
    group: int,
    bias: Tensor | None,
    target: str | None,
    tune: bool,
) -> Tensor:
    """`gluonlite.kernels.linear` with the parts of an `Int4Weight`. `x` and `bias` have gradients."""
    return launch_int4_linear(x, words, scales, N, K, group, bias, target, tune)


def _keep_int4(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, words, scales, *ctx.shape, ctx.group, bias, ctx.target, ctx.tune = inputs
    ctx.bias_shape = None if bias is None else bias.shape
    ctx.save_for_backward(words, scales)


def _int4_gradients(ctx: Any, gradient: Tensor) -> Gradients:
    if ctx.needs_input_grad[2]:
        raise no_gradient("a four-bit weight")
    of_x = None
    if ctx.needs_input_grad[0]:
        weight = dequantize_int4(*ctx.saved_tensors, ctx.shape, ctx.group, ctx.target)
        of_x = _product_with(gradient, weight, {"target": ctx.target, "tune": ctx.tune})
    return of_x, *[None] * 5, _bias_gradient(ctx, gradient) if ctx.needs_input_grad[6] else None, None, None


int4_linear = torch.library.custom_op("gluonlite::int4_linear", _int4_linear, mutates_args=())
int4_linear.register_fake(lambda x, words, scales, N, *_: x.new_empty(*x.shape[:-1], N))
_call_int4_linear = _differentiable(int4_linear, _int4_linear, _keep_int4, _int4_gradients)


def linear_in_torch(x: Tensor, weight: Any, bias: Any, target: str | None, tune: bool) -> Tensor:
    """What `gluonlite.kernels.linear` does when torch must see it, or under autocast."""
    if not isinstance(weight, Int4Weight):
        return _call_linear(*autocast((x, as_tensor(weight), as_optional_tensor(bias))), target, bool(tune))
    words, scales = as_tensor(weight.words), as_tensor(weight.scales)
    x, bias = autocast((x, as_optional_tensor(bias)), scales.dtype)
    return _call_int4_linear(x, words, scales, *weight.shape, weight.group, bias, target, bool(tune))


def _grouped_matmul(a: Tensor, b: Tensor, ends: Tensor, target: str | None = None) -> Tensor:
    """`gluonlite.kernels.grouped_matmul`."""
    return launch_grouped(a, b, ends, target)


@torch.library.custom_op("gluonlite::sums_by_group", mutates_args=())
def _sums_by_group(a: Tensor, gradient: Tensor, ends: Tensor, target: str | None) -> Tensor:
    """The gradient of the `b` of a grouped product: `a[rows].T @ gradient[rows]` for the rows of each group.

    The kernel sums whole steps of rows, so each group is first moved to the start of a step and followed by zeros.
    """
    tokens, groups = len(a), len(ends)
    ends = torch.nn.functional.pad(ends, (1, 0)).clamp(0, tokens).cummax(0).values
    padded_sizes = (ends.diff() // SCALE_BLOCK + 1) * SCALE_BLOCK
    depths = torch.nn.functional.pad(padded_sizes.cumsum(0, dtype=torch.int32), (1, 0))
    rows = torch.arange(tokens, dtype=torch.int32, device=a.device)
    group = torch.searchsorted(ends, rows, right=True) - 1
    places = (rows - ends[group] + depths[group]).long()
    moved = [x.new_zeros(tokens + groups * SCALE_BLOCK, x.shape[1]).index_copy_(0, places, x) for x in (a, gradient)]
    return launch_sums_by_group(moved[0], moved[1], depths, target)


_sums_by_group.register_fake(lambda a, gradient, ends, _: a.new_empty(ends.shape[0], a.shape[1], gradient.shape[1]))


def _keep_grouped(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.target = inputs[3]
    ctx.save_for_backward(*inputs[:3])


def _grouped_gradients(ctx: Any, gradient: Tensor) -> Gradients:
    a, b, ends = ctx.saved_tensors
    of_a = kernels.grouped_matmul(gradient, b.mT, ends, target=ctx.target) if ctx.needs_input_grad[0] else None
    of_b = _sums_by_group(a, gradient, ends, ctx.target) if ctx.needs_input_grad[1] else None
    return of_a, of_b, None, None


grouped_matmul = torch.library.custom_op("gluonlite::grouped_matmul", _grouped_matmul, mutates_args=())
grouped_matmul.register_fake(lambda a, b, *_, **__: a.new_empty(a.shape[0], b.shape[2]))
_call_grouped = _differentiable(grouped_matmul, _grouped_matmul, _keep_grouped, _grouped_gradients)


def grouped_in_torch(a: Tensor, b: Any, ends: Any, target: str | None) -> Tensor:
    """Does what `launch_grouped` does, with torch watching."""
    return _call_grouped(a, as_tensor(b), as_tensor(ends), target)
