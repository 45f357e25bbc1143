"""Where each sequence lies in the arrays, for dense, packed and paged batches alike.

Kernels see every operand as [batch, heads, rows, dim]. In a dense batch each item is one *segment*. A packed batch is a
single item whose rows hold many segments, one after another. The rows before its first sequence and after its last make
two more segments, which see nothing and so get zeros.

A kernel cuts each segment into tiles, and gives each tile of a batch item a number, its *slot*. Segment `s`, starting
at row `r`, has the slots from `r // height + s` on. That leaves at most one empty slot after each segment, and a slot's
segment can be found from the rows alone, with no table and no help from the host.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import gluonlite as gluon
from gluonlite import cdiv
from gluonlite import language as gl
from gluonlite.kernels._attention.parts.band import Band


class Sequences(NamedTuple):
    """The kernel argument that gives the sizes of a batch, and the band that each of its sequences sees."""

    batch: int
    heads: int
    group: int
    """The number of query heads that share each head of keys."""
    queries: int
    """The rows of queries in a batch item."""
    keys: int
    left: int | None = None
    """How far before the diagonal a query sees. None leaves that side open."""
    right: int | None = None
    corner: str = "top_left"
    """The diagonal starts at the first query and key, or with "bottom_right" it ends at the last."""
    packed: int | None = None
    """The number of sequences in a packed batch. `query_starts` and `key_starts` then have one more entry."""
    query_starts: Any = None
    key_starts: Any = None
    lengths: Any = None
    """An array that says how many of its keys each batch item uses, or None for all."""

    def slots(self, rows: int, height: int) -> int:
        """Counts the slots of a batch item that has so many `rows`, for tiles of `height`."""
        return cdiv(rows, height) if self.packed is None else rows // height + self.packed + 2


@gluon.jit
def _boundary(starts: Any, rows: Any, packed: Any, number: Any) -> Any:
    """Gives the first row of a packed segment. Whatever `starts` holds, that lies within the `rows` of the array."""
    listed = (number > 0) & (number <= packed + 1)
    start = gl.load(starts + (number - 1), listed, gl.where(number > 0, rows, 0))
    return gl.minimum(gl.maximum(start, 0), rows).to(gl.int32)


@gluon.jit
def _stretch(starts: Any, rows: Any, packed: Any, number: Any) -> Any:
    """Gives the first row of a packed segment, and its length."""
    first = _boundary(starts, rows, packed, number)
    return first, gl.maximum(_boundary(starts, rows, packed, number + 1) - first, 0)


@gluon.jit
def find_slot(sequences: Any, slot: Any, height: Any, OF_KEYS: gl.constexpr = False, copies: Any = 1) -> Any:
    """Gives the number of a slot's segment within its batch item, and which of that segment's tiles it is.

    The tiles are of queries, or `OF_KEYS`. Each query counts as `copies` rows where a group's heads share a tile.
    """
    if sequences.packed is None:
        return gl.to_tensor(0), slot
    starts = sequences.key_starts if OF_KEYS else sequences.query_starts
    rows = sequences.keys if OF_KEYS else sequences.queries
    number, beyond, first_slot = 0, sequences.packed + 2, 0
    while beyond - number > 1:
        middle = (number + beyond) // 2
        middle_slot = _boundary(starts, rows, sequences.packed, middle) * copies // height + middle
        if middle_slot <= slot:
            number, first_slot = middle, middle_slot
        else:
            beyond = middle
    return number, slot - first_slot


@gluon.aggregate
class Segment:
    """One sequence: its batch item, its number and first rows in that item, and the band that its queries see."""

    batch: gl.tensor
    number: gl.tensor
    first_query: gl.tensor
    first_key: gl.tensor
    band: Band

    @gluon.jit
    def of(sequences: Any, batch: Any, number: Any = 0, OF_KEYS: gl.constexpr = False) -> Any:
        """Looks up a segment. Padding has only its queries, or for a kernel whose tiles are `OF_KEYS` only its keys."""
        first_query, queries, first_key, keys = 0, sequences.queries, 0, sequences.keys
        if sequences.lengths is not None:
            keys = gl.minimum(gl.maximum(gl.load(sequences.lengths + batch), 0), keys).to(gl.int32)
        if sequences.packed is not None:
            first_query, queries = _stretch(sequences.query_starts, queries, sequences.packed, number)
            first_key, keys = _stretch(sequences.key_starts, keys, sequences.packed, number)
            is_padding = (number == 0) | (number > sequences.packed)
            if OF_KEYS:
                queries = gl.where(is_padding, 0, queries)
            else:
                keys = gl.where(is_padding, 0, keys)
        return Segment.at(sequences, batch, number, first_query, queries, first_key, keys)

    @gluon.jit
    def at(sequences: Any, batch: Any, number: Any, first_query: Any, queries: Any, first_key: Any, keys: Any) -> Any:
        """Makes a segment whose place and lengths are already known."""
        diagonal = keys - queries if sequences.corner == "bottom_right" else 0
        low = None if sequences.left is None else diagonal - sequences.left
        high = None if sequences.right is None else diagonal + sequences.right
        return Segment(batch, number, first_query, first_key, Band(queries, keys, low, high))

    @gluon.jit
    def row_number(self, sequences: Any, head: Any, query: Any) -> Any:
        """Gives the place of a query of this segment in a dense array of [batch, heads, queries]."""
        return (self.batch.to(gl.int64) * sequences.heads + head) * sequences.queries + (self.first_query + query)
