"""Models TMA's copies of boxes and of plain bytes. The bytes move at once, and the clocks say when they count."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gluonlite.core.errors import KernelFault
from gluonlite.nvidia.model import cp_async, mbarrier, tensor_map, tensor_rows
from gluonlite.nvidia.model.assembly import Instruction, model
from gluonlite.nvidia.model.loads import REDUCTIONS, SHARED
from gluonlite.nvidia.model.ptx import Address
from gluonlite.nvidia.model.tensor_map import CHUNK, FIELDS, Transfer
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.memory import checked
from gluonlite.simulator.memory.access import LOAD, STORE, AccessKind, Scope, Site, lone_access
from gluonlite.simulator.memory.checked import Space
from gluonlite.simulator.memory.shared_memory import RANK_SHIFT
from gluonlite.simulator.races.ordering import Queue
from gluonlite.simulator.report import counters
from gluonlite.simulator.translate.steps import Register
from gluonlite.simulator.values import S32, U8, U16, U32, U64, Numbers

READS, WRITES = Queue("bulk reads of shared memory"), Queue("bulk writes to global memory")

FENCE = "fence_async_shared()"
_LOAD = AccessKind(
    "TMA load", True, remedy="wait on the load's mbarrier first, for the phase that it completes", fence=FENCE
)
_STORE = AccessKind(
    "TMA store", False, remedy="call `tma.store_wait(n)` first, with few enough stores pending", fence=FENCE
)
_STORED = AccessKind("TMA store", True, remedy="call `tma.store_wait(0, read_only=False)` first")
_WHOLE_MAP = np.arange(0, FIELDS.itemsize, CHUNK)

Plan = Callable[..., Transfer]


def _plan(op: Instruction, index: int, stores: bool) -> tuple[Plan, list[Register]]:
    """Returns the function that works out the global side of a copy, and its operands. The address is at `index`."""
    if "tensor" not in op:
        return lambda threads, warp, *numbers: tensor_map.run_of_bytes(*numbers), [op.address(index), op.read(2, U32)]
    site, operand = op.code.site(replace(LOAD, noun="read of a descriptor")), op.operands[index]
    assert isinstance(operand, Address)

    offsets, rank = op.read_all(3, U16) if "im2col" in op else [], len(operand.coordinates)

    def plan(threads: Threads, warp: int, place: int, *numbers: int) -> Transfer:
        packed = checked.read(Space.GLOBAL, threads.warp_access(site, warp), place + _WHOLE_MAP, CHUNK)
        if offsets:
            return tensor_map.pixels(packed.tobytes(), numbers[:rank], numbers[rank:])
        if op.one_of(("tile::gather4", "tile::scatter4")):
            return tensor_rows.four_rows(packed.tobytes(), numbers, stores)
        return tensor_map.box(packed.tobytes(), numbers, stores)

    return plan, [op.address(index), *(op.assembly.read(name, S32) for name in operand.coordinates), *offsets]


def _count_sectors(threads: Threads, site: Site, transfer: Transfer) -> None:
    if counters.ACTIVE.get():
        counters.count(site.note, "sectors", len(np.unique(threads.cohort.launch.memory.sectors(transfer.addresses))))


_COPY = rf"tensor [1-5]d tile global {SHARED} mbarrier::complete_tx::bytes bulk_group multicast::cluster L2::cache_hint"


@model("cp.async.bulk", modifiers=f"{_COPY} im2col cta_group::[12] tile::(gather|scatter)4")
def _copy(op: Instruction) -> None:
    if op.spaces == [Space.GLOBAL, Space.SHARED]:
        _store(op)
        return
    if op.spaces != [Space.SHARED, Space.GLOBAL]:
        raise op.unsupported()
    (plan, operands), barrier_index = _plan(op, 1, stores=False), 2 if "tensor" in op else 3
    receivers = (
        op.read(barrier_index + 1 + ("im2col" in op), U32) if "multicast::cluster" in op else op.code.constant(0, U32)
    )
    writing, reading = op.code.site(_LOAD), op.code.site(replace(_LOAD, writes=False, fence=""))
    signalling = op.code.site(replace(mbarrier.ARRIVE, noun="TMA load"))

    def effect(threads: Threads, *values: Numbers) -> None:
        for warp, target, place, mask, *numbers in threads.each(*values):
            transfer, clock, rows = plan(threads, warp, *numbers), threads.ordering.clocks[warp], None
            _count_sectors(threads, reading, transfer)
            for landing, signalled in _deliveries(op, target, place, mask):
                barrier = mbarrier.use(threads, signalling, signalled, [warp])
                barrier.start_copy(warp)
                access = lone_access(reading, threads.cta, clock, barrier.signal.agent, barrier.signal.time)
                access.base = transfer.base
                if rows is None:
                    rows = transfer.filled(checked.read(Space.GLOBAL, access, transfer.addresses, transfer.width))
                access.site = writing
                checked.write(Space.SHARED, access, transfer.shared_addresses(landing), rows)
                barrier.finish_copy(warp, rows.size)
        threads.ordering.tick(threads.rows)

    op.effect(effect, op.address(0), op.address(barrier_index), receivers, *operands)


def copies_of(address: int, mask: int) -> list[int]:
    """Returns the same address in the shared memory of each CTA whose rank is a set bit of `mask`."""
    return [address % (1 << RANK_SHIFT) | rank << RANK_SHIFT for rank in range(16) if mask >> rank & 1]


def _deliveries(op: Instruction, target: int, barrier: int, mask: int) -> list[tuple[int, int]]:
    """Returns where each copy of a load lands, and the mbarrier that counts it.

    That mbarrier is in the same CTA. With `.cta_group::2` it is in the odd or the even CTA of the same pair, as
    `barrier` is.
    """
    within_pair = ("cta_group::2" in op) << RANK_SHIFT
    if "multicast::cluster" in op:
        places = (place & ~within_pair | barrier & within_pair for place in copies_of(barrier, mask))
        return list(zip(copies_of(target, mask), places, strict=True))
    if ((target ^ barrier) & ~within_pair) >> RANK_SHIFT:
        raise KernelFault(
            "barrier-misuse",
            "this TMA load cannot signal its mbarrier",
            cause=f"it fills block {target >> RANK_SHIFT}, and the mbarrier is in block {barrier >> RANK_SHIFT}",
            fix="use an mbarrier of the same block, or with `two_ctas` one of the same pair",
        )
    return [(target, barrier)]


@model("cp.reduce.async.bulk", modifiers=f"{_COPY} noftz add min max inc dec and or xor")
def _store(op: Instruction) -> None:
    if op.spaces != [Space.GLOBAL, Space.SHARED]:
        raise op.unsupported()
    (plan, operands), combine = _plan(op, 0, stores=True), REDUCTIONS.get(op.one_of(REDUCTIONS))
    reading = op.code.site(_STORE)
    writing = op.code.site(replace(_STORED, noun="TMA reduction", scope=Scope.DEVICE) if combine else _STORED)

    def effect(threads: Threads, *values: Numbers) -> None:
        for warp, source, *numbers in threads.each(*values):
            transfer = plan(threads, warp, *numbers)
            _count_sectors(threads, writing, transfer)
            sources = transfer.shared_addresses(source)[slice(None) if transfer.inside is None else transfer.inside]
            rows = checked.read(Space.SHARED, threads.warp_access(reading, warp, READS), sources, CHUNK)
            access = threads.warp_access(writing, warp, WRITES)
            for queue in (READS, WRITES) if counters.ACTIVE.get() else ():
                threads.ordering.backlog(queue).occupy(warp, rows.size // 32)
            access.base, dtype = transfer.base, op.types[-1].item if op.types else transfer.element
            try:
                if combine is None:
                    checked.write(Space.GLOBAL, access, transfer.addresses, rows)
                else:
                    checked.modify(Space.GLOBAL, access, transfer.addresses, combine, rows.view(dtype))
            except KernelFault as fault:
                if transfer.ragged and fault.kind == "out-of-bounds":
                    fault.cause += f"\nTMA stores whole pieces of {CHUNK} bytes, even past the end of a row"
                    fault.fix = "pad the rows, and make the descriptor from the padded array with a smaller `shape`"
                raise

    op.effect(effect, op.address(1), *operands)


@model("cp.async.bulk.commit_group")
def _commit(op: Instruction) -> None:
    cp_async.commit(op, READS, WRITES)


@model("cp.async.bulk.wait_group", modifiers="read")
def _wait(op: Instruction) -> None:
    cp_async.wait(op, op.immediate(0), *([READS] if "read" in op else [READS, WRITES]))


@model("tensormap.replace.tile", modifiers=f"global {SHARED} b1024 {' '.join(FIELDS.names or ())}")
def _replace_field(op: Instruction) -> None:
    (dtype, offset, *_), site, space = FIELDS.fields[op.parts[3]], op.code.site(STORE), op.spaces[0]  # type: ignore[index]
    offset += op.immediate(1) * dtype.base.itemsize if dtype.shape else 0

    def effect(threads: Threads, address: Numbers, value: Numbers) -> None:
        if op.parts[3] in ("global_address", "global_stride") and (threads.take(value) % CHUNK).any():
            raise KernelFault(
                "misaligned",
                f"this descriptor's {'base' if op.parts[3] == 'global_address' else 'stride'} is not aligned",
                cause=f"it is {int(threads.take(value).max()) % CHUNK} bytes past a multiple of {CHUNK}",
                fix=f"TMA needs the base and every stride but the last to be multiples of {CHUNK} bytes",
            )
        rows = threads.take(value).astype(dtype.base)[:, None].view(U8)
        checked.write(space, threads.access(site), checked.addresses_of(threads, address) + offset, rows)

    op.effect(effect, op.address(0), op.read(len(op.operands) - 1, U64))


@model(
    "tensormap.cp_fenceproxy", modifiers=f"global {SHARED} tensormap::generic release cta cluster gpu sys sync aligned"
)
def _publish_map(op: Instruction) -> None:
    reading, writing = op.code.site(LOAD), op.code.site(STORE)

    def effect(threads: Threads, target: Numbers, source: Numbers) -> None:
        for warp, to, at in dict.fromkeys(threads.each(target, source)):
            rows = checked.read(Space.SHARED, threads.warp_access(reading, warp), at + _WHOLE_MAP, CHUNK)
            checked.write(Space.GLOBAL, threads.warp_access(writing, warp), to + _WHOLE_MAP, rows)

    op.effect(effect, op.address(0), op.address(1))
