"""Reads a cubin with NVIDIA's disassembler, and ties its instructions to the kernel's lines and partitions."""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gluonlite.core.backend import Spill
from gluonlite.core.errors import ToolchainError
from gluonlite.core.location import Location
from gluonlite.core.tools import source_marks
from gluonlite.nvidia.binaries import find_tool

_PTX_LINE = re.compile(r'\s*//## File ".*", line (\d+)')
_LOCAL_ACCESS = re.compile(r"\s*/\*[0-9a-f]+\*/\s+(?:@!?\w+ )?(STL|LDL)\b")


def _disassemble(cubin: bytes) -> str:
    with tempfile.TemporaryDirectory(prefix="gluonlite-") as folder:
        Path(folder, "kernel.cubin").write_bytes(cubin)
        command = [find_tool("nvdisasm"), "--print-code", "--print-line-info-ptx", "kernel.cubin"]
        result = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace")
    if result.returncode:
        fix = "install an nvdisasm that is as new as ptxas"
        raise ToolchainError("nvdisasm refused the kernel", cause=result.stderr.strip(), fix=fix)
    return result.stdout


def _lines(cubin: bytes, ptx: str) -> Iterator[tuple[str, int, Location | None]]:
    """Gives each line of the disassembly, with the partition and the author's line that it comes from.

    The cubin's own table of Python lines loses the partitions and garbles file names that are not ASCII. So this goes
    by its table of PTX lines.
    """
    marks, partition, location = source_marks(ptx), 0, None
    for text in _disassemble(cubin).split("\n"):
        if ptx_line := _PTX_LINE.match(text):
            partition, location = marks[int(ptx_line[1]) - 1]
        else:
            yield text, partition, location


def listing(cubin: bytes, ptx: str) -> str:
    """Gives the machine code as text, with each line of Python as a comment above the instructions made from it."""
    lines, shown = [], None
    for text, _, location in _lines(cubin, ptx):
        if location and location != shown:
            # A form feed or the like in the user's line must not end the comment.
            lines.append(" ".join(f"// {location}  {location.excerpt().strip()}".splitlines()).rstrip())
            shown = location
        lines.append(text)
    return "\n".join(lines)


def find_spills(cubin: bytes, ptx: str, kernel: Location) -> tuple[Spill, ...]:
    """Finds where a kernel spills, by its accesses to local memory. `kernel` stands in for an unknown line."""
    accesses = []
    for text, partition, location in _lines(cubin, ptx):
        if access := _LOCAL_ACCESS.match(text):
            accesses.append((partition, location or kernel, access[1] == "STL"))
    return Spill._counted(accesses)
