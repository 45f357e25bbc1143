"""Atomics on global and shared memory (PTX ISA, "atom" and "red")."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir as llvm

from gluonlite.core.target import Target
from gluonlite.ir import Op, element_of
from gluonlite.lowering.interface import Hardware
from gluonlite.lowering.llvm_builder import LlvmBuilder, Predicate
from gluonlite.lowering.llvm_types import BF16, F16, I16, stored_bits
from gluonlite.nvidia.lowering.ptx import ptx

_ON_INTEGERS = {
    "add": "add.u",
    "and": "and.b",
    "or": "or.b",
    "xor": "xor.b",
    "max": "max.s",
    "min": "min.s",
    "umax": "max.u",
    "umin": "min.u",
    "xchg": "exch.b",
    "cas": "cas.b",
}


def _adds_floats(op: Op) -> bool:
    return op["kind"] == "add" and element_of(op.result.type).is_floating()


def widest(op: Op, target: Target) -> int:
    """Only float additions come in vectors: pairs of float16 on every chip, and 16 bytes from Hopper on."""
    element = element_of(op.result.type)
    if not _adds_floats(op) or element.is_fp64():
        return 1
    return 16 if "atom.vector" in target.features else 4 if element.is_fp16() else 1


def _add_by_swapping(code: LlvmBuilder, order: str, pointer: llvm.Value, value: llvm.Value) -> llvm.Value:
    """Before Hopper there is no atomic addition of bfloat16."""

    def attempt(guess: llvm.Value) -> tuple[llvm.Value, llvm.Value]:
        total = code.as_integer(code.op("fadd", code.from_integer(guess, BF16), value))
        (seen,) = ptx(code, "atom{}.cas.b16 {out}, [{}], {}, {}", order, pointer, guess, total, results=[I16])
        return seen, code.equal(seen, guess)

    return code.from_integer(code.until(code.constant(I16, 0), attempt), BF16)


def emit(
    hardware: Hardware,
    op: Op,
    order: str,
    pointer: llvm.Value,
    values: Sequence[llvm.Value],
    expected: llvm.Value | None,
    mask: Predicate,
) -> list[llvm.Value]:
    """Implements `Hardware.atomic_global`. `order` has the modifiers for the semantics, scope and state space."""
    code, type = hardware.code, values[0].type
    bits, words = stored_bits(type), [code.as_integer(value) for value in values]
    if not _adds_floats(op):
        name = f"{_ON_INTEGERS[op['kind']]}{bits}"
    elif type == BF16 and "atom.bf16" not in hardware.target.features:
        add, skip = lambda: [_add_by_swapping(code, order, pointer, values[0])], lambda: [code.constant(type, None)]
        return add() if mask is None else code.choose(mask, add, skip)
    else:
        words = code.pack(values) if bits == 16 else words
        kind = {F16: "f16", BF16: "bf16"}.get(type, f"f{bits}") + "x2" * (len(words) < len(values))
        name = "add" + ".noftz" * (bits == 16) + f".v{len(words)}" * (len(words) > 1) + f".{kind}"
    data, out = ("{{{}}}", "{{{out}}}") if len(words) > 1 else ("{}", "{out}")
    operands = words if expected is None else [code.as_integer(expected), *words]
    zeros = [code.constant(word.type, 0) for word in words]
    if op.result in hardware.used or order.startswith(".acq") or op["kind"] in ("xchg", "cas"):
        results = zeros if mask is not None else [word.type for word in words]
        old = ptx(code, f"atom{order}.{name} {out}, [{{}}], {data}", pointer, operands, results=results, when=mask)
    else:
        ptx(code, f"red{order}.{name} [{{}}], {data}", pointer, operands, when=mask)
        old = zeros
    return code.unpack(old, type) if bits == 16 else [code.from_integer(word, type) for word in old]
