"""CDNA4's transposing LDS reads, for a load whose lanes, not its registers, run along the tile's rows.

Each lane addresses 8 bytes. Sixteen lanes together address a matrix of 16 columns, row by row, and each gets a column.
"""

from __future__ import annotations

from typing import Any, cast

from gluonlite.amd.lowering.instructions import lowers
from gluonlite.ir import Op, TensorType, ops
from gluonlite.layouts import gf2
from gluonlite.layouts.plans.access import SharedAccess
from gluonlite.lowering.context import Context, Registers, keys_of, linear_of
from gluonlite.lowering.llvm_types import llvm_type
from gluonlite.lowering.shared_tile import SharedTile

_READ_BYTES = 8


def _plan(tile: SharedTile, type: TensorType) -> SharedAccess | None:
    if tile.element_bytes > 2 or tile.vector_bytes < _READ_BYTES:
        return None
    linear, keys, count = linear_of(type), keys_of(type), _READ_BYTES // tile.element_bytes
    bits, registers = count.bit_length() - 1, gf2.basis(linear.columns("register"))
    threads = [*map(tile.offset, linear.columns("lane", "warp"))]
    if tuple(threads[:bits]) != gf2.units(bits) or len(registers) < bits:
        return None
    if gf2.reach([*threads[bits:], *map(tile.offset, registers), tile.origin_bits]) % count:
        return None
    # The rows are a thread's nearest neighbours across the tile's rows, which an MFMA wants in one register.
    lane = linear.unflatten(linear.columns("lane")[0])
    rows = sorted(registers, key=lambda key: any(x and y for x, y in zip(linear.unflatten(key), lane)))[:bits]
    members = gf2.combinations(rows)
    firsts = [key for key in keys if key == min(key ^ member for member in members)]
    if len(firsts) * count != len(keys):
        return None
    steps = tuple((tile.offset(key), tuple(key ^ member for member in members)) for key in firsts)
    offsets = (*threads[bits:4], *map(tile.offset, rows), *threads[4:])
    return SharedAccess(cast(Any, f"transposed_{8 * tile.element_bytes}"), offsets, steps)


@lowers(ops.shared_load)
def _load(cx: Context, op: Op) -> Registers:
    tile, type = SharedTile.of(cx, op["source"]), op.result.type
    access = _plan(tile, type) if "ds_read_tr" in cx.target.features else None
    return tile.read(access or tile.plan(linear_of(type), keys_of(type), matrix=False), llvm_type(type.element))
