"""Estimates how long a product takes with each tile and each number of shares.

Every function here works on NumPy arrays, so that one call rates all the candidates.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gluonlite.kernels._gemm.hopper.candidates import Workload, configure
from gluonlite.kernels._gemm.hopper.config import Tile

_HANDOVER_STEPS = 3
"""It takes a helper about this many steps to send its sums."""


class Costs(NamedTuple):
    """The constants of the estimate, as `benchmarks/gemm_sweep.py` fitted them on an H200.

    Times are in nanoseconds. A *line* is 128 bytes of one row of an operand, and an *area* counts thousands of the
    accumulator's elements.
    """

    launch: float = 5760
    cluster_launch: float = 325
    multiply: float = 14.6
    """The time to take an area through one line's worth of K."""
    narrowness: float = 12
    """An MMA takes as long as if it had this many more columns."""
    one_warpgroup: float = 0.0357
    """MMAs take this much longer, as a fraction, when no second warpgroup fills their gaps."""
    adding: float = 0.138
    lone_adding: float = 0.341
    """They take this much longer when each step is added into float32, and this much more with one warpgroup."""
    unpacking: float = 75.7
    """The time to unpack a block of four-bit weights."""
    crowding: float = 0.193
    """Steps take this much longer when the whole chip is busy, since its clock falls."""
    line: float = 0.282
    """The time for a multiprocessor to load one line."""
    crowded_line: float = 0.498
    """This is added to `line` when all of them load at once."""
    straddle_64: float = 0.504
    straddle_32: float = 0.575
    straddle_16: float = 1.81
    """A line costs this much more, as a fraction, where rows are aligned only to so many bytes."""
    multicast: float = 0.461
    """A line that both CTAs of a cluster get counts for this much in each."""
    outside: float = 2.7
    """This is the time for a line beyond the edge of a matrix, when the whole chip is busy."""
    latency: float = 944
    cluster_latency: float = 254
    """The time from a stage being free to its being full, and what a cluster adds to that."""
    memory_kilobyte: float = 0.247
    stored_kilobyte: float = 0.136
    """The times for the whole chip to read a kilobyte from memory, and to write one."""
    piece: float = 848
    store: float = 63.5
    """The time for the last store of an area."""
    midway_store: float = 45.7
    """The time for any other store of an area, if it does not overlap the next piece."""
    panel: float = 22.9
    short_rows: float = 6.57
    """This is added to `store` when a panel has only 32 bytes of each row of the result, and half of it for 64."""
    relay: float = 1040
    send: float = 57.2
    receive: float = 44
    """The times to hand over any sums at all, and to send and to receive an area."""
    step_sharpness: float = 5.75
    total_sharpness: float = 2.7
    """These say how well the parts of a step, and the steps and memory, hide each other."""


class Split(NamedTuple):
    """How the tiles of a product go to the programs. `schedule.py` explains the words."""

    programs: Any
    rounds: Any
    left_over: Any
    share_steps: Any
    pieces_each: Any
    """The most pieces that one helper does."""

    @property
    def all_rounds(self) -> Any:
        """The whole rounds, and one more if any tiles are left over."""
        return self.rounds + (self.left_over > 0)


