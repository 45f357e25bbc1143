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
from gluonlite.simulator import deadlock, settings
from gluonlite.simulator.arguments import ByValue, HostArray
from gluonlite.simulator.code import Builder, InstructionSet
from gluonlite.simulator.group import Group
from gluonlite.simulator.machine import Block, Cluster, Launch
from gluonlite.simulator.translate import prepare
from gluonlite.simulator.values import Value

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


def _bind(launch: Launch, arguments: list[Any], reachable: Sequence[HostArray]) -> list[Value]:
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


def _warp_ranges(code: Builder, alone: bool) -> list[range]:
    """The warps that run together: as many as are in the same partitions."""
    program = code.program
    cuts = {edge for partition in program.partitions for edge in (partition.warps.start, partition.warps.stop)}
    cuts |= set(range(program.total_warps + 1)) if alone else {0, program.total_warps}
    return list(itertools.starmap(range, itertools.pairwise(sorted(cuts))))


class _Scheduler:
    def __init__(self, launch: Launch, file: list[Value]) -> None:
        self._launch, self._file = launch, file
        seed, blocks, (x, y, z) = launch.settings.seed, launch.settings.blocks, launch.grid
        self._random = None if seed is None else random.Random(int(seed))
        self._ranges = _warp_ranges(launch.code, alone=seed is not None)
        self._files: dict[tuple[int, range], list[Value]] = {}
        for block in blocks or ():
            if any(index >= extent for index, extent in zip(block, launch.grid, strict=True)):
                fix = "choose blocks inside the grid in `simulator.configure`"
                raise LaunchError(f"block {block} is outside the grid {launch.grid}", fix=fix)
        self.clusters: Sequence[int] = (
            range(x * y * z) if blocks is None else [i + x * (j + y * k) for i, j, k in blocks]
        )
        if self._random is not None:
            self.clusters = self._random.sample(self.clusters, len(self.clusters))

    def _start_group(self, block: Block, warps: range) -> Group:
        group = Group(block, warps)
        if (block.rank, warps) not in self._files:
            file = self._files[block.rank, warps] = list(self._file)
            for step in self._launch.code.prologue:
                step(file, group)
        group.file = list(self._files[block.rank, warps])
        return group

    def _start(self, number: int) -> list[Group]:
        blocks = Cluster(self._launch, number).blocks
        return [self._start_group(block, warps) for block in blocks for warps in self._ranges]

    def run(self, bar: Any) -> None:
        unstarted, stuck_rounds = iter(self.clusters), 0
        resident: list[list[Group]] = []
        while True:
            # Doubling keeps the cost linear when early blocks spin on late ones.
            fresh = [self._start(number) for number in itertools.islice(unstarted, max(1, len(resident)))]
            if not fresh and not resident:
                return
            clusters, resident = fresh + resident, []
            for groups in clusters:
                if groups := self._advance(groups, bar):
                    resident.append(groups)
                else:
                    bar.update()
            stuck = all(group.stuck or group.stall for groups in resident for group in groups)
            stuck_rounds = stuck_rounds + 1 if stuck and not fresh and len(resident) == len(clusters) else 0
            if stuck_rounds == _STUCK_ROUNDS:
                if not any(group.divisible for groups in resident for group in groups):
                    raise deadlock.report([group for groups in resident for group in groups])
                resident, stuck_rounds = list(map(_divide, resident)), 0

    def _advance(self, groups: list[Group], bar: Any) -> list[Group]:
        """Run a cluster until it ends or spins, and return the groups that are left."""
        cluster = groups[0].block.cluster
        for group in groups:
            group.spinning = False
        while groups:
            if self._random is not None:
                self._random.shuffle(groups)
            moved = [group.advance() for group in groups if not group.spinning]
            groups, finished = [group for group in groups if not group.done], [group for group in groups if group.done]
            _discard(*finished, *([] if groups else [*cluster.blocks, cluster]))
            if any(moved):
                bar.update(0)
            elif any(group.spinning for group in groups):
                break
            elif any(group.divisible for group in groups):
                groups = _divide(groups)
            else:
                raise deadlock.report(groups)
        return groups


def _discard(*finished: object) -> None:
    """Break the cycles that these are in. The collector would come late, since it does not see an array's size."""
    for holder in finished:
        vars(holder).clear()


def _divide(groups: list[Group]) -> list[Group]:
    return [part for group in groups for part in (group.divide() if group.divisible else [group])]
