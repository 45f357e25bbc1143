"""Holds the user's choices about how launches are simulated."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from gluonlite.core.errors import LaunchError
from gluonlite.core.grid import program_ids


@dataclass(frozen=True)
class Settings:
    blocks: tuple[tuple[int, ...], ...] | None = None
    loop_limit: int = 100_000
    checks: bool = True
    seed: int | None = None
    progress: bool | None = None


CURRENT: ContextVar[Settings] = ContextVar("simulator settings", default=Settings())  # noqa: B039 (frozen)


@contextmanager
def configure(
    *,
    blocks: Iterable[int | Sequence[int]] | None = None,
    loop_limit: int | None = None,
    checks: bool | None = None,
    seed: int | None = None,
    progress: bool | None = None,
) -> Iterator[None]:
    """Changes how the launches inside a `with` statement are simulated. What is left out stays as it was.

    Args:
        blocks: Run only these program ids, each an `x`, `(x, y)` or `(x, y, z)`.
        loop_limit: The most loop iterations that a warp may make in one block. The default is 100,000.
        checks: `False` skips the search for races, missing fences and uninitialized shared memory.
        seed: Run blocks and single warps in a random order drawn from this seed.
        progress: Whether a launch that takes over two seconds shows a bar. By default it does on a terminal.
    """
    if loop_limit is not None and not (isinstance(loop_limit, Integral) and loop_limit > 0):
        raise LaunchError(f"loop_limit is {loop_limit!r}", fix="pass a positive integer")
    if seed is not None and not isinstance(seed, Integral):
        raise LaunchError(f"seed is {seed!r}", fix="pass an integer")
    chosen = None if blocks is None else program_ids(blocks)
    given: dict[str, Any] = {"blocks": chosen, "loop_limit": loop_limit, "checks": checks}
    given |= {"seed": seed, "progress": progress}
    token = CURRENT.set(replace(CURRENT.get(), **{name: value for name, value in given.items() if value is not None}))
    try:
        yield
    finally:
        CURRENT.reset(token)
