"""What an op does besides computing its results. An op with no effects is dropped when nothing uses it.

Allocation, barrier placement and dead-code removal read these, so a new op needs no edit to them. `operand` names one
of the op's operands. An op acts for its whole partition; `leader` says that one thread does the work for all.
"""

from __future__ import annotations

from dataclasses import dataclass


class Effect:
    """Any effect. Used as it is, it only keeps the op alive."""


@dataclass(frozen=True)
class Access(Effect):
    """Reads or writes shared memory, and is done when the next op starts."""

    operand: str
    writes: bool = False
    leader: bool = False


@dataclass(frozen=True)
class AsyncAccess(Access):
    """Starts an access that lasts until a wait on its `queue`, or on the mbarrier in the operand `signals`."""

    queue: str | None = None
    signals: str | None = None
    async_proxy: bool = True
    """Whether it goes through the async proxy, which only a proxy fence orders against ordinary accesses."""


@dataclass(frozen=True)
class Commits(Effect):
    """Closes the queue's open group of async accesses."""

    queue: str


@dataclass(frozen=True)
class Retires(Effect):
    """Waits for all but the newest `op["pending"]` groups of the queue."""

    queue: str


@dataclass(frozen=True)
class Waits(Effect):
    """Every thread waits for a phase of an mbarrier."""

    operand: str


@dataclass(frozen=True)
class Arrives(Effect):
    """Counts toward a phase of an mbarrier.

    `by` is `partition` if each warp could make its own share of the arrival, `leader` if one thread must make it
    all, and `threads` if the author counts every thread.
    """

    operand: str
    by: str


@dataclass(frozen=True)
class Holds(Effect):
    """Keeps buffers allocated up to here."""

    operand: str


@dataclass(frozen=True)
class Global(Effect):
    """Reads or writes global memory."""

    writes: bool = False


class Releases(Effect):
    """The leader tells other threads that everything the partition did so far is done."""


class Acquires(Effect):
    """The leader learns that other threads are done, on behalf of the whole partition."""


class Synchronises(Effect):
    """Every thread of the partition waits for all the others."""


class FencesProxy(Effect):
    """Orders earlier ordinary accesses before later ones through the async proxy."""


class ReachesCluster(Effect):
    """Touches the shared memory of other blocks, which must be ready for it and still running."""
