"""Gives the simulator AMD's models."""

from __future__ import annotations

import numpy as np

# Importing a module registers its models.
from gluonlite.amd.model import assembly, buffers, calls, floating, lds, matrix, microscaling, waves  # noqa: F401
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.translate.steps import InstructionSet, Register, StepCode


class _Amd(InstructionSet):
    queues = (lds.COPIES,)

    def call(self, code: StepCode, name: str, operands: list[Register], result: list[np.dtype]) -> list[Register]:
        return calls.translate(calls.Call(code, name, operands, result))

    def assembly(
        self, code: StepCode, text: str, constraints: str, operands: list[Register], results: list[np.dtype]
    ) -> list[Register]:
        return assembly.translate(code, text, constraints, operands, results)

    def bank_conflicts(self, threads: Threads, offsets: np.ndarray, width: int, writes: bool) -> int:
        return lds.bank_conflicts(threads, offsets, width, writes)


INSTRUCTIONS = _Amd()
