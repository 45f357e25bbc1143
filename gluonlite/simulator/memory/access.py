"""Describes who touches memory, from which line, and how."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gluonlite.core.errors import UnsupportedError
from gluonlite.core.program import Note

if TYPE_CHECKING:
    from gluonlite.simulator.execute.machine import CTA


class Scope(enum.IntEnum):
    """This says with which threads an access is atomic."""

    NONE = 0
    CTA = 1
    CLUSTER = 2
    DEVICE = 3


@dataclass(frozen=True)
class AccessKind:
    """This is a way of touching memory, with the words that a report needs."""

    noun: str
    writes: bool
    scope: Scope = Scope.NONE
    remedy: str = ""
    """For an asynchronous access, this says how to wait for it."""
    fence: str = ""
    """An access that bypasses the ordinary path to shared memory needs this fence after ordinary accesses."""


LOAD, STORE = AccessKind("load", writes=False), AccessKind("store", writes=True)
_AWAIT_COPY = "call `async_copy.commit_group()`, then `async_copy.wait_group(n)` with few enough groups left pending"
COPY_READ, COPY_WRITE = (AccessKind("async copy", writes, remedy=_AWAIT_COPY) for writes in (False, True))


@dataclass(eq=False)
class Site:
    """This is a source line that makes one kind of access."""

    index: int
    kind: AccessKind
    note: Note
    _strangers: np.ndarray | None = None

    def strangers(self, sites: list[Site]) -> np.ndarray:
        """Says which of the program's `sites` touch only other buffers than this one's."""
        if self._strangers is None:
            own = set(self.note.buffers)
            self._strangers = np.array([bool(x.note.buffers) and own.isdisjoint(x.note.buffers) for x in sites])
        return self._strangers


# An access is recorded as one int64 *stamp*, with the agent's time, the agent and the site. A stamp of 0 is "never".
SITE_BITS, AGENT_BITS = 15, 23
TIME_SHIFT = SITE_BITS + AGENT_BITS
SITE_MASK, AGENT_MASK = (1 << SITE_BITS) - 1, (1 << AGENT_BITS) - 1
LONGEST_TIME = 1 << 62 - TIME_SHIFT


def too_large(what: str) -> UnsupportedError:
    fix = "simulate a smaller problem, or launch inside `with gluonlite.simulator.configure(checks=False)`"
    return UnsupportedError(f"the race checks cannot follow {what}", fix=fix)


@dataclass
class MemoryAccess:
    """These are one instruction's accesses. Their *actors* are warps, or the units that work for warps."""

    site: Site
    cta: CTA
    clocks: np.ndarray
    """Each actor's clock says what happened before the access."""
    agents: np.ndarray
    times: np.ndarray
    actors: np.ndarray
    """This gives the actor of each address. If it has one item, that stands for all."""
    base: int | None = None
    """For an access through a descriptor, this is the address at which the descriptor's array starts."""

    def stamps(self, agents: np.ndarray) -> np.ndarray:
        """Returns a column with the stamp for each address, given the actors' numbers in that shadow memory."""
        return (self.times << TIME_SHIFT | agents << SITE_BITS | self.site.index)[self.actors, None]

    def actor(self, index: int) -> int:
        return int(self.actors[index if len(self.actors) > 1 else 0])

    def part(self, chosen: np.ndarray) -> MemoryAccess:
        """Returns the access to the `chosen` addresses."""
        actors = self.actors[chosen] if len(self.actors) > 1 else self.actors
        return MemoryAccess(self.site, self.cta, self.clocks, self.agents, self.times, actors, self.base)


ONE_ACTOR = np.zeros(1, np.intp)


def lone_access(site: Site, cta: CTA, clock: np.ndarray, agent: int, time: int) -> MemoryAccess:
    """Returns an access whose addresses all belong to one actor."""
    return MemoryAccess(site, cta, clock[None], np.array([agent]), np.array([time]), ONE_ACTOR)
