"""Describes the operands of a GEMM to TMA, and launches the kernel."""

from __future__ import annotations

import math
from typing import Any

from gluonlite import ArrayView
from gluonlite import language as gl
from gluonlite.kernels._finish import Finish, aligned, sum_into
from gluonlite.kernels._hopper import gemm_kernel, gemm_tiling
from gluonlite.kernels._hopper.gemm_schedule import plan_for, relay_for
from gluonlite.kernels._hopper.gemm_tiling import STEP_BYTES, Tiling
from gluonlite.kernels._hopper.tiles import describe
from gluonlite.kernels._operands import has_aligned_rows, padded, transposed, with_aligned_rows


def _operand(view: ArrayView, outer: int, is_split: bool, cluster: int, target: Any) -> tuple[Any, Any, bool]:
    """For a batch of [outer, K] matrices: a descriptor, the layout of a tile, and whether its rows run along K."""
    depth = STEP_BYTES // view.dtype.itemsize
    # wgmma can read 16-bit tiles either way round.
    if view.dtype.itemsize == 2 and not has_aligned_rows(view) and abs(view.strides[1]) <= abs(view.strides[2]):
        return *describe(aligned(transposed(view), target), (depth, outer), (0, int(is_split)), cluster), False
    return *describe(aligned(view, target), (outer, depth), (int(is_split), 0), cluster), True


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
    (batch, M, N), target = out.shape, device.target
    steps = math.ceil(a.shape[2] * a.dtype.itemsize / STEP_BYTES)
    imprecise_depth = STEP_BYTES if a.dtype.is_fp8() and not fast_accum else 0
    straddles = any((view.address | max(view.strides[1:]) * view.dtype.itemsize) % STEP_BYTES for view in (a, b))
    problem = gemm_tiling.Problem(batch, M, N, steps, out.dtype.itemsize, imprecise_depth, straddles, b.strides[1] == 1)
    tiling = tiling or gemm_tiling.choose(problem, device.multiprocessors, target.shared_bytes)
    # TMA stores whole 16 bytes, even past the end of a row.
    direct = tiling.parts == 1 and has_aligned_rows(out) and N * out.dtype.itemsize % 16 == 0
    dtype = gl.float32 if tiling.parts > 1 else out.dtype
    written = out if direct else with_aligned_rows((batch * tiling.parts, M, N), dtype, a)
    inside, after = (Finish(), finish) if tiling.parts > 1 else (finish, Finish())

    left, left_layout, left_along_k = _operand(a, tiling.rows, True, tiling.cluster, target)
    right, right_layout, right_along_k = _operand(transposed(b), tiling.columns, False, tiling.cluster, target)
    panel = tiling.rows, gemm_tiling.panel_columns(tiling.columns, dtype.itemsize)
    result, result_layout = describe(written if direct else padded(written), panel, (1, 0), tiling.cluster)
    grid, plan = plan_for(tiling, batch, M, N, steps, device.multiprocessors)
    relay = relay_for(tiling, plan, a) if tiling.stream else None
    compiled = gemm_kernel.gemm[(grid,)](
        *(left, right, result, plan, relay, inside, tiling),
        along_k=(left_along_k, right_along_k),
        layouts=(left_layout, right_layout, result_layout),
        num_warps=min(tiling.rows // 16, 8),
        num_ctas=tiling.cluster,
        target=target.name,
    )
    if not direct:
        sum_into(out, written, tiling.parts, after, target, early=tiling.parts > 1)
    return compiled
