"""Raw buffer accesses. A descriptor is held as two registers: its base, and its size in bytes."""

from __future__ import annotations

from collections.abc import Sequence

from gluonlite.amd.model.calls import Call, model
from gluonlite.simulator.memory import checked
from gluonlite.simulator.memory.access import LOAD, STORE, AccessKind, Scope
from gluonlite.simulator.memory.checked import Order, Space
from gluonlite.simulator.translate import operations
from gluonlite.simulator.translate.steps import Register, StepCode
from gluonlite.simulator.values import BOOL, U64

_OPERATIONS = {"smax": "max", "smin": "min", "swap": "xchg"}


@model(r"make\.buffer\.rsrc\.p8\.p1")
def _describe(call: Call) -> list[Register]:
    if call.immediate(1):
        raise call.code.unsupported("a buffer with a stride")
    return [call.operands[0], call.operands[2]]


def locate(code: StepCode, where: Sequence[Register], width: int) -> tuple[Register, Register]:
    """The address, and whether it is in range, from a descriptor, a lane's offset and the scalar offset."""
    base, size, offset, scalar = where
    address = code.apply(lambda base, offset, scalar: base + offset + scalar, U64, base, offset, scalar)
    code.steer(address)
    return address, code.apply(lambda size, offset: offset.astype(U64) + width <= size, BOOL, size, offset)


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
