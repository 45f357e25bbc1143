"""Runs the NumPy form of a random kernel. That form calls the functions here for what NumPy lacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from gluonlite import language
from gluonlite.selftest.blackwell import reference as blackwell
from gluonlite.selftest.data import DTYPES, numpy_type
from gluonlite.selftest.kernel import RandomKernel

_ATOMICS: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "xchg": lambda old, new: new,
}


@np.errstate(all="ignore")
def expected_arrays(kernel: RandomKernel) -> dict[str, np.ndarray]:
    """Return the kernel's arrays as it should leave them."""
    arrays, names = kernel.arrays(), globals() | {dtype: numpy_type(dtype) for dtype in DTYPES}
    names |= {"gl": language, "blackwell": blackwell}
    exec(kernel.numpy_source(), names)
    for names["program_id"] in range(kernel.programs):
        names["kernel"](**arrays, **kernel.scalars)
    return arrays


def store(array: np.ndarray, offsets: np.ndarray, x: np.ndarray, mask: np.ndarray | None) -> None:
    array[offsets] = x if mask is None else np.where(mask, x, array[offsets])


def atomic(kind: str, array: np.ndarray, offsets: np.ndarray, x: np.ndarray, mask: np.ndarray) -> np.ndarray:
    old = array[offsets]
    store(array, offsets, _ATOMICS[kind](old, x), mask)
    return np.where(mask, old, x)


def quotient(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Divide, and round toward zero."""
    return (x - np.fmod(x, y)) // y


def from_int32(scalar: int, dtype: Any) -> Any:
    """Cast a run-time scalar. An integer becomes a bfloat16 by way of float32."""
    value = np.int32(scalar)
    return (value.astype(np.float32) if dtype is ml_dtypes.bfloat16 else value).astype(dtype)


def truncated(x: np.ndarray, dtype: Any) -> np.ndarray:
    """Cast floats to integers, which clamps them and takes NaN as 0. A narrow integer wraps from int32."""
    wide = dtype if np.dtype(dtype).itemsize >= 4 else np.int32
    limits, whole = np.iinfo(wide), np.nan_to_num(x.astype(np.float64))
    too_large = whole >= float(limits.max)
    inside = np.where(too_large, 0, np.maximum(whole, limits.min)).astype(wide)
    return np.where(too_large, wide(limits.max), inside)


def toward_zero(x: np.ndarray, dtype: Any) -> np.ndarray:
    nearest = x.astype(dtype)
    return np.where(abs(nearest.astype(x.dtype)) > abs(x), np.nextafter(nearest, dtype(0)), nearest)


def saturated(x: np.ndarray, fp8: str) -> np.ndarray:
    """Round to an fp8 type, in which too large a number becomes the largest finite one."""
    largest = float(ml_dtypes.finfo(numpy_type(fp8)).max)
    return np.clip(x.astype(np.float32), -largest, largest).astype(numpy_type(fp8)).astype(np.float32)


def recurrence(scales: np.ndarray, shifts: np.ndarray, axis: int, reverse: bool) -> np.ndarray:
    """Return `y` such that `y[i] = y[i - 1] * scales[i] + shifts[i]` along an axis."""
    result = shifts.copy()
    scales, y = (np.moveaxis(x, axis, 0)[:: -1 if reverse else 1] for x in (scales, result))
    for i in range(1, len(y)):
        y[i] += y[i - 1] * scales[i]
    return result
