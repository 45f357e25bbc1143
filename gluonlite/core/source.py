"""Finds the definition of a Python function in its source, and what its names mean."""

from __future__ import annotations
import __future__

import ast
import contextlib
import functools
import inspect
import linecache
import os
import time
import types
import warnings
from collections.abc import Iterator
from typing import Any

from gluonlite.core.errors import CompilationError

_IMPORTED_AT = time.time()
_INNER_SCOPES = ast.Lambda | ast.GeneratorExp | ast.ListComp | ast.SetComp | ast.DictComp


class Definition:
    """Holds the text of a function's file as it stood when the function was defined, and finds the function in it."""

    def __init__(self, fn: types.FunctionType) -> None:
        self._code = fn.__code__
        file = self._code.co_filename
        linecache.checkcache(file)
        self._lines = linecache.getlines(file, fn.__globals__)
        # Python may have read the file long ago, for instance if a factory defines the function.
        # A notebook puts each cell's text in `linecache` itself, with no time, and that text is never out of date.
        is_from_a_file = bool(self._lines) and linecache.cache.get(file, (0, None))[1] is not None  # type: ignore[misc]
        self._may_be_newer = is_from_a_file and os.path.isfile(file) and os.stat(file).st_ctime > _IMPORTED_AT - 1

    @functools.cached_property
    def _path(self) -> list[Any]:
        """These are the function's node and those of the functions around it, innermost first."""
        name, file = self._code.co_name, self._code.co_filename
        if not self._lines:
            raise CompilationError(
                f"the source of `{name}` cannot be read",
                cause=f"it was defined in {file}, whose text Python does not keep",
                fix="define it in a file or a notebook cell",
            )
        with contextlib.suppress(SyntaxError, KeyError):
            text = "".join(self._lines)
            path = _definitions_in(text)[name, self._code.co_firstlineno]
            if not self._may_be_newer or _compiles_to(text, self._code):
                return path
        raise CompilationError(
            f"the source of `{name}` is not what Python ran",
            cause=f"{file} has been edited since it was imported",
            fix="reload the module, or restart Python",
        )

    @property
    def tree(self) -> ast.FunctionDef:
        """This is the parsed definition. Its lines and columns are those of the file."""
        if not isinstance(self._path[0], ast.FunctionDef):
            fix = "define it with `def`, not `async def`"
            raise CompilationError(f"`{self._code.co_name}` is not a plain function", fix=fix)
        return self._path[0]

    @property
    def text(self) -> str:
        """These are the lines of the definition as written, with its decorators and indentation."""
        return "".join(self._lines[self._code.co_firstlineno - 1 : self.tree.end_lineno])

    def is_local_outside(self, name: str) -> bool:
        """Says whether `name` is a parameter or variable of a function around this one."""
        for outer in self._path[1:]:
            parameters = [node.arg for node in ast.walk(outer.args) if isinstance(node, ast.arg)]
            if name in parameters or name in assigned_names(outer):
                return True
        return False


@functools.lru_cache(maxsize=16)
def _definitions_in(text: str) -> dict[tuple[str, int], list[Any]]:
    """Returns the path to each function in `text`, by its name and first line."""
    found = {}

    def visit(node: ast.AST, around: list[Any]) -> None:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            around = [node, *around]
            first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            found[node.name, first_line] = around
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                visit(child, around)

    with warnings.catch_warnings(action="ignore"):  # Python has shown them already.
        visit(ast.parse(text), [])
    return found


def _compiles_to(text: str, code: types.CodeType) -> bool:
    """Says whether `text` holds the function with this code. Code that pytest rewrote cannot be compared."""
    codes = [code]
    for each in codes:
        if any(name.startswith("@py") for name in each.co_names):
            return True
        codes += _inner_codes(each)
    return code in _codes_in(text, code.co_flags & __future__.annotations.compiler_flag)


def _inner_codes(code: types.CodeType) -> list[types.CodeType]:
    return [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]


@functools.lru_cache(maxsize=16)
def _codes_in(text: str, flags: int) -> list[types.CodeType]:
    with warnings.catch_warnings(action="ignore"):
        codes = [compile(text, "<source>", "exec", flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)]
    for code in codes:
        codes += _inner_codes(code)
    return codes


def enclosing_variables(code: types.CodeType) -> dict[str, Any]:
    """Returns the variables of the running functions and class bodies inside which `code` is written."""
    variables: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame is not None:
        if any(inner is code for inner in frame.f_code.co_consts) and frame.f_locals is not frame.f_globals:
            variables, code = dict(frame.f_locals) | variables, frame.f_code
        frame = frame.f_back
    return variables


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Yields `node` and the nodes under it, but does not look inside lambdas and comprehensions."""
    yield node
    if not isinstance(node, _INNER_SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from _own_nodes(child)


def assigned_names(node: ast.AST) -> list[str]:
    """Lists the variables that a piece of code assigns. A comprehension's variables are its own."""
    names = (each for each in _own_nodes(node) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store))
    return list(dict.fromkeys(name.id for name in names))


def captured_names(node: ast.AST) -> list[str]:
    """Lists the names that the lambdas and generator expressions in a piece of code mention."""
    closures = [each for each in ast.walk(node) if isinstance(each, ast.Lambda | ast.GeneratorExp)]
    names = (each for closure in closures for each in ast.walk(closure) if isinstance(each, ast.Name))
    return list(dict.fromkeys(name.id for name in names))
