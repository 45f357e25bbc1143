"""The search that places barriers and fences. Each kind of *guard* supplies a rule for when it is needed.

The state is the set of accesses that no guard has ordered yet. An op that conflicts with one of them gets a guard in
front of it, and the guard empties the state.
"""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

from gluonlite.core.program import Addition
from gluonlite.ir import Block, Builder, Kernel, Op
from gluonlite.ir.declare import Declaration
from gluonlite.lowering.passes.dataflow import NOTHING, Forward, State
from gluonlite.lowering.passes.memory_plan import MemoryPlan

_AT_FIRST = "in the loop's first iteration, "

Reasons = dict[Op, str]
"""Reasons map each op that needs a guard before it to the words that say why."""


class GuardSearch(Forward):
    guard: Declaration
    what: str
    """This is the guard's name in a report."""

    def __init__(self, kernel: Kernel, memory: MemoryPlan) -> None:
        self.kernel, self.memory = kernel, memory
        self._guarded: Reasons = {}
        self._loops: dict[tuple[Op, State], tuple[State, Reasons]] = {}
        self._makers: dict[Any, Op] = {}

    @abstractmethod
    def reason(self, op: Op, state: State) -> str | None:
        """Returns why `op` needs a guard before it, or None if it does not."""

    @abstractmethod
    def after(self, op: Op, state: State) -> State:
        """Returns the accesses that are still unordered once `op` has run."""

    def made_by(self, op: Op, accesses: Any) -> State:
        """Returns the accesses as a state, and remembers for `describe` that `op` made them."""
        made = frozenset(accesses)
        self._makers.update(dict.fromkeys(made, op))
        return made

    def describe(self, access: Any) -> str:
        op = self._makers[access]
        return f"the {op.name.removeprefix('gl.')} at line {op.location.line}"

    def step(self, op: Op, state: State) -> State:
        if not op.effects and op not in self.memory.scratch:
            return state
        return self.after(op, self.guard_if_needed(op, state))

    def guard_if_needed(self, op: Op, state: State) -> State:
        """Decides whether `op` gets a guard, and returns the state that it then starts in."""
        self._guarded.pop(op, None)
        if state and (reason := self.reason(op, state)):
            self._guarded[op] = reason
            return NOTHING
        return state

    def plain_loop(self, op: Op, state: State) -> State:
        return super().loop(op, state)

    def _try_loop(self, op: Op, state: State) -> tuple[State, Reasons]:
        """Returns the state after a loop and the guards inside it, without committing to those guards."""
        if (op, state) not in self._loops:
            outside, self._guarded = self._guarded, {}
            self._loops[op, state] = self.plain_loop(op, state), self._guarded
            self._guarded = outside
        return self._loops[op, state]

    def loop(self, op: Op, state: State) -> State:
        """A guard that only the first iteration needs goes before the loop."""
        result, inside = self._try_loop(op, state)
        if inside and len(self._try_loop(op, NOTHING)[1]) < len(inside):
            result, fewer = self._try_loop(op, NOTHING)
            spared = next(reason for inner, reason in inside.items() if inner not in fewer)
            inside = fewer | {op: _AT_FIRST + spared.removeprefix(_AT_FIRST)}
        for inner in (op, *op.nested()):
            self._guarded.pop(inner, None)
        self._guarded |= inside
        return result

    def place(self, state: State = NOTHING) -> State:
        """Adds the guards to the kernel, and returns the state at its end."""
        state = self.run(self.kernel.body, state)
        if self._guarded:
            self._insert(Builder(self.kernel), self.kernel.body)
        return state

    def add_guard(self, builder: Builder) -> None:
        self.guard(builder)

    def _insert(self, builder: Builder, block: Block) -> None:
        old, block.ops = block.ops, []
        for op in old:
            if op in self._guarded:
                builder.location = op.location
                with builder.inside(block):
                    self.add_guard(builder)
                self.memory.additions.append(Addition(self.what, op.location, self._guarded[op]))
            block.ops.append(op)
            for region in op.regions:
                self._insert(builder, region)
