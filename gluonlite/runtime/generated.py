"""Makes functions from source that is written at run time. A launch is too short to spend on loops over tables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class Namespace:
    """Holds the globals of generated code. Source mentions an object by the name that `name_of` gives it."""

    def __init__(self, **named: Any) -> None:
        self.globals = named

    def name_of(self, value: Any) -> str:
        """Gives a name that means this very object."""
        name = f"object{id(value)}"
        self.globals[name] = value
        return name

    def define(self, name: str, source: str) -> Callable[..., Any]:
        """Runs `source`, and gives the function called `name` that it defines."""
        # Code that claims to be in this file is passed over when errors look for the user's line.
        defined: dict[str, Any] = {}
        exec(compile(source, f"{__file__} ({name})", "exec"), self.globals, defined)
        return defined[name]
