"""Takes values apart into what the IR holds, and puts them together again.

Tuples, aggregates and descriptors are trees. Their leaves are constants, and `Leaf`s that each stand for one IR
value. Control flow and `warp_specialize` pass the leaves and rebuild the tree on the other side.
"""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NoReturn, Self

from gluonlite import ir
from gluonlite.core.dtypes import dtype
from gluonlite.core.errors import CompilationError
from gluonlite.core.function import base_value
from gluonlite.language._constexpr import constexpr, is_sequence, unwrap, with_items


class Leaf(base_value):
    """This is a run-time value that is one IR value. The IR's integers have no sign, so `dtype` is kept beside it."""

    _family: ClassVar[type]
    """Classes of one family may stand in for each other where control flow joins."""
    _to_get_a_tensor = "pass a tensor or a number"

    def __init_subclass__(cls, family: type | None = None) -> None:
        cls._family = family or cls

    def __init__(self, handle: ir.Value, type: dtype) -> None:
        self.handle = handle
        self.dtype = type.scalar

    @property
    @abstractmethod
    def type(self) -> Any:
        """This is the value's type."""

    def __repr__(self) -> str:
        return str(self.type)

    def __hash__(self) -> NoReturn:
        # A lookup by identity would silently miss an equal value.
        raise CompilationError(
            f"a run-time {self} cannot be a key of a dict or an item of a set", fix="choose with `if` or `gl.where`"
        )

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # It never changes, and a copy of its IR value would belong to no kernel.

    def _with_handle(self, handle: ir.Value) -> Self:
        return self.__class__(handle, self.dtype)


def parts(value: Any) -> dict[Any, Any] | None:
    """Returns what a tuple holds by index, or an aggregate by field. A leaf or a constant gives None."""
    if isinstance(value, constexpr):
        value = value.value
    if is_sequence(value):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return value
    return vars(value) if isinstance(value, base_value) and not isinstance(value, Leaf) else None


def with_parts(value: Any, new: dict[Any, Any]) -> Any:
    """Returns a copy of `value` that holds `new` instead of `parts(value)`."""
    if isinstance(value, constexpr):
        return constexpr(with_parts(value.value, new))
    if is_sequence(value):
        return with_items(value, new.values())
    if isinstance(value, dict):
        return new
    result = copy.copy(value)
    vars(result).update(new)
    return result


def map_leaves(function: Callable[[Leaf, str], Any], value: Any, name: str = "") -> Any:
    """Returns `value` with `function(leaf, its name)` in place of each leaf. Names look like `ring.slots[0]`."""
    inside = parts(value)
    if inside is None:
        return function(unwrap(value), name) if isinstance(unwrap(value), Leaf) else value
    new = {key: map_leaves(function, part, part_name(name, key)) for key, part in inside.items()}
    return value if all(new[key] is inside[key] for key in new) else with_parts(value, new)


def part_name(name: str, key: Any) -> str:
    """Says how the author would write that part of the variable `name`.

    A private part goes by the name of the whole.
    """
    if isinstance(key, str):
        return name if key.startswith("_") else f"{name}.{key}"
    return f"{name}[{key}]"


def leaves(value: Any) -> list[Leaf]:
    """Returns the run-time parts of `value`, in order."""
    inside = parts(value)
    if inside is None:
        return [unwrap(value)] if isinstance(unwrap(value), Leaf) else []
    return [leaf for part in inside.values() for leaf in leaves(part)]


def with_handles(value: Any, handles: Iterable[ir.Value]) -> Any:
    """Returns `value` with other IR values in its leaves."""
    remaining = iter(handles)
    return map_leaves(lambda leaf, _: leaf._with_handle(next(remaining)), value)
