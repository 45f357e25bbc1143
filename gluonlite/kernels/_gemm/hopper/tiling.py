"""Chooses how to cut up a GEMM, by estimating the cycles that each way takes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from gluonlite import cdiv
from gluonlite.kernels._common.hopper.tiles import stages_that_fit
from gluonlite.kernels._gemm.hopper.schedule import HANDOVER_STEPS, tail_steps

STEP_BYTES = 128
"""How much of K a stage holds: one row of the widest swizzle."""

# Measured on an H200, for one multiprocessor. Only their proportions matter.
_OUTPUTS_PER_CYCLE = 32  # that the tensor cores take through one step
_STORED_PER_CYCLE = 16
_LOADED_BYTES_PER_CYCLE = 60
_STRADDLING_BYTES_PER_CYCLE = 38  # where the rows of a tile each touch two lines of L2
_MEMORY_BYTES_PER_CYCLE = 17
_CLUSTER_CYCLES = 600
_SECOND_KERNEL_CYCLES = 3000
_LARGE_BYTES = 20 << 20


class Problem(NamedTuple):
    batch: int
    M: int
    N: int
    steps: int
    out_bytes: int
    imprecise_depth: int
    straddles: bool
    """Whether the operands' rows do not start on multiples of 128 bytes."""
    b_along_k: bool


class Tiling(NamedTuple):
    rows: int
    columns: int
    """One block's tile."""
    stages: int
    cluster: int = 1
    """Blocks that share the loads of `b`."""
    parts: int = 1
    """K is split into this many, which a second kernel adds up."""
    overlap: bool = False
    """Whether a tile is stored during the next one's first steps."""
    stream: bool = False
    """Whether idle blocks help with the last round of tiles."""
    imprecise_depth: int = 0
    a_policy: str | None = None
    b_policy: str | None = None
    out_policy: str | None = None


def panel_columns(columns: int, out_bytes: int) -> int:
    return math.gcd(columns, 128 // out_bytes)


def fitted(rows: int, columns: int, out_bytes: int, shared_bytes: int, **choices: Any) -> Tiling:
    """The tiling with as many stages as shared memory holds beside two panels of the output."""
    staging = 2 * rows * panel_columns(columns, out_bytes) * out_bytes
    return Tiling(rows, columns, stages_that_fit(shared_bytes - staging, (rows + columns) * STEP_BYTES), **choices)


def _estimates(problem: Problem, multiprocessors: int, shared_bytes: int) -> Iterator[tuple[float, Tiling]]:
    batch, M, N, steps, out_bytes, imprecise_depth, straddles, b_along_k = problem
    # A tile that is cut across its rows needs whole panels of the widest swizzle.
    widths = (256, 192, 160, 128, 96, 64) if b_along_k else (256, 192, 128, 64)
    from_memory = batch * (M + N) * steps * STEP_BYTES / (_MEMORY_BYTES_PER_CYCLE * multiprocessors)
    for rows, columns, cluster, parts in itertools.product((64, 128), widths, (1, 2), (1, 2, 4, 8, 16, 32)):
        tiles, slots = batch * parts * cdiv(M, rows * cluster) * cdiv(N, columns), multiprocessors // cluster
        if parts > 1 and (tiles > slots or parts > steps):
            continue
        rounds, size = cdiv(tiles, slots), 4 if parts > 1 else out_bytes
        step = max(
            rows * columns / _OUTPUTS_PER_CYCLE * (1 + 28 / columns),  # narrow instructions read `a` more often
            (rows + columns) * STEP_BYTES / _LOADED_BYTES_PER_CYCLE,
            (rows + columns / cluster) * STEP_BYTES / _STRADDLING_BYTES_PER_CYCLE * straddles,
        )
        store, panels = rows * columns * size / 2 / _STORED_PER_CYCLE, columns // panel_columns(columns, size)
        # The rounded tile needs registers, and as many steps as it has panels.
        overlap = rounds > 1 and size == 2 and not imprecise_depth and steps >= panels
        tail = tail_steps(tiles, slots, steps)
        stream = rounds > 1 and min(tail, steps - tail) >= 2 * HANDOVER_STEPS
        cycles = (rounds * cdiv(steps, parts) - (tail - HANDOVER_STEPS / 2) * stream) * step
        cycles = max(cycles, from_memory) + cycles / 16  # loads and MMAs never overlap perfectly
        cycles += store * (1 if overlap else rounds) + _CLUSTER_CYCLES * (cluster > 1)
        cycles += (_SECOND_KERNEL_CYCLES + 2 * store) * (parts > 1)
        choices = {"cluster": cluster, "parts": parts, "overlap": overlap, "stream": stream}
        yield cycles * (1 + 0.005 * (cluster > 1)), fitted(rows, columns, size, shared_bytes, **choices)


@functools.lru_cache(maxsize=1024)
def choose(problem: Problem, multiprocessors: int, shared_bytes: int) -> Tiling:
    _, tiling = min(_estimates(problem, multiprocessors, shared_bytes), key=lambda estimate: estimate[0])
    # What is large, and will not be read again, should leave L2 first rather than push out everything else.
    down, across = cdiv(problem.M, tiling.rows * tiling.cluster), cdiv(problem.N, tiling.columns)
    one_round = problem.batch * down * across * tiling.cluster <= multiprocessors
    passing_bytes = {
        "a_policy": problem.M * problem.steps * STEP_BYTES * (one_round or across == 1),
        "b_policy": problem.N * problem.steps * STEP_BYTES * (one_round or down == 1),
        "out_policy": problem.M * problem.N * problem.out_bytes,
    }
    policies: Any = {name: "evict_first" for name, size in passing_bytes.items() if problem.batch * size > _LARGE_BYTES}
    return tiling._replace(imprecise_depth=problem.imprecise_depth, **policies)
