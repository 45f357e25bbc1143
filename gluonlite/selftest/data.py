"""The numbers that random kernels work on."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = INTEGERS + FLOATS

# These lie where a cast to an integer, to float16 or to fp8 starts to overflow, or has to break a tie.
_CAST_EDGES = [0.5, 1.5, 2.5, 127.5, 448, 464, 2049, 57344, 61440, 65504, 65520, 2.0**31, 2.0**32, 2.0**63, 2.0**64]


def bits_of(dtype: str) -> int:
    """Return the width of a dtype, given its name."""
    return 8 * np.dtype(numpy_type(dtype)).itemsize


def numpy_type(dtype: str) -> Any:
    """Return the NumPy scalar type of this name, which may be one of ml_dtypes'."""
    return np.dtype(getattr(ml_dtypes, dtype, dtype)).type


@np.errstate(all="ignore")
def edge_values(dtype: str, count: int, seed: int) -> np.ndarray:
    """Return a seeded array in which small numbers, numbers of every size and the edges of the type are mixed.

    The edges of an integer type are its limits, and the powers of two with their neighbours. Those of a float type
    are both zeros, both infinities, NaN, its limits, and the values at which casts overflow or break a tie.
    """
    random = np.random.default_rng(seed)
    choices = (_integers if dtype in INTEGERS else _floats)(random, numpy_type(dtype), count)
    return np.choose(random.choice(3, count, p=[0.45, 0.35, 0.2]), choices)


def _integers(random: np.random.Generator, dtype: Any, count: int) -> list[np.ndarray]:
    limits = np.iinfo(dtype)
    small = random.integers(-20, 20, count).astype(dtype)
    dropped_bits = np.maximum(random.integers(-limits.bits, limits.bits, count), 0).astype(dtype)
    wide = random.integers(limits.min, limits.max, count, dtype, endpoint=True) >> dropped_bits
    powers = dtype(1) << random.integers(0, limits.bits, count).astype(dtype)
    near_powers = powers + random.integers(-1, 2, count).astype(dtype)
    ends = random.choice(np.array([limits.min, limits.max, 0, 1, ~dtype(0)], dtype), count)
    return [small, wide, np.where(random.random(count) < 0.6, ends, near_powers)]


def _floats(random: np.random.Generator, dtype: Any, count: int) -> list[np.ndarray]:
    limits = ml_dtypes.finfo(dtype)
    small = random.normal(0, 9, count)
    wide = random.normal(size=count) * 2.0 ** random.integers(-30, 40, count)
    ends = [0, 0, 1, np.inf, np.nan, limits.max, limits.smallest_normal, limits.smallest_subnormal]
    magnitudes = random.choice(np.array([*ends, *ends, *_CAST_EDGES], np.float64), count)
    return [values.astype(dtype) for values in (small, wide, magnitudes * random.choice([-1, 1], count))]
