"""Allocates the results of each kind of call, and hands the work to the kernels that suit its target and shape.

These functions are planned: a call with the types and shapes of an earlier one only repeats that one's launches. They
take the fields of a `Variant` one by one, since a plan is found sooner from those than from a tuple.
"""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import ArrayView, cdiv
from gluonlite import language as gl
from gluonlite.kernels._attention import checks
from gluonlite.kernels._attention.checks import Variant
from gluonlite.kernels._attention.hopper import backward_launch, forward_launch
from gluonlite.kernels._attention.ledger import Upstream
from gluonlite.kernels._attention.portable import backward as portable_backward
from gluonlite.kernels._attention.portable import forward as portable_forward
from gluonlite.kernels._attention.workload import AttentionCall, new_array
from gluonlite.kernels._common.operands import reshaped, views


def _suits_wgmma(work: AttentionCall) -> bool:
    """TMA cannot describe pages, or an empty array."""
    return work.device.target.name == "sm_90a" and work.paging is None and 0 not in (*work.q.shape, *work.k.shape)


def _has_few_queries(work: AttentionCall) -> bool:
    """Says whether tiles of 128 queries from one head would be mostly empty, or too few for the card."""
    sequences, queries = work.sequences, work.longest_queries
    tiles = (sequences.packed or sequences.batch) * sequences.heads * cdiv(queries, 128)
    leaves_card_idle = 4 * tiles <= work.device.multiprocessors and work.keys_in_reach >= 4096
    return queries <= 32 or queries * sequences.group <= 64 or leaves_card_idle


def _lse_shape(q: ArrayView) -> tuple[int, ...]:
    return q.shape[:3] if len(q.shape) == 4 else (q.shape[1], q.shape[0])


def _as_batch(view: ArrayView) -> ArrayView:
    return view if len(view.shape) == 4 else checks.heads_first(view)


def _attend(work: AttentionCall, q: ArrayView, inputs: Any, out: ArrayView | None, return_lse: bool) -> Any:
    shape = (*q.shape[:-1], work.v.shape[3])
    if out is None:
        out = new_array(shape, q.dtype, q)
    else:
        checks.check_out(out, shape, q, *inputs)
    lse = new_array(_lse_shape(q), gl.float32, q) if return_lse else None
    if 0 not in shape:
        family = forward_launch if _suits_wgmma(work) and not _has_few_queries(work) else portable_forward
        family.attend(work, _as_batch(out), lse)
    return (out, lse) if return_lse else out


def _check(q: Any, k: Any, v: Any, sinks: Any, mask: Any, packing: Any, variant: Variant) -> AttentionCall:
    if packing is None:
        return checks.dense(q, k, v, sinks, mask, variant)
    if mask is not None:
        raise gluon.LaunchError("a packed batch takes no `mask`", fix="use `causal` and `window`, or a dense batch")
    return checks.packed(q, k, v, sinks, packing, variant)


@gluon.planned(outputs=["out"])
def forward(
    q: Any, k: Any, v: Any, sinks: Any, mask: Any, packing: Any, out: Any, return_lse: bool, *variant: Any
) -> Any:
    """Runs `attention`, or with `packing` `attention_varlen`."""
    work = _check(q, k, v, sinks, mask, packing, Variant(*variant))
    return _attend(work, q, (k, v, sinks, mask, *(packing or ())[:2]), out, return_lse)


@gluon.planned(outputs=["out"])
def forward_paged(q: Any, cache: Any, page_scales: Any, sinks: Any, out: Any, return_lse: bool, *variant: Any) -> Any:
    """Runs `attention_paged`."""
    return _attend(checks.paged(q, cache, page_scales, sinks, Variant(*variant)), q, (*cache, sinks), out, return_lse)


def _upstream(work: AttentionCall, q: ArrayView, results: Any) -> Upstream:
    given = dict(zip(Upstream._fields, results))
    views(q=q, **{name: view for name, view in given.items() if view is not None or name != "d_lse"})
    for name, view in given.items():
        if name.endswith("out"):
            checks.expect_array(name, view, (*q.shape[:-1], work.v.shape[3]), [q.dtype])
            given[name] = checks.aligned(_as_batch(view), work.device.target)
        elif view is not None:
            checks.expect_array(name, view, _lse_shape(q), [gl.float32])
            given[name] = reshaped(view, (1, *view.shape)[-3:], (0, *view.strides)[-3:])
    return Upstream(**given)


@gluon.planned
def backward(
    q: Any, k: Any, v: Any, sinks: Any, mask: Any, packing: Any, results: Any, deterministic: bool, *variant: Any
) -> Any:
    """Gives the gradients of q, k, v and the sinks. `results` has the fields of an `Upstream`."""
    work = _check(q, k, v, sinks, mask, packing, Variant(*variant))
    if work.k.shape[1] and not work.sequences.heads:
        raise gluon.LaunchError("`q` has no heads, but `k` has some", fix="give each head of keys a query head")
    upstream = _upstream(work, q, results)
    dq, dk, dv = (new_array(view.shape, q.dtype, q) for view in (q, k, v))
    d_sinks = sinks and new_array(sinks.shape, gl.float32, q)
    gradients = _as_batch(dq), _as_batch(dk), _as_batch(dv)
    if _suits_wgmma(work) and max(q.shape[-1], v.shape[-1]) <= backward_launch.WIDEST:
        backward_launch.differentiate(work, upstream, gradients, d_sinks, deterministic)
    else:
        portable_backward.differentiate(work, upstream, gradients, d_sinks)
    return dq, dk, dv, d_sinks


def packing_of(cu_seqlens_q: Any, cu_seqlens_k: Any, max_seqlen_q: Any, max_seqlen_k: Any) -> Any:
    """Gives the `packing` of a call. The longest lengths are rounded up, so that similar batches share a plan."""
    try:
        longest_queries, longest_keys = max(int(max_seqlen_q), 1), max(int(max_seqlen_k), 1)
    except (TypeError, ValueError):
        summary = f"`max_seqlen_q` and `max_seqlen_k` cannot be {max_seqlen_q!r} and {max_seqlen_k!r}"
        raise gluon.LaunchError(summary, fix="pass the longest lengths, or any integers above them") from None
    return cu_seqlens_q, cu_seqlens_k, gluon.next_power_of_2(longest_queries), gluon.next_power_of_2(longest_keys)
