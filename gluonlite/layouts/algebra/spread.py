"""Says which CTAs of a cluster hold each element of a tile."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gluonlite.layouts.algebra import gf2
from gluonlite.layouts.algebra.linear import LinearLayout


def replica_bits(known: Sequence[int], columns: Sequence[int]) -> int:
    """Returns a mask of the columns that reach nothing new. Where those bits are zero, each element has one holder."""
    return sum(1 << bit for bit, column in enumerate(columns) if gf2.contains([*known, *columns[:bit]], column))


def within_cta(linear: LinearLayout) -> tuple[int, ...]:
    """Returns the columns of every input but `block`. They span the elements that the first CTA holds."""
    return linear.columns(*(name for name in linear.inputs if name != "block"))


def replica_ctas(linear: LinearLayout) -> int:
    """Returns a mask of the bits of a CTA's rank that only tell copies of the tile apart."""
    return replica_bits(within_cta(linear), linear.columns("block"))


@dataclass(frozen=True)
class Spread:
    """Holds the inverse of a layout's `block` bases.

    Take eight elements on four CTAs. The first bit of the rank picks a half, and the second only makes a copy. So
    element 5 is in CTA 1, and again in CTA 1 ^ 2.

    >>> spread = Spread.of(LinearLayout.from_columns([8], offset=[1, 2], block=[4, 0]))
    >>> spread.rank_of(5), spread.copies
    (1, (0, 2))

    If each CTA wants the half that it holds, reading is local. Writing is local too if the copies write for themselves.

    >>> spread.is_local([1, 2], [4, 0]), spread.is_local([1, 2], [0, 4]), spread.is_local([1], [4, 2], replicas=0)
    (True, False, False)
    """

    ranks: tuple[int, ...]
    """Each bit of an element's number XORs its entry into the rank of the first CTA that holds the element."""
    copies: tuple[int, ...]
    """Each bit of the rank has the XOR that leads to another copy if this bit makes one, and otherwise 0."""

    @classmethod
    def of(cls, linear: LinearLayout) -> Spread:
        within, blocks = within_cta(linear), linear.columns("block")
        columns = (*within, *blocks, *gf2.units(linear.bits))  # the units stand for elements that no CTA holds

        def ranks(numbers: Sequence[int]) -> tuple[int, ...]:
            return tuple((bits >> len(within)) % (1 << len(blocks)) for bits in gf2.preimages(columns, numbers))

        return cls(ranks(gf2.units(linear.bits)), tuple(rank ^ 1 << bit for bit, rank in enumerate(ranks(blocks))))

    def rank_of(self, number: int) -> int:
        return gf2.apply(self.ranks, number)

    def other_copies(self, replicas: int) -> list[int]:
        """Returns the XORs to the copies that a writer must fill, if the CTAs that differ in `replicas` write too."""
        return [copy for bit, copy in enumerate(self.copies) if copy and not replicas >> bit & 1]

    def is_local(self, within: Sequence[int], blocks: Sequence[int], replicas: int | None = None) -> bool:
        """Says whether an access stays in each CTA's own memory.

        The first CTA accesses the span of `within`, and each bit of the rank moves that by one of `blocks`. For a
        write, `replicas` has the bits of the rank in which CTAs with the same data differ.
        """
        reached = [self.rank_of(column) ^ copy for column, copy in zip(blocks, self.copies)]
        stays = not any(map(self.rank_of, within)) and reached == list(gf2.units(len(blocks)))
        return stays and (replicas is None or not self.other_copies(replicas))
