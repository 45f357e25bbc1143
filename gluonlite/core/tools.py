"""What the back ends' toolchains share."""

from __future__ import annotations

import os
from pathlib import Path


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
