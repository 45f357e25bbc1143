"""What each of Blackwell's kernels should leave in its last array, in NumPy. The arrays start at the program's part."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6])


def _tile(array: np.ndarray, *shape: int) -> np.ndarray:
    return array[: math.prod(shape)].reshape(shape)


def round_trip(source: np.ndarray, out: np.ndarray, shape: list[int], *how: Any) -> None:
    _tile(out, *shape)[...] = _tile(source, *shape)


copy = round_trip


def product(a: np.ndarray, b: np.ndarray, out: np.ndarray, shape: list[int], *how: Any) -> None:
    rows, columns, depth = shape
    _tile(out, rows, columns)[...] = 2 * (_tile(a, rows, depth) >> 6).astype(int) @ (_tile(b, depth, columns) >> 6)


def scaled_product(
    a: np.ndarray, b: np.ndarray, steps: np.ndarray, out: np.ndarray, formats: list[str], group: int, copied: bool
) -> None:
    def scaled(array: np.ndarray, format: str, bits: np.ndarray) -> np.ndarray:
        pairs = _tile(array, 128, 128, 1)
        x = _E2M1[pairs >> [0, 4] & 15].reshape(128, 256) if format == "e2m1" else _tile(array, 128, 256) >> 6
        return x * (1.0 + (_tile(bits, 128, 256 // group) & 1)).repeat(group, axis=1)

    _tile(out, 128, 128)[...] = scaled(a, formats[0], steps) @ scaled(b, formats[1], steps[2048:]).T + 0


def gather(source: np.ndarray, picks: np.ndarray, out: np.ndarray, swizzle: int, scatters: bool) -> None:
    rows = np.pad(_tile(source, 32, 128), [(16, 16), (0, 0)])[picks[:32] & 63]
    _tile(out, 32, 128)[...] = rows[::-1] if scatters else rows


def take_over(visits: np.ndarray) -> None:
    visits[:1] += 1


def packed(a: np.ndarray, b: np.ndarray, out: np.ndarray, name: str) -> None:
    x, y = a[:1024], b[:1024]
    wide = x.astype(np.float64), y.astype(np.float64)
    results = {"add2": x + y, "sub2": x - y, "mul2": x * y, "min2": np.fmin(*wide) + 0, "max2": np.fmax(*wide) + 0}
    out[:1024] = wide[0] * wide[1] - x * y if name == "fma2" else results[name]
