"""Finds NVIDIA's assembler, disassembler and device library: those of its wheels, or else those of a toolkit."""

from __future__ import annotations

import functools
import os
from types import ModuleType

from gluonlite.core.errors import ToolchainError

INSTALL = "install gluonlite with its `cuda` extra: pip install '.[cuda]' in a clone"


def _pathfinder(wanted: str) -> ModuleType:
    try:
        from cuda import pathfinder
    except ImportError as error:
        raise ToolchainError(f"{wanted} is not installed", fix=INSTALL) from error
    # torch brings a pathfinder along, which may be from before it knew of ptxas.
    if "ptxas" not in getattr(pathfinder, "SUPPORTED_BINARY_UTILITIES", ()):
        raise ToolchainError(f"cuda-pathfinder is too old to find {wanted}", fix=INSTALL)
    return pathfinder


@functools.cache
def find_tool(name: str) -> str:
    """Gives the path of `ptxas` or `nvdisasm`."""
    path = _pathfinder(name).find_nvidia_binary_utility(name)
    if path is None:
        raise ToolchainError(f"{name} is not installed", fix=INSTALL)
    return os.path.abspath(path)


@functools.cache
def find_libdevice() -> str:
    """Gives the path of NVIDIA's bitcode library of math functions."""
    pathfinder = _pathfinder("libdevice")
    try:
        return pathfinder.find_bitcode_lib("device")
    except pathfinder.BitcodeLibNotFoundError as error:
        raise ToolchainError("libdevice is not installed, and the kernel calls it", fix=INSTALL) from error
