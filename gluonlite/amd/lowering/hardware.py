"""Implements the hardware interface in LLVM's instructions and AMDGPU intrinsics."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir as llvm

from gluonlite.amd.lowering import attributes, bytewise, casts, elementary, instructions, lanes, libraries, waits
from gluonlite.amd.lowering.instructions import SCOPES, carrier, insert, joined, mark_lds, masked, parted
from gluonlite.amd.targets import TRIPLE
from gluonlite.core.dtypes import dtype
from gluonlite.core.location import Location
from gluonlite.core.program import Partition
from gluonlite.ir import Kernel, Op, element_of, ops
from gluonlite.lowering.context import Context
from gluonlite.lowering.interface import Hardware, Words, size_of
from gluonlite.lowering.llvm_builder import Number, Predicate
from gluonlite.lowering.llvm_types import I8, I32, I64, SHARED, VOID

_CONSTANT_SPACE = 4
_TRANSPOSING = {
    "transposed_4": "llvm.amdgcn.ds.read.tr4.b64.v2i32",
    "transposed_8": "llvm.amdgcn.ds.read.tr8.b64.v2i32",
    "transposed_16": "llvm.amdgcn.ds.read.tr16.b64.v4i16",
}


def _update_kind(op: Op, type: llvm.Type) -> str:
    """Returns LLVM's name for an atomic op's operation on this type."""
    return "fadd" if op["kind"] == "add" and not isinstance(type, llvm.IntType) else op["kind"]


def _ordering(op: Op) -> str:
    """Returns LLVM's name for an atomic op's `sem`."""
    return op["sem"].replace("relaxed", "monotonic")


class AmdHardware(Hardware):
    """Lowers one kernel for CDNA3 or CDNA4."""

    triple = TRIPLE
    calling_convention = "amdgpu_kernel"
    rules = instructions.lowers
    builder = bytewise.AmdBuilder
    chains_extrema = True  # `v_max3` takes two links of a chain at once.

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        attributes.check_options(kernel)
        self.copies = waits.CopyWaits(kernel)
        self.staggered = False
        """This says whether half the waves are one barrier behind the others."""

    def kernel_attributes(self) -> list[str]:
        return attributes.function_attributes(self.kernel, self.total_warps * self.target.warp_size)

    def emit_body(self, cx: Context) -> None:
        super().emit_body(cx)
        self.copies.set_counts(self.code)

    def thread_in_cta(self) -> llvm.Value:
        return self.code.function_of("llvm.amdgcn.workitem.id.x", I32)

    def program_id(self, axis: int) -> llvm.Value:
        return self.code.function_of(f"llvm.amdgcn.workgroup.id.{'xyz'[axis]}", I32)

    def num_programs(self, axis: int) -> llvm.Value:
        """The runtime puts the grid's extents first among a kernel's hidden arguments."""

        def read(builder: llvm.IRBuilder, index: llvm.Value) -> llvm.Value:
            type = llvm.FunctionType(llvm.PointerType(addrspace=_CONSTANT_SPACE), [])
            hidden = builder.call(llvm.Function(builder.module, type, "llvm.amdgcn.implicitarg.ptr"), [])
            return builder.load(builder.gep(hidden, [index], source_etype=I32), typ=I32)

        return instructions.call_helper(self.code, "gl.block_count", I32, self.code.i32(axis), read)

    def nanoseconds(self) -> llvm.Value:
        """The real-time counter ticks at 100 MHz."""
        ticks = self.code.external("llvm.amdgcn.s.memrealtime", llvm.IntType(64), [])
        return self.code.op("mul", ticks, self.code.constant(ticks.type, 10))

    def uniform(self, value: llvm.Value) -> llvm.Value:
        return self.code.external("llvm.amdgcn.readfirstlane.i32", I32, [value], convergent=True)

    def _meet(self, barrier: str, scope: str) -> None:
        """Emits a barrier, with the fences that make it order memory within `scope`."""
        self.code.fence("release", scope)
        self.code.external(f"llvm.amdgcn.{barrier}", VOID, [], convergent=True)
        self.code.fence("acquire", scope)

    def one_barrier(self) -> None:
        """Emits one `s_barrier`, whether or not the waves are staggered.

        A workgroup fence would also wait for every copy to LDS. So a kernel that has those waits for the LDS alone.
        """
        if self.copies.exist:
            self.code.fence("release", "wavefront")
            instructions.wait_for(self.code, lds=0)
        self._meet("s.barrier", "wavefront" if self.copies.exist else "workgroup")

    def barrier(self, partition: Partition) -> None:
        """Staggered waves need two barriers, for the half that is behind to pass this point too."""
        for _ in range(1 + self.staggered):
            self.one_barrier()

    def warp_barrier(self) -> None:
        self._meet("wave.barrier", "wavefront")

    def shuffle(self, word: llvm.Value, lane: Number) -> llvm.Value:
        return lanes.permute(self.code, word, lane)

    def shuffle_xor(self, word: llvm.Value, mask: int) -> llvm.Value:
        lane = self.code.bits(self.thread_in_cta(), 63)
        return lanes.butterfly(self.code, word, mask, lane, swaps="permlane_swap" in self.target.features)

    def _hinted(self, op: Op, access: Any, size_bytes: int) -> llvm.Value:
        """Appends an access with the op's hint. A volatile one skips the caches, and a non-temporal one streams."""
        volatile = op.attributes.get("volatile", False) or op["cache"] in (".cv", ".wt")
        if op["cache"] == ".cs" or (op["cache"] == ".cg" and op.results):
            access.set_metadata("nontemporal", self.code.module.add_metadata([I32(1)]))
        return insert(self.code, access, align=size_bytes, volatile=volatile)

    def load_global(self, op: Op, pointer: llvm.Value, otherwise: Words, mask: Predicate) -> Words:
        code, size = self.code, size_of(otherwise)

        def access() -> Words:
            return parted(
                code, self._hinted(op, instructions.QualifiedLoad(code.block, pointer, typ=carrier(size)), size)
            )

        return masked(code, mask, access, otherwise)

    def store_global(self, op: Op, pointer: llvm.Value, words: Words, mask: Predicate) -> None:
        with self.code.only_if(mask):
            value = joined(self.code, words)
            self._hinted(op, instructions.QualifiedStore(self.code.block, value, pointer), size_of(words))

    def atomic_bytes(self, op: Op) -> int:
        return 4 if op["kind"] == "add" and element_of(op["value"].type).is_floating() else 1

    def atomic_global(
        self, op: Op, pointer: llvm.Value, values: Sequence[llvm.Value], expected: llvm.Value | None, mask: Predicate
    ) -> list[llvm.Value]:
        code, type, scope = self.code, values[0].type, SCOPES[op["scope"]]
        ordering = _ordering(op)

        def access() -> list[llvm.Value]:
            if expected is not None:
                old, new = code.as_integer(expected), code.as_integer(values[0])
                failing = "acquire" if "acq" in ordering else "monotonic"
                swap = instructions.ScopedCompareExchange(code.block, pointer, old, new, ordering, failing, "")
                return [code.from_integer(code.op("extract_value", insert(code, swap, scope=scope), 0), type)]
            kind = _update_kind(op, type)
            value = joined(code, list(values))
            update = instructions.ScopedUpdate(code.block, kind, pointer, value, ordering, "")
            if scope is not None:  # Without these promises, LLVM makes most atomics a loop of compare-and-swap.
                for promise in ("amdgpu.no.fine.grained.memory", "amdgpu.ignore.denormal.mode"):
                    update.set_metadata(promise, code.module.add_metadata([]))
            return parted(code, insert(code, update, scope=scope))

        return masked(code, mask, access, [code.constant(type, None)] * len(values))

    def load_ordered(self, op: Op, pointer: llvm.Value, type: llvm.IntType) -> llvm.Value:
        load = instructions.ScopedLoad(self.code.block, pointer, _ordering(op), type.width // 8, typ=type)
        return insert(self.code, load, scope=SCOPES[op["scope"]])

    def store_ordered(self, op: Op, pointer: llvm.Value, bits: llvm.Value, mask: Predicate) -> None:
        with self.code.only_if(mask):
            store = instructions.ScopedStore(self.code.block, bits, pointer, _ordering(op), bits.type.width // 8)
            insert(self.code, store, scope=SCOPES[op["scope"]])

    def shared_base(self) -> Number:
        return 0

    def lds(self, address: Number) -> llvm.Value:
        """Returns the pointer for a shared address."""
        memory = self.code.module.get_global("shared_memory")
        memory.type = SHARED
        return self.code.op("advance", memory, self.code.i32(address), I8)

    def load_shared(self, address: Number, size_bytes: int, kind: str = "vector") -> Words:
        code, pointer, type = self.code, self.lds(address), carrier(size_bytes)
        if kind == "vector":
            return parted(code, mark_lds(code.load(pointer, typ=type, align=size_bytes), copy=False))
        read = llvm.VectorType(llvm.IntType(16), 4) if kind == "transposed_16" else type
        loaded = mark_lds(code.external(_TRANSPOSING[kind], read, [pointer], convergent=True), copy=False)
        return parted(code, code.op("bitcast", loaded, type))

    def store_shared(self, address: Number, words: Words, mask: Predicate = None, kind: str = "vector") -> None:
        with self.code.only_if(mask):
            mark_lds(self.code.store(joined(self.code, words), self.lds(address), align=size_of(words)), copy=False)

    def atomic_shared(self, op: Op, address: Number, value: llvm.Value, mask: Predicate, remote: bool) -> llvm.Value:
        code, kind = self.code, _update_kind(op, value.type)

        def access() -> list[llvm.Value]:
            pointer = self.lds(address)
            update = instructions.ScopedUpdate(code.block, kind, pointer, value, "monotonic", "")
            return [insert(code, mark_lds(update, copy=False), scope="workgroup")]

        return masked(code, mask, access, [code.constant(value.type, None)])[0]

    def increment_shared(self, address: Number, mask: Predicate) -> None:
        code = self.code
        with code.only_if(mask):
            pointer = self.lds(address)
            update = instructions.ScopedUpdate(code.block, "add", pointer, code.i32(1), "monotonic", "")
            insert(code, mark_lds(update, copy=False), scope="workgroup")

    def pairs_floats(self, op: Op) -> bool:
        return op.declaration in (ops.addf, ops.subf, ops.mulf, ops.fma)

    def math(self, name: str, arguments: Sequence[llvm.Value]) -> llvm.Value:
        return elementary.evaluate(self.code, name, arguments)

    def library_function(self, symbol: str, result: llvm.Type, arguments: Sequence[llvm.Value]) -> llvm.Value:
        return libraries.function(self.code, self.target, symbol, result, arguments)

    def convert_floats(
        self, values: Sequence[llvm.Value], old: dtype, new: dtype, rounding: str
    ) -> list[llvm.Value] | None:
        return casts.between_floats(self.code, self.target, values, old, new, rounding)

    def float_to_integer(self, value: llvm.Value, type: llvm.Type, signed: bool) -> llvm.Value:
        return (
            casts.to_32_bits(self.code, value, signed) if type == I32 else super().float_to_integer(value, type, signed)
        )

    def register_type(self, constraint: str, bits: int) -> llvm.Type | None:
        return llvm.IntType(max(bits, 32)) if constraint in ("v", "s", "a") else None

    def cycles(self) -> llvm.Value:
        return self.code.trunc(self.code.external("llvm.amdgcn.s.memtime", I64, []), I32)

    def print_line(self, format: str, arguments: Sequence[llvm.Value]) -> None:
        libraries.print_line(self.code, self.target, format, arguments)

    def fail(self, message: str, location: Location) -> None:
        self.print_line(f"{location}: assertion failed: {message}\n".replace("%", "%%"), [])
        self.code.external("llvm.trap", VOID, [])


def amd(cx: Context) -> AmdHardware:
    """Returns the context's hardware, with the type that a rule of this back end needs."""
    assert isinstance(cx.hardware, AmdHardware)
    return cx.hardware
