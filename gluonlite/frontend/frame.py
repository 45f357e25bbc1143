"""The state of one inlined call: its variables, and where in the source it stands."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import os
from dataclasses import dataclass
from typing import Any, NoReturn

from gluonlite import language
from gluonlite.core.errors import CompilationError, UnsupportedLanguageConstruct
from gluonlite.core.function import JitFunction
from gluonlite.core.location import Location
from gluonlite.ir import ops
from gluonlite.language._builtin import builder, suggestion
from gluonlite.language._structure import Leaf, map_leaves

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_LIBRARY = tuple(os.path.join(_PACKAGE, folder, "") for folder in ("language", "_porting"))

Variables = dict[str, Any]

# The frontend keeps two variables of its own. Their names are keywords, so that they clash with none of the author's.
STOPPED = "break"
"""This variable says whether the innermost loop has met a `break`. It is false while the loop's body runs."""
RESULT = "return"
"""On a path that has met a `return`, this variable holds what the function returns."""


def plain(value: Any) -> Any:
    """Returns a value as the frontend holds it, which is without a `constexpr` wrapper."""
    return value.value if isinstance(value, language.constexpr) else value


@dataclass(frozen=True)
class Unusable:
    """Stands for a variable that has no single value here. Reading the variable raises an error with these texts."""

    summary: str
    cause: str
    fix: str


class Frame:
    """Holds the variables of a running jit function.

    A lambda or a comprehension has a frame of its own. It looks other names up in its `parent` when it reads them, so
    that, as in Python, it sees their latest values.
    """

    def __init__(
        self, function: JitFunction, caller: Location | None, arguments: Variables, parent: Frame | None = None
    ) -> None:
        self.function, self.caller, self.arguments, self.parent = function, caller, arguments, parent
        self.variables: Variables = arguments | {STOPPED: False}
        # What the language's own functions do is put down to the line that called them.
        self._is_hidden = caller is not None and function.file.startswith(_LIBRARY)
        self._host_names = {} if parent else function.scope()

    def at(self, node: Any) -> None:
        """Makes `node` the place of the next ops and errors."""
        if not self._is_hidden:
            builder().location = Location(self.function.file, *_span(self.function.file, node), self.caller)

    def read(self, node: ast.Name) -> Any:
        """Returns the value of a name: a variable, or else one from the function's closure, its module or Python."""
        name = node.id
        if name in self.variables:
            value = self.variables[name]
            if isinstance(value, Unusable):
                self.at(node)
                raise CompilationError(value.summary, cause=value.cause, fix=value.fix)
            return value
        if self.parent:
            return self.parent.read(node)
        is_local = name in self.function.assigned_names
        if name in self._host_names:
            # As in Python, a variable hides the host's data from the start. `max = max(a, b)` is let through.
            value = self._host_names[name]
            if not is_local or callable(value) or inspect.ismodule(value):
                return builder().changes.from_the_host(value)
        self.at(node)
        if is_local:
            raise CompilationError(f"`{name}` is read before it is assigned", fix="assign it first, on every path")
        fix = suggestion(name, [*self.named_variables(), *self._host_names])
        raise CompilationError(f"`{name}` is not defined", fix=fix or "assign it first, or pass it as an argument")

    def write(self, name: str, value: Any) -> None:
        """Assigns a variable. IR values that have no name yet take its name, and so do a helper's buffers."""
        self.variables[name] = value
        if shown := self.shown_name(name):
            map_leaves(self._name_handle, value, shown)

    def _name_handle(self, leaf: Leaf, name: str) -> Leaf:
        """A buffer goes by the name that its outermost holder first gives it, such as `keys.full`."""
        handle, depth = leaf.handle, len(list(self.caller.stack())) if self.caller else 0
        is_buffer = handle.op is not None and handle.op.declaration in ops.ALLOCATIONS
        if is_buffer and depth < builder().naming_depths.get(handle, depth + 1):
            handle.name, builder().naming_depths[handle] = name, depth
        handle.name = handle.name or name
        return leaf

    def shown_name(self, name: str) -> str:
        """Returns the name that messages and the debugger give a variable. One that is not the author's has none."""
        return name if _is_the_authors(name) and not self._is_hidden else ""

    def named_variables(self) -> Variables:
        """Returns the author's variables, without those of the frontend."""
        outer = self.parent.named_variables() if self.parent else {}
        return outer | {name: value for name, value in self.variables.items() if _is_the_authors(name)}


@functools.lru_cache(maxsize=4096)
def _span(file: str, node: Any) -> tuple[int, int, int]:
    """Returns the first line of `node`, and the columns at which it starts and ends there."""
    start, end = node.col_offset, node.end_col_offset
    text = linecache.getline(file, node.lineno)
    if not text.isascii():  # The syntax tree counts bytes.
        start, end = (len(text.encode()[:column].decode(errors="ignore")) for column in (start, end))
    return node.lineno, start, end if node.end_lineno == node.lineno else len(text)


def _is_the_authors(name: str) -> bool:
    return name.isidentifier() and name not in (STOPPED, RESULT)


def unsupported(what: str, fix: str) -> NoReturn:
    """Refuses a piece of Python."""
    raise UnsupportedLanguageConstruct(f"{what} is not supported in a kernel", fix=fix)
