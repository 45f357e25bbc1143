"""Remembers layouts by their arguments. Programs build them on every launch, and checking one is slow."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from gluonlite.core.dtypes import dtype

Function = TypeVar("Function", bound=Callable[..., Any])

_MOST = 4096
_ATOMS = frozenset({int, bool, str, type(None), dtype})
_INT = frozenset({int})


def _key(value: Any) -> Any:
    """Tells apart all that a constructor might, such as 1 and True. Raises `LookupError` for anything unusual."""
    kind = type(value)
    if kind in _ATOMS:
        return kind, value
    if isinstance(value, list | tuple):
        return tuple(value) if _INT.issuperset(map(type, value)) else tuple(map(_key, value))
    if isinstance(kind, Remembered):
        return Remembered, id(value)
    raise LookupError


def remembered(build: Function) -> Function:
    """Makes `build` give the same object again for the same plain arguments."""
    known: dict[Any, tuple[Any, Any]] = {}

    @functools.wraps(build)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            key = tuple(map(_key, args)), tuple(kwargs), tuple(map(_key, kwargs.values()))
        except (LookupError, RecursionError):
            key = None
        if entry := known.get(key):
            return entry[0]
        result = build(*args, **kwargs)
        if key is not None:
            if len(known) >= _MOST:
                known.clear()
            known[key] = result, (args, kwargs)  # The arguments stay alive, so that their ids stay theirs.
        return result

    return cast(Function, call)


class Remembered(type):
    """A class of this metaclass shares its immutable instances."""

    def __init__(cls, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        cls._build = staticmethod(remembered(super().__call__))

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls._build(*args, **kwargs)

    @property
    def __signature__(cls) -> inspect.Signature:
        """This is the constructor's, which `__call__` would otherwise hide."""
        return inspect.signature(functools.partial(cast(Any, cls).__init__, None))
