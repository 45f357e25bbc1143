"""Chooses the register layout for a global load or store."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gluonlite.core.target import Target
from gluonlite.layouts import arguments
from gluonlite.layouts.arguments import Shape, log2
from gluonlite.layouts.choices.questions import question, target_of
from gluonlite.layouts.named.base import DistributedLayout
from gluonlite.layouts.named.blocked import BlockedLayout
from gluonlite.layouts.named.inference import to_linear_layout
from gluonlite.layouts.named.tiling import backwards
from gluonlite.layouts.plans.access import VECTOR_BYTES


@question
def coalesced_layout(
    shape: Sequence[int],
    element_bytes: float,
    num_warps: int,
    strides: Sequence[int] | None = None,
    *,
    order: Sequence[int] | None = None,
    vector_bytes: int = VECTOR_BYTES,
    cga_layout: Sequence[Sequence[int]] = (),
    target: Target | str | None = None,
) -> tuple[DistributedLayout, str]:
    """Returns the layout in which neighbouring lanes load or store neighbouring vectors, each as wide as it can be.

    `strides` count elements, and default to row-major. If they are not known, give `order` instead, which lists the
    fastest dimension first. `vector_bytes` is the widest access that the addresses are aligned for.

    >>> coalesced_layout([64, 64], 2, 4, target="sm_90a").size_per_thread
    [1, 8]
    >>> print(coalesced_layout.why([64, 64], 2, 4, strides=[1, 100], target="sm_90a"))
    lanes run along dimension 0 with 8 bytes each, which is all that the alignment allows
    """
    shape, size = arguments.extents(shape), arguments.element_size(element_bytes, fractions=True)
    if not shape:
        raise arguments.invalid("shape", shape, "a list with an entry for each dimension")
    lanes, warps = target_of(target).warp_size, arguments.power_of_two("num_warps", num_warps)
    order, run = _memory_order(shape, strides, order)
    # Threads may only span the largest power of two that divides an extent. The rest of it goes to registers.
    room = [extent & -extent for extent in shape]
    blocks = BlockedLayout([1] * len(shape), [1] * len(shape), [1] * len(shape), order, cga_layout).cga_layout
    for dim in range(len(shape)):
        room[dim] = max(1, room[dim] >> sum(basis[dim] > 0 for basis in blocks))
    per_thread = math.prod(shape) // (lanes * warps << sum(map(any, blocks)))

    limits = {
        "the widest access": VECTOR_BYTES / size,
        "all that the extent allows": room[order[0]],
        "all that the alignment allows": min(run, arguments.power_of_two("vector_bytes", vector_bytes) / size),
        "as much as leaves work for every thread": 1 << max(per_thread.bit_length() - 1, 0),
    }
    limit = min(limits, key=limits.__getitem__)
    width = int(max(limits[limit], 1 / size, 1))  # Elements that share a byte stay together.

    layout = _dealt(room, order, width, lanes, warps, blocks)
    spans = map(math.prod, zip(layout.size_per_thread, layout.threads_per_warp, layout.warps_per_cta))
    why = f"lanes run along dimension {order[0]} with {width * size:g} bytes each, which is {limit}"
    if any(extent.bit_count() > 1 and span > fits for extent, span, fits in zip(shape, spans, room)):
        # A BlockedLayout would put its spare threads beyond the edge of the tile. Bases can make them copies.
        bases = to_linear_layout(layout, [extent & -extent for extent in shape])
        assert isinstance(bases, DistributedLayout)
        return bases, why
    return layout, why


def _memory_order(shape: Shape, strides: Sequence[int] | None, order: Sequence[int] | None) -> tuple[list[int], int]:
    """Returns the dimensions, fastest first, and the longest aligned run of elements that the strides allow."""
    if arguments.plain(order) is not None:
        if arguments.plain(strides) is not None:
            raise arguments.invalid("order", order, "left out when `strides` is given")
        return list(arguments.permutation("order", order, len(shape))), arguments.LARGEST
    if arguments.plain(strides) is None:
        strides = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
    steps = arguments.integers("strides", strides, len(shape), low=-(1 << 62), high=1 << 62)
    moving = [dim for dim in backwards(len(shape)) if shape[dim] > 1 and steps[dim]]
    moving.sort(key=lambda dim: abs(steps[dim]))
    still = [dim for dim in backwards(len(shape)) if dim not in moving]
    is_dense = bool(moving) and steps[moving[0]] == 1
    return moving + still, math.gcd(arguments.LARGEST, *(steps[dim] for dim in moving[1:])) if is_dense else 1


def _dealt(
    room: Sequence[int], order: Sequence[int], width: int, lanes: int, warps: int, blocks: Sequence[Sequence[int]]
) -> BlockedLayout:
    """Gives each bit of the lane's number, and then of the warp's, to the fastest dimension that still has room."""
    per_thread = [width if dim == order[0] else 1 for dim in range(len(room))]
    left = [extent // own for extent, own in zip(room, per_thread)]
    lane_counts, warp_counts = [1] * len(room), [1] * len(room)
    for counts in [lane_counts] * log2(lanes) + [warp_counts] * log2(warps):
        dim = next((dim for dim in order if left[dim] > 1), order[-1])
        counts[dim] *= 2
        left[dim] //= 2
    return BlockedLayout(per_thread, lane_counts, warp_counts, order, blocks)
