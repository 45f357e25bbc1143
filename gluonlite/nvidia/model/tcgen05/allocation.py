"""Models the allocation and the release of tensor memory.

Other CTAs may share the multiprocessor, so a kernel cannot count on column 0. It gets the highest free columns here,
which shows up one that does. The two CTAs of a pair wait for each other at every request, as they may on a card, but
that orders none of their accesses, as they need not.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gluonlite.core.errors import KernelFault
from gluonlite.nvidia.model.assembly import Instruction, model
from gluonlite.nvidia.model.loads import SHARED
from gluonlite.nvidia.model.tcgen05 import groups
from gluonlite.nvidia.model.tcgen05.memory import COLUMNS, Grant, TensorMemory
from gluonlite.simulator.execute.cohort import Stall
from gluonlite.simulator.execute.machine import CTA
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.memory import checked
from gluonlite.simulator.memory.access import AccessKind, Site
from gluonlite.simulator.memory.checked import Space
from gluonlite.simulator.races.shadow import fault_at, mention
from gluonlite.simulator.values import U8, U32, Numbers

_SIZES = (32, 64, 128, 256, 512)
_ALLOCATE, _RELEASE = (AccessKind(f"{noun} of tensor memory", writes=True) for noun in ("allocation", "release"))


class _Requests:
    """This is what one CTA has asked for so far."""

    def __init__(self, cta: CTA) -> None:
        self._cta = cta
        self.made: list[str] = []
        """The CTAs of a pair must make the same requests in the same order."""
        self.last_size = COLUMNS
        self.given_up: Site | None = None
        cta.on_warps_ending.append(self._check_exit)

    def _check_exit(self) -> None:
        cta = self._cta
        for grant in () if cta.live_warps else cta.state(TensorMemory).grants:
            name = cta.cluster.launch.describe_cta(cta.cluster.number, cta.rank)
            fault = KernelFault(
                "leak",
                "this tensor memory is never freed",
                cause=f"{name} exits with these {len(grant.columns)} columns",
                fix="free them with `tcgen05.dealloc` on every path to the end of the kernel",
            )
            raise fault_at(grant.site, fault)


def _invalid(summary: str, cause: str, fix: str) -> KernelFault:
    return KernelFault("invalid-instruction", summary, cause=cause, fix=fix)


def _one_warp(threads: Threads, name: str, *values: Numbers) -> tuple[int, ...]:
    """Returns the warp that runs the instruction, and its operands."""
    threads.require_whole_warps(name)
    requests = list(dict.fromkeys(threads.each(*values)))
    if len(requests) > 1:
        cause = f"{len(threads.warps)} warps run it, with {len({request[1:] for request in requests})} sets of operands"
        raise _invalid(f"`{name}` is for one warp whose lanes agree", cause, "run it in one warp only")
    return requests[0]


def _meeting(what: str) -> Callable[[Threads], Stall | None]:
    """Returns the effect that waits until the other CTA of a pair has made the request that this one just made."""

    def effect(threads: Threads) -> Stall | None:
        cta, peer = threads.cta, threads.cta.cluster.ctas[threads.cta.rank ^ 1]
        own, other = cta.state(_Requests).made, peer.state(_Requests).made
        if len(other) >= len(own):
            if other[len(own) - 1] != own[-1]:
                cause = f"block {cta.rank} {own[-1]}, and block {peer.rank} {other[len(own) - 1]}"
                raise _invalid("the blocks of a pair disagree", cause, "make the same requests in both, in one order")
            return None
        if not peer.live_warps:
            raise groups.left_early(cta, peer, what)
        fix = f"make both blocks of the pair reach this {what}, with no barrier between them that only one has passed"
        return Stall(lambda: (f"block {peer.rank} to join in this {what}", fix))

    return effect


def _check_request(requests: _Requests, size: int) -> None:
    if size > COLUMNS:
        cause, fix = f"it asks for {size}, and a block has {COLUMNS}", "make the buffers smaller, or keep fewer at once"
        raise KernelFault("out-of-bounds", "this needs too many columns of tensor memory", cause=cause, fix=fix)
    if size not in _SIZES:
        raise _invalid(f"{size} columns of tensor memory cannot be allocated", "", f"ask for one of {_SIZES}")
    if requests.given_up is not None:
        cause = f"the block gave up that right at {mention(requests.given_up)}"
        raise _invalid("this block may allocate no more tensor memory", cause, "give it up after the last allocation")
    if size > requests.last_size:
        cause = f"it asks for {size} columns, and that one asked for {requests.last_size}"
        raise _invalid("this allocation is larger than the one before it", cause, "allocate the largest first")


@model("tcgen05.alloc", modifiers=f"{groups.GROUP} sync aligned {SHARED}")
def _allocate(op: Instruction) -> None:
    site, members = op.code.site(_ALLOCATE), groups.group_of(op, _ALLOCATE.noun)

    def effect(threads: Threads, *values: Numbers) -> Stall | None:
        (warp, address, size), cta = _one_warp(threads, "tcgen05.alloc", *values), threads.cta
        requests, memory, clock = cta.state(_Requests), cta.state(TensorMemory), threads.ordering.clocks[warp]
        _check_request(requests, size)
        for member in members(cta):
            if cta.cluster.launch.settings.checks and not clock[member.warps.start : member.warps.stop].any():
                summary = f"this allocation is for a pair, and block {member.rank} may not have started"
                raise KernelFault("race", summary, fix="put a cluster barrier before it")
        taken = {column for grant in memory.grants for column in grant.columns}
        free = [start for start in range(0, COLUMNS, size) if taken.isdisjoint(range(start, start + size))]
        if not free:
            what = f"{size} columns of tensor memory, while its block holds {len(taken)} of the {COLUMNS}"
            return Stall(lambda: (what, "allocate fewer columns, or free some first"), suspicion=2)
        memory.grants.append(Grant(range(free[-1], free[-1] + size), site))
        requests.made.append(f"allocates {size} columns")
        requests.last_size = size
        word = np.array([[free[-1]]], U32).view(U8)
        checked.write(Space.SHARED, threads.warp_access(site, warp), np.array([address]), word)
        return None

    op.effect(effect, op.address(0), op.read(1, U32))
    if groups.size_of(op) == 2:
        op.effect(_meeting(_ALLOCATE.noun))


@model("tcgen05.dealloc", modifiers=f"{groups.GROUP} sync aligned")
def _release(op: Instruction) -> None:
    site, members = op.code.site(_RELEASE), groups.group_of(op, _RELEASE.noun)

    def effect(threads: Threads, *values: Numbers) -> None:
        (warp, address, size), cta = _one_warp(threads, "tcgen05.dealloc", *values), threads.cta
        columns, own = range(address, address + size), cta.state(TensorMemory)
        if not any(grant.columns == columns for grant in own.grants):
            cause = f"no allocation of this block has {size} columns from address {address:#x}"
            raise _invalid("this frees tensor memory that is not allocated", cause, "free each allocation once, whole")
        for memory in (member.state(TensorMemory) for member in members(cta)):
            for grant in [grant for grant in memory.grants if grant.columns == columns]:
                memory.check_idle(warp, columns)
                grant.released_at = site
        cta.state(_Requests).made.append(f"frees {size} columns from {address}")

    def finish(threads: Threads, address: Numbers) -> None:
        memory = threads.cta.state(TensorMemory)
        memory.release(next(grant for grant in memory.grants if grant.columns.start == threads.take(address)[0]))

    op.effect(effect, op.read(0, U32), op.read(1, U32))
    if groups.size_of(op) == 2:
        op.effect(_meeting(_RELEASE.noun))
    op.effect(finish, op.read(0, U32))


@model("tcgen05.relinquish_alloc_permit", modifiers=f"{groups.GROUP} sync aligned")
def _give_up(op: Instruction) -> None:
    site, members = op.code.site(_RELEASE), groups.group_of(op, "end of allocations")

    def effect(threads: Threads) -> None:
        threads.require_whole_warps("tcgen05.relinquish_alloc_permit")
        members(threads.cta)
        threads.cta.state(_Requests).given_up = site

    op.effect(effect)
