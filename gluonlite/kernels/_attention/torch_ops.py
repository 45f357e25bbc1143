"""Attention under torch's autograd, autocast, `compile` and `export`.

A traced call becomes a `torch.library` op. An eager call that wants gradients uses an autograd function instead, which
costs the host far less. Both have the same arguments, and share their backward pass.
"""

from typing import Any

import torch
from torch import Tensor

import gluonlite as gluon
from gluonlite.kernels._attention import dispatch
from gluonlite.kernels._attention.checks import band_of
from gluonlite.kernels._common.torch_ops import as_optional_tensor, as_scale, as_tensor, autocast, deliver, is_traced

_ARRAYS = "Tensor q, Tensor k, Tensor v, Tensor? sinks, Tensor? mask, Tensor? cu_seqlens_q, Tensor? cu_seqlens_k"
_VARIANT = "bool bottom_right, float? scale, int? left, int? right, float? softcap, str? target"
_OPTIONS = f"SymInt max_seqlen_q, SymInt max_seqlen_k, bool deterministic, {_VARIANT}"
_ARRAY_COUNT = _ARRAYS.count("Tensor")


def _flattened(variant: tuple[Any, ...]) -> tuple[Any, ...]:
    """Gives a `Variant` in the types that an op can take."""
    causal, scale, window, softcap, target = variant
    left, right, bottom_right = band_of(causal, window)
    return bottom_right, scale, left, right, None if softcap is None else float(softcap), target


def _variant(bottom_right: bool, scale: Any, left: Any, right: Any, softcap: Any, target: Any) -> tuple[Any, ...]:
    """Undoes `_flattened`. A causal mask from the top left is a window with a right side of 0."""
    return bottom_right and "bottom_right", scale, (left, right), softcap, target


def _unflattened(arguments: tuple[Any, ...]) -> tuple[Any, bool, tuple[Any, ...]]:
    """Gives the first arguments of `dispatch.forward`, whether gradients must repeat, and the variant."""
    q, k, v, sinks, mask, query_starts, key_starts, longest_queries, longest_keys, deterministic, *variant = arguments
    packing = None
    if query_starts is not None:
        packing = dispatch.packing_of(query_starts, key_starts, longest_queries, longest_keys)
    return (q, k, v, sinks, mask, packing), deterministic, _variant(*variant)


def _forward(*arguments: Any) -> tuple[Tensor, Tensor]:
    operands, _, variant = _unflattened(arguments)
    q, k, v, sinks, mask, packing = operands
    return dispatch.forward(q, k, v, sinks, mask, packing, None, True, *variant)


def _backward(out: Tensor, lse: Tensor, d_out: Tensor, d_lse: Tensor | None, *arguments: Any) -> list[Tensor]:
    operands, deterministic, variant = _unflattened(arguments)
    deterministic = deterministic or torch.are_deterministic_algorithms_enabled()
    q, k, v, sinks, mask, packing = operands
    gradients = dispatch.backward(q, k, v, sinks, mask, packing, (out, lse, d_out, d_lse), deterministic, *variant)
    return [gradient for gradient in gradients if gradient is not None]


def _paged(q: Tensor, k: Tensor, v: Tensor, table: Tensor, lengths: Tensor, sinks: Any, *rest: Any) -> Any:
    k_scale, v_scale, *variant = rest
    return dispatch.forward_paged(q, (k, v, table, lengths), (k_scale, v_scale), sinks, None, True, *_variant(*variant))


def _results_like(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    lse_shape = q.shape[:3] if q.dim() == 4 else (q.shape[1], q.shape[0])
    return q.new_empty((*q.shape[:-1], v.shape[-1])), q.new_empty(lse_shape, dtype=torch.float32)


def _gradients_like(out: Tensor, lse: Tensor, d_out: Tensor, d_lse: Any, *arguments: Any) -> list[Tensor]:
    return [operand.new_empty(operand.shape) for operand in arguments[:4] if operand is not None]


def _define(name: str, schema: str, function: Any, fake: Any) -> Any:
    op = torch.library.custom_op(f"gluonlite::{name}", function, mutates_args=(), schema=schema)
    op.register_fake(fake)
    return op


attention_forward = _define(
    "attention_forward", f"({_ARRAYS}, {_OPTIONS}) -> (Tensor, Tensor)", _forward, _results_like
)
attention_backward = _define(
    "attention_backward",
    f"(Tensor out, Tensor lse, Tensor d_out, Tensor? d_lse, {_ARRAYS}, {_OPTIONS}) -> Tensor[]",
    _backward,
    _gradients_like,
)
attention_paged = _define(
    "attention_paged",
    "(Tensor q, Tensor k_pages, Tensor v_pages, Tensor page_table, Tensor lengths, Tensor? sinks, Tensor? k_scale, "
    f"Tensor? v_scale, {_VARIANT}) -> (Tensor, Tensor)",
    _paged,
    _results_like,
)


def _keep(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[:_ARRAY_COUNT])
    ctx.options = inputs[_ARRAY_COUNT:]
    ctx.set_materialize_grads(False)


def _differentiate(ctx: Any, d_out: Tensor | None, d_lse: Tensor | None) -> tuple[Tensor | None, ...]:
    out, lse, *arrays = ctx.saved_tensors
    d_out = torch.zeros_like(out) if d_out is None else d_out
    # The op suits tensors that are being traced, and it refuses a second derivative rather than dropping it.
    call = attention_backward if is_traced((out, d_out, d_lse)) or torch.is_grad_enabled() else _backward
    gradients = call(out, lse, d_out, d_lse, *arrays, *ctx.options)
    return (*gradients, *[None] * (len(arrays) + len(ctx.options) - len(gradients)))


attention_forward.register_autograd(_differentiate, setup_context=_keep)


class _EagerAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        results = _forward(*arguments)
        _keep(ctx, arguments, results)
        return results

    backward = staticmethod(_differentiate)


def _wants_gradient(*arrays: Any) -> bool:
    return torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in arrays)


