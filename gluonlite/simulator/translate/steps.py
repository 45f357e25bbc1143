"""Holds a kernel prepared for running, as basic blocks of small Python functions over a file of registers.

The translator and the instruction models write it through a `StepCode`, once for each program.
"""

from __future__ import annotations

import enum
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gluonlite.core.errors import UnsupportedError
from gluonlite.core.program import Note, Program
from gluonlite.simulator.memory.access import AccessKind, Site
from gluonlite.simulator.races.ordering import Queue
from gluonlite.simulator.translate.data_flow import Conditions, DataFlow, Sink
from gluonlite.simulator.translate.origins import Origins
from gluonlite.simulator.translate.undefined import Undefined, compiler_bug
from gluonlite.simulator.values import BOOL, UNSIGNED, EarlyUse, Numbers, PendingResult, peek

if TYPE_CHECKING:
    from gluonlite.simulator.execute.cohort import Cohort, Stall
    from gluonlite.simulator.execute.threads import Threads

Step = Callable[[list[Numbers], "Cohort"], "Stall | None"]


class Register(NamedTuple):
    slot: int
    dtype: np.dtype


class Role(enum.Enum):
    """This says what an effect does with its operands, for the data flow."""

    ACTS = enum.auto()
    """It may change memory or what other warps do, and its results come from outside the program."""
    CROSSES_LANES = enum.auto()
    """It only computes its results, from the operands of all the lanes in its warp."""
    OBSERVES = enum.auto()
    """It changes nothing that the kernel can see."""


class Edge(NamedTuple):
    """This is a branch to block `target`, which copies `sources` to that block's phis."""

    target: int
    sources: list[int]
    phis: list[int]


@dataclass
class BasicBlock:
    steps: list[Step] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    """There is one of these for each step, and then one for the branch."""
    edges: list[Edge] = field(default_factory=list)
    selector: int | None = None
    """This is the slot that says which edge to take. With no edges the threads return."""
    exported: set[int] = field(default_factory=set)
    """These slots are set here and read elsewhere. Threads that skip the block keep their old values of them."""


class InstructionSet(ABC):
    """These are a vendor's instructions. Each method that gets a `StepCode` adds the steps that do what it names."""

    queues: tuple[Queue, ...] = ()
    """Every program has these. A model adds rarer ones with `StepCode.add_queues`."""
    signals_per_cta: int = 0
    """This is the most objects, such as mbarriers, on which asynchronous copies may complete."""
    shared_start: int = 0
    """This is the address of a CTA's first byte of shared memory."""

    @abstractmethod
    def call(self, code: StepCode, name: str, operands: list[Register], result: list[np.dtype]) -> list[Register]:
        """Translates an intrinsic or a library function. Vectors and structures are flattened."""

    @abstractmethod
    def assembly(
        self, code: StepCode, text: str, constraints: str, operands: list[Register], results: list[np.dtype]
    ) -> list[Register]:
        """Translates inline assembly. Each vector is packed into one register."""

    @abstractmethod
    def bank_conflicts(self, threads: Threads, offsets: np.ndarray, width: int, writes: bool) -> int:
        """Returns the extra passes needed when each of `threads` touches `width` bytes of shared memory."""


