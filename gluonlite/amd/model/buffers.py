"""Models raw buffer accesses. A descriptor is held as two registers: its base, and its size in bytes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial

from gluonlite.amd.model.calls import Call, model
from gluonlite.core.errors import KernelFault
from gluonlite.core.program import Note
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.memory import checked
from gluonlite.simulator.memory.access import LOAD, STORE, AccessKind, Scope
from gluonlite.simulator.memory.checked import Order, Space
from gluonlite.simulator.translate import operations
from gluonlite.simulator.translate.arithmetic import signed
from gluonlite.simulator.translate.steps import Register, Role, StepCode
from gluonlite.simulator.values import BOOL, S64, U64, Numbers, select

_OPERATIONS = {"smax": "max", "smin": "min", "swap": "xchg"}
_MASKED_OFF = 1 << 31


@model(r"make\.buffer\.rsrc\.p8\.p1")
def _describe(call: Call) -> list[Register]:
    if call.immediate(1):
        raise call.code.unsupported("a buffer with a stride")
    return [call.operands[0], call.operands[2]]


def locate(code: StepCode, where: Sequence[Register], width: int) -> tuple[Register, Register]:
    """Returns the address, and which lanes take part, from a descriptor, a lane's offset and the scalar offset.

    The hardware silently drops an access whose offset is out of range. The compiler masks lanes off in that way, by
    selecting a constant offset for them. For any other lane it is a mistake, and is reported.
    """
    base, size, offset, scalar = where
    mask, own = _unmasked(code, offset)
    exact = _in_full(code, own)
    outside = code.apply(lambda size, exact: (exact < 0) | (exact + width > size.astype(S64)), BOOL, size, exact)
    mistaken = code.apply(operator.and_, BOOL, mask, outside)
    code.effect(partial(_report_range, code.note), [exact, size], guard=mistaken, role=Role.OBSERVES)
    address = code.apply(lambda base, offset, scalar: base + offset + scalar, U64, base, offset, scalar)
    return code.address(address), mask


def _unmasked(code: StepCode, offset: Register) -> tuple[Register, Register]:
    """Returns the mask that was folded into `offset`, and the offset of the lanes for which it holds."""
    match code.operands_of(offset, select):
        case mask, own, other if code.value_of(other) == _MASKED_OFF:
            return mask, own
    if offset.slot in code.flow.across_lanes:  # Lanes have traded their offsets, so only the value shows the mask.
        return code.apply(lambda offset: offset != _MASKED_OFF, BOOL, offset), offset
    return code.constant(True, BOOL), offset


def _in_full(code: StepCode, offset: Register) -> Register:
    """Returns the offset in 64 bits, since multiplying an index by its element's size may have wrapped it round."""
    match code.operands_of(offset, operator.mul):
        case index, element_bytes if code.value_of(element_bytes) in (2, 4, 8):
            return code.apply(lambda index, size: signed(index).astype(S64) * size, S64, index, element_bytes)
    return code.apply(lambda offset: signed(offset).astype(S64), S64, offset)


def _report_range(note: Note, threads: Threads, offset: Numbers, size: Numbers) -> None:
    raise KernelFault(
        "out-of-bounds",
        "this buffer access is outside the range of its buffer",
        cause=f"in {threads.describe_first(note)} its offset is {int(threads.take(offset)[0]):,} bytes, "
        f"and a buffer reaches from its base to byte {int(threads.take(size)[0]):,}\n"
        "the card would drop a store, and would load zeros or other elements",
        fix="mask the elements that lie outside; to reach below the base or past 2 GiB, move the base pointer",
    )


@model(r"raw\.ptr\.buffer\.load\.(?:v\d)?i\d+")
def _load(call: Call) -> list[Register]:
    dtype, count = call.results[0], len(call.results)
    address, in_range = locate(call.code, call.operands[:4], dtype.itemsize * count)
    site = call.code.site(LOAD)
    return call.code.loaded(site, call.effect(checked.load(Space.GLOBAL, site, dtype, count), [address], in_range))


@model(r"raw\.ptr\.buffer\.(?:store|atomic\.(\w+))\.\w+")
def _write(call: Call, atomic: str | None) -> list[Register]:
    code, values = call.code, call.operands[:-5]
    address, in_range = locate(code, call.operands[-5:-1], values[0].dtype.itemsize * len(values))
    if atomic is None:
        return call.effect(checked.store(Space.GLOBAL, code.site(STORE)), [address, *values], in_range)
    site, change = (
        code.site(AccessKind("atomic", True, Scope.DEVICE)),
        operations.ATOMICS[_OPERATIONS.get(atomic, atomic)],
    )
    effect = checked.atomic(Space.GLOBAL, site, Order(), change, len(values), returns=True)
    return call.effect(effect, [address, *values], in_range)
