"""Runs LLVM's AMDGPU back end. Importing this module loads LLVM.

llvmlite has no AMDGPU assembler, and LLVM ends its process over inline assembly that it cannot place in registers. So a
kernel with inline assembly goes through a child process, and then through `llvm-mc`.
"""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import llvmlite.binding

from gluonlite.amd import errata, toolchain
from gluonlite.amd.targets import TRIPLE
from gluonlite.core import llvm
from gluonlite.core.errors import CompilationError
from gluonlite.core.location import Location
from gluonlite.core.program import Program

_CHILD = """
import sys, llvmlite.binding as llvm
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
triple, chip, features, *flags = sys.argv[1:]
for flag in flags:
    llvm.set_option("gluonlite", flag)
machine = llvm.Target.from_triple(triple).create_target_machine(chip, features, opt=3, codemodel="default")
sys.stdout.buffer.write(machine.emit_assembly(llvm.parse_bitcode(sys.stdin.buffer.read())).encode())
"""


def _optimized(program: Program) -> Any:
    """Return the program as a module that is ready for the code generator, which uses it up."""
    # The optimiser sees every feature of the chip, or it would not inline a library function that may use them all.
    machine = llvm.target_machine(TRIPLE, program.target.name)
    called = [name for name in ("ocml", "ockl") if llvm.calls_into(program, f"__{name}_")]
    module = llvm.optimize(program, machine, [toolchain.find_library(name) for name in called])
    text = str(module)
    fenced = errata.avoid_errata(text)
    return module if fenced == text else llvmlite.binding.parse_assembly(fenced, llvmlite.binding.create_context())


def _code_generator(program: Program) -> Any:
    return llvm.target_machine(TRIPLE, program.target.name, errata.FEATURES, errata.FLAGS)


def _inline_assembly(program: Program) -> list[Location]:
    """Return the lines of the kernel that have inline assembly."""
    calls = (i for block in program.function.blocks for i in block.instructions if i.opname == "call")
    return list(dict.fromkeys(program.notes[call].location for call in calls if hasattr(call.callee, "asm")))


def _run(command: list[str], given: bytes, suspects: list[Location]) -> bytes:
    """Run a child on `given` and return its output. A failure is blamed on the inline assembly at `suspects`."""
    result = subprocess.run(command, input=given, capture_output=True)
    if result.returncode != 0:
        others = f", and at {', '.join(map(str, suspects[1:]))}" * (len(suspects) > 1)
        raise CompilationError(
            "LLVM refused the kernel's inline assembly",
            cause=re.sub(r"<stdin>:\d+:\d+: ", "", result.stderr.decode(errors="replace")).strip()[:1000],
            fix=f"check the instructions and their constraints here{others}",
            location=suspects[0],
        )
    return result.stdout


def assembly(program: Program) -> str:
    """Return the program's assembly text."""
    module = _optimized(program)
    if suspects := _inline_assembly(program):
        command = [sys.executable, "-c", _CHILD, TRIPLE, program.target.name, errata.FEATURES, *errata.FLAGS]
        return _run(command, module.as_bitcode(), suspects).decode()
    return _code_generator(program).emit_assembly(module)


def relocatable(program: Program, text: Callable[[], str]) -> bytes:
    """Return the object file of the program whose `assembly` is `text()`."""
    if suspects := _inline_assembly(program):
        options = [f"-triple={TRIPLE}", f"-mcpu={program.target.name}", "-filetype=obj"]
        return _run([toolchain.find_assembler(), *options], text().encode(), suspects)
    return _code_generator(program).emit_object(_optimized(program))
