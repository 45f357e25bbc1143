"""Says what the compiler knows about each argument of a launch. The runtime writes this, and the frontend reads it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gluonlite.core.dtypes import dtype


@dataclass(frozen=True, eq=False)
class Constant:
    """A compile-time value takes no kernel parameter. This equals only itself, since `1 == 1.0` in Python."""

    value: Any


@dataclass(frozen=True)
class Scalar:
    """A number or a pointer takes one parameter. Its value or address is a multiple of `divisor`."""

    type: dtype
    divisor: int = 1


@dataclass(frozen=True)
class Descriptor:
    """A `TensorDescriptor` is passed as its tensor map, then its int32 extents, and then its int64 strides."""

    element: dtype
    block_shape: tuple[int, ...]
    layout: Any
    im2col_rank: int = 0
    """In im2col mode this is the rank of the array, whose block is [pixels, channels]. Otherwise it is 0."""

    @property
    def rank(self) -> int:
        """This is the rank of the array."""
        return self.im2col_rank or len(self.block_shape)


@dataclass(frozen=True)
class TupleArgument:
    """A tuple is passed as its items' parameters, one after another. A named tuple has `fields`."""

    items: tuple[Argument, ...]
    fields: tuple[str, ...] | None = None


Argument = Constant | Scalar | Descriptor | TupleArgument
