"""What the kernels share: operands as they are passed, tiles on their way to the matrix cores, and the block order."""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import ArrayView
from gluonlite import language as gl
from gluonlite.kernels._common.cdna.routes import VECTOR_BYTES
from gluonlite.kernels._common.indices import indices
from gluonlite.language.amd import cdna4, hint

_CHIPLETS = 8
_BUFFER_BYTES = 2**31 - 1


def steps_of(view: ArrayView, tile_rows: int) -> tuple[int, ...]:
    """The strides, but for the last, in whole vectors: so a kernel knows that rows are aligned whatever they are."""
    size = view.dtype.itemsize
    if (min(view.shape[-2], tile_rows) - 1) * view.strides[-2] * size + 2**12 > _BUFFER_BYTES:
        raise gluon.UnsupportedError(
            f"the rows of an operand are too far apart: {view.strides[-2] * size} bytes",
            cause=f"a tile of {tile_rows} rows must lie within 2 GiB",
            fix="pass a contiguous copy, or split the long dimension",
        )
    return tuple(stride * size // VECTOR_BYTES * (extent > 1) for extent, stride in zip(view.shape[:-1], view.strides))


@gluon.jit
def elements(vectors: Any, pointer: Any) -> Any:
    """A count of vectors at `pointer`, as a count of elements."""
    return vectors * (VECTOR_BYTES // pointer.dtype.element_ty.itemsize)


@gluon.jit
def place_in_line() -> Any:
    """This block's number, such that neighbours run on one chiplet and share its L2.

    The hardware deals blocks to the chiplets in turn.
    """
    block, count = gl.program_id(0), gl.num_programs(0)
    chiplet = block % _CHIPLETS
    return chiplet * (count // _CHIPLETS) + gl.minimum(chiplet, count % _CHIPLETS) + block // _CHIPLETS


@gluon.aggregate
class Feed:
    """Brings tiles of a matrix through one buffer. `start` one, do other work, `finish` it, and then `read` it."""

    base: gl.tensor
    stride: gl.tensor
    rows: gl.tensor
    columns: gl.tensor
    buffer: gl.shared_memory_descriptor
    route: gl.constexpr

    @gluon.jit
    def create(base: Any, stride: Any, rows: Any, columns: Any, route: gl.constexpr) -> Any:
        buffer = gl.allocate_shared_memory(base.dtype.element_ty, route.shape, route.stored)
        return Feed(base, stride, gl.to_tensor(rows), gl.to_tensor(columns), buffer, route)

    @gluon.jit
    def start(self, row: Any, column: Any) -> Any:
        """Starts on the tile with this corner. What lies outside the matrix is zero."""
        rows, columns = indices(self.route.shape, self.route.fetched)
        corner = self.base + (gl.cast(row, gl.int64) * self.stride + column)
        offsets = rows * self.stride.to(gl.int32) + columns
        inside = (rows < self.rows - row) & (columns < self.columns - column)
        # Left to itself, LLVM issues the loads late and overlaps so much else that registers spill.
        hint.sched_barrier()
        if self.route.direct:
            started = cdna4.async_copy.buffer_load_to_shared(self.buffer, corner, offsets, inside)
            cdna4.async_copy.commit_group()
        else:
            started = cdna4.buffer_load(corner, offsets, inside)
        hint.sched_barrier()
        return started

    @gluon.jit
    def finish(self, started: Any) -> None:
        if self.route.direct:
            cdna4.async_copy.wait_group(0)
        else:
            self.buffer.store(started)

    @gluon.jit
    def read(self) -> Any:
        return (self.buffer.permute((1, 0)) if self.route.flipped else self.buffer).load(self.route.operand)
