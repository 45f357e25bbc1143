"""The small kernels around a backward pass, and the *ledger* that they keep for it.

The gradient of a score is `weight * (d_weight - delta)`, where `delta` is the query's `sum(out * d_out)`. Before the
main kernel, `prepare` writes each query's delta and the base-2 log of its denominator into the ledger. There every tile
of queries has a slot of its own, so a kernel can copy whole aligned tiles. A segment's tiles are laid out backwards
from its end, so any padding comes first. The padding has a log of infinity, which makes its weights zero.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import gluonlite as gluon
from gluonlite import ArrayView
from gluonlite import language as gl
from gluonlite.kernels._attention.parts.rows import Rows, Strided
from gluonlite.kernels._attention.parts.segments import Segment, find_slot
from gluonlite.kernels._attention.parts.softmax import LOG2_E
from gluonlite.kernels._attention.workload import AttentionCall, new_array

_WARPS = 4
_COARSE_LOG = 2.0**20
"""Rounding may leave a larger log far above the peak score. It is lowered, and the weights are then clamped to 1."""


class Ledger(NamedTuple):
    """The kernel argument for the ledger. The arrays are float32 [batch, heads, slots, height]."""

    log_totals: Any
    deltas: Any
    slots: int
    height: Any


class Upstream(NamedTuple):
    """What the forward pass gave, and the gradients of the loss with respect to that. `d_lse` may be None."""

    out: ArrayView
    lse: ArrayView
    d_out: ArrayView
    d_lse: ArrayView | None


@gluon.jit
def _end_slot(ledger: Any, sequences: Any, segment: Any, head: Any) -> Any:
    """Gives the slot after a segment's last, counting those of all the heads."""
    first = (
        (segment.batch * sequences.heads + head) * ledger.slots + segment.first_query // ledger.height + segment.number
    )
    return first + gl.cdiv(segment.band.rows, ledger.height)


@gluon.jit
def ledger_slot(ledger: Any, sequences: Any, segment: Any, head: Any, query: Any) -> Any:
    """Gives the slot of the tile that starts at a segment's `query`."""
    return _end_slot(ledger, sequences, segment, head) - (segment.band.rows - query) // ledger.height


@gluon.jit
def ledger_row(ledger: Any, sequences: Any, segment: Any, head: Any) -> Any:
    """Gives the place in the ledger's arrays of a segment's query 0."""
    return _end_slot(ledger, sequences, segment, head).to(gl.int64) * ledger.height - segment.band.rows


