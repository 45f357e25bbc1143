"""Plans the `tcgen05.ld` and `tcgen05.st` that move a tensor between registers and tensor memory.

A warp reaches only its own quarter of the rows, and an instruction spreads its lanes over that in one of five *shapes*
(PTX ISA, "Data Movement Shape"). So a register layout can be moved if its lane bases lie as one of the shapes has them,
its first two warp bases choose the quarter, and no other basis leaves the quarter.

Here each lane has one row of a tile 48 wide. The shape `32x32b` then moves the cells in runs of 32 and 16.

>>> from gluonlite.layouts import BlockedLayout
>>> from gluonlite.layouts.named.tensor_memory import TensorMemoryLayout, cells_of
>>> cells = cells_of(TensorMemoryLayout([128, 48], 1), [128, 48], 4)
>>> access = plan_cell_access(cells, BlockedLayout([1, 1], [32, 1], [4, 1], [0, 1]), (128, 48))
>>> access.shape, [(message.address, message.repeats) for message in access.messages]
('32x32b', [(0, 32), (32, 16)])
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

from gluonlite.layouts.algebra import gf2
from gluonlite.layouts.algebra.cells import CELL_BYTES, ROW, Cells
from gluonlite.layouts.arguments import Shape
from gluonlite.layouts.named.base import Layout, distributed_bases
from gluonlite.layouts.plans.registers import registers

MOST_WORDS = 128
"""One instruction moves at most this many registers."""
_QUARTERS = (32 | 64) * ROW


class AccessShape(NamedTuple):
    """A shape gives the row and the word that each bit of the lane and of the register moves to, in one repeat."""

    lanes: tuple[tuple[int, int], ...]
    registers: tuple[tuple[int, int], ...]
    width: int
    """Each repeat lies this many words after the one before."""


SHAPES = {
    "32x32b": AccessShape(((1, 0), (2, 0), (4, 0), (8, 0), (16, 0)), (), 1),
    "16x64b": AccessShape(((8, 0), (0, 1), (1, 0), (2, 0), (4, 0)), (), 2),
    "16x128b": AccessShape(((0, 1), (0, 2), (1, 0), (2, 0), (4, 0)), ((8, 0),), 4),
    "16x256b": AccessShape(((0, 2), (0, 4), (1, 0), (2, 0), (4, 0)), ((0, 1), (8, 0)), 8),
    # The instruction itself says how many columns the last bit of the lane moves by.
    "16x32bx2": AccessShape(((1, 0), (2, 0), (4, 0), (8, 0)), (), 1),
}


class Message(NamedTuple):
    """A message is one instruction."""

    address: int
    repeats: int
    words: tuple[tuple[int | None, ...], ...]
    """Each register has the keys of its elements, lowest bits first. None stands for a gap."""


class CellAccess(NamedTuple):
    shape: str
    joins_halves: bool
    """This says whether a register has the lower 16 bits of two neighbouring cells."""
    split_columns: int | None
    """In the shape `16x32bx2`, lanes 16 to 31 are this many columns further on."""
    warp_addresses: tuple[int, ...]
    """Each bit of the warp's number XORs its entry into every address."""
    messages: tuple[Message, ...]


def word_bytes(cells: Cells) -> int:
    """Returns how many bytes along a row one register can gather. It is two cells if each has one 16-bit element."""
    is_spread = cells.element_bytes == 2 and cells.steps[1][:1] == (CELL_BYTES,) and 2 not in cells.steps[0]
    return CELL_BYTES << is_spread


def words_in_a_run(cells: Cells) -> int:
    """Returns how many neighbouring cells hold neighbouring 32-bit elements of one row of the tile."""
    count = 1
    while cells.position((0, count)) == count * CELL_BYTES:
        count *= 2
    return count


@functools.lru_cache(maxsize=1024)
def plan_cell_access(
    cells: Cells, layout: Layout, shape: Shape, writes: bool = False, most_words: int = MOST_WORDS
) -> CellAccess | None:
    """Returns the instructions for the corner of a tile that has this shape, or None if none reach this layout."""
    linear = distributed_bases(layout, shape)
    inside, lanes, warps = ([*map(cells.position, linear.bases[name])] for name in ("register", "lane", "warp"))
    if len(warps) < 2 or not cells.splits_as(linear.bases["block"]):
        return None
    if writes and cells.copies and not gf2.contains([*inside, *lanes, *warps[2:]], *warps[:2]):
        return None
    warps[:2] = (step | rows * ROW * bool(rows & cells.copies) for step, rows in zip(warps, (32, 64)))
    quarters = [step & _QUARTERS for step in (*warps, *inside, *lanes)]
    if quarters[:2] != [32 * ROW, 64 * ROW] or any(quarters[2:]):
        return None
    keys = {cells.position(linear.unflatten(key)): key for key in registers(layout, shape)}
    for unit in sorted({word_bytes(cells), CELL_BYTES}, reverse=True):
        slots = (0, CELL_BYTES) if unit > CELL_BYTES else range(0, CELL_BYTES, cells.element_bytes)
        words = {at: tuple(keys.get(at + slot) for slot in slots) for at in {at - at % unit for at in keys}}
        has_gaps = any(None in word for word in words.values())
        if any(step % unit for step in (*lanes, *warps)) or (unit > CELL_BYTES and has_gaps):
            continue
        for name, pattern in SHAPES.items():
            if messages := _messages(pattern, unit, words, lanes, warps, most_words):
                split = lanes[4] // CELL_BYTES if len(pattern.lanes) == 4 else None
                return CellAccess(name, unit > CELL_BYTES, split, tuple(step // CELL_BYTES for step in warps), messages)
    return None


def _messages(
    pattern: AccessShape,
    unit: int,
    words: Mapping[int, tuple[int | None, ...]],
    lanes: list[int],
    warps: list[int],
    most_words: int,
) -> tuple[Message, ...]:
    """Covers the words, which are given by position, with the longest instructions. Returns none if that fails."""
    own_lanes, own_registers = ([row * ROW + word * unit for row, word in group] for group in pattern[:2])
    if lanes[: len(own_lanes)] != own_lanes or any(step >= ROW for step in lanes[len(own_lanes) :]):
        return ()
    # The hardware adds where a layout XORs, and the two agree only on separate bits.
    if gf2.reach([*words, *warps]) & gf2.reach(lanes) or gf2.reach(warps) & 15 * ROW:
        return ()
    left, messages, by_warp = set(words), [], gf2.reach(warps)
    while left:
        first, repeats = min(left), 0
        places = [first + step for step in gf2.combinations(own_registers)]
        more = places
        while all(place in left and not (place ^ first) & by_warp for place in more):
            places, repeats = places + more if repeats else more, 2 * repeats or 1
            if 2 * len(places) > most_words:
                break
            more = [place + repeats * pattern.width * unit for place in places]
        if not repeats:
            return ()
        left.difference_update(places)
        messages.append(Message(first // CELL_BYTES, repeats, tuple(words[place] for place in places)))
    return tuple(messages)
