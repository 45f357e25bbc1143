"""Places buffers in shared memory and in tensor memory. Those that are never live together share bytes.

The passes see both memories as one range of addresses. Tensor memory starts at `TENSOR_MEMORY`, and since a buffer
there has all the rows of its columns, one row stands for them all.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gluonlite.core import dtypes
from gluonlite.core.errors import OutOfResources
from gluonlite.core.program import Buffer
from gluonlite.ir import Block, BufferType, Kernel, Op, ops
from gluonlite.ir.effects import Access, Arrives, AsyncAccess, Effect, ReachesCluster, ReachesPair, Waits
from gluonlite.layouts.algebra.cells import CELL_BYTES, COLUMNS
from gluonlite.lowering.passes.aliases import Aliases
from gluonlite.lowering.passes.commits import tracked_until
from gluonlite.lowering.passes.dataflow import LOOPS
from gluonlite.lowering.passes.in_flight import InFlight, Started
from gluonlite.lowering.passes.per_cta import PerCta

TENSOR_MEMORY = 1 << 24
_LARGEST_SWIZZLE_BYTES = 1024
_SMALL_SCRATCH_BYTES = 128
_SMALL_CLUSTER_SCRATCH_BYTES = 4096


@dataclass(frozen=True)
class Scratch:
    """Scratch is shared memory that an op's lowering writes and then reads."""

    size_bytes: int
    synchronises: bool = True
    """This says whether it has a barrier of the whole partition in between."""
    lasting: bool = False
    """This says whether no other buffer may ever have these bytes."""
    cluster: bool = False
    """This says whether other CTAs write it too, so that its barrier is one of the whole cluster."""

    @property
    def is_small(self) -> bool:
        return self.size_bytes <= (_SMALL_CLUSTER_SCRATCH_BYTES if self.cluster else _SMALL_SCRATCH_BYTES)


@dataclass
class _Life:
    """A buffer is live from the op numbered `first` to the one numbered `last`."""

    first: int
    last: int
    partition: tuple[Op, Block] | None
    """This is the partition that allocates it, if one does.

    The others of that `warp_specialize` run at the same time.
    """

    def meets(self, other: _Life) -> bool:
        own, others = self.partition, other.partition
        if own and others and own[0] is others[0] and own[1] is not others[1]:
            return True
        return self.first <= other.last and other.first <= self.last


def _is_in_tensor_memory(owner: Op) -> bool:
    return owner.declaration is ops.tmem_alloc


class _OpOrder:
    """Numbers the ops in order, and knows which loops and partitions lie around each."""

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
        covering = covering or {owner}
        partition = next(((op, region) for op, region in own if op.declaration is ops.warp_specialize), None)
        return _Life(min(self.first[op] for op in covering), max(self.last[op] for op in covering), partition)


class _Needs:
    """Gathers the ops during which each allocation is live, its alignment, and whether its bytes are ever free."""

    def __init__(self, kernel: Kernel, aliases: Aliases, in_flight: InFlight, per_cta: PerCta) -> None:
        self.users: dict[Op, set[Op]] = defaultdict(set)
        self.alignment: dict[Op, int] = {}
        self.lasting: set[Op] = set()
        self._aliases, tracked = aliases, list(tracked_until(kernel, aliases))
        for op in kernel.body.walk():
            # A tracked access outlasts its op. Authors often allocate the next buffer before they wait for it, so in
            # such a kernel a buffer is live only from its first use.
            is_use = not tracked or not (op.declaration in ops.ALLOCATIONS or op.viewed)
            for value in (*op.operands, *op.results):
                for owner in aliases.owners(value) if isinstance(value.type, BufferType) else ():
                    if is_use:
                        self.users[owner].add(op)
                    self._align(owner, value.type.alignment)
            self._use(op, in_flight.during.get(op, ()))
            for effect in op.effects:
                self._add_effect(op, effect, op in per_cta.ops)
        if kernel.body.ops:
            self._use(kernel.body.ops[-1], in_flight.at_exit)
        self._keep_until_waits(kernel)
        for op, later in tracked:
            for owner in aliases.owners(tuple(op[effect.operand] for effect in op.effects_of(AsyncAccess))):
                self.users[owner].update(later)

    def _align(self, owner: Op, alignment: int) -> None:
        self.alignment[owner] = max(
            self.alignment.get(owner, CELL_BYTES if _is_in_tensor_memory(owner) else 8), alignment
        )

    def _use(self, op: Op, accesses: Iterable[Started]) -> None:
        for owner in self._aliases.owners(tuple(started.operand for started in accesses)):
            self.users[owner].add(op)

    def _add_effect(self, op: Op, effect: Effect, per_cta: bool) -> None:
        if isinstance(effect, Waits | Arrives):  # nothing need invalidate an mbarrier, so its bytes are never free
            self.lasting |= self._aliases.owners(op[effect.operand])
        elif isinstance(effect, Access):
            owners, is_async = self._aliases.owners(op[effect.operand]), isinstance(effect, AsyncAccess)
            # No cluster barrier follows these accesses, so this CTA cannot know when the others are done.
            if (is_async and op.has(ReachesCluster) and not op.has(ReachesPair)) or (effect.remote and per_cta):
                self.lasting |= owners
            if isinstance(effect, AsyncAccess) and effect.async_proxy:
                for owner in owners:  # the hardware swizzles addresses, not offsets
                    period = 1 << owner.result.type.size_bytes.bit_length() - 1
                    self._align(owner, max(min(period, _LARGEST_SWIZZLE_BYTES), 128))

    def _keep_until_waits(self, kernel: Kernel) -> None:
        """A copy that signals an mbarrier may fill its buffer until any wait on that mbarrier."""
        owners, everything = self._aliases.owners, [op for op in kernel.body.walk() if op.effects]
        waits = [(op, owners(op[effect.operand])) for op in everything for effect in op.effects_of(Waits)]
        for op in everything:
            for copy in op.effects_of(AsyncAccess):
                signalled = owners(op[copy.signals]) if copy.signals else set()
                for owner in owners(op[copy.operand]) if signalled else ():
                    self.users[owner].update(wait for wait, waited in waits if waited & signalled)


