"""Turns what users pass into checked, immutable values. Every refusal is a `LayoutError` that names the field."""

from __future__ import annotations

import contextlib
import copy
import operator
import reprlib
from collections.abc import Collection, Iterator, Mapping, Set
from fractions import Fraction
from typing import Any, TypeVar

from gluonlite.core.errors import LayoutError

T = TypeVar("T")
Shape = tuple[int, ...]

LARGEST = 1 << 31
"""No extent or count may exceed this."""


class _ListOrTuple:
    """Prints as the list that Gluon programs expect, and compares and concatenates with lists and tuples alike."""

    __slots__ = ()

    def __eq__(self: Any, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __add__(self: Any, other: Any) -> Any:
        return (*self, *other) if type(other) is tuple else [*self, *other]

    def __radd__(self: Any, other: Any) -> Any:
        return (*other, *self) if type(other) is tuple else [*other, *self]

    def __repr__(self: Any) -> str:
        return repr(list(self))


class Draft(_ListOrTuple, list[T]):
    """This copy of a layout's field may be edited. It hashes by its entries, so a deep copy stays a layout."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(tuple(entry) if isinstance(entry, list) else entry for entry in self))


class Items(_ListOrTuple, tuple[T, ...]):
    """Holds a layout's field. It never changes, but its slices and copies are lists that a program can edit.

    >>> order = Items((1, 0))
    >>> order == [1, 0], [2] + order, order[:1]
    (True, [2, 1, 0], [1])
    """

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __getitem__(self, index: Any) -> Any:
        found = tuple.__getitem__(self, index)
        return Draft(found) if isinstance(index, slice) else found

    def copy(self) -> Draft[T]:
        """Returns a list of the same entries."""
        return Draft(self)

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> Draft[T]:
        return Draft(copy.deepcopy(entry, memo) for entry in self)


def plain(value: Any) -> Any:
    """Returns `value` without the `constexpr` wrappers that it has inside a kernel."""
    while type(value).__name__ == "constexpr":  # The language builds on layouts, so its class is known by name.
        value = value.value
    return value


class _Brief(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlist = self.maxtuple = 24
        self.maxother = 200

    def repr_int(self, x: int, level: int) -> str:
        # Python refuses to print a very long integer.
        return repr(x) if x.bit_length() <= 64 else f"a number of {x.bit_length()} bits"


def invalid(field: str, value: Any, wanted: str, fix: str = "") -> LayoutError:
    """Returns the error for a field whose value is not what it must be."""
    shown = _Brief().repr(value)
    return LayoutError(f"`{field}` must be {wanted}", cause=f"got {shown}", fix=fix or f"make `{field}` {wanted}")


def log2(value: int) -> int:
    """Returns the bits needed to count `value` things."""
    return (value - 1).bit_length()


def rounded(shape: Collection[int]) -> Shape:
    """Returns each extent rounded up to a power of two."""
    return tuple(1 << log2(extent) for extent in shape)


def integer(field: str, value: Any, low: int = 0, high: int = LARGEST) -> int:
    """Returns `value`, which must be an integer from `low` to `high`."""
    value = plain(value)
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None or not low <= number <= high:
        raise invalid(field, value, f"an integer from {low} to {'2**31' if high == LARGEST else high}")
    return number


def power_of_two(field: str, value: Any) -> int:
    """Returns `value`, which must be one of 1, 2, 4..."""
    number = integer(field, value, 1)
    if number.bit_count() != 1:
        raise invalid(field, number, "a power of two", f"use {1 << log2(number) - 1} or {1 << log2(number)}")
    return number


def choice(field: str, value: Any, allowed: Collection[int]) -> int:
    """Returns `value`, which must be one of the `allowed` integers."""
    number = integer(field, value)
    if number not in allowed:
        raise invalid(field, number, "one of " + ", ".join(map(str, allowed)))
    return number


def element_size(value: Any, *, fractions: bool = False) -> Any:
    """Returns the bytes of one element. With `fractions`, it may also be a half, a quarter or an eighth."""
    value = plain(value)
    if fractions and isinstance(value, float | Fraction) and value in (0.5, 0.25, 0.125):
        return float(value)
    return choice("element_bytes", value, (1, 2, 4, 8))


def flag(field: str, value: Any) -> bool:
    """Returns `value`, which must be True or False. 1 and 0 stand for them."""
    value = plain(value)
    if not isinstance(value, int) or value not in (0, 1):
        raise invalid(field, value, "True or False")
    return bool(value)


def sequence(field: str, value: Any, length: int | None = None) -> tuple[Any, ...]:
    """Returns the entries of a list or the like, of which there must be `length` if that is given."""
    value = plain(value)
    try:
        entries = None if isinstance(value, str | bytes | Mapping | Set) else tuple(value)
    except TypeError:
        entries = None
    if entries is None:
        raise invalid(field, value, "a list")
    if length is not None and len(entries) != length:
        raise invalid(field, value, f"a list of length {length}")
    return entries


def integers(field: str, value: Any, length: int | None = None, low: int = 0, high: int = LARGEST) -> Items[int]:
    """Checks a list of integers from `low` to `high`."""
    return Items(integer(f"{field}[{i}]", entry, low, high) for i, entry in enumerate(sequence(field, value, length)))


def powers_of_two(field: str, value: Any, length: int | None = None) -> Items[int]:
    """Checks a list of powers of two, with at least one entry."""
    entries = sequence(field, value, length)
    if not entries:
        raise invalid(field, value, "a list with an entry for each dimension")
    return Items(power_of_two(f"{field}[{i}]", entry) for i, entry in enumerate(entries))


def permutation(field: str, value: Any, rank: int | None = None) -> Items[int]:
    """Checks a list that must name each dimension once."""
    order = integers(field, value, rank)
    if sorted(order) != list(range(len(order) or 1)):
        raise invalid(field, list(order), f"a permutation of {list(range(len(order) or 1))}")
    return order


def bases(field: str, value: Any, rank: int | None = None) -> Items[Items[int]]:
    """Checks a list of coordinates, all of one rank."""
    found = []
    for i, entry in enumerate(sequence(field, value)):
        found.append(integers(f"{field}[{i}]", entry, rank, high=LARGEST - 1))
        rank = len(found[-1])
    return Items(found)


def extents(value: Any) -> Shape:
    """Checks the shape of a tile."""
    return tuple(integers("shape", value, low=1))


def coordinate(value: Any, shape: Collection[int]) -> Items[int]:
    """Checks the indices of one element of a tile."""
    indices = integers("element", value, len(shape))
    if any(index >= extent for index, extent in zip(indices, shape)):
        raise invalid("element", list(indices), f"a coordinate within the shape {list(shape)}")
    return indices


@contextlib.contextmanager
def rank_from(field: str) -> Iterator[None]:
    """Blames `field` too for lists of the wrong length, since it is what set the rank."""
    try:
        yield
    except LayoutError as error:
        if "of length" in error.summary:
            error.cause += f", but `{field}` gives the layout another rank"
        raise
