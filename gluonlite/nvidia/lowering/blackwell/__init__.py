"""Lowers tensor memory and the `tcgen05` instructions.

The PTX ISA orders these instructions between threads only if a fence stands on each side of the barrier between them.
Every rule here brings both with it: `after_thread_sync` ahead of its instructions, and `before_thread_sync` behind
them. So they are ordered by whichever barrier or mbarrier lies between two ops, the author's or the compiler's.
"""

from gluonlite.nvidia.lowering.blackwell import commit, copy, mma, transfers, views  # noqa: F401  (registers their rules)
