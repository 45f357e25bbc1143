"""The shape of a random kernel's tensors, and random layouts for that shape."""

from __future__ import annotations

import math
from random import Random


class RandomTiling:
    """Picks a number of warps and a two-dimensional shape, and then writes layouts that fit them.

    No layout gives a thread more than `most_elements` elements, since those decide how long a kernel takes to compile.
    """

    def __init__(self, random: Random, lanes: int, most_elements: int) -> None:
        self.random, self.lanes, self.most_elements = random, lanes, most_elements
        self.warps = random.choice([1, 1, 2, 4, 4, 8])
        threads = lanes * self.warps
        per_thread = 1 << random.randrange(most_elements.bit_length())
        self.size = random.choice([threads * per_thread] * 3 + [threads // 2, 16])
        self.rows, self.columns = self.shape = self._factors(self.size)
        if self.size in (256, 1024) and random.random() < 0.5:  # Only square tensors can be multiplied.
            self.rows, self.columns = self.shape = [math.isqrt(self.size)] * 2

    def _factors(self, total: int) -> list[int]:
        first = 1 << self.random.randrange(total.bit_length())
        return [first, total // first]

    def _fits(self, per_thread: list[int], lanes: list[int], warps: list[int]) -> bool:
        covered = [math.prod(counts) for counts in zip(per_thread, lanes, warps)]
        repeats = math.prod(max(extent // reach, 1) for extent, reach in zip(self.shape, covered))
        return math.prod(per_thread) * repeats <= self.most_elements

    def blocked(self) -> str:
        """Return a `BlockedLayout`."""
        while True:
            # Triton, which the tests compare with, cannot scan a layout whose `size_per_thread` overhangs the tensor.
            per_thread = list(map(min, self._factors(self.random.choice([1, 2, 4, 8])), self.shape))
            lanes, warps = self._factors(self.lanes), self._factors(self.warps)
            if self._fits(per_thread, lanes, warps):
                return f"BlockedLayout({per_thread}, {lanes}, {warps}, {self.random.choice([[1, 0], [1, 0], [0, 1]])})"

    def linear(self) -> str:
        """Return a layout whose bases are in any order, and in which threads may hold copies."""
        bases = [[1 << bit, 0] for bit in range(self.rows.bit_length() - 1)]
        bases += [[0, 1 << bit] for bit in range(self.columns.bit_length() - 1)]
        self.random.shuffle(bases)
        lane_bits, thread_bits = self.lanes.bit_length() - 1, (self.lanes * self.warps).bit_length() - 1
        spread_count = min(len(bases), thread_bits - self.random.choice([0, 0, 1]))
        spread = bases[:spread_count] + [[0, 0]] * (thread_bits - spread_count)
        self.random.shuffle(spread)
        registers, lanes, warps = bases[spread_count:], spread[:lane_bits], spread[lane_bits:]
        return f"DistributedLinearLayout({registers}, {lanes}, {warps}, [], {self.shape})"

    def matrix(self) -> str:
        """Return the layout of the vendor's matrix instructions, or a blocked one if that does not fit."""
        warps = self._factors(self.warps)
        if self.lanes == 32 and self.rows >= 16 and self.columns >= 8 and self._fits([2, 2], [8, 4], warps):
            return f"NVMMADistributedLayout([2, 0], {warps}, [16, 8])"
        if self.lanes == 64 and min(self.shape) >= 16 and self._fits([1, 4], [16, 4], warps):
            return f"amd.AMDMFMALayout(3, [16, 16, 16], {self.random.choice([False, True])}, {warps})"
        return self.blocked()