def _cdiv(numerator: Any, denominator: Any) -> Any:
    return -(-numerator // denominator)


def split(tiles: Any, slots: Any, steps: Any, shares: Any) -> Split:
    """The split among at most `slots` programs in which helpers and owners finish together.

    >>> [int(number) for number in split(tiles=2, slots=5, steps=21, shares=1)]
    [4, 0, 2, 9, 1]
    """
    rounds, left_over = divmod(tiles, slots)
    pieces_each = _cdiv(left_over * shares, slots - left_over)
    helpers = _cdiv(left_over * shares, np.maximum(pieces_each, 1))
    parts = np.maximum(pieces_each + shares, 1)
    share_steps = (steps - pieces_each * _HANDOVER_STEPS + parts // 2) // parts * (shares > 0)
    return Split(np.where(rounds > 0, slots, left_over + helpers), rounds, left_over, share_steps, pieces_each)


class _TileColumns(NamedTuple):
    """What is known of some tiles before M is. Each field has a row for each tile."""

    rows: Any
    columns: Any
    swapped: Any
    cluster: Any
    resident: Any
    height: Any
    width: Any
    depth: Any
    stages: Any
    panels: Any
    overlap: Any


@functools.lru_cache(maxsize=512)
def _facts(tiles: Sequence[Tile], work: Workload) -> _TileColumns:
    configs = [configure(tile, work) for tile in tiles]
    records = [
        (*tile, *[getattr(config, name) for name in _TileColumns._fields[5:]]) for tile, config in zip(tiles, configs)
    ]
    return _TileColumns(*np.array(records).T[:, :, None])


def _together(sharpness: float, *times: Any) -> Any:
    """The time of things that run at once. It is a little more than the longest, since they never overlap perfectly."""
    return sum(time**sharpness for time in times) ** (1 / sharpness)


def _overhang(extent: Any, size: Any, moves_in: Any) -> Any:
    """How far the average tile of this `size` reaches beyond the edge. One that is too large cannot be moved in."""
    return -extent % size / _cdiv(extent, size) * ~(moves_in & (extent >= size))


def _step_time(work: Workload, M: Any, tile: _TileColumns, dealt: Split, busy: Any, costs: Costs) -> Any:
    """The time of one step along K, while the fraction `busy` of the multiprocessors is in use."""
    lines_deep, neighbours = tile.depth * work.a_bytes / 128, _cdiv(dealt.programs * tile.cluster, work.multiprocessors)
    is_lone = tile.rows == 64
    slowdown = 1 + costs.one_warpgroup * is_lone + (costs.adding + costs.lone_adding * is_lone) * work.adds_each_step
    multiplying = costs.multiply * tile.rows * (tile.columns + costs.narrowness) / 1000 * slowdown * neighbours
    unpacking = costs.unpacking * (work.format == "four-bit") * np.sqrt(neighbours)

    extra = {16: costs.straddle_16, 32: costs.straddle_32, 64: costs.straddle_64, 128: 0.0}
    shared = np.where(tile.cluster > 1, costs.multicast, 1)
    a_lines = np.where(tile.swapped, np.minimum(tile.columns, M) * shared, np.minimum(tile.rows, M))
    b_lines = np.where(tile.swapped, tile.rows, tile.columns * shared) * work.b_bytes / work.a_bytes
    lines = a_lines * (1 + extra[work.alignments[0]]) + b_lines * (1 + extra[work.alignments[1]])
    loading = lines * (costs.line + costs.crowded_line * busy) * neighbours
    if not work.groups:
        moves_in = (dealt.all_rounds == 1) & (work.narrowing == 0)
        outside = _overhang(M, tile.height, moves_in) + _overhang(work.N, tile.width, moves_in)
        loading = loading + costs.outside * outside * busy

    waiting = (costs.latency + costs.cluster_latency * (tile.cluster > 1)) / (tile.stages - 1) / lines_deep
    computing = (multiplying + unpacking) * (1 + costs.crowding * busy)
    return lines_deep * _together(costs.step_sharpness, computing, loading, waiting)


def nanoseconds(work: Workload, M: Any, tiles: Sequence[Tile], shares: Any, costs: Costs = Costs()) -> Any:  # noqa: B008
    """The time of the work with `M` rows, as [tiles, shares]. It is infinite where those shares are impossible.

    `M` may be an array of shape [n, 1, 1], which adds a dimension in front.
    """
    tile = _facts(tiles, work._replace(M=0))
    steps, slots = _cdiv(work.K, tile.depth), work.multiprocessors * tile.resident // tile.cluster
    down = _cdiv(M, tile.height)
    if work.groups:  # Their sizes are unknown, so take them to vary about their mean.
        down = np.minimum(np.ceil(work.groups * np.maximum(M / work.groups / tile.height + 0.5, 1)), M).astype(int)
    count = work.batch * down * _cdiv(work.N, tile.width)
    dealt = split(count, slots, steps, shares)

    # A piece must be long enough for the tile before it to be stored.
    owner_steps, fewest = steps - shares * dealt.share_steps, np.where(dealt.rounds * tile.overlap, tile.panels, 1)
    possible = (shares == 0) | (dealt.left_over > 0) & (np.minimum(dealt.share_steps, owner_steps) >= fewest)

    area, pieces = tile.rows * tile.columns / 1000, dealt.all_rounds
    last_steps = np.maximum(owner_steps, dealt.pieces_each * dealt.share_steps) * (dealt.left_over > 0)
    busy = np.minimum(count * steps * tile.resident / (slots * (dealt.rounds * steps + last_steps)), 1)
    step = _step_time(work, M, tile, dealt, busy, costs)
    handing_over = dealt.pieces_each * (costs.send * area + costs.piece)
    helper_time = dealt.pieces_each * dealt.share_steps * step + handing_over
    last_round = np.maximum(owner_steps * step, helper_time) * (dealt.left_over > 0)
    stores = (pieces - 1) * (costs.piece + np.where(tile.overlap, 0, costs.midway_store * area))
    working = dealt.rounds * steps * step + last_round + stores

    read_bytes = work.batch * (M * work.a_bytes + work.N * np.clip(work.groups, 1, M) * work.b_bytes) * work.K
    written_bytes = work.batch * M * work.N * work.out_bytes * (pieces - 1) / pieces
    memory = (costs.memory_kilobyte * read_bytes + costs.stored_kilobyte * written_bytes) / 1000

    start = costs.launch + costs.cluster_launch * (tile.cluster > 1)
    panel_row_bytes = np.where(tile.swapped, 128, tile.columns // tile.panels * work.out_bytes)
    store = (costs.store + costs.short_rows * (32 / panel_row_bytes) * (panel_row_bytes < 128)) * work.out_bytes / 2
    end = (store + costs.receive * shares) * area + costs.panel * tile.panels
    end = end + costs.relay * (shares > 0)
    return np.where(possible, start + _together(costs.total_sharpness, working, memory) + end, np.inf)
