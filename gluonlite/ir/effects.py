"""What an op does besides computing its results. An op with no effects is dropped when nothing uses it.

Allocation, barrier placement and dead-code removal read these effects, so a new op needs no edit to them. An effect
names the operands and attributes that play its roles, and no pass looks for any by a name of its own. For example,
an op that arrives on the mbarrier in its operand `mbar` declares `Arrives("mbar", by="leader")`.

An op acts for its whole partition. Where `leader` is set, one thread does the work for all of them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal


class Effect:
    """Every effect derives from this class. Used as it is, it only keeps the op alive."""

    roles: ClassVar[tuple[str, ...]] = ()
    """These fields hold the name of one of the op's operands or attributes, or None."""


@dataclass(frozen=True)
class Access(Effect):
    """The op reads or writes the buffer `operand`, and is done when the next op starts."""

    roles: ClassVar[tuple[str, ...]] = ("operand",)
    operand: str
    writes: bool = False
    leader: bool = False
    remote: bool = False
    """This says whether it may reach the parts of the buffer that other CTAs hold. Cluster barriers then guard it."""
    by_quarter: bool = False
    """This says whether each of four warps has its own quarter of tensor memory, so two such accesses never race."""


@dataclass(frozen=True)
class AsyncAccess(Access):
    """The op starts an access that lasts until a wait on its `queue`, or on the mbarrier in the operand `signals`."""

    roles = ("operand", "signals")
    queue: str | None = None
    signals: str | None = None
    async_proxy: bool = True
    """This says whether it goes through the async proxy, which only a proxy fence orders against ordinary accesses."""
    tracked: bool = False
    """This says whether it instead lasts until a wait on an mbarrier that a later op which `tracks` arrives on."""


@dataclass(frozen=True)
class Commits(Effect):
    """The op closes the queue's open group of async accesses."""

    queue: str


@dataclass(frozen=True)
class Retires(Effect):
    """The op waits for the queue's groups, except for as many of the newest as the attribute `pending` says."""

    roles = ("pending",)
    queue: str
    pending: str


@dataclass(frozen=True)
class Initialises(Effect):
    """The op makes `operand` an mbarrier whose phases take as many arrivals as the attribute `count` says."""

    roles = ("operand", "count")
    operand: str
    count: str


@dataclass(frozen=True)
class Waits(Effect):
    """Every thread waits for a phase of the mbarrier `operand`."""

    roles = ("operand",)
    operand: str


@dataclass(frozen=True)
class Arrives(Effect):
    """The op counts toward a phase of the mbarrier `operand`."""

    roles = ("operand", "count", "expects")
    operand: str
    by: Literal["partition", "leader", "threads"]
    """Each warp of the `partition` could make its own share, or the `leader` makes it all, or all `threads` arrive."""
    count: str | None = None
    """This is the attribute that says how many arrivals these are, if they may be several."""
    expects: str | None = None
    """This is the operand that says how many bytes of copies the phase must also wait for."""
    scales: bool = False
    """This says whether the op's rule multiplies its count as `passes.arrivals` asks.

    If not, the mbarrier is never scaled.
    """
    tracks: bool = False
    """This says whether the arrival is held back until the partition's earlier tracked accesses are done."""


@dataclass(frozen=True)
class Holds(Effect):
    """The op keeps the buffers in `operand` allocated up to here."""

    roles = ("operand",)
    operand: str


@dataclass(frozen=True)
class Global(Effect):
    """The op reads or writes global memory."""

    writes: bool = False


@dataclass(frozen=True)
class Synchronises(Effect):
    """Every thread of the partition, or of the whole `cluster`, waits for all the others."""

    cluster: bool = False
    orders_memory: bool = True


@dataclass(frozen=True)
class JoinsBarrier(Effect):
    """The partition's warps count toward the barrier in the attribute `name`, which opens for `num_warps` of them."""

    roles = ("name", "num_warps")
    name: str
    num_warps: str
    waits: bool


class Releases(Effect):
    """The leader tells other threads that everything the partition did so far is done."""


class Acquires(Effect):
    """The leader learns that other threads are done, on behalf of the whole partition."""


class FencesProxy(Effect):
    """The op orders earlier ordinary accesses before later ones through the async proxy."""


class ReachesCluster(Effect):
    """The op signals mbarriers in other CTAs, which must be initialised and still running."""


class ReachesPair(ReachesCluster):
    """It reaches only the other CTA of its pair, and each CTA still learns from an mbarrier when its memory is free."""


class ActsForPair(ReachesPair):
    """The even CTA of a pair does the op for both, and its accesses reach both."""