@gluon.jit
def tile_of_slot(ledger: Any, sequences: Any) -> Any:
    """Gives the segment, head and first query of this CTA's slot. An empty slot lies past the segment's end."""
    slot, line = gl.program_id(0) % ledger.slots, gl.program_id(0) // ledger.slots
    number, index = find_slot(sequences, slot, ledger.height)
    segment = Segment.of(sequences, line // sequences.heads, number)
    query = segment.band.rows - (gl.cdiv(segment.band.rows, ledger.height) - index) * ledger.height
    return segment, line % sequences.heads, query


@gluon.constexpr_function
def row_layout(width: int) -> Any:
    """Gives a layout in which neighbouring lanes take 8 neighbouring elements each, for a tile of this width."""
    lanes = gl.target_info.current_target().warp_size
    return gl.BlockedLayout([1, 8], [lanes * 8 // width, width // 8], [_WARPS, 1], [1, 0])


@gluon.jit
def _by_query(vector: Any, segment: Any, head: Any, queries: Any, inside: Any, other: Any) -> Any:
    """Reads an array of [batch, heads, queries], which comes with its strides."""
    base, strides = vector
    base += segment.batch.to(gl.int64) * strides[0] + head.to(gl.int64) * strides[1]
    return gl.load(base + (segment.first_query + queries).to(gl.int64) * strides[2], inside, other)


@gluon.jit
def _clear(array: Any, COUNT: gl.constexpr) -> None:
    """Zeroes this CTA's `COUNT` elements of an array."""
    numbers = gl.arange(0, COUNT, gl.BlockedLayout([4], [32], [_WARPS], [0]))
    gl.store(array + gl.program_id(0).to(gl.int64) * COUNT + numbers, 0)


@gluon.jit(do_not_specialize=["out", "d_out", "lse", "d_lse", "sequences", "ledger"])
def prepare_backward(
    out: Any,
    d_out: Any,
    lse: Any,
    d_lse: Any,
    sinks: Any,
    sink_parts: Any,
    sequences: Any,
    ledger: Any,
    cleared: Any,
    counts: gl.constexpr,
    DIM: gl.constexpr,
) -> None:
    """Fills one slot of the ledger, and zeroes the slot's `counts` elements of each of the `cleared` arrays."""
    HEIGHT: gl.constexpr = ledger.height
    layout: gl.constexpr = row_layout(DIM)
    segment, head, query = tile_of_slot(ledger, sequences)
    results, gradients = [
        Rows.of(array, segment.batch, head, segment.first_query, segment.band.rows).load(query, (HEIGHT, DIM), layout)
        for array in (out, d_out)
    ]
    rows = gl.arange(0, HEIGHT, gl.SliceLayout(1, layout))
    inside = (query + rows >= 0) & (query + rows < segment.band.rows)
    logs = _by_query(lse, segment, head, query + rows, inside, -math.inf)
    for index in gl.static_range(len(cleared)):
        _clear(cleared[index], counts[index])
    deltas = gl.sum(results.to(gl.float32) * gradients.to(gl.float32), 1)
    deltas = gl.where(segment.band.columns > 0, deltas, 0.0)  # The gradient of a batch's padding may be anything.
    if d_lse is not None:
        deltas -= _by_query(d_lse, segment, head, query + rows, inside, 0.0)
    if sinks is not None:
        shares = gl.exp(gl.minimum(gl.load(sinks + head) - logs, 0.0))
        gl.store(sink_parts + gl.program_id(0), -gl.sum(gl.where(logs == -math.inf, 0.0, shares * deltas), 0))
    log_totals = logs * LOG2_E
    log_totals -= gl.where(gl.abs(log_totals) > _COARSE_LOG, gl.abs(log_totals) * 2.0**-22, 0.0)
    place = gl.program_id(0).to(gl.int64) * HEIGHT + rows
    gl.store(ledger.log_totals + place, gl.where(logs == -math.inf, math.inf, log_totals))
    gl.store(ledger.deltas + place, gl.where(logs == -math.inf, 0.0, deltas))


@gluon.jit(do_not_specialize=["batch", "slots"])
def sum_sink_parts(parts: Any, d_sinks: Any, batch: Any, slots: Any) -> None:
    """Adds up one head's entries of `parts`, which is [batch, heads, slots], in a fixed order."""
    LANES: gl.constexpr = gl.target_info.current_target().warp_size
    numbers = gl.arange(0, LANES * _WARPS, gl.BlockedLayout([1], [LANES], [_WARPS], [0]))
    total = gl.zeros_like(numbers, dtype=gl.float32)
    for first in range(0, batch * slots, LANES * _WARPS):
        item, slot = (first + numbers) // slots, (first + numbers) % slots
        total += gl.load(parts + (item * gl.num_programs(0) + gl.program_id(0)) * slots + slot, item < batch, 0.0)
    gl.store(d_sinks + gl.program_id(0), gl.sum(total, 0))


def count_slots(work: AttentionCall, height: int) -> int:
    """Counts the slots of all the heads together."""
    sequences = work.sequences
    return sequences.batch * sequences.heads * sequences.slots(sequences.queries, height)


def prepare(
    work: AttentionCall, upstream: Upstream, d_sinks: ArrayView | None, height: int, cleared: tuple[ArrayView, ...] = ()
) -> Ledger:
    """Makes the ledger for tiles of `height` queries, fills `d_sinks`, and zeroes the [slots, n] arrays `cleared`."""
    sequences, target, total = work.sequences, work.device.target.name, count_slots(work, height)
    log_totals, deltas = (new_array((total, height), gl.float32, work.q) for _ in range(2))
    ledger = Ledger(log_totals, deltas, sequences.slots(sequences.queries, height), gl.constexpr(height))
    sink_parts = None if d_sinks is None else new_array((total,), gl.float32, work.q)
    prepare_backward[(total,)](
        *(Strided.of(upstream.out), Strided.of(upstream.d_out)),
        *(None if vector is None else (vector, vector.strides) for vector in (upstream.lse, upstream.d_lse)),
        *(work.sinks, sink_parts, sequences, ledger, cleared, tuple(array.shape[1] for array in cleared)),
        max(64, gluon.next_power_of_2(work.v.shape[3])),
        num_warps=_WARPS,
        target=target,
    )
    if d_sinks is not None:
        sum_sink_parts[(sequences.heads,)](sink_parts, d_sinks, sequences.batch, ledger.slots, target=target)
    return ledger