class StepCode:
    """This gathers the steps of one program.

    What depends only on constants is computed at once. What depends only on the arguments and the thread's number
    goes to the `prologue`, which runs once for a launch rather than once for a CTA.
    """

    note: Note

    def __init__(self, program: Program, models: InstructionSet) -> None:
        self.program = program
        self.models = models
        self.queues = list(models.queues)
        self.file: list[Numbers] = []
        """This holds the constants, and None in every other slot."""
        self.parameters: list[Register] = []
        self.prologue: list[Step] = []
        self.blocks: list[BasicBlock] = []
        self.sites: list[Site] = []
        self._homes: list[BasicBlock | None] = []
        self._known: dict[Any, Any] = {}
        self.flow = DataFlow()
        self.origins = Origins(self.flow)
        self.undefined = Undefined(self)
        self.exposed: set[int] = set()
        """These are the slots of the pointer parameters whose addresses the kernel may leave in memory."""
        self._definitions: dict[int, tuple[Callable[..., Numbers], Sequence[Register]]] = {}
        self._effects: list[tuple[int, list[int], int | None]] = []
        """Each effect has the number of its block, the slots that it uses, and the slot of its guard."""

    def register(self, dtype: np.dtype, *, fixed: bool = False) -> Register:
        """Returns a new register, set in the current block or, if `fixed`, before any block runs."""
        self.file.append(None)
        self._homes.append(None if fixed else self.blocks[-1])
        return Register(len(self.file) - 1, dtype)

    def constant(self, number: Any, dtype: np.dtype) -> Register:
        if dtype.kind in "iu":
            number = int(number) % (1 << 8 * dtype.itemsize)
            value = UNSIGNED[dtype.itemsize].type(number).view(dtype)
        else:
            value = dtype.type(number)
        key = dtype, value.tobytes()
        if key not in self._known:
            self._known[key] = self.register(dtype, fixed=True)
            self.file[-1] = value
        return self._known[key]

    def value_of(self, register: Register) -> Numbers | None:
        """Returns the register's value, if it is a constant."""
        return self.file[register.slot]

    def use(self, registers: Sequence[Register], block: BasicBlock | None = None) -> list[int]:
        """Returns the slots of `registers`, which `block` (by default the current one) is going to read."""
        block = block or self.blocks[-1]
        for slot, _ in registers:
            home = self._homes[slot]
            if home is not None and home is not block:
                home.exported.add(slot)
        return [slot for slot, _ in registers]

    def add(self, step: Step) -> None:
        self.blocks[-1].steps.append(step)
        self.blocks[-1].notes.append(self.note)

    def apply(self, function: Callable[..., Numbers], dtype: np.dtype, *operands: Register) -> Register:
        """Returns the result of a pure, elementwise function."""
        result = self.compute(function, dtype, *operands)
        if self.undefined.masks:
            self.undefined.propagate(function, result, operands)
        return result

    def compute(self, function: Callable[..., Numbers], dtype: np.dtype, *operands: Register) -> Register:
        """This is `apply` for the simulator's own checks, whose results are never undefined."""
        slots = self.use(operands)
        fixed = not any(self._homes[slot] for slot in slots)
        if fixed and all(self.file[slot] is not None for slot in slots):
            self._homes.append(None)
            self.file.append(function(*(self.file[slot] for slot in slots))[()])
            result = Register(len(self.file) - 1, dtype)
        else:
            result = self.register(dtype, fixed=fixed)
            self.flow.sources[result.slot] = slots
            (self.prologue.append if fixed else self.add)(_pure_step(function, result.slot, slots))
        self._definitions[result.slot] = function, operands
        return result

    def operands_of(self, register: Register, function: Callable[..., Numbers]) -> Sequence[Register]:
        """Returns the operands from which `function` computed this register, or none if something else did."""
        definition, operands = self._definitions.get(register.slot, (None, ()))
        return operands if definition is function else ()

    def forbid(self, broken: Register, what: str) -> None:
        """Reports a bug of the compiler's if `broken` holds in any running thread. `what` says what went wrong."""
        known, (slot,), note = self.value_of(broken), self.use([broken]), self.note

        def step(file: list[Numbers], cohort: Cohort) -> None:
            if np.count_nonzero(file[slot]) and (threads := cohort.running.where(file[slot])):
                raise compiler_bug(what, threads, note)

        if known is None or known:
            self.add(step)

    def ask(self, question: Callable[[Cohort], Numbers], dtype: np.dtype, *, fixed: bool) -> Register:
        """Returns a fact about the running threads. A `fixed` one is the same in every cluster."""
        result = self.register(dtype, fixed=fixed)

        def step(file: list[Numbers], cohort: Cohort) -> None:
            file[result.slot] = np.asarray(question(cohort)).astype(dtype)[()]

        (self.prologue.append if fixed else self.add)(step)
        return result

    def effect(
        self,
        function: Callable[..., Any],
        operands: Sequence[Register] = (),
        *,
        guard: Register | None = None,
        results: Sequence[Register] = (),
        role: Role = Role.ACTS,
    ) -> list[Register]:
        """Calls `function(threads, *operands)` for the running threads whose `guard` holds, if there are any.

        It returns a row for each result, with an item for each of those threads. The other threads get the values of
        `results`. A function with no results may return a `Stall` to be called again later.
        """
        if self.undefined.masks and role is Role.ACTS:
            self.undefined.forbid([guard] if guard else [], None, "a predicate")
            self.undefined.forbid(operands, guard, "an address, or a value to be stored")
        slots, kept = self.use(operands), self.use(results)
        guard_slot = None if guard is None else self.use([guard])[0]
        made = [self.register(old.dtype) for old in results]
        made_slots = [register.slot for register in made]
        if role is Role.CROSSES_LANES:
            self.flow.sources.update(dict.fromkeys(made_slots, slots + kept))
            self.flow.across_lanes.update(made_slots)
        elif role is Role.ACTS:
            self.flow.sources.update((slot, [old]) for slot, old in zip(made_slots, kept, strict=True))
            self._effects.append((len(self.blocks) - 1, slots, guard_slot))
            self.origins.add_effect(self.note, slots, made_slots)
        span = slice(made[0].slot, made[-1].slot + 1) if made else None

        def step(file: list[Numbers], cohort: Cohort) -> Stall | None:
            threads = cohort.running if guard_slot is None else cohort.running.where(file[guard_slot])
            if span is None:
                stall = None if threads is None else function(threads, *[file[slot] for slot in slots])
                if stall is not None and threads is not None:
                    stall.some_ready |= threads.warps != cohort.running.warps
                return stall
            if threads is None:
                file[span] = [file[slot] for slot in kept]
                return None
            rows = function(threads, *[file[slot] for slot in slots])
            if threads.mask is not None:
                rows = [threads.spread(row, file[slot]) for row, slot in zip(rows, kept, strict=True)]
            assert len(rows) == len(kept)
            file[span] = rows
            return None

        self.add(step)
        if self.undefined.masks:
            self.undefined.pass_through(guard, results, made)
            if role is Role.CROSSES_LANES:
                self.undefined.forbid(operands, guard, "an instruction that other lanes take part in")
        return made

    def site(self, kind: AccessKind) -> Site:
        """Returns the current line, as a place that makes accesses of this kind."""
        key = kind, self.note.location, self.note.op, self.note.buffers, self.note.tensor_buffers
        if key not in self._known:
            self._known[key] = Site(len(self.sites), kind, self.note)
            self.sites.append(self._known[key])
        return self._known[key]

    def add_queues(self, queues: Sequence[Queue]) -> None:
        """Gives every clock of this program columns for `queues`, side by side. Other programs do not pay for them."""
        if queues[0] not in self.queues:
            self.queues += queues

    def address(self, register: Register) -> Register:
        """Declares that the current op touches memory at the address in `register`, and returns that."""
        self.origins.add_address(self.note, register.slot)
        return register

    def loaded(self, site: Site, registers: list[Register]) -> list[Register]:
        """Declares that `registers` hold what `site` loads, and returns them."""
        self.flow.loaded[site] += (register.slot for register in registers)
        return registers

    def _conditions(self, guard: int | None) -> Conditions:
        """Returns conditions that are known before any block runs, and that must all hold for `guard` to."""
        if guard is None or self._homes[guard] is None:
            return frozenset(() if guard is None else [guard])
        parts = self.operands_of(Register(guard, BOOL), operator.and_)
        return frozenset().union(*(self._conditions(part.slot) for part in parts))

    def finish(self) -> None:
        """Completes the data flow, now that the branches are known."""
        to_enter: dict[int, Conditions] = {0: frozenset()}
        for number, block in enumerate(self.blocks):
            own, to_take = to_enter.setdefault(number, frozenset()), self._conditions(block.selector)
            if block.selector is not None:
                self._effects.append((number, [], block.selector))
            for choice, edge in enumerate(block.edges):
                for phi, source in zip(edge.phis, edge.sources, strict=True):
                    self.flow.sources[phi].append(source)
                if edge.target > number:
                    on_this_path = own | to_take if choice else own
                    to_enter[edge.target] = on_this_path & to_enter.get(edge.target, on_this_path)
        for number, slots, guard in self._effects:
            used = slots if guard is None else [*slots, guard]
            self.flow.sinks.append(Sink(used, to_enter[number] | self._conditions(guard)))
        self.exposed = self.origins.exposed()

    def unsupported(self, what: str, fix: str = "run this kernel on a GPU") -> UnsupportedError:
        return UnsupportedError(f"the simulator has no model of {what}", fix=fix, location=self.note.location)

    def reinterpret(self, register: Register, dtype: np.dtype) -> Register:
        """Returns the same bits as another type: the low ones if it is narrower, extended if it is wider."""
        source = register.dtype
        if source == dtype:
            return register
        if BOOL in (source, dtype):
            return self.apply(lambda x: x.astype(dtype), dtype, register)
        if source.itemsize == dtype.itemsize:
            return self._move(lambda x: x.view(dtype), dtype, register)
        start, end = source if source.kind == "i" else UNSIGNED[source.itemsize], UNSIGNED[dtype.itemsize]
        return self._move(lambda x: x.view(start).astype(end).view(dtype), dtype, register)

    def regroup(self, registers: Sequence[Register], dtype: np.dtype) -> list[Register]:
        """Returns the bits of equally wide `registers`, lowest first, cut into items of another type."""
        old, new = registers[0].dtype.itemsize, dtype.itemsize
        if old == new:
            return [self.reinterpret(register, dtype) for register in registers]
        source, target = UNSIGNED[old], UNSIGNED[new]

        def piece(shift: int) -> Callable[[Numbers], Numbers]:
            return lambda x: (x.view(source) >> shift).astype(target).view(dtype)

        def join(*parts: Numbers) -> Numbers:
            whole = parts[0].view(source).astype(target)
            for index, part in enumerate(parts[1:], 1):
                whole = whole | part.view(source).astype(target) << 8 * old * index
            return whole.view(dtype)

        if old > new:
            return [self._move(piece(8 * at), dtype, register) for register in registers for at in range(0, old, new)]
        count = new // old
        return [self._move(join, dtype, *registers[at : at + count]) for at in range(0, len(registers), count)]

    def _move(self, function: Callable[..., Numbers], dtype: np.dtype, *operands: Register) -> Register:
        """This is `apply` for a function that only renames bits, which does not count as using a pending result."""

        def move(*values: Numbers) -> Numbers:
            try:
                return function(*values)
            except EarlyUse as use:
                return PendingResult(function(*map(peek, values)), use.ticket)

        return self.apply(move, dtype, *operands)


def _unary(function: Callable[..., Numbers], result: int, a: int, file: list[Numbers], cohort: Cohort) -> None:
    file[result] = function(file[a])


def _binary(function: Callable[..., Numbers], result: int, a: int, b: int, file: list[Numbers], cohort: Cohort) -> None:
    file[result] = function(file[a], file[b])


def _general(
    function: Callable[..., Numbers], result: int, slots: list[int], file: list[Numbers], cohort: Cohort
) -> None:
    file[result] = function(*[file[slot] for slot in slots])


def _pure_step(function: Callable[..., Numbers], result: int, slots: list[int]) -> Step:
    if len(slots) == 1:
        return partial(_unary, function, result, slots[0])
    if len(slots) == 2:
        return partial(_binary, function, result, slots[0], slots[1])
    return partial(_general, function, result, slots)
