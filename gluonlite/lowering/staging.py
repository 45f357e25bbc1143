"""Scratch in which the threads of a block leave a tensor for one another."""

from __future__ import annotations

from collections.abc import Sequence

from gluonlite.ir import Op
from gluonlite.layouts import LinearLayout, gf2
from gluonlite.lowering.code import Predicate
from gluonlite.lowering.emitter import Emitter, Registers
from gluonlite.lowering.llvm_types import stored_bits
from gluonlite.lowering.passes.allocation import Scratch
from gluonlite.lowering.shared_tile import SharedTile, writer


def _slots(linear: LinearLayout) -> tuple[int, ...]:
    return gf2.basis(linear.columns("register", "lane", "warp"))


def _size_bytes(linear: LinearLayout, element_bytes: int) -> int:
    """At least 16, which keeps the next tensor aligned."""
    return max(element_bytes << len(_slots(linear)), 16)


def staging_for(linear: LinearLayout, *element_bytes: int) -> Scratch:
    """What `stage` needs for tensors with elements of these sizes."""
    return Scratch(sum(_size_bytes(linear, size) for size in element_bytes))


def stage(
    cx: Emitter, op: Op, linear: LinearLayout, tensors: Sequence[Registers], holder: Predicate = None
) -> list[SharedTile]:
    """Writes tensors of one layout to the op's scratch and waits. Any thread may then read the tiles.

    Only the elements that this block holds take room. With a `holder`, only those threads have the right values.
    """
    # In a reduced basis, each vector's top bit is in no other, so those bits alone tell the elements apart.
    tops = [1 << vector.bit_length() - 1 for vector in _slots(linear)]
    columns = tuple(1 << tops.index(unit) if unit in tops else 0 for unit in gf2.units(linear.bits))
    tiles, address = [], cx.address_of(op)
    for registers in tensors:
        size = stored_bits(registers[0].type) // 8
        tile = SharedTile(cx, address, size, columns, tuple(size * unit for unit in gf2.units(len(tops))))
        tile.write(tile.plan(linear, sorted(registers), matrix=False), registers, holder or writer(cx, linear))
        tiles.append(tile)
        address = cx.code.plus(address, _size_bytes(linear, size))
    cx.barrier()
    return tiles
