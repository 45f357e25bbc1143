"""Forward dataflow over structured control flow. A state is a set of things that may be true."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from gluonlite.ir import Block, Kernel, Op, ops

State = frozenset[Any]
NOTHING: State = frozenset()
LOOPS = (ops.for_, ops.while_)


class Forward(ABC):
    """Subclasses say in `step` what an op does to the state. A loop is rerun until its entry state stops growing."""

    @abstractmethod
    def step(self, op: Op, state: State) -> State: ...

    def run(self, block: Block, state: State = NOTHING) -> State:
        for op in block.ops:
            if op.declaration in LOOPS:
                state = self.loop(op, state)
            elif op.declaration is ops.if_:
                state = self.branch(op, state)
            elif op.declaration is ops.warp_specialize:
                state = self.partitions(op, state)
            else:
                state = self.step(op, state)
        return state

    def branch(self, op: Op, state: State) -> State:
        return NOTHING.union(*(self.run(region, state) for region in op.regions))

    def loop(self, op: Op, state: State) -> State:
        *test, body = op.regions
        while True:
            tested = self.run(test[0], state) if test else state
            grown = state | self.run(body, tested)
            if grown == state:
                return tested
            state = grown

    def partitions(self, op: Op, state: State) -> State:
        state = self.step(op, state)
        return self.step(op, NOTHING.union(*(self.run(region, state) for region in op.regions)))


def walk_with_warps(kernel: Kernel) -> Iterator[tuple[Op, int, tuple[Op, ...]]]:
    """Yields every op in order, with the number of warps that run it and the ops around it, outermost first."""

    def walk(block: Block, warps: int, around: tuple[Op, ...]) -> Iterator[tuple[Op, int, tuple[Op, ...]]]:
        for op in block.ops:
            yield op, warps, around
            for region, own in zip(op.regions, ops.region_warps(op, warps)):
                yield from walk(region, own or warps, (*around, op))

    return walk(kernel.body, kernel.options.num_warps, ())
