"""Chooses the tiles of the backward pass on Hopper, and launches its kernels."""

from __future__ import annotations

from typing import NamedTuple

from gluonlite import ArrayView, cdiv
from gluonlite import language as gl
from gluonlite.kernels._attention.hopper.backward import KEYS, attention_backward
from gluonlite.kernels._attention.hopper.dq_sums import finish_dq
from gluonlite.kernels._attention.hopper.queue import Roster
from gluonlite.kernels._attention.hopper.tensor_cores import ROWS, describe_tiles
from gluonlite.kernels._attention.ledger import Upstream, count_slots, prepare
from gluonlite.kernels._attention.parts.rows import Strided
from gluonlite.kernels._attention.workload import AttentionCall, new_array
from gluonlite.kernels._common.finish import Finish
from gluonlite.kernels._common.operands import reshaped
from gluonlite.kernels._common.strided import sum_into

WIDEST = 128
"""The registers hold `dk` and `dv` only up to this head dimension."""


class BackwardTiling(NamedTuple):
    """A tile of queries is `height` by `dim`. With two `held_stages`, the next keys arrive while these are in use."""

    height: int
    dim: int
    held_stages: int
    registers: int
    """Each thread that multiplies gets so many."""


def choose(work: AttentionCall) -> BackwardTiling:
    """Takes the tallest tile that the registers hold."""
    is_plain = work.scoring.mask is None and work.scoring.cap is None
    if is_plain and max(work.q.shape[3], work.v.shape[3]) <= 64:
        return BackwardTiling(128, 64, 2, 240)
    return BackwardTiling(64, 128, 1, 232 if is_plain else 240)


def _shares(work: AttentionCall) -> int:
    """Cuts each group of query heads into as few equal shares as give every multiprocessor several tiles."""
    sequences = work.sequences
    tiles = sequences.batch * work.k.shape[1] * cdiv(sequences.keys, KEYS)
    enough = 3 * work.device.multiprocessors
    divisors = [count for count in range(1, sequences.group + 1) if sequences.group % count == 0]
    return next((count for count in divisors if count * tiles >= enough), sequences.group)


def _by_head(view: ArrayView) -> ArrayView:
    """Merges the batch and the heads of an array that has only one item, or whose items follow each other."""
    batch, heads, *rest = view.shape
    return reshaped(view, (batch * heads, *rest), view.strides[1:])


def differentiate(
    work: AttentionCall,
    upstream: Upstream,
    gradients: tuple[ArrayView, ArrayView, ArrayView],
    d_sinks: ArrayView | None,
    deterministic: bool,
    tiling: BackwardTiling | None = None,
) -> None:
    """Fills the `gradients` of q, k and v, and `d_sinks`."""
    sequences, device, is_packed = work.sequences, work.device, work.sequences.packed is not None
    tiling, shares = tiling or choose(work), _shares(work)
    dq, *of_keys = gradients
    slot_count, slot_size = count_slots(work, tiling.height), tiling.height * tiling.dim
    sums = new_array((slot_count, slot_size), gl.float32, dq)
    counter = new_array((slot_count, 1), gl.int32, dq)  # Only the first counts, but each slot zeroes an equal part.
    turns = new_array((slot_count, 1), gl.int32, dq) if deterministic else None
    ledger = prepare(work, upstream, d_sinks, tiling.height, (sums, counter, turns) if turns else (sums, counter))

    batch, key_heads, keys, _ = work.k.shape
    parts = of_keys
    if shares > 1:
        parts = [new_array((batch, key_heads * shares, *view.shape[2:]), gl.float32, dq) for view in of_keys]
    slots = sequences.slots(keys, KEYS)
    lines_wanted = cdiv(2 * device.multiprocessors, cdiv(work.longest_keys, KEYS))
    roster = Roster.of(counter, batch, key_heads * shares, slots, lines_wanted)
    heights = (tiling.height, KEYS, KEYS, tiling.height)
    operands = (work.q, work.k, work.v, upstream.d_out)
    maps = tuple(describe_tiles(view, height, tiling.dim, is_packed) for view, height in zip(operands, heights))
    targets = tuple(
        (describe_tiles(view, ROWS, tiling.dim) if shares == 1 else None, Strided.of(view)) for view in parts
    )
    attention_backward[(min(roster.lines * slots, device.multiprocessors),)](
        *(maps, sums, targets, turns, sequences, work.scoring, ledger, roster),
        *(sequences.group // shares, work.scale, tiling),
        target=device.target.name,
    )

    finish_dq[(slot_count,)](sums, Strided.of(dq), sequences, ledger, work.scale, tiling.dim, target=device.target.name)
    if shares > 1:
        for gradient, part in zip(of_keys, parts):
            sum_into(_by_head(gradient), _by_head(part), shares, Finish(), device.target)
