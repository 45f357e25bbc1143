"""What the AMD rules share: their registry, and the memory instructions that `llvmlite.ir` cannot spell."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir as llvm

from gluonlite.lowering.interface import Words
from gluonlite.lowering.llvm_builder import LlvmBuilder, Predicate
from gluonlite.lowering.llvm_types import I32, VOID
from gluonlite.lowering.registry import Rules

lowers = Rules()
"""AMD's own rules."""

SCOPES = {"cta": "workgroup", "gpu": "agent", "sys": None}
MOST_PENDING = 63
"""The largest count of vector memory instructions that a wait can name."""


class _Qualified:
    """Adds `volatile`, or an atomic's `scope`, to an instruction's text."""

    opname: str
    volatile = False
    scope: str | None = None

    def descr(self, buf: list[str]) -> None:
        parts: list[str] = []
        super().descr(parts)  # type: ignore[misc]
        text = "".join(parts).replace(self.opname, self.opname + " volatile" * self.volatile, 1)
        if self.scope:
            ordering = getattr(self, "ordering")  # noqa: B009
            text = text.replace(f" {ordering}", f' syncscope("{self.scope}") {ordering}', 1)
        buf.append(text)


class Load(_Qualified, llvm.LoadInstr): ...


class Store(_Qualified, llvm.StoreInstr): ...


class AtomicLoad(_Qualified, llvm.LoadAtomicInstr): ...


class AtomicStore(_Qualified, llvm.StoreAtomicInstr): ...


class AtomicUpdate(_Qualified, llvm.AtomicRMW): ...


class CompareExchange(_Qualified, llvm.CmpXchg): ...


def insert(code: LlvmBuilder, instruction: Any, **fields: Any) -> Any:
    """Appends one of the instructions above, which was made for `code.block`."""
    vars(instruction).update(fields)
    code._insert(instruction)
    return instruction


def carrier(size_bytes: int) -> llvm.Type:
    """The type of one memory access."""
    return llvm.VectorType(I32, size_bytes // 4) if size_bytes > 4 else llvm.IntType(8 * size_bytes)


def joined(code: LlvmBuilder, words: Words) -> llvm.Value:
    """`words` as one value of their `carrier`."""
    return code.vector(words) if len(words) > 1 else words[0]


def parted(code: LlvmBuilder, value: llvm.Value) -> Words:
    """The inverse of `joined`."""
    return code.elements(value) if isinstance(value.type, llvm.VectorType) else [value]


def masked(code: LlvmBuilder, mask: Predicate, access: Callable[[], Words], otherwise: Words) -> Words:
    """What `access` gives in the lanes of `mask`. No instruction has a predicate, so this is a branch."""
    return access() if mask is None else code.choose(mask, access, lambda: otherwise)


def wait_for(code: LlvmBuilder, *, vector_memory: int = MOST_PENDING, lds: int = 15) -> llvm.Value:
    """`s_waitcnt`: goes on once at most this many instructions of each kind are unfinished."""
    return code.external("llvm.amdgcn.s.waitcnt", VOID, [counts(code, vector_memory, lds)])


def counts(code: LlvmBuilder, vector_memory: int, lds: int = 15) -> llvm.Value:
    """The operand of `s_waitcnt`. Bits 4 to 6 count exports, which kernels never make."""
    return code.i32(vector_memory & 15 | 7 << 4 | lds << 8 | vector_memory >> 4 << 14)


def mark_lds(instruction: Any, *, copy: bool) -> Any:
    """Tells LLVM that copies to LDS touch nothing that other accesses do, or it would wait for them before each."""
    module = instruction.module
    scope = module.add_metadata(["copies", module.add_metadata(["lds"])])
    instruction.set_metadata("alias.scope" if copy else "noalias", module.add_metadata([scope]))
    return instruction
