"""The race checks of global memory, where the accesses of different clusters meet."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING

import numpy as np

from gluonlite.core.errors import KernelFault
from gluonlite.simulator.memory.access import AGENT_MASK, SITE_BITS, SITE_MASK, TIME_SHIFT, MemoryAccess, Scope, Site
from gluonlite.simulator.races.history import History
from gluonlite.simulator.races.shadow import Earlier, Region, race

if TYPE_CHECKING:
    from gluonlite.simulator.execute.machine import LaunchState
    from gluonlite.simulator.memory.window import Window


class GlobalRegion(Region):
    """This region is the host's memory from `base` to `end`, which holds some arrays that overlap.

    Its stamps name agents by their numbers in the launch's directory, since they come from all clusters.
    """

    def __init__(self, launch: LaunchState, base: int, end: int) -> None:
        self.base, self.end = base, end
        self.windows: list[Window] = []
        # The ends are rounded to whole cells. That takes in a few bytes which the bounds check keeps every access from.
        data = np.frombuffer(memoryview((ctypes.c_uint8 * (end - base)).from_address(base)), np.uint8)
        super().__init__(launch, data)
        self._loads = History(len(self._last_writes), launch.links)
        """This also has the store that the last plain store replaced, which the twins of that one must follow too."""

    def _split(self, parts: int) -> None:
        super()._split(parts)
        self._loads.split(parts)

    def _stamps(self, access: MemoryAccess) -> np.ndarray:
        return access.stamps(access.cta.cluster.horizon.numbers(access.agents))

    def _unordered(self, access: MemoryAccess, stamps: np.ndarray) -> np.ndarray:
        if not stamps.any():
            return np.zeros(stamps.shape, bool)
        directory, cluster = self.launch.directory, access.cta.cluster
        numbers, times, actors = stamps >> SITE_BITS & AGENT_MASK, stamps >> TIME_SHIFT, access.actors[:, None]
        agents, same_cluster = directory.agents[numbers], directory.clusters[numbers] == cluster.number
        bad = times > access.clocks[actors, agents] * same_cluster
        if access.site.kind.scope and bad.any():
            same_cta = agents % self.launch.columns.warps // len(access.cta.warps) == access.cta.rank
            needed = np.where(same_cluster, np.where(same_cta, Scope.CTA, Scope.CLUSTER), Scope.DEVICE)
            bad &= ~self._atomic_with(access, stamps, needed)
        if bad.any():
            for actor, clock in enumerate(access.clocks):
                if (known := cluster.horizon.known(clock)) is not None:
                    bad &= (actors != actor) | (times > known[numbers])
        return bad

    def _record_loads(self, access: MemoryAccess, offsets: np.ndarray, width: int) -> None:
        if any(window.writable for window in self.windows):
            self._remember(self._loads, access, self._cells(offsets, width))

    def _check_loads(self, access: MemoryAccess, offsets: np.ndarray, width: int) -> None:
        launch = self.launch
        for stamps in self._loads.stamps(self._cells(offsets, width)) if self._loads else ():
            bad = self._unordered(access, stamps)
            for stamp in np.unique(stamps[bad]).tolist() if bad.any() else ():
                agent = int(launch.directory.agents[stamp >> SITE_BITS & AGENT_MASK])
                if not launch.uses_load(launch.code.sites[stamp & SITE_MASK], agent):
                    bad &= stamps != stamp
            if bad.any():
                self._raise(access, offsets, stamps, bad)

    def _supersede(self, site: Site, cells: np.ndarray, last_writes: np.ndarray) -> None:
        super()._supersede(site, cells, last_writes)
        self._loads.shorten(cells)
        replaced = (last_writes != 0) & (last_writes & SITE_MASK != site.index)
        self._loads.add(cells[replaced], last_writes[replaced])

    def _fault(self, access: MemoryAccess, index: int, offset: int, stamp: int) -> KernelFault:
        launch, address, number = self.launch, self.base + offset, stamp >> SITE_BITS & AGENT_MASK
        window = next((window for window in self.windows if window.low <= address < window.high), self.windows[0])
        earlier, cluster = launch.code.sites[stamp & SITE_MASK], int(launch.directory.clusters[number])
        if earlier.kind.scope and access.site.kind.scope:
            fix = 'give both atomics `scope="gpu"`'
        elif cluster == access.cta.cluster.number:
            fix = "put `gl.barrier()` between the two, or an mbarrier if they are in different partitions"
        else:
            fix = (
                "give each block its own elements, use atomics for both, or pass the data on through a flag:\n"
                "`gl.barrier()` and a releasing atomic on one side, an acquiring atomic on the other"
            )
        agent = int(launch.directory.agents[number])
        return race(access, index, window.describe(address), Earlier(cluster, agent, earlier), fix)
