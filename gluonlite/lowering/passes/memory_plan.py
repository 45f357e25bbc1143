"""What the passes decide about memory, gathered for barrier placement and for the lowering rules."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gluonlite.core.program import Addition, Buffer, TensorBuffer
from gluonlite.ir import Op
from gluonlite.ir.graph import Operand
from gluonlite.layouts.algebra.cells import CELL_BYTES
from gluonlite.lowering.passes.aliases import Aliases
from gluonlite.lowering.passes.allocation import TENSOR_MEMORY, Scratch
from gluonlite.lowering.passes.arrivals import Arrivals
from gluonlite.lowering.passes.in_flight import InFlight
from gluonlite.lowering.passes.per_cta import PerCta


class Touch(NamedTuple):
    """A touch is an access to bytes `start` to `end`, by every thread or only by the leader."""

    start: int
    end: int
    writes: bool
    leader: bool
    by_quarter: bool = False

    @property
    def memory(self) -> str:
        return "tensor memory" if self.start >= TENSOR_MEMORY else "shared memory"

    def has_threads_of(self, other: Touch) -> bool:
        """Says whether one thread, or one warp of tensor memory, makes both accesses to any place."""
        return (self.leader and other.leader) or (self.by_quarter and other.by_quarter)

    def overlaps(self, other: Touch) -> bool:
        return self.start < other.end and other.start < self.end


@dataclass(frozen=True)
class MemoryPlan:
    """Says where each buffer lies, what each view may refer to, and which waits retire each async access."""

    aliases: Aliases
    in_flight: InFlight
    per_cta: PerCta
    arrivals: Arrivals
    scratch: Mapping[Op, Scratch]
    buffers: Mapping[Op, Buffer]
    committed: set[Op]
    """These are the allocations of the mbarriers that Blackwell's tensor cores signal."""
    additions: list[Addition] = field(default_factory=list)
    """These are the barriers and fences that have been placed, each with its reason."""

    @functools.cached_property
    def shared_buffers(self) -> dict[Op, Buffer]:
        return {op: buffer for op, buffer in self.buffers.items() if buffer.offset < TENSOR_MEMORY}

    @functools.cached_property
    def tensor_buffers(self) -> dict[Op, TensorBuffer]:
        return {
            op: TensorBuffer(b.name, (b.offset - TENSOR_MEMORY) // CELL_BYTES, b.size_bytes // CELL_BYTES, b.location)
            for op, b in self.buffers.items()
            if b.offset >= TENSOR_MEMORY
        }

    def touches(self, operand: Operand, writes: bool, leader: bool, by_quarter: bool = False) -> Iterator[Touch]:
        """Yields the bytes that an access to a view may reach."""
        for owner, start, end in self.aliases.spans(operand):
            offset = self.buffers[owner].offset
            yield Touch(offset + start, offset + end, writes, leader, by_quarter)

    def exchanges(self, op: Op) -> bool:
        """Says whether the op's own lowering has a barrier of the partition, between writing scratch and reading it."""
        return op in self.scratch and self.scratch[op].synchronises

    def exchanges_in_cluster(self, op: Op) -> bool:
        """Says whether that barrier is one of the whole cluster."""
        return op in self.scratch and self.scratch[op].cluster

    def scratch_touches(self, op: Op) -> list[Touch]:
        """Returns the bytes of the op's scratch, unless no other op can ever have them."""
        if op not in self.scratch or self.scratch[op].lasting:
            return []
        return [Touch(self.buffers[op].offset, self.buffers[op].offset + self.buffers[op].size_bytes, True, False)]
