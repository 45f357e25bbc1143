"""Loaders say where the rows of a matrix lie in global memory: evenly spaced, by groups of heads, or in pages."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import gluonlite as gluon
from gluonlite import ArrayView
from gluonlite import language as gl
from gluonlite.kernels._common.indices import indices


@dataclass(frozen=True)
class _RowShape:
    """Each row has `width` elements, and starts at a multiple of `unit`.

    Kernels are compiled for both. They are not plain items of a tuple, which an assignment would make run-time values.
    """

    width: int
    unit: int


class Strided(NamedTuple):
    """The kernel argument for an array of four dimensions whose rows are contiguous and aligned.

    The strides are counted in units of several elements. So a kernel knows that rows are aligned, and still need not be
    compiled anew for other strides.
    """

    base: Any
    steps: tuple[int, ...]
    row: Any

    @staticmethod
    def of(view: ArrayView) -> Strided:
        """Describes an array whose address, strides and rows are all multiples of 8 elements."""
        strides = [stride * (extent > 1) for extent, stride in zip(view.shape[:3], view.strides)]
        unit = 8
        if view.dtype.itemsize == 1 and not any(size % 16 for size in (view.address, view.shape[3], *strides)):
            unit = 16
        steps = tuple(stride // unit for stride in strides)
        return Strided(view, steps, gl.constexpr(_RowShape(view.shape[3], unit)))


@gluon.jit
def _base(array: Any) -> Any:
    return gl.multiple_of(array.base, min(16, array.row.unit * array.base.dtype.element_ty.itemsize))


@gluon.jit
def _stride(array: Any, DIM: gl.constexpr) -> Any:
    return gl.cast(array.steps[DIM], gl.int64) * array.row.unit


@gluon.aggregate
class Loader:
    """A matrix of `width` columns, of which only the rows from `begin` up to `end` may be touched.

    A subclass says where the rows lie, by overriding `place`.
    """

    base: gl.tensor
    stride: gl.tensor
    begin: gl.tensor
    end: gl.tensor
    width: gl.constexpr

    @gluon.jit
    def holds(self, first: Any, rows: Any) -> Any:
        """Says which of a tile's `rows`, counted from its `first`, may be touched."""
        return (rows >= self.begin - first) & (rows < self.end - first)

    @gluon.jit
    def place(self, first: Any, rows: Any) -> Any:
        """For a tile's `rows`, counted from its `first`, gives a pointer, each row's offset, and which rows exist."""
        return self.base + first * self.stride, rows * self.stride, self.holds(first, rows)

    @gluon.jit
    def locate(self, first: Any, shape: gl.constexpr, layout: gl.constexpr) -> Any:
        """Gives a pointer, and the offset and the mask of each element, for the tile that starts at row `first`."""
        rows, columns = indices(shape, layout)
        pointer, offsets, inside = self.place(first, rows)
        if self.width < shape[1]:
            inside &= columns < self.width
        return pointer, offsets + columns, inside

    @gluon.jit
    def load(self, first: Any, shape: gl.constexpr, layout: gl.constexpr) -> Any:
        """Reads a tile into registers, with zeros for what lies outside the matrix."""
        pointer, offsets, inside = self.locate(first, shape, layout)
        return gl.load(pointer + offsets, inside, 0.0)

    @gluon.jit
    def store(self, first: Any, tile: Any) -> None:
        """Writes the part of a tile that lies inside the matrix."""
        pointer, offsets, inside = self.locate(first, tile.shape, tile.type.layout)
        gl.store(pointer + offsets, tile.to(pointer.dtype.element_ty), inside)


@gluon.aggregate
class Rows(Loader):
    """The evenly spaced rows of one head."""

    @gluon.jit
    def of(array: Any, batch: Any, head: Any, first_row: Any, end: Any, begin: Any = 0) -> Any:
        """Takes a head of a `Strided` array of [batch, heads, rows, dim], and counts its rows from `first_row`."""
        base = _base(array) + (batch * _stride(array, 0) + head * _stride(array, 1) + first_row * _stride(array, 2))
        return Rows(base, _stride(array, 2), begin, end, array.row.width)


@gluon.aggregate
class GroupedRows(Loader):
    """The rows of all the query heads that share a head of keys. Row `r` is query `r // group` of head `r % group`."""

    head_stride: gl.tensor
    group: gl.tensor

    @gluon.jit
    def of(array: Any, batch: Any, key_head: Any, group: Any, first_query: Any, queries: Any) -> Any:
        """Takes the `group` heads of a `Strided` array that read `key_head`, from `first_query` on."""
        rows = Rows.of(array, batch, key_head * group, first_query, queries * group)
        return GroupedRows(rows.base, rows.stride, rows.begin, rows.end, rows.width, _stride(array, 1), group)

    @gluon.jit
    def place(self, first: Any, rows: Any) -> Any:
        """Finds each row by its query and its head."""
        query, head = (first + rows) // self.group, (first + rows) % self.group
        return self.base, query * self.stride + head * self.head_stride, self.holds(first, rows)


class Paging(NamedTuple):
    """The kernel argument for a page table, whose row `b` lists the pages of batch item `b`."""

    table: Any
    strides: tuple[int, ...]
    pages: int
    """The number of pages in the cache. Any other entry of the table reads as a page of zeros."""
    page_size: Any
    """The rows in a page, as a constexpr."""


@gluon.aggregate
class PagedRows(Loader):
    """The rows of one head, which a page table scatters over a cache. Tiles start on multiples of their height."""

    page_stride: gl.tensor
    entries: gl.tensor
    paging: gl.tuple

    @gluon.jit
    def of(array: Any, paging: Any, batch: Any, head: Any, end: Any, begin: Any = 0) -> Any:
        """Takes a head of a `Strided` cache of [pages, heads, page size, dim], for one row of the page table."""
        rows = Rows.of(array, 0, head, 0, end, begin)
        entries = paging.table + batch.to(gl.int64) * paging.strides[0]
        return PagedRows(rows.base, rows.stride, rows.begin, rows.end, rows.width, _stride(array, 0), entries, paging)

    @gluon.jit
    def _page(self, row: Any, wanted: Any) -> Any:
        """Gives the offset of the page that holds `row`, and whether there is such a page."""
        entry = (row.to(gl.uint32) // self.paging.page_size).to(gl.int64)
        page = gl.load(self.entries + entry * self.paging.strides[1], wanted, -1)
        return page * self.page_stride, (page >= 0) & (page < self.paging.pages)

    @gluon.jit
    def place(self, first: Any, rows: Any) -> Any:
        """Looks each row up in the page table."""
        SIZE: gl.constexpr = self.paging.page_size
        if SIZE % rows.shape[0] == 0:  # The whole tile lies in one page.
            page, exists = self._page(first, first < self.end)
            pointer = self.base + (page + (first.to(gl.uint32) % SIZE).to(gl.int32) * self.stride)
            return pointer, rows * self.stride, self.holds(first, rows) & exists
        pages, exists = self._page(first + rows, self.holds(first, rows))
        within_page = rows % SIZE if rows.shape[0] % SIZE == 0 else (first + rows) % SIZE
        return self.base, pages + within_page * self.stride, exists
