"""Synchronising the blocks of a cluster."""

from gluonlite.ir import ops
from gluonlite.language._builtin import builtin, emit, static_flag

__all__ = ["barrier"]


@builtin
def barrier(relaxed: bool = False) -> None:
    """Waits for every thread of every block in the cluster. A `relaxed` barrier orders no memory."""
    emit(ops.cluster_barrier, relaxed=static_flag(relaxed, "relaxed"))
