"""Answers questions about one register layout: who holds an element, and how well it suits global memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gluonlite.core.errors import LayoutError
from gluonlite.layouts import arguments
from gluonlite.layouts.algebra import gf2
from gluonlite.layouts.algebra.linear import THREAD_INPUTS
from gluonlite.layouts.arguments import log2
from gluonlite.layouts.named.base import Layout, distributed_bases
from gluonlite.layouts.named.inference import in_whole_bytes
from gluonlite.layouts.plans.access import VECTOR_BYTES
from gluonlite.layouts.plans.holding import Holding

SECTOR_BYTES = 32
MAX_HOLDERS = 1 << 16


class Holder(NamedTuple):
    """Names a place where an element is held."""

    block: int
    warp: int
    lane: int
    register: int


def replication(layout: Layout, shape: Sequence[int]) -> int:
    """Returns how many threads hold each element. Above 1, a load fetches everything that many times.

    >>> from gluonlite.layouts import BlockedLayout
    >>> replication(BlockedLayout([4], [32], [4], [0]), [128])
    4
    """
    linear = distributed_bases(layout, shape)
    return 1 << gf2.rank(linear.columns("register")) + len(linear.columns(*THREAD_INPUTS)) - linear.bits


def holders(layout: Layout, shape: Sequence[int], element: Sequence[int]) -> list[Holder]:
    """Lists every thread that holds the element at this coordinate, in order, with its first such register.

    >>> from gluonlite.layouts import BlockedLayout
    >>> holders(BlockedLayout([2], [32], [2], [0]), [64], [7])
    [Holder(block=0, warp=0, lane=3, register=1), Holder(block=0, warp=1, lane=3, register=1)]
    """
    linear, shape = distributed_bases(layout, shape), arguments.extents(shape)
    coordinate = arguments.coordinate(element, shape)
    if (count := replication(layout, shape)) > MAX_HOLDERS:
        raise LayoutError(f"{count} threads hold the element, too many to list", fix="ask `replication` instead")
    (first,) = gf2.preimages(linear.columns(), [linear.flatten(coordinate)])
    others = gf2.span(bits for bits in gf2.kernel(linear.columns()) if bits >= linear.size("register"))
    return sorted(Holder(**linear.position(first ^ other)) for other in others)


@dataclass(frozen=True)
class GlobalAccess:
    """Says how one warp loads or stores a whole tile in global memory. `str` gives it in words."""

    vector_bytes: int
    """Each lane moves this much in one instruction."""
    instructions: int
    sectors: int
    """The warp's first instruction touches this many sectors of 32 bytes."""
    ideal_sectors: int
    """The same distinct bytes could lie in this few sectors."""

    def __str__(self) -> str:
        return (
            f"{self.instructions} x {self.vector_bytes} bytes a lane; "
            f"sectors for each: {self.sectors}, at best {self.ideal_sectors}"
        )


def global_access(
    layout: Layout, shape: Sequence[int], element_bytes: float, strides: Sequence[int] | None = None
) -> GlobalAccess:
    """Returns the vector width and sectors of a load or store whose first element starts a sector.

    `strides` are in elements, and default to those of a row-major array of this shape.

    >>> from gluonlite.layouts import BlockedLayout
    >>> print(global_access(BlockedLayout([1, 8], [32, 1], [1, 1], [1, 0]), [32, 64], 2))
    8 x 16 bytes a lane; sectors for each: 32, at best 16
    """
    shape, size, layout = in_whole_bytes(shape, element_bytes, layout)
    linear = distributed_bases(layout, shape)
    holding = Holding.of(linear, shape)
    if linear.size("lane") > MAX_HOLDERS:
        raise arguments.invalid("layout", layout, "a layout with the lanes of a real warp")
    steps = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
    if arguments.plain(strides) is not None:
        steps = list(arguments.integers("strides", strides, len(shape)))
        if (per_byte := round(size / arguments.plain(element_bytes))) > 1:
            if steps[-1] != 1 or any(step % per_byte for step in steps[:-1]):
                raise arguments.invalid("strides", steps, "a list of whole bytes that ends in 1")
            steps = [*(step // per_byte for step in steps[:-1]), 1]

    def address(number: int) -> int:
        return size * sum(index * step for index, step in zip(linear.unflatten(number), steps))

    # A vector doubles while a register is the next step in memory, and everything else stays aligned.
    width, rest = size, list(gf2.units(linear.bits))
    while width < VECTOR_BYTES:
        step = next((unit for unit in rest if address(unit) == width and gf2.contains(holding.free, unit)), 0)
        rest = [unit for unit in rest if unit != step]
        if not step or any(column & step for column in holding.threads) or any(address(u) % (2 * width) for u in rest):
            break
        width *= 2
    starts = set(map(address, gf2.span(holding.lanes)))
    return GlobalAccess(
        width,
        holding.count >> log2(width // size),
        len({start // SECTOR_BYTES for start in starts}),
        -(-len(starts) * width // SECTOR_BYTES),
    )
