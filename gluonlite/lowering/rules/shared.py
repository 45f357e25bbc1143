"""Shared buffers, their views, and whole-tile loads and stores."""

from __future__ import annotations

from gluonlite.ir import Op, ops
from gluonlite.layouts.algebra.linear import flatten
from gluonlite.layouts.arguments import rounded
from gluonlite.lowering.cluster_tile import tile_of
from gluonlite.lowering.context import Context, Registers, keys_of, linear_of
from gluonlite.lowering.llvm_builder import Number
from gluonlite.lowering.llvm_types import llvm_type
from gluonlite.lowering.registry import lowers
from gluonlite.lowering.shared_tile import SharedTile


@lowers(ops.shared_alloc)
def _alloc(cx: Context, op: Op) -> Registers:
    return {0: cx.address_of(op)}


def _advanced(cx: Context, op: Op, dim: int, index: Number) -> Registers:
    """Returns the source view, moved to `index` along `dim`."""
    code, type, registers = cx.code, op["source"].type, dict(cx[op["source"]])
    if dim < type.stage_rank:
        registers[0] = code.plus(registers[0], code.times(index, type.stride_bytes(dim)))
    elif type.shape[dim] > 1:
        tile, shape = SharedTile.with_ranks(cx, op["source"]), rounded(type.shape)
        unit = flatten(shape, [int(other == dim) for other in range(type.rank)])
        columns = [tile.offset(unit << bit) for bit in range(shape[dim].bit_length() - 1)]
        registers[1] = code.flip(tile.origin, code.linear(columns, index))
    return registers


@lowers(ops.shared_index)
def _index(cx: Context, op: Op) -> Registers:
    return _advanced(cx, op, 0, cx.number(op["index"]))


@lowers(ops.shared_slice)
def _slice(cx: Context, op: Op) -> Registers:
    return _advanced(cx, op, op["dim"], op["start"])


@lowers(ops.shared_reinterpret)
def _reinterpret(cx: Context, op: Op) -> Registers:
    return {0: SharedTile.of(cx, op["source"]).address()}


@lowers(ops.shared_permute, ops.shared_reshape)
def _same_bytes(cx: Context, op: Op) -> Registers:
    return cx[op["source"]]


@lowers(ops.shared_load)
def _load(cx: Context, op: Op) -> Registers:
    type = op.result.type
    return tile_of(cx, op, op["source"]).load(linear_of(type), keys_of(type), llvm_type(type.element))


@lowers(ops.shared_store)
def _store(cx: Context, op: Op) -> None:
    linear = linear_of(op["value"].type)
    tile_of(cx, op, op["destination"], linear).store(linear, cx[op["value"]])


@lowers(ops.keep_alive)
def _keep_alive(cx: Context, op: Op) -> None:
    """It has done its work by being a use."""
