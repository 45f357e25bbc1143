"""What the compiler knows about each argument of a launch. The runtime writes these; the frontend reads them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gluonlite.core.dtypes import dtype


@dataclass(frozen=True, eq=False)
class Constant:
    """A compile-time value, which takes no kernel parameter. It equals only itself, since `1 == 1.0` in Python."""

    value: Any


@dataclass(frozen=True)
class Scalar:
    """A number or pointer, in one parameter. Its value (a pointer's address) is a multiple of `divisor`."""

    type: dtype
    divisor: int = 1


@dataclass(frozen=True)
class Descriptor:
    """A host `TensorDescriptor`: the tensor map, then an int32 extent per dimension, then an int64 stride for each."""

    element: dtype
    block_shape: tuple[int, ...]
    layout: Any


@dataclass(frozen=True)
class TupleArgument:
    """A tuple, or a named tuple with `fields`. Its items' parameters follow one another."""

    items: tuple[Argument, ...]
    fields: tuple[str, ...] | None = None


Argument = Constant | Scalar | Descriptor | TupleArgument
