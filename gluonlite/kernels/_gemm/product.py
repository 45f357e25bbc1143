"""One description of every matrix product, which the public functions make and each family of chips carries out."""

from __future__ import annotations

from typing import NamedTuple

from gluonlite import ArrayView
from gluonlite.kernels._common.finish import Finish

SCALE_BLOCK = 128
"""A block scale covers this much of K, and a scale of `b` also covers this many columns."""


class PackedWeight(NamedTuple):
    """The arrays of an `Int4Weight`, and how much of K each scale covers."""

    words: ArrayView
    scales: ArrayView
    group: int


class Product(NamedTuple):
    """`out = finish(a @ b)`, where `a` is [batch, M, K] and `b` is [batch, K, N]. A batch of one serves them all.

    No extent is zero, and `out` overlaps no operand. At most one of the last four fields is given.
    """

    a: ArrayView
    b: ArrayView
    out: ArrayView
    finish: Finish = Finish()
    fast_accum: bool = False
    block_scales: tuple[ArrayView, ArrayView] | None = None
    """The scales of fp8 operands, as [M, blocks of K] and [blocks of K, blocks of N]."""
    packed: PackedWeight | None = None
    """The four-bit form of `b`, which then only gives the shape."""
    ends: ArrayView | None = None
    """The end of each group of the rows of `a`. Group `g` is multiplied by `b[g]`."""
    depths: ArrayView | None = None
    """`out[g]` sums K from `depths[g]` to `depths[g + 1]`. These rise strictly, in multiples of `SCALE_BLOCK`."""

    @property
    def columns(self) -> int:
        """N, the columns of the product before an epilogue narrows it."""
        return self.b.shape[2]
