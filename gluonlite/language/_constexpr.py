"""Compile-time values.

Inside a kernel they are plain Python objects: the frontend unwraps a `constexpr` wherever it reads one. The wrapper
exists for code outside kernels, such as `BLOCK = gl.constexpr(128)` and the fields of an aggregate.
"""

from __future__ import annotations

import builtins
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from gluonlite.core.dtypes import base_type
from gluonlite.core.function import ConstexprFunction, base_value
from gluonlite.language._known import KnownBool, known
from gluonlite.layouts.named.base import Layout

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class constexpr_type(base_type):
    """This is the type of a compile-time value, which is the value itself."""

    value: Any

    def __repr__(self) -> str:
        return f"constexpr[{self.value!r}]"


class Constexpr:
    """Marks a parameter, variable or field as known when compiling; called, it wraps such a value.

    A wrapped value acts as the value does.

    >>> constexpr(7) // 2 + 1
    constexpr[4]
    """

    def __init__(self, value: Any) -> None:
        self.value = unwrap(value)

    @property
    def type(self) -> constexpr_type:
        """This is the value's type."""
        return constexpr_type(self.value)

    def logical_and(self, other: Any) -> Any:
        """Returns `self and other`."""
        return constexpr(self.value and unwrap(other))

    def logical_or(self, other: Any) -> Any:
        """Returns `self or other`."""
        return constexpr(self.value or unwrap(other))

    def __repr__(self) -> str:
        return f"constexpr[{self.value!r}]"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.value(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "value" or name.startswith("__"):  # Copying asks before there is a value.
            raise AttributeError(name)
        return getattr(self.value, name)

    def __class_getitem__(cls, _: Any) -> Any:
        return cls


Constexpr.__name__ = Constexpr.__qualname__ = "constexpr"
constexpr: Any = Constexpr
"""Marks what is known when compiling. Type checkers see `Any`, so that `n: constexpr = 4` passes."""


def _forward(name: str, function: Callable[..., Any], *, wrap: bool = False, reflected: bool = False) -> None:
    def method(*operands: Any) -> Any:
        values = [unwrap(operand) for operand in operands]
        result = function(*(reversed(values) if reflected else values))
        return constexpr(result) if wrap and not isinstance(result, base_value) else result

    setattr(constexpr, f"__{name}__", method)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"):
    _forward(_name, getattr(operator, f"__{_name}__"), wrap=True)
    _forward(f"r{_name}", getattr(operator, f"__{_name}__"), wrap=True, reflected=True)
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "invert", "abs"):
    _forward(_name, getattr(operator, _name), wrap=True)
_PLAIN: Sequence[Any] = (bool, int, float, hash, len, iter, format, operator.index, operator.getitem, operator.contains)
for _function in _PLAIN:
    _forward(_function.__name__, _function)


class Extent(int):
    """This is one entry of a tensor's shape: an `int` that also has a constexpr's `value`."""

    @property
    def value(self) -> int:
        """This is the plain integer."""
        return int(self)


def returned(value: Any) -> Any:
    """Marks the numbers that a jit function returns as known scalars, inside tuples too."""
    if is_sequence(value):
        return with_items(value, map(returned, value))
    return value if isinstance(value, bool) else known(int(value) if isinstance(value, Extent) else value)


class tuple_type(base_type):
    """This is the type of a tuple: the type of each item, and for a named tuple its `fields`."""

    def __init__(self, types: Iterable[Any], fields: Iterable[str] | None = None) -> None:
        self.types = list(types)
        self.fields = None if fields is None else list(fields)
        self.name = f"[{', '.join(map(str, self.types))}]"

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple_type) and (self.types, self.fields) == (other.types, other.fields)

    def __hash__(self) -> int:
        return hash(self.name)

    def __getitem__(self, index: int) -> Any:
        return self.types[index]


