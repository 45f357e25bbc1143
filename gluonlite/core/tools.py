"""What the back ends' toolchains share."""

from __future__ import annotations

import os


def stamp(path: str) -> str:
    """Identifies the build of a tool without running or reading it."""
    status = os.stat(path)
    return f"{path} ({status.st_size} bytes, modified {int(status.st_mtime)})"
