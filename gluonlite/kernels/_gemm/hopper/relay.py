"""Passes the sums of a helper's piece to the owner of its tile, through global memory.

The workspace holds the float32 sums of every helper's piece, and then an int64 flag for each CTA of each. The owner
adds the pieces in a fixed order, so equal inputs give equal bits.
"""

from __future__ import annotations

import dataclasses
import secrets
from typing import Any, NamedTuple

import gluonlite as gluon
from gluonlite import ArrayView
from gluonlite import language as gl
from gluonlite.kernels._common.indices import indices

MOST_SHARES = 16
_REGISTERS_IN_FLIGHT = 96
"""An owner loads as many pieces at once as fit in this many registers, so that their latencies overlap."""

# New memory may hold anything, so a flag is set by writing a number that nothing else knows, and cleared after use.
_TICKET = 1 << 62 | secrets.randbits(61)


class Relay(NamedTuple):
    """The workspace, and the value that sets a flag."""

    sums: Any
    ticket: int


def make_relay(pieces: int, cluster: int, tile_elements: int, like: ArrayView) -> Relay:
    """A relay for this many pieces of helpers. `tile_elements` counts those of one CTA."""
    if not pieces:
        return Relay(dataclasses.replace(like, dtype=gl.float32, shape=(0,), strides=(1,)), _TICKET)
    return Relay(gluon.empty(pieces * cluster * (tile_elements + 2), gl.float32, like=like), _TICKET)


@gluon.jit
def _in_storage_order(tile: Any) -> Any:
    """The accumulator, rearranged so that each thread has 16 consecutive bytes and each warp has 512."""
    ROWS: gl.constexpr = tile.shape[0]
    PANELS: gl.constexpr = tile.shape[1] // 8
    return tile.reshape(ROWS // 16, 2, 8, PANELS, 4, 2).permute(3, 0, 2, 4, 1, 5).reshape(PANELS, ROWS * 8)


@gluon.jit
def _in_tile_order(stored: Any, like: Any) -> Any:
    """The inverse of `_in_storage_order`."""
    tile = stored.reshape(stored.shape[0], like.shape[0] // 16, 8, 4, 2, 2).permute(1, 4, 2, 0, 3, 5)
    return gl.convert_layout(tile.reshape(like.shape), like.type.layout, assert_trivial=True)


@gluon.jit
def _sums(relay: Any, place: Any, stored: Any) -> Any:
    panels, within = indices(stored.shape, stored.type.layout)
    return gl.multiple_of(relay.sums + place * stored.numel, 16) + panels * stored.shape[1] + within


@gluon.jit
def _flags(relay: Any, deal: Any, place: Any, like: Any) -> Any:
    first = (relay.sums + deal.left_over.value * deal.shares * like.numel).to(gl.pointer_type(gl.int64))
    return first + place * gl.num_ctas()


@gluon.jit
def send(relay: Any, schedule: Any, index: Any, total: Any) -> None:
    """Hands over the sums of a helper's piece number `index`."""
    share, tile = schedule.shared_place(index)
    place, stored = tile * schedule.deal.shares + share, _in_storage_order(total)
    gl.store(_sums(relay, place, stored), stored)
    gl.barrier()
    by_cta: gl.constexpr = gl.BlockedLayout([1], [32], [gl.num_warps()], [0], [[1]] * (gl.num_ctas() - 1))
    flag = _flags(relay, schedule.deal, place, total) + gl.arange(0, gl.num_ctas(), by_cta)
    gl.atomic_xchg(flag, relay.ticket, sem="release")


@gluon.jit
def add_received(relay: Any, schedule: Any, index: Any, total: Any) -> Any:
    """Waits for the helpers of the owner's piece number `index`, and returns `total` with their sums added."""
    count, stored = schedule.deal.shares, _in_storage_order(total)
    first_place = schedule.shared_place(index)[1] * count

    by_cta: gl.constexpr = gl.BlockedLayout(
        [1, 1], [32, 1], [gl.num_warps(), 1], [0, 1], [[0, 1]] * (gl.num_ctas() - 1)
    )
    shares, ctas = indices([MOST_SHARES, gl.num_ctas()], by_cta)
    flags = _flags(relay, schedule.deal, first_place + gl.minimum(shares, count - 1), total) + ctas
    gl.atomic_poll(flags, relay.ticket)
    gl.barrier()
    gl.store(flags, 0, shares < count)

    REGISTERS: gl.constexpr = total.numel // (32 * gl.num_warps() * gl.num_ctas())
    AT_ONCE: gl.constexpr = max(min(_REGISTERS_IN_FLIGHT // REGISTERS, 8), 1)
    for first in range(0, count, AT_ONCE):
        for offset in gl.static_range(AT_ONCE):
            exists = None if offset == 0 else first + offset < count
            stored += gl.load(_sums(relay, first_place + first + offset, stored), exists, cache_modifier=".cg")
    return _in_tile_order(stored, total)
