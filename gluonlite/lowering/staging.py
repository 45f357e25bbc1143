"""Scratch in which the threads of a block leave a tensor for one another."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from gluonlite.ir import Op
from gluonlite.layouts import LinearLayout, gf2
from gluonlite.layouts.plans.holding import Holding
from gluonlite.layouts.plans.swizzle import Side, derive
from gluonlite.lowering.context import Context, Registers
from gluonlite.lowering.llvm_builder import Predicate
from gluonlite.lowering.llvm_types import stored_bits
from gluonlite.lowering.passes.allocation import Scratch
from gluonlite.lowering.shared_tile import SharedTile, writer

Columns = tuple[int, ...]


def _slots(linear: LinearLayout) -> tuple[int, ...]:
    return gf2.basis(linear.columns("register", "lane", "warp"))


def _size_bytes(linear: LinearLayout, element_bytes: int) -> int:
    """At least 16, which keeps the next tensor aligned."""
    return max(element_bytes << len(_slots(linear)), 16)


def staging_for(linear: LinearLayout, *element_bytes: int) -> Scratch:
    """What `stage` needs for tensors with elements of these sizes."""
    return Scratch(sum(_size_bytes(linear, size) for size in element_bytes))


@functools.lru_cache(maxsize=1024)
def _swizzled(columns: Columns, sides: tuple[LinearLayout, LinearLayout], element_bytes: int, banks: str) -> Columns:
    """`columns`, rearranged for wide accesses and no bank conflicts between a writer and a reader."""

    def holding(linear: LinearLayout) -> Holding:
        packed = {name: [gf2.apply(columns, column) for column in linear.columns(name)] for name in linear.inputs}
        return Holding.of(LinearLayout.from_columns(shape, **packed), shape)

    shape = (gf2.reach(columns) + 1,)
    staging = derive(Side(holding(sides[0]), True, False), Side(holding(sides[1]), False, False), element_bytes, banks)
    return tuple(map(staging.writer.offset, columns))


def stage(
    cx: Context,
    op: Op,
    linear: LinearLayout,
    tensors: Sequence[Registers],
    holder: Predicate = None,
    reader: LinearLayout | None = None,
) -> list[SharedTile]:
    """Writes tensors of one layout to the op's scratch and waits. Any thread may then read the tiles.

    Only the elements that this block holds take room. With a `holder`, only those threads have the right values.
    The tiles are arranged to suit the layout `reader`, or else in the order of the elements.
    """
    # In a reduced basis, each vector's top bit is in no other, so those bits alone tell the elements apart.
    tops = [1 << vector.bit_length() - 1 for vector in _slots(linear)]
    columns = tuple(1 << tops.index(unit) if unit in tops else 0 for unit in gf2.units(linear.bits))
    tiles, address = [], cx.address_of(op)
    for registers in tensors:
        size = stored_bits(registers[0].type) // 8
        arranged = _swizzled(columns, (linear, reader), size, cx.target.banks) if reader else columns
        tile = SharedTile(cx, address, size, arranged, tuple(size * unit for unit in gf2.units(len(tops))))
        tile.write(tile.plan(linear, sorted(registers), matrix=False), registers, holder or writer(cx, linear))
        tiles.append(tile)
        address = cx.code.plus(address, _size_bytes(linear, size))
    cx.barrier()
    return tiles
