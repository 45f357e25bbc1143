"""Defines what a register holds: a NumPy scalar if all threads agree, or else an array with an item for each.

LLVM's integers are held unsigned. The result of an instruction that is still running is a `PendingResult`.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gluonlite.core.errors import KernelFault
from gluonlite.core.location import Location

Numbers = Any

BOOL, U8, U16, U32, U64 = map(np.dtype, ("bool", "uint8", "uint16", "uint32", "uint64"))
S8, S16, S32, S64 = map(np.dtype, ("int8", "int16", "int32", "int64"))
F16, F32, F64 = map(np.dtype, ("float16", "float32", "float64"))
UNSIGNED: dict[int, np.dtype] = {1: U8, 2: U16, 4: U32, 8: U64}
SIGNED: dict[int, np.dtype] = {1: S8, 2: S16, 4: S32, 8: S64}


@cache
def named_dtype(name: str) -> np.dtype:
    """Returns NumPy's type of that name, or that of ml_dtypes, which is slow to import."""
    if name.startswith(("bfloat", "float4_", "float6_", "float8")):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
    return np.dtype(name)


@dataclass
class Ticket:
    """This is an asynchronous instruction that owns registers until a wait retires it."""

    noun: str
    location: Location
    remedy: str
    retired: bool = False


class EarlyUse(Exception):
    """Something has looked at a `PendingResult` too early."""

    def __init__(self, ticket: Ticket) -> None:
        self.ticket = ticket

    def fault(self, location: Location) -> KernelFault:
        ticket = self.ticket
        return KernelFault(
            "race",
            f"this uses the result of a {ticket.noun} that is still in flight",
            cause=f"no wait has retired the {ticket.noun} at {ticket.location}\n{ticket.location.excerpt()}",
            fix=ticket.remedy,
            location=location,
        )


class PendingResult(NDArrayOperatorsMixin):
    """This value may be moved around, but it acts as its array only once its ticket has retired.

    >>> ticket = Ticket("warpgroup MMA", Location("kernel.py", 7), "wait for it")
    >>> total = PendingResult(np.array([1.0, 2.0]), ticket)
    >>> try:
    ...     total + 1
    ... except EarlyUse as use:
    ...     print(use.fault(Location("kernel.py", 8)).summary)
    this uses the result of a warpgroup MMA that is still in flight
    >>> ticket.retired = True
    >>> total + 1
    array([2., 3.])
    """

    __slots__ = ("held", "ticket")

    def __init__(self, held: np.ndarray, ticket: Ticket) -> None:
        self.held = held
        self.ticket = ticket

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if not self.ticket.retired:
            raise EarlyUse(self.ticket)
        return np.array(self.held, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*(np.asarray(x) if type(x) is PendingResult else x for x in inputs), **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__array__(), name)

    def __getitem__(self, index: Any) -> Any:
        return self.__array__()[index]


def peek(value: Numbers) -> Numbers:
    """Returns what `value` is or will be."""
    return value.held if type(value) is PendingResult else value


def blend(mask: np.ndarray, new: Numbers, old: Numbers) -> Numbers:
    """Returns `new` for the threads in `mask` and `old` for the rest."""
    if old is None or old is new:
        return new
    both: Numbers = np.where(mask, peek(new), peek(old))
    return PendingResult(both, new.ticket) if type(new) is PendingResult else both


def select(condition: Numbers, chosen: Numbers, other: Numbers) -> Numbers:
    if condition.ndim:
        return np.where(condition, chosen, other)
    return chosen if condition else other


def matrix_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Returns `a @ b`, summed in float64 and rounded once.

    On a tensor core, an element's bits do not depend on its place in the tile. With BLAS's float32 sums they would.
    """
    return (a.astype(F64, copy=False) @ b.astype(F64, copy=False)).astype(np.result_type(a, b), copy=False)
