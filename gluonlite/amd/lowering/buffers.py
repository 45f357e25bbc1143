"""Lowers buffer accesses, which have a base in scalar registers and a 32-bit offset in each lane.

The hardware drops an access whose offset is out of range, and a load gives zero. So a mask needs no branch.
"""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir as llvm

from gluonlite.amd.lowering.instructions import SCOPES, carrier, joined, lowers, parted
from gluonlite.core.errors import UnsupportedError
from gluonlite.ir import Op, Value, element_of, ops, pointee_bytes
from gluonlite.lowering.context import Context, Registers, keys_of
from gluonlite.lowering.interface import size_of
from gluonlite.lowering.llvm_builder import LlvmBuilder, Predicate
from gluonlite.lowering.llvm_types import I16, I64, VOID, llvm_type, mangled
from gluonlite.lowering.rules.atomics import atomic_scratch, once_each
from gluonlite.lowering.rules.global_memory import vector_steps, vectors

_RANGE_BYTES = 2**31 - 1
_OUT_OF_RANGE = -(2**31)
_RAW_WORDS = 7 << 12 | 4 << 15
"""The descriptor's last word names a format, which these accesses ignore but which must not be zero."""
_SC0, _NT, _SC1 = 1, 2, 16
_CACHING = {".cg": _SC0 | _NT, ".cs": _SC0 | _NT, ".cv": _SC0 | _SC1, ".wt": _SC0 | _SC1}
_ATOMICS = {"max": "smax", "min": "smin", "xchg": "swap"}


def resource(cx: Context, base: Value) -> llvm.Value:
    """Returns the descriptor of the buffer that starts at `base`."""
    code, type = cx.code, llvm.PointerType(addrspace=8)
    stride, size, format = code.constant(I16, 0), code.constant(I64, _RANGE_BYTES), code.i32(_RAW_WORDS)
    return code.function_of("llvm.amdgcn.make.buffer.rsrc.p8.p1", type, cx.scalar(base), stride, size, format)


def caching(code: LlvmBuilder, op: Op) -> llvm.Value:
    """Returns the instruction's cache bits. A store goes to L2 in any case, so it needs none for `.cg`."""
    is_default = op["cache"] == ".cg" and op.declaration is ops.buffer_store
    return code.i32(0 if is_default else _CACHING.get(op["cache"], 0))


def offset_steps(cx: Context, op: Op, base: Value, max_bytes: int = 16, trusting: bool = False) -> list[int]:
    """Does what `vector_steps` does, for offsets from `base`. They count elements, so an element counts as a byte."""
    count = max(1, min(max_bytes, cx.facts[base].everywhere()) // pointee_bytes(base.type))
    return vector_steps(cx, op["offsets"], op["mask"], 1, count, trusting)


def byte_offset(cx: Context, op: Op, base: Value, key: int, also: Predicate = None) -> llvm.Value:
    """Returns the offset under `key`, or one out of range where the op's mask or `also` is false."""
    code = cx.code
    mask = code.all_of(also, op["mask"] and cx[op["mask"]][key])
    return code.either(mask, code.times(cx[op["offsets"]][key], pointee_bytes(base.type)), code.i32(_OUT_OF_RANGE))


def _address(cx: Context, op: Op, key: int, also: Predicate = None) -> list[llvm.Value]:
    """Returns the descriptor, the lane's offset and the scalar offset, as every buffer intrinsic takes them."""
    return [resource(cx, op["base"]), byte_offset(cx, op, op["base"], key, also), cx.code.i32(0)]


def fills_with_zero(op: Op) -> bool:
    """Says whether masked-off elements are to get zero, which the range check gives them."""
    return op["other"] is None or repr(op["other"].constant) in ("0", "0.0")


def _vectors(cx: Context, op: Op) -> list[list[int]]:
    return vectors(keys_of(op["offsets"].type), offset_steps(cx, op, op["base"]))


@lowers(ops.buffer_load)
def _load(cx: Context, op: Op) -> Registers:
    code, base, other, registers = cx.code, op["base"], op["other"], Registers()
    if op["cache"] == ".cv":
        # LLVM has no volatile buffer load, and would move a plain one out of a polling loop. This costs no instruction.
        code.fence("acquire", "wavefront")
    for keys in _vectors(cx, op):
        type = carrier(len(keys) * pointee_bytes(base.type))
        arguments = [*_address(cx, op, keys[0]), caching(code, op)]
        words = parted(code, code.external(f"llvm.amdgcn.raw.ptr.buffer.load.{mangled(type)}", type, arguments))
        if not fills_with_zero(op):
            others = code.pack([cx[other][key] for key in keys])
            words = [code.either(cx[op["mask"]][keys[0]], *pair) for pair in zip(words, others)]
        registers.update(zip(keys, code.unpack(words, llvm_type(element_of(op.result.type)))))
    return registers


@lowers(ops.buffer_store)
def _store(cx: Context, op: Op) -> None:
    code, owner = cx.code, cx.owns(op["offsets"].type)
    for keys in _vectors(cx, op):
        words = code.pack([cx[op["value"]][key] for key in keys])
        name = f"llvm.amdgcn.raw.ptr.buffer.store.{mangled(carrier(size_of(words)))}"
        code.external(name, VOID, [joined(code, words), *_address(cx, op, keys[0], owner), caching(code, op)])


@lowers(ops.buffer_atomic, scratch=atomic_scratch)
def _atomic(cx: Context, op: Op) -> Registers:
    """The instruction is relaxed, and fences round it give the order."""
    code, base, element, scope = cx.code, op["base"], op.result.type.element, SCOPES[op["scope"]]
    steps, kind = offset_steps(cx, op, base, max_bytes=4), op["kind"]
    if element.itemsize << len(steps) < 4:
        raise UnsupportedError(
            f"a buffer atomic adds {element} in pairs",
            cause="no two elements of a thread are known to be contiguous, aligned and masked alike",
            fix="give each thread such pairs, or use `gl.atomic_add`",
        )
    groups = vectors(keys_of(op.result.type), steps)
    is_arithmetic = element.is_floating() and kind != "xchg"
    name = f"f{kind}" if is_arithmetic else _ATOMICS.get(kind, kind)

    def access(keys: Sequence[int], mask: Predicate) -> list[llvm.Value]:
        values = [cx[op["value"]][key] for key in keys]
        value = joined(code, values) if is_arithmetic else code.as_integer(values[0])
        arguments = [value, *_address(cx, op, keys[0], mask), code.i32(_SC1 if op["scope"] == "sys" else 0)]
        old = code.external(f"llvm.amdgcn.raw.ptr.buffer.atomic.{name}.{mangled(value.type)}", value.type, arguments)
        if keys is groups[-1] and op["sem"] in ("acquire", "acq_rel"):
            code.fence("acquire", scope)
        return parted(code, old) if is_arithmetic else [code.from_integer(old, values[0].type)]

    if op["sem"] in ("release", "acq_rel"):
        code.fence("release", scope)
    return once_each(cx, op, groups, access)
