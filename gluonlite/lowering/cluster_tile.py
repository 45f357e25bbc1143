"""A tile whose elements lie in the shared memory of several CTAs.

A cluster is one more level of the layout. An element's offset gets the rank of its CTA as further high bits, so slices,
swizzles and the planning of vectors all work as they do within one CTA.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gluonlite.ir import Op, Value
from gluonlite.ir.effects import Access
from gluonlite.layouts import LinearLayout, gf2
from gluonlite.layouts.algebra.spread import Spread, replica_ctas
from gluonlite.layouts.plans.access import SharedAccess
from gluonlite.lowering.context import Context
from gluonlite.lowering.interface import Words
from gluonlite.lowering.llvm_builder import Number, Predicate
from gluonlite.lowering.shared_tile import RANK_SHIFT, SharedTile


@dataclass(frozen=True)
class ClusterTile(SharedTile):
    copies: tuple[int, ...] = (0,)
    """A write goes to the rank in its offset XOR each of these."""
    writes: Predicate = None
    """This is true in the CTAs that write, where several have the same data."""

    @staticmethod
    def over(tile: SharedTile, spread: Spread, replicas: int | None = None) -> ClusterTile:
        """Returns a tile whose offsets have ranks in them as one to read, or with `replicas` as one to write.

        A CTA reads the copy that is nearest to it. CTAs whose ranks differ only in `replicas` have the same data, so
        they share out the copies to write, and those that are left over write nothing.
        """
        code, rank = tile.cx.code, tile.cx.hardware.cta_rank()
        own = [copy if replicas is None or replicas >> bit & 1 else 0 for bit, copy in enumerate(spread.copies)]
        tile = tile.moved(code.shift(code.linear(own, rank), RANK_SHIFT), gf2.reach(own) << RANK_SHIFT)
        if replicas is None:
            return ClusterTile(**vars(tile))
        left_over = replicas & ~sum(1 << bit for bit, copy in enumerate(spread.copies) if copy)
        copies = tuple(gf2.combinations(spread.other_copies(replicas)))
        return ClusterTile(**vars(tile), copies=copies, writes=code.equal(code.bits(rank, left_over), 0))

    def plan(self, linear: LinearLayout, keys: Sequence[int], matrix: bool) -> SharedAccess:
        return super().plan(linear, keys, matrix=False)

    def rank(self, offset: int) -> Number:
        return self.cx.code.flip(self.cx.code.shift(self.origin, -RANK_SHIFT), offset >> RANK_SHIFT)

    def address(self, offset: int = 0) -> Number:
        code, low = self.cx.code, (1 << RANK_SHIFT) - 1
        local = replace(self, origin=code.bits(self.origin, low), origin_bits=self.origin_bits & low)
        base, extra = local.split_address(offset & low)
        return code.plus(self.cx.hardware.address_in_cta(base, self.rank(offset)), extra)

    def each_copy(self, offset: int) -> list[int]:
        return [offset ^ copy << RANK_SHIFT for copy in self.copies]

    def get(self, offset: int, size_bytes: int, kind: str = "vector") -> Words:
        return super().get(offset, size_bytes, "remote")

    def put(self, offset: int, words: Words, mask: Predicate, kind: str = "vector") -> None:
        for own in self.each_copy(offset):
            super().put(own, words, self.cx.code.all_of(mask, self.writes), "remote")


def tile_of(cx: Context, op: Op, view: Value, writer: LinearLayout | None = None) -> SharedTile:
    """Returns the tile through which `op` reads a view, or writes it from a tensor in the layout `writer`."""
    if not any(effect.remote for effect in op.effects_of(Access)):
        return SharedTile.of(cx, view)
    return cluster_tile_of(cx, view, writer)


def cluster_tile_of(cx: Context, view: Value, writer: LinearLayout | None = None) -> ClusterTile:
    replicas = None if writer is None else replica_ctas(writer)
    return ClusterTile.over(SharedTile.with_ranks(cx, view), view.type.spread, replicas)
