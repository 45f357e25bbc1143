"""Models Hopper's warpgroup MMA. The product is made at once, and is in flight until a wait retires it."""

from __future__ import annotations

from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from gluonlite.core.errors import KernelFault
from gluonlite.nvidia.model import bulk, cp_async, mbarrier, mma
from gluonlite.nvidia.model.assembly import Instruction, Type, model
from gluonlite.nvidia.model.tensor_map import CHUNK, swizzled
from gluonlite.simulator.execute.cohort import Stall
from gluonlite.simulator.execute.machine import CTA
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.memory import checked
from gluonlite.simulator.memory.access import AccessKind, MemoryAccess, lone_access
from gluonlite.simulator.memory.checked import Space
from gluonlite.simulator.memory.shared_memory import RANK_SHIFT
from gluonlite.simulator.races.ordering import Queue
from gluonlite.simulator.report import counters
from gluonlite.simulator.values import BOOL, U32, U64, Numbers, PendingResult, Ticket, matrix_product, peek

MMAS = Queue("wgmma")
"""Every warp counts its own, and the first warp's agent stands for the warpgroup."""

_REMEDY = "call `warpgroup_mma_wait` first, with few enough MMAs left outstanding"
_READ = AccessKind("warpgroup MMA", writes=False, remedy=_REMEDY, fence=bulk.FENCE)
_SWIZZLE_BYTES = (0, 128, 64, 32)


@dataclass
class _Issued:
    time: int
    ticket: Ticket
    operand: list[tuple[int, Numbers]]
    """These are the slots and values of an A that is in registers."""


@dataclass
class _Warp:
    fenced: bool = False
    pending: deque[_Issued] = field(default_factory=deque)
    waits_before: list[int] = field(default_factory=list)
    """This gives, for each of its MMAs, how many mbarrier waits the warp had passed."""


def _warps(cta: CTA) -> dict[int, _Warp]:
    return defaultdict(_Warp)


def _leader(cta: CTA, warp: int) -> int:
    return warp - (warp - cta.first_warp) % 4


def unswizzled_chunks(
    descriptor: int, swizzle_bytes: int, extent: int, depth: int, size: int, transposed: bool, group: int = 8
) -> np.ndarray:
    """Returns where an operand with `extent` rows (M or N) of `depth` elements would lie, but for the swizzle's XOR.

    The result is indexed [row, chunk along K], or [k, chunk of rows] if the operand is transposed. A `group` of those
    lines lie one after another.
    """
    start, leading, stride = ((descriptor >> shift & 0x3FFF) * CHUNK for shift in (0, 16, 32))
    span = swizzle_bytes or CHUNK
    lines, across = np.ogrid[: depth if transposed else extent, : (extent if transposed else depth) * size : CHUNK]
    if transposed and not swizzle_bytes:
        leading, stride = stride, leading
    return start + lines % group * span + lines // group * stride + across % span + across // span * leading


@lru_cache(maxsize=1024)
def _chunk_addresses(descriptor: int, extent: int, depth: int, size: int, transposed: bool) -> np.ndarray:
    swizzle_bytes = _SWIZZLE_BYTES[descriptor >> 62]
    addresses = unswizzled_chunks(descriptor, swizzle_bytes, extent, depth, size, transposed)
    return swizzled(addresses, swizzle_bytes, descriptor >> 49 & 7)


def _from_shared(
    access: MemoryAccess, descriptor: int, extent: int, depth: int, kind: Type, transposed: bool
) -> np.ndarray:
    """Returns the operand, indexed [row, k]."""
    addresses = _chunk_addresses(descriptor, extent, depth, kind.item.itemsize, transposed)
    chunks = checked.read(Space.SHARED, access, addresses.ravel() | access.cta.rank << RANK_SHIFT, CHUNK)
    matrix = mma.decode(chunks.reshape(len(addresses), -1), kind)
    return matrix.T if transposed else matrix


