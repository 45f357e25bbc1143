"""What happens to a product before it is stored."""

from __future__ import annotations

from typing import Any, NamedTuple

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels._common.indices import indices


class Finish(NamedTuple):
    """A scale is None, a number, or a pointer with the stride from one row's or column's to the next, if any."""

    row_scale: Any = None
    column_scale: Any = None
    epilogue: Any = None
    arguments: Any = ()


@gluon.jit
def _scaled(x: Any, scale: Any, places: Any) -> Any:
    if isinstance(scale, tuple):
        x *= gl.load(scale[0] if scale[1] is None else scale[0] + places * scale[1])
    elif scale is not None:
        x *= scale
    return x


@gluon.jit
def finished(x: Any, finish: Any, row: Any, column: Any, M: Any, N: Any) -> Any:
    """The float32 tile `x` at (`row`, `column`), scaled and put through the epilogue."""
    # Indices stop at the edge, so that nothing which loads by them needs a mask.
    rows = gl.minimum(row + gl.arange(0, x.shape[0], gl.SliceLayout(1, x.type.layout)), M - 1)[:, None]
    columns = gl.minimum(column + gl.arange(0, x.shape[1], gl.SliceLayout(0, x.type.layout)), N - 1)[None, :]
    x = _scaled(_scaled(x, finish.row_scale, rows), finish.column_scale, columns)
    if finish.epilogue is not None:
        x = finish.epilogue(x, rows, columns, *finish.arguments)
    return x


@gluon.jit
def store_finished(out: Any, strides: Any, x: Any, finish: Any, row: Any, column: Any, M: Any, N: Any) -> None:
    """Stores `finished(x)` straight from registers into a matrix with any strides."""
    x = finished(x, finish, row, column, M, N)
    rows, columns = indices(x.shape, x.type.layout, row, column)
    gl.store(out + rows.to(gl.int64) * strides[0] + columns.to(gl.int64) * strides[1], x, (rows < M) & (columns < N))
