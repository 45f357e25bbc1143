"""NVIDIA's assembler and device library: finding them, running ptxas, and reading what it reports."""

from __future__ import annotations

import codecs
import functools
import os
import re
from types import ModuleType

from gluonlite.core.backend import Advice, Binary
from gluonlite.core.errors import OutOfResources, ToolchainError
from gluonlite.core.location import Location
from gluonlite.core.tools import run_on

INSTALL = "install gluonlite with its `cuda` extra: pip install '.[cuda]' in a clone"

# What to change, by a phrase of the assembler's note. The first match wins.
_REMEDIES = {
    "function boundary": "remove device prints, device assertions and debug=True from this kernel",
    "function call": "remove device prints, device assertions and debug=True from this kernel",
    "insufficient register": "use a smaller tile, more warps, or a larger register budget",
    "wait is injected": "call warpgroup_mma_wait, leaving few enough MMAs pending, before the result is used",
    "": "between warpgroup_mma and its wait, leave the accumulator and register operands untouched on every path",
}


def _pathfinder(wanted: str) -> ModuleType:
    try:
        from cuda import pathfinder
    except ImportError as error:
        raise ToolchainError(f"{wanted} is not installed", fix=INSTALL) from error
    # torch brings a pathfinder along, which may be from before it knew of ptxas.
    if "ptxas" not in getattr(pathfinder, "SUPPORTED_BINARY_UTILITIES", ()):
        raise ToolchainError(f"cuda-pathfinder is too old to find {wanted}", fix=INSTALL)
    return pathfinder


@functools.cache
def find_ptxas() -> str:
    """The path of the assembler: the wheel's, else a toolkit's."""
    path = _pathfinder("ptxas").find_nvidia_binary_utility("ptxas")
    if path is None:
        raise ToolchainError("ptxas is not installed", fix=INSTALL)
    return path


@functools.cache
def find_libdevice() -> str:
    """The path of NVIDIA's bitcode library of math functions."""
    pathfinder = _pathfinder("libdevice")
    try:
        return pathfinder.find_bitcode_lib("device")
    except pathfinder.BitcodeLibNotFoundError as error:
        raise ToolchainError("libdevice is not installed, and the kernel calls it", fix=INSTALL) from error


def assemble(ptx: str, chip: str, kernel: Location) -> Binary:
    """Run ptxas. Whatever it notes becomes advice or an error, at `kernel` unless a closer line is known."""
    image, log = run_on([os.path.abspath(find_ptxas()), "-v", "-lineinfo", f"-arch={chip}"], "kernel.ptx", ptx.encode())
    if image is None:
        raise _failure(log, ptx, kernel)
    return _read_report(image, log, ptx, kernel)


def _failure(log: str, ptx: str, kernel: Location) -> Exception:
    cause = "\n".join(line for line in log.splitlines() if not line.startswith("ptxas info"))
    if re.search(r"(?i)register allocation failed|insufficient registers", log):
        return OutOfResources(
            "the kernel does not fit in its registers",
            cause=cause,
            fix=_REMEDIES["insufficient register"],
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
    if spilled_bytes:
        text = f"each thread spills {spilled_bytes} bytes to local memory, having used {registers} registers"
        advice.append(Advice(f"{text}\nfix: {_REMEDIES['insufficient register']}", kernel.file, kernel.line))
    resources = {"stack bytes": total(r"(\d+) bytes stack frame"), "barriers": total(r"used (\d+) barriers")}
    return Binary(image, registers, spilled_bytes // 4, tuple(dict.fromkeys(advice)), resources)


def _first(ptx: str, instruction: str) -> Location | None:
    before, found, _ = ptx.partition(instruction)
    return _source_line(ptx, before) if found else None


def _line_named(message: str, ptx: str) -> Location | None:
    named = re.search(r"\bline (\d+)", message)
    return named and _source_line(ptx, "\n".join(ptx.split("\n")[: int(named[1])]))


def _source_line(ptx: str, before: str) -> Location | None:
    """The author's line for the instruction that follows the text `before`, by the `.loc` and `.file` directives."""
    marks = re.findall(r"\.loc\s+(\d+) ([1-9]\d*)", before)
    file = marks and re.search(rf'(?m)^\s*\.file\s+{marks[-1][0]} "(.*)"$', ptx)
    if not file:
        return None
    return Location(os.fsdecode(codecs.decode(file[1], "unicode_escape").encode("latin-1")), int(marks[-1][1]))
