"""The forward pass for every target, which also decodes on Hopper.

A CTA takes one tile of rows from all the query heads that share a head of keys, so they read those keys once. With few
queries it is a single warp, which waits for no other, and the keys are split between enough CTAs to fill the card.

Keys and values each have a ring of stages. A stage of values is refilled as the scores are computed, and a stage of
keys as the values are used, so all the stages but one are always on their way.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import gluonlite as gluon
from gluonlite import ArrayView, cdiv
from gluonlite import language as gl
from gluonlite.kernels._attention.parts.rows import GroupedRows, PagedRows, Rows, Strided
from gluonlite.kernels._attention.parts.scoring import apply_mask, cap_products
from gluonlite.kernels._attention.parts.segments import Segment, find_slot
from gluonlite.kernels._attention.parts.softmax import Softmax
from gluonlite.kernels._attention.portable import cores
from gluonlite.kernels._attention.portable.merge import MOST_SPLITS, merge, new_parts
from gluonlite.kernels._attention.workload import AttentionCall
from gluonlite.kernels._common.cdna.tiles import place_in_line
from gluonlite.kernels._common.indices import indices
from gluonlite.language.nvidia import hopper

_MOST_WARPS = 4
_WARPS_OF_A_MULTIPROCESSOR = 8
"""The registers hold so many warps. With 16-bit keys, half as many CTAs of one warp already saturate memory."""
_FEWEST_KEYS_OF_A_SPLIT = 128
_MOST_KEYS_OF_A_RAGGED_SPLIT = 2048
"""Where only the GPU knows the lengths, this keeps one long sequence from finishing long after the others."""


class PortableTiling(NamedTuple):
    """The tile of a CTA is `height` rows by `columns` keys, and its `warps` share the rows."""

    warps: int
    height: int
    columns: int
    stages: int
    dim: int
    value_dim: int


@gluon.jit
def _key_rows(array: Any, paging: Any, segment: Any, head: Any, begin: Any, end: Any) -> Any:
    if paging is None:
        return Rows.of(array, segment.batch, head, segment.first_key, end, begin)
    return PagedRows.of(array, paging, segment.batch, head, end, begin)


@gluon.jit
def _factor(scale: Any, key_head: Any) -> Any:
    """A scale of fp8 pages is a number, or an array with the stride from one head's entry to the next."""
    return gl.load(scale[0] + key_head * scale[1]) if isinstance(scale, gl.tuple) else scale


@gluon.jit(do_not_specialize=["arrays", "sequences", "scoring", "paging", "page_scales", "slots", "splits"])
def portable_attention(
    arrays: Any,
    lse: Any,
    sinks: Any,
    sequences: Any,
    scoring: Any,
    paging: Any,
    page_scales: Any,
    slots: Any,
    splits: Any,
    tiling: gl.constexpr,
) -> None:
    """Each split of the keys writes its own batch items of the result and of `lse`, after those of the split before."""
    q, k, v, out = arrays
    HEIGHT: gl.constexpr = tiling.height
    STAGES: gl.constexpr = tiling.stages
    dtype: gl.constexpr = q.base.dtype.element_ty
    layout: gl.constexpr = cores.result_layout(tiling.warps)
    group, key_heads, temperature = sequences.group, sequences.heads // sequences.group, scoring.temperature

    if gl.target_info.cuda_capability_geq(9):
        hopper.gdc_launch_dependents()  # A merge can then be ready and waiting when this kernel ends.
    place = place_in_line() if gl.target_info.is_hip() else gl.program_id(0)
    slot, key_head = place % slots, place // slots % key_heads
    split, batch = place // slots // key_heads % splits, place // slots // key_heads // splits
    number, index = find_slot(sequences, slot, HEIGHT, copies=group)
    segment = Segment.of(sequences, batch, number)
    band = segment.band
    row = (gl.cdiv(band.rows * group, HEIGHT) - 1 - index) * HEIGHT  # Under a causal mask the last have the most to do.
    if row < 0:
        return

    first_query = row // group
    query_count = (row + HEIGHT - 1) // group + 1 - first_query
    tiles = band.tiles(first_query, query_count, tiling.columns)
    first_tile = split * gl.cdiv(tiles.count, splits)
    end_tile = gl.minimum(first_tile + gl.cdiv(tiles.count, splits), tiles.count)
    begin, end = band.reach(first_query, query_count)
    end = gl.minimum(end, tiles.start(end_tile))
    keys, values = [_key_rows(array, paging, segment, key_head, begin, end) for array in (k, v)]
    key_feed = cores.create_feed(k, dtype, STAGES, (tiling.columns, tiling.dim), True, paging is not None)
    value_feed = cores.create_feed(v, dtype, STAGES, (tiling.columns, tiling.value_dim), False, paging is not None)
    for ahead in gl.static_range(STAGES):
        started_keys = key_feed.start(keys, tiles.start(first_tile + ahead), ahead)
        if ahead < STAGES - 1:
            value_feed.start(values, tiles.start(first_tile + ahead), ahead)

    own_rows = GroupedRows.of(q, batch, key_head, group, segment.first_query, band.rows)
    own = own_rows.load(row, (HEIGHT, tiling.dim), cores.operand_layout(0, tiling.warps, True))
    rows = row + gl.arange(0, HEIGHT, gl.SliceLayout(1, layout))
    queries, heads = rows // group, key_head * group + rows % group
    key_scale, value_scale = [None if scale is None else _factor(scale, key_head) for scale in page_scales]
    softmax = Softmax.start((HEIGHT, tiling.columns), layout, temperature)
    total = gl.zeros([HEIGHT, tiling.value_dim], gl.float32, layout)
    stage, stage_before = gl.to_tensor(0), gl.to_tensor(STAGES - 1)
    for tile in range(first_tile, end_tile):
        key_tile = key_feed.finish(started_keys, stage, 2 * STAGES - 2)
        started_values = value_feed.start(values, tiles.start(tile + STAGES - 1), stage_before)
        products = cores.times_transposed(own, key_tile)
        if key_scale is not None:
            products *= key_scale
        _, columns = indices(products.shape, layout, 0, tiles.start(tile))
        logits = apply_mask(
            scoring, cap_products(scoring, products), segment, heads[:, None], queries[:, None], columns
        )
        if tiles.needs_mask(tile):
            logits = band.masked(logits, queries[:, None], tiles.start(tile), LOW=band.low is not None)
        softmax, shrink = softmax.raise_peak(logits, temperature)
        weights = softmax.weigh(logits, temperature)
        softmax = softmax.add(weights, shrink)
        value_tile = value_feed.finish(started_values, stage, 2 * STAGES - 2)
        started_keys = key_feed.start(keys, tiles.start(tile + STAGES), stage)
        total = cores.add_product(total * shrink[:, None], weights.to(dtype), value_tile)
        if STAGES > 1:
            stage, stage_before = gl.where(stage == STAGES - 1, 0, stage + 1), stage

    sink = None if sinks is None else gl.load(sinks + heads, split == 0, -math.inf)
    factor, log_total = softmax.finish(temperature, sink)
    if value_scale is not None:
        factor *= value_scale
    segment = gl.aggregate_replace(segment, batch=split * sequences.batch + batch)
    GroupedRows.of(out, segment.batch, key_head, group, segment.first_query, band.rows).store(
        row, total * factor[:, None]
    )
    if lse is not None:
        gl.store(lse + segment.row_number(sequences, heads, queries), log_total, queries < band.rows)
    key_feed.drain()


