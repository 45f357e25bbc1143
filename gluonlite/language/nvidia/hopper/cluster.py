"""The CTAs of a cluster: telling them apart, and synchronising them."""

from gluonlite.core.dtypes import int32
from gluonlite.ir import ops
from gluonlite.language._builtin import builtin, emit, static_flag
from gluonlite.language._tensor import tensor

__all__ = ["barrier", "rank"]


@builtin
def barrier(relaxed: bool = False) -> None:
    """Waits for the partition's threads in every CTA of the cluster. A `relaxed` barrier orders no memory."""
    emit(ops.cluster_barrier, relaxed=static_flag(relaxed, "relaxed"))


@builtin
def rank() -> tensor:
    """Returns this CTA's number within its cluster, as an int32 scalar.

    Otherwise the CTAs act as one program, in which one of them stores a scalar for all. A store or an atomic that
    depends on the rank is made by each CTA for itself.
    """
    return tensor(emit(ops.cta_rank), int32)
