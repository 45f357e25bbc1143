"""The float32 sums into which Hopper's backward pass adds `dq`, and the kernel that turns them into the gradient.

Each slot of the ledger has the two halves of a tile of `dq.T`. A half is kept in the order of the registers that it was
computed in, so that a warpgroup writes it with wide stores that never conflict, and TMA adds it as one run of bytes.
"""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels._attention.hopper.tensor_cores import ROWS
from gluonlite.kernels._attention.ledger import row_layout, tile_of_slot
from gluonlite.kernels._attention.parts.rows import Rows


@gluon.jit
def in_register_order(half: Any) -> Any:
    """Reorders a warpgroup's product so that each thread's registers come in fours, one thread after another."""
    # A row is (warp, register, lane // 4), and a column is (group of four registers, lane % 4, register).
    bits = half.reshape(4, 2, 8, half.shape[1] // 8, 4, 2)
    return bits.permute(3, 0, 2, 4, 1, 5).reshape(half.numel)


@gluon.jit
def _by_query(run: Any) -> Any:
    """Undoes `in_register_order`, and transposes the result to [queries, dim]."""
    bits = run.reshape(run.numel // (8 * ROWS), 4, 8, 4, 2, 2)
    return bits.permute(0, 3, 5, 1, 4, 2).reshape(run.numel // ROWS, ROWS)


@gluon.jit(do_not_specialize=["dq", "sequences", "ledger"])
def finish_dq(sums: Any, dq: Any, sequences: Any, ledger: Any, scale: Any, DIM: gl.constexpr) -> None:
    """Scales and rounds one slot of the sums."""
    SIZE: gl.constexpr = ledger.height * DIM // 2
    run = sums + gl.program_id(0).to(gl.int64) * (2 * SIZE) + gl.arange(0, SIZE, gl.BlockedLayout([4], [32], [4], [0]))
    halves = [(gl.load(run + half * SIZE) * scale).to(dq.base.dtype.element_ty) for half in range(2)]
    segment, head, query = tile_of_slot(ledger, sequences)
    target = Rows.of(dq, segment.batch, head, segment.first_query, segment.band.rows)
    for half in gl.static_range(2):
        tile = gl.convert_layout(_by_query(halves[half]), row_layout(ROWS))
        if DIM == ROWS:
            target.store(query + half * tile.shape[0], tile)
        else:
            columns_from = gl.aggregate_replace(
                target, base=target.base + half * ROWS, width=target.width - half * ROWS
            )
            columns_from.store(query, tile)
