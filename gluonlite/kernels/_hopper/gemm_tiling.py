"""Chooses the tile of a GEMM from its shape."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass

from gluonlite import cdiv
from gluonlite.kernels._hopper.tiles import stages_that_fit

STEP_BYTES = 128
"""How much of K a stage holds: one row of the widest swizzle."""


@dataclass(frozen=True)
class Tiling:
    rows: int
    columns: int
    """One block's tile."""
    cluster: int = 1
    """Blocks that share the loads of `b`."""
    parts: int = 1
    """K is split into this many, which a second kernel adds up."""
    overlap: bool = False
    """Whether a tile is stored during the next one's first steps."""
    imprecise_depth: int = 0
    stages: int = 0
    out_buffers: int = 2


def panel_columns(columns: int, out_bytes: int) -> int:
    return math.gcd(columns, 128 // out_bytes)


def fitted(rows: int, columns: int, out_bytes: int, shared_bytes: int, **choices: int) -> Tiling:
    """The tiling with as many stages as shared memory holds."""
    staging = choices.get("out_buffers", 2) * rows * panel_columns(columns, out_bytes) * out_bytes
    stages = stages_that_fit(shared_bytes - staging, (rows + columns) * STEP_BYTES)
    return Tiling(rows, columns, stages=stages, **choices)  # type: ignore[arg-type]


@functools.lru_cache(maxsize=1024)
def choose(
    batch: int,
    M: int,
    N: int,
    steps: int,
    out_bytes: int,
    imprecise_depth: int,
    multiprocessors: int,
    shared_bytes: int,
) -> Tiling:
    rows = 128 if M > 64 else 64
    columns = min(128 if imprecise_depth else 256, max(64, 1 << (N - 1).bit_length()))
    tiles = batch * cdiv(M, rows) * cdiv(N, columns)
    overlap = tiles > multiprocessors and out_bytes == 2 and steps >= columns // 64
    cluster = 2 if cdiv(M, rows) % 2 == 0 else 1
    return fitted(
        rows, columns, out_bytes, shared_bytes, cluster=cluster, overlap=overlap, imprecise_depth=imprecise_depth
    )
