"""Numbers that stand for run-time scalars, but whose values are known when compiling.

There are two sources of them. A launch tells the compiler when an integer argument is 1, and Gluon makes a run-time
scalar of any number that a jit function returns. Such a number must act as the scalar would, or a kernel would compute
one thing for `n = 1` and another for `n = 2`. So it meets tensors as an int32 or float32 does, and
`frontend/operators.py` gives it their arithmetic. It may also serve wherever a constexpr is needed.
"""

from __future__ import annotations

from typing import Any


class KnownScalar:
    """Marks a Python number as one that stands for a run-time scalar."""


class KnownInt(KnownScalar, int):
    """Stands for an integer scalar."""


class KnownFloat(KnownScalar, float):
    """Stands for a floating-point scalar."""


class KnownBool(KnownScalar, int):
    """Stands for an int1 scalar, on which `~` means `not`. Python lets no class derive from `bool`."""

    def __repr__(self) -> str:
        return repr(bool(self))


def known(value: Any) -> Any:
    """Marks `value` as a known scalar, if it is a plain number."""
    marked = {bool: KnownBool, int: KnownInt, float: KnownFloat}.get(type(value))
    return marked(value) if marked else value


def python_number(number: int | float) -> int | float:
    """Returns the plain `bool`, `int` or `float` that has the value of `number`."""
    if isinstance(number, bool | KnownBool):
        return bool(number)
    return int(number) if isinstance(number, int) else float(number)
