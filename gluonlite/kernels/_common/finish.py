"""What happens to a product before it is stored: scales, a bias, and then the user's epilogue."""

from __future__ import annotations

from typing import Any, NamedTuple

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels._common.indices import indices


class Finish(NamedTuple):
    """The steps to apply, in order. Each is left out if it is None.

    A scale or bias is a number, or a pointer paired with the stride from one row's or column's value to the next.
    That stride is None where one value serves them all.
    """

    row_scale: Any = None
    column_scale: Any = None
    bias: Any = None
    epilogue: Any = None
    arguments: Any = ()
    batch_keyword: str | None = None
    """The parameter through which the epilogue asks for the batch index."""
    narrowing: Any = gl.constexpr(1)
    """How many columns of the product make one column of the result: 1, or 2 for an epilogue such as SwiGLU."""


@gluon.jit
def _values(vector: Any, places: Any) -> Any:
    if isinstance(vector, tuple):
        return gl.load(vector[0] if vector[1] is None else vector[0] + places * vector[1])
    return vector


@gluon.jit
def call_epilogue(x: Any, finish: Any, batch: Any, rows: Any, columns: Any) -> Any:
    """What the user's epilogue returns for the tile `x`."""
    if finish.batch_keyword is None:
        return finish.epilogue(x, rows, columns, *finish.arguments)
    return finish.epilogue(x, rows, columns, *finish.arguments, batch=gl.cast(batch, gl.int32))


@gluon.jit
def finished(x: Any, finish: Any, corner: Any, M: Any, N: Any) -> Any:
    """What to store for the float32 tile `x`, which lies at `corner`, (batch, row, column), of an [M, N] product."""
    # An accumulator's lanes differ in an index's low three bits. Taking those apart leaves one sum for each thread, and
    # constants. Otherwise LLVM moves each of up to 64 indices out of the loop over tiles, and they spill.
    within = indices(x.shape, x.type.layout)
    rows, columns = [corner[1 + dim] + (within[dim] & 7) + (within[dim] & -8) for dim in range(2)]
    inside = rows < M, columns < N
    # Indices stop at the edge, so that nothing which loads by them needs a mask.
    rows, columns = gl.minimum(rows, M - 1), gl.minimum(columns, N - 1)
    if finish.row_scale is not None:
        x *= _values(finish.row_scale, rows)
    if finish.column_scale is not None:
        x *= _values(finish.column_scale, columns)
    if finish.bias is not None:
        x += _values(finish.bias, columns)
    if finish.epilogue is not None:
        with gl.only_where(*inside):
            result = call_epilogue(x, finish, corner[0], rows, columns)
        gl.static_assert(
            result.shape == [x.shape[0], x.shape[1] // finish.narrowing],
            "an epilogue must return a tile of the shape that it was given, or always one with half the columns",
        )
        return result
    return x


@gluon.jit
def store_finished(out: Any, strides: Any, x: Any, finish: Any, corner: Any, M: Any, N: Any) -> None:
    """Stores `finished(x)` straight from registers into a batch of matrices with any three strides."""
    result = finished(x, finish, corner, M, N)
    if finish.epilogue is not None:
        gl.barrier()  # It may have read `out`, and warps beyond the edge read the elements of others.
    rows, columns = indices(result.shape, result.type.layout, corner[1], corner[2] // finish.narrowing)
    matrix = out + gl.cast(corner[0], gl.int64) * strides[0]
    places = matrix + rows.to(gl.int64) * strides[1] + columns.to(gl.int64) * strides[2]
    gl.store(places, result, (rows < M) & (columns < N // finish.narrowing))
