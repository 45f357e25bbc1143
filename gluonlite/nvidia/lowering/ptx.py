"""Writes inline PTX, numbering the operands and choosing their register classes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir as llvm

from gluonlite.ir import Op
from gluonlite.lowering.llvm_builder import LlvmBuilder, Number, Predicate
from gluonlite.lowering.llvm_types import F32, F64, I1, I64, stored_bits
from gluonlite.lowering.registry import Rules

lowers = Rules()
"""These are NVIDIA's own rules."""


def _constraint(type: llvm.Type) -> str:
    special = {I1: "b", F32: "f", F64: "d"}
    return special.get(type) or {16: "h", 32: "r", 64: "l"}[stored_bits(type)]


def ptx(
    code: LlvmBuilder,
    template: str,
    *operands: Any,
    then: Sequence[llvm.Value] = (),
    results: Sequence[Any] = (),
    when: Predicate = None,
    pure: bool = False,
) -> list[llvm.Value]:
    """Emits one instruction. In `template`, `{out}` is the results and each `{}` an operand.

    An operand is an LLVM value, an int or string to write as it is, or a list of those to write with commas. A result
    is a type, or a value that the register holds beforehand. `then` are optional operands that follow the template's.

        ptx(code, "ld.shared.v2.b32 {{{out}}}, [{}]", address, results=[I32, I32])
    """
    types = [result if isinstance(result, llvm.Type) else result.type for result in results]
    constraints = ["=" + _constraint(type) for type in types]
    arguments = []
    for index, result in enumerate(results):
        if not isinstance(result, llvm.Type):
            arguments.append(result)
            constraints.append(str(index))

    def spell(operand: Any) -> str:
        if isinstance(operand, list):
            return ", ".join(map(spell, operand))
        if isinstance(operand, int | str):
            return str(operand)
        arguments.append(operand)
        constraints.append(_constraint(operand.type))
        return f"${len(constraints) - 1}"

    text = template.format(*map(spell, operands), out=", ".join(f"${index}" for index in range(len(results))))
    text = ", ".join([text, *map(spell, then)])
    if when is not None:
        text = f"@{spell(when)} {text}"
    if text and not text.startswith("{"):
        text += ";"
    return code.assembly(text, ",".join(constraints), arguments, types, pure=pure)


def elected(code: LlvmBuilder) -> llvm.Value:
    """Returns what is true in one lane of the warp, always the same.

    The assembler knows so, and keeps operands uniform.
    """
    return ptx(code, "elect.sync _|{out}, -1", results=[I1])[0]


def l2_hint(code: LlvmBuilder, eviction: str) -> tuple[str, list[llvm.Value]]:
    """Returns the modifier that gives an access an L2 policy, and the `then` that goes with it."""
    if eviction in ("", "evict_normal"):
        return "", []
    priority, fraction, *others = eviction.split() if " " in eviction else (eviction, "1.0")
    priorities = "".join(f".L2::{each}" for each in (priority, *others))
    create = f"createpolicy.fractional{priorities}.b64 {{out}}, {fraction}"
    return ".L2::cache_hint", ptx(code, create, results=[I64], pure=True)


def prefetch_hint(op: Op) -> str:
    """Returns the modifier that makes a load fetch more bytes into L2, if the op asks for that."""
    return f".L2::{op['prefetch_bytes']}B" if op.attributes.get("prefetch_bytes") else ""


def displaced(address: Number) -> tuple[Number, str]:
    """Splits an address into a base and text that adds a constant. LLVM would make an OR, which ptxas cannot fold."""
    if isinstance(address, llvm.Instruction) and address.opname == "add":
        base, offset = address.operands
        if isinstance(offset, llvm.Constant):
            return base, f"+{offset.constant}"
    return address, ""


def spin(code: LlvmBuilder, test: str, mbarrier: Number, parity: Number) -> None:
    """Repeats a test of an mbarrier, such as `try_wait.parity.shared::cta`, until it passes."""
    text = "{{ .reg .pred done; again: mbarrier.{}.b64 done, [{}], {}; @!done bra.uni again; }}"
    ptx(code, text, test, mbarrier, code.i32(parity))
