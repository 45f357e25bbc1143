"""The operands of `tcgen05.mma`: matrices in shared memory, and tiles of tensor memory."""

from __future__ import annotations

from collections.abc import Sequence

from gluonlite.core.errors import CompilationError
from gluonlite.ir import SharedType, Value
from gluonlite.layouts.algebra.cells import Cells
from gluonlite.lowering.shared_tile import SharedTile
from gluonlite.nvidia.lowering.matrix_descriptor import MatrixOperand

FIXED_BITS = 1 << 46
"""These bits set a descriptor for tcgen05 apart from one for wgmma, which is otherwise the same."""


class SharedOperand(MatrixOperand):
    """Indices count the places that the hardware reads, which for fp4 are bytes."""

    fixed_bits = FIXED_BITS
    transposable_bytes: tuple[int, ...] = (1, 2)

    def refusal(self) -> CompilationError:
        return CompilationError(
            f"tcgen05_mma cannot read {self.view.describe('operand ' + 'ab'[self.outer_dim])} in its layout",
            cause=f"the layout is {self.view.type.layout!r}\n"
            "it needs rows of 16, 32, 64 or 128 bytes in its own swizzle, which for float32 and fp4 run along K",
            fix="use `NVMMASharedLayout.get_default_for(shape, dtype)`; allocate b as [N, K] and pass "
            "`b.permute((1, 0))`",
        )


class PackedOperand(SharedOperand):
    """This is fp4 with two values in every byte."""

    transposable_bytes = ()


class PaddedOperand(SharedOperand):
    """This is fp4 that takes the room of fp8. Each 16 values are 8 bytes, which 8 bytes of padding follow."""

    packed: int
    """This is the place, in an index, of the dimension along which the values are packed."""

    def offset_in(self, tile: SharedTile, index: Sequence[int]) -> int:
        stored, at = list(index), index[self.packed]
        stored[self.packed] = at // 16 * 8 + at % 8
        return super().offset_in(tile, stored) ^ at & 8

    def refusal(self) -> CompilationError:
        return CompilationError(
            f"tcgen05_mma_scaled cannot read {self.view.describe('operand ' + 'ab'[self.outer_dim])} in its layout",
            cause=f"the layout is {self.view.type.layout!r}\n"
            "fp4 must be padded to the size of fp8, unless both operands are fp4 and packed along K",
            fix="use `NVMMASharedLayout.get_default_for(shape, gl.uint8, fp4_padded=True)`",
        )


class PaddedAlongK(PaddedOperand):
    packed = 1


class PaddedAcrossK(PaddedOperand):
    packed = 0


def block_bases(view: Value) -> list[tuple[int, ...]]:
    """Returns the element at which each bit of the rank starts a CTA's part of a view."""
    type = view.type
    if not isinstance(type, SharedType):
        return list(type.cells.block_bases)
    return [tuple(basis[-2:]) for basis in type.layout.to_linear(type.tile_shape).bases["block"]]


def check_split(view: Value, wanted: Sequence[Sequence[int]], whose: str, count: int | None = None) -> None:
    """Refuses a view unless each CTA has the part that it needs. A tile of tensor memory may leave out copies."""
    held = block_bases(view)
    held += [(0, 0)] * ((count or 0) - len(held))
    if held != [tuple(basis) for basis in wanted[: len(held)]]:
        raise CompilationError(
            f"the CTAs do not hold the parts of {view.describe('an operand')} that they need",
            cause=f"each bit of the rank must move its start by {[list(basis) for basis in wanted[: len(held)]]}, "
            f"but moves it by {list(map(list, held))}",
            fix=f"give it a cga_layout that follows {whose}",
        )


def lies_like(cells: Cells, origin: Sequence[int], model: Cells, extents: Sequence[int]) -> bool:
    """Says whether a box of a tile lies, from its origin on, as the first elements of `model` do."""
    first = cells.position(origin)
    probes = [(1 << bit, 0) for bit in range((extents[0] - 1).bit_length())] + [(0, at) for at in range(extents[1])]
    return all(cells.position((origin[0] + i, origin[1] + j)) == first + model.position((i, j)) for i, j in probes)
