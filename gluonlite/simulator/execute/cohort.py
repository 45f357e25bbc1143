"""Runs warps together, one instruction at a time, since NumPy is fastest on whole partitions."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gluonlite.core.errors import Error, KernelFault
from gluonlite.core.program import Note
from gluonlite.simulator.execute.loops import LoopWatch
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.memory.access import LONGEST_TIME, too_large
from gluonlite.simulator.values import EarlyUse, Numbers, blend, peek

if TYPE_CHECKING:
    from gluonlite.simulator.execute.machine import CTA
    from gluonlite.simulator.translate.steps import BasicBlock, Edge


@dataclass
class Stall:
    """This says why an instruction cannot finish yet."""

    explain: Callable[[], tuple[str, str]]
    """This returns what the instruction waits for, and the likely fix if that never comes."""
    some_ready: bool = False
    """This says whether some of the warps could go on alone."""
    suspicion: int = 1
    """This ranks a deadlock's likely causes: 0 if it only waits for other warps, 2 if what it awaits came in part."""


class Cohort:
    """A cohort is some consecutive warps of a CTA that run in step, with one register file across their threads.

    Threads that diverge wait at their basic blocks. The earliest block runs first, so they meet again.
    """

    def __init__(self, cta: CTA, warps: range) -> None:
        self.cta = cta
        self.warps = warps
        self.launch = cta.cluster.launch
        self.warp_size = self.launch.program.target.warp_size
        self.size = len(warps) * self.warp_size
        self.rows = slice(cta.first_warp + warps.start, cta.first_warp + warps.stop)
        self.agents = np.arange(self.rows.start, self.rows.stop)
        self.file: list[Numbers] = []
        self.running = self._everyone = Threads(self)
        self.stall: Stall | None = None
        self.done = False
        self.loops = LoopWatch(self.launch.settings.loop_limit)
        self.spinning = False
        """This is set when the cohort has given way in a loop that polls."""
        self._at = self._step = 0
        self._waiting: dict[int, np.ndarray] = {}
        self._kept: dict[int, Numbers] = {}

    @property
    def thread_numbers(self) -> np.ndarray:
        return np.arange(self.size) + self.warps.start * self.warp_size

    @property
    def note(self) -> Note:
        """This is the note of the instruction that runs next."""
        return self.launch.code.blocks[self._at].notes[self._step]

    def advance(self) -> bool:
        """Runs until the threads return, stall or spin, and says whether they got anywhere."""
        blocks, file, start = self.launch.code.blocks, self.file, (self._at, self._step, self.loops.iterations)
        self.stall, self.spinning = None, False
        step = self._step
        try:
            while not (self.done or self.spinning):
                block = blocks[self._at]
                steps = block.steps
                for step in range(self._step, len(steps)):
                    stall = steps[step](file, self)
                    if stall is not None:
                        self._step, self.stall = step, stall
                        return start != (self._at, step, self.loops.iterations)
                step = len(steps)
                self._leave(block)
        except EarlyUse as use:
            raise use.fault(block.notes[step].location) from None
        except Error as error:
            if not getattr(error, "placed", False):
                error.location = block.notes[step].location
            raise
        return True

    def _leave(self, block: BasicBlock) -> None:
        file, mask, here = self.file, self.running.mask, self._at
        choice: Numbers = 0 if block.selector is None else file[block.selector]
        if mask is None and block.edges and (block.selector is None or not choice.ndim):
            self._follow(block.edges[int(choice)], None, here)
            self._at, self._step = block.edges[int(choice)].target, 0
            return
        for slot, old in self._kept.items():
            file[slot] = blend(mask, file[slot], old)  # type: ignore[arg-type]
        running = np.ones(self.size, bool) if mask is None else mask
        for index, edge in enumerate(block.edges):
            takers = running & (choice == index)
            if takers.any():
                self._follow(edge, None if takers.all() else takers, here)
                self._waiting[edge.target] = takers | self._waiting.get(edge.target, False)
        if not block.edges:
            self._finish(running)
        if self._waiting:
            self._enter(min(self._waiting))

    def _enter(self, at: int) -> None:
        mask = self._waiting.pop(at)
        self._at, self._step = at, 0
        if mask.all():
            self.running, self._kept = self._everyone, {}
        else:
            self.running = Threads(self, mask)
            self._kept = {slot: self.file[slot] for slot in self.launch.code.blocks[at].exported}

    def _follow(self, edge: Edge, mask: np.ndarray | None, here: int) -> None:
        file = self.file
        values = [file[slot] for slot in edge.sources]
        for slot, value in zip(edge.phis, values, strict=True):
            file[slot] = value if mask is None else blend(mask, value, file[slot])
        if edge.target <= here:
            self._end_iteration()

    def _end_iteration(self) -> None:
        settings = self.launch.settings
        self.spinning = self.loops.end_iteration(self.launch.milestones)
        is_due = self.loops.iterations % 256 == 0 and settings.checks
        if is_due and self.running.ordering.clocks[:, : self.launch.columns.work].max() > LONGEST_TIME:
            raise too_large(f"a warp through more than {LONGEST_TIME:,} synchronisations")
        if self.loops.is_over_limit:
            who, limit = self.cta.describe(self.warps, self.note), settings.loop_limit
            raise KernelFault(
                "deadlock",
                "this loop does not seem to end",
                cause=f"{who} made {limit:,} iterations, which is the simulator's limit",
                fix="check the loop's condition; a wait on another block's flag must read it with an atomic\n"
                "if the loop is just long, launch inside `with gluonlite.simulator.configure(loop_limit=...)`",
            )

    def _finish(self, returning: np.ndarray) -> None:
        self.done = not self._waiting
        left = np.logical_or.reduce([np.zeros(self.size, bool), *self._waiting.values()])
        by_warp = len(self.warps), self.warp_size
        ending = returning.reshape(by_warp).any(axis=1) & ~left.reshape(by_warp).any(axis=1)
        self.cta.end_warps(self.agents[ending].tolist())

    def fingerprint(self) -> bytes:
        """Returns a digest of where the threads are and of all that their registers hold."""
        digest = hashlib.blake2b(repr((self._at, self._step)).encode())
        for value in self.file:
            if value is not None:
                digest.update(peek(value).tobytes())
        return digest.digest()

    @property
    def divisible(self) -> bool:
        """Says whether running together holds back a warp that could go on alone."""
        return len(self.warps) > 1 and (bool(self._waiting) or (self.stall is not None and self.stall.some_ready))

    def divide(self) -> list[Cohort]:
        """Returns a cohort for each warp that has not returned."""
        parts = []
        for place, warp in enumerate(self.warps):
            lanes = slice(place * self.warp_size, (place + 1) * self.warp_size)
            part = Cohort(self.cta, range(warp, warp + 1))
            part.file = [_lanes_of(value, lanes) for value in self.file]
            part.loops = copy.deepcopy(self.loops)
            part._waiting = {at: mask[lanes] for at, mask in self._waiting.items() if mask[lanes].any()}
            mask = self.running.mask
            if mask is None or mask[lanes].any():
                part._at, part._step = self._at, self._step
                if mask is not None and not mask[lanes].all():
                    part.running = Threads(part, mask[lanes])
                    part._kept = {slot: _lanes_of(value, lanes) for slot, value in self._kept.items()}
            elif part._waiting:
                for slot, value in self._kept.items():
                    part.file[slot] = _lanes_of(value, lanes)
                part._enter(min(part._waiting))
            else:
                continue
            parts.append(part)
        return parts


def _lanes_of(value: Numbers, lanes: slice) -> Numbers:
    value = peek(value)
    return value if value is None or not value.ndim else value[lanes]
