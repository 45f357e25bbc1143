"""Finds what a traced kernel may have read from Python, and tests cheaply whether any of it has changed.

The search starts at the kernel and its constexpr arguments. It follows the globals, closures, defaults and imports of
functions, the items of containers, and those attributes of modules, classes and instances that some function in reach
names. It errs on the side of too much, since a change only has the kernel traced again, which then gives the same code.

>>> settings = types.SimpleNamespace(scale=2, steps=0)
>>> holds = watch([settings, "scale"])  # A string counts as a name, since it may be given to `getattr`.
>>> settings.steps += 1
>>> holds()
True
>>> settings.scale = 3
>>> holds()
False
"""

from __future__ import annotations

import collections
import contextlib
import dis
import functools
import importlib.util
import inspect
import operator
import sys
import types
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gluonlite.core.dtypes import dtype
from gluonlite.core.function import JitFunction, SourceFunction
from gluonlite.language._constexpr import constexpr
from gluonlite.layouts.named.base import Layout
from gluonlite.runtime.constants import exact_key
from gluonlite.runtime.generated import Namespace

Watcher = Callable[[], bool]
"""Says whether everything that a kernel may have read is still as it was when the kernel was traced."""

_UNCHANGING = (type(None), bool, int, float, complex, str, bytes, dtype, Layout)
# Python's own wrappers never change, and these attributes have what they wrap.
_WRAPPERS: dict[type, tuple[str, ...]] = {
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
}
# Decorators and the classes of `collections` keep their contents under these names.
_ALWAYS_NAMED = ("__wrapped__", "data", "maps")
# Code that uses one of these can read an attribute without naming it.
_REFLECTION = frozenset({"getattr", "vars", "__dict__", "__getattribute__", "attrgetter", "asdict", "astuple"})


def watch(roots: Iterable[Any]) -> Watcher:
    """Gives the test for all that can be reached from `roots`. Call it after tracing, which may import modules."""
    search = _WatchSearch(roots)
    tests = " and ".join(search.tests) or "True"
    source = f"def holds():\n try:\n  return {tests}\n except Exception:\n  return False"
    return search.namespace.define("holds", source)


@dataclass(frozen=True)
class _Mentions:
    """Lists the names in a function's code, with those of the functions defined inside it."""

    globals: frozenset[str]
    attributes: frozenset[str]
    """String constants are among them, since they may be given to `getattr`."""
    imports: frozenset[str]
    """A relative import keeps its leading dots."""


@functools.lru_cache(maxsize=4096)
def _mentions(code: types.CodeType) -> _Mentions:
    globals_read, imports = set(), set()
    attributes = {constant for constant in code.co_consts if isinstance(constant, str)}
    instructions = [item for item in dis.get_instructions(code) if item.opname != "EXTENDED_ARG"]
    for index, instruction in enumerate(instructions):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            globals_read.add(instruction.argval)
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"):
            attributes.add(instruction.argval)
        elif instruction.opname == "IMPORT_NAME":
            level = instructions[index - 2].argval
            imports.add("." * level + instruction.argval)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner = _mentions(constant)
            globals_read |= inner.globals
            attributes |= inner.attributes
            imports |= inner.imports
        elif isinstance(constant, tuple | frozenset):
            attributes.update(item for item in constant if isinstance(item, str))
    return _Mentions(frozenset(globals_read), frozenset(attributes), frozenset(imports))


def _package_of(value: Any) -> str:
    """Gives the top-level package of a module, function or class."""
    if isinstance(value, types.FunctionType):  # A decorator's wrapper claims the `__module__` of what it wraps.
        module = value.__globals__.get("__name__")
    else:
        module = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
    return str(module).partition(".")[0]


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _is_unchanging(value: Any) -> bool:
    return all(map(_is_unchanging, value)) if type(value) is tuple else isinstance(value, _UNCHANGING)


def _has_items(container: Any, items: Sequence[Any]) -> bool:
    return len(container) == len(items) and all(map(operator.is_, container, items))


@dataclass
class _AttributeOwner:
    """Stands for a module, class or instance that the search has reached."""

    value: Any
    is_enumerable: bool
    """This says whether all its attributes count once some code uses reflection."""
    followed: set[str] = field(default_factory=set)


