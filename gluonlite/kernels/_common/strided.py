"""The kernel that sums and copies with any strides, and the copies that make operands fit for tiles."""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import ArrayView
from gluonlite import language as gl
from gluonlite.kernels._common.finish import Finish, store_finished
from gluonlite.kernels._common.indices import indices
from gluonlite.kernels._common.operands import (
    batch_strides,
    has_aligned_rows,
    has_whole_rows,
    padded,
    reads_along_k,
    transposed,
    with_aligned_rows,
)

_ROWS, _COLUMNS = 16, 64


@gluon.jit(do_not_specialize=["M"])
def _sum_kernel(
    source: Any,
    source_strides: Any,
    out: Any,
    out_strides: Any,
    M: Any,
    N: Any,
    finish: Any,
    PARTS: gl.constexpr,
    layout: gl.constexpr,
) -> None:
    across, down = gl.cdiv(N, _COLUMNS), gl.cdiv(M, _ROWS)
    tile = gl.program_id(0)
    batch, row, column = (tile // across // down).to(gl.int64), tile // across % down * _ROWS, tile % across * _COLUMNS
    rows, columns = indices((_ROWS, _COLUMNS), layout, row, column)
    inside = (rows < M) & (columns < N)
    rows, columns = rows.to(gl.int64), columns.to(gl.int64)
    source += rows * source_strides[1] + columns * source_strides[2]
    total = gl.zeros([_ROWS, _COLUMNS], gl.float32, layout)
    for part in gl.static_range(PARTS):
        loaded = gl.load(source + (batch * PARTS + part) * source_strides[0], inside).to(gl.float32)
        total = loaded if part == 0 else total + loaded
    store_finished(out, out_strides, total, finish, (batch, row, column), M, N)


def sum_into(out: ArrayView, source: ArrayView, parts: int, finish: Finish, target: Any) -> None:
    """`out[b] = finish(sum of source[b * parts : (b + 1) * parts])`, in order, for any strides."""
    batch, M, N = *out.shape[:2], out.shape[2] * int(finish.narrowing)
    lanes = target.warp_size
    layout = gl.BlockedLayout([1, 8], [lanes // 8, 8], [4, 1], [1, 0])
    grid = (batch * gluon.cdiv(M, _ROWS) * gluon.cdiv(N, _COLUMNS),)
    arguments = source, batch_strides(source), out, batch_strides(out), M, N, finish, parts, layout
    _sum_kernel[grid](*arguments, target=target.name)


def aligned(view: ArrayView, target: Any) -> ArrayView:
    """A batch of matrices as it is if its rows are aligned, or else a copy that has them so."""
    if has_aligned_rows(view):
        return view
    copy = with_aligned_rows(view.shape, view.dtype, view)
    sum_into(copy, view, 1, Finish(), target)
    return copy


def in_whole_vectors(view: ArrayView, target: Any) -> tuple[ArrayView, bool]:
    """A batch of [outer, K] matrices, or their transposes, in rows of whole aligned 16 bytes. Says if rows run along K.

    It is a copy, whose rows end in zeros, if need be.
    """
    along_k = reads_along_k(view)
    view = view if along_k else transposed(view)
    if has_whole_rows(view):
        return view, along_k
    copy = with_aligned_rows(view.shape, view.dtype, view)
    if padded(copy).shape != view.shape:
        sum_into(padded(copy), padded(copy), 0, Finish(), target)
    sum_into(copy, view, 1, Finish(), target)
    return padded(copy), along_k
