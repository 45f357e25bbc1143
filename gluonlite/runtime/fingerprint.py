"""Digests everything that a kernel's code can depend on: its source, its callees, and the values they read.

Pickle does the walking, since it can take almost any object apart. Its output is only hashed, never stored or loaded.
Functions, classes and modules, which pickle would save by name, are followed into their contents instead.
"""

from __future__ import annotations

import contextlib
import dataclasses
import dis
import functools
import hashlib
import inspect
import os
import pickle
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from gluonlite.core.dtypes import dtype
from gluonlite.core.function import JitFunction, SourceFunction
from gluonlite.language._constexpr import constexpr

Watch = tuple[Callable[[], Any], Any]
"""A fingerprint holds for as long as each of these functions still returns that very object."""

_PLAIN = {type(None), bool, int, float, complex, str, bytes, tuple}
_CODE = (types.FunctionType, SourceFunction, staticmethod, classmethod, property)
_PARTS: dict[type, tuple[str, ...]] = {
    constexpr: ("value",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    functools.cached_property: ("func",),
    types.MethodType: ("__func__", "__self__"),
    types.CodeType: ("co_code", "co_consts", "co_names", "co_varnames", "co_argcount", "co_kwonlyargcount"),
}


@functools.cache
def compiler_version() -> str:
    """Changes with any of gluonlite's files, and with the libraries that it compiles with."""
    from importlib.metadata import version

    digest = hashlib.sha256(repr((sys.version, version("jaxlib"), version("llvmlite"))).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _module_of(value: Any) -> str:
    if isinstance(value, types.FunctionType):  # A decorator's wrapper claims the `__module__` of what it wraps.
        return str(value.__globals__.get("__name__"))
    return value.__name__ if isinstance(value, types.ModuleType) else str(getattr(value, "__module__", None))


def _package_of(value: Any) -> str:
    return _module_of(value).partition(".")[0]


def _is_plain_object(cls: type) -> bool:
    """Whether pickle would save a copy of an instance's attributes. We take the original, which can be watched."""
    return all(getattr(cls, name) is getattr(object, name) for name in ("__new__", "__reduce__", "__getstate__"))


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):  # It may be given to `getattr`.
            yield constant


def _globals_read(code: types.CodeType) -> set[str]:
    names = {op.argval for op in dis.get_instructions(code) if op.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return names.union(*(_globals_read(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))


def _free_names(function: JitFunction) -> set[str]:
    """The names that a jit function may read from outside.

    Unlike in Python, a variable's name still means an outer function, module or `gl.constexpr` until it is assigned.
    """
    code, scope = inspect.unwrap(function.fn).__code__, function.scope()
    variables = {*code.co_varnames, *code.co_cellvars} - set(function.signature.parameters)
    shadowed = {name for name in variables if callable(scope.get(name)) or inspect.ismodule(scope.get(name))}
    return _globals_read(code) | set(code.co_freevars) | shadowed


class Fingerprint(pickle.Pickler):
    """The `digest` of some values, and the `watches` that tell cheaply whether it still holds."""

    def __init__(self, *values: Any) -> None:
        digest = hashlib.sha256()
        super().__init__(types.SimpleNamespace(write=digest.update))
        self.fast = True  # Pickle's memo would make the digest depend on which equal strings are one object.
        self.watches: list[Watch] = []
        self._pending: deque[Any] = deque([values])
        self._numbers: dict[int, tuple[int, Any]] = {}
        self._homes: set[str] = set()
        self._attributes: set[str] = set()
        self._modules: dict[types.ModuleType, set[str]] = {}
        self._watched: set[tuple[int, Any]] = set()
        while self._pending:
            try:
                self.dump(self._pending.popleft())
            except Exception:
                digest.update(os.urandom(16))  # What cannot be read must match nothing.
            if not self._pending:
                self._follow_modules()
        self.digest = digest.hexdigest()

    def persistent_id(self, value: Any) -> int | None:
        """Number the values that need more than pickle does, and queue their parts. Numbering also ends cycles."""
        if type(value) in _PLAIN:
            return None
        if id(value) not in self._numbers:
            parts = self._parts(value)
            if parts is None:
                return None
            self._numbers[id(value)] = len(self._numbers), value
            self._pending.append(parts)
        return self._numbers[id(value)][0]

    def _parts(self, value: Any) -> tuple[Any, ...] | None:
        kind = type(value)
        if isinstance(value, SourceFunction):
            return self._source_function(value)
        if kind is types.FunctionType:
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, types.ModuleType):
            if _package_of(value) != "gluonlite" and _package_of(value) not in sys.stdlib_module_names:
                self._modules[value] = set()
            return ("module", value.__name__)
        if isinstance(value, dtype):
            return (repr(value),)
        if kind in _PARTS:
            return (kind, *(getattr(value, name) for name in _PARTS[kind]))
        if kind in (set, frozenset):
            self._watch(functools.partial(frozenset(value).__eq__, value) if kind is set else None)
            return (kind, *sorted(value, key=repr))
        state = getattr(value, "__dict__", None)
        if isinstance(value, list | dict):
            return (kind, state or None, *self._items(value))
        if getattr(getattr(kind, "__dataclass_params__", None), "frozen", False):
            return (kind, *(getattr(value, field.name) for field in dataclasses.fields(value)))
        if state and "__wrapped__" in state:
            return (kind, state["__wrapped__"])
        if state and (kind is types.SimpleNamespace or _is_plain_object(kind)):
            return (kind, state, *(getattr(value, name, None) for name in getattr(kind, "__slots__", ())))
        return None

    def _watch(self, read: Callable[[], Any] | None) -> None:
        if read is not None:
            self.watches.append((read, read()))

    def _items(self, container: list[Any] | dict[Any, Any]) -> Iterator[tuple[Any, Any]]:
        length = len(container)
        self._watch(lambda: len(container) == length)
        read: Callable[[Any], Any] = container.get if isinstance(container, dict) else container.__getitem__
        for key in container if isinstance(container, dict) else range(length):
            self._watch(functools.partial(read, key))
            yield key, read(key)

    def _is_library(self, value: Any) -> bool:
        """Whether `value` is from an installed package that holds none of the kernels, so its version speaks for it."""
        package = _package_of(value)
        if package == "gluonlite":
            return not _module_of(value).startswith("gluonlite.kernels")
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        installed = package in sys.stdlib_module_names or "site-packages" in file or "dist-packages" in file
        return installed and package not in self._homes

    def _library_name(self, value: Any) -> tuple[Any, ...]:
        version = vars(sys.modules.get(_package_of(value), sys)).get("__version__")
        return value.__module__, value.__qualname__, value.__name__, str(version)

    def _source_function(self, function: SourceFunction) -> tuple[Any, ...]:
        self._homes.add(_package_of(function))
        if not isinstance(function, JitFunction) or self._is_library(function):
            return type(function), function.fn
        fn = inspect.unwrap(function.fn)
        self._attributes.update(_names_in(fn.__code__))
        place = function.name, function.file, function.first_line
        return *place, function.source, function.parameters, *self._bindings(fn, _free_names(function))

    def _function(self, fn: types.FunctionType) -> tuple[Any, ...]:
        defaults = fn.__defaults__, tuple((fn.__kwdefaults__ or {}).items())
        if self._is_library(fn):
            # Functions that one factory made share a name, so ours are told apart by what they close over.
            closure = fn.__code__.co_freevars if _package_of(fn) == "gluonlite" else ()
            return *self._library_name(fn), vars(fn).get("__wrapped__"), *self._bindings(fn, closure, watch=False)
        self._attributes.update(_names_in(fn.__code__))
        return (
            fn.__code__,
            defaults,
            vars(fn) or None,
            *self._bindings(fn, _globals_read(fn.__code__) | set(fn.__code__.co_freevars)),
        )

    def _bindings(self, fn: Any, names: Iterable[str], watch: bool = True) -> Iterator[tuple[str, Any]]:
        """What each name means to `fn`, if it is not a builtin."""
        cells = dict(zip(fn.__code__.co_freevars, fn.__closure__ or ()))
        for name in sorted(names):
            with contextlib.suppress(KeyError, ValueError):  # It is not bound yet.
                if name in cells:
                    holder, value = cells[name], cells[name].cell_contents
                    read = functools.partial(getattr, holder, "cell_contents")
                else:
                    holder, value = fn.__globals__, fn.__globals__[name]
                    read = functools.partial(holder.get, name)
                is_our_module = isinstance(value, types.ModuleType) and _package_of(value) == "gluonlite"
                if watch and not is_our_module and (id(holder), name) not in self._watched:
                    self._watched.add((id(holder), name))
                    self._watch(read)
                yield name, value

    def _class(self, cls: type) -> tuple[Any, ...]:
        if any(isinstance(member, SourceFunction) for member in vars(cls).values()):
            self._homes.add(_package_of(cls))
        if self._is_library(cls):
            return self._library_name(cls)
        members = []
        for name, member in vars(cls).items():
            is_code = isinstance(member, _CODE)
            if is_code or not ((name.endswith("_") and name.startswith("_")) or name in ("_abc_impl", "_annotations")):
                self._watch(None if is_code else functools.partial(vars(cls).get, name))
                members.append((name, member))
        return cls.__qualname__, cls.__bases__, str(inspect.get_annotations(cls)), *members

    def _follow_modules(self) -> None:
        """Queue each module attribute that any function met so far might name."""
        for module, followed in list(self._modules.items()):
            for name in sorted(self._attributes.intersection(vars(module)) - followed):
                followed.add(name)
                self._watch(functools.partial(vars(module).get, name))
                self._pending.append((module.__name__, name, vars(module)[name]))
