"""The bytes of host memory that belong to one array."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from gluonlite.simulator.arguments import HostArray

if TYPE_CHECKING:
    from gluonlite.simulator.races.global_region import GlobalRegion


class Window:
    """A kernel may touch the array's elements from address `low` to `high`, and not the gaps of a strided view."""

    region: GlobalRegion

    def __init__(self, argument: HostArray) -> None:
        self.name, self.array = argument.name, argument.array
        self.writable = self.array.flags.writeable
        self.first = self.array.ctypes.data
        self.low, self.high = byte_bounds(self.array) if self.array.size else (self.first, self.first)

    @cached_property
    def _covered(self) -> np.ndarray | None:
        """For a view with gaps, this says which of the bytes from `low` to `high` belong to it."""
        array = self.array
        if array.flags.forc:
            return None
        covered = np.zeros(self.high - self.low, bool)
        as_strided(covered[self.first - self.low :], (*array.shape, array.itemsize), (*array.strides, 1))[...] = True
        return None if covered.all() else covered

    def holds(self, addresses: np.ndarray, width: int) -> np.ndarray:
        """Says, for each address, whether the `width` bytes from there are all the array's."""
        inside = (addresses >= self.low) & (addresses <= self.high - width)
        if self._covered is not None:
            inside[inside] = self._covered[addresses[inside, None] - self.low + np.arange(width)].all(axis=1)
        return inside

    def distance(self, address: int) -> int:
        return max(self.low - address, address - self.high + 1, 0)

    def describe(self, address: int) -> str:
        """Returns words such as "`x[3, 5]`", or "`x + 1000`" for an address that is no element's."""
        array, rest, index = self.array, address - self.first, [0] * self.array.ndim
        for axis in sorted(range(array.ndim), key=lambda axis: -array.strides[axis]):
            if array.strides[axis] > 0 and array.shape[axis] > 1:
                index[axis], rest = divmod(rest, array.strides[axis])
        if index and 0 <= rest < array.itemsize and all(0 <= i < n for i, n in zip(index, array.shape, strict=True)):
            return f"`{self.name}[{', '.join(map(str, index))}]`"
        offset = (address - self.first) // array.itemsize
        return f"`{self.name} {'-' if offset < 0 else '+'} {abs(offset)}`"

    def describe_extent(self) -> str:
        array = self.array
        strides = tuple(stride // array.itemsize for stride in array.strides)
        return f"`{self.name}` has shape {array.shape}" + (
            "" if array.flags.c_contiguous else f" and strides {strides}"
        )
