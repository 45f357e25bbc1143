"""How TMA and wgmma address shared memory, and whether a tile is laid out that way."""

from __future__ import annotations

from collections.abc import Callable, Sequence

SWIZZLES = (128, 64, 32, 0)
"""These are the modes, by the width of a row in bytes."""


def swizzle(address: int, width: int) -> int:
    """The hardware XORs the number of a 128-byte line into the number of the 16-byte chunk. It is its own inverse."""
    return address ^ (address >> 3 & max(width - 16, 0))


def lies_as(
    byte_at: Callable[[Sequence[int]], int],
    origin: Sequence[int],
    extents: Sequence[int],
    formula: Callable[[Sequence[int]], int],
    width: int,
) -> bool:
    """Says whether a box of a tile is where the hardware looks for it: `formula` bytes past its origin, then swizzled.

    `byte_at` says where the tile really has a coordinate. The origin itself must be a place the swizzle leaves alone.
    Both sides are linear in the bits of a coordinate, so the axes and the far corner are enough to compare.
    """
    start = byte_at(origin)
    probes = [[0] * len(extents), [extent - 1 for extent in extents]]
    for dim, extent in enumerate(extents):
        steps = range(8, extent, 8) if origin[dim] % (1 << (extent - 1).bit_length()) else ()
        for index in (*(1 << bit for bit in range((extent - 1).bit_length())), *steps):
            probes.append([index if other == dim else 0 for other in range(len(extents))])
    return all(
        byte_at([first + index for first, index in zip(origin, probe)]) == swizzle(start + formula(probe), width)
        for probe in probes
    )
