"""Where a program stands in the grid, and its warps and CTAs."""

from __future__ import annotations

from gluonlite.core.dtypes import int32
from gluonlite.ir import ops
from gluonlite.language._builtin import builder, builtin, emit, static, static_int
from gluonlite.language._tensor import apply, tensor


@builtin
def program_id(axis: int) -> tensor:
    """Returns this program's index along axis 0, 1 or 2 of the grid. A program is one CTA, or one cluster of them."""
    return apply(ops.program_id, int32, axis=static_int(axis, "`axis`"))


@builtin
def num_programs(axis: int) -> tensor:
    """Returns the extent of the grid along axis 0, 1 or 2."""
    return apply(ops.num_programs, int32, axis=static_int(axis, "`axis`"))


@builtin
def num_warps() -> int:
    """Returns how many warps run this code, as a constexpr.

    Inside `warp_specialize` those are the partition's, and elsewhere the kernel's.
    """
    return builder().num_warps


@builtin
def num_ctas() -> int:
    """Returns how many CTAs a cluster has, as a constexpr."""
    return builder().options.num_ctas


@builtin
def barrier(*, cluster: bool = False) -> None:
    """Waits for every thread of the partition, or with `cluster` of the whole cluster, and orders their memory."""
    emit(ops.cluster_barrier if static(cluster, "`cluster`") and num_ctas() > 1 else ops.barrier)
