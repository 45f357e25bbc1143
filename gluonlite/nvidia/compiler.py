"""NVIDIA's compiler turns tile IR into LLVM IR, then PTX, and then a cubin."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from gluonlite.core.backend import Binary, Compiler
from gluonlite.core.errors import ToolchainError
from gluonlite.core.location import Location
from gluonlite.core.program import Program
from gluonlite.core.tools import stamp
from gluonlite.nvidia import binaries
from gluonlite.nvidia.errata import avoid_errata
from gluonlite.nvidia.targets import TARGETS


class NvidiaCompiler(Compiler):
    """Compiles for Ampere, Ada, Hopper and Blackwell."""

    targets = TARGETS
    assembly_stage = "ptx"
    binary_stage = "cubin"
    disassembly_stage = "sass"

    def version(self) -> str:
        # libdevice ships with ptxas and is the slower to find. Without them, PTX that calls no library still comes out.
        with contextlib.suppress(ToolchainError):
            return self.assembler_version()
        return ""

    def assembler_version(self) -> str:
        return stamp(binaries.find_tool("ptxas"))

    def lower(self, kernel: Any) -> Program:
        from gluonlite.nvidia.lowering import lower

        return lower(kernel)

    def emit(self, program: Program) -> str:
        from gluonlite.core import llvm

        version = "+ptx88" if int(program.target.arch) >= 100 else "+ptx87"
        machine = llvm.target_machine("nvptx64-nvidia-cuda", program.target.name, version, ("--nvptx-short-ptr",))
        libraries = [binaries.find_libdevice()] if llvm.calls_into(program, "__nv_") else []
        return avoid_errata(machine.emit_assembly(llvm.optimize(program, machine, libraries)))

    def assemble(self, program: Program, assembly: Callable[[], str], chip: str, kernel: Location) -> Binary:
        from gluonlite.nvidia import advice, toolchain

        ptx = assembly()
        return advice.with_register_advice(toolchain.assemble(ptx, chip, kernel), program, ptx, chip, kernel)

    def disassemble(self, image: bytes, assembly: str) -> str:
        from gluonlite.nvidia import sass

        return sass.listing(image, assembly)

    def models(self) -> Any:
        from gluonlite.nvidia.model import INSTRUCTIONS

        return INSTRUCTIONS
