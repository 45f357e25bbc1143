"""Describes the operands of a GEMM to TMA, and launches the kernel."""

from __future__ import annotations

import math
from typing import Any

from gluonlite import ArrayView
from gluonlite import language as gl
from gluonlite.kernels._common.finish import Finish
from gluonlite.kernels._common.hopper.tiles import describe
from gluonlite.kernels._common.operands import (
    has_aligned_rows,
    has_whole_rows,
    padded,
    reads_along_k,
    transposed,
    with_aligned_rows,
)
from gluonlite.kernels._common.repeats import Launch, unowned
from gluonlite.kernels._common.strided import aligned, sum_into
from gluonlite.kernels._gemm.hopper import kernel as gemm_kernel
from gluonlite.kernels._gemm.hopper import tiling as gemm_tiling
from gluonlite.kernels._gemm.hopper.schedule import plan_for, relay_for
from gluonlite.kernels._gemm.hopper.tiling import STEP_BYTES, Tiling


def _steps(a: ArrayView) -> int:
    return math.ceil(a.shape[2] * a.dtype.itemsize / STEP_BYTES)


def _choose(a: ArrayView, b: ArrayView, out: ArrayView, fast_accum: bool, device: Any) -> Tiling:
    imprecise_depth = STEP_BYTES if a.dtype.is_fp8() and not fast_accum else 0
    straddles = any((view.address | max(view.strides[1:]) * view.dtype.itemsize) % STEP_BYTES for view in (a, b))
    batch, M, N = out.shape
    problem = gemm_tiling.Problem(
        batch, M, N, _steps(a), out.dtype.itemsize, imprecise_depth, straddles, b.strides[1] == 1
    )
    return gemm_tiling.choose(problem, device.multiprocessors, device.target.shared_bytes)


def _bound(
    a: ArrayView, b: ArrayView, out: ArrayView, shape: tuple[int, ...], finish: Finish, tiling: Tiling, device: Any
) -> Launch:
    """The launch for a product of this `shape`. `a` and `b` are [outer, K], and `out` has whole rows."""
    along_k, depth, maps = (reads_along_k(a), reads_along_k(b)), STEP_BYTES // a.dtype.itemsize, []
    for view, by_rows, outer, split in zip((a, b), along_k, (tiling.rows, tiling.columns), ((1, 0), (0, 0))):
        way = 1 if by_rows else -1
        view = aligned(view if by_rows else transposed(view), device.target)
        maps.append(describe(view, (outer, depth)[::way], split[::way], tiling.cluster))
    panel = tiling.rows, gemm_tiling.panel_columns(tiling.columns, out.dtype.itemsize)
    descriptors, layouts = zip(*maps, describe(out, panel, (1, 0), tiling.cluster))
    grid, plan = plan_for(tiling, *shape, _steps(a), device.multiprocessors)
    options = {"num_warps": min(tiling.rows // 16, 8), "num_ctas": tiling.cluster, "target": device.target.name}

    def launch(like: ArrayView) -> Any:
        relay = relay_for(tiling, plan, like) if tiling.stream else None
        return gemm_kernel.gemm[(grid,)](*descriptors, plan, relay, finish, tiling, along_k, layouts, **options)

    return launch


def bind(a: ArrayView, b: ArrayView, out: ArrayView, finish: Finish, fast_accum: bool, device: Any) -> Launch | None:
    """`multiply` as one launch that can be made again, if it needs no copy and no second kernel."""
    tiling, operands = _choose(a, b, out, fast_accum, device), (unowned(a), unowned(transposed(b)))
    in_place = all(has_aligned_rows(view if reads_along_k(view) else transposed(view)) for view in operands)
    if in_place and tiling.parts == 1 and has_whole_rows(out):
        return _bound(*operands, unowned(out), out.shape, finish, tiling, device)
    return None


def multiply(
    a: ArrayView,
    b: ArrayView,
    out: ArrayView,
    finish: Finish,
    fast_accum: bool,
    device: Any,
    tiling: Tiling | None = None,
) -> Any:
    """`out = finish(a @ b)`, all with a batch dimension. Returns the compiled kernel."""
    tiling = tiling or _choose(a, b, out, fast_accum, device)
    if tiling.parts == 1 and has_whole_rows(out):
        return _bound(a, transposed(b), out, out.shape, finish, tiling, device)(a)
    split = tiling.parts > 1
    parts = with_aligned_rows((out.shape[0] * tiling.parts, *out.shape[1:]), gl.float32 if split else out.dtype, a)
    compiled = _bound(a, transposed(b), padded(parts), out.shape, Finish() if split else finish, tiling, device)(a)
    sum_into(out, parts, tiling.parts, finish if split else Finish(), device.target, early=split)
    return compiled
