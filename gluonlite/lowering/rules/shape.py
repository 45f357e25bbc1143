"""Ops that make tensors or renumber their elements. No data moves between threads."""

from __future__ import annotations

from llvmlite import ir as llvm

from gluonlite.ir import Op, ops
from gluonlite.layouts import gf2
from gluonlite.lowering.context import Context, Registers, keys_of, linear_of
from gluonlite.lowering.llvm_types import I8
from gluonlite.lowering.registry import lowers


@lowers(ops.program_id)
def _program_id(cx: Context, op: Op) -> llvm.Value:
    return cx.hardware.program_id(op["axis"])


@lowers(ops.num_programs)
def _num_programs(cx: Context, op: Op) -> llvm.Value:
    return cx.hardware.num_programs(op["axis"])


@lowers(ops.cta_rank)
def _cta_rank(cx: Context, op: Op) -> llvm.Value:
    return cx.code.i32(cx.hardware.cta_rank())


@lowers(ops.nanoseconds)
def _nanoseconds(cx: Context, op: Op) -> llvm.Value:
    return cx.hardware.nanoseconds()


@lowers(ops.arange)
def _arange(cx: Context, op: Op) -> Registers:
    code, columns = cx.code, cx.thread_columns(op.result.type)
    start, mixed = cx.by_thread(columns), gf2.reach(columns)
    # Adding, where it is the same as XOR, lets a constant end up in the address field of a load.
    return {
        key: code.i32(code.plus(code.flip(start, key & mixed), (key & ~mixed) + op["start"]))
        for key in keys_of(op.result.type)
    }


@lowers(ops.splat)
def _splat(cx: Context, op: Op) -> Registers:
    return dict.fromkeys(keys_of(op.result.type), cx.scalar(op["value"]))


@lowers(ops.item)
def _item(cx: Context, op: Op) -> Registers:
    return cx[op["x"]]


@lowers(ops.broadcast)
def _broadcast(cx: Context, op: Op) -> Registers:
    old, new, registers = linear_of(op["x"].type), linear_of(op.result.type), cx[op["x"]]
    return {
        key: registers[old.flatten(index % extent for index, extent in zip(new.unflatten(key), old.shape))]
        for key in keys_of(op.result.type)
    }


@lowers(ops.permute)
def _permute(cx: Context, op: Op) -> Registers:
    old, new = linear_of(op["x"].type), linear_of(op.result.type)
    return {new.flatten(old.unflatten(key)[dim] for dim in op["order"]): value for key, value in cx[op["x"]].items()}


@lowers(ops.subtile)
def _subtile(cx: Context, op: Op) -> Registers:
    old, new, registers = linear_of(op["x"].type), linear_of(op.result.type), cx[op["x"]]
    first = old.flatten(op["offsets"])
    return {key: registers[first | old.flatten(new.unflatten(key))] for key in keys_of(op.result.type)}


@lowers(ops.join)
def _join(cx: Context, op: Op) -> Registers:
    return {key << 1 | half: value for half in (0, 1) for key, value in cx[op.operands[half]].items()}


@lowers(ops.split)
def _split(cx: Context, op: Op) -> list[Registers]:
    registers = cx[op["x"]]
    # A thread whose first element is an odd one holds each pair the other way round.
    even = cx.code.equal(cx.by_thread([column & 1 for column in cx.thread_columns(op["x"].type)]), 0)

    def half(key: int) -> llvm.Value:
        return cx.code.either(even, registers[key], registers[key ^ 1])

    return [{key: half(key << 1 | odd) for key in keys_of(result.type)} for odd, result in enumerate(op.results)]


@lowers(ops.unpack_fp4)
def _unpack_fp4(cx: Context, op: Op) -> Registers:
    code, old, new, registers = cx.code, linear_of(op["x"].type), linear_of(op.result.type), {}
    for key in keys_of(op.result.type):
        index = list(new.unflatten(key))
        index[op["axis"]], high = divmod(index[op["axis"]], 2)
        byte = cx[op["x"]][old.flatten(index)]
        registers[key] = code.op("lshr" if high else "and_", byte, code.constant(I8, 4 if high else 15))
    return registers
