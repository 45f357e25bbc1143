"""Runs the tools of any back end, and reads the line information in their assembly."""

from __future__ import annotations

import codecs
import os
import re
from pathlib import Path

from gluonlite.core.location import Location


def stamp(path: str) -> str:
    """Identifies the build of a tool without running or reading it."""
    status = os.stat(path)
    return f"{path} ({status.st_size} bytes, modified {int(status.st_mtime)})"


def run_on(command: list[str], name: str, content: bytes) -> tuple[bytes | None, str]:
    """Runs a tool on a file called `name`. Gives its `-o` file, or None if it fails, and what it prints."""
    import subprocess
    import tempfile

    with tempfile.TemporaryDirectory(prefix="gluonlite-") as folder:
        Path(folder, name).write_bytes(content)
        command = [*command, name, "-o", "output"]
        result = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace")
        return None if result.returncode else Path(folder, "output").read_bytes(), result.stderr + result.stdout


def source_marks(assembly: str) -> list[tuple[int, Location | None]]:
    """Gives the partition and the author's line for each line of assembly, by its `.loc` and `.file` directives.

    Lowering writes the partition's number as the column. A `.loc` of line 0 marks code that LLVM merged from several
    lines, and the mark before it stays in force.
    """
    files = {}
    for number, quoted in re.findall(r'(?m)^\s*\.file\s+(\d+) "(.*)"$', assembly):
        # The folder may be quoted apart from the name, and bytes that are not ASCII are in octal.
        path = os.path.join(*quoted.split('" "'))
        files[number] = os.fsdecode(codecs.decode(path, "unicode_escape").encode("latin-1"))
    marks: list[tuple[int, Location | None]] = [(0, None)]
    for line in assembly.split("\n"):
        mark = re.match(r"\s*\.loc\s+(\d+) ([1-9]\d*) (\d+)", line)
        marks.append((int(mark[3]), Location(files[mark[1]], int(mark[2]))) if mark and mark[1] in files else marks[-1])
    return marks[1:]
