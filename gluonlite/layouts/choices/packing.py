"""Packs narrow elements on the host, in the order in which a kernel's threads will want them.

An operand of a tensor core is scattered: a lane holds two neighbours here and two there. Loading 4-bit weights that way
would take a load for each byte. But weights are packed only once, so they can be stored in any order. Here each
thread's elements follow one another, 16 bytes at a time, and so a plain coalesced load of words gives every thread
just what it needs. What is left for the kernel is to rename its registers.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gluonlite.core.errors import LayoutError
from gluonlite.layouts import arguments
from gluonlite.layouts.algebra import gf2
from gluonlite.layouts.algebra.linear import THREAD_INPUTS, LinearLayout
from gluonlite.layouts.arguments import Shape, log2
from gluonlite.layouts.choices.questions import question
from gluonlite.layouts.named.base import DistributedLayout, distributed_bases
from gluonlite.layouts.named.blocked import DistributedLinearLayout
from gluonlite.layouts.plans.access import VECTOR_BYTES

_WORD_BITS = 32


@dataclass(frozen=True)
class Packing:
    """Gives an order in which to store a tile's elements in words of 32 bits, the first in the lowest bits."""

    shape: Shape
    element_bits: int
    words: int
    """One tile takes this many words."""
    words_layout: DistributedLayout
    """The kernel loads a tile's words in this layout."""
    digits: Shape
    order: tuple[int, ...]
    """The stored order is that of `tile.reshape(digits).transpose(order)`."""

    def pack(self, array: Any) -> Any:
        """Packs an integer array of whole tiles into a NumPy array of shape `[*tile indices, words]`.

        An element may be given with or without a sign, and must fit `element_bits`.
        """
        import numpy as np  # Importing gluonlite must stay quick.

        values, bits, rank = np.asarray(array), self.element_bits, len(self.shape)
        if values.ndim != rank or any(whole % extent for whole, extent in zip(values.shape, self.shape)):
            raise arguments.invalid("array", list(values.shape), f"an array of whole tiles of shape {list(self.shape)}")
        if values.dtype.kind not in "iub" or np.any(values < -(1 << bits - 1)) or np.any(values > (1 << bits) - 1):
            raise LayoutError(
                f"`array` must hold integers of {bits} bits", fix="quantise it first; for floats, pass their bits"
            )
        counts = [whole // extent for whole, extent in zip(values.shape, self.shape)]
        cut = values.reshape([size for pair in zip(counts, self.shape) for size in pair])
        tiles = cut.transpose([*range(0, 2 * rank, 2), *range(1, 2 * rank, 2)]).reshape(-1, *self.digits)
        stored = tiles.transpose(0, *(dim + 1 for dim in self.order)).reshape(*counts, self.words, _WORD_BITS // bits)
        fields = stored.astype(np.uint32) & np.uint32((1 << bits) - 1)
        return np.bitwise_or.reduce(fields << np.arange(0, _WORD_BITS, bits, dtype=np.uint32), axis=-1)

    def arrange(self, elements: Any) -> Any:
        """In a kernel, gives the tile from its elements in stored order, as `gl.bitcast` cuts them. No data moves."""
        stored = elements.reshape([self.digits[dim] for dim in self.order])
        return stored.permute([self.order.index(dim) for dim in range(len(self.order))]).reshape(list(self.shape))


@question
def packing_for(
    layout: DistributedLayout, shape: Sequence[int], element_bits: int, *, interleaved: bool = False
) -> tuple[Packing, str]:
    """Returns the packing with which wide loads of words put every element where `layout` has it.

    With `interleaved`, a thread's neighbouring registers lie 16 bits apart in a word. One mask then isolates both, as
    the fastest conversions to pairs of float16 need.

    >>> import numpy as np
    >>> from gluonlite.layouts import BlockedLayout
    >>> one_in_each_lane = BlockedLayout([1], [32], [1], [0])
    >>> packing = packing_for(one_in_each_lane, [256], 4)
    >>> hex(packing.pack(np.arange(256) // 32)[0, 5])  # Lane 5 holds elements 5, 37, 69...
    '0x76543210'
    """
    shape, bits = (
        tuple(arguments.powers_of_two("shape", shape)),
        arguments.choice("element_bits", element_bits, (1, 2, 4, 8, 16)),
    )
    linear, per_word = distributed_bases(layout, shape), _WORD_BITS // bits
    registers = list(gf2.extension((), linear.columns("register")))
    threads = [column for column in linear.columns(*THREAD_INPUTS) if column]
    if sorted(registers + threads) != list(gf2.units(linear.bits)):
        raise arguments.invalid("layout", layout, "a layout whose bases are zero or distinct powers of two")
    in_word, in_vector = log2(per_word), log2(8 * VECTOR_BYTES // bits)
    if len(registers) < in_word:
        raise LayoutError(
            f"a thread holds {1 << len(registers)} elements of the tile, and a word has {per_word}",
            fix="pack a larger tile",
        )
    if arguments.flag("interleaved", interleaved) and in_word:
        registers.insert(in_word - 1, registers.pop(0))
    # For each bit of an element's place in memory, lowest first, this has the bit of its number in the tile.
    stored = registers[:in_vector] + threads + registers[in_vector:]

    def word_of(column: int) -> int:
        return 1 << stored.index(column) >> in_word if column else 0

    words = math.prod(shape) // per_word
    columns = {name: list(map(word_of, linear.columns(name))) for name in THREAD_INPUTS}
    bases = LinearLayout.from_columns([words], register=map(word_of, registers[in_word:]), **columns)
    packing = Packing(shape, bits, words, DistributedLinearLayout.from_linear(bases), *_digits(stored))
    load_bytes = (bits << len(registers[:in_vector])) // 8
    return packing, f"each thread's elements are stored together, {load_bytes} bytes at a time, in the order of threads"


def _digits(stored: Sequence[int]) -> tuple[Shape, tuple[int, ...]]:
    """Writes a permutation of bits as a reshape and a transpose, in which bits that stay together are one dimension."""
    runs: list[list[int]] = []
    for column in reversed(stored):
        if runs and runs[-1][-1] == 2 * column:
            runs[-1].append(column)
        else:
            runs.append([column])
    in_tile = sorted(runs, reverse=True)
    return tuple(1 << len(run) for run in in_tile), tuple(map(in_tile.index, runs))
