"""One checked call of attention, in the form that every kernel's launcher takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import gluonlite as gluon
from gluonlite import ArrayView
from gluonlite.kernels._attention.parts.rows import Paging
from gluonlite.kernels._attention.parts.scoring import Scoring
from gluonlite.kernels._attention.parts.segments import Sequences


class AttentionCall(NamedTuple):
    """`q`, `k` and `v` are [batch, heads, rows, dim] with aligned rows. In a paged cache, the batch counts pages."""

    q: ArrayView
    k: ArrayView
    v: ArrayView
    sinks: ArrayView | None
    sequences: Sequences
    scoring: Scoring
    scale: float
    longest_queries: int
    """The lengths of the longest sequence guide the choice of tiles. No value depends on their being right."""
    longest_keys: int
    device: Any
    paging: Paging | None = None
    page_scales: tuple[Any, Any] = (None, None)

    @property
    def keys_in_reach(self) -> int:
        """The most keys that all the queries of a sequence see between them."""
        left, right = self.sequences.left, self.sequences.right
        if right is None or (left is None and self.sequences.corner == "bottom_right"):
            return self.longest_keys
        return min(self.longest_keys, self.longest_queries + right + (left or 0))


def new_array(shape: Sequence[int], dtype: Any, like: ArrayView) -> ArrayView:
    """Allocates an uninitialised row-major array."""
    return gluon.array_view(gluon.empty(tuple(shape), dtype, like=like))
