"""Says where each element of a shared tile lies."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gluonlite.layouts.algebra import gf2
from gluonlite.layouts.algebra.linear import LinearLayout, check_extents
from gluonlite.layouts.arguments import Shape, log2


@dataclass(frozen=True)
class Placement:
    """Takes an element's number to its byte in two steps: XOR `columns` into an offset, then add up `weights`.

    The first step is the linear layout, swizzle included. The second is affine: it makes room for padding, and packs
    an extent that is not a power of two.
    """

    columns: tuple[int, ...]
    """Each bit of the element's number XORs its entry into the offset. A bit that only chooses the CTA has 0."""
    weights: tuple[int, ...]
    """Each bit of the offset adds this many bytes."""
    size_bytes: int
    """One CTA's share takes this much, with no padding after the last element."""
    alignment: int
    """The tile must start at a multiple of this many bytes."""
    block_columns: tuple[int, ...]
    """Each bit of the CTA's rank XORs its entry into the numbers of the elements that the CTA has."""
    vector_bytes: int
    """This is the widest aligned access, up to 16 bytes, that neither padding nor packing breaks."""

    def offset(self, number: int) -> int:
        """Returns the offset of an element within its CTA's share."""
        return gf2.apply(self.columns, number)

    def byte_of(self, offset: int) -> int:
        """Returns the bytes from the start of the tile to an offset."""
        return sum(weight for bit, weight in enumerate(self.weights) if offset >> bit & 1)


def place(
    linear: LinearLayout, shape: Shape, element_bytes: int, padding: Mapping[int, int], alignment: int
) -> Placement:
    """Places a tile with these bases. `padding` gives the elements that are skipped after each interval."""
    check_extents(linear, shape, ["block"])
    size = linear.size("offset")
    columns = tuple(bits % size for bits in gf2.preimages(linear.columns(), gf2.units(linear.bits)))
    runs = _short_runs(linear, shape, columns)
    weights: list[int] = []
    stride = size_bytes = element_bytes
    while (bit := len(weights)) < log2(size):
        # Padding inside a run would make its steps unequal, so a padded tile is not packed.
        count = 2 if padding else runs.get(bit, 2)
        stride += padding.get(1 << bit, 0) * element_bytes
        weights += [stride << step for step in range(log2(count))]
        size_bytes += stride * (count - 1)
        stride *= count
    alignment = max(alignment, element_bytes)
    broken = [weight for bit, weight in enumerate(weights) if weight != element_bytes << bit]
    dense = element_bytes << len(weights) - len(broken) if broken else 16
    vector_bytes = max(element_bytes, math.gcd(16, alignment, dense, *broken))
    return Placement(columns, tuple(weights), size_bytes, alignment, linear.columns("block"), vector_bytes)


def _short_runs(linear: LinearLayout, shape: Shape, columns: Sequence[int]) -> dict[int, int]:
    """Returns the runs of offset bits that need not count to a power of two: {lowest bit: how many values it takes}.

    Such a run spells the top bits of one dimension and takes no part in a swizzle.
    """
    elements, runs = linear.columns("offset"), {}
    for dim, extent in enumerate(shape):
        low, start, count = sum(map(log2, shape[dim + 1 :])), None, 0
        for bit in reversed(range(log2(extent))):
            element, offset = 1 << low + bit, columns[low + bit]
            alone = [other for other in elements if other & element] == [element]
            if not alone or (start is not None and offset != 1 << start >> 1):
                break
            start, count = log2(offset), -(-extent >> bit)
        if start is not None:
            runs[start] = count
    return runs
