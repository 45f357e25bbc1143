"""The AMD rules share their registry, some helpers, and the memory instructions that `llvmlite.ir` cannot spell."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir as llvm

from gluonlite.amd.errata import FENCE
from gluonlite.lowering.interface import Words
from gluonlite.lowering.llvm_builder import LlvmBuilder, Predicate
from gluonlite.lowering.llvm_types import I32, VOID, mangled
from gluonlite.lowering.registry import Rules

lowers = Rules()
"""These are AMD's own rules."""

SCOPES = {"cta": "workgroup", "gpu": "agent", "sys": None}
MOST_PENDING = 63
"""A wait can leave at most this many vector memory instructions unfinished."""
_MOST_PENDING_LDS = 15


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


class QualifiedLoad(_Qualified, llvm.LoadInstr): ...


class QualifiedStore(_Qualified, llvm.StoreInstr): ...


class ScopedLoad(_Qualified, llvm.LoadAtomicInstr): ...


class ScopedStore(_Qualified, llvm.StoreAtomicInstr): ...


class ScopedUpdate(_Qualified, llvm.AtomicRMW): ...


class ScopedCompareExchange(_Qualified, llvm.CmpXchg): ...


def insert(code: LlvmBuilder, instruction: Any, **fields: Any) -> Any:
    """Appends one of the instructions above, which was made for `code.block`."""
    vars(instruction).update(fields)
    code._insert(instruction)
    return instruction


def carrier(size_bytes: int) -> llvm.Type:
    """Returns the type in which one memory access moves this many bytes."""
    return llvm.VectorType(I32, size_bytes // 4) if size_bytes > 4 else llvm.IntType(8 * size_bytes)


def joined(code: LlvmBuilder, words: Words) -> llvm.Value:
    """Returns `words` as one value of their `carrier`."""
    return code.vector(words) if len(words) > 1 else words[0]


def parted(code: LlvmBuilder, value: llvm.Value) -> Words:
    """Undoes `joined`."""
    return code.elements(value) if isinstance(value.type, llvm.VectorType) else [value]


def masked(code: LlvmBuilder, mask: Predicate, access: Callable[[], Words], otherwise: Words) -> Words:
    """Returns what `access` gives in the lanes of `mask`. No instruction has a predicate, so this is a branch."""
    return access() if mask is None else code.choose(mask, access, lambda: otherwise)


def opaque(code: LlvmBuilder, word: llvm.Value) -> llvm.Value:
    """Returns a copy of a word that the optimiser cannot see through. It costs a move at most."""
    return code.op("trunc", code.overloaded(FENCE, code.op("zext", word, I32)), word.type)


def call_helper(
    code: LlvmBuilder, name: str, result: llvm.Type, argument: llvm.Value, body: Callable[..., llvm.Value]
) -> llvm.Value:
    """Calls a function that LLVM inlines and the simulator knows by name. `body(builder, argument)` writes it."""
    if name not in code.module.globals:
        helper = llvm.Function(code.module, llvm.FunctionType(result, [argument.type]), name)
        helper.linkage = "internal"
        helper.attributes.add("alwaysinline")
        builder = llvm.IRBuilder(helper.append_basic_block())
        builder.ret(body(builder, *helper.args))
    return code.function_of(name, result, argument)


def in_register_class(code: LlvmBuilder, value: llvm.Value, register_class: str) -> llvm.Value:
    """Returns `value` in the registers that this constraint of inline assembly names, or anywhere if it is empty."""
    if not register_class:
        return value

    def pin(builder: llvm.IRBuilder, x: llvm.Value) -> llvm.Value:
        return builder.asm(llvm.FunctionType(x.type, [x.type]), "", f"={register_class},0", [x], side_effect=False)

    return call_helper(code, f"gl.pin.{register_class}.{mangled(value.type)}", value.type, value, pin)


def wait_for(code: LlvmBuilder, *, lds: int = _MOST_PENDING_LDS) -> llvm.Value:
    """Emits `s_waitcnt`, which goes on once at most this many LDS instructions are unfinished."""
    return code.external("llvm.amdgcn.s.waitcnt", VOID, [counts(code, MOST_PENDING, lds)])


def counts(code: LlvmBuilder, vector_memory: int, lds: int = _MOST_PENDING_LDS) -> llvm.Value:
    """Returns the operand of `s_waitcnt`. The count of vector memory instructions is split over two fields."""
    high, low = divmod(vector_memory, 16)
    any_exports = 7  # Kernels make none.
    return code.i32(low | any_exports << 4 | lds << 8 | high << 14)


def mark_lds(instruction: Any, *, copy: bool) -> Any:
    """Tells LLVM that copies to LDS touch nothing that other accesses do, or it would wait for them before each.

    The kernel's own waits and barriers, across which LLVM moves no access, are what orders the two.
    """
    module = instruction.module
    scope = module.add_metadata(["copies", module.add_metadata(["lds"])])
    instruction.set_metadata("alias.scope" if copy else "noalias", module.add_metadata([scope]))
    return instruction
