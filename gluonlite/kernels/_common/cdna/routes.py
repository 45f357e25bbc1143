"""The layouts that take a tile from global memory, through LDS, to an MFMA with no bank conflict.

A tile is [rows, columns] as global memory has it. Lanes that LDS serves together read the same columns of different
rows, so each bit of the row number is given a *slot*: bytes that it XORs into the address, within one pass of
the banks.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from gluonlite import language as gl

VECTOR_BYTES = 16

# gfx942 has no transposing read, so its threads turn blocks of 4 rows round and store 8 bytes at a time. These slots
# suit those stores and the reads together, by (bytes in a read, bytes along K).
_TURNED_SLOTS = {
    (16, 128): (16, 32, 64, 32, 64),
    (16, 64): (64, 16, 32, 64, 32),
    (8, 128): (8, 16, 32, 64, 32),
    (8, 64): (64, 8, 32, 80, 32),
}


class Route(NamedTuple):
    shape: tuple[int, int]
    fetched: Any
    """The layout in which threads address global memory."""
    stored: Any
    operand: Any
    flipped: bool
    """Whether the operand is the tile's transpose."""
    direct: bool
    """Whether the tile goes to LDS without passing through registers."""


def _bits(count: int) -> range:
    return range(count.bit_length() - 1)


def _swizzled(shape: Sequence[int], inner: int, element_bytes: int, slots: Sequence[int]) -> list[list[int]]:
    """The offset bases of a tile whose dimension `inner` is contiguous, and whose other one has these `slots`."""
    bases = [[1 << bit, 0] for bit in _bits(shape[inner])]
    for bit, slot in zip(_bits(shape[1 - inner]), [*slots, *[0] * 16]):
        along, across = slot // element_bytes % shape[inner], slot // element_bytes // shape[inner]
        bases.append([along, 1 << bit | across])
    return [basis[:: 1 - 2 * inner] for basis in bases]


def _dealt(row_bits: Sequence[int], read_bytes: int, row_bytes: int, bank_bytes: int) -> list[int]:
    """Slots that put these bits' rows side by side. A short row's low bits have the last slots by themselves."""
    slots, free = [0] * (max(row_bits) + 1), read_bytes
    for bit in row_bits:
        if row_bytes << bit >= bank_bytes and free < min(row_bytes, bank_bytes):
            slots[bit], free = free, 2 * free
    return slots


def _spread(shape: Sequence[int], first: list[Any], rest: list[Any], warps: int) -> Any:
    """A register layout with `first` in each thread, and then `rest` over lanes, warps and more registers."""
    end = 6 + len(_bits(warps))
    return gl.DistributedLinearLayout(first + rest[end:], rest[:6], rest[6:end], [], shape)


@functools.cache
def route(shape: tuple[int, int], element_bytes: int, operand: Any, along_k: bool, warps: int) -> Route:
    """For a tile whose rows run `along_k` or across it. `operand` is a `DotOperandLayout`."""
    newer, row_bytes = operand.parent.version == 4, shape[1] * element_bytes
    flipped, vector = along_k == bool(operand.operand_index), VECTOR_BYTES // element_bytes
    if along_k or newer:
        if along_k:
            slots = _dealt(range(4), VECTOR_BYTES, row_bytes, 256 if newer else 128)
        else:  # a transposing read takes 4 rows, and the next lanes take those `k_width` further on
            read_bytes = operand.parent.instr_shape[0] * element_bytes
            slots = _dealt([0, 1, len(_bits(operand.k_width))], read_bytes, row_bytes, 256)
        bases = _swizzled(shape, 1, element_bytes, slots)
        fetched = _spread(shape, bases[: len(_bits(vector))], bases[len(_bits(vector)) :], warps)
    else:
        slots = list(_TURNED_SLOTS[operand.k_width * element_bytes, shape[0] * element_bytes])
        bases = _swizzled(shape, 0, element_bytes, slots)
        down, along = [[1 << bit, 0] for bit in _bits(shape[0])], [[0, 1 << bit] for bit in _bits(shape[1])]
        own = len(_bits(min(vector, shape[0] * shape[1] // (4 * 64 * warps))))
        rest = along[own : own + 2] + down[2:4] + along[own + 2 :] + down[4:]
        fetched = _spread(shape, along[:own] + down[:2], rest, warps)
    return Route(shape, fetched, gl.SharedLinearLayout(bases), operand, flipped, direct=newer)
