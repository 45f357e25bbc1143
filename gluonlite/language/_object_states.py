"""Takes a snapshot of the Python objects that some values lead to, so that `_changes.py` can tell which one changed."""

from __future__ import annotations

import array
import collections
import contextlib
import functools
import gc
import inspect
import io
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from gluonlite.core.dtypes import dtype
from gluonlite.core.function import ConstexprFunction, JitFunction
from gluonlite.language._constexpr import constexpr
from gluonlite.language._structure import Leaf
from gluonlite.layouts import Layout

State = dict[Any, Any]
"""This is what an object holds, by field, key or position."""

_LIBRARIES = sys.stdlib_module_names | {"gluonlite", "numpy", "torch", "ml_dtypes"}
"""What these packages keep inside their own objects, such as a logger's cache, is not watched."""
_NEVER_CHANGING = (Leaf, int, float, str, types.NoneType, dtype, Layout, JitFunction)


def changes_when_used(value: Any) -> bool:
    """An iterator or a source of random numbers does not show its state, so it is taken to change."""
    is_random = type(value).__module__.startswith(("random", "numpy.random"))
    return is_random or (isinstance(value, Iterator) and not isinstance(value, io.IOBase))


def reach(roots: Iterable[Any]) -> dict[int, tuple[Any, State]]:
    """Finds the objects that `roots` lead to, and returns each with its state, by its `id`."""
    found, pending = {}, list(roots)
    while pending:
        value = pending.pop()
        if id(value) not in found and (state := state_of(value)) is not None:
            found[id(value)] = value, state
            pending += state.values()
    return found


def _is_the_authors(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] not in _LIBRARIES


def state_of(value: Any) -> State | None:
    """Returns what `value` holds, or None if it is not watched."""
    if isinstance(value, _NEVER_CHANGING):
        return None
    if isinstance(value, dict):
        return {**_fields_of(value), **value}
    if isinstance(value, list | tuple | collections.deque):
        return _fields_of(value) | dict(enumerate(value))
    if isinstance(value, set):
        return _fields_of(value) | dict.fromkeys(value)
    if isinstance(value, constexpr | ConstexprFunction):
        return {0: value.value if isinstance(value, constexpr) else value.fn}
    if isinstance(value, _WRAPPERS):
        return {name: inner for name in _WRAPPED if not inspect.ismodule(inner := getattr(value, name, None))}
    if isinstance(value, types.CellType):
        with contextlib.suppress(ValueError):  # The cell is empty.
            return {0: value.cell_contents}
        return {}
    if isinstance(value, types.FunctionType):
        return _state_of_function(value) if _is_the_authors(value.__globals__.get("__name__")) else None
    if isinstance(value, type):
        return {**vars(value), **dict(enumerate(value.__bases__))} if _is_the_authors(value.__module__) else None
    if isinstance(value, bytearray | array.array) or hasattr(type(value), "__array_interface__"):
        return {bytes(value) if isinstance(value, bytearray) else value.tobytes(): None}
    if isinstance(value, types.SimpleNamespace) or _is_the_authors(type(value).__module__):
        return _fields_of(value)
    # An iterator such as `map` may run a function that it holds.
    return dict(enumerate(gc.get_referents(value))) if changes_when_used(value) else None


def _fields_of(value: Any) -> State:
    """Returns the attributes of an object of one of the author's classes, and the class."""
    classes = [cls for cls in type(value).__mro__ if cls is types.SimpleNamespace or _is_the_authors(cls.__module__)]
    if not classes:
        return {}
    members = [member for cls in classes for member in vars(cls).items()]
    slots = {name: getattr(value, name, None) for name, member in members if inspect.ismemberdescriptor(member)}
    slots.pop("__dict__", None)
    return slots | getattr(value, "__dict__", {}) | {"__class__": type(value)}


_WRAPPERS = (
    types.MethodType | types.BuiltinMethodType | types.MethodWrapperType | functools.partial | functools.cached_property
) | (property | staticmethod | classmethod)
_WRAPPED = ("__self__", "__func__", "func", "args", "keywords", "fget")
"""These are the attributes in which one of `_WRAPPERS` may keep a function, or what is passed to it."""


def _state_of_function(function: types.FunctionType) -> State:
    """A function holds its closure, its defaults, and what it names among its globals and the author's modules."""
    codes = [function.__code__]
    names: list[str] = []
    for code in codes:
        names += code.co_names
        codes += [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    own = function.__globals__
    modules = [own[name] for name in names if inspect.ismodule(own.get(name)) and _is_the_authors(own[name].__name__)]
    namespaces = enumerate([own, vars(function), *map(vars, modules)])
    state: State = {(number, name): space[name] for number, space in namespaces for name in names if name in space}
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return state | dict(enumerate([*(function.__closure__ or ()), *defaults]))
