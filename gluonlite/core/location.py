"""Places in the user's source, and how to show them."""

from __future__ import annotations

import inspect
import linecache
import os
from collections.abc import Iterator
from dataclasses import dataclass

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


@dataclass(frozen=True)
class Location:
    """Names a span of one source line. Columns count characters from 0; an empty span means the whole line.

    Calls between jit functions are inlined, so a location also knows the call that led to it.
    """

    file: str
    line: int
    column: int = 0
    end_column: int = 0
    caller: Location | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def stack(self) -> Iterator[Location]:
        """Yields this location, and then each call that led to it."""
        location: Location | None = self
        while location is not None:
            yield location
            location = location.caller

    def excerpt(self) -> str:
        """Returns the source line, indented, with carets under the span, or nothing if the source is gone."""
        text = linecache.getline(self.file, self.line).rstrip()
        if not text:
            return ""
        indent = len(text) - len(text.lstrip())
        start, end = max(self.column, indent), min(self.end_column, len(text))
        carets = f"\n    {' ' * (start - indent)}{'^' * (end - start)}" if end > start else ""
        return f"    {text[indent:]}{carets}"


def calling_location() -> Location | None:
    """Returns the innermost running line that is not gluonlite's own, nor made by `dataclasses` or `functools`."""
    frame = inspect.currentframe()
    while frame is not None:
        file = frame.f_code.co_filename
        plumbing = frame.f_globals.get("__name__") in ("dataclasses", "functools", "contextlib")
        generated = file == "<string>" and frame.f_code.co_name == "__init__"
        if not (file.startswith(_PACKAGE) or plumbing or generated):
            return Location(file, frame.f_lineno)
        frame = frame.f_back
    return None
