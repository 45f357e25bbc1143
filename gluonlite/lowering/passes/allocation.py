"""Places buffers in shared memory. Those that are never live together share bytes."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from gluonlite.core import dtypes
from gluonlite.core.errors import OutOfResources
from gluonlite.core.program import Buffer
from gluonlite.ir import Block, Kernel, Op, SharedType, ops
from gluonlite.ir.effects import Arrives, AsyncAccess, ReachesCluster, Waits
from gluonlite.lowering.passes.aliases import Aliases
from gluonlite.lowering.passes.dataflow import LOOPS
from gluonlite.lowering.passes.in_flight import InFlight

_LARGEST_SWIZZLE_BYTES = 1024
_SMALL_SCRATCH_BYTES = 128


@dataclass(frozen=True)
class Scratch:
    """Shared memory that an op's lowering writes and then reads."""

    size_bytes: int
    synchronises: bool = True
    """Whether it has a barrier of the whole partition in between."""
    lasting: bool = False
    """Whether no other buffer may ever have these bytes."""


@dataclass
class _Life:
    first: int
    last: int
    partition: tuple[Op, Block] | None
    """Set if it is allocated inside a partition. Others of the same `warp_specialize` run at the same time."""

    def meets(self, other: _Life) -> bool:
        own, others = self.partition, other.partition
        if own and others and own[0] is others[0] and own[1] is not others[1]:
            return True
        return self.first <= other.last and other.first <= self.last


class _Timeline:
    """Numbers the ops in order."""

    def __init__(self, kernel: Kernel) -> None:
        self.first: dict[Op, int] = {}
        self.last: dict[Op, int] = {}
        self.around: dict[Op, tuple[tuple[Op, Block], ...]] = {}
        self._number(kernel.body, ())

    def _number(self, block: Block, around: tuple[tuple[Op, Block], ...]) -> None:
        for op in block.ops:
            self.first[op], self.around[op] = len(self.first), around
            repeats = op.declaration in (*LOOPS, ops.warp_specialize)
            for region in op.regions:
                self._number(region, (*around, (op, region)) if repeats else around)
            self.last[op] = len(self.first) - 1

    def life(self, owner: Op, users: set[Op]) -> _Life:
        """A use inside a loop or partition that does not hold the allocation lasts for all of it."""
        own = self.around[owner]
        covering = {next((op for op, region in self.around[user] if (op, region) not in own), user) for user in users}
        covering.add(owner)
        partition = next(((op, region) for op, region in own if op.declaration is ops.warp_specialize), None)
        return _Life(min(self.first[op] for op in covering), max(self.last[op] for op in covering), partition)


def allocate(
    kernel: Kernel, aliases: Aliases, in_flight: InFlight, scratch: Mapping[Op, Scratch], scales: Mapping[Op, int]
) -> dict[Op, Buffer]:
    """The buffer of every `shared_alloc`, and of every op with scratch."""
    timeline = _Timeline(kernel)
    users: dict[Op, set[Op]] = defaultdict(set)
    alignment: dict[Op, int] = defaultdict(lambda: 8)
    lasting = {op for op, wanted in scratch.items() if wanted.lasting}
    fills: list[tuple[set[Op], set[Op]]] = []
    waits: list[tuple[set[Op], Op]] = []
    for op in timeline.first:
        for value in (*op.operands, *op.results):
            for owner in aliases.owners(value) if isinstance(value.type, SharedType) else ():
                users[owner].add(op)
                alignment[owner] = max(alignment[owner], value.type.placement.alignment)
        for started in in_flight.during.get(op, ()):
            for owner in aliases.owners(started.operand):
                users[owner].add(op)
        for effect in op.effects:
            if isinstance(effect, Waits | Arrives):  # nothing need invalidate an mbarrier, so its bytes are never free
                lasting |= aliases.owners(op[effect.operand])
            if isinstance(effect, Waits):
                waits.append((aliases.owners(op[effect.operand]), op))
            if isinstance(effect, AsyncAccess):
                owners = aliases.owners(op[effect.operand])
                if effect.signals:
                    fills.append((aliases.owners(op[effect.signals]), owners))
                if op.has(ReachesCluster):  # other blocks keep their own time
                    lasting |= owners
                for owner in owners if effect.async_proxy else ():  # the hardware swizzles addresses, not offsets
                    period = min(1 << owner.result.type.size_bytes.bit_length() - 1, _LARGEST_SWIZZLE_BYTES)
                    alignment[owner] = max(alignment[owner], period, 128)
    for barriers, owners in fills:
        for owner in owners:
            users[owner].update(wait for waited, wait in waits if waited & barriers)
    for started in in_flight.at_exit:
        for owner in aliases.owners(started.operand):
            users[owner].add(kernel.body.ops[-1])

    sizes = {op: op.result.type.size_bytes for op in timeline.first if op.declaration is ops.shared_alloc}
    sizes |= {op: wanted.size_bytes for op, wanted in scratch.items()}
    alignment |= dict.fromkeys(scratch, 16)
    always = _Life(0, len(timeline.first), None)
    lives = {op: always if op in lasting else timeline.life(op, users[op]) for op in sizes}
    # Neighbours that shared bytes would need a barrier between them, which costs more than so few bytes.
    small = [op for op in scratch if op not in lasting and sizes[op] <= _SMALL_SCRATCH_BYTES]
    for op, following in itertools.pairwise(small):
        lives[op].last = max(lives[op].last, timeline.first[following])
    buffers: dict[Op, Buffer] = {}
    for op in sorted(sizes, key=lambda op: (-sizes[op], timeline.first[op])):
        neighbours = sorted((buffers[o] for o in buffers if lives[o].meets(lives[op])), key=lambda b: b.offset)
        offset = 0
        for other in neighbours:
            if offset + sizes[op] > other.offset:
                offset = max(offset, -(-(other.offset + other.size_bytes) // alignment[op]) * alignment[op])
        buffers[op] = replace(_buffer(op, offset, sizes[op]), arrival_scale=scales.get(op, 1))
        if offset + sizes[op] > kernel.target.shared_bytes:
            live = [_buffer(other, 0, sizes[other]) for other in sizes if lives[other].meets(lives[op])]
            raise _too_large(kernel, live, buffers[op])
    return buffers


def _buffer(op: Op, offset: int, size_bytes: int) -> Buffer:
    if op.declaration is ops.shared_alloc:
        return Buffer(op.result.name or "a buffer", offset, size_bytes, op.result.type.element, op.location)
    return Buffer(f"scratch of {op.name.removeprefix('gl.')}", offset, size_bytes, dtypes.uint8, op.location)


def _too_large(kernel: Kernel, live: list[Buffer], misfit: Buffer) -> OutOfResources:
    live = sorted(live, key=lambda buffer: -buffer.size_bytes)
    rows = [f"{buffer.size_bytes:>7} bytes for {buffer.name}, at {buffer.location}" for buffer in live]
    return OutOfResources(
        f"out of shared memory: {kernel.target.name} has {kernel.target.shared_bytes} bytes for a block",
        cause="\n".join(
            [f"{misfit.name} would end at byte {misfit.offset + misfit.size_bytes}; live with it are", *rows]
        ),
        fix="use fewer stages or smaller tiles, or finish with one buffer before allocating the next",
        location=live[0].location,
    )
