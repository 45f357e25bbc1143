"""Chooses the tiles of attention, describes its operands to TMA, and launches the kernel."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from gluonlite import ArrayView, cdiv
from gluonlite.kernels._hopper import attention_kernel
from gluonlite.kernels._hopper.attention_kernel import ROWS
from gluonlite.kernels._hopper.tiles import describe, stages_that_fit


class Choice(NamedTuple):
    consumers: int
    columns: int
    """Keys in a block."""
    cluster: int = 1
    """Blocks that share the loads of keys and values."""
    queries_in_registers: bool = False


@dataclass(frozen=True)
class _Tiling:
    consumers: int
    columns: int
    queries_in_registers: bool
    stages: int
    causal: bool
    paired: bool
    ragged: bool
    """Whether the last block of keys is short."""
    long_diagonal: bool
    """Whether the diagonal may cross more than one block in a tile."""
    positive_scale: bool


def _choose(queries: int, keys: int, dim: int, causal: bool) -> Choice:
    return {64: Choice(3, 128), 128: Choice(2, 128), 256: Choice(2, 64)}[dim]


def attend(
    q: ArrayView,
    k: ArrayView,
    v: ArrayView,
    out: ArrayView,
    lse: ArrayView | None,
    causal: bool,
    scale: float,
    device: Any,
    choice: Choice | None = None,
) -> Any:
    """Fills `out` and `lse`. Returns the compiled kernel."""
    (batch, heads, queries, dim), keys, size = q.shape, k.shape[2], q.dtype.itemsize
    consumers, columns, cluster, in_registers = choice or _choose(queries, keys, dim, causal)
    height, slots = ROWS * consumers * cluster, device.multiprocessors // cluster
    tiles = batch * heads * cdiv(queries, height)
    paired = causal and tiles > slots
    tiling = _Tiling(
        consumers,
        columns,
        in_registers,
        stages=stages_that_fit(device.target.shared_bytes - 2 * consumers * ROWS * dim * size, columns * dim * size),
        causal=causal,
        paired=paired,
        ragged=not causal and keys % columns > 0,
        long_diagonal=causal and columns % height > 0,
        positive_scale=scale > 0,
    )
    (q_map, rows_layout), (out_map, _) = (describe(view, (ROWS, dim), (1, 0), cluster) for view in (q, out))
    (k_map, block_layout), (v_map, _) = (describe(view, (columns, dim), (0, 0), cluster) for view in (k, v))
    return attention_kernel.attention[(min(cdiv(tiles, 1 + paired), slots),)](
        *(q_map, k_map, v_map, out_map, lse, heads, heads // k.shape[1], queries, keys, tiles),
        scale=scale * math.log2(math.e),
        tiling=tiling,
        layouts=(rows_layout, block_layout),
        num_ctas=cluster,
        target=device.target.name,
    )
