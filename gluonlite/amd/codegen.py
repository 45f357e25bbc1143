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

from gluonlite.amd import toolchain
from gluonlite.amd.targets import TRIPLE
from gluonlite.core import llvm
from gluonlite.core.errors import CompilationError
from gluonlite.core.location import Location
from gluonlite.core.program import Program

_CHILD = """
import sys, llvmlite.binding as llvm
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
machine = llvm.Target.from_triple(sys.argv[1]).create_target_machine(sys.argv[2], opt=3, codemodel="default")
sys.stdout.buffer.write(machine.emit_assembly(llvm.parse_bitcode(sys.stdin.buffer.read())).encode())
"""


def _optimized(program: Program) -> tuple[Any, Any]:
    """The code generator, and a module for it to use up."""
    machine = llvm.target_machine(TRIPLE, program.target.name)
    called = (name for name in ("ocml", "ockl") if llvm.calls_into(program, f"__{name}_"))
    return machine, llvm.optimize(program, machine, list(map(toolchain.find_library, called)))


def _inline_assembly(program: Program) -> list[Location]:
    calls = (i for block in program.function.blocks for i in block.instructions if i.opname == "call")
    return list(dict.fromkeys(program.notes[call].location for call in calls if hasattr(call.callee, "asm")))


def _run(command: list[str], given: bytes, suspects: list[Location]) -> bytes:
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
    machine, module = _optimized(program)
    if suspects := _inline_assembly(program):
        return _run([sys.executable, "-c", _CHILD, TRIPLE, program.target.name], module.as_bitcode(), suspects).decode()
    return machine.emit_assembly(module)


def relocatable(program: Program, text: Callable[[], str]) -> bytes:
    """The object file of the program whose `assembly` is `text()`."""
    if suspects := _inline_assembly(program):
        options = [f"-triple={TRIPLE}", f"-mcpu={program.target.name}", "-filetype=obj"]
        return _run([toolchain.find_assembler(), *options], text().encode(), suspects)
    machine, module = _optimized(program)
    return machine.emit_object(module)
