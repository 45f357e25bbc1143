"""Describes a tensor as the planners see it: by a few vectors, however many registers there are."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gluonlite.layouts.algebra import gf2
from gluonlite.layouts.algebra.linear import THREAD_INPUTS, LinearLayout
from gluonlite.layouts.arguments import Shape


@dataclass(frozen=True)
class Holding:
    """Says who holds what, in element numbers."""

    registers: tuple[int, ...]
    """This is a basis of the keys."""
    free: tuple[int, ...]
    """These span the XORs that map the keys onto themselves. With extents that are powers of two, all keys do."""
    count: int
    """A thread has this many keys."""
    lanes: tuple[int, ...]
    warps: tuple[int, ...]
    blocks: tuple[int, ...]

    @classmethod
    def of(cls, linear: LinearLayout, shape: Shape) -> Holding:
        """Describes a tensor of this true shape."""
        registers = gf2.extension((), linear.columns("register"))
        inside = linear.flatten((extent & -extent) - 1 for extent in shape)
        free = [gf2.apply(registers, bits) for bits in gf2.kernel([key & ~inside for key in registers])]
        count = math.prod(shape) >> linear.bits - len(registers)
        return cls(registers, tuple(free), count, *map(linear.columns, THREAD_INPUTS))

    @classmethod
    def of_keys(cls, linear: LinearLayout, keys: Sequence[int]) -> Holding:
        """Describes a tensor with these keys."""
        registers, held, free = gf2.extension((), linear.columns("register")), set(keys), list[int]()
        for step in (*registers, *(key ^ keys[0] for key in keys)):
            if not gf2.contains(free, step) and all(key ^ step in held for key in keys):
                free.append(step)
        return cls(registers, tuple(free), len(keys), *map(linear.columns, THREAD_INPUTS))

    @property
    def threads(self) -> tuple[int, ...]:
        """These are the columns of lanes, warps and CTAs."""
        return self.lanes + self.warps + self.blocks

    def apart_from(self, run: Sequence[int]) -> tuple[int, ...]:
        """Returns a basis of the keys that are the smallest of their vector, where a vector spans the keys `run`."""
        echelon = gf2.basis(run)
        return gf2.basis(gf2.remainder(echelon, key) for key in self.registers)

    def suits_matrices(self, element_bytes: int) -> bool:
        """Returns whether to try `ldmatrix` and `stmatrix`: elements fit a word, and 32 lanes hold different ones."""
        return element_bytes <= 4 and len(gf2.extension(self.registers, self.lanes)) == len(self.lanes) == 5
