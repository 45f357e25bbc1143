"""Copies from shared memory to tensor memory.

One instruction fills 16 or 32 bytes of every row of tensor memory. It reads them as the rows of a matrix that a
descriptor points to, so the source must have the elements of those bytes as an operand of a product would lie.
"""

from __future__ import annotations

from collections.abc import Sequence

from gluonlite.core.errors import CompilationError
from gluonlite.ir import Op, Value, ops
from gluonlite.layouts import gf2
from gluonlite.layouts.algebra.cells import CELL_BYTES, ROW, ROWS
from gluonlite.layouts.algebra.linear import flatten
from gluonlite.lowering.context import Context
from gluonlite.lowering.shared_tile import SharedTile
from gluonlite.nvidia.lowering.blackwell.instructions import fenced, issuing
from gluonlite.nvidia.lowering.blackwell.operands import FIXED_BITS, check_split
from gluonlite.nvidia.lowering.matrix_descriptor import MatrixOperand
from gluonlite.nvidia.lowering.ptx import lowers, ptx


class _CopySource(MatrixOperand):
    """An index is a row of tensor memory, and an element's place along it. `numbers` has the element at each step."""

    fixed_bits = FIXED_BITS
    transposable_bytes = ()

    def __init__(
        self, cx: Context, view: Value, numbers: dict[int, int], extents: tuple[int, int], places: list[int]
    ) -> None:
        self._numbers = numbers
        super().__init__(cx, view, 0, extents, [(0, place) for place in places], (), ())

    def offset_in(self, tile: SharedTile, index: Sequence[int]) -> int:
        position = index[0] * ROW + index[1] * tile.element_bytes
        return tile.offset(sum(number for step, number in self._numbers.items() if position & step))

    def refusal(self) -> CompilationError:
        return CompilationError(
            f"tcgen05_copy cannot read {self.view.describe('the source')} in its layout",
            cause=f"the layout is {self.view.type.layout!r}\n"
            "what goes to one row of tensor memory must lie in runs of 16 bytes, and those of 8 rows together",
            fix="use `NVMMASharedLayout.get_default_for(shape, dtype)`; keep scales in blocks of 128 rows by 4, "
            "with scale k of row m at byte 16 * (m % 32) + 4 * (m // 32) + k",
        )


@lowers(ops.tcgen05_copy)
def _copy(cx: Context, op: Op) -> None:
    source, type = op["source"], op["destination"].type
    cells, size = type.cells, type.element.itemsize
    bases, rows = cells.bases(type.shape), ROWS // 4 if cells.copies else ROWS
    copies = [(0, 0)] * (cx.kernel.options.num_ctas.bit_length() - 1 - len(cells.block_bases))
    check_split(source, [*cells.block_bases, *copies], "the destination's")
    # These are the bytes along a row of tensor memory that the tile fills. Each further 32 rows may lie in others.
    filled = {at % ROW for row in (0, *range(32, type.shape[0], 32)) for at in _row(op, row)}

    def fills_runs_of(width: int) -> bool:
        return all(at - at % width + step in filled for at in filled for step in range(0, width, size))

    width = next(filter(fills_runs_of, (16,) if cells.copies else (32, 16)), 0)
    if not width or any(row * ROW not in bases for row in gf2.units(rows.bit_length() - 1)):
        raise CompilationError(
            f"tcgen05_copy cannot fill {op['destination'].describe('the destination')}",
            cause=f"it is {type} in {type.layout!r}\nan instruction fills 16 or 32 bytes of every row, with no gaps",
            fix="use 128 rows or more, col_stride=1, and rows of a multiple of 16 bytes, or of 4 scales",
        )
    starts = sorted(at for at in filled if at % width == 0)
    numbers = {step: flatten(type.shape, basis) for step, basis in bases.items()}
    operand = _CopySource(cx, source, numbers, (rows, width // size), [at // size for at in starts])
    shape = f"{rows}x{8 * width}b{'.warpx4' * bool(cells.copies)}"
    with issuing(cx, op) as group, fenced(cx):
        for at in starts:
            where = cx.scalar(op["destination"]), at // CELL_BYTES, operand.descriptor((0, at // size))
            ptx(cx.code, "tcgen05.cp.{}.{} [{} + {}], {}", group, shape, *where)


def _row(op: Op, row: int) -> list[int]:
    """Returns the positions of the elements in one row of the destination."""
    type = op["destination"].type
    return [type.cells.position((row, column)) for column in range(type.shape[1])]
