"""Decides what runs next.

Clusters run one after another, and the groups of a cluster take turns as they stall. Other clusters start early only
when one spins on global memory. The checks go by happens-before, so they do not depend on this order.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from gluonlite.core.errors import LaunchError
from gluonlite.core.program import Program
from gluonlite.simulator import settings
from gluonlite.simulator.arguments import ByValue, HostArray
from gluonlite.simulator.execute.cohort import Cohort
from gluonlite.simulator.execute.machine import CTA, Cluster, Launch
from gluonlite.simulator.report import deadlock
from gluonlite.simulator.translate.steps import InstructionSet, StepCode
from gluonlite.simulator.translate.translator import prepare
from gluonlite.simulator.values import Numbers

_STRUCTURE_ALIGNMENT = 128
_STUCK_ROUNDS = 8


def run(
    program: Program,
    models: InstructionSet,
    grid: tuple[int, int, int],
    arguments: Sequence[Any],
    reachable: Sequence[HostArray] = (),
) -> None:
    """Run `program` over a `grid` of clusters, with a number, `HostArray` or `ByValue` for each parameter.

    The pointer to global scratch memory is not among the `arguments`. The kernel may also use the `reachable`
    arrays, by their host addresses.
    """
    from tqdm import tqdm

    chosen = settings.CURRENT.get()
    with np.errstate(all="ignore"), closing((launch := Launch(prepare(program, models), grid, chosen)).memory):
        scheduler = _Scheduler(launch, _bind(launch, list(arguments), reachable))
        hidden = None if chosen.progress is None else not chosen.progress
        name, total = f"simulating {program.function.name}", len(scheduler.clusters)
        with tqdm(desc=name, total=total, unit="block", delay=2, leave=False, disable=hidden, miniters=0) as bar:
            scheduler.run(bar)


def _aligned_bytes(size: int) -> np.ndarray:
    room = np.zeros(size + _STRUCTURE_ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _STRUCTURE_ALIGNMENT :][:size]


def _bind(launch: Launch, arguments: list[Any], reachable: Sequence[HostArray]) -> list[Numbers]:
    """A register file that holds the constants and the arguments."""
    code, program, memory = launch.code, launch.program, launch.memory
    if program.global_scratch_bytes:
        size = program.global_scratch_bytes * math.prod(launch.grid) * program.options.num_ctas
        arguments.append(HostArray(_aligned_bytes(size), "global scratch"))
    file = list(code.file)
    for (slot, dtype), argument in zip(code.parameters, arguments, strict=True):
        if isinstance(argument, ByValue):
            packed = np.frombuffer(argument.pack(memory.place(argument.array)), np.uint8)
            structure = _aligned_bytes(len(packed))
            structure[:], structure.flags.writeable = packed, False
            argument = HostArray(structure, f"descriptor of {argument.array.name}")
        if isinstance(argument, HostArray):
            file[slot] = dtype.type(memory.place(argument))
        elif isinstance(argument, np.generic) and argument.itemsize == dtype.itemsize:
            file[slot] = argument.view(dtype)
        else:
            file[slot] = dtype.type(int(argument) % (1 << 8 * dtype.itemsize) if dtype.kind == "u" else argument)
    for array in reachable:
        memory.place(array)
    memory.seal()
    return file


def _warp_ranges(code: StepCode, alone: bool) -> list[range]:
    """The warps that run together: as many as are in the same partitions."""
    program = code.program
    cuts = {edge for partition in program.partitions for edge in (partition.warps.start, partition.warps.stop)}
    cuts |= set(range(program.total_warps + 1)) if alone else {0, program.total_warps}
    return list(itertools.starmap(range, itertools.pairwise(sorted(cuts))))


class _Scheduler:
    def __init__(self, launch: Launch, file: list[Numbers]) -> None:
        self._launch, self._file = launch, file
        seed, blocks, (x, y, z) = launch.settings.seed, launch.settings.blocks, launch.grid
        self._random = None if seed is None else random.Random(int(seed))
        self._ranges = _warp_ranges(launch.code, alone=seed is not None)
        self._files: dict[tuple[int, range], list[Numbers]] = {}
        for block in blocks or ():
            if any(index >= extent for index, extent in zip(block, launch.grid, strict=True)):
                fix = "choose blocks inside the grid in `simulator.configure`"
                raise LaunchError(f"block {block} is outside the grid {launch.grid}", fix=fix)
        self.clusters: Sequence[int] = (
            range(x * y * z) if blocks is None else [i + x * (j + y * k) for i, j, k in blocks]
        )
        if self._random is not None:
            self.clusters = self._random.sample(self.clusters, len(self.clusters))

    def _start_cohort(self, cta: CTA, warps: range) -> Cohort:
        cohort = Cohort(cta, warps)
        if (cta.rank, warps) not in self._files:
            file = self._files[cta.rank, warps] = list(self._file)
            for step in self._launch.code.prologue:
                step(file, cohort)
        cohort.file = list(self._files[cta.rank, warps])
        return cohort

    def _start(self, number: int) -> list[Cohort]:
        ctas = Cluster(self._launch, number).ctas
        return [self._start_cohort(cta, warps) for cta in ctas for warps in self._ranges]

    def run(self, bar: Any) -> None:
        unstarted, stuck_rounds = iter(self.clusters), 0
        resident: list[list[Cohort]] = []
        while True:
            # Doubling keeps the cost linear when early blocks spin on late ones.
            fresh = [self._start(number) for number in itertools.islice(unstarted, max(1, len(resident)))]
            if not fresh and not resident:
                return
            clusters, resident = fresh + resident, []
            for cohorts in clusters:
                if cohorts := self._advance(cohorts, bar):
                    resident.append(cohorts)
                else:
                    bar.update()
            stuck = all(cohort.stuck or cohort.stall for cohorts in resident for cohort in cohorts)
            stuck_rounds = stuck_rounds + 1 if stuck and not fresh and len(resident) == len(clusters) else 0
            if stuck_rounds == _STUCK_ROUNDS:
                if not any(cohort.divisible for cohorts in resident for cohort in cohorts):
                    raise deadlock.report([cohort for cohorts in resident for cohort in cohorts])
                resident, stuck_rounds = list(map(_divide, resident)), 0

    def _advance(self, cohorts: list[Cohort], bar: Any) -> list[Cohort]:
        """Run a cluster until it ends or spins, and return the groups that are left."""
        cluster = cohorts[0].cta.cluster
        for cohort in cohorts:
            cohort.spinning = False
        while cohorts:
            if self._random is not None:
                self._random.shuffle(cohorts)
            moved = [cohort.advance() for cohort in cohorts if not cohort.spinning]
            cohorts, finished = (
                [cohort for cohort in cohorts if not cohort.done],
                [cohort for cohort in cohorts if cohort.done],
            )
            _discard(*finished, *([] if cohorts else [*cluster.ctas, cluster]))
            if any(moved):
                bar.update(0)
            elif any(cohort.spinning for cohort in cohorts):
                break
            elif any(cohort.divisible for cohort in cohorts):
                cohorts = _divide(cohorts)
            else:
                raise deadlock.report(cohorts)
        return cohorts


def _discard(*finished: object) -> None:
    """Break the cycles that these are in. The collector would come late, since it does not see an array's size."""
    for holder in finished:
        vars(holder).clear()


def _divide(cohorts: list[Cohort]) -> list[Cohort]:
    return [part for cohort in cohorts for part in (cohort.divide() if cohort.divisible else [cohort])]
