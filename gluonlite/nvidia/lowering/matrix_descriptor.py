"""The 64-bit descriptors by which tensor cores read shared memory, derived from where a tile really has its elements.

The formulas are the canonical layouts of the PTX ISA's "Shared Memory Matrix Layout". `outer` is the row of A or the
column of B, and `depth` counts along K.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from llvmlite import ir as llvm

from gluonlite.core.errors import CompilationError
from gluonlite.ir import Value
from gluonlite.layouts import gf2
from gluonlite.layouts.algebra.linear import flatten
from gluonlite.layouts.arguments import rounded
from gluonlite.lowering.context import Context
from gluonlite.lowering.llvm_types import I64
from gluonlite.lowering.shared_tile import SharedTile
from gluonlite.nvidia.swizzle import SWIZZLES, lies_as

_MODE_BITS = {0: 0, 128: 1, 64: 2, 32: 3}


class _Format(NamedTuple):
    transposed: bool
    """This says whether `outer` is the dimension that is contiguous."""
    width: int
    leading_bytes: int
    stride_bytes: int
    size: int

    def byte_of(self, index: Sequence[int]) -> int:
        (outer, depth), row = index, self.width or 16
        along, across = (outer, depth) if self.transposed else (depth, outer)
        next_row, next_eight = self.leading_bytes, self.stride_bytes
        if self.transposed and not self.width:
            next_row, next_eight = next_eight, next_row
        along *= self.size
        return along % row + along // row * next_row + across % 8 * row + across // 8 * next_eight

    def bits(self) -> int:
        return _MODE_BITS[self.width] << 62 | self.stride_bytes >> 4 << 32 | max(self.leading_bytes >> 4, 1) << 16


def _candidates(
    byte_at: Callable[[Sequence[int]], int], extents: Sequence[int], size: int, may_transpose: bool
) -> list[_Format]:
    def distance(dim: int, index: int) -> int:
        return byte_at([index * (dim == 0), index * (dim == 1)]) - byte_at([0, 0]) if index < extents[dim] else 0

    formats = []
    for transposed in (False, True)[: 1 + may_transpose]:
        for width in SWIZZLES:
            steps = distance(int(not transposed), (width or 16) // size), distance(int(transposed), 8)
            if all(step >= 0 and step % 16 == 0 for step in steps):
                formats.append(_Format(transposed, width, *(steps[::-1] if transposed and not width else steps), size))
    return formats


def operand_number(shape: Sequence[int], outer_dim: int, outer: int, depth: int) -> int:
    """Returns the number of an operand's element, where `outer` runs on through the matrices of a batch."""
    rows, columns = rounded(shape)[-2:]
    batch, outer = divmod(outer, columns if outer_dim else rows)
    return batch * rows * columns + flatten((rows, columns), (depth, outer) if outer_dim else (outer, depth))


class MatrixOperand:
    """This is an operand of wgmma in shared memory.

    `outer_dim` is 0 for A and 1 for B. An instruction reads `extents` (outer, depth) from one of `origins`, moved along
    `outer` by the XOR of `by_warp` and `by_cta` over the bits of the warp's number and the CTA's rank. The matrices
    of a batch follow one another along `outer`.
    """

    fixed_bits = 0
    transposable_bytes: tuple[int, ...] = (2,)
    """Elements of these sizes may also be contiguous along `outer`."""

    def __init__(
        self,
        cx: Context,
        view: Value,
        outer_dim: int,
        extents: tuple[int, int],
        origins: Sequence[tuple[int, int]],
        by_warp: Sequence[int],
        by_cta: Sequence[int],
    ) -> None:
        self._code, self.view, self.outer_dim, tile = cx.code, view, outer_dim, SharedTile.of(cx, view)
        self._offset = offset = functools.partial(self.offset_in, tile)
        warps, blocks = ([offset([step, 0]) for step in steps] for steps in (by_warp, by_cta))
        known, unknown = tile.origin_parts

        def byte_at(moved: int) -> Callable[[Sequence[int]], int]:
            return lambda index: tile.byte_of(known ^ moved ^ offset(index))

        def fits(format: _Format) -> bool:
            places = [(0, origin) for origin in origins] + [(moved, (0, 0)) for moved in {*warps, *blocks, *unknown}]
            return all(
                byte_at(moved)(origin) % 16 == 0
                and lies_as(byte_at(moved), origin, extents, format.byte_of, format.width)
                for moved, origin in places
            )

        size = tile.element_bytes
        format = next(filter(fits, _candidates(byte_at(0), extents, size, size in self.transposable_bytes)), None)
        if format is None:
            raise self.refusal()
        self.transposed, self._bits = format.transposed, format.bits() | self.fixed_bits
        own = cx.code.linear(warps, cx.warp) if any(warps) else 0
        own = cx.code.flip(own, cx.code.linear(blocks, cx.hardware.cta_rank()))
        self._tile = tile.moved(own, gf2.reach([*warps, *blocks]))

    def offset_in(self, tile: SharedTile, index: Sequence[int]) -> int:
        """Returns the offset of the element at (outer, depth)."""
        return tile.offset(operand_number(self.view.type.shape, self.outer_dim, *index))

    def refusal(self) -> CompilationError:
        """Returns the error for a layout that no descriptor describes."""
        type, is_free = self.view.type, self.view.type.element.itemsize in self.transposable_bytes
        return CompilationError(
            f"wgmma cannot read {self.view.describe('operand ' + 'ab'[self.outer_dim])} in its layout",
            cause=f"the layout is {type.layout!r}\nwgmma needs rows of 16, 32, 64 or 128 bytes in its own swizzle"
            + ("" if is_free else f", and for {type.element} they must run along K"),
            fix="use `NVMMASharedLayout.get_default_for(shape, dtype)`"
            + ("" if is_free else "; allocate b as [N, K] and pass `b.permute((1, 0))`"),
        )

    def descriptor(self, origin: tuple[int, int]) -> llvm.Value:
        code = self._code
        shared, extra = self._tile.split_address(self._offset(origin))
        field = code.op("zext", code.i32(code.bits(code.shift(shared, -4), 0x3FFF)), I64)
        first = code.op("or_", field, code.constant(I64, self._bits - (self._bits >> 63 << 64)))
        return code.op("add", first, code.constant(I64, extra >> 4)) if extra else first
