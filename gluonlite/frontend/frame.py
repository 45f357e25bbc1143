"""The state of one inlined call: its variables, and where in the source it stands."""

from __future__ import annotations

import ast
import inspect
import linecache
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from gluonlite import language
from gluonlite.core.errors import CompilationError
from gluonlite.core.function import JitFunction
from gluonlite.core.location import Location
from gluonlite.language._builtin import builder, suggestion
from gluonlite.language._structure import Leaf, map_leaves

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_LIBRARY = tuple(os.path.join(_PACKAGE, folder, "") for folder in ("language", "_porting"))


def plain(value: Any) -> Any:
    """A value as the frontend holds it: without a `constexpr` wrapper."""
    return value.value if isinstance(value, language.constexpr) else value


@dataclass(frozen=True)
class Unusable:
    """Stands for a variable that has no single value here. Reading it is an error."""

    summary: str
    cause: str
    fix: str


@dataclass(frozen=True)
class Deferred:
    """Stands for a variable whose value is computed only if it is read."""

    compute: Callable[[], Any]


class Frame:
    """The variables of a running jit function."""

    def __init__(self, function: JitFunction, caller: Location | None) -> None:
        self.function = function
        self.caller = caller
        self.variables: dict[str, Any] = {}
        self._outer = function.scope()
        # What the language's own functions do is put down to the line that called them.
        self._hidden = caller is not None and function.file.startswith(_LIBRARY)

    def at(self, node: Any) -> None:
        """Makes `node` the place of the next ops and errors."""
        if self._hidden:
            return
        columns = [node.col_offset, node.end_col_offset]
        text = linecache.getline(self.function.file, node.lineno)
        if not text.isascii():  # The syntax tree counts bytes.
            columns = [len(text.encode()[:column].decode(errors="ignore")) for column in columns]
        if node.end_lineno != node.lineno:
            columns[1] = len(text)
        builder().location = Location(self.function.file, node.lineno, columns[0], columns[1], self.caller)

    def read(self, node: ast.Name) -> Any:
        """The value of a name: a variable, or else one from the function's closure, its module or Python."""
        name = node.id
        if name in self.variables:
            value = self.variables[name]
            if isinstance(value, Unusable):
                self.at(node)
                raise CompilationError(value.summary, cause=value.cause, fix=value.fix)
            return value.compute() if isinstance(value, Deferred) else value
        own = name in self.function.assigned_names
        if name in self._outer:
            # A variable hides the host's data from the start, as in Python, so that the cache need not watch that.
            value = self._outer[name]
            if not own or callable(value) or inspect.ismodule(value):
                return value
        self.at(node)
        if own:
            raise CompilationError(f"`{name}` is read before it is assigned", fix="assign it first, on every path")
        fix = suggestion(name, [*self.variables, *self._outer]) or "assign it first, or pass it as an argument"
        raise CompilationError(f"`{name}` is not defined", fix=fix)

    def write(self, name: str, value: Any) -> None:
        """Assigns a variable. IR values that have no name yet take its name."""
        self.variables[name] = value
        if not self._hidden:
            map_leaves(_christen, value, name)


def _christen(leaf: Leaf, name: str) -> Leaf:
    leaf.handle.name = leaf.handle.name or name
    return leaf


def unsupported(what: str, fix: str) -> NoReturn:
    """Refuses a piece of Python."""
    raise CompilationError(f"{what} is not supported in a kernel", fix=fix)
