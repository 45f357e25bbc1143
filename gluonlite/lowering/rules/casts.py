"""Conversions between number types."""

from __future__ import annotations

from llvmlite import ir

from gluonlite.core.dtypes import dtype
from gluonlite.core.errors import UnsupportedError
from gluonlite.ir import Op, element_of, ops
from gluonlite.lowering.code import Code
from gluonlite.lowering.emitter import Emitter, Registers
from gluonlite.lowering.llvm_types import F32, I32, llvm_type, stored_bits
from gluonlite.lowering.registry import lowers
from gluonlite.lowering.rules.elementwise import each


def _between_floats(code: Code, value: ir.Value, type: ir.Type) -> ir.Value:
    old, new = stored_bits(value.type), stored_bits(type)
    if old == new and value.type != type:
        return code.op("fptrunc", code.op("fpext", value, F32), type)
    return code.op("fpext" if new > old else "fptrunc", value, type)


def _convert(code: Code, value: ir.Value, old: dtype, new: dtype, signed: bool) -> ir.Value:
    type = llvm_type(new)
    if old.is_floating() and new.is_floating():
        return _between_floats(code, value, type)
    if old.is_floating():
        wide = _between_floats(code, value, F32) if old.is_bf16() else value
        whole = code.op(
            "fptosi" if signed or new.int_bitwidth < 32 else "fptoui", wide, type if new.int_bitwidth > 32 else I32
        )
        return code.op("trunc", whole, type)
    signed = signed and not old.is_int1()
    if new.is_floating():
        return _between_floats(
            code, code.op("sitofp" if signed else "uitofp", value, F32 if new.is_bf16() else type), type
        )
    return code.op("trunc" if new.int_bitwidth < old.int_bitwidth else "sext" if signed else "zext", value, type)


@lowers(ops.cast)
def _cast(cx: Emitter, op: Op) -> Registers:
    old, new = element_of(op["x"].type), element_of(op.result.type)
    if old.is_fp8() or new.is_fp8() or op["rounding"] != "rtne":
        raise UnsupportedError(f"a cast from {old} to {new} with rounding {op['rounding']} is not supported")
    return each(cx, op.operands, lambda x: _convert(cx.code, x, old, new, op["signed"]))


@lowers(ops.bitcast)
def _bitcast(cx: Emitter, op: Op) -> Registers:
    code, type = cx.code, llvm_type(element_of(op.result.type))
    return each(cx, op.operands, lambda x: x if x.type == type else code.from_integer(code.as_integer(x), type))
