"""Takes tile IR to LLVM IR, and from there to AMDGCN assembly and a code object."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from gluonlite.amd import toolchain
from gluonlite.amd.targets import TARGETS
from gluonlite.core.backend import Binary, Compiler
from gluonlite.core.errors import ToolchainError
from gluonlite.core.location import Location
from gluonlite.core.program import Program
from gluonlite.core.tools import stamp


class AmdCompiler(Compiler):
    """Compiles for CDNA3 and CDNA4."""

    targets = TARGETS
    assembly_stage = "amdgcn"
    binary_stage = "hsaco"

    def version(self) -> str:
        # Without ROCm's library, a kernel that does not call it still comes out.
        with contextlib.suppress(ToolchainError):
            return stamp(toolchain.find_library("ocml"))
        return ""

    def assembler_version(self) -> str:
        return stamp(toolchain.find_linker())

    def lower(self, kernel: Any) -> Program:
        from gluonlite.amd.lowering import lower

        return lower(kernel)

    def emit(self, program: Program) -> str:
        from gluonlite.amd import codegen

        return codegen.assembly(program)

    def assemble(self, program: Program, assembly: Callable[[], str], chip: str, kernel: Location) -> Binary:
        from gluonlite.amd import codegen

        image = toolchain.link(codegen.relocatable(program, assembly), kernel)
        return toolchain.report(image, program, assembly, kernel)

    def models(self) -> Any:
        from gluonlite.amd.model import INSTRUCTIONS

        return INSTRUCTIONS
