"""`attention`: checks its arguments, and hands them to the kernel for the target."""

from __future__ import annotations

import dataclasses
import math
import sys
from typing import Any

import gluonlite as gluon
from gluonlite import ArrayView
from gluonlite import language as gl
from gluonlite.kernels._common import repeats
from gluonlite.kernels._common.families import kernels_for
from gluonlite.kernels._common.finish import Finish
from gluonlite.kernels._common.operands import (
    expect_dtype,
    has_aligned_rows,
    is_traced,
    overlap,
    views,
    with_aligned_rows,
)
from gluonlite.kernels._common.strided import sum_into

_DIMS = (64, 128, 256)


def _check_shapes(q: ArrayView, k: ArrayView, v: ArrayView) -> None:
    cause = f"q is {q.shape}, k is {k.shape} and v is {v.shape}"
    if len(q.shape) != 4 or len(k.shape) != 4 or k.shape != v.shape or q.shape[::3] != k.shape[::3]:
        fix = "pass q as [batch, heads, queries, dim], and k and v as [batch, key heads, keys, dim]"
        raise gluon.LaunchError("the shapes of `q`, `k` and `v` do not match", cause=cause, fix=fix)
    if q.shape[1] and (not k.shape[1] or q.shape[1] % k.shape[1]):
        fix = "give each head of keys the same number of query heads"
        raise gluon.LaunchError("the heads of `q` are not a multiple of those of `k`", cause=cause, fix=fix)
    if q.shape[3] not in _DIMS:
        fix = "pad the last dimension with zeros, and pass the `scale` of the true one"
        raise gluon.LaunchError(f"the head dimension must be one of {_DIMS}", cause=cause, fix=fix)


def _check_out(out: ArrayView, operands: list[ArrayView]) -> None:
    views(q=operands[0], out=out)
    expect_dtype("out", out, [operands[0].dtype])
    usable = 0 in out.shape or (
        has_aligned_rows(out) and not any(0 not in x.shape and overlap(out, x) for x in operands)
    )
    if out.shape != operands[0].shape or not usable:
        raise gluon.LaunchError(
            "`out` must have the shape of `q`, contiguous rows on multiples of 16 bytes, and memory of its own",
            cause=f"it has shape {out.shape} and strides {out.strides}",
            fix="leave it out, to get a new array",
        )


def _batch_item(view: ArrayView, index: int) -> ArrayView:
    address = view.address + index * view.strides[0] * view.dtype.itemsize
    return dataclasses.replace(view, address=address, shape=view.shape[1:], strides=view.strides[1:])


def _aligned(view: ArrayView, target: Any) -> ArrayView:
    if has_aligned_rows(view):
        return view
    copy = with_aligned_rows(view.shape, view.dtype, view)
    for index in range(view.shape[0]):
        sum_into(_batch_item(copy, index), _batch_item(view, index), 1, Finish(), target)
    return copy


@gluon.jit
def _filled(x: Any, rows: Any, columns: Any, value: Any) -> Any:
    return x + value


def _fill(view: ArrayView, value: float, target: Any) -> None:
    for part in [_batch_item(view, index) for index in range(view.shape[0])] if len(view.shape) == 4 else [view]:
        sum_into(part, part, 0, Finish(epilogue=_filled, arguments=(value,)), target)


def _plan_and_launch(
    key: Any, operands: list[ArrayView], results: Any, causal: bool, scale: float | None, target: str | None
) -> None:
    queries, keys, _ = operands
    expect_dtype("q", queries, (gl.float16, gl.bfloat16))
    for name, view in zip("kv", operands[1:]):
        expect_dtype(name, view, [queries.dtype])
    _check_shapes(*operands)
    _check_out(results[0], operands)
    device = gluon.device_info(queries, target)
    kernel = kernels_for(device.target, "attention")
    rest = *results, causal, 1 / math.sqrt(queries.shape[3]) if scale is None else scale, device
    if 0 in queries.shape:
        return
    if keys.shape[2] == 0:
        for result, value in zip(filter(None, results), (0.0, -math.inf)):
            _fill(result, value, device.target)
    elif hasattr(kernel, "bind") and all(map(has_aligned_rows, operands)):
        launch = kernel.bind(*operands, *rest)
        launch(queries)
        repeats.remember(key, launch)
    else:
        kernel.attend(*[_aligned(view, device.target) for view in operands], *rest)


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    scale: float | None = None,
    out: Any = None,
    return_lse: bool = False,
    target: str | None = None,
) -> Any:
    """`softmax(scale * q @ k.T) @ v` for each head, as torch's `scaled_dot_product_attention` computes it.

    `q` is [batch, heads, queries, dim], and `k` and `v` are [batch, key heads, keys, dim], all float16 or all bfloat16.
    `dim` is 64, 128 or 256. With fewer key heads, each serves that many neighbouring query heads. Any strides work;
    an operand is copied first unless its rows are contiguous and start on multiples of 16 bytes.

    With `causal`, query `i` sees keys 0 to `i`. `scale` defaults to `1 / sqrt(dim)`. The result goes to `out`, or to
    a new row-major array like `q`. With `return_lse`, it comes in a pair with the natural log of each row's sum of
    exponentials, as float32 [batch, heads, queries]. Equal inputs give equal bits.
    """
    if causal not in (False, True, None):
        raise gluon.LaunchError(f"`causal` cannot be {causal!r}", fix="pass True or False")
    if any(getattr(x, "requires_grad", False) for x in (q, k, v)) and sys.modules["torch"].is_grad_enabled():
        raise gluon.Error("attention has no gradient", fix="call it under torch.no_grad()")
    if is_traced():
        from gluonlite.kernels._attention import torch_ops

        traced = (torch_ops.attention_with_lse if return_lse else torch_ops.attention)(q, k, v, causal, scale, target)
        if out is None:
            return traced
        return (out.copy_(traced[0]), traced[1]) if return_lse else out.copy_(traced)
    operands = views(q=q, k=k, v=v)
    queries = operands[0]
    out = gluon.empty(queries.shape, like=queries) if out is None else out
    lse = gluon.empty(queries.shape[:3], gl.float32, like=queries) if return_lse else None
    results = gluon.array_view(out), None if lse is None else gluon.array_view(lse)
    causal, scale = bool(causal), None if scale is None else float(scale)
    key = repeats.key_for("attention", target, *operands, *results, causal, scale)
    if launch := repeats.launches.get(key):
        launch(queries)
    else:
        _plan_and_launch(key, operands, results, causal, scale, target)
    return (out, lse) if return_lse else out
