"""The backward pass for every target. It uses no atomics, so equal inputs give equal bits.

One kernel serves for all the gradients, because they are mirror images. For `dq`, a CTA holds a tile of `q` and `d_out`
and streams the `k` and `v` that it sees. For `dk` and `dv` it holds `k` and `v`, streams `q` and `d_out`, and works on
the transposed scores. Either way, with the held tiles `a` and `b` and the streamed tiles `x` and `y`:

    weights = softmax(a @ x.T)
    d_scores = weights * (b @ y.T - delta)
    d_a += d_scores @ x
    d_b += weights @ y          (only for dv)
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import gluonlite as gluon
from gluonlite import ArrayView
from gluonlite import language as gl
from gluonlite.kernels._attention.ledger import Upstream, ledger_row, prepare, row_layout
from gluonlite.kernels._attention.parts.rows import Rows, Strided
from gluonlite.kernels._attention.parts.scoring import apply_mask, cap_products, recover_weights
from gluonlite.kernels._attention.parts.segments import Segment, find_slot
from gluonlite.kernels._attention.portable import cores
from gluonlite.kernels._attention.workload import AttentionCall
from gluonlite.kernels._common.cdna.tiles import place_in_line
from gluonlite.kernels._common.indices import indices

_WARPS = 4
_LEDGER_HEIGHT = 64


class MirrorTiling(NamedTuple):
    """A CTA holds `height` rows, of keys if `holds_keys` and else of queries, and streams `columns` of the others."""

    holds_keys: bool
    height: int
    columns: int
    dims: tuple[int, int]


@gluon.jit
def _hold(loader: Any, row: Any, shape: gl.constexpr) -> Any:
    """Loads a left operand. AMD has the registers for it, and NVIDIA the shared memory."""
    if gl.target_info.is_hip():
        return loader.load(row, shape, cores.operand_layout(0, _WARPS, True))
    tile = loader.load(row, shape, row_layout(shape[1]))
    return gl.allocate_shared_memory(tile.dtype, shape, gl.NVMMASharedLayout.get_default_for(shape, tile.dtype), tile)


@gluon.jit
def _in_registers(held: Any) -> Any:
    return held if gl.target_info.is_hip() else held.load(cores.operand_layout(0, _WARPS, True))


@gluon.jit
def _entries(ledger: Any, sequences: Any, segment: Any, head: Any, queries: Any) -> Any:
    """Reads the log of the denominator and the delta of some queries."""
    place, inside = ledger_row(ledger, sequences, segment, head) + queries, queries < segment.band.rows
    return gl.load(ledger.log_totals + place, inside, math.inf), gl.load(ledger.deltas + place, inside, 0.0)


@gluon.jit(do_not_specialize=["held", "streamed", "gradients", "sequences", "scoring", "ledger", "slots"])
def portable_attention_backward(
    held: Any,
    streamed: Any,
    gradients: Any,
    sequences: Any,
    scoring: Any,
    ledger: Any,
    scale: Any,
    slots: Any,
    tiling: gl.constexpr,
) -> None:
    """`held`, `streamed` and `gradients` are the pairs (a, b), (x, y) and (d_a, d_b). A gradient may be None."""
    KEYS: gl.constexpr = tiling.holds_keys
    HEIGHT: gl.constexpr = tiling.height
    dtype: gl.constexpr = held[0].base.dtype.element_ty
    layout: gl.constexpr = cores.result_layout(_WARPS)
    group = sequences.group
    held_heads = sequences.heads // group if KEYS else sequences.heads

    place = place_in_line() if gl.target_info.is_hip() else gl.program_id(0)
    head, batch = place // slots % held_heads, place // slots // held_heads
    number, index = find_slot(sequences, place % slots, HEIGHT, KEYS)
    segment = Segment.of(sequences, batch, number, KEYS)
    band = segment.band.transposed() if KEYS else segment.band
    first_held, first_streamed = (segment.first_key, segment.first_query)[:: 1 if KEYS else -1]
    row = index * HEIGHT
    if row >= band.rows:
        return

    # A head of keys meets each query head of its group, one after another.
    tiles = band.tiles(row, HEIGHT, tiling.columns)
    begin, end = band.reach(row, HEIGHT)
    other_head, end_head = (head * group, (head + 1) * group) if KEYS else (head // group, head // group + 1)
    feeds = [
        cores.create_feed(streamed[side], dtype, 2, (tiling.columns, tiling.dims[side]), True) for side in range(2)
    ]
    loaders = [Rows.of(array, batch, other_head, first_streamed, end, begin) for array in streamed]
    started = [feeds[side].start(loaders[side], tiles.origin, 0) for side in range(2)]
    a, b = [
        _hold(Rows.of(held[side], batch, head, first_held, band.rows), row, (HEIGHT, tiling.dims[side]))
        for side in range(2)
    ]
    d_a, d_b = [gl.zeros([HEIGHT, dim], gl.float32, layout) for dim in tiling.dims]
    rows, offsets = indices((HEIGHT, tiling.columns), layout, row)
    if not KEYS:
        log_totals, deltas = _entries(ledger, sequences, segment, head, rows)
    tile = gl.to_tensor(0)
    for iteration in range(tiles.count * (end_head - other_head)):
        columns = tiles.start(tile) + offsets
        if KEYS:
            log_totals, deltas = _entries(ledger, sequences, segment, other_head, columns)
        x, y = [feeds[side].finish(started[side], iteration % 2, 0) for side in range(2)]
        wraps = tile + 1 == tiles.count
        next_tile, next_head = gl.where(wraps, 0, tile + 1), other_head + wraps
        next_end = gl.where(next_head < end_head, end, 0)
        loaders = [Rows.of(array, batch, next_head, first_streamed, next_end, begin) for array in streamed]
        started = [feeds[side].start(loaders[side], tiles.start(next_tile), 1 - iteration % 2) for side in range(2)]

        capped = cap_products(scoring, cores.times_transposed(_in_registers(a), x))
        logits = apply_mask(scoring, capped, segment, *((other_head, columns, rows) if KEYS else (head, rows, columns)))
        if tiles.needs_mask(tile):
            logits = band.masked(logits, rows, tiles.start(tile), LOW=band.low is not None)
        weights, slopes = recover_weights(scoring, capped, logits, log_totals)
        if gradients[1] is not None:
            d_b = cores.add_product(d_b, weights.to(dtype), y)
        if gradients[0] is not None:
            d_scores = slopes * (cores.times_transposed(_in_registers(b), y) - deltas)
            d_a = cores.add_product(d_a, d_scores.to(dtype), x)
        tile, other_head = next_tile, next_head

    for side in gl.static_range(2):
        if gradients[side] is not None:
            Rows.of(gradients[side], batch, head, first_held, band.rows).store(row, (d_a * scale, d_b)[side])
    feeds[0].drain()


def differentiate(
    work: AttentionCall,
    upstream: Upstream,
    gradients: tuple[ArrayView, ArrayView, ArrayView],
    d_sinks: ArrayView | None,
) -> None:
    """Fills the `gradients` of q, k and v, and `d_sinks`."""
    sequences, target = work.sequences, work.device.target
    ledger = prepare(work, upstream, d_sinks, _LEDGER_HEIGHT)
    dims = cores.padded_dim(work.q.shape[3]), cores.padded_dim(work.v.shape[3])
    height, wide = _WARPS * cores.rows_of_a_warp(target), max(dims) > 128
    columns = 16 if wide and target.backend != "hip" else 32
    options = {"waves_per_eu": 1} if target.backend == "hip" else {"maxnreg": 255}
    of_queries, of_keys = (work.q, upstream.d_out), (work.k, work.v)
    dq, dk, dv = gradients
    launches: list[tuple[bool, Any]] = [(False, (dq, None)), (True, (dk, dv))]
    if wide:  # Two wide gradients do not fit in the registers together.
        launches[1:] = (True, (dk, None)), (True, (None, dv))
    for holds_keys, wanted in launches:
        held, streamed = (of_keys, of_queries) if holds_keys else (of_queries, of_keys)
        batch, heads, rows, _ = held[0].shape
        slots = sequences.slots(rows, height)
        portable_attention_backward[(batch * heads * slots,)](
            *(tuple(view and Strided.of(view) for view in pair) for pair in (held, streamed, wanted)),
            *(sequences, work.scoring, ledger, work.scale, slots, MirrorTiling(holds_keys, height, columns, dims)),
            num_warps=_WARPS,
            target=target.name,
            **options,
        )
