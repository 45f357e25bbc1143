"""What a lowering rule works with: the registers of each value, and the threads that run the op.

A value's *registers* are a dict from key to LLVM value. For a tensor, a thread holds element `key ^ start` under
`key`, where `start` depends on the thread (`layouts.registers`). So layouts that only order their registers differently
are the same here, and an element that a thread holds twice is computed once. A scalar has the one key 0.

Take 128 elements on one warp, in pairs. Each thread has four, so there are four keys. The lane bits have the bases
2, 4, 8, 16 and 32, and lane 3 sets the first two, so it starts at 2 ^ 4 = 6.

>>> from gluonlite.core.dtypes import float32
>>> type = TensorType(float32, (128,), layouts.BlockedLayout([2], [32], [1], [0]))
>>> keys_of(type), linear_of(type).columns("lane")
((0, 1, 64, 65), (2, 4, 8, 16, 32))
>>> start = gf2.apply(linear_of(type).columns("lane"), 3)
>>> [key ^ start for key in keys_of(type)]
[6, 7, 70, 71]

A rule is written once for all threads. It loops over the keys in Python, and `Context.by_thread` emits the XOR that
gives each thread its own `start` at run time. The docstrings call a basis, written as an element's number, a *column*.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from llvmlite import ir as llvm

from gluonlite import layouts
from gluonlite.core.program import Note, Partition
from gluonlite.ir import Block, Op, SharedType, TensorType, Type, Value, element_of, ops
from gluonlite.ir.checks import blaming
from gluonlite.layouts import LinearLayout, gf2
from gluonlite.layouts.algebra.spread import replica_bits
from gluonlite.lowering.interface import Hardware
from gluonlite.lowering.line_info import LineInfo
from gluonlite.lowering.llvm_builder import LlvmBuilder, Number, Predicate
from gluonlite.lowering.llvm_types import llvm_type, stored_bits
from gluonlite.lowering.passes.alignment import Facts, analyse_alignment
from gluonlite.lowering.passes.memory_plan import MemoryPlan
from gluonlite.lowering.timeline.recorder import Recorder

Registers = dict[int, Any]


@functools.lru_cache(maxsize=4096)
def keys_of(type: Type) -> tuple[int, ...]:
    """Returns the keys of a type's registers.

    A shared view has its address under 0, and a slice has its origin under 1.
    """
    if isinstance(type, TensorType):
        return layouts.registers(type.layout, type.shape)
    return (0, 1) if isinstance(type, SharedType) and not type.is_whole else (0,)


def linear_of(type: TensorType) -> LinearLayout:
    return type.layout.to_linear(type.shape)


def axis_units(linear: LinearLayout, axis: int) -> tuple[int, ...]:
    """Returns the numbers of the elements at 1, 2, 4... along an axis."""
    low = sum(extent.bit_length() - 1 for extent in linear.shape[axis + 1 :])
    return tuple(unit << low for unit in gf2.units(linear.shape[axis].bit_length() - 1))


def packs_of(type: Type, size: int) -> list[list[int]]:
    """Returns the keys in groups, in the order of the layout's registers. A short last group repeats its final key."""
    columns = linear_of(type).columns("register") if isinstance(type, TensorType) else ()
    keys = list(filter(set(keys_of(type)).__contains__, gf2.combinations(gf2.extension((), columns))))
    keys += keys[-1:] * (-len(keys) % size)
    return [keys[first : first + size] for first in range(0, len(keys), size)]


@functools.lru_cache(maxsize=4096)
def keys_by_word(type: Type, per_word: int) -> tuple[int, ...]:
    """Returns the keys in an order in which each `per_word` of them are neighbouring registers of the layout.

    Narrow elements arrive packed in that way from memory and from matrix instructions, and cost nothing to keep so.
    In a column-major tile those neighbours lie down a column, so row-major order would take every word apart.

    >>> from gluonlite.core.dtypes import int8
    >>> keys_by_word(TensorType(int8, (2, 64), layouts.BlockedLayout([2, 2], [1, 32], [1, 1], [0, 1])), 2)
    (0, 64, 1, 65)
    """
    keys, words = keys_of(type), packs_of(type, per_word)
    return keys if len(keys) % per_word else tuple(key for word in sorted(words) for key in word)


