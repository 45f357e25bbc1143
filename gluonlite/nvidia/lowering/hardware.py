"""The hardware interface, in PTX."""

from __future__ import annotations

import math
from collections.abc import Sequence

from llvmlite import ir as llvm

from gluonlite.core.dtypes import dtype
from gluonlite.core.location import Location
from gluonlite.core.program import Partition
from gluonlite.ir import DescriptorType, Kernel, Op, Type
from gluonlite.lowering.context import Context
from gluonlite.lowering.interface import Hardware, Words, size_of
from gluonlite.lowering.llvm_builder import LlvmBuilder, Number, Predicate
from gluonlite.lowering.llvm_types import F32, F64, GENERIC, I1, I8, I16, I32, I64, VOID
from gluonlite.nvidia.lowering import atomics, casts, descriptors, partitions
from gluonlite.nvidia.lowering.blackwell import reservation
from gluonlite.nvidia.lowering.operand_registers import protect_registers
from gluonlite.nvidia.lowering.ptx import displaced, l2_hint, lowers, prefetch_hint, ptx

_APPROXIMATE = {
    "exp2": "ex2.approx.ftz.f32",
    "rsqrt": "rsqrt.approx.ftz.f32",
    "sqrt": "sqrt.approx.ftz.f32",
    "divf": "div.full.f32",
}
_REGISTERS = {"b": I1, "c": I16, "h": I16, "r": I32, "l": I64, "N": I64, "f": F32, "d": F64}


def _shape(size_bytes: int) -> str:
    """The suffix of a load or store."""
    return f".v{size_bytes // 4}.b32" if size_bytes > 4 else f".b{size_bytes * 8}"


def _shared_form(kind: str, size_bytes: int) -> str:
    """Returns what follows `ld` or `st` in the name of a shared access."""
    if kind in ("vector", "remote"):
        return ".shared" + "::cluster" * (kind == "remote") + _shape(size_bytes)
    return f"matrix.sync.aligned.m8n8.x{size_bytes // 4}{'.trans' if kind == 'matrix_transposed' else ''}.shared.b16"


def _hints(code: LlvmBuilder, op: Op) -> tuple[str, list[llvm.Value]]:
    """As `l2_hint`. For L1, PTX takes a cache operator or an eviction priority, not both. Volatile takes no hint."""
    if op.attributes.get("volatile") or op["cache"] == ".cv":  # ptxas would move an `ld.cv` out of a polling loop.
        return f".volatile.global{prefetch_hint(op)}", []
    priority = op["l1"] or op["eviction"]
    for_l1 = op["cache"] or (priority and f".L1::{priority}")
    for_l2, policy = l2_hint(code, op["l2"] or op["eviction"])
    return f".global{for_l1}{for_l2}{prefetch_hint(op)}", policy


