"""What lowering hands to a toolchain and to the simulator: LLVM IR, and plain tables about it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gluonlite.core.dtypes import dtype
from gluonlite.core.location import Location
from gluonlite.core.probes import ProbeTable
from gluonlite.core.target import Options, Target

if TYPE_CHECKING:
    from llvmlite import ir


@dataclass(frozen=True)
class Buffer:
    """A buffer is one allocation in shared memory. Buffers that are never live together may share bytes."""

    name: str
    """This is the author's variable, or words such as `scratch of convert_layout`."""
    offset: int
    size_bytes: int
    element: dtype
    location: Location
    arrival_scale: int = 1
    """If the buffer holds mbarriers, this many hardware arrivals stand for one of the author's."""


@dataclass(frozen=True)
class TensorBuffer:
    """This is one allocation in tensor memory, which has all the lanes of some columns."""

    name: str
    column: int
    """This counts from the first column that the kernel was given."""
    columns: int
    location: Location


def reserved_columns(buffers: Iterable[TensorBuffer]) -> int:
    """Returns how many columns a kernel with these buffers takes. That is a power of two, and at least 32."""
    return max(1 << (max(buffer.column + buffer.columns for buffer in buffers) - 1).bit_length(), 32)


@dataclass(frozen=True)
class Partition:
    """A partition is the warps that run one function of `warp_specialize`. The first has the kernel's own warps."""

    name: str
    warps: range
    registers: int | None = None
    """Each thread has this many registers while the partition runs, if that differs from what it starts with."""


@dataclass(frozen=True)
class Watch:
    """A watch is a named scalar or tensor that the simulator can show whole.

    A thread holds element `key ^ start` in `registers[key]`, where `start` is the XOR of `thread_bases` over the
    set bits of its number within `warps`. Elements are numbered row-major, each extent rounded up to a power of two.
    """

    name: str
    element: dtype
    shape: tuple[int, ...]
    registers: Mapping[int, ir.Value]
    thread_bases: tuple[int, ...]
    warps: range


@dataclass(frozen=True)
class Note:
    """A note holds what lowering knows about an instruction."""

    location: Location
    op: str
    """This is the tile op it came from, such as `gl.tma_load`.

    Barriers that the compiler placed are `gl.placed_barrier`.
    """
    buffers: tuple[Buffer, ...] = ()
    """These are the allocations it may touch."""
    text: str = ""
    """This is the prefix of a print, or the message of an assertion."""
    watches: tuple[Watch, ...] = ()
    """These are set on the `llvm.donothing` call that marks a print or a breakpoint."""
    partition: str = ""
    """The name of the function that the partition runs here, where that is known."""
    tensor_buffers: tuple[TensorBuffer, ...] = ()
    """These are the allocations in tensor memory that it may touch."""


@dataclass(frozen=True)
class Addition:
    """An addition is something that the compiler put in a kernel unasked, just before the op at `location`."""

    what: str
    """Words such as `barrier`, `proxy fence` or `cluster barrier`."""
    location: Location
    reason: str


@dataclass(frozen=True)
class Program:
    """A program is a lowered kernel.

    The blocks of `function` are in structured order: a branch goes backward only to the head of a loop, and a
    loop's or an `if`'s blocks all come before the block that follows it. So threads that diverge meet again if the
    earliest waiting block always runs first. Shared memory is the one external global in address space 3.
    """

    function: ir.Function
    """The function is not optimised, and `function.module` is the whole module."""
    target: Target
    options: Options
    total_warps: int
    """A CTA is launched with this many warps: `options.num_warps`, plus the workers of `warp_specialize`."""
    shared_bytes: int
    buffers: tuple[Buffer, ...]
    partitions: tuple[Partition, ...]
    notes: Mapping[ir.Instruction, Note]
    global_scratch_bytes: int = 0
    """If this is not 0, a last parameter points to so many bytes for each CTA, aligned to 128."""
    additions: tuple[Addition, ...] = ()
    probes: ProbeTable | None = None
    """This is set in a kernel that records a timeline."""
    tensor_buffers: tuple[TensorBuffer, ...] = ()