def _has_tangent(*arrays: Any) -> bool:
    return any(isinstance(x, Tensor) and torch.autograd.forward_ad.unpack_dual(x).tangent is not None for x in arrays)


def _deliver(results: tuple[Tensor, Tensor], out: Tensor | None, return_lse: bool) -> Any:
    result = deliver(results[0], out)
    return (result, results[1]) if return_lse else result


def _packing(packing: Any) -> tuple[Any, ...]:
    """Gives the four arguments of a packed batch in the types that an op can take."""
    if packing is None:
        return None, None, 0, 0
    if not all(isinstance(length, int | torch.SymInt) for length in packing[2:]):
        packing = dispatch.packing_of(*packing)
    return as_tensor(packing[0]), as_tensor(packing[1]), *packing[2:]


def attend(
    q: Any,
    k: Any,
    v: Any,
    sinks: Any,
    mask: Any,
    packing: Any,
    out: Any,
    return_lse: bool,
    variant: tuple[Any, ...],
    deterministic: bool,
) -> Any:
    """Does what `dispatch.forward` does, with torch watching."""
    if _wants_gradient(mask):
        raise gluon.Error("attention has no gradient for its `mask`", fix="pass `mask.detach()`")
    operands = autocast([as_tensor(x) for x in (q, k, v)], None if out is None else out.dtype)
    arrays = *operands, as_optional_tensor(sinks), as_optional_tensor(mask)
    call = attention_forward if is_traced(arrays) else _EagerAttention.apply
    return _deliver(call(*arrays, *_packing(packing), bool(deterministic), *_flattened(variant)), out, return_lse)


def attend_paged(q: Any, cache: Any, page_scales: Any, sinks: Any, out: Any, return_lse: bool, variant: Any) -> Any:
    """Does what `dispatch.forward_paged` does, with torch watching."""
    arrays = q, *cache, *page_scales, sinks
    if _wants_gradient(*arrays) or _has_tangent(*arrays):
        raise gluon.Error("`attention_paged` has no gradient", fix="detach its inputs, or use torch.no_grad()")
    cache = [as_tensor(array) for array in cache]
    # The cache is never cast, and nor is `out`. So `q` takes the 16-bit type that any of them has.
    types = [array.dtype for array in (*cache[:2], out) if array is not None and array.element_size() == 2]
    (q,) = autocast([as_tensor(q)], types[0] if types else None)
    scales = [as_scale(scale, q) for scale in page_scales]
    results = attention_paged(q, *cache, as_optional_tensor(sinks), *scales, *_flattened(variant))
    return _deliver(results, out, return_lse)


def _define_simple(name: str, results: str, return_lse: bool) -> Any:
    """Defines an op with few arguments. torch sees through it to `attention_forward`, and so knows its gradients."""

    def decomposed(q: Tensor, k: Tensor, v: Tensor, causal: bool = False, scale: Any = None, target: Any = None) -> Any:
        variant = _flattened((causal, scale, None, None, target))
        return _deliver(attention_forward(q, k, v, None, None, None, None, 0, 0, False, *variant), None, return_lse)

    schema = f"(Tensor q, Tensor k, Tensor v, bool causal=False, float? scale=None, str? target=None) -> {results}"
    torch.library.define(f"gluonlite::{name}", schema)
    torch.library.impl(f"gluonlite::{name}", "CompositeImplicitAutograd", decomposed)
    return getattr(torch.ops.gluonlite, name).default


attention = _define_simple("attention", "Tensor", False)
attention_with_lse = _define_simple("attention_with_lse", "(Tensor, Tensor)", True)
