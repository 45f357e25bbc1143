"""Holds the state of a launch, of its clusters and of their CTAs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gluonlite.core.program import Note
from gluonlite.simulator.memory.access import Scope, Site
from gluonlite.simulator.memory.global_memory import GlobalMemory
from gluonlite.simulator.memory.shared_memory import SharedMemory
from gluonlite.simulator.races.history import Pool
from gluonlite.simulator.races.ordering import Columns, Ordering
from gluonlite.simulator.races.releases import Directory, Horizon
from gluonlite.simulator.settings import Settings
from gluonlite.simulator.values import Numbers

if TYPE_CHECKING:
    from gluonlite.simulator.translate.steps import StepCode

T = TypeVar("T")


class LaunchState:
    def __init__(self, code: StepCode, grid: tuple[int, int, int], settings: Settings) -> None:
        self.code = code
        self.program = code.program
        self.grid = grid
        self.settings = settings
        ctas, models = self.program.options.num_ctas, code.models
        self.columns = Columns(ctas * self.program.total_warps, code.queues, ctas * models.signals_per_cta)
        self.directory = Directory()
        self.links = Pool()
        self.milestones = 0
        """This counts the clusters that have started, plus those that have finished."""
        self.unstarted: Iterator[int] = iter(())
        """This yields the clusters that are yet to start, in the order that they will."""
        self.first_files: dict[range, list[Numbers]] = {}
        """This gives the register file with which each cohort starts, by its warps' numbers in the cluster."""
        self._load_users: dict[tuple[Site, int], bool] = {}
        self.memory = GlobalMemory(self)
        self.scopes = np.array([site.kind.scope for site in code.sites], np.int8)
        self.writing = np.array([site.kind.writes for site in code.sites], bool)
        """Like `scopes`, this is indexed by site."""
        self.has_narrow_atomics = any(Scope.NONE < site.kind.scope < Scope.DEVICE for site in code.sites)

    def uses_load(self, site: Site, agent: int) -> bool:
        """Says whether `agent` may use what it reads at `site`. A warp may just drop its copy of an element."""
        if site not in self.code.flow.loaded:
            return True
        if (site, agent) not in self._load_users:
            warps, file = next(item for item in self.first_files.items() if agent in item[0])
            lanes = self.program.target.warp_size
            users = self.code.flow.users(site, file, len(warps) * lanes, lanes)
            self._load_users[site, agent] = bool(users.reshape(-1, lanes)[agent - warps.start].any())
        return self._load_users[site, agent]

    def in_one_partition(self, agent: int, other: int) -> bool:
        """Says whether two agents of a cluster work for the same partition. One that is no warp's works for any."""
        warps = [self.columns.warp_of(one) for one in (agent, other)]
        if warps[0] is None or warps[1] is None:
            return True
        (rank, warp), (other_rank, other_warp) = (divmod(one or 0, self.program.total_warps) for one in warps)
        partitions = self.program.partitions
        return rank == other_rank and any(warp in one.warps and other_warp in one.warps for one in partitions)

    def cancel_cluster(self) -> int | None:
        """Returns the next cluster that would have started, which now never does, or None if there is none."""
        number = next(self.unstarted, None)
        self.milestones += 0 if number is None else 2
        return number

    def program_id(self, cluster: int) -> tuple[int, int, int]:
        x, y, _ = self.grid
        return cluster % x, cluster // x % y, cluster // (x * y)

    def describe_cta(self, cluster: int, rank: int) -> str:
        rank_of_grid = 3 if self.grid[2] > 1 else 2 if self.grid[1] > 1 else 1
        program_id = self.program_id(cluster)
        name = program_id[0] if rank_of_grid == 1 else program_id[:rank_of_grid]
        return f"block {rank} of cluster {name}" if self.program.options.num_ctas > 1 else f"block {name}"

    def describe(self, cluster: int, rank: int, warps: range, note: Note | None = None) -> str:
        """Returns words such as "warps 4-7 (`producer`) of block 3". The `note` is of what those warps ran."""
        text = f"warp {warps.start}" if len(warps) == 1 else f"warps {warps.start}-{warps.stop - 1}"
        partitions = self.program.partitions
        names = dict.fromkeys(f"`{partition.name}`" for partition in partitions if warps.start in partition.warps)
        if note is not None and note.partition:
            names = {f"`{note.partition}`": None}
        if len(partitions) > 1 and names:
            text += f" ({' or '.join(names)})"
        return f"{text} of {self.describe_cta(cluster, rank)}"

    def describe_agent(self, cluster: int, agent: int, site: Site) -> str:
        """Returns words such as " by warp 1 of block 3" for an agent at `site`, or fewer if it is no warp's."""
        warp = self.columns.warp_of(agent)
        if warp is None:
            return f" in {self.describe_cta(cluster, 0)}" if self.program.options.num_ctas == 1 else ""
        rank, warp = divmod(warp, self.program.total_warps)
        return f" by {self.describe(cluster, rank, range(warp, warp + 1), site.note)}"


class _Stateful:
    """This holds whatever the instruction models keep."""

    @cached_property
    def _states(self) -> dict[Any, Any]:
        return {}

    def state(self, make: Callable[[Any], T]) -> T:
        """Returns `make(self)`, which is made on first use."""
        if make not in self._states:
            self._states[make] = make(self)
        return self._states[make]


class Cluster(_Stateful):
    def __init__(self, launch: LaunchState, number: int) -> None:
        self.launch = launch
        self.number = number
        self.ordering = Ordering(launch.columns)
        self.horizon = Horizon(launch.directory, number, self.ordering)
        self.ctas = [CTA(self, rank) for rank in range(launch.program.options.num_ctas)]


class CTA(_Stateful):
    def __init__(self, cluster: Cluster, rank: int) -> None:
        self.cluster = cluster
        self.rank = rank
        count = cluster.launch.program.total_warps
        self.first_warp = rank * count
        self.warps = range(self.first_warp, self.first_warp + count)
        """These are numbered through the cluster."""
        self.live_warps = set(self.warps)
        self.on_warps_ending: list[Callable[[], None]] = []

    @cached_property
    def shared(self) -> SharedMemory:
        return SharedMemory(self)

    def describe(self, warps: range, note: Note | None = None) -> str:
        """Returns words for these warps, which are numbered within the CTA, and which ran the instruction of `note`."""
        return self.cluster.launch.describe(self.cluster.number, self.rank, warps, note)

    def end_warps(self, warps: list[int]) -> None:
        self.live_warps.difference_update(warps)
        for react in self.on_warps_ending:
            react()
        if not self.live_warps and "shared" in vars(self):
            self.shared.check_exit()
