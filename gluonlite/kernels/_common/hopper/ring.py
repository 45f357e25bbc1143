"""A ring of shared-memory stages between one producer and its consumers."""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia.hopper import mbarrier


@gluon.aggregate
class Ring:
    """The mbarriers of the stages. Both sides count their turns from 0, and turn `t` uses stage `t % stages`."""

    full: gl.shared_memory_descriptor
    empty: gl.shared_memory_descriptor

    @gluon.jit
    def create(stages: gl.constexpr, consumers: gl.constexpr) -> Any:
        """In a cluster, a multicast fills a stage in every block, so every block's consumers must be done with it."""
        full = mbarrier.allocate_mbarrier(stages)
        empty = mbarrier.allocate_mbarrier(stages)
        for stage in gl.static_range(stages):
            mbarrier.init(full.index(stage), 1)
            mbarrier.init(empty.index(stage), consumers * gl.num_ctas())
        return Ring(full, empty)  # type: ignore[call-arg]

    @gluon.jit
    def stage(self, turn: Any) -> Any:
        return (turn.to(gl.uint32) % self.full.shape[0]).to(gl.int32)

    @gluon.jit
    def lap(self, turn: Any) -> Any:
        return (turn.to(gl.uint32) // self.full.shape[0]).to(gl.int32)

    @gluon.jit
    def acquire(self, turn: Any, size_bytes: gl.constexpr) -> Any:
        """Waits for the stage to be free. Returns it, and the mbarrier for copies of `size_bytes` to signal."""
        stage = self.stage(turn)
        mbarrier.wait(self.empty.index(stage), self.lap(turn) ^ 1)  # the first lap passes at once
        mbarrier.expect(self.full.index(stage), size_bytes)
        return stage, self.full.index(stage)

    @gluon.jit
    def wait(self, turn: Any) -> Any:
        """Waits for the stage to be filled, and returns it."""
        stage = self.stage(turn)
        mbarrier.wait(self.full.index(stage), self.lap(turn))
        return stage

    @gluon.jit
    def release(self, turn: Any, pred: Any = True) -> None:
        mbarrier.arrive(self.empty.index(self.stage(turn)), pred=pred, all_ctas=True)
