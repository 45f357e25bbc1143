"""Chooses the tiles of the forward pass on Hopper, describes its operands to TMA, and launches the kernel."""

from __future__ import annotations

from typing import Any, NamedTuple

import gluonlite as gluon
from gluonlite import ArrayView, cdiv
from gluonlite import language as gl
from gluonlite.kernels._attention.hopper.forward import attention
from gluonlite.kernels._attention.hopper.queue import Roster
from gluonlite.kernels._attention.hopper.tensor_cores import ROWS, describe_tiles
from gluonlite.kernels._attention.parts.rows import Strided
from gluonlite.kernels._attention.workload import AttentionCall, new_array
from gluonlite.kernels._common.hopper.tiles import stages_that_fit


class ForwardPlan(NamedTuple):
    """A tile of scores is 64 queries for each of the `consumers`, by `columns` keys."""

    consumers: int
    columns: int
    queries_in_registers: bool = False
    weighs_late: bool = False
    """Whether the exponentials follow the wait for the values' MMA, where other arithmetic can fill their gaps."""


class ForwardTiling(NamedTuple):
    """All that the kernel is compiled for. A pair of *sides* says whether to mask at the band's low and high side."""

    consumers: int
    columns: int
    queries_in_registers: bool
    weighs_late: bool
    dim: int
    value_dim: int
    stages: int
    paired: bool
    """Whether each CTA takes a long tile and a short one together."""
    backwards: bool
    """Whether tiles of keys are laid out backwards from the last key that is seen, rather than forwards from key 0."""
    long_diagonal: bool
    """Whether the band's high side may cross more than one tile of keys."""
    first_sides: tuple[bool, bool]
    """The sides for the tile of keys that is visited first."""
    run_sides: tuple[Any, ...]
    """The sides for three runs: the rest of the diagonal, the clear tiles and the earliest. None omits a run."""


_TIGHT = ForwardPlan(3, 128)
"""This choice has no registers to spare for a mask or a logarithm."""

# For each head dimension up to 128, the choices and roughly their TFLOP/s on long sequences on an H200.
_SPEEDS = {
    64: {_TIGHT: 570, ForwardPlan(3, 96, weighs_late=True): 535, ForwardPlan(2, 128, queries_in_registers=True): 495},
    128: {ForwardPlan(2, 160): 735, ForwardPlan(2, 128, queries_in_registers=True): 710},
}
_CAUSAL_SPEEDS = {
    64: {ForwardPlan(3, 96, weighs_late=True): 520, ForwardPlan(2, 128, weighs_late=True): 485},
    128: {ForwardPlan(2, 128, queries_in_registers=True, weighs_late=True): 725},
}


def _tile_widths(work: AttentionCall) -> tuple[int, int]:
    """Pads the head dimensions to whole swizzle panels. Keys and values share buffers, so they need the same panels."""
    dims = work.q.shape[3], work.v.shape[3]
    panel = 32 if cdiv(dims[0], 32) == cdiv(dims[1], 32) else 64
    return max(64, cdiv(dims[0], panel) * panel), max(64, cdiv(dims[1], panel) * panel)


def _is_laid_out_backwards(work: AttentionCall) -> bool:
    return work.sequences.packed is not None or work.sequences.left is not None


def choose(work: AttentionCall, with_lse: bool) -> ForwardPlan:
    """Takes the fastest tiles, counting the work that they waste at the edges and on the diagonal."""
    sequences, multiprocessors = work.sequences, work.device.multiprocessors
    (dim, value_dim), causal = _tile_widths(work), sequences.right is not None
    has_extras = _is_laid_out_backwards(work) or work.scoring.cap is not None or work.sinks is not None
    if work.scoring.mask is not None:
        return ForwardPlan(2, 64 if value_dim <= 128 else 32)
    if value_dim > 128:
        return ForwardPlan(2, 48 if value_dim > 192 and (causal or has_extras) else 64)
    if dim > 128:
        return ForwardPlan(2, 96 if dim <= 192 else 64)
    if has_extras:
        return ForwardPlan(2, 128)
    speeds = (_CAUSAL_SPEEDS if causal else _SPEEDS)[64 if max(dim, value_dim) == 64 else 128]

    def time(choice: ForwardPlan) -> float:
        height, together = ROWS * choice.consumers, 1 + causal
        per_head = cdiv(sequences.queries, height)
        tiles = sequences.batch * sequences.heads * per_head
        tiles_of_a_cta = cdiv(tiles, together * multiprocessors) * together if tiles > multiprocessors else 1
        seen = min(sequences.keys, (per_head + 1) * height // 2) if causal else sequences.keys
        return tiles_of_a_cta * height * (cdiv(seen, choice.columns) + 0.5) * choice.columns / speeds[choice]

    fits_tightly = not with_lse and sequences.keys % _TIGHT.columns == 0
    return min((choice for choice in speeds if choice != _TIGHT or fits_tightly), key=time)


def _tiling(work: AttentionCall, choice: ForwardPlan, tiles: int) -> ForwardTiling:
    sequences, widths, backwards = work.sequences, _tile_widths(work), _is_laid_out_backwards(work)
    height, has_diagonal = ROWS * choice.consumers, sequences.right is not None
    if backwards:
        fits_one_tile = choice.columns >= height
    else:
        starts_at_corner = sequences.right == 0 and sequences.corner == "top_left"
        fits_one_tile = starts_at_corner and choice.columns % height == 0
    long_diagonal = has_diagonal and not fits_one_tile
    is_ragged = not backwards and sequences.keys % choice.columns > 0
    row_bytes = max(widths) * work.q.dtype.itemsize
    return ForwardTiling(
        *choice,
        *widths,
        stages=stages_that_fit(work.device.target.shared_bytes - 2 * height * row_bytes, choice.columns * row_bytes),
        paired=has_diagonal and sequences.packed is None and tiles > work.device.multiprocessors,
        backwards=backwards,
        long_diagonal=long_diagonal,
        first_sides=(backwards, has_diagonal or is_ragged),
        run_sides=((backwards, True) if long_diagonal else None, (False, False), (True, False) if backwards else None),
    )


@gluon.jit
def _reset(counter: Any) -> None:
    gl.store(counter, 0)


def attend(work: AttentionCall, out: ArrayView, lse: ArrayView | None, choice: ForwardPlan | None = None) -> None:
    """Fills `out`, and `lse` if it is given."""
    sequences, device, is_packed = work.sequences, work.device, work.sequences.packed is not None
    choice = choice or choose(work, lse is not None)
    height = ROWS * choice.consumers
    slots = sequences.slots(sequences.queries, height)
    tiles = sequences.batch * sequences.heads * slots
    tiling, roster = _tiling(work, choice, tiles), None
    if is_packed:
        counter = new_array((1,), gl.int32, out)
        _reset[(1,)](counter, num_warps=1, target=device.target.name)
        lines_wanted = cdiv(4 * device.multiprocessors, cdiv(work.longest_queries, height))
        roster = Roster.of(counter, 1, sequences.heads, slots, lines_wanted)
    maps = (
        describe_tiles(work.q, ROWS, tiling.dim),
        describe_tiles(work.k, tiling.columns, tiling.dim, sliding=is_packed),
        describe_tiles(work.v, tiling.columns, tiling.value_dim, sliding=is_packed),
        describe_tiles(out, ROWS, tiling.value_dim),
    )
    rows = Strided.of(out) if is_packed else None
    attention[(min(cdiv(tiles, 1 + tiling.paired), device.multiprocessors),)](
        maps, rows, lse, work.sinks, sequences, work.scoring, roster, tiles, tiling, target=device.target.name
    )
