"""Deals the tiles of a GEMM out to the blocks: planned on the host, followed in the kernel.

Tiles are numbered by batch, then by part of K, then in bands of tile rows, down each column of a band. All blocks do
`rounds` whole tiles. If the tiles left over are fewer than the blocks, the idle blocks may help (stream-K): they do the
last `tail` steps of those tiles, and send their sums to the owners through global memory.
"""

from __future__ import annotations

import functools
import itertools
import secrets
from typing import Any, NamedTuple

import gluonlite as gluon
from gluonlite import ArrayView, cdiv
from gluonlite import language as gl
from gluonlite.kernels._common.indices import indices

HANDOVER_STEPS = 4
"""About how many steps it takes to send a tile's sums."""

# New memory holds anything, so a flag is set by writing a number that no earlier launch has used.
_tickets = itertools.count(1 << 62 | secrets.randbits(61))


class Plan(NamedTuple):
    M: int
    N: int
    steps: int
    down: int
    across: int
    band: int
    rounds: int
    left: int
    tail: int


class Relay(NamedTuple):
    sums: Any
    """Those of every shared tile, and then an int64 flag for each block of each."""
    ticket: int


def tail_steps(tiles: int, slots: int, steps: int) -> int:
    """The steps that each tile of the last round can give away, for helpers and owners to finish together."""
    if not tiles % slots:
        return 0
    each = cdiv(tiles % slots, slots - tiles % slots)
    return max(steps - each * HANDOVER_STEPS, 0) // (each + 1)


@functools.lru_cache(maxsize=1024)
def plan_for(tiling: Any, batch: int, M: int, N: int, steps: int, multiprocessors: int) -> tuple[int, Plan]:
    """The grid, and the plan."""
    rows, slots = tiling.rows * tiling.cluster, multiprocessors // tiling.cluster
    down, across = cdiv(M, rows), cdiv(N, tiling.columns)
    tiles = batch * tiling.parts * down * across
    grid, tail = (slots, tail_steps(tiles, slots, steps)) if tiling.stream else (min(tiles, slots), 0)
    # Tiles that run together should cover about a square, unless all of `b` stays in L2 anyway.
    band_rows = 1024 if N * steps <= 3072 * 32 else 2048
    return grid, Plan(M, N, steps, down, across, band_rows // rows, tiles // grid, tiles % grid, tail)


def relay_for(tiling: Any, plan: Plan, like: ArrayView) -> Relay:
    blocks = plan.left * tiling.cluster
    return Relay(gluon.empty(blocks * (tiling.rows * tiling.columns + 2), gl.float32, like=like), next(_tickets))


@gluon.aggregate
class Schedule:
    """A `Plan` in the kernel. A block's *pieces* are its tiles, or parts of them."""

    M: gl.tensor
    N: gl.tensor
    steps: gl.tensor
    down: gl.tensor
    across: gl.tensor
    band: gl.tensor
    rounds: gl.tensor
    left: gl.tensor
    tail: gl.tensor
    tiling: gl.constexpr

    @gluon.jit
    def helpers(self) -> Any:
        """They are the first blocks, so that an owner never waits for a block that has not started."""
        return gl.num_programs(0) - self.left

    @gluon.jit
    def pieces(self) -> Any:
        block = gl.program_id(0)
        if self.tiling.stream:
            return self.rounds + gl.where(block < self.helpers(), gl.cdiv(self.left - block, self.helpers()), 1)
        return self.rounds + (block < self.left)

    @gluon.jit
    def shared_tile(self, piece: Any) -> Any:
        """Which of the tiles left over a piece belongs to."""
        block = gl.program_id(0)
        return block + gl.where(block < self.helpers(), piece - self.rounds, -1) * self.helpers()

    @gluon.jit
    def locate(self, piece: Any) -> Any:
        """The matrix of the output that a piece goes to, its corner there, and the range of its steps along K."""
        tile, first, last = piece * gl.num_programs(0) + gl.program_id(0), 0, self.steps
        if self.tiling.stream and piece >= self.rounds:
            tile, last = self.rounds * gl.num_programs(0) + self.shared_tile(piece), self.steps - self.tail
            if gl.program_id(0) < self.helpers():
                first, last = last, self.steps
        matrix, tile = _divide(tile, self.down * self.across)
        band, within = _divide(tile, self.band * self.across)
        column, row = _divide(within, gl.minimum(self.band, self.down - band * self.band))
        if band % 2:  # turning back starts on the part of `b` that L2 still has
            column = self.across - 1 - column
        if self.tiling.parts > 1:
            part = matrix % self.tiling.parts
            first, last = part * self.steps // self.tiling.parts, (part + 1) * self.steps // self.tiling.parts
        row = (band * self.band + row) * self.tiling.rows * gl.num_ctas()
        return matrix, row, column * self.tiling.columns, first, last


@gluon.jit
def _divide(number: Any, by: Any) -> Any:
    """Quotient and remainder. Division is slow, and a small problem waits for it before its first load."""
    quotient = 0
    if number >= by:
        quotient = (number.to(gl.uint32) // by.to(gl.uint32)).to(gl.int32)
    return quotient, number - quotient * by


@gluon.jit
def _places(relay: Any, schedule: Any, piece: Any, like: Any) -> Any:
    """Where a tile's sums go, in panels of 8 columns to keep a warp's accesses together, and each block's flag."""
    ROWS: gl.constexpr = like.shape[0]
    tile, flags = schedule.shared_tile(piece), (relay.sums + schedule.left * like.numel).to(gl.pointer_type(gl.int64))
    rows, columns = indices(like.shape, like.type.layout)
    sums = relay.sums + tile * like.numel + rows * 8 + (columns // 8 * (ROWS * 8) + columns % 8)
    by_block: gl.constexpr = gl.BlockedLayout([1], [32], [gl.num_warps()], [0], [[1]] * (gl.num_ctas() - 1))
    return gl.multiple_of(sums, [4, 32]), flags + tile * gl.num_ctas() + gl.arange(0, gl.num_ctas(), by_block)


@gluon.jit
def send(relay: Any, schedule: Any, piece: Any, total: Any) -> None:
    sums, flag = _places(relay, schedule, piece, total)
    gl.store(sums, total)
    gl.barrier()
    gl.atomic_xchg(flag, relay.ticket, sem="release")


@gluon.jit
def receive(relay: Any, schedule: Any, piece: Any, like: Any) -> Any:
    sums, flag = _places(relay, schedule, piece, like)
    gl.atomic_poll(flag, relay.ticket)
    gl.barrier()
    gl.store(flag, 0)  # a CUDA graph replays the same ticket
    return gl.load(sums, cache_modifier=".cg")
