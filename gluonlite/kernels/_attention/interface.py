"""The attention functions that users call. Each goes straight to its plan, unless torch must know of the call."""

from __future__ import annotations

import sys
from typing import Any

import gluonlite as gluon
from gluonlite.kernels._attention import dispatch
from gluonlite.kernels._attention.checks import LONGEST
from gluonlite.kernels._common.frameworks import is_tensor, needs_torch

Window = tuple[int | None, int | None] | None


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool | str = False,
    scale: float | None = None,
    window: Window = None,
    softcap: float | None = None,
    sinks: Any = None,
    mask: Any = None,
    deterministic: bool = False,
    out: Any = None,
    return_lse: bool = False,
    target: str | None = None,
) -> Any:
    """Computes `softmax(scale * q @ k.T) @ v` for each head, as torch's `scaled_dot_product_attention` does.

    `q` is [batch, heads, queries, dim], and `k` and `v` are [batch, key heads, keys, dim], all float16 or all bfloat16.
    `dim` is a multiple of 8 up to 256, and that of `v` may differ. With fewer key heads, each serves that many
    neighbouring query heads. An operand is copied first unless its rows are contiguous and start on multiples of 16
    bytes.

    - `causal` is False, True or "bottom_right". With True, query `i` sees keys 0 to `i`. With "bottom_right", the
      diagonal ends at the last query and key instead.
    - `scale` defaults to `1 / sqrt(dim)`.
    - `window=(left, right)` keeps the keys that are at most so far from the diagonal. None leaves a side open.
    - `softcap=c` turns a scaled score `s` into `c * tanh(s / c)`.
    - `sinks` has a float32 logit for each query head, which joins the denominator of the softmax.
    - `mask` broadcasts to [batch, heads, queries, keys]. It is True where a query sees a key, or is added to the
      scores.

    A query that sees no key gets zeros. The result goes to `out`, or to a new row-major array. With `return_lse`, it
    comes in a pair with the natural log of each softmax's denominator, as float32 [batch, heads, queries].

    torch tensors get gradients for `q`, `k`, `v` and `sinks`. Equal inputs give equal results, and with `deterministic`
    or torch's deterministic mode they also give equal gradients.
    """
    variant = causal, scale if scale is None else float(scale), window, softcap, target
    if needs_torch((q, k, v, sinks, mask, out), follows_autocast=True) and is_tensor(q if out is None else out):
        from gluonlite.kernels._attention import torch_ops

        return torch_ops.attend(q, k, v, sinks, mask, None, out, return_lse, variant, deterministic)
    return dispatch.forward(q, k, v, sinks, mask, None, out, return_lse, *variant)


def attention_varlen(
    q: Any,
    k: Any,
    v: Any,
    cu_seqlens_q: Any,
    cu_seqlens_k: Any,
    max_seqlen_q: int,
    max_seqlen_k: int,
    *,
    causal: bool | str = False,
    scale: float | None = None,
    window: Window = None,
    softcap: float | None = None,
    sinks: Any = None,
    deterministic: bool = False,
    out: Any = None,
    return_lse: bool = False,
    target: str | None = None,
) -> Any:
    """Computes `attention` within each of the sequences that are packed into arrays of [tokens, heads, dim].

    Sequence `s` has the queries from `cu_seqlens_q[s]` up to `cu_seqlens_q[s + 1]`, and likewise for the keys. These
    are contiguous int32 or int64 arrays on the operands' device. A sequence may be empty. Tokens outside every
    sequence get zeros. `max_seqlen_q` and `max_seqlen_k` are the longest lengths, and only guide the choice of kernel.

    The options are those of `attention`, and the log of the denominators is [heads, tokens].
    """
    variant = causal, scale if scale is None else float(scale), window, softcap, target
    packing = cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k
    if needs_torch((q, k, v, sinks, out), follows_autocast=True) and is_tensor(q if out is None else out):
        from gluonlite.kernels._attention import torch_ops

        return torch_ops.attend(q, k, v, sinks, None, packing, out, return_lse, variant, deterministic)
    return dispatch.forward(q, k, v, sinks, None, dispatch.packing_of(*packing), out, return_lse, *variant)


def attention_paged(
    q: Any,
    k_pages: Any,
    v_pages: Any,
    page_table: Any,
    lengths: Any,
    *,
    scale: float | None = None,
    window: Window = None,
    softcap: float | None = None,
    sinks: Any = None,
    k_scale: Any = None,
    v_scale: Any = None,
    out: Any = None,
    return_lse: bool = False,
    target: str | None = None,
) -> Any:
    """Computes `attention` for the last few tokens of each sequence, over keys and values that are kept in pages.

    `q` is [batch, heads, queries, dim], and the pages are [pages, page size, key heads, dim]. Row `b` of `page_table`
    lists the pages of sequence `b`, whose first `lengths[b]` slots are in use, those of the queries included. The mask
    is causal from the bottom right. Slots that no query sees are not read, and a page number out of range reads as
    zeros.

    The pages have the type of `q`, or an fp8 type. `k_scale` and `v_scale` multiply what they hold. Each is a number,
    or a float32 array with one element or one for each key head. The other options are those of `attention`. There is
    no gradient.
    """
    variant = "bottom_right", scale if scale is None else float(scale), window, softcap, target
    cache = k_pages, v_pages, page_table, lengths
    is_followed = needs_torch((q, k_pages, v_pages, sinks, k_scale, v_scale, out), follows_autocast=True)
    if is_followed and is_tensor(q if out is None else out):
        from gluonlite.kernels._attention import torch_ops

        return torch_ops.attend_paged(q, cache, (k_scale, v_scale), sinks, out, return_lse, variant)
    return dispatch.forward_paged(q, cache, (k_scale, v_scale), sinks, out, return_lse, *variant)


def attention_backward(
    d_out: Any,
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    lse: Any,
    *,
    causal: bool | str = False,
    scale: float | None = None,
    window: Window = None,
    softcap: float | None = None,
    sinks: Any = None,
    mask: Any = None,
    cu_seqlens_q: Any = None,
    cu_seqlens_k: Any = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    d_lse: Any = None,
    deterministic: bool = False,
    target: str | None = None,
) -> tuple[Any, ...]:
    """Gives the gradients `(dq, dk, dv)`, and after them that of any `sinks`, for arrays of any framework.

    `out` and `lse` are what `attention` returned for these operands and options, or with `cu_seqlens_q` and
    `cu_seqlens_k` what `attention_varlen` did. `d_out` and `d_lse` are the gradients of the loss with respect to them.
    """
    if (cu_seqlens_q is None) != (cu_seqlens_k is None):
        raise gluon.LaunchError("only one of `cu_seqlens_q` and `cu_seqlens_k` is given", fix="pass both, or neither")
    packing = None
    if cu_seqlens_q is not None:
        packing = dispatch.packing_of(cu_seqlens_q, cu_seqlens_k, max_seqlen_q or LONGEST, max_seqlen_k or LONGEST)
    variant = causal, scale if scale is None else float(scale), window, softcap, target
    torch = sys.modules.get("torch")
    deterministic = bool(deterministic or (torch and torch.are_deterministic_algorithms_enabled()))
    gradients = dispatch.backward(q, k, v, sinks, mask, packing, (out, lse, d_out, d_lse), deterministic, *variant)
    return gradients[:3] if sinks is None else gradients
