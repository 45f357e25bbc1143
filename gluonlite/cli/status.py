"""`gluonlite info` and `gluonlite cache` show the state of the installation."""

from __future__ import annotations

import enum
import importlib.metadata
import platform
from collections.abc import Callable, Iterator
from typing import Annotated

import typer

import gluonlite
from gluonlite import backends
from gluonlite.core.backend import Driver
from gluonlite.core.errors import Error
from gluonlite.runtime import cache


def _or_why_not(describe: Callable[[], str]) -> str:
    try:
        return describe()
    except Error as error:
        return f"missing: {error.summary}" + f"; {error.fix}" * bool(error.fix)


def _devices(driver: Driver) -> Iterator[str]:
    for number, device in enumerate(driver.devices()):
        runs = ", ".join(device.chips) or "no supported target"
        yield f"{number}: {device.name}, {device.multiprocessors} multiprocessors; runs {runs}"


def info() -> None:
    """Show the targets, tools and devices, and what is missing."""
    libraries = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("jaxlib", "llvmlite", "numpy"))
    print(f"gluonlite {gluonlite.__version__} on Python {platform.python_version()}, with {libraries}")
    for name, backend in backends.backends.items():
        print(f"\n{name}\n  targets    {', '.join(backend.compiler.targets)}")
        print(f"  assembler  {_or_why_not(backend.compiler.assembler_version)}")
        print("  devices    " + _or_why_not(lambda: "\n             ".join(_devices(backend.driver))))  # noqa: B023
    for name, reason in backends.broken.items():
        print(f"\n{name}\n  broken     {reason}")
    device = gluonlite.device_info()
    print(f"\nKernels compile for {device.target.name} and run on: {device.name}")


class CacheAction(enum.StrEnum):
    show = "show"
    clear = "clear"


def show_cache(action: Annotated[CacheAction, typer.Argument()] = CacheAction.show) -> None:
    """Show the disk cache's place and size, or clear it."""
    if action is CacheAction.clear:
        cache.clear()
    files = cache.files()
    size_mib = sum(status.st_size for _, status in files) / 2**20
    print(f"{cache.directory()}: {len(files)} entries, {size_mib:.1f} MiB of {cache.limit_bytes() >> 20} MiB")
    if action is CacheAction.clear and files:
        raise Error("some entries could not be removed", fix="check the directory's permissions")
