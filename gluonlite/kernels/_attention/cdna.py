"""Attention with an online softmax. A block takes 128 queries of one head, and each wave 32 of them.

Keys and values have one LDS buffer each, and take turns: the values arrive while the scores are computed, and the next
keys while the values are used. A lane holds part of one query's scores, which is also how the second product wants
them, so they never leave their registers.
"""

from __future__ import annotations

import math
from typing import Any

import gluonlite as gluon
from gluonlite import ArrayView, cdiv
from gluonlite import language as gl
from gluonlite.kernels._attention.parts.softmax import LOG2_E, Softmax, Temperature
from gluonlite.kernels._common.cdna.routes import route
from gluonlite.kernels._common.cdna.tiles import Feed, elements, place_in_line, steps_of
from gluonlite.kernels._common.indices import indices
from gluonlite.language.amd import AMDMFMALayout, cdna4

_QUERIES, _WARPS = 128, 4
_LEAST_SCALE = 1e-30
"""Any smaller gives the same weights, but zero would turn a masked score into NaN."""


@gluon.jit
def _head(operand: Any, batch: Any, head: Any) -> Any:
    """The address of a head's matrix, and its row stride."""
    base, steps = operand
    return base + elements(batch.to(gl.int64) * steps[0] + head.to(gl.int64) * steps[1], base), elements(steps[2], base)


@gluon.jit
def _rows(operand: Any, batch: Any, head: Any, first: Any, count: Any, DIM: gl.constexpr, layout: gl.constexpr) -> Any:
    """The base, offsets and mask of the block's rows."""
    base, stride = _head(operand, batch, head)
    rows, columns = indices((_QUERIES, DIM), layout)
    return base + first.to(gl.int64) * stride, rows * stride.to(gl.int32) + columns, rows < count - first


@gluon.jit(do_not_specialize=["steps", "lse_strides", "heads", "group", "queries", "keys"])
def _attention(
    arrays: Any,
    steps: Any,
    lse: Any,
    lse_strides: Any,
    heads: Any,
    group: Any,
    queries: Any,
    keys: Any,
    scale: Any,
    NEGATED: gl.constexpr,
    CAUSAL: gl.constexpr,
    routes: gl.constexpr,
) -> None:
    KEYS: gl.constexpr = routes[0].shape[0]
    DIM: gl.constexpr = routes[0].shape[1]
    layout: gl.constexpr = routes[0].operand.parent
    q, k, v, out = [(arrays[index], steps[index]) for index in range(4)]
    tiles, place = gl.cdiv(queries, _QUERIES), place_in_line()
    batch, head = place // tiles // heads, place // tiles % heads
    first = (tiles - 1 - place % tiles) * _QUERIES  # under a causal mask the last have the most to do

    key_feed = Feed.create(*_head(k, batch, head // group), keys, DIM, routes[0])
    value_feed = Feed.create(*_head(v, batch, head // group), keys, DIM, routes[1])
    started = key_feed.start(0, 0)
    own = cdna4.buffer_load(*_rows(q, batch, head, first, queries, DIM, gl.DotOperandLayout(0, layout, 8)))
    own = -own if NEGATED else own
    softmax = Softmax.start((_QUERIES, KEYS), layout, scale)
    weighted = gl.zeros([_QUERIES, DIM], gl.float32, layout)
    seen_by_all = (gl.minimum(keys, first) if CAUSAL else keys) // KEYS * KEYS
    bounds = 0, seen_by_all, gl.minimum(keys, first + _QUERIES) if CAUSAL else keys
    for MASKED in gl.static_range(2):
        for key in range(bounds[MASKED], bounds[MASKED + 1], KEYS):
            key_feed.finish(started)
            values = value_feed.start(key, 0)
            scores = cdna4.mfma(own, key_feed.read(), gl.zeros([_QUERIES, KEYS], gl.float32, layout))
            if MASKED:
                rows, columns = indices(scores.shape, layout)
                seen = gl.minimum(keys, first + rows + 1) if CAUSAL else keys
                scores = gl.where(columns < seen - key, scores, -math.inf)
            softmax, weights, shrink = softmax.weigh(scores, scale)
            softmax = softmax.add(weights, shrink)
            weights = gl.convert_layout(weights.to(own.dtype), gl.DotOperandLayout(0, layout, 4), assert_trivial=True)
            value_feed.finish(values)
            started = key_feed.start(key + KEYS, 0)
            weighted = cdna4.mfma(weights, value_feed.read(), weighted * shrink[:, None])

    factor, log_total = softmax.finish(scale)
    cdna4.buffer_store(weighted * factor[:, None], *_rows(out, batch, head, first, queries, DIM, layout))
    if lse is not None:
        numbers = first + gl.arange(0, _QUERIES, gl.SliceLayout(1, layout))
        lse += batch.to(gl.int64) * lse_strides[0] + head.to(gl.int64) * lse_strides[1]
        gl.store(lse + numbers.to(gl.int64) * lse_strides[2], log_total, numbers < queries)
    if routes[0].direct:
        cdna4.async_copy.wait_group(0)  # for the keys after the last


def attend(
    q: ArrayView,
    k: ArrayView,
    v: ArrayView,
    out: ArrayView,
    lse: ArrayView | None,
    causal: bool,
    scale: float,
    device: Any,
) -> Any:
    """Fills `out`, and `lse` if it is given. Returns the compiled kernel."""
    (batch, heads, queries, dim), newer = q.shape, device.target.name == "gfx950"
    layout = AMDMFMALayout(3 + newer, [32, 32, 16 if newer else 8], True, [_WARPS, 1])
    shape = 64 if dim <= (128 if newer else 64) else 32, dim  # gfx942 also needs registers for the tiles on their way
    routes = (
        route(shape, 2, gl.DotOperandLayout(1, layout, 8), True, _WARPS),
        route(shape, 2, gl.DotOperandLayout(1, layout, 4), False, _WARPS),
    )
    return _attention[(batch * heads * cdiv(queries, _QUERIES),)](
        *((q, k, v, out), tuple(steps_of(view, _QUERIES) for view in (q, k, v, out))),
        *(lse, lse and lse.strides, heads, heads // k.shape[1], queries, k.shape[2]),
        *(Temperature.of(max(abs(scale) * LOG2_E, _LEAST_SCALE)), scale < 0, causal, routes),
        num_warps=_WARPS,
        waves_per_eu=2 if dim < 256 else 1,
        target=device.target.name,
    )
