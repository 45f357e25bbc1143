"""Scratch in which threads leave a tensor for one another.

If the readers are in other CTAs, each CTA's scratch holds what that CTA will read, and the writers send it there. So
one cluster barrier is enough, and no CTA's memory is read by another that might outlive it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from gluonlite.ir import Op
from gluonlite.layouts import LinearLayout, gf2
from gluonlite.layouts.algebra.spread import Spread, replica_ctas, within_cta
from gluonlite.layouts.plans.holding import Holding
from gluonlite.layouts.plans.swizzle import Side, derive
from gluonlite.lowering.cluster_tile import ClusterTile
from gluonlite.lowering.context import Context, Registers
from gluonlite.lowering.llvm_builder import Predicate
from gluonlite.lowering.llvm_types import stored_bits
from gluonlite.lowering.passes.allocation import Scratch
from gluonlite.lowering.shared_tile import RANK_SHIFT, SharedTile, writer

Columns = tuple[int, ...]


def _slots(linear: LinearLayout) -> Columns:
    """Returns a basis of the elements that one CTA holds."""
    return gf2.basis(within_cta(linear))


def _size_bytes(linear: LinearLayout, element_bytes: int) -> int:
    """A tensor takes at least 16 bytes, which keeps the next one aligned."""
    return max(element_bytes << len(_slots(linear)), 16)


@functools.lru_cache(maxsize=1024)
def crosses_ctas(linear: LinearLayout, reader: LinearLayout) -> bool:
    """Says whether some CTA holds an element in the layout `reader` that it does not hold in `linear`."""
    shifts = (own ^ other for own, other in zip(linear.columns("block"), reader.columns("block")))
    return bool(linear.columns("block")) and not gf2.contains(within_cta(linear), *within_cta(reader), *shifts)


def staging_for(linear: LinearLayout, *element_bytes: int, reader: LinearLayout | None = None) -> Scratch:
    """Returns what `stage` needs for tensors with elements of these sizes."""
    if reader is not None and crosses_ctas(linear, reader):
        return replace(staging_for(reader, *element_bytes), cluster=True)
    return Scratch(sum(_size_bytes(linear, size) for size in element_bytes))


@functools.lru_cache(maxsize=1024)
def _swizzled(columns: Columns, sides: tuple[LinearLayout, LinearLayout], element_bytes: int, banks: str) -> Columns:
    """Returns `columns`, rearranged for wide accesses and no bank conflicts between a writer and a reader."""

    def holding(linear: LinearLayout) -> Holding:
        packed = {name: [gf2.apply(columns, column) for column in linear.columns(name)] for name in linear.inputs}
        return Holding.of(LinearLayout.from_columns(shape, **packed), shape)

    shape = (gf2.reach(columns) + 1,)
    staging = derive(Side(holding(sides[0]), True, False), Side(holding(sides[1]), False, False), element_bytes, banks)
    return tuple(map(staging.writer.offset, columns))


def _columns_within_cta(cx: Context, linear: LinearLayout, reader: LinearLayout | None, element_bytes: int) -> Columns:
    # In a reduced basis, each vector's top bit is in no other, so those bits alone tell the elements apart.
    tops = [1 << vector.bit_length() - 1 for vector in _slots(linear)]
    columns = tuple(1 << tops.index(unit) if unit in tops else 0 for unit in gf2.units(linear.bits))
    return _swizzled(columns, (linear, reader), element_bytes, cx.target.banks) if reader else columns


@functools.lru_cache(maxsize=1024)
def _columns_across_ctas(linear: LinearLayout, reader: LinearLayout, element_bytes: int) -> Columns:
    """First comes a vector that both sides have in one thread, then the writer's lanes, so that a warp sends a run."""
    held = within_cta(reader)
    vector = gf2.intersection(linear.columns("register"), reader.columns("register"))
    vector = vector[: (16 // element_bytes).bit_length() - 1]
    lanes = [column for column in linear.columns("lane") if gf2.contains(held, column)]
    order = gf2.extension((), [*vector, *lanes, *reader.columns("lane"), *held])
    units = gf2.units(reader.bits)
    return tuple(bits % (1 << len(order)) for bits in gf2.preimages([*order, *reader.columns("block"), *units], units))


def _sending(tile: SharedTile, reader: LinearLayout, replicas: int) -> ClusterTile:
    spread = Spread.of(reader)
    columns = tuple(column | rank << RANK_SHIFT for column, rank in zip(tile.columns, spread.ranks))
    return ClusterTile.over(replace(tile, columns=columns), spread, replicas)


def stage(
    cx: Context,
    op: Op,
    linear: LinearLayout,
    tensors: Sequence[Registers],
    holder: Predicate = None,
    reader: LinearLayout | None = None,
) -> list[SharedTile]:
    """Writes tensors of the layout `linear` to the op's scratch and waits. Any thread may then read the tiles.

    Only the elements of one CTA take room. With a `holder`, only those threads have the right values. The tiles are
    arranged to suit the layout `reader`, or else in the order of the elements.
    """
    across = cx.memory.scratch[op].cluster
    kept = (reader or linear) if across else linear
    tiles, address = [], cx.address_of(op)
    for registers in tensors:
        size = stored_bits(registers[0].type) // 8
        columns = _columns_across_ctas(linear, kept, size) if across else _columns_within_cta(cx, linear, reader, size)
        tile = SharedTile(cx, address, size, columns, tuple(size * unit for unit in gf2.units(len(_slots(kept)))))
        written = _sending(tile, kept, 0 if holder else replica_ctas(linear)) if across else tile
        written.write(written.plan(linear, sorted(registers), matrix=False), registers, holder or writer(cx, linear))
        tiles.append(tile)
        address = cx.code.plus(address, _size_bytes(kept, size))
    cx.barrier(cluster=across)
    return tiles
