"""The blocked layout that the compiler picks where an author leaves the choice to it."""

from __future__ import annotations

from collections.abc import Sequence

from gluonlite.layouts.named.blocked import BlockedLayout


def coalesced(
    shape: Sequence[int], order: Sequence[int], width: int, lanes: int, warps: int, cga_layout: Sequence[Sequence[int]]
) -> BlockedLayout:
    """Neighbouring threads hold neighbouring runs of `width` elements, along the dimensions in `order`.

    >>> layout = coalesced([64, 64], [1, 0], 8, 32, 4, [])
    >>> list(layout.size_per_thread), list(layout.threads_per_warp), list(layout.warps_per_cta)
    ([1, 8], [4, 8], [4, 1])
    """
    per_thread = [width if dim == order[0] else 1 for dim in range(len(shape))]
    room = [(extent & -extent) // own for extent, own in zip(shape, per_thread)]
    counts = []
    for left in (lanes, warps):
        counts.append([1] * len(shape))
        for dim in order:
            counts[-1][dim] = taken = left if dim == order[-1] else min(left, max(room[dim], 1))
            left, room[dim] = left // taken, room[dim] // taken
    return BlockedLayout(per_thread, counts[0], counts[1], order, cga_layout)
