"""Helps the named layouts write down their bases: a tile grows, and is then fitted to a shape and a cluster."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from gluonlite.layouts import arguments
from gluonlite.layouts.algebra.linear import LinearLayout
from gluonlite.layouts.arguments import Items, Shape, log2


class GrowingTile:
    """Builds up a layout. Each step lays copies of all that came before side by side.

    >>> GrowingTile(2).grow("register", 1, 2).grow("lane", 1, 2).grow("lane", 0, 4).bases["lane"]
    [[0, 2], [1, 0], [2, 0]]
    """

    def __init__(self, rank: int, inputs: Iterable[str] = ("register", "lane", "warp")) -> None:
        self.extents = [1] * rank
        self.bases: dict[str, list[list[int]]] = {name: [] for name in inputs}

    def grow(self, name: str, dim: int, count: int, *, copies: bool = False) -> GrowingTile:
        """Input `name` steps `count` times along `dim`; or, with `copies`, holds the same elements `count` times."""
        for _ in range(log2(count)):
            basis = [0] * len(self.extents)
            if not copies:
                basis[dim] = self.extents[dim]
                self.extents[dim] *= 2
            self.bases[name].append(basis)
        return self

    def spread(
        self, name: str, counts: Sequence[int], order: Iterable[int], *, copies: int | None = None
    ) -> GrowingTile:
        """Grows by `counts[dim]` along each dimension in turn, except that dimension `copies` is replicated."""
        for dim in order:
            self.grow(name, dim, counts[dim], copies=dim == copies)
        return self

    def cover(self, name: str, shape: Sequence[int], order: Iterable[int]) -> GrowingTile:
        """Grows along each dimension in turn until it is as large as `shape`."""
        for dim in order:
            self.grow(name, dim, max(1, shape[dim] // self.extents[dim]))
        return self

    def fit(self, shape: Shape) -> LinearLayout:
        """Returns the finished layout. Whatever overhangs `shape` wraps around, and so is replicated."""
        bases = {name: [[i % n for i, n in zip(b, shape)] for b in group] for name, group in self.bases.items()}
        return LinearLayout(shape, **bases)


def backwards(rank: int) -> range:
    """Returns the row-major order: the last dimension first."""
    return range(rank - 1, -1, -1)


def checked_cluster(value: Any, rank: int) -> Items[Items[int]]:
    """Checks a `cga_layout`: its bases number the pieces of a tile, and every piece goes to some CTA."""
    bases = arguments.bases("cga_layout", () if arguments.plain(value) is None else value, rank)
    if not LinearLayout(block=bases).is_surjective():
        raise arguments.invalid(
            "cga_layout", list(bases), "a list of bases that reach every piece", "step by 1, 2, 4... along a dimension"
        )
    return bases


def cluster_split(cga_layout: Sequence[Sequence[int]], shape: Shape) -> LinearLayout:
    """Returns which piece of `shape` each CTA has. No dimension is cut into more pieces than it has elements."""
    pieces = LinearLayout(block=cga_layout).shape if cga_layout else (1,) * len(shape)
    pieces = tuple(map(min, pieces, shape))
    return LinearLayout(pieces, block=[[i % n for i, n in zip(basis, pieces)] for basis in cga_layout])


def over_cluster(piece: Sequence[int], cga_layout: Sequence[Sequence[int]]) -> Shape:
    """Returns the shape of the tile that `cga_layout` splits into pieces of this shape."""
    counts = cluster_split(cga_layout, (arguments.LARGEST,) * len(piece)).shape
    return tuple(extent * count for extent, count in zip(piece, counts))
