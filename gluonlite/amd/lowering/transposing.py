"""CDNA4's transposing LDS reads, for a load whose lanes, not its registers, run along the rows of the tile in LDS.

Each lane addresses 8 bytes. Sixteen lanes together address a matrix of 16 columns, row by row, and each gets a column.
The matrix has 4 rows of 16-bit elements, 8 rows of bytes, or 16 rows of 4-bit elements.
"""

from __future__ import annotations

from typing import Any, cast

from gluonlite.amd.lowering.instructions import lowers
from gluonlite.core.errors import UnsupportedError
from gluonlite.ir import Op, TensorType, ops
from gluonlite.layouts import gf2
from gluonlite.layouts.plans.access import SharedAccess
from gluonlite.lowering import registry
from gluonlite.lowering.context import Context, Registers, keys_of, linear_of
from gluonlite.lowering.llvm_types import I8, llvm_type
from gluonlite.lowering.rules.global_memory import vectors
from gluonlite.lowering.shared_tile import SharedTile

_READ_BYTES = 8
_MATRIX_LANE_BITS = 4


def _plan(tile: SharedTile, type: TensorType) -> SharedAccess | None:
    """Returns the transposing reads that load a tensor of this type, or None if its layout does not suit them."""
    if tile.element_bytes > 2 or tile.vector_bytes < _READ_BYTES:
        return None
    linear, keys, count = linear_of(type), keys_of(type), _READ_BYTES // tile.element_bytes
    bits, registers = count.bit_length() - 1, gf2.basis(linear.columns("register"))
    threads = [tile.offset(column) for column in linear.columns("lane", "warp")]
    lanes_are_contiguous = tuple(threads[:bits]) == gf2.units(bits)
    other_offsets = [*threads[bits:], *map(tile.offset, registers), tile.origin_bits]
    if not lanes_are_contiguous or len(registers) < bits or gf2.reach(other_offsets) % count:
        return None

    def runs_along_lanes(key: int) -> bool:
        return any(x and y for x, y in zip(linear.unflatten(key), linear.unflatten(linear.columns("lane")[0])))

    # The matrix's rows are a thread's nearest neighbours across the lanes' direction. An MFMA wants those in one word.
    rows = sorted(registers, key=runs_along_lanes)[:bits]
    members = gf2.combinations(rows)
    firsts = [key for key in keys if key == min(key ^ member for member in members)]
    if len(firsts) * count != len(keys):
        return None
    steps = tuple((tile.offset(key), tuple(key ^ member for member in members)) for key in firsts)
    offsets = (*threads[bits:_MATRIX_LANE_BITS], *map(tile.offset, rows), *threads[_MATRIX_LANE_BITS:])
    return SharedAccess(cast(Any, f"transposed_{8 * tile.element_bytes}"), offsets, steps)


@lowers(ops.shared_load)
def _load(cx: Context, op: Op) -> Registers:
    tile, type = SharedTile.of(cx, op["source"]), op.result.type
    if "ds_read_tr" in cx.target.features and (access := _plan(tile, type)):
        return tile.read(access, llvm_type(type.element))
    return registry.lowers[ops.shared_load].emit(cx, op)


@lowers(ops.load_fp4_repacked)
def _load_fp4(cx: Context, op: Op) -> Registers:
    """A matrix is 16 steps along K, each of 8 bytes that hold 16 rows or columns. Lane `i` addresses step `i`."""
    tile, linear = SharedTile.of(cx, op["source"]), linear_of(op.result.type)
    outer, k = (-2, -1) if op.result.type.layout.operand_index == 0 else (-1, -2)

    def number(dim: int, index: int) -> int:
        return linear.flatten(index * (own == dim % linear.rank) for own in range(linear.rank))

    def offset(column: int, steps_along_k: int = 0) -> int:
        """Returns where the LDS has the low half of the result's byte `column`, or of an element further along K."""
        index, flat = list(linear.unflatten(column)), 0
        index[outer], index[k] = index[outer] // 2, 2 * index[k] + steps_along_k
        for position, extent in zip(index, op["source"].type.shape):
            flat = flat << (extent - 1).bit_length() | position
        return tile.offset(flat)

    lanes, threads = linear.columns("lane")[:_MATRIX_LANE_BITS], linear.columns("lane", "warp")[_MATRIX_LANE_BITS:]
    within_read = [number(k, 1 << bit) for bit in range(3)]
    reads = vectors(keys_of(op.result.type), within_read)
    addressed = [*(offset(0, 1 << bit) for bit in range(_MATRIX_LANE_BITS)), *map(offset, threads)]
    fits = (
        list(lanes) == [number(outer, 1 << bit) for bit in range(_MATRIX_LANE_BITS)]
        and all(key in keys_of(op.result.type) for key in within_read)
        and tuple(map(offset, lanes[1:])) == gf2.units(3)
        and gf2.reach([*addressed, *(offset(keys[0]) for keys in reads), tile.origin_bits]) % _READ_BYTES == 0
        and tile.vector_bytes >= _READ_BYTES
    )
    if not fits:
        raise UnsupportedError(
            "these layouts do not suit the 4-bit transposing read",
            cause="it reads aligned runs of 8 bytes along M or N, and gives each lane 8 bytes along K",
            fix="use a shared layout that keeps such runs together, and a `k_width` of 8 or more",
        )
    steps = tuple((offset(keys[0]), tuple(keys)) for keys in reads)
    return tile.read(SharedAccess(cast(Any, "transposed_4"), tuple(addressed), steps), I8)
