"""Allocations of tensor memory, and their views. A view's one register is the address of its first element."""

from __future__ import annotations

from gluonlite.ir import Op, ops
from gluonlite.layouts.algebra.cells import CELL_BYTES
from gluonlite.lowering.context import Context
from gluonlite.lowering.llvm_builder import Number
from gluonlite.nvidia.lowering.ptx import lowers


@lowers(ops.tmem_alloc)
def _alloc(cx: Context, op: Op) -> Number:
    return cx.code.plus(cx.scalar(op["reserved"]), cx.memory.tensor_buffers[op].column)


@lowers(ops.tmem_index)
def _index(cx: Context, op: Op) -> Number:
    columns = op["source"].type.stride_bytes(0) // CELL_BYTES
    return cx.code.plus(cx.scalar(op["source"]), cx.code.times(cx.number(op["index"]), columns))


@lowers(ops.tmem_slice)
def _slice(cx: Context, op: Op) -> Number:
    return cx.code.plus(cx.scalar(op["source"]), op["source"].type.cells.position((0, op["start"])) // CELL_BYTES)


@lowers(ops.tmem_reinterpret)
def _reinterpret(cx: Context, op: Op) -> Number:
    return cx.scalar(op["source"])
