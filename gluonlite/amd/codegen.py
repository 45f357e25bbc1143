"""Runs LLVM's AMDGPU back end. Importing this module loads LLVM.

LLVM ends its process when it cannot do what it is asked, such as to place inline assembly in registers, or to keep to
the limits in `llvm_fn_attrs`. So a kernel with either goes through a child process. llvmlite has no AMDGPU assembler,
and so inline assembly then goes through `llvm-mc`.
"""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Callable
from typing import Any, Literal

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
output, triple, chip, features, *flags = sys.argv[1:]
for flag in flags:
    llvm.set_option("gluonlite", flag)
machine = llvm.Target.from_triple(triple).create_target_machine(chip, features, opt=3, codemodel="default")
module = llvm.parse_bitcode(sys.stdin.buffer.read())
sys.stdout.buffer.write(machine.emit_object(module) if output == "object" else machine.emit_assembly(module).encode())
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


def _inline_assembly(program: Program) -> list[Location]:
    """Return the lines of the kernel that have inline assembly."""
    calls = (i for block in program.function.blocks for i in block.instructions if i.opname == "call")
    return list(dict.fromkeys(program.notes[call].location for call in calls if hasattr(call.callee, "asm")))


def _run(command: list[str], given: bytes, program: Program) -> bytes:
    """Run a child on `given` and return its output. A failure is blamed on what the kernel's author asked of LLVM."""
    result = subprocess.run(command, input=given, capture_output=True)
    if result.returncode == 0:
        return result.stdout
    cause = re.sub(r"<stdin>:\d+:\d+: ", "", result.stderr.decode(errors="replace")).strip()[:1000]
    if not (suspects := _inline_assembly(program)):
        raise CompilationError("LLVM cannot compile the kernel with its llvm_fn_attrs", cause=cause, fix="relax them")
    others = f", and at {', '.join(map(str, suspects[1:]))}" if len(suspects) > 1 else ""
    raise CompilationError(
        "LLVM refused the kernel's inline assembly",
        cause=cause,
        fix=f"check the instructions and their constraints here{others}",
        location=suspects[0],
    )


def _generate(program: Program, output: Literal["assembly", "object"]) -> bytes:
    module, chip = _optimized(program), program.target.name
    if _inline_assembly(program) or program.options.llvm_fn_attrs:
        command = [sys.executable, "-c", _CHILD, output, TRIPLE, chip, errata.FEATURES, *errata.FLAGS]
        return _run(command, module.as_bitcode(), program)
    machine = llvm.target_machine(TRIPLE, chip, errata.FEATURES, errata.FLAGS)
    return machine.emit_object(module) if output == "object" else machine.emit_assembly(module).encode()


def assembly(program: Program) -> str:
    """Return the program's assembly text."""
    return _generate(program, "assembly").decode()


def relocatable(program: Program, text: Callable[[], str]) -> bytes:
    """Return the object file of the program whose `assembly` is `text()`."""
    if not _inline_assembly(program):
        return _generate(program, "object")
    options = [f"-triple={TRIPLE}", f"-mcpu={program.target.name}", "-filetype=obj"]
    return _run([toolchain.find_assembler(), *options], text().encode(), program)
