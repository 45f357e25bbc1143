"""Writes finished tiles to the result, a panel at a time, through two buffers in shared memory.

A *panel* is all the rows of the accumulator, and a few of its columns. A tile's *place* is its corner in the result
as (batch, row, column), and then the row at which its matrix or group ends.
"""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels._common.finish import finished
from gluonlite.kernels._common.indices import indices
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.hopper import tma


@gluon.constexpr_function
def _by_vectors(columns: int, vector: int, warps: int) -> Any:
    """A layout in which each thread holds `vector` neighbours in a row."""
    across = min(columns // vector, 32)
    return gl.BlockedLayout([1, vector], [32 // across, across], [warps, 1], [1, 0])


@gluon.aggregate
class Output:
    """The result, and the buffers on the way to it."""

    descriptor: tma.tensor_descriptor
    buffers: gl.shared_memory_descriptor
    is_large: gl.tensor
    """Whether the result should leave L2 first, rather than push out the operands."""
    rows_in_memory: gl.tuple
    """This is empty, except in a grouped product: there it has the result's pointer, and its row length in vectors."""
    config: gl.constexpr

    @gluon.jit
    def create(arguments: Any, layout: gl.constexpr, config: gl.constexpr) -> Any:
        descriptor, is_large, rows_in_memory = arguments
        tma.prefetch_descriptor(descriptor)
        buffers = gl.allocate_shared_memory(descriptor.dtype, [2, *descriptor.block_shape[1:]], layout)
        return Output(descriptor, buffers, is_large, rows_in_memory, config)

    @gluon.jit
    def _flipped(self, tile: Any) -> Any:
        """Goes between the accumulator's way round and the result's."""
        return tile.permute((1, 0)) if self.config.swapped else tile

    @gluon.jit
    def _upright(self, total: Any, finish: Any) -> Any:
        tile = self._flipped(total)
        if self.config.swapped and finish.epilogue is not None:
            # Epilogues may count on each thread having neighbouring columns, as it has on every other path.
            tile = gl.convert_layout(tile, _by_vectors(tile.shape[1], 4, gl.num_warps()))
        return tile

    @gluon.jit
    def blank(self, total: Any, finish: Any) -> Any:
        """Zeros of the type that `round` gives."""
        tile = self._upright(total, finish)
        if finish.narrowing == 2:
            tile = gl.split(tile.reshape(tile.shape[0], tile.shape[1] // 2, 2))[0]
        return gl.zeros_like(self._flipped(tile)).to(self.descriptor.dtype)

    @gluon.jit
    def round(self, total: Any, finish: Any, piece: Any, N: Any) -> Any:
        """The finished tile in the result's type. It lies the same way round as the accumulator."""
        tile = finished(self._upright(total, finish), finish, (piece.batch, piece.row, piece.column), piece.end_row, N)
        return gl.convert_layout(self._flipped(tile).to(self.descriptor.dtype), self.blank(total, finish).type.layout)

    @gluon.jit
    def _fill(self, buffer: Any, tile: Any, panel: gl.constexpr) -> None:
        view = self._flipped(buffer)
        view.store(gl.subtile(tile, view.shape, [0, panel * view.shape[1]]))

    @gluon.jit
    def _send(self, buffers: Any, place: Any, first_panel: Any) -> None:
        """Copies these filled buffers, which hold consecutive panels, to the result."""
        DOWN: gl.constexpr = self.buffers.shape[1] if self.config.swapped else 0
        ACROSS: gl.constexpr = 0 if self.config.swapped else self.buffers.shape[2]
        panels = [first_panel + index for index in range(len(buffers))]
        corners = [(place[0], place[1] + panel * DOWN, place[2] + panel * ACROSS) for panel in panels]
        if len(self.rows_in_memory):
            for buffer, corner in zip(buffers, corners):
                self._store_rows(buffer, corner[1], corner[2], place[3])
        else:
            hopper.fence_async_shared()
            if self.is_large:
                for buffer, corner in zip(buffers, corners):
                    tma.async_store(self.descriptor, corner, buffer, eviction_policy="evict_first")
            else:
                for buffer, corner in zip(buffers, corners):
                    tma.async_store(self.descriptor, corner, buffer)

    @gluon.jit
    def _store_rows(self, buffer: Any, row: Any, column: Any, end_row: Any) -> None:
        """TMA cannot stop at the end of a group, so threads store the panels of a grouped product themselves."""
        VECTOR: gl.constexpr = 16 // buffer.dtype.itemsize
        layout: gl.constexpr = _by_vectors(buffer.shape[1], VECTOR, gl.num_warps())
        base, row_vectors = self.rows_in_memory
        rows, columns = indices(buffer.shape, layout, row, gl.multiple_of(column, VECTOR))
        places = gl.multiple_of(base, 16) + rows.to(gl.int64) * row_vectors * VECTOR + columns
        gl.store(places, buffer.load(layout), (rows < end_row) & (columns < row_vectors * VECTOR))

    @gluon.jit
    def store_panel(self, tile: Any, place: Any, earlier_tiles: Any, panel: Any) -> None:
        """Stores one panel of a rounded tile. The two buffers take turns, from one tile to the next as well."""
        buffer = self.buffers.index((earlier_tiles * self.config.panels + panel) & 1)
        tma.store_wait(1)
        for candidate in gl.static_range(self.config.panels):  # Registers cannot be indexed at run time.
            if panel == candidate:
                self._fill(buffer, tile, candidate)
        self._send([buffer], place, panel)

    @gluon.jit
    def store(self, tile: Any, place: Any, earlier_tiles: Any) -> None:
        for panel in gl.static_range(self.config.panels):
            self.store_panel(tile, place, earlier_tiles, panel)

    @gluon.jit
    def store_last(self, tile: Any, place: Any, earlier_tiles: Any, spare: Any) -> None:
        """Stores a program's last tile. Nothing more will be loaded, so the ring can take all the panels at once."""
        PANELS: gl.constexpr = self.config.panels
        if PANELS > 2 and spare.numel * spare.dtype.itemsize >= tile.numel * tile.dtype.itemsize:
            room = spare.reinterpret(tile.dtype, [PANELS, *self.buffers.shape[1:]], self.buffers.layout)
            # Each send costs a fence and a barrier, so there are just two: the first keeps TMA busy during the second.
            for first, last in ((0, PANELS // 3), (PANELS // 3, PANELS)):
                for panel in gl.static_range(first, last):
                    self._fill(room.index(panel), tile, panel)
                self._send([room.index(panel) for panel in range(first, last)], place, first)
        else:
            self.store(tile, place, earlier_tiles)
