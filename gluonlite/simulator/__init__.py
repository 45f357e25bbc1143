"""Runs a lowered kernel on the CPU and reports what would hang or corrupt a GPU."""

from collections.abc import Sequence
from typing import Any

from gluonlite.core.program import Program
from gluonlite.simulator.arguments import HostArray


def run(program: Program, models: Any, grid: tuple[int, int, int], arguments: Sequence[Any]) -> None:
    """Run `program` over `grid` clusters."""
    raise NotImplementedError("the interpreter is not written yet")
