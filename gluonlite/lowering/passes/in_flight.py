"""Follows each async access from the op that starts it to the waits that may retire it."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from gluonlite.core.errors import CompilationError
from gluonlite.ir import Kernel, Op, TensorType, Value, ops
from gluonlite.ir.effects import AsyncAccess, Commits, Retires
from gluonlite.lowering.passes.dataflow import LOOPS, NOTHING, Forward, State


class Started(NamedTuple):
    op: Op
    access: AsyncAccess

    @property
    def operand(self) -> Value:
        return self.op[self.access.operand]


class InFlight(Forward):
    """The state holds each access with the number of groups that its queue has committed since, capped at the largest
    wait.

    `during[op]` may be in flight when `op` starts, `retired[op]` may end there, and `at_exit` may never end. The ops
    in `overwritten` have a register operand that may be given a new value while they read it.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.during: dict[Op, set[Started]] = defaultdict(set)
        self.retired: dict[Op, dict[Started, None]] = defaultdict(dict)
        waits = [op[effect.pending] for op in kernel.body.walk() for effect in op.effects_of(Retires)]
        self._oldest = max(waits, default=0) + 1
        bodies = (op.regions[-1] for op in kernel.body.walk() if op.declaration in LOOPS)
        self._next = {
            own: (new, body.ops[-1]) for body in bodies for own, new in zip(body.arguments[::-1], body.yielded[::-1])
        }
        self.overwritten: dict[Op, Value] = {}
        self.at_exit: set[Started] = set()
        self.at_exit |= {started for started, _ in self.run(kernel.body)}

    def partitions(self, op: Op, state: State) -> State:
        # Queues belong to threads, so only the first partition goes on with what the kernel's warps started.
        self.step(op, state)
        first, *workers = op.regions
        for worker in workers:
            self.at_exit |= {started for started, _ in self.run(worker, NOTHING)}
        return self.run(first, state)

    def step(self, op: Op, state: State) -> State:
        if state:
            self.during[op].update(started for started, _ in state)
            self._check_registers(op, state)
        for effect in op.effects:
            if isinstance(effect, AsyncAccess) and effect.queue:
                state |= {(Started(op, effect), 0)}
            elif isinstance(effect, Commits):
                state = frozenset((s, min(age + (s.access.queue == effect.queue), self._oldest)) for s, age in state)
            elif isinstance(effect, Retires):
                done = {(s, age) for s, age in state if s.access.queue == effect.queue and age > op[effect.pending]}
                self.retired[op].update(dict.fromkeys(started for started, _ in done))
                state -= done
        return state

    def _check_registers(self, op: Op, state: State) -> None:
        """In a loop, computing a value again overwrites the registers that held it. A copy helps, but only one."""
        for started, _ in state:
            operand = started.operand
            if not isinstance(operand.type, TensorType):
                continue
            new, end_of_iteration = self._next.get(operand, (operand, None))
            if op in (end_of_iteration, new.op if new is operand else _maker(new)):
                self.overwritten[started.op] = new
            if started.op is op and op in self.overwritten:
                raise CompilationError(
                    f"{new.describe('the A operand')} is computed again while an MMA may still read it",
                    cause=f"it is in registers, and the MMA at {op.location} starts again before it is retired",
                    fix="wait for it first, with `warpgroup_mma_wait(0, ...)`, or pass the operand in shared memory",
                    location=(new.op or op).location,
                )


def _maker(value: Value) -> Op | None:
    """Returns the op that computes a value, rather than those that hand it on."""
    op = value.op
    if op is not None and op.declaration is ops.convert_layout:
        return _maker(op["x"])
    if op is not None and op.has(Retires):
        return next((_maker(source) for source, result in op.declaration.flows(op) if result is value), op)
    return op
