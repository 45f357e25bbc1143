"""Tells compile-time values apart. Python's `==` will not do, since `1`, `1.0` and `True` compile to different code."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from gluonlite.core import arrays
from gluonlite.core.dtypes import dtype
from gluonlite.layouts.named.base import Layout

PLAIN_TYPES = frozenset({type(None), bool, int, str, bytes})
"""Two values of one of these types are the same if they are equal."""


class _Identity:
    """Equals only another wrapper of the very same object, which it keeps alive."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.value is other.value


def equality_is_exact(cls: type) -> bool:
    """Says whether `==` is enough to tell apart two instances of this very class."""
    by_identity = cls.__eq__ is object.__eq__ and cls.__hash__ is not None
    return by_identity or cls in PLAIN_TYPES or issubclass(cls, dtype | Layout | type)


def exact_key(value: Any) -> Hashable:
    """Gives a key that two values share only if they have the same types and contents throughout.

    >>> exact_key({"scale": (4, 0.0)}) == exact_key({"scale": (4, 0.0)})
    True
    >>> exact_key({"scale": (4, 0.0)}) in (exact_key({"scale": (4.0, 0.0)}), exact_key({"scale": (4, -0.0)}))
    False
    """
    try:
        return _key(value)
    except Exception:  # It holds itself, or something that cannot be taken apart, such as a lock.
        return _Identity(value)


def _key(value: Any) -> Any:
    cls = type(value)
    if equality_is_exact(cls):
        return cls, value
    if cls is float:
        return cls, value.hex()
    if cls in (tuple, list, set, frozenset):
        return cls, *map(_key, value)
    if cls is dict:
        return cls, *map(_key, value), *map(_key, value.values())
    if arrays.is_array(cls) and not arrays.derives_from(cls, "numpy", "ndarray"):
        return _Identity(value)
    # Anything else is known by how `copy` would rebuild it: a function, its arguments, a state, and any items.
    recipe = value.__reduce_ex__(4)
    if isinstance(recipe, str):
        return _Identity(value)
    function, arguments, *rest = recipe
    state, items = rest[:1], [list(iterator or ()) for iterator in rest[1:3]]
    return cls, _Identity(function), _key(arguments), *map(_key, state + items)
