"""Loads and stores of tensor memory. `layouts/plans/cell_access.py` chooses the instructions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir as llvm

from gluonlite.ir import Op, TensorType, Value, ops
from gluonlite.layouts import gf2
from gluonlite.layouts.plans.cell_access import MOST_WORDS, CellAccess, Message, plan_cell_access, words_in_a_run
from gluonlite.lowering.context import Context, Registers, linear_of
from gluonlite.lowering.llvm_builder import LlvmBuilder
from gluonlite.lowering.llvm_types import F32, I8, I16, I32, llvm_type
from gluonlite.nvidia.lowering.blackwell.instructions import fenced
from gluonlite.nvidia.lowering.ptx import lowers, ptx


def _affordable_words(cx: Context) -> int:
    """An instruction needs all its registers at once, so it takes no more than half of what a thread has."""
    threads = cx.hardware.total_warps * 32
    budget = cx.partition.registers or cx.kernel.options.maxnreg or 65536 // threads
    return 1 << (budget + 1).bit_length() - 2


def _plan(cx: Context, view: Value, tensor: TensorType, writes: bool, most_words: int = MOST_WORDS) -> CellAccess:
    most_words = min(most_words, _affordable_words(cx))
    access = plan_cell_access(view.type.cells, tensor.layout, tensor.shape, writes, most_words)
    assert access, "the op's declaration has checked the layout"
    return access


def _addressed(cx: Context, view: Value, access: CellAccess) -> Iterator[tuple[Message, str, list[Any]]]:
    """Yields each message with the template of its address, and the operands of that."""
    code, moving = cx.code, gf2.reach(access.warp_addresses)
    own = code.linear(access.warp_addresses, cx.warp)
    template = "[{} + {}]" + ("" if access.split_columns is None else f", {access.split_columns}")
    for message in access.messages:
        address = code.plus(cx.scalar(view), code.flip(own, message.address & moving))
        yield message, template, [address, message.address & ~moving]


def _is_padded(view: Value) -> bool:
    return view.type.cells.element_bytes > view.type.element.itemsize


def _padded(code: LlvmBuilder, byte: llvm.Value) -> llvm.Value:
    """Gives each of two fp4 values the middle of a byte, in bits 2 to 5."""
    both = code.op("zext", code.as_integer(byte), I32)
    return code.op("trunc", code.flip(code.shift(code.bits(both, 0x0F), 2), code.shift(code.bits(both, 0xF0), 6)), I16)


def _unpadded(code: LlvmBuilder, pair: llvm.Value, type: llvm.Type) -> llvm.Value:
    wide = code.op("zext", pair, I32)
    byte = code.flip(code.bits(code.shift(wide, -2), 0x0F), code.bits(code.shift(wide, -6), 0xF0))
    return code.from_integer(code.op("trunc", byte, I8), type)


def _elements(cx: Context, view: Value, message: Message, words: Sequence[llvm.Value]) -> Registers:
    code, type = cx.code, llvm_type(view.type.element)
    pairs = zip((key for word in message.words for key in word), code.unpack(words, I16 if _is_padded(view) else type))
    return {key: _unpadded(code, x, type) if _is_padded(view) else x for key, x in pairs if key is not None}


@lowers(ops.tmem_load)
def _load(cx: Context, op: Op) -> Registers:
    code, access, loaded = cx.code, _plan(cx, op["source"], op.result.type, writes=False), []
    with fenced(cx):
        for message, address, operands in _addressed(cx, op["source"], access):
            name = f"tcgen05.ld.sync.aligned.{access.shape}.x{message.repeats}{'.pack::16b' * access.joins_halves}.b32"
            words = ptx(code, name + " {{{out}}}, " + address, *operands, results=[I32] * len(message.words))
            loaded.append((message, words))
        ptx(code, "tcgen05.wait::ld.sync.aligned")
    return {key: x for message, words in loaded for key, x in _elements(cx, op["source"], message, words).items()}


def _extreme(code: LlvmBuilder, op: Op, x: llvm.Value, y: llvm.Value) -> llvm.Value:
    if x.type == F32:
        return code.overloaded(f"llvm.{op['kind']}{'imum' if op['keeps_nan'] else 'num'}", x, y)
    return code.overloaded(f"llvm.{'s' if op['signed'] else 'u'}{op['kind']}", x, y)


@lowers(ops.tmem_load_extreme)
def _load_extreme(cx: Context, op: Op) -> list[Registers]:
    code, (tensor, partials) = cx.code, (result.type for result in op.results)
    access = _plan(cx, op["source"], tensor, writes=False, most_words=words_in_a_run(op["source"].type.cells))
    type = llvm_type(tensor.element)
    number = "f32" if type == F32 else "s32" if op["signed"] else "u32"
    reduction = f"{op['kind']}{'.abs' * op['absolute']}{'.NaN' * op['keeps_nan']}.{number}"
    values, extremes = Registers(), Registers()
    with fenced(cx):
        for message, address, operands in _addressed(cx, op["source"], access):
            count, keys = message.repeats, [key or 0 for (key,) in message.words]
            name = f"tcgen05.ld.red.sync.aligned.{access.shape}.x{count}.{reduction}"
            outputs = "{{" + ", ".join(f"${index}" for index in range(count)) + f"}}}}, ${count}"
            *words, extreme = ptx(code, f"{name} {outputs}, {address}", *operands, results=[type] * (count + 1))
            values.update(zip(keys, words))
            row = linear_of(partials).flatten((linear_of(tensor).unflatten(keys[0])[0], 0))
            extremes[row] = _extreme(code, op, extremes[row], extreme) if row in extremes else extreme
        ptx(code, "tcgen05.wait::ld.sync.aligned")
    return [values, extremes]


@lowers(ops.tmem_store)
def _store(cx: Context, op: Op) -> None:
    code, view, values = cx.code, op["destination"], cx[op["value"]]
    access = _plan(cx, view, op["value"].type, writes=True)
    if _is_padded(view):
        values = {key: _padded(code, value) for key, value in values.items()}
    gap = code.constant(values[0].type, None)
    with code.only_if(cx.scalar(op["predicate"])), fenced(cx):
        for message, address, operands in _addressed(cx, view, access):
            words = code.pack([gap if key is None else values[key] for word in message.words for key in word])
            name = f"tcgen05.st.sync.aligned.{access.shape}.x{message.repeats}{'.unpack::16b' * access.joins_halves}"
            ptx(code, name + ".b32 " + address + ", {{{}}}", *operands, words)
        ptx(code, "tcgen05.wait::st.sync.aligned")
