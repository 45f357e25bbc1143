"""A queue from which persistent CTAs claim tiles, for work whose tiles differ in cost.

The tiles form a table with a *line* for each head of each batch item, and a column for each slot. They are handed out a
*section* of lines at a time, and within that column by column, starting with the costliest. So the CTAs that run
together read few heads, which L2 can hold, and the last tiles of all are cheap ones, so that the CTAs end together.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import gluonlite as gluon
from gluonlite import ArrayView, cdiv
from gluonlite import language as gl
from gluonlite.kernels._attention.hopper.assembler import unhoisted, uniform
from gluonlite.kernels._attention.parts.segments import Segment, find_slot
from gluonlite.kernels._common.hopper.ring import Ring
from gluonlite.language.nvidia.hopper import mbarrier

_DEPTH = 2
_RECORD = 8
"""A record is a batch item, a head, the place of a tile in its segment, and the five numbers of a packed segment."""


@gluon.aggregate
class StoreRing(Ring):
    """A ring whose producer fills each stage with ordinary stores, rather than by TMA."""

    @gluon.jit
    def create(stages: gl.constexpr, consumers: gl.constexpr) -> Any:
        ring = Ring.create(stages, consumers)
        return StoreRing(ring.full, ring.empty)

    @gluon.jit
    def reserve(self, iteration: Any) -> Any:
        """Waits for the stage to be free, and returns it."""
        mbarrier.wait(self.empty.index(self.stage(iteration)), self.lap(iteration) ^ 1)
        return self.stage(iteration)

    @gluon.jit
    def publish(self, iteration: Any) -> None:
        """Tells the consumers that the stage is full."""
        mbarrier.arrive(self.full.index(self.stage(iteration)))


class Roster(NamedTuple):
    """The kernel argument for the queue. `counter` points to an int32 that starts at zero."""

    counter: Any
    heads: int
    lines: int
    slots: int
    section: int

    @staticmethod
    def of(counter: ArrayView, batch: int, heads: int, slots: int, lines_wanted: int) -> Roster:
        """Cuts the lines into equal sections of at most `lines_wanted`."""
        lines = batch * heads
        return Roster(counter, heads, lines, slots, cdiv(lines, cdiv(lines, lines_wanted)))


@gluon.jit
def _fields() -> Any:
    """Numbers the integers of a record. Every thread holds them all."""
    return gl.arange(0, _RECORD, gl.BlockedLayout([_RECORD], [32], [gl.num_warps()], [0]))


@gluon.aggregate
class TileQueue:
    """One warp claims each tile and passes it to the CTA's partitions, itself included, through a ring of records."""

    records: gl.shared_memory_descriptor
    ring: StoreRing
    roster: gl.tuple
    sequences: gl.tuple

    @gluon.jit
    def create(roster: Any, sequences: Any, READERS: gl.constexpr) -> Any:
        records = gl.allocate_shared_memory(gl.int32, [_DEPTH, _RECORD], gl.SwizzledSharedLayout(1, 1, 1, [0]))
        return TileQueue(records, StoreRing.create(_DEPTH, READERS), roster, sequences)

    @gluon.jit
    def claim(self, tile: Any, HEIGHT: gl.constexpr, OF_KEYS: gl.constexpr) -> None:
        """Claims the CTA's next tile, skipping empty slots. A record of -1 says that there is none."""
        roster, record, searching = self.roster, _fields(), True
        while searching:
            ticket = gl.atomic_add(roster.counter, 1, sem="relaxed").to(gl.uint32)
            section, slots, heads = [
                unhoisted(count, tile).to(gl.uint32) for count in (roster.section, roster.slots, roster.heads)
            ]
            first_line = ticket // section // slots * section
            line, slot = first_line + ticket % section, (ticket // section % slots).to(gl.int32)
            number, index = find_slot(self.sequences, slot, HEIGHT, OF_KEYS)
            segment = Segment.of(self.sequences, 0, number, OF_KEYS)
            band = segment.band
            fields = (
                line // heads,
                line % heads,
                index,
                number,
                segment.first_query,
                band.rows,
                segment.first_key,
                band.columns,
            )
            for field in gl.static_range(_RECORD):
                record = gl.where(_fields() == field, fields[field].to(gl.int32), record)
            is_empty = (line.to(gl.int32) >= roster.lines) | (
                index * HEIGHT >= (band.columns if OF_KEYS else band.rows)
            )
            record = gl.where(is_empty, -1, record)
            searching = is_empty & (first_line.to(gl.int32) < roster.lines)
        self.records.index(self.ring.reserve(tile)).store(record)
        self.ring.publish(tile)

    @gluon.jit
    def _read(self, tile: Any, COUNT: gl.constexpr) -> Any:
        record = self.records.index(self.ring.stage(tile)).load(_fields().type.layout)
        return [uniform(gl.sum(gl.where(_fields() == field, record, 0), 0)) for field in range(COUNT)]

    @gluon.jit
    def has(self, tile: Any) -> Any:
        """Waits for the claim of the CTA's tile number `tile`, and says whether there was one to claim."""
        self.ring.wait(tile)
        return self._read(tile, 1)[0] >= 0

    @gluon.jit
    def take(self, tile: Any) -> Any:
        """Gives the tile's `Segment`, its head, and its place among that segment's tiles."""
        if self.sequences.packed is None:
            batch, head, index = self._read(tile, 3)
            segment = Segment.of(self.sequences, batch)
        else:
            fields = self._read(tile, _RECORD)
            segment, head, index = Segment.at(self.sequences, 0, *fields[3:]), fields[1], fields[2]
        self.ring.release(tile)
        return segment, head, index