def choose_tiling(work: AttentionCall) -> PortableTiling:
    """Uses as few warps as hold the rows, and tiles of keys that leave room for several CTAs on a multiprocessor."""
    target, rows = work.device.target, work.longest_queries * work.sequences.group
    warps = min(_MOST_WARPS, gluon.next_power_of_2(cdiv(rows, cores.rows_of_a_warp(target))))
    dim, value_dim = cores.padded_dim(work.q.shape[3]), cores.padded_dim(work.v.shape[3])
    widest = max(dim, value_dim)
    if target.backend == "hip":
        # gfx942 also needs registers for the tiles on their way.
        roomy = warps == _MOST_WARPS and widest <= (128 if target.name == "gfx950" else 64)
        columns, stages = 64 if roomy and work.paging is None and work.scoring.mask is None else 32, 1
    else:
        columns, stages = min(max(16, warps * 2048 // widest), 64), 3 if warps == 1 else 2
        if int(target.arch) >= 100 and warps == _MOST_WARPS and widest == 128:
            columns //= 2  # Blackwell's code for the whole tile would spill.
    return PortableTiling(warps, warps * cores.rows_of_a_warp(target), columns, stages, dim, value_dim)


def choose_splits(work: AttentionCall, tiling: PortableTiling) -> int:
    """Splits the keys until the card is full."""
    sequences = work.sequences
    rows = work.longest_queries * sequences.group
    ctas = (sequences.packed or sequences.batch) * work.k.shape[1] * cdiv(rows, tiling.height)
    resident = _WARPS_OF_A_MULTIPROCESSOR // max(tiling.warps, work.k.dtype.itemsize)
    splits = work.device.multiprocessors * resident // ctas
    if work.paging is not None and rows <= tiling.height:
        splits = max(splits, work.keys_in_reach // _MOST_KEYS_OF_A_RAGGED_SPLIT)
    return max(1, min(splits, work.keys_in_reach // _FEWEST_KEYS_OF_A_SPLIT, MOST_SPLITS))


def attend(
    work: AttentionCall,
    out: ArrayView,
    lse: ArrayView | None,
    tiling: PortableTiling | None = None,
    splits: int | None = None,
) -> None:
    """Fills `out`, and `lse` if it is given."""
    sequences, target = work.sequences, work.device.target
    tiling = tiling or choose_tiling(work)
    splits = splits or choose_splits(work, tiling)
    parts, parts_lse = out, lse
    if splits > 1:
        parts, parts_lse = new_parts(out, splits)
    slots = sequences.slots(sequences.queries * sequences.group, tiling.height)
    options = (
        {"waves_per_eu": 2 if tiling.dim + tiling.value_dim <= 256 else 1}
        if target.backend == "hip"
        else {"maxnreg": 255}
    )
    portable_attention[(slots * work.k.shape[1] * splits * sequences.batch,)](
        tuple(map(Strided.of, (work.q, work.k, work.v, parts))),
        *(parts_lse, work.sinks, sequences, work.scoring, work.paging, work.page_scales, slots, splits, tiling),
        num_warps=tiling.warps,
        target=target.name,
        **options,
    )
    if splits > 1:
        merge(parts, parts_lse, splits, out, lse, target)