def _lives(kernel: Kernel, needs: _Needs, scratch: Mapping[Op, Scratch]) -> dict[Op, _Life]:
    order = _OpOrder(kernel)
    owners = [op for op in order.first if op.declaration in ops.ALLOCATIONS or op in scratch]
    lasting = needs.lasting | {op for op, wanted in scratch.items() if wanted.lasting}
    lives = {
        op: _Life(0, len(order.first), None) if op in lasting else order.life(op, needs.users[op]) for op in owners
    }
    # Neighbours that shared bytes would need a barrier between them, which costs more than so few bytes.
    small = [op for op, wanted in scratch.items() if op not in lasting and wanted.is_small]
    for op, following in itertools.pairwise(small):
        lives[op].last = max(lives[op].last, order.first[following])
    return lives


def _first_fit(neighbours: Iterable[Buffer], size_bytes: int, alignment: int, offset: int = 0) -> int:
    """Returns the lowest aligned offset, from `offset` on, at which so many bytes overlap none of the neighbours.

    >>> taken = [Buffer("", offset, 100, dtypes.uint8, None) for offset in (0, 256)]
    >>> _first_fit(taken, 128, 128), _first_fit(taken, 200, 128)
    (128, 384)
    """
    for other in sorted(neighbours, key=lambda buffer: buffer.offset):
        if offset + size_bytes > other.offset:
            offset = max(offset, -(-(other.offset + other.size_bytes) // alignment) * alignment)
    return offset


def allocate(
    kernel: Kernel, aliases: Aliases, in_flight: InFlight, per_cta: PerCta, scratch: Mapping[Op, Scratch]
) -> dict[Op, Buffer]:
    """Returns the buffer of every allocation, and of every op with scratch. The largest are placed first."""
    needs = _Needs(kernel, aliases, in_flight, per_cta)
    lives = _lives(kernel, needs, scratch)
    sizes = {op: scratch[op].size_bytes if op in scratch else op.result.type.size_bytes for op in lives}
    buffers: dict[Op, Buffer] = {}
    for op in sorted(sizes, key=lambda op: -sizes[op]):
        is_tensor = _is_in_tensor_memory(op)
        start, room = (TENSOR_MEMORY, COLUMNS * CELL_BYTES) if is_tensor else (0, kernel.target.shared_bytes)
        rivals = [
            other for other in sizes if _is_in_tensor_memory(other) == is_tensor and lives[other].meets(lives[op])
        ]
        neighbours = (buffers[other] for other in rivals if other in buffers)
        offset = _first_fit(neighbours, sizes[op], 16 if op in scratch else needs.alignment[op], start)
        buffers[op] = _buffer(op, offset, sizes[op])
        if offset + sizes[op] > start + room:
            raise _too_large(kernel, [_buffer(other, 0, sizes[other]) for other in rivals], buffers[op])
    return buffers


def _buffer(op: Op, offset: int, size_bytes: int) -> Buffer:
    if op.declaration in ops.ALLOCATIONS:
        return Buffer(op.result.name or "a buffer", offset, size_bytes, op.result.type.element, op.location)
    return Buffer(f"scratch of {op.name.removeprefix('gl.')}", offset, size_bytes, dtypes.uint8, op.location)


def _too_large(kernel: Kernel, live: list[Buffer], misfit: Buffer) -> OutOfResources:
    live = sorted(live, key=lambda buffer: -buffer.size_bytes)
    memory, unit, size, room = "shared", "byte", 1, kernel.target.shared_bytes
    if misfit.offset >= TENSOR_MEMORY:
        memory, unit, size, room = "tensor", "column", CELL_BYTES, COLUMNS
    rows = [f"{buffer.size_bytes // size:>7} {unit}s for {buffer.name}, at {buffer.location}" for buffer in live]
    end = (misfit.offset % TENSOR_MEMORY + misfit.size_bytes) // size
    return OutOfResources(
        f"out of {memory} memory: {kernel.target.name} has {room} {unit}s for a block",
        cause="\n".join([f"{misfit.name} would end at {unit} {end}; live with it are", *rows]),
        fix="use fewer stages or smaller tiles, or finish with one buffer before allocating the next",
        location=live[0].location,
    )