@model("wgmma.mma_async.sync.aligned", modifiers=r"m64n\d+k(8|16|32) satfinite")
def _multiply(op: Instruction) -> None:
    (_, columns, depth), (result, left, right), site = mma.shape_of(op), op.types, op.code.site(_READ)
    held, in_registers = mma.register_type(result), isinstance(op.operands[1], tuple)
    accumulator, a = op.read_all(0, held), op.read_all(1, U32 if in_registers else U64)
    immediates = [op.immediate(index) for index in range(4, len(op.operands))]
    sign, transposes = int(np.prod(np.array(immediates[:2], np.int32))), [0, 0, *immediates[2:]]
    transpose_a, transpose_b = map(bool, transposes[-2:])
    if len(accumulator) * 8 != columns * result.item.itemsize or depth * left.item.itemsize != 32:
        raise op.unsupported(" with these operands")

    def effect(threads: Threads, adds: Numbers, b: Numbers, *values: Numbers) -> list[PendingResult]:
        threads.require_whole_warps("wgmma.mma_async")
        counters.count(site.note, "mmas", len(threads.warps))
        cta, ordering, warps = threads.cta, threads.ordering, threads.warps
        states, backlog, waits = cta.state(_warps), ordering.backlog(MMAS), ordering.backlog(mbarrier.WAITS)
        ticket = Ticket(_READ.noun, site.note.location, _REMEDY)
        operand = [(register.slot, value) for register, value in zip(a, values, strict=False) if in_registers]
        needs_fence = threads.cohort.launch.settings.checks and (in_registers or type(values[-1]) is not PendingResult)
        backlog.issued[threads.rows] += 1
        for warp in warps:
            if needs_fence and not states[warp].fenced:
                fix = "put one after the last write to its accumulator and its A operand"
                raise KernelFault("missing-fence", "no `wgmma.fence` comes between this MMA and the last wait", fix=fix)
            states[warp].pending.append(_Issued(int(backlog.issued[warp]), ticket, operand))
            states[warp].waits_before.append(int(waits.issued[warp]))
            backlog.occupy(warp, columns // 2, after_earlier=True)
        fragments = mma.left_matrix(threads.stack(values[:4]), left) if in_registers else None
        descriptors_a, descriptors_b = threads.take(values[0])[::32], threads.take(b)[::32]
        product = np.empty((len(warps), 16, columns), np.float32)
        for leader in dict.fromkeys(_leader(cta, warp) for warp in warps):
            places = [place for place, warp in enumerate(warps) if 0 <= warp - leader < 4]
            members, first = [warps[place] for place in places], places[0]
            clock, agent = ordering.clocks[members].min(axis=0), backlog.first_agent + leader
            access = lone_access(site, cta, clock, agent, backlog.issued[members[0]])
            matrix_b = _from_shared(access, int(descriptors_b[first]), columns, depth, right, transpose_b)
            if fragments is None:
                matrix_a = _from_shared(access, int(descriptors_a[first]), 64, depth, left, transpose_a)
                strips = matrix_a.reshape(4, 16, depth)[[warp - leader for warp in members]]
            else:
                strips = fragments[places]
            product[places] = matrix_product(strips, matrix_b.T)
        previous = None
        if adds.any():
            previous = threads.rows_of([peek(value) for value in values[len(a) :]])
            previous = previous if adds.all() else np.where(threads.take(adds), previous, 0)
        rows = mma.accumulate(product if sign > 0 else -product, previous, result, "satfinite" in op)
        return [PendingResult(row, ticket) for row in rows]

    op.effect(effect, op.read(3, BOOL), op.read(2, U64), *a, *accumulator, outputs=op.names(0), dtype=held)


@model("wgmma.fence.sync.aligned")
def _fence(op: Instruction) -> None:
    def effect(threads: Threads) -> None:
        for warp in threads.warps:
            threads.cta.state(_warps)[warp].fenced = True

    op.effect(effect)


@model("wgmma.commit_group.sync.aligned")
def _commit(op: Instruction) -> None:
    cp_async.commit(op, MMAS)


def _check_operand_kept(threads: Threads, issued: _Issued) -> None:
    """An MMA reads A's registers until it retires, so something must have held them until now."""
    file = threads.cohort.file
    lost = [value for slot, value in issued.operand if file[slot] is not value]
    if not lost or threads.mask is not None or lost[0].size not in (1, threads.cohort.size):
        return
    held = {np.asarray(value).tobytes() for value in map(peek, file) if value is not None and value.dtype == U32}
    if any(value.tobytes() not in held for value in lost):
        raise KernelFault(
            "race",
            "the registers of an MMA's A operand were rewritten while it was in flight",
            cause=f"A of the MMA at {issued.ticket.location} was computed again before this wait retired that MMA\n"
            + issued.ticket.location.excerpt(),
            fix="wait for the MMA before computing the next A, or keep the old A in a variable and pass it in `deps`",
        )


@model("wgmma.wait_group.sync.aligned")
def _wait(op: Instruction) -> None:
    allowed = op.immediate(0)

    def effect(threads: Threads) -> Stall | None:
        cta, clocks = threads.cta, threads.ordering.clocks
        states, backlog, waits = cta.state(_warps), *map(threads.ordering.backlog, (MMAS, mbarrier.WAITS))
        times = {warp: backlog.awaited(warp, allowed) for warp in threads.warps}
        teams = {warp: range(_leader(cta, warp), _leader(cta, warp) + 4) for warp in times}
        if any(backlog.issued[teams[warp].start : teams[warp].stop].min() < time for warp, time in times.items()):
            fix = "run every MMA in all four warps of a warpgroup"
            return Stall(lambda: ("the other warps of its warpgroup to start the MMA", fix), suspicion=0)
        for warp, time in times.items():
            state, agent = states[warp], backlog.first_agent + teams[warp].start
            state.fenced = False
            backlog.catch_up(warp, time)
            clocks[warp, agent] = max(clocks[warp, agent], time)
            for other in teams[warp] if time else ():
                agent = waits.first_agent + other
                clocks[warp, agent] = max(clocks[warp, agent], states[other].waits_before[time - 1])
            while state.pending and state.pending[0].time <= time:
                issued = state.pending.popleft()
                if not issued.ticket.retired and threads.cohort.launch.settings.checks:
                    _check_operand_kept(threads, issued)
                issued.ticket.retired = True
        return None

    op.effect(effect)
