"""Checks the arguments of attention, and turns them into an `AttentionCall`."""

from __future__ import annotations

import dataclasses
import math
import numbers
from typing import Any, NamedTuple

import gluonlite as gluon
from gluonlite import ArrayView
from gluonlite import language as gl
from gluonlite.kernels._attention.parts.rows import Paging
from gluonlite.kernels._attention.parts.scoring import Scoring
from gluonlite.kernels._attention.parts.segments import Sequences
from gluonlite.kernels._attention.workload import AttentionCall, new_array
from gluonlite.kernels._common.cdna.tiles import steps_of
from gluonlite.kernels._common.finish import Finish
from gluonlite.kernels._common.operands import expect_dtype, has_aligned_rows, overlap, overlaps_itself, reshaped, views
from gluonlite.kernels._common.strided import sum_into

_HALVES = (gl.float16, gl.bfloat16)
_FP8 = (gl.float8e4nv, gl.float8e5, gl.float8e4b8, gl.float8e5b16)
_INTEGERS = (gl.int32, gl.int64)
_TARGETS = ("sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a", "sm_103a", "sm_120a", "gfx942", "gfx950")
_WIDEST = 256
LONGEST = 2**29
"""Kernels add a position to a window and to a difference of lengths, all in 32 bits."""


class Variant(NamedTuple):
    """The options of a call that are not arrays, as the caller gave them."""

    causal: Any
    scale: Any
    window: Any
    softcap: Any
    target: str | None


def _refuse(summary: str, fix: str, **arrays: ArrayView) -> gluon.LaunchError:
    cause = ", ".join(f"`{name}` is {view.shape}" for name, view in arrays.items())
    return gluon.LaunchError(summary, cause=cause, fix=fix)


def band_of(causal: Any, window: Any) -> tuple[int | None, int | None, bool]:
    """Gives how far a query sees to the left and right of the diagonal, and whether that ends at the bottom right.

    >>> band_of("bottom_right", (100, None))
    (100, 0, True)
    """
    if causal not in (False, True, None, "bottom_right"):
        raise _refuse(f"`causal` cannot be {causal!r}", 'pass False, True or "bottom_right"')
    sides = (None, None) if window is None else window
    if not (
        isinstance(sides, tuple | list)
        and len(sides) == 2
        and all(side is None or (isinstance(side, numbers.Integral) and int(side) >= 0) for side in sides)
    ):
        raise _refuse(f"`window` cannot be {window!r}", "pass (left, right), each 0 or more, or None for an open side")
    left, right = (None if side is None else min(int(side), LONGEST) for side in sides)
    return left, 0 if causal else right, causal == "bottom_right"


def _number(name: str, value: Any) -> float | None:
    if not (value is None or isinstance(value, numbers.Real)):
        given = "an array" if isinstance(value, ArrayView) else repr(value)
        raise _refuse(f"`{name}` cannot be {given}", "pass a number")
    return None if value is None else float(value)


def _scales(variant: Variant, dim: int) -> tuple[float, float | None]:
    scale = 1 / math.sqrt(dim) if variant.scale is None else variant.scale
    softcap = _number("softcap", variant.softcap)
    if not abs(scale) < 2e38:  # Its product with log2(e) must be a float32 too.
        raise _refuse(f"`scale` cannot be {scale}", "pass a number between -2e38 and 2e38, or None for 1 / sqrt(dim)")
    if softcap is not None and not 1e-30 < softcap < 1e37:
        raise _refuse(f"`softcap` cannot be {softcap}", "pass a number between 1e-30 and 1e37, or None for no cap")
    if softcap is not None and not abs(scale) / softcap < 2e38:
        raise _refuse(f"a `scale` of {scale} is too large for a `softcap` of {softcap}", "keep their ratio below 2e38")
    return scale, softcap


def heads_first(view: ArrayView) -> ArrayView:
    """Views a packed array of [tokens, heads, dim] as a batch of one, and pages as [pages, heads, page size, dim]."""
    shape, strides = (1, *view.shape)[-4:], (0, *view.strides)[-4:]
    return reshaped(view, [shape[dim] for dim in (0, 2, 1, 3)], [strides[dim] for dim in (0, 2, 1, 3)])


def _batch_item(view: ArrayView, index: int) -> ArrayView:
    address = view.address + index * view.strides[0] * view.dtype.itemsize
    return dataclasses.replace(view, address=address, shape=view.shape[1:], strides=view.strides[1:])


