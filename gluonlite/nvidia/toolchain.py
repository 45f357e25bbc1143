"""Runs NVIDIA's assembler, and reads what it reports."""

from __future__ import annotations

import re

from gluonlite.core.backend import Advice, Binary
from gluonlite.core.errors import OutOfResources, ToolchainError
from gluonlite.core.location import Location
from gluonlite.core.tools import run_on, source_marks
from gluonlite.nvidia.binaries import find_tool

FEWER_REGISTERS = "use a smaller tile, more warps, or a larger register budget"

# This says what to change, by a phrase of the assembler's note. The first match wins.
_REMEDIES = {
    "function boundary": "remove device prints, device assertions and debug=True from this kernel",
    "function call": "remove device prints, device assertions and debug=True from this kernel",
    "insufficient register": FEWER_REGISTERS,
    "wait is injected": "call warpgroup_mma_wait, leaving few enough MMAs pending, before the result is used",
    "": "between warpgroup_mma and its wait, leave the accumulator and register operands untouched on every path",
}


def assemble(ptx: str, chip: str, kernel: Location) -> Binary:
    """Runs ptxas. Whatever it notes becomes advice or an error, at `kernel` unless a closer line is known."""
    image, log = run_on([find_tool("ptxas"), "-v", "-lineinfo", f"-arch={chip}"], "kernel.ptx", ptx.encode())
    if image is None:
        raise _failure(log, ptx, kernel)
    return _read_report(image, log, ptx, kernel)


def _failure(log: str, ptx: str, kernel: Location) -> Exception:
    cause = "\n".join(line for line in log.splitlines() if not line.startswith("ptxas info"))
    if re.search(r"(?i)register allocation failed|insufficient registers", log):
        return OutOfResources(
            "the kernel does not fit in its registers",
            cause=cause,
            fix=FEWER_REGISTERS,
            location=kernel,
        )
    return ToolchainError(
        "ptxas refused the kernel",
        cause=cause,
        fix="check any inline assembly at this line; if there is none, this is a bug in gluonlite",
        location=_line_named(log, ptx) or kernel,
    )


def _read_report(image: bytes, log: str, ptx: str, kernel: Location) -> Binary:
    def total(pattern: str) -> int:
        return sum(map(int, re.findall(pattern, log)))

    registers, spilled_bytes = total(r"Used (\d+) registers"), total(r"(\d+) bytes spill stores")
    advice = []
    for note in re.findall(r"(?m)^ptxas (?:info *: *(?=\(C\d+\))|.*warning *: *)(.*)$", log):
        if re.search(r"(?i)(setmaxnreg|maxnreg).*ignored|ignoring.*maxnreg", note):
            raise OutOfResources(
                "ptxas ignored the kernel's register request",
                cause=note,
                fix="ask for what the kernel needs, at most 255, and remove device prints and assertions from it",
                location=_first(ptx, "setmaxnreg") or kernel,
            )
        about_mma = "mma" in note.lower()
        place = _line_named(note, ptx) or (_first(ptx, "wgmma.mma_async") if about_mma else None) or kernel
        remedy = next(remedy for phrase, remedy in _REMEDIES.items() if phrase in note)
        advice.append(Advice(f"ptxas: {note}" + f"\nfix: {remedy}" * about_mma, place.file, place.line))
    resources = {"stack bytes": total(r"(\d+) bytes stack frame"), "barriers": total(r"used (\d+) barriers")}
    return Binary(image, registers, spilled_bytes // 4, tuple(dict.fromkeys(advice)), resources)


def _first(ptx: str, instruction: str) -> Location | None:
    """Gives the author's line for the first use of an instruction."""
    before, found, _ = ptx.partition(instruction)
    return source_marks(ptx)[before.count("\n")][1] if found else None


def _line_named(message: str, ptx: str) -> Location | None:
    """Gives the author's line for the line of PTX that a message of the assembler names."""
    named = re.search(r"\bline ([1-9]\d*)", message)
    return named and source_marks(ptx)[: int(named[1])][-1][1]
