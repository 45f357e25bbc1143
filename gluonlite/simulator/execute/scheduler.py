"""Decides what runs next.

Clusters run one after another, and the cohorts of a cluster take turns as they stall. A cluster that spins stays
*resident* while others start. The checks go by happens-before, so they do not depend on this order.

There is a deadlock when every cohort of a cluster is stalled. There is one too when no cluster is left to start, and
the registers of all the resident ones come back to a state that they had before: whatever a loop counts or waits for
passes through its registers, so from then on it can only repeat itself.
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
from gluonlite.simulator.execute.machine import CTA, Cluster, LaunchState
from gluonlite.simulator.memory import other_arrays
from gluonlite.simulator.report import deadlock
from gluonlite.simulator.translate.steps import InstructionSet, StepCode
from gluonlite.simulator.translate.translator import prepare
from gluonlite.simulator.values import Numbers

_STRUCTURE_ALIGNMENT = 128
_ROUNDS_BETWEEN_FINGERPRINTS = 8


def run(program: Program, models: InstructionSet, grid: tuple[int, int, int], arguments: Sequence[Any]) -> None:
    """Runs `program` over a `grid` of clusters, with a number, `HostArray` or `ByValue` for each parameter.

    The pointer to global scratch memory is not among the `arguments`.
    """
    from tqdm import tqdm

    chosen = settings.CURRENT.get()
    with np.errstate(all="ignore"), closing((launch := LaunchState(prepare(program, models), grid, chosen)).memory):
        scheduler = _Scheduler(launch, _bind(launch, list(arguments)))
        hidden = None if chosen.progress is None else not chosen.progress
        name, total = f"simulating {program.function.name}", len(scheduler.clusters)
        with tqdm(desc=name, total=total, unit="block", delay=2, leave=False, disable=hidden, miniters=0) as bar:
            scheduler.run(bar)


def _aligned_bytes(size: int) -> np.ndarray:
    room = np.zeros(size + _STRUCTURE_ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % _STRUCTURE_ALIGNMENT :][:size]


def _bind(launch: LaunchState, arguments: list[Any]) -> list[Numbers]:
    """Returns a register file that holds the constants and the arguments."""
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
            file[slot] = dtype.type(memory.place(argument, slot))
            if slot in code.exposed:
                other_arrays.expose(argument)
        elif isinstance(argument, np.generic) and argument.itemsize == dtype.itemsize:
            file[slot] = argument.view(dtype)
        else:
            file[slot] = dtype.type(int(argument) % (1 << 8 * dtype.itemsize) if dtype.kind == "u" else argument)
    memory.seal()
    return file


def _warp_ranges(code: StepCode, alone: bool) -> list[range]:
    """Returns the warps of each cohort, which are as many as are in the same partitions."""
    program = code.program
    cuts = {edge for partition in program.partitions for edge in (partition.warps.start, partition.warps.stop)}
    cuts |= set(range(program.total_warps + 1)) if alone else {0, program.total_warps}
    return list(itertools.starmap(range, itertools.pairwise(sorted(cuts))))


class _Scheduler:
    def __init__(self, launch: LaunchState, file: list[Numbers]) -> None:
        self._launch, self._file = launch, file
        seed, blocks, (x, y, z) = launch.settings.seed, launch.settings.blocks, launch.grid
        self._random = None if seed is None else random.Random(int(seed))
        self._ranges = _warp_ranges(launch.code, alone=seed is not None)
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
        files, numbers = self._launch.first_files, range(cohort.rows.start, cohort.rows.stop)
        if numbers not in files:
            files[numbers] = list(self._file)
            for step in self._launch.code.prologue:
                step(files[numbers], cohort)
        cohort.file = list(files[numbers])
        return cohort

    def _start(self, number: int) -> list[Cohort]:
        self._launch.milestones += 1
        ctas = Cluster(self._launch, number).ctas
        return [self._start_cohort(cta, warps) for cta in ctas for warps in self._ranges]

    def run(self, bar: Any) -> None:
        unstarted = self._launch.unstarted = iter(self.clusters)
        quiet_rounds = 0
        resident: list[list[Cohort]] = []
        fingerprints: set[tuple[bytes, ...]] = set()
        while True:
            milestones = self._launch.milestones
            # New clusters start until as many more spin. Doubling keeps the cost linear if early ones await late ones.
            spinning = filter(None, (self._advance(self._start(number), bar) for number in unstarted))
            newcomers = list(itertools.islice(spinning, max(1, len(resident))))
            resident = newcomers + [left for cohorts in resident if (left := self._advance(cohorts, bar))]
            if not resident and self._launch.milestones == 2 * len(self.clusters):
                return
            quiet_rounds = quiet_rounds + 1 if milestones == self._launch.milestones else 0
            cohorts = list(itertools.chain(*resident)) if quiet_rounds else []
            if any(cohort.divisible for cohort in cohorts):
                resident = list(map(_divide, resident))
            elif quiet_rounds and quiet_rounds % _ROUNDS_BETWEEN_FINGERPRINTS == 0:
                fingerprint = tuple(cohort.fingerprint() for cohort in cohorts)
                if fingerprint in fingerprints:
                    raise deadlock.report(cohorts)
                fingerprints.add(fingerprint)
            elif not quiet_rounds:
                fingerprints.clear()

    def _advance(self, cohorts: list[Cohort], bar: Any) -> list[Cohort]:
        """Runs a cluster until it ends or spins, and returns the cohorts that are left."""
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
        if not cohorts:
            self._launch.milestones += 1
            bar.update()
        return cohorts


def _discard(*finished: object) -> None:
    """Breaks the cycles that these are in. The collector would come late, since it does not see an array's size."""
    for holder in finished:
        vars(holder).clear()


def _divide(cohorts: list[Cohort]) -> list[Cohort]:
    return [part for cohort in cohorts for part in (cohort.divide() if cohort.divisible else [cohort])]
