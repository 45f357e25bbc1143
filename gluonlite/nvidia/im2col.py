"""The part of a tensor map that only TMA's im2col mode has, and its limits (CUDA's `cuTensorMapEncodeIm2col`)."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from gluonlite.core.errors import LaunchError

CORNER_BITS = {3: 16, 4: 8, 5: 5}
"""For an array of each rank, a corner and a load's offset have this many bits in each spatial dimension."""


class Traversal(NamedTuple):
    """Says which pixels a load visits. As for the driver, each tuple starts at the innermost dimension."""

    lower_corner: tuple[int, ...]
    upper_corner: tuple[int, ...]
    element_strides: tuple[int, ...]


def traversal(shape: Sequence[int], element_strides: Any, lower_corner: Any, upper_corner: Any) -> Traversal:
    """Checks what the user gave for an array of `shape`. Its lists start at the outermost dimension, or are None."""
    rank = len(shape)
    if rank not in CORNER_BITS:
        fix = "describe it as [batch, ..., channels], with one to three spatial dimensions between"
        raise LaunchError(f"im2col mode cannot read an array of rank {rank}", fix=fix)
    limit = 1 << CORNER_BITS[rank] - 1
    lower = _numbers("pixel_box_lower_corner", lower_corner, [0] * (rank - 2), range(-limit, limit))
    upper = _numbers("pixel_box_upper_corner", upper_corner, [0] * (rank - 2), range(-limit, limit))
    strides = _numbers("element_strides", element_strides, [1] * rank, range(1, 9))
    if (strides[0], strides[-1]) != (1, 1):
        raise LaunchError(f"element_strides cannot be {strides}", fix="make those of the batch and of the channels 1")
    if any(low >= extent + high for low, extent, high in zip(lower, shape[1:], upper)):
        raise LaunchError(
            "the descriptor's box of pixels is empty",
            cause=f"it runs from {lower} to below {[extent + high for extent, high in zip(shape[1:], upper)]}",
            fix="for a convolution, use `-padding` and `padding - (filter - 1) * dilation` as the corners",
        )
    return Traversal(tuple(lower[::-1]), tuple(upper[::-1]), tuple(strides[::-1]))


def _numbers(name: str, given: Any, default: list[int], allowed: range) -> list[int]:
    numbers = default if given is None else list(given)
    if len(numbers) != len(default) or not all(hasattr(x, "__index__") and x in allowed for x in numbers):
        raise LaunchError(
            f"{name} cannot be {numbers}", fix=f"give {len(default)} integers, each from {allowed[0]} to {allowed[-1]}"
        )
    return list(map(operator.index, numbers))