class tuple(builtins.tuple[Any, ...]):
    """A kernel's tuples and lists are both of this class. It mixes freely with Python's lists and tuples.

    >>> [2] + tuple([64, 32]) == (2, 64, 32)
    True
    """

    _fields: builtins.tuple[str, ...] = ()

    def __new__(cls, args: Iterable[Any] = (), type: tuple_type | None = None) -> tuple:
        self = super().__new__(cls, args)
        if type is not None and type.fields:
            self._fields = builtins.tuple(type.fields)
        return self

    @property
    def values(self) -> list[Any]:
        """These are the items, as a list."""
        return list(self)

    @property
    def type(self) -> tuple_type:
        """This is the type of each item."""
        return tuple_type(map(type_of, self), self._fields or None)

    def _replace(self, /, **changes: Any) -> tuple:
        """Returns a copy of a named tuple with these fields changed, as Python's does."""
        if unknown := changes.keys() - self._fields:
            raise AttributeError(f"the tuple has no field `{min(unknown)}`")
        return with_items(self, map(changes.get, self._fields, self)) if changes else self

    def __getattribute__(self, name: str) -> Any:
        # A field wins over a method of the same name, such as `count` or `index`.
        fields = super().__getattribute__("_fields")
        return self[fields.index(name)] if name in fields else super().__getattribute__(name)

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return self.__class__(item) if isinstance(index, slice) else item

    def __add__(self, other: Any) -> tuple:
        return self.__class__([*self, *other]) if is_sequence(unwrap(other)) else NotImplemented

    def __radd__(self, other: Any) -> tuple:
        return tuple([*other, *self]) if is_sequence(other) else NotImplemented

    def __mul__(self, count: Any) -> tuple:
        return self.__class__(list(self) * operator.index(count))

    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        other = unwrap(other)
        return is_sequence(other) and list(self) == list(cast(Any, other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = builtins.tuple.__hash__

    def __repr__(self) -> str:
        return repr(list(self))


class KernelList(tuple):
    """`[a, b]` makes this in a kernel. It is a tuple, with a note of which list it would be in Python.

    The frontend copies sequences freely, and the copies share their `identity`. So it can tell when `+=` would have
    changed a list that two variables hold. The identity of a copy of the host's list is that list.
    """

    def __init__(self, args: Iterable[Any] = ()) -> None:
        self.identity: Any = object()


def as_kernel_sequence(sequence: Any) -> tuple:
    """Returns the items of a list or any kind of tuple as a kernel holds them, without field names."""
    if isinstance(sequence, KernelList):
        return sequence
    return KernelList(sequence) if isinstance(sequence, list) else tuple(sequence)


def is_sequence(value: Any) -> bool:
    """Says whether `value` is a list or any kind of tuple."""
    return isinstance(value, list | builtins.tuple)


def with_items(sequence: Any, items: Iterable[Any]) -> Any:
    """Returns a sequence of the same kind and field names as `sequence` that holds `items`."""
    if isinstance(sequence, KernelList):
        copy = KernelList(items)
        copy.identity = sequence.identity
        return copy
    if isinstance(sequence, tuple):
        return tuple(items, tuple_type((), sequence._fields))
    return sequence._make(items) if hasattr(sequence, "_make") else type(sequence)(items)


def type_of(value: Any) -> Any:
    """Returns what `value.type` is in a kernel."""
    value = unwrap(value)
    if is_sequence(value):
        return tuple_type(map(type_of, value), getattr(value, "_fields", None) or None)
    return cast(Any, value).type if isinstance(value, base_value) else constexpr_type(value)


def unwrap(o: Any) -> Any:
    """Returns `o` with every `constexpr` in it replaced by its value, through lists and tuples."""
    if isinstance(o, constexpr):
        return o.value
    if isinstance(o, Layout):
        return o._settled()
    if isinstance(o, Extent | KnownBool):
        return int(o) if isinstance(o, Extent) else bool(o)
    if is_sequence(o):
        items = [unwrap(item) for item in o]
        return with_items(o, items) if any(map(operator.is_not, items, o)) else o
    return o


class Unwrapping(ConstexprFunction):
    """This is a constexpr function, which gets its arguments as plain values."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*map(unwrap, args), **{name: unwrap(value) for name, value in kwargs.items()})


def constexpr_function(fn: Function) -> Function:
    """Lets kernels call a plain Python function on compile-time values. The host may still call it."""
    return cast(Function, Unwrapping(fn))


def cdiv(x: Any, y: Any) -> Any:
    """Returns `x / y` rounded up, for positive integers.

    >>> cdiv(10, 4)
    3
    """
    if type(x) is not int or type(y) is not int:  # Hosts call this for every grid, and unwrapping is slow.
        x, y = unwrap(x), unwrap(y)
    return (x + (y - 1)) // y


def next_power_of_2(n: int) -> int:
    """Returns the least power of two that is at least `n`, or 0 for 0.

    >>> next_power_of_2(100)
    128
    """
    n = operator.index(n)
    return 1 << (n - 1).bit_length() if n > 0 else 0
