"""A ring of shared-memory stages between one producer and its consumers."""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.language.nvidia.hopper import mbarrier


@gluon.aggregate
class Ring:
    """The mbarriers that say when each stage is full, and when it is empty again.

    Both sides count their iterations from 0, and iteration `i` uses stage `i % stages`. One trip round all the stages
    is a lap, and the parity of the lap is the phase to wait for.
    """

    full: gl.shared_memory_descriptor
    empty: gl.shared_memory_descriptor

    @gluon.jit
    def create(stages: gl.constexpr, consumers: gl.constexpr) -> Any:
        """In a cluster, a multicast fills a stage in every CTA, so every CTA's consumers must be done with it."""
        full = mbarrier.allocate_mbarrier(stages)
        empty = mbarrier.allocate_mbarrier(stages)
        for stage in gl.static_range(stages):
            mbarrier.init(full.index(stage), 1)
            mbarrier.init(empty.index(stage), consumers * gl.num_ctas())
        return Ring(full, empty)

    @gluon.jit
    def stage(self, iteration: Any) -> Any:
        return (iteration.to(gl.uint32) % self.full.shape[0]).to(gl.int32)

    @gluon.jit
    def lap(self, iteration: Any) -> Any:
        return (iteration.to(gl.uint32) // self.full.shape[0]).to(gl.int32)

    @gluon.jit
    def acquire(self, iteration: Any, size_bytes: gl.constexpr) -> Any:
        """Waits for the stage to be free. Returns it, and the mbarrier for copies of `size_bytes` to signal."""
        stage = self.stage(iteration)
        mbarrier.wait(self.empty.index(stage), self.lap(iteration) ^ 1)  # the first lap passes at once
        mbarrier.expect(self.full.index(stage), size_bytes)
        return stage, self.full.index(stage)

    @gluon.jit
    def wait(self, iteration: Any) -> Any:
        """Waits for the stage to be filled, and returns it."""
        stage = self.stage(iteration)
        mbarrier.wait(self.full.index(stage), self.lap(iteration))
        return stage

    @gluon.jit
    def release(self, iteration: Any, pred: Any = True) -> None:
        """Tells the producer that this consumer is done with the stage."""
        mbarrier.arrive(self.empty.index(self.stage(iteration)), pred=pred, all_ctas=True)


@gluon.aggregate
class SteppedRing(Ring):
    """A ring whose iterations are (stage, parity of the lap), which saves a tight loop from dividing.

    Both sides start at `first()`, and go on with `after`.
    """

    @gluon.jit
    def create(stages: gl.constexpr, consumers: gl.constexpr) -> Any:
        ring = Ring.create(stages, consumers)
        return SteppedRing(ring.full, ring.empty)

    @gluon.jit
    def first(self) -> Any:
        return gl.to_tensor(0), gl.to_tensor(0)

    @gluon.jit
    def after(self, iteration: Any) -> Any:
        stage, parity = iteration
        ends_lap = stage == self.full.shape[0] - 1
        return gl.where(ends_lap, 0, stage + 1), parity ^ ends_lap.to(gl.int32)

    @gluon.jit
    def stage(self, iteration: Any) -> Any:
        return iteration[0]

    @gluon.jit
    def lap(self, iteration: Any) -> Any:
        return iteration[1]

    @gluon.jit
    def drain(self, iteration: Any) -> None:
        """Waits until every consumer in the cluster has released all that the producer filled before `iteration`."""
        for _ in range(self.full.shape[0]):
            mbarrier.wait(self.empty.index(self.stage(iteration)), self.lap(iteration) ^ 1)
            iteration = self.after(iteration)
