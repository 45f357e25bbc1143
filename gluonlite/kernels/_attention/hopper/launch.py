"""Chooses the tiles of attention, describes its operands to TMA, and launches the kernel."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from gluonlite import ArrayView, cdiv
from gluonlite.kernels._attention.hopper import kernel as attention_kernel
from gluonlite.kernels._attention.hopper.kernel import ROWS
from gluonlite.kernels._attention.parts.softmax import LOG2_E, Temperature
from gluonlite.kernels._common.hopper.tiles import describe, stages_that_fit
from gluonlite.kernels._common.repeats import Launch, unowned


class Choice(NamedTuple):
    consumers: int
    columns: int
    """Keys in a block."""
    cluster: int = 1
    """Blocks that share the loads of keys and values."""
    queries_in_registers: bool = False


class _Tiling(NamedTuple):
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
    negated: bool


_TIGHT = Choice(3, 128)
"""It has no registers to spare for a mask or a logarithm."""

# For each head dimension, the choices and their TFLOP/s on long sequences; roughly, on an H200.
_SPEEDS = {
    64: {_TIGHT: 570, Choice(3, 96): 535, Choice(2, 128, queries_in_registers=True): 495},
    128: {Choice(2, 160): 735, Choice(2, 128, queries_in_registers=True): 710},
    256: {Choice(2, 64): 1},
}
_CAUSAL_SPEEDS = {
    64: {Choice(3, 96): 520, Choice(2, 128): 480},
    128: {Choice(2, 128, queries_in_registers=True): 1},
    256: {Choice(2, 48): 1},
}


@functools.lru_cache(maxsize=1024)
def _choose(
    heads: int, queries: int, keys: int, dim: int, causal: bool, with_lse: bool, multiprocessors: int
) -> Choice:
    """The fastest, counting the work that its tiles waste at the edges and on the diagonal."""
    speeds = (_CAUSAL_SPEEDS if causal else _SPEEDS)[dim]

    def time(choice: Choice) -> float:
        height, per_turn = ROWS * choice.consumers, 1 + causal
        tiles = heads * cdiv(queries, height)
        turns = cdiv(tiles, per_turn * multiprocessors) * per_turn if tiles > multiprocessors else 1
        seen = min(keys, (cdiv(queries, height) + 1) * height // 2) if causal else keys
        return turns * height * (cdiv(seen, choice.columns) + 0.5) * choice.columns / speeds[choice]

    return min((choice for choice in speeds if choice != _TIGHT or not (with_lse or keys % choice.columns)), key=time)


def bind(
    q: ArrayView,
    k: ArrayView,
    v: ArrayView,
    out: ArrayView,
    lse: ArrayView | None,
    causal: bool,
    scale: float,
    device: Any,
    choice: Choice | None = None,
) -> Launch:
    """The launch that fills `out` and `lse`. It does not keep the arrays alive."""
    q, k, v, out, lse = unowned(q), unowned(k), unowned(v), unowned(out), lse and unowned(lse)
    (batch, heads, queries, dim), keys, size = q.shape, k.shape[2], q.dtype.itemsize
    consumers, columns, cluster, in_registers = choice or _choose(
        batch * heads, queries, keys, dim, causal, lse is not None, device.multiprocessors
    )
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
        negated=scale < 0,
    )
    (q_map, rows_layout), (out_map, _) = (describe(view, (ROWS, dim), (1, 0), cluster) for view in (q, out))
    (k_map, block_layout), (v_map, _) = (describe(view, (columns, dim), (0, 0), cluster) for view in (k, v))
    launch = functools.partial(
        attention_kernel.attention[(min(cdiv(tiles, 1 + paired), slots),)],
        *(q_map, k_map, v_map, out_map, lse, heads, heads // k.shape[1], queries, keys, tiles),
        scale=Temperature.of(max(abs(scale) * LOG2_E, 1e-30)),
        tiling=tiling,
        layouts=(rows_layout, block_layout),
        num_ctas=cluster,
        target=device.target.name,
    )
    return lambda like: launch()


def attend(q: ArrayView, *arguments: Any) -> Any:
    """Makes the launch that `bind` gives, and returns the compiled kernel."""
    return bind(q, *arguments)(q)
