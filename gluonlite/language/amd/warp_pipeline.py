"""Ping-pong loops, in which two halves of a CTA take turns at the matrix cores."""

from __future__ import annotations

from typing import Any

from gluonlite.ir import ops
from gluonlite.language._builtin import emit, one_of
from gluonlite.language._constexpr import unwrap

__all__ = ["warp_pipeline_stage"]


class warp_pipeline_stage:
    """`with warp_pipeline_stage("load"):` makes its body a stage, which starts with a barrier.

    In a loop of stages with 8 warps or more, the upper half of the warps runs one stage behind the lower. So a stage
    must not use shared memory that the stage just before it writes, reads or waits for: leave a stage between the two.
    The simulator reports any that does. `priority`, from 0 to 3, is the warps' claim on their SIMD during the stage.
    """

    def __init__(self, label: str | None = None, *, priority: int | None = None) -> None:
        self.label = unwrap(label)
        self.priority = one_of(unwrap(priority), (None, 0, 1, 2, 3), "priority")

    def __enter__(self) -> warp_pipeline_stage:
        emit(ops.pipeline_stage, priority=-1 if self.priority is None else int(self.priority))
        return self

    def __exit__(self, *exception: Any) -> None:
        """A stage lasts until the next one starts."""
