"""Gives the simulator NVIDIA's models."""

from __future__ import annotations

import numpy as np

from gluonlite.nvidia.model import (  # noqa: F401 (importing a module registers its models)
    async_store,
    banks,
    bulk,
    cp_async,
    floating,
    launch_control,
    libdevice,
    loads,
    mbarrier,
    mma,
    special_registers,
    synchronisation,
    tcgen05,
    warp,
    wgmma,
)
from gluonlite.nvidia.model.assembly import Assembly
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.report import counters
from gluonlite.simulator.translate.steps import InstructionSet, Register, StepCode

_SPECIAL = "llvm.nvvm.read.ptx.sreg."


class _Nvidia(InstructionSet):
    queues = (cp_async.COPIES, bulk.READS, bulk.WRITES, wgmma.MMAS, mbarrier.WAITS)
    signals_per_cta = mbarrier.MOST_BARRIERS
    shared_start = 1024

    def call(self, code: StepCode, name: str, operands: list[Register], result: list[np.dtype]) -> list[Register]:
        if name.startswith(_SPECIAL):
            return [special_registers.read(code, name.removeprefix(_SPECIAL))]
        if name.startswith("__nv_") and len(result) == 1:
            return [libdevice.call(code, name, operands, result[0])]
        raise code.unsupported(f"the function `{name}`")

    def assembly(
        self, code: StepCode, text: str, constraints: str, operands: list[Register], results: list[np.dtype]
    ) -> list[Register]:
        return Assembly(code, constraints, operands, results).translate(text)

    def bank_conflicts(self, threads: Threads, offsets: np.ndarray, width: int, writes: bool) -> int:
        return counters.bank_conflicts(
            banks.phases_of(threads.index, offsets, width, writes), offsets, width, banks.BANKS
        )


INSTRUCTIONS = _Nvidia()
