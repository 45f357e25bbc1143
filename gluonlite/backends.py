"""Finds the back ends: gluonlite's own, and those of the entry-point group `gluonlite.backends`."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import os
import warnings
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from gluonlite.core.backend import Advice, Binary, Compiler, Device, Driver, Launcher, Metadata, Spill
from gluonlite.core.errors import LaunchError
from gluonlite.core.location import Location
from gluonlite.core.target import Target

__all__ = [
    "Advice",
    "Backend",
    "Binary",
    "Compiler",
    "Device",
    "Driver",
    "Launcher",
    "Location",
    "Metadata",
    "Spill",
    "Target",
    "backends",
    "broken",
    "find_target",
]

backends: dict[str, Backend]
"""These are the working back ends by name. They are found on first use."""
broken: dict[str, str]
"""This has the reason why each broken plug-in failed to load, by name."""


@dataclass(frozen=True)
class Backend:
    """A back end is one vendor's compiler and driver."""

    compiler: Compiler
    driver: Driver


class _Found(NamedTuple):
    backends: dict[str, Backend]
    broken: dict[str, str]


def _sole_subclass(package: ModuleType, submodule: str, base: type) -> Any:
    """Gives the one concrete subclass of `base` that `package`, or its `submodule`, defines."""
    modules = [package]
    if hasattr(package, "__path__") and importlib.util.find_spec(f"{package.__name__}.{submodule}"):
        modules.append(importlib.import_module(f"{package.__name__}.{submodule}"))
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    concrete = {value for value in classes if issubclass(value, base) and not inspect.isabstract(value)}
    # A class imported from another package, to derive from, is not this back end's.
    home = package.__name__.partition(".")[0]
    own = [value for value in concrete if value.__module__.partition(".")[0] == home]
    if len(own) != 1:
        names = ", ".join(sorted(value.__name__ for value in own)) or "none"
        raise TypeError(f"{package.__name__} must hold exactly one concrete {base.__name__}, but holds {names}")
    return own[0]


def _load(module_name: str) -> Backend:
    package = importlib.import_module(module_name)
    return Backend(_sole_subclass(package, "compiler", Compiler)(), _sole_subclass(package, "driver", Driver)())


@functools.cache
def _discover() -> _Found:
    from importlib.metadata import entry_points

    vendors = sorted(path.parent.name for path in Path(__file__).parent.glob("*/compiler.py"))
    found = _Found({name: _load(f"gluonlite.{name}") for name in vendors}, {})
    if os.environ.get("GLUONLITE_BACKENDS_IN_TREE") == "1":
        return found
    for entry in entry_points(group="gluonlite.backends"):
        try:
            backend = _load(entry.module)
            for name, other in found.backends.items():
                if name == entry.name or backend.compiler.targets.keys() & other.compiler.targets.keys():
                    raise ValueError(f"its name or one of its targets is taken by the back end {name!r}")
            found.backends[entry.name] = backend
        except Exception as error:
            found.broken[entry.name] = f"{type(error).__name__}: {error}"
            warnings.warn(f"gluonlite skips the back end {entry.name!r}: {found.broken[entry.name]}", stacklevel=1)
    return found


def __getattr__(name: str) -> Any:
    if name in _Found._fields:
        return getattr(_discover(), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def find_target(target: str | Target) -> tuple[Backend, Target]:
    """Gives the back end that compiles for `target`, and its facts about that target."""
    name = target.name if isinstance(target, Target) else target
    known = {name: backend for backend in _discover().backends.values() for name in backend.compiler.targets}
    if not isinstance(name, str) or name not in known:
        raise LaunchError(f"there is no target {name!r}", fix=f"use one of {', '.join(known)}")
    return known[name], known[name].compiler.targets[name]
