"""What lowering hands to a toolchain and to the simulator: LLVM IR, and plain tables about it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gluonlite.core.dtypes import dtype
from gluonlite.core.location import Location
from gluonlite.core.target import Options, Target

if TYPE_CHECKING:
    from llvmlite import ir


@dataclass(frozen=True)
class Buffer:
    """One allocation in shared memory. Buffers that are never live together may share bytes."""

    name: str
    """The author's variable, or words such as `scratch of convert_layout`."""
    offset: int
    size_bytes: int
    element: dtype
    location: Location
    arrival_scale: int = 1
    """For mbarriers: how many hardware arrivals stand for one of the author's."""


@dataclass(frozen=True)
class Partition:
    """Warps that run the same code. The first partition is the kernel's own warps."""

    name: str
    warps: range
    registers: int | None = None
    """Each thread has this many registers while the partition runs, if that differs from what it starts with."""


@dataclass(frozen=True)
class Watch:
    """A named scalar or tensor, for showing whole.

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
    """What lowering knows about an instruction."""

    location: Location
    op: str
    """The tile op it came from, such as `gl.tma_load`. Barriers that the compiler placed are `gl.placed_barrier`."""
    buffers: tuple[Buffer, ...] = ()
    """The allocations it may touch."""
    text: str = ""
    """The prefix of a print, or the message of an assertion."""
    watches: tuple[Watch, ...] = ()
    """Set on the `llvm.donothing` call that marks a print or a breakpoint."""


@dataclass(frozen=True)
class Addition:
    """Something that the compiler put in a kernel unasked, just before the op at `location`."""

    what: str
    """Words such as `barrier`, `proxy fence` or `cluster barrier`."""
    location: Location
    reason: str


@dataclass(frozen=True)
class Program:
    """A lowered kernel.

    The blocks of `function` are in structured order: a branch goes backward only to the head of a loop, and a
    loop's or an `if`'s blocks all come before the block that follows it. So threads that diverge meet again if the
    earliest waiting block always runs first. Shared memory is the one external global in address space 3.
    """

    function: ir.Function
    """Unoptimised. `function.module` is the whole module."""
    target: Target
    options: Options
    total_warps: int
    """Warps to launch in a block: `options.num_warps`, plus the workers of `warp_specialize`."""
    shared_bytes: int
    buffers: tuple[Buffer, ...]
    partitions: tuple[Partition, ...]
    notes: Mapping[ir.Instruction, Note]
    global_scratch_bytes: int = 0
    """If not 0, a last parameter points to this many bytes for each block, aligned to 128."""
    additions: tuple[Addition, ...] = ()
