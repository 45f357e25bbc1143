"""Joins the results of attention over several splits of the keys. Each counts in proportion to its denominator."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import gluonlite as gluon
from gluonlite import ArrayView, cdiv
from gluonlite import language as gl
from gluonlite.kernels._attention.workload import new_array
from gluonlite.kernels._common.indices import indices
from gluonlite.kernels._common.operands import reshaped
from gluonlite.language.nvidia import hopper

MOST_SPLITS = 128


@gluon.jit(do_not_specialize=["out", "strides", "heads", "queries", "splits"])
def merge_splits(
    parts: Any,
    parts_lse: Any,
    out: Any,
    strides: Any,
    lse: Any,
    heads: Any,
    queries: Any,
    splits: Any,
    DIM: gl.constexpr,
    shape: gl.constexpr,
    layout: gl.constexpr,
    EARLY: gl.constexpr,
) -> None:
    """A CTA reads some columns of one row from every split at once, as a tile of this `shape`."""
    row = gl.program_id(0).to(gl.int64)
    split, columns = indices(shape, layout, 0, gl.program_id(1) * shape[1])
    rows = split.to(gl.int64) * gl.num_programs(0) + row
    if EARLY:
        hopper.gdc_wait()
    logs = gl.load(parts_lse + rows, split < splits, -math.inf)
    values = gl.load(parts + rows * DIM + columns, (split < splits) & (columns < DIM), 0.0)
    peak = gl.max(logs)
    shares = gl.exp(logs - gl.where(peak == -math.inf, 0.0, peak))
    total = gl.sum(shares)
    merged = gl.sum(values * shares, 0)[None, :] * gl.where(total == 0, 0.0, 1 / total)
    batch, head, query = (
        gl.program_id(0) // queries // heads,
        gl.program_id(0) // queries % heads,
        gl.program_id(0) % queries,
    )
    out += batch.to(gl.int64) * strides[0] + head.to(gl.int64) * strides[1] + query.to(gl.int64) * strides[2]
    gl.store(out + columns, merged, columns < DIM)
    if lse is not None:
        gl.store(lse + row, peak + gl.log(total), gl.program_id(1) == 0)


def new_parts(out: ArrayView, splits: int) -> tuple[ArrayView, ArrayView]:
    """Makes the arrays that `merge` reads. They share one allocation, since each costs the host a tenth of a call."""
    batch, heads, queries, dim = out.shape
    rows = splits * batch * heads * queries
    whole = new_array((rows * (dim + 1),), gl.float32, out)
    parts = reshaped(whole, (splits * batch, heads, queries, dim), (heads * queries * dim, queries * dim, dim, 1))
    return parts, dataclasses.replace(whole, address=whole.address + 4 * rows * dim, shape=(rows,))


def merge(parts: ArrayView, parts_lse: Any, splits: int, out: ArrayView, lse: ArrayView | None, target: Any) -> None:
    """Fills `out` and `lse` from float32 arrays that are `splits` times as long in their first dimension."""
    batch, heads, queries, dim = out.shape
    shape, warps = ((16, 128), 1) if splits <= 16 else ((MOST_SPLITS, 32), 4)
    across = shape[1] // 4
    layout = gl.BlockedLayout([1, 4], [target.warp_size // across, across], [warps, 1], [1, 0])
    early = target.name == "sm_90a"
    merge_splits[batch * heads * queries, cdiv(dim, shape[1])](
        *(parts, parts_lse, out, out.strides, lse, heads, queries, splits, dim, shape, layout, early),
        num_warps=warps,
        launch_pdl=early,
        target=target.name,
    )
