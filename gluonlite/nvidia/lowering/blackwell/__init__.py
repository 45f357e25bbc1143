"""Lowers Blackwell's own ops: tensor memory and `tcgen05`, launch control, gather and scatter, and packed arithmetic.

The PTX ISA orders `tcgen05` instructions between threads only if a fence stands on each side of the barrier between
them. Each of their rules brings both: `after_thread_sync` ahead of its instructions, and `before_thread_sync` behind
them. So they are ordered by whichever barrier or mbarrier lies between two ops, the author's or the compiler's.
"""

from gluonlite.nvidia.lowering.blackwell import (  # noqa: F401  (registers their rules)
    commit,
    copy,
    launch_control,
    mma,
    packed,
    tma_rows,
    transfers,
    views,
)
