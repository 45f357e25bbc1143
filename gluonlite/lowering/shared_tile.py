"""Addresses in a tile of shared memory, and moving registers in and out of one.

An address takes two steps. In this swizzled tile of 8 rows of 8 words, element (1, 0) has the number 8. XOR takes that
to the offset 9, since row 1 has its neighbours swapped. Adding the weights of that offset's bits gives 4 + 32 bytes.

>>> from gluonlite import layouts
>>> where = layouts.placement(layouts.SwizzledSharedLayout(1, 1, 8, [1, 0]), [8, 8], 4)
>>> tile = SharedTile(None, 0, 4, where.columns, where.weights)
>>> tile.columns, tile.weights
((1, 2, 4, 9, 18, 36), (4, 8, 16, 32, 64, 128))
>>> tile.offset(8), tile.byte_of(9)
(9, 36)
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from llvmlite import ir as llvm

from gluonlite.ir import Value, ops
from gluonlite.layouts import LinearLayout, gf2
from gluonlite.layouts.algebra.spread import replica_bits
from gluonlite.layouts.plans.access import SharedAccess, plan_shared_access
from gluonlite.lowering.context import Context, Registers
from gluonlite.lowering.interface import Words
from gluonlite.lowering.llvm_builder import Number, Predicate

RANK_SHIFT = 20
"""No offset within a CTA reaches this bit, so an offset can hold the rank of a CTA from here up."""


@dataclass(frozen=True)
class SharedTile:
    """An element's number gives an offset by XOR of `columns`, and an offset gives bytes by adding `weights`.

    Every offset is XORed with `origin`, which is how a slice finds its place in a swizzled tile.
    """

    cx: Context
    base: Number
    element_bytes: int
    columns: tuple[int, ...]
    weights: tuple[int, ...]
    vector_bytes: int = 16
    origin: Number = 0
    origin_bits: int = 0
    """`origin` has no bits but these."""

    @staticmethod
    def of(cx: Context, view: Value) -> SharedTile:
        """Returns this CTA's part of a view, with elements numbered as in the view."""
        if ops.cuts_across_ctas(view.type):
            raise ops.another_ctas_memory(view.type)
        return SharedTile._of(cx, view, view.type.placement.columns)

    @staticmethod
    def with_ranks(cx: Context, view: Value) -> SharedTile:
        """Returns a view's tile with the rank of each element's CTA in its offset, for a `ClusterTile` to use."""
        pairs = zip(view.type.placement.columns, view.type.spread.ranks)
        return SharedTile._of(cx, view, [column | rank << RANK_SHIFT for column, rank in pairs])

    @staticmethod
    def _of(cx: Context, view: Value, whole: Sequence[int]) -> SharedTile:
        """`whole` has the columns of the whole tile that the view is a part of."""
        type, registers = view.type, cx[view]
        where, inside = type.placement, ops.view_columns(type)
        origin = registers.get(1, 0)
        outside = (column for bit, column in enumerate(whole) if 1 << bit not in inside)
        columns = tuple(gf2.apply(whole, number) for number in inside)
        origin_bits = origin if isinstance(origin, int) else gf2.reach(outside)
        return SharedTile(
            cx, registers[0], type.element.itemsize, columns, where.weights, where.vector_bytes, origin, origin_bits
        )

    @staticmethod
    def dense(cx: Context, base: Number, element_bytes: int, size_bytes: int) -> SharedTile:
        """Returns elements in order, as scratch has them."""
        units = gf2.units((size_bytes // element_bytes - 1).bit_length())
        return SharedTile(cx, base, element_bytes, units, tuple(element_bytes * unit for unit in units))

    @property
    def origin_parts(self) -> tuple[int, list[int]]:
        """Returns what is known of `origin` when compiling, and each bit that it may have besides."""
        if isinstance(self.origin, int):
            return self.origin, []
        return 0, [unit for unit in gf2.units(len(self.weights)) if unit & self.origin_bits]

    def moved(self, offset: Number, bits: int) -> Self:
        """Returns the same tile, with `offset`, which has at most these `bits`, XORed into every offset."""
        return replace(self, origin=self.cx.code.flip(self.origin, offset), origin_bits=self.origin_bits | bits)

    def offset(self, number: int) -> int:
        return gf2.apply(self.columns, number)

    def byte_of(self, offset: int) -> int:
        return sum(weight for bit, weight in enumerate(self.weights) if offset >> bit & 1)

    def split_address(self, offset: int) -> tuple[Number, int]:
        """Returns the address of `offset` as a value that many offsets share, and bytes to add to it."""
        code = self.cx.code
        if isinstance(self.origin, int):
            return self.base, self.byte_of(offset ^ self.origin)
        # Only the bits that the origin may have need an XOR at run time.
        mixed = code.flip(self.origin, offset & self.origin_bits)
        address, fields = self.base, self._fields()
        for lowest, mask in fields.items():
            field, weight = mixed if len(fields) == 1 else code.bits(mixed, mask), self.weights[lowest]
            if weight % (1 << lowest):
                scaled = code.times(code.shift(field, -lowest), weight)
            else:
                scaled = code.times(field, weight >> lowest)
            address = code.plus(address, scaled)
        return address, self.byte_of(offset & ~self.origin_bits)

    def _fields(self) -> dict[int, int]:
        """Groups the origin's bits into fields whose weights double as the bits do, so that each takes one multiply.

        The result maps the lowest bit of each field to the field's mask. Without padding there is just one.
        """
        fields: dict[int, int] = {}
        for bit, weight in enumerate(self.weights):
            if self.origin_bits >> bit & 1:
                lowest = next((low for low in fields if self.weights[low] << bit - low == weight), bit)
                fields[lowest] = fields.get(lowest, 0) | 1 << bit
        return fields

    def address(self, offset: int = 0) -> Number:
        return self.cx.code.plus(*self.split_address(offset))

    def get(self, offset: int, size_bytes: int, kind: str = "vector") -> Words:
        """Emits one load, at `offset` XOR the origin. For an offset that is known only at run time, use `moved`."""
        return self.cx.hardware.load_shared(self.address(offset), size_bytes, kind)

    def put(self, offset: int, words: Words, mask: Predicate, kind: str = "vector") -> None:
        """Emits one store of words from `LlvmBuilder.pack`, where `mask` holds. A mask of None always holds."""
        self.cx.hardware.store_shared(self.address(offset), words, mask, kind)

    def element(self, offset: int, type: llvm.Type) -> llvm.Value:
        """Reads one element."""
        return self.cx.code.unpack(self.get(offset, self.element_bytes), type)[0]

    def by_thread(self, offsets: Sequence[int]) -> Self:
        """Returns the tile as each thread sees it, given the offset for each bit of its number."""
        return self.moved(self.cx.by_thread(offsets), gf2.reach(offsets))

    def plan(self, linear: LinearLayout, keys: Sequence[int], matrix: bool) -> SharedAccess:
        limits = {"max_bytes": self.vector_bytes, "fixed_bits": self.origin_bits}
        return plan_shared_access(linear, tuple(keys), self.columns, self.element_bytes, matrix=matrix, **limits)

    def read(self, access: SharedAccess, type: llvm.Type) -> Registers:
        cx, own, registers = self.cx, self.by_thread(access.thread_offsets + access.block_offsets), Registers()
        for offset, keys in access.steps:
            words = own.get(offset, len(keys) * self.element_bytes, access.kind)
            registers.update(zip(keys, cx.code.unpack(words, type)))
        return registers

    def write(self, access: SharedAccess, registers: Registers, mask: Predicate) -> None:
        cx, own = self.cx, self.by_thread(access.thread_offsets + access.block_offsets)
        for offset, keys in access.steps:
            own.put(offset, cx.code.pack([registers[key] for key in keys]), mask, access.kind)

    def load(self, linear: LinearLayout, keys: Sequence[int], type: llvm.Type) -> Registers:
        return self.read(self.plan(linear, keys, self.cx.hardware.matrix_load), type)

    def reader(self, linear: LinearLayout, keys: Sequence[int], type: llvm.Type) -> Callable[[int], llvm.Value]:
        """Returns `load` as a function of the key, which makes each access when it is first needed."""
        access, loaded = self.plan(linear, keys, matrix=False), Registers()
        steps = {key: step for step in access.steps for key in step[1]}

        def value(key: int) -> llvm.Value:
            if key not in loaded:
                loaded.update(self.read(replace(access, steps=(steps[key],)), type))
            return loaded[key]

        return value

    def store(self, linear: LinearLayout, registers: Registers) -> None:
        access = self.plan(linear, sorted(registers), self.cx.hardware.matrix_store)
        self.write(access, registers, writer(self.cx, linear))


def writer(cx: Context, linear: LinearLayout) -> Predicate:
    """Returns what is true in one of the warps that hold each element.

    Lanes that write one value to one place do no harm.
    """
    lanes = linear.columns("lane")
    return cx.thread_bits_clear(
        replica_bits([*linear.columns("register"), *lanes], linear.columns("warp")) << len(lanes)
    )
