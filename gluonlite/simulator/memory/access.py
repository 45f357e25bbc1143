"""Who touches memory, from which line, and how."""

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
    """The threads with which an access is atomic."""

    NONE = 0
    CTA = 1
    CLUSTER = 2
    DEVICE = 3


@dataclass(frozen=True)
class AccessKind:
    """A way of touching memory, with the words that a report needs."""

    noun: str
    writes: bool
    scope: Scope = Scope.NONE
    remedy: str = ""
    """For an asynchronous access: how to wait for it."""
    fence: str = ""
    """For an access that bypasses the ordinary path to shared memory: the fence it needs after ordinary ones."""


LOAD, STORE = AccessKind("load", writes=False), AccessKind("store", writes=True)
_AWAIT_COPY = "call `async_copy.commit_group()`, then `async_copy.wait_group(n)` with few enough groups left pending"
COPY_READ, COPY_WRITE = (AccessKind("async copy", writes, remedy=_AWAIT_COPY) for writes in (False, True))


@dataclass(eq=False)
class Site:
    """A source line that makes one kind of access."""

    index: int
    kind: AccessKind
    note: Note
    _strangers: np.ndarray | None = None

    def strangers(self, sites: list[Site]) -> np.ndarray:
        """Which of the program's `sites` touch only other buffers than this one's."""
        if self._strangers is None:
            own = set(self.note.buffers)
            self._strangers = np.array([bool(x.note.buffers) and own.isdisjoint(x.note.buffers) for x in sites])
        return self._strangers


# Shadow memory records an access as one int64 stamp: the agent's time, the agent, and the site. 0 is "never".
SITE_BITS, AGENT_BITS = 15, 23
TIME_SHIFT = SITE_BITS + AGENT_BITS
SITE_MASK, AGENT_MASK = (1 << SITE_BITS) - 1, (1 << AGENT_BITS) - 1
LONGEST_TIME = 1 << 62 - TIME_SHIFT


def too_large(what: str) -> UnsupportedError:
    fix = "simulate a smaller problem, or launch inside `with gluonlite.simulator.configure(checks=False)`"
    return UnsupportedError(f"the race checks cannot follow {what}", fix=fix)


@dataclass
class MemoryAccess:
    """One instruction's accesses. They are made by one or more actors: warps, or the units that work for them."""

    site: Site
    cta: CTA
    clocks: np.ndarray
    """For each actor, what happened before."""
    agents: np.ndarray
    times: np.ndarray
    actors: np.ndarray
    """For each address, who touches it. One item stands for all."""
    base: int | None = None
    """For an access through a descriptor, this is the address at which the descriptor's array starts."""

    def stamps(self, agents: np.ndarray) -> np.ndarray:
        """A column with the stamp for each address, given the actors' numbers in that shadow memory."""
        return (self.times << TIME_SHIFT | agents << SITE_BITS | self.site.index)[self.actors, None]

    def actor(self, index: int) -> int:
        return int(self.actors[index if len(self.actors) > 1 else 0])

    def part(self, chosen: np.ndarray) -> MemoryAccess:
        """The access to the `chosen` addresses."""
        actors = self.actors[chosen] if len(self.actors) > 1 else self.actors
        return MemoryAccess(self.site, self.cta, self.clocks, self.agents, self.times, actors, self.base)


ONE_ACTOR = np.zeros(1, np.intp)


def lone_access(site: Site, cta: CTA, clock: np.ndarray, agent: int, time: int) -> MemoryAccess:
    """An access whose addresses all belong to one actor."""
    return MemoryAccess(site, cta, clock[None], np.array([agent]), np.array([time]), ONE_ACTOR)
