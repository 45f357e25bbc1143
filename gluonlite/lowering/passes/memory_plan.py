"""What the passes decide about shared memory, gathered for barrier placement and for the lowering rules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gluonlite.core.program import Addition, Buffer
from gluonlite.ir import Op
from gluonlite.ir.graph import Operand
from gluonlite.lowering.passes.aliases import Aliases
from gluonlite.lowering.passes.allocation import Scratch
from gluonlite.lowering.passes.arrivals import Arrivals
from gluonlite.lowering.passes.in_flight import InFlight
from gluonlite.lowering.passes.per_cta import PerCta


class Touch(NamedTuple):
    """A touch is an access to bytes `start` to `end` of shared memory, by every thread or only by the leader."""

    start: int
    end: int
    writes: bool
    leader: bool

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
    additions: list[Addition] = field(default_factory=list)
    """These are the barriers and fences that have been placed, each with its reason."""

    def touches(self, operand: Operand, writes: bool, leader: bool) -> Iterator[Touch]:
        """Yields the bytes that an access to a view may reach."""
        for owner, start, end in self.aliases.spans(operand):
            yield Touch(self.buffers[owner].offset + start, self.buffers[owner].offset + end, writes, leader)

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