class _WatchSearch:
    """Walks from some values. `tests` are Python expressions over `namespace`, and all are true just now."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.namespace = Namespace(has_items=_has_items, exact_key=exact_key)
        self.tests: dict[str, None] = {}
        self._pending = collections.deque(roots)
        self._seen: dict[int, Any] = {}
        self._owners: list[_AttributeOwner] = []
        self._names = set(_ALWAYS_NAMED)
        self._reflects = False
        self._kernel_packages: set[str] = set()
        while self._pending:
            while self._pending:
                self._visit(self._pending.popleft())
            # The functions just visited may name more attributes of what was reached before them.
            for owner in self._owners:
                self._follow_attributes(owner)

    def _test(self, template: str, *objects: Any) -> None:
        self.tests[template.format(*map(self.namespace.name_of, objects))] = None

    def _expect(self, expression: str, value: Any) -> None:
        """Watches that `expression` gives `value`, and follows that value."""
        test = f"{expression} is {self.namespace.name_of(value)}"
        if _is_unchanging(value):  # A program may well compute the same number before each launch.
            test = f"({test} or exact_key({expression}) == {self.namespace.name_of(exact_key(value))})"
        self.tests[test] = None
        self._pending.append(value)

    def _is_library(self, value: Any) -> bool:
        """Says whether a module, function or class is ours, or from an installed package that has no jit function."""
        package = _package_of(value)
        file = str(getattr(sys.modules.get(package), "__dict__", {}).get("__file__"))
        installed = package in sys.stdlib_module_names or "site-packages" in file or "dist-packages" in file
        return package == "gluonlite" or (installed and package not in self._kernel_packages)

    def _visit(self, value: Any) -> None:
        cls = type(value)
        if cls is str:
            self._names.add(value)
        if cls in _UNCHANGING or issubclass(cls, dtype | Layout) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if cls in _WRAPPERS:
            self._pending += [getattr(value, name) for name in _WRAPPERS[cls]]
        elif cls is constexpr:
            self._expect(f"{self.namespace.name_of(value)}.value", value.value)
        elif issubclass(cls, SourceFunction):
            self._visit_source_function(value)
        elif cls is types.FunctionType:
            self._visit_function(value)
        elif issubclass(cls, types.ModuleType):
            self._visit_module(value)
        elif issubclass(cls, type):
            self._visit_class(value)
        else:
            self._visit_items(value)
            self._visit_instance(value)

    def _visit_source_function(self, function: SourceFunction) -> None:
        if _package_of(function) == "gluonlite":
            return
        self._kernel_packages.add(_package_of(function))
        if not isinstance(function, JitFunction):
            self._pending.append(function.fn)
            return
        fn = inspect.unwrap(function.fn)
        # Unlike in Python, a variable's name still means an outer function, module or constexpr until it is assigned.
        variables = {*fn.__code__.co_varnames, *fn.__code__.co_cellvars} - set(function.signature.parameters)
        outer = {name: fn.__globals__.get(name) for name in variables}
        self._follow_code(fn, [name for name, value in outer.items() if callable(value) or inspect.ismodule(value)])
        self._pending += [parameter.default for parameter in function.parameters]
        if function.fn is not fn:
            self._pending.append(function.fn)

    def _visit_function(self, fn: types.FunctionType) -> None:
        if self._is_library(fn):
            # It may be a decorator's wrapper around the user's function.
            for cell in fn.__closure__ or ():
                with contextlib.suppress(ValueError):
                    self._pending += filter(callable, [cell.cell_contents])
            return
        self._test("{}.__code__ is {}", fn, fn.__code__)  # Notebooks reload a function by changing this.
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(fn, name):
                self._expect(f"{self.namespace.name_of(fn)}.{name}", getattr(fn, name))
        self._owners.append(_AttributeOwner(fn, is_enumerable=False))
        self._follow_code(fn, [])

    def _follow_code(self, fn: Any, more_globals: list[str]) -> None:
        mentions, name_of = _mentions(fn.__code__), self.namespace.name_of
        self._names |= mentions.attributes
        self._reflects |= not _REFLECTION.isdisjoint(mentions.globals | mentions.attributes)
        for cell in fn.__closure__ or ():
            with contextlib.suppress(ValueError):  # The enclosing function has not assigned it yet.
                self._expect(f"{name_of(cell)}.cell_contents", cell.cell_contents)
        if "globals" in mentions.globals:
            more_globals = [name for name in fn.__globals__ if not _is_special(name)]
        for name in sorted({*mentions.globals, *more_globals}):
            value = fn.__globals__.get(name)
            if name not in fn.__globals__:
                self._test("{} not in {}", name, fn.__globals__)
            elif not (inspect.ismodule(value) and _package_of(value) == "gluonlite"):
                self._expect(f"{name_of(fn.__globals__)}[{name!r}]", value)
        for imported in mentions.imports:
            with contextlib.suppress(ImportError):  # It is a relative import outside any package.
                path = importlib.util.resolve_name(imported, fn.__globals__.get("__package__"))
                for name in sys.modules.keys() & {path, path.partition(".")[0]}:
                    self._expect(f"{name_of(sys.modules)}[{name!r}]", sys.modules[name])

    def _visit_module(self, module: types.ModuleType) -> None:
        if _package_of(module) == "gluonlite":
            return
        is_users = not self._is_library(module)
        self._owners.append(_AttributeOwner(module, is_enumerable=is_users))
        if is_users:
            self._test_for_additions(module)
            self._pending += [vars(module).get("__getattr__"), type(module)]

    def _visit_class(self, cls: type) -> None:
        if any(isinstance(member, SourceFunction) for member in vars(cls).values()):
            self._kernel_packages.add(_package_of(cls))
        if self._is_library(cls):
            return
        self._owners.append(_AttributeOwner(cls, is_enumerable=True))
        self._test_for_additions(cls)
        self._pending += [*cls.__bases__, type(cls)]
        # Operators and calls run the special methods without naming them.
        for name, member in vars(cls).items():
            if _is_special(name) and isinstance(member, types.FunctionType | SourceFunction | staticmethod):
                self._expect(f"{self.namespace.name_of(cls)}.__dict__[{name!r}]", member)

    def _visit_items(self, value: Any) -> None:
        cls = type(value)
        if issubclass(cls, tuple | frozenset):
            self._pending += value
        elif issubclass(cls, list | set | collections.deque | dict | types.MappingProxyType):
            self._test("has_items({}, {})", value, tuple(value))
            self._pending += value
        if issubclass(cls, dict | types.MappingProxyType):
            self._test("has_items({}.values(), {})", value, tuple(value.values()))
            self._pending += value.values()

    def _visit_instance(self, instance: Any) -> None:
        cls = type(instance)
        self._pending.append(cls)
        self._owners.append(_AttributeOwner(instance, is_enumerable=True))
        if not self._is_library(cls):
            self._test("type({}) is {}", instance, cls)
        self._test_for_additions(instance)

    def _test_for_additions(self, value: Any) -> None:
        """Notices a new attribute, which may hide that of a class, or be one that `hasattr` did not find."""
        with contextlib.suppress(TypeError):  # It has no `__dict__`.
            self._test(f"len({{}}.__dict__) == {len(vars(value))}", value)

    def _follow_attributes(self, owner: _AttributeOwner) -> None:
        value, own, slots = owner.value, {}, set[str]()
        with contextlib.suppress(TypeError):
            own = dict(vars(value))
        for base in type(value).__mro__:
            if "__slots__" in vars(base):
                slots.update(name for name, member in vars(base).items() if inspect.ismemberdescriptor(member))
        takes_all = self._reflects and owner.is_enumerable
        for name in [*own, *slots]:
            is_read = name in self._names or (takes_all and isinstance(name, str) and not _is_special(name))
            if not is_read or name in owner.followed:
                continue
            owner.followed.add(name)
            if name in own:
                self._expect(f"{self.namespace.name_of(value)}.__dict__[{name!r}]", own[name])
            elif hasattr(value, name):
                self._expect(f"{self.namespace.name_of(value)}.{name}", getattr(value, name))
            else:
                self._test("not hasattr({}, {})", value, name)