def aligned(view: ArrayView, target: Any) -> ArrayView:
    """Gives an array of four dimensions as it is if kernels can read its rows in place, or else a row-major copy."""
    # Rows of fp8 need only the 8 bytes that any head dimension is a multiple of.
    as_halves = dataclasses.replace(view, dtype=gl.float16, address=view.address * 2 // view.dtype.itemsize)
    if has_aligned_rows(as_halves):
        if target.backend == "hip":
            steps_of(view, 128)  # This refuses rows that a buffer load cannot reach.
        return view
    copy = new_array(view.shape, view.dtype, view)
    for index in range(view.shape[0]):
        sum_into(_batch_item(copy, index), _batch_item(view, index), 1, Finish(), target)
    return copy


def expect_array(name: str, view: ArrayView, shape: tuple[int, ...], dtypes: Any) -> None:
    """Refuses an array of another shape or type."""
    expect_dtype(name, view, dtypes)
    if view.shape != shape:
        raise gluon.LaunchError(f"`{name}` must have the shape {shape}", cause=f"it is {view.shape}", fix="reshape it")


def _expect_vector(name: str, view: ArrayView, length: int, dtypes: Any) -> None:
    expect_array(name, view, (length,), dtypes)
    if length > 1 and view.strides != (1,):
        cause = f"its stride is {view.strides[0]}"
        raise gluon.LaunchError(f"`{name}` must be contiguous", cause=cause, fix="pass a contiguous copy")


def check_out(out: ArrayView, shape: tuple[int, ...], q: ArrayView, *inputs: ArrayView | None) -> None:
    """Refuses an `out` that a kernel cannot write in place."""
    views(q=q, out=out)
    expect_dtype("out", out, [q.dtype])
    others = [view for view in (q, *inputs) if view is not None and 0 not in view.shape]
    is_usable = 0 in out.shape or (has_aligned_rows(out) and not any(overlap(out, view) for view in others))
    if out.shape != shape or overlaps_itself(out) or not is_usable:
        raise gluon.LaunchError(
            f"`out` must have the shape {shape}, contiguous rows on multiples of 16 bytes, and memory of its own",
            cause=f"it has shape {out.shape} and strides {out.strides}",
            fix="leave it out, to get a new array",
        )


def _workload(
    operands: list[ArrayView],
    sinks: ArrayView | None,
    mask: ArrayView | None,
    variant: Variant,
    keys: int,
    **where: Any,
) -> AttentionCall:
    """Does what dense, packed and paged calls share. The `operands` are already [batch, heads, rows, dim]."""
    q, k, v = operands
    (batch, heads, queries, dim), key_heads = q.shape, k.shape[1]
    if heads and (not key_heads or heads % key_heads):
        fix = "give each head of keys the same number of query heads"
        raise gluon.LaunchError(
            "the heads of `q` are not a multiple of those of `k`", cause=f"they are {heads} and {key_heads}", fix=fix
        )
    if any(width % 8 or not 0 < width <= _WIDEST for width in (dim, v.shape[3])):
        raise gluon.LaunchError(
            f"a head dimension must be a multiple of 8, up to {_WIDEST}",
            cause=f"it is {dim} for the queries and keys, and {v.shape[3]} for the values",
            fix="pad the last dimension with zeros, and pass the `scale` of the true one",
        )
    group = heads // key_heads if heads else 1
    if max(queries * group, keys) > LONGEST:
        raise gluon.LaunchError(
            "the sequences are too long",
            cause=f"a head of keys has {keys} keys and {queries * group} queries, and the limit is {LONGEST}",
            fix="split the batch",
        )
    if sinks is not None:
        _expect_vector("sinks", sinks, heads, [gl.float32])
    device = gluon.device_info(q, variant.target)
    if device.target.name not in _TARGETS:
        summary = f"the library has no attention kernel for {device.target.name}"
        raise gluon.UnsupportedError(summary, fix=f"use one of {', '.join(_TARGETS)}")
    left, right, bottom_right = band_of(variant.causal, variant.window)
    scale, softcap = _scales(variant, dim)
    corner = "bottom_right" if bottom_right else "top_left"
    sequences = Sequences(batch, heads, group, queries, keys, left, right, corner, **where)
    q, k, v = (aligned(view, device.target) for view in operands)
    return AttentionCall(q, k, v, sinks, sequences, Scoring.of(scale, softcap, mask), scale, queries, keys, device)


def _check_types(q: ArrayView, k: ArrayView, v: ArrayView, **others: ArrayView | None) -> None:
    views(q=q, k=k, v=v, **{name: view for name, view in others.items() if view is not None})
    expect_dtype("q", q, _HALVES)
    expect_dtype("k", k, [q.dtype])
    expect_dtype("v", v, [q.dtype])


def _broadcast_mask(mask: ArrayView, shape: tuple[int, ...]) -> ArrayView:
    expect_dtype("mask", mask, (gl.int1, *_HALVES, gl.float32, gl.float64))
    missing = 4 - len(mask.shape)
    extents, strides = (*[1] * missing, *mask.shape), (*[0] * missing, *mask.strides)
    if missing < 0 or any(extent not in (1, wanted) for extent, wanted in zip(extents, shape)):
        raise _refuse(
            f"`mask` does not broadcast to {shape}",
            "pass [batch, heads, queries, keys], or 1 for any of them",
            mask=mask,
        )
    return reshaped(mask, shape, [stride * (extent > 1) for extent, stride in zip(extents, strides)])


def dense(q: ArrayView, k: ArrayView, v: ArrayView, sinks: Any, mask: Any, variant: Variant) -> AttentionCall:
    """Checks a call of `attention`."""
    _check_types(q, k, v, sinks=sinks, mask=mask)
    if {len(view.shape) for view in (q, k, v)} != {4} or k.shape[:3] != v.shape[:3] or q.shape[::3] != k.shape[::3]:
        fix = "pass q as [batch, heads, queries, dim], and k and v as [batch, key heads, keys, dim]"
        raise _refuse("the shapes of `q`, `k` and `v` do not match", fix, q=q, k=k, v=v)
    mask = mask and _broadcast_mask(mask, (*q.shape[:3], k.shape[2]))
    return _workload([q, k, v], sinks, mask, variant, k.shape[2])


def packed(q: ArrayView, k: ArrayView, v: ArrayView, sinks: Any, packing: Any, variant: Variant) -> AttentionCall:
    """Checks a call of `attention_varlen`. `packing` is its four arguments from `cu_seqlens_q` on."""
    query_starts, key_starts, longest_queries, longest_keys = packing
    views(q=q, cu_seqlens_q=query_starts, cu_seqlens_k=key_starts)
    _check_types(q, k, v, sinks=sinks)
    if {len(view.shape) for view in (q, k, v)} != {3} or k.shape[:2] != v.shape[:2] or q.shape[2] != k.shape[2]:
        fix = "pass q as [tokens, heads, dim], and k and v as [key tokens, key heads, dim]"
        raise _refuse("the shapes of `q`, `k` and `v` do not match", fix, q=q, k=k, v=v)
    entries = max(1, math.prod(query_starts.shape))
    _expect_vector("cu_seqlens_q", query_starts, entries, _INTEGERS)
    _expect_vector("cu_seqlens_k", key_starts, entries, _INTEGERS)
    where = {"packed": entries - 1, "query_starts": query_starts, "key_starts": key_starts}
    work = _workload([heads_first(view) for view in (q, k, v)], sinks, None, variant, k.shape[0], **where)
    return work._replace(longest_queries=min(longest_queries, q.shape[0]), longest_keys=min(longest_keys, k.shape[0]))


def _page_scale(name: str, scale: Any, q: ArrayView, key_heads: int) -> Any:
    """Gives None, a number, or an array with the stride from one head's entry to the next."""
    if not isinstance(scale, ArrayView):
        return _number(name, scale)
    views(q=q, **{name: scale})
    is_shared = math.prod(scale.shape) == 1
    expect_array(name, scale, scale.shape if is_shared else (key_heads,), [gl.float32])
    return scale, 0 if is_shared else scale.strides[0]


def paged(q: ArrayView, cache: Any, page_scales: Any, sinks: Any, variant: Variant) -> AttentionCall:
    """Checks a call of `attention_paged`. `cache` is its four arguments from `k_pages` on."""
    k, v, table, lengths = cache
    views(q=q, k_pages=k, v_pages=v, page_table=table, lengths=lengths, **({} if sinks is None else {"sinks": sinks}))
    expect_dtype("q", q, _HALVES)
    expect_dtype("k_pages", k, (q.dtype, *_FP8))
    expect_dtype("v_pages", v, (q.dtype, *_FP8))
    if (
        {len(view.shape) for view in (q, k, v)} != {4}
        or k.shape[:3] != v.shape[:3]
        or q.shape[3] != k.shape[3]
        or not k.shape[1]
    ):
        fix = "pass q as [batch, heads, queries, dim], and the pages as [pages, page size, key heads, dim]"
        raise _refuse("the shapes of `q` and the pages do not match", fix, q=q, k_pages=k, v_pages=v)
    expect_dtype("page_table", table, _INTEGERS)
    if len(table.shape) != 2 or table.shape[0] != q.shape[0]:
        fix = "pass it as [batch, most pages of a sequence]"
        raise _refuse("`page_table` needs a row for each sequence", fix, q=q, page_table=table)
    _expect_vector("lengths", lengths, q.shape[0], _INTEGERS)
    pages, page_size, key_heads, _ = k.shape
    scales = [_page_scale(name, scale, q, key_heads) for name, scale in zip(("k_scale", "v_scale"), page_scales)]
    work = _workload(
        [q, heads_first(k), heads_first(v)], sinks, None, variant, table.shape[1] * page_size, lengths=lengths
    )
    return work._replace(paging=Paging(table, table.strides, pages, gl.constexpr(page_size)), page_scales=tuple(scales))
