"""Remembers the launch that a call came down to, since checking and planning take far longer than launching.

A call with the same arrays, by address and geometry, then goes straight to it. Nothing here keeps an array alive.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import gluonlite as gluon
from gluonlite import ArrayView

Launch = Callable[[ArrayView], Any]
"""It is given an operand, like which to allocate any temporaries."""

_LIMIT = 256
launches: dict[Hashable, Launch] = {}


def key_for(kernel: str, target: str | None, *arguments: Any) -> Hashable:
    """The first argument is an array. The others are arrays or plain values."""
    if arguments[0].stream is None:  # the simulator's target may follow the environment
        target = gluon.device_info(arguments[0], target).target.name
    return (
        kernel,
        target,
        *[
            (x.address, x.dtype.name, x.shape, x.strides, x.device, x.stream, x.writable) if type(x) is ArrayView else x
            for x in arguments
        ],
    )


def unowned(view: ArrayView) -> ArrayView:
    return ArrayView(view.address, view.dtype, view.shape, view.strides, view.device, None, view.stream, view.writable)


def remember(key: Hashable, launch: Launch) -> None:
    if len(launches) >= _LIMIT:
        launches.clear()
    launches[key] = launch
