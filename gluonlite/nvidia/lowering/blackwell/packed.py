"""Arithmetic on two floats at a time."""

from __future__ import annotations

from llvmlite import ir as llvm

from gluonlite.core import dtypes
from gluonlite.ir import Op, element_of, ops
from gluonlite.lowering.context import Context, Registers, packs_of
from gluonlite.lowering.llvm_types import I32, I64, llvm_type
from gluonlite.lowering.rules.elementwise import each
from gluonlite.nvidia.lowering.ptx import lowers, ptx

_PAIRS = {dtypes.float16: "f16x2", dtypes.bfloat16: "bf16x2", dtypes.float32: "f32x2", dtypes.int64: "f32x2"}


@lowers(ops.packed_arithmetic)
def _packed_arithmetic(cx: Context, op: Op) -> Registers:
    code, element, operation = cx.code, element_of(op.result.type), op["operation"]
    name = f"{operation}{'' if operation in ('min', 'max') else '.rn'}.{_PAIRS[element]}"

    def compute(*words: llvm.Value) -> llvm.Value:
        return ptx(code, "{} {out}, {}", name, list(words), results=[words[0].type], pure=True)[0]

    if element == dtypes.int64:
        return each(cx, op.operands, compute)
    word, pair, registers = I64 if element.itemsize == 4 else I32, llvm.VectorType(llvm_type(element), 2), Registers()
    for keys in packs_of(op.result.type, 2):
        words = (code.op("bitcast", code.vector([cx[x][key] for key in keys]), word) for x in op.operands)
        registers.update(zip(keys, code.elements(code.op("bitcast", compute(*words), pair))))
    return registers