class NvidiaHardware(Hardware):
    triple = "nvptx64-nvidia-cuda"
    calling_convention = "ptx_kernel"
    rules = lowers
    matrix_load = True

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.matrix_store = "stmatrix" in self.target.features
        self.workers = partitions.Workers(kernel)
        self.total_warps, self.worker_warps = self.workers.total_warps, self.workers.sites
        self.global_scratch_bytes = descriptors.MAP_BYTES * sum(map(len, descriptors.plan_slots(kernel).values()))

    def rewrite_kernel(self) -> None:
        protect_registers(self.kernel)
        reservation.reserve_tensor_memory(self.kernel)

    def parameter(self, type: Type) -> tuple[llvm.Type, list[str]]:
        if isinstance(type, DescriptorType):
            return GENERIC, ["byval([128 x i8])", "align 64", '"nvvm.grid_constant"']
        return super().parameter(type)

    def kernel_attributes(self) -> list[str]:
        clusters = self.kernel.options.num_ctas
        wanted = {
            "reqntid": self.total_warps * 32,
            "maxnreg": self.workers.at_launch,
            "cluster_dim": clusters * (clusters > 1),
        }
        return [f'"nvvm.{name}"="{value}"' for name, value in wanted.items() if value]

    def emit_body(self, cx: Context) -> None:
        descriptors.start_rings(cx)
        if self.workers.sites:
            self.workers.emit_kernel(cx)
        else:
            super().emit_body(cx)

    def leave(self, cx: Context) -> None:
        reservation.release(cx)
        super().leave(cx)

    def _register(self, name: str) -> llvm.Value:
        return self.code.function_of(f"llvm.nvvm.read.ptx.sreg.{name}", I32)

    def thread_in_cta(self) -> llvm.Value:
        return self._register("tid.x")

    def program_id(self, axis: int) -> llvm.Value:
        return self._register(f"{'clusterid' if self.kernel.options.num_ctas > 1 else 'ctaid'}.{'xyz'[axis]}")

    def num_programs(self, axis: int) -> llvm.Value:
        return self._register(f"{'nclusterid' if self.kernel.options.num_ctas > 1 else 'nctaid'}.{'xyz'[axis]}")

    def cta_rank(self) -> Number:
        return self._register("cluster.ctarank") if self.kernel.options.num_ctas > 1 else 0

    def nanoseconds(self) -> llvm.Value:
        return ptx(self.code, "mov.u64 {out}, %globaltimer", results=[I64])[0]

    def uniform(self, value: llvm.Value) -> llvm.Value:
        return self.shuffle(value, 0)

    def barrier(self, partition: Partition) -> None:
        if len(partition.warps) == 1:
            self.warp_barrier()
        else:
            ptx(self.code, "bar.sync {}, {}", self.workers.barrier_of(partition), len(partition.warps) * 32)

    def cluster_barrier(self, cx: Context, relaxed: bool = False) -> None:
        if self.kernel.options.num_ctas == 1:
            self.barrier(cx.partition)
        else:
            self.workers.cluster_barrier(cx, relaxed)

    def warp_barrier(self) -> None:
        ptx(self.code, "bar.warp.sync -1")

    def shuffle(self, word: llvm.Value, lane: Number) -> llvm.Value:
        return ptx(self.code, "shfl.sync.idx.b32 {out}, {}, {}, 31, -1", word, lane, results=[I32])[0]

    def shuffle_xor(self, word: llvm.Value, mask: int) -> llvm.Value:
        return ptx(self.code, "shfl.sync.bfly.b32 {out}, {}, {}, 31, -1", word, mask, results=[I32])[0]

    def _widened(self, words: Words) -> Words:
        """PTX has no 8-bit registers."""
        return [self.code.op("zext", word, I16) if word.type == I8 else word for word in words]

    def _narrowed(self, words: Words, size_bytes: int) -> Words:
        return [self.code.op("trunc", words[0], I8)] if size_bytes == 1 else words

    def load_global(self, op: Op, pointer: llvm.Value, otherwise: Words, mask: Predicate) -> Words:
        size, before = size_of(otherwise), self._widened(otherwise)
        results = before if mask is not None else [word.type for word in before]
        hints, policy = _hints(self.code, op)
        name = f"ld{hints}{_shape(size)}"
        words = ptx(self.code, "{} {{{out}}}, [{}]", name, pointer, then=policy, results=results, when=mask)
        return self._narrowed(words, size)

    def store_global(self, op: Op, pointer: llvm.Value, words: Words, mask: Predicate) -> None:
        hints, policy = _hints(self.code, op)
        name = f"st{hints}{_shape(size_of(words))}"
        ptx(self.code, "{} [{}], {{{}}}", name, pointer, self._widened(words), then=policy, when=mask)

    def atomic_bytes(self, op: Op) -> int:
        return atomics.widest(op, self.target)

    def atomic_global(
        self, op: Op, pointer: llvm.Value, values: Sequence[llvm.Value], expected: llvm.Value | None, mask: Predicate
    ) -> list[llvm.Value]:
        return atomics.emit(self, op, f".{op['sem']}.{op['scope']}.global", pointer, values, expected, mask)

    def load_ordered(self, op: Op, pointer: llvm.Value, type: llvm.IntType) -> llvm.Value:
        name = f"ld.{op['sem']}.{op['scope']}.global.b{type.width}"
        words = ptx(self.code, "{} {out}, [{}]", name, pointer, results=[I16 if type == I8 else type])
        return self._narrowed(words, type.width // 8)[0]

    def store_ordered(self, op: Op, pointer: llvm.Value, bits: llvm.Value, mask: Predicate) -> None:
        name = f"st.{op['sem']}.{op['scope']}.global.b{bits.type.width}"
        ptx(self.code, "{} [{}], {}", name, pointer, self._widened([bits]), when=mask)

    def shared_base(self) -> Number:
        return self.code.op("ptrtoint", self.code.module.get_global("shared_memory"), I32)

    def address_in_cta(self, address: Number, rank: Number) -> Number:
        return ptx(self.code, "mapa.shared::cluster.u32 {out}, {}, {}", address, rank, results=[I32], pure=True)[0]

    def load_shared(self, address: Number, size_bytes: int, kind: str = "vector") -> Words:
        results = [I32] * (size_bytes // 4) or [I16]
        name = "ld" + _shared_form(kind, size_bytes)
        words = ptx(self.code, "{} {{{out}}}, [{}{}]", name, *displaced(address), results=results)
        return self._narrowed(words, size_bytes)

    def store_shared(self, address: Number, words: Words, mask: Predicate = None, kind: str = "vector") -> None:
        name = "st" + _shared_form(kind, size_of(words))
        ptx(self.code, "{} [{}{}], {{{}}}", name, *displaced(address), self._widened(words), when=mask)

    def atomic_shared(self, op: Op, address: Number, value: llvm.Value, mask: Predicate, remote: bool) -> llvm.Value:
        order = ".relaxed.cluster.shared::cluster" if remote else ".relaxed.cta.shared"
        return atomics.emit(self, op, order, self.code.i32(address), [value], None, mask)[0]

    def increment_shared(self, address: Number, mask: Predicate) -> None:
        ptx(self.code, "red.relaxed.cta.shared.add.u32 [{}], 1", address, when=mask)

    def math(self, name: str, arguments: Sequence[llvm.Value]) -> llvm.Value:
        code, type = self.code, arguments[0].type
        if type == F32 and name == "exp":
            return self.math("exp2", [code.op("fmul", arguments[0], code.constant(F32, math.log2(math.e)))])
        if type == F32 and name in _APPROXIMATE:
            return ptx(code, "{} {out}, {}", _APPROXIMATE[name], list(arguments), results=[F32], pure=True)[0]
        if name == "divf":
            return code.op("fdiv", *arguments)
        if name == "sqrt":
            return code.overloaded("llvm.sqrt", *arguments)
        return self.library_function(f"__nv_{'fmod' if name == 'remf' else name}{'f' * (type == F32)}", type, arguments)

    def library_function(self, symbol: str, result: llvm.Type, arguments: Sequence[llvm.Value]) -> llvm.Value:
        # Left alone, LLVM sinks the end of each call past the branches of later ones, and its temporaries stay live.
        return ptx(self.code, "", results=[self.code.function_of(symbol, result, *arguments)])[0]

    def convert_floats(self, values: Sequence[llvm.Value], old: dtype, new: dtype, rounding: str) -> Words | None:
        return casts.between_floats(self.code, self.target, values, old, new, rounding)

    def float_to_integer(self, value: llvm.Value, type: llvm.Type, signed: bool) -> llvm.Value:
        return casts.to_integer(self.code, value, type, signed)

    def register_type(self, constraint: str, bits: int) -> llvm.Type | None:
        return _REGISTERS.get(constraint)

    def cycles(self) -> llvm.Value:
        return ptx(self.code, "mov.u32 {out}, %clock", results=[I32])[0]

    def print_line(self, format: str, arguments: Sequence[llvm.Value]) -> None:
        code = self.code
        # vprintf reads its arguments from memory, each aligned to its size, as a structure has them.
        record = llvm.LiteralStructType([argument.type for argument in arguments])
        slot = code.local(record)
        for index, argument in enumerate(arguments):
            code.store(argument, code.gep(slot, [code.i32(0), code.i32(index)], source_etype=record))
        code.external("vprintf", I32, [code.string(format), slot])

    def fail(self, message: str, location: Location) -> None:
        code = self.code
        where = [code.string(str(location.file)), code.i32(location.line), code.string(self.kernel.name)]
        code.external("__assertfail", VOID, [code.string(message), *where, code.constant(I64, 1)])
