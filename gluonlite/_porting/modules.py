"""Makes modules that have no file. Every path is relative to the `gluonlite` package."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any


def _full(path: str) -> str:
    return f"gluonlite.{path}".rstrip(".")


def alias(path: str, module: ModuleType) -> None:
    """Makes `module` importable at `path`, and an attribute of the package above that path."""
    parent, _, name = _full(path).rpartition(".")
    sys.modules[_full(path)] = module
    setattr(importlib.import_module(parent), name, module)


def create(path: str, doc: str, members: Mapping[str, Any]) -> ModuleType:
    """Makes a new module at `path` that holds `members`. Those that are modules can be imported from beneath it."""
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(_full(path), None, is_package=True))
    module.__doc__ = doc
    package, _, name = path.rpartition(".")
    extend(package, {name: module})
    extend(path, members)
    return module


def extend(path: str, members: Mapping[str, Any], *, listed: bool = True) -> None:
    """Adds `members` to the module at `path`, which keeps the names that it has. If `listed`, `__all__` gets them."""
    module = importlib.import_module(_full(path))
    for name, member in members.items():
        if isinstance(member, ModuleType):
            sys.modules[f"{_full(path)}.{name}"] = member
        vars(module).setdefault(name, member)
        exported = vars(module).setdefault("__all__", [])
        if listed and not name.startswith("_") and name not in exported:
            exported.append(name)


def exports(module: ModuleType) -> dict[str, Any]:
    """Returns the public members of `module`, by name."""
    return {name: getattr(module, name) for name in module.__all__}
