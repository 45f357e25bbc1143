"""Refuses a change to a Python object under run-time control flow.

The frontend runs both arms of a run-time `if`, and a run-time loop's body once, whatever happens on the GPU. Variables
are passed through such constructs properly, but Python's objects are not. This would always store 2:

    table = {"x": 1}
    if n > 5:
        table.update(x=2)
    gl.store(out, table["x"])

So inside such a construct, each piece of plain Python that a kernel runs is watched: the objects that it can reach are
compared before and after. An object may change only if it was made inside the construct, which is to say that nothing
from before the construct leads to it.
"""

from __future__ import annotations

import collections
import inspect
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from gluonlite.core.errors import CompilationError
from gluonlite.core.function import JitFunction
from gluonlite.language._object_states import State, changes_when_used, reach, state_of
from gluonlite.language._structure import parts


class _HasVariables(Protocol):
    variables: dict[str, Any]


class Changes:
    """Watches for changes while one kernel compiles. `frames` are the running jit functions, outermost first."""

    def __init__(self) -> None:
        self.frames: list[_HasVariables] = []
        self._older: list[list[Any]] = []
        """For each open run-time construct, this has the values that were in reach before it."""
        self._of_the_host: dict[int, Any] = {}
        self._merged: dict[int, Any] = {}
        self._caches: dict[int, Any] = {}
        """These are the dicts in which a function stored its result under run-time control flow."""

    @contextmanager
    def inside(self, frame: _HasVariables) -> Iterator[None]:
        """Counts `frame` as running for a while."""
        self.frames.append(frame)
        yield
        self.frames.pop()

    def from_the_host(self, value: Any) -> Any:
        """Notes that `value`, such as a global, is older than the kernel, and returns it."""
        if id(value) in self._caches:
            raise CompilationError(
                "what this dict holds is decided at run time",
                cause="a function stored its result in it inside a run-time `if` or loop",
                fix="read it only through that function, or call the function outside the `if` or loop",
            )
        self._of_the_host[id(value)] = value
        return value

    def note_merged(self, first: Any, second: Any, result: Any) -> None:
        """Notes that `result` stands for either of two objects, as a run-time condition decides. None may change."""
        if first is not second and type(first).__hash__ is None and state_of(first) is not None:
            self._merged.update({id(value): value for value in (first, second, result)})

    def note_copied(self, original: Any, copy: Any) -> None:
        """Notes that `copy` has the structure of `original`, and takes its place. Neither may change now."""
        if original is not copy:
            self.note_merged(original, copy, copy)
            for own, other in zip(*((parts(value) or {}).values() for value in (original, copy))):
                self.note_copied(own, other)

    def is_of_the_host(self, value: Any) -> bool:
        """Says whether the kernel found `value` itself among its globals, closures or defaults."""
        return id(value) in self._of_the_host

    @contextmanager
    def at_run_time(self) -> Iterator[None]:
        """Marks code that may run any number of times, none included."""
        self._older.append([dict(frame.variables) for frame in self.frames])
        yield
        self._older.pop()

    @contextmanager
    def after_a_return(self, arguments: dict[str, Any]) -> Iterator[None]:
        """Marks code that a run-time `return` may skip. That return ends the life of the function's own objects."""
        callers = self.frames[:-1]
        if callers:
            self._older.append([arguments, *(dict(frame.variables) for frame in callers)])
        yield
        if callers:
            self._older.pop()

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls a function, and refuses the changes that it must not make. A jit function is watched line by line."""
        if hasattr(function, "cache_info"):  # What `functools.cache` returns may be as old as the program.
            return self.from_the_host(function(*args, **kwargs))
        if not (self._older or self._merged) or isinstance(getattr(function, "__func__", function), JitFunction):
            return function(*args, **kwargs)
        before = reach([function, *args, *kwargs.values()])
        result = function(*args, **kwargs)
        is_python_code = not inspect.isbuiltin(function) or function is getattr
        self._check(before, result if is_python_code else None)
        return result

    @contextmanager
    def watching(self, value: Any) -> Iterator[None]:
        """Refuses the changes that the body of the `with` must not make to what `value` leads to."""
        before = reach([value]) if self._older or self._merged else {}
        yield
        self._check(before, None)

    def _is_a_variable(self, value: Any) -> bool:
        return any(value is variable for frame in self.frames for variable in frame.variables.values())

    def _check(self, before: dict[int, tuple[Any, State]], result: Any) -> None:
        changed = []
        for value, state in before.values():
            if changes_when_used(value):
                changed.append(value)
            elif not _is_same(state, after := state_of(value) or {}):
                is_in_view = isinstance(value, dict) and (self.is_of_the_host(value) or self._is_a_variable(value))
                if is_in_view or not _is_caching(value, state, after, result):
                    changed.append(value)
                elif isinstance(value, dict):
                    self._caches[id(value)] = value
        older = reach([*self._older, *self._of_the_host.values()]) if changed and self._older else {}
        for value in changed:
            if id(value) in older or id(value) in self._merged:
                raise _refusal(value)


def _refusal(value: Any) -> CompilationError:
    return CompilationError(
        f"this changes {_words_for(value)}, and whether or how often it does so is decided at run time",
        cause="Python objects exist only while compiling, when each branch and loop body runs just once",
        fix="assign a new value to a variable instead, or move the change out of the run-time `if` or loop",
    )


def _words_for(value: Any) -> str:
    if inspect.isfunction(value):
        return f"a global of `{value.__name__}`"
    if isinstance(value, types.CellType):
        return "a variable of a closure"
    return f"the class {value.__name__}" if isinstance(value, type) else f"an object of type {type(value).__name__}"


def _is_same(before: State, after: State) -> bool:
    return list(after) == list(before) and all(after[key] is before[key] for key in before)


def _is_caching(value: Any, before: State, after: State, result: Any) -> bool:
    """Says whether a call only filled in its own result, as a cache or a lazy property does. That is harmless."""
    if result is None or isinstance(value, list | collections.deque):
        return False
    keeps_the_old = all(key in after and (after[key] is old or old is None) for key, old in before.items())
    return keeps_the_old and any(new is result for key, new in after.items() if before.get(key) is None)
