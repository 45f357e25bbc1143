"""Ordering against the asynchronous units, and against the previous kernel."""

from gluonlite.ir import ops
from gluonlite.language._builtin import builtin, emit, static_flag


@builtin
def fence_async_shared(cluster: bool = False) -> None:
    """Orders ordinary accesses to shared memory, or with `cluster` the cluster's, before later TMA copies and MMAs."""
    emit(ops.fence_async_shared, cluster=static_flag(cluster, "cluster"))


@builtin
def gdc_wait() -> None:
    """Under `launch_pdl=True`, waits until the stream's previous kernel is done and its writes are visible."""
    emit(ops.grid_dependency_wait)


@builtin
def gdc_launch_dependents() -> None:
    """Lets the stream's next kernel start early, if that is launched with `launch_pdl=True`."""
    emit(ops.launch_dependents)
