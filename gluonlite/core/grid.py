"""Program ids, as users write them to choose some of a launch's blocks."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral
from typing import Any

from gluonlite.core.errors import LaunchError


def program_ids(blocks: Any) -> tuple[tuple[int, ...], ...]:
    """Returns the distinct program ids in `blocks`, each with three axes. They may be `x`, `(x, y)` or `(x, y, z)`."""
    if not isinstance(blocks, Iterable):
        raise LaunchError(f"blocks is {blocks!r}", fix="pass a list of program ids, such as [0] or [(2, 1)]")
    return tuple(dict.fromkeys(map(_program_id, blocks)))


def _program_id(block: Any) -> tuple[int, ...]:
    axes = tuple(block) if isinstance(block, Iterable) else (block,)
    if not 1 <= len(axes) <= 3 or not all(isinstance(axis, Integral) and int(axis) >= 0 for axis in axes):
        raise LaunchError(f"{block!r} is not a program id", fix="give each block as x, (x, y) or (x, y, z)")
    return (*map(int, axes), 0, 0)[:3]