class Context:
    """Holds the state of lowering one kernel. Every rule takes it as `cx`."""

    def __init__(self, hardware: Hardware, code: LlvmBuilder, memory: MemoryPlan) -> None:
        self.hardware, self.code, self.memory = hardware, code, memory
        self.kernel, self.target = hardware.kernel, hardware.target
        self.facts = analyse_alignment(self.kernel)
        self.values: dict[Value, Registers] = {}
        self.partition = Partition(self.kernel.name, range(self.kernel.options.num_warps))
        self.partitions = [self.partition]
        self.recorder: Recorder | None = None
        self.per_cta = False
        """This says whether the current op depends on the CTA's rank, so that each CTA must act for itself."""
        self._lines = LineInfo(code.function, self.kernel.location)
        self.annotate(code.note)

    @functools.cached_property
    def trusted_facts(self) -> dict[Value, Facts]:
        """Returns what `facts` would be if no dividend were negative."""
        return analyse_alignment(self.kernel, trusting=True)

    # Values

    def __getitem__(self, value: Value) -> Registers:
        return self.values[value]

    def scalar(self, value: Value | None) -> Any:
        """Returns a scalar's LLVM value, or None for an absent operand."""
        return None if value is None else self.values[value][0]

    def number(self, value: Value) -> Number:
        return self.scalar(value) if value.constant is None else value.constant

    def flatten(self, values: Sequence[Value]) -> list[llvm.Value]:
        """Returns the values' registers in a row, to cross a branch.

        Narrow elements stay packed, as instructions want them.
        """
        flat: list[llvm.Value] = []
        for value in values:
            keys, count = _words_of(value.type)
            own = [self.code.i32(self[value][key]) for key in keys]
            flat += self.code.pack(own) if count > 1 else own
        return flat

    def unflatten(self, values: Sequence[Value], flat: Sequence[llvm.Value]) -> list[Registers]:
        """Undoes `flatten`, for values of the same types."""
        remaining, result = iter(flat), []
        for value in values:
            keys, count = _words_of(value.type)
            own = [next(remaining) for _ in keys[::count]]
            result.append(dict(zip(keys, self.code.unpack(own, llvm_type(value.type.element)) if count > 1 else own)))
        return result

    # Threads

    @property
    def threads(self) -> int:
        """Returns how many the partition has."""
        return len(self.partition.warps) * self.target.warp_size

    @property
    def thread(self) -> Number:
        """Returns this thread's number within its partition."""
        return self.code.plus(self.hardware.thread_in_cta(), -self.partition.warps.start * self.target.warp_size)

    @property
    def warp_in_cta(self) -> llvm.Value:
        lane_bits = self.target.warp_size.bit_length() - 1
        return self.code.once(
            "warp", lambda: self.hardware.uniform(self.code.shift(self.hardware.thread_in_cta(), -lane_bits))
        )

    @property
    def warp(self) -> Number:
        """Returns this warp's number within its partition."""
        return self.code.plus(self.warp_in_cta, -self.partition.warps.start) if len(self.partition.warps) > 1 else 0

    def by_thread(self, columns: Sequence[int]) -> Number:
        """Returns the XOR of the columns that this thread selects: first those for lane bits, then warp, then CTA."""
        count = self.threads.bit_length() - 1
        own = self.code.linear(columns[:count], self.thread)
        if any(columns[count:]):
            return self.code.flip(own, self.code.linear(columns[count:], self.hardware.cta_rank()))
        return own

    def thread_bits_clear(self, mask: int) -> Predicate:
        """Says whether this thread has none of these bits, counted as in `by_thread`."""
        return self.code.equal(self.by_thread([mask & 1 << bit for bit in range(mask.bit_length())]), 0)

    def thread_columns(self, type: Type) -> tuple[int, ...]:
        """Returns the columns for `by_thread` that give a thread's first element. Every thread holds a scalar."""
        if isinstance(type, TensorType):
            return linear_of(type).columns("lane", "warp", "block")
        threads = self.threads * self.kernel.options.num_ctas
        return (0,) * (threads.bit_length() - 1)

    def owns(self, type: Type, in_each_cta: bool = False) -> Predicate:
        """Returns what is true in exactly one of the threads that hold each element: in the whole cluster, or in each
        CTA.
        """
        registers = linear_of(type).columns("register") if isinstance(type, TensorType) else ()
        replicas = replica_bits(registers, self.thread_columns(type))
        return self.thread_bits_clear(replicas % self.threads if in_each_cta or self.per_cta else replicas)

    def barrier(self, cluster: bool = False) -> None:
        """Waits for the threads of the partition: in this CTA, or in the whole cluster."""
        if cluster:
            self.hardware.cluster_barrier(self)
        else:
            self.hardware.barrier(self.partition)

    # Ops

    def address_of(self, op: Op) -> Number:
        """Returns where the buffer of a `shared_alloc`, or the scratch of another op, starts."""
        return self.code.plus(self.hardware.shared_base(), self.memory.buffers[op].offset)

    def annotate(self, note: Note) -> None:
        self.code.note = note
        self.code.debug_metadata = self._lines.at(note.location, partition=len(self.partitions) - 1)

    def run(self, block: Block, arguments: Sequence[Registers] = ()) -> None:
        """Lowers a block, up to its terminator. What it yields is `self[value]` afterwards."""
        self.values.update(zip(block.arguments, arguments))
        outer = self.code.note
        for op in block.ops:
            if op.declaration not in (ops.yield_, ops.condition):
                (self.recorder or self).emit(op)
        if self.recorder:
            self.recorder.end_run()
        self.annotate(outer)

    def emit(self, op: Op) -> None:
        owners = (
            self.memory.aliases.owners(tuple(op.operands)) | {op} if op.effects or op in self.memory.scratch else ()
        )
        shared, tensor = self.memory.shared_buffers, self.memory.tensor_buffers
        buffers = sorted((shared[o] for o in owners if o in shared), key=lambda buffer: buffer.offset)
        tiles = sorted((tensor[o] for o in owners if o in tensor), key=lambda buffer: buffer.column)
        self.annotate(
            Note(op.location, op.name, tuple(buffers), partition=self.partition.name, tensor_buffers=tuple(tiles))
        )
        self.per_cta = op in self.memory.per_cta.ops
        with blaming(op):
            results = self.hardware.rule_for(op).emit(self, op)
        for value, result in zip(op.results, results if isinstance(results, list) else [results]):
            self.values[value] = result if isinstance(result, dict) else {0: result}

    def call(self, region: Block, *arguments: llvm.Value) -> list[llvm.Value]:
        """Applies a region on scalars, such as the combiner of a reduction."""
        self.run(region, [{0: argument} for argument in arguments])
        return [self.scalar(value) for value in region.yielded]


def _words_of(type: Type) -> tuple[tuple[int, ...], int]:
    """Returns the keys in the order in which they cross a branch, and how many of them share a 32-bit word."""
    if isinstance(type, TensorType) and not type.element.is_int1():
        count = 32 // stored_bits(llvm_type(element_of(type)))
        if count > 1 and len(keys_of(type)) % count == 0:
            return keys_by_word(type, count), count
    return keys_of(type), 1
