"""Blackwell's TMA gather and scatter, which move the rows of a buffer to or from any rows of an array.

One instruction moves four rows, and takes their numbers from the registers of one thread. So each warp issues the
copies of the rows whose numbers it holds.
"""

from __future__ import annotations

from gluonlite import layouts
from gluonlite.core import dtypes
from gluonlite.core.errors import CompilationError
from gluonlite.ir import checks
from gluonlite.ir.builder import Builder
from gluonlite.ir.declare import declare
from gluonlite.ir.effects import Access, AsyncAccess, Commits, Effect
from gluonlite.ir.graph import Op, Value
from gluonlite.ir.ops.shared import check_one_tile
from gluonlite.ir.ops.tma import check_signal, check_start, reach_of_load
from gluonlite.ir.types import DescriptorType, TensorType
from gluonlite.layouts import gf2

ROWS_PER_COPY = 4
_LEAST_ROW_BYTES = 32
"""Four rows then fill the 128 bytes to which every copy must be aligned in shared memory."""


def row_numbers_layout(b: Builder) -> layouts.DistributedLayout:
    """Returns a layout for the numbers of the rows, in which the warps take turns to hold four."""
    cluster = [[0, 0]] * (b.options.num_ctas.bit_length() - 1)
    return layouts.SliceLayout(0, layouts.BlockedLayout([1, ROWS_PER_COPY], [32, 1], [1, b.num_warps], [1, 0], cluster))


def _check_rows(b: Builder, descriptor: Value, rows: Value, column: Value, buffer: Value) -> None:
    block = checks.expect(descriptor, DescriptorType, "the first argument of a gather or a scatter")
    numbers, view = checks.expect(rows, TensorType, "`x_offsets`"), check_one_tile(buffer)
    checks.expect_element(rows, [dtypes.int32], "`x_offsets`")
    checks.expect_scalar(column, dtypes.int32, "`y_offset`")
    check_start(column, block.element)
    if block.shape[:-1] != (1,) or block.shape[1] * block.element.itemsize % _LEAST_ROW_BYTES:
        raise CompilationError(
            f"a gather or a scatter cannot use a descriptor whose block is {list(block.shape)}",
            cause=f"the block must be one row of a matrix, and a multiple of {_LEAST_ROW_BYTES} bytes",
            fix="give it the `block_shape` [1, columns], and the layout of the whole buffer",
        )
    if numbers.rank != 1 or numbers.shape[0] % 8:
        raise CompilationError(
            f"`x_offsets` cannot have the shape {list(numbers.shape)}", fix="pass a vector of a multiple of 8 rows"
        )
    if (view.element, view.shape) != (block.element, (*numbers.shape, block.shape[1])):
        raise CompilationError(
            f"{buffer.describe('the buffer')} does not match the rows",
            cause=f"the buffer is {view}, and there are {numbers.shape[0]} rows of {block}",
            fix=f"allocate it with the shape {[*numbers.shape, block.shape[1]]}, and the descriptor's dtype and layout",
        )
    linear = numbers.layout.to_linear(numbers.shape)
    spread = gf2.reach(linear.columns("warp", "block"))
    if any(linear.columns("lane")) or spread % ROWS_PER_COPY or not gf2.contains(linear.columns("register"), 1, 2):
        raise CompilationError(
            f"{rows.describe('`x_offsets`')} is in the wrong layout",
            cause=f"every lane of a warp must hold the same offsets, in runs of four, but it has {numbers.layout!r}",
            fix=f"convert it to {row_numbers_layout(b)!r}",
        )


def _gather_effects(op: Op) -> tuple[Effect, ...]:
    """Every warp names the mbarrier, so each must have seen it initialised."""
    return AsyncAccess("destination", writes=True, signals="barrier"), Access("barrier"), *reach_of_load(op)


@declare("gl.tma_gather", effects=_gather_effects, needs="tma.gather")
def tma_gather(
    b: Builder,
    descriptor: Value,
    rows: Value,
    column: Value,
    barrier: Value,
    destination: Value,
    predicate: Value | None,
    *,
    multicast: bool = False,
) -> None:
    """Starts filling each row of `destination` from the array's row of that number in `rows`."""
    _check_rows(b, descriptor, rows, column, destination)
    check_signal(barrier, predicate, b)
    if multicast and 0 in destination.type.placement.block_columns:
        b.require("tma.gather.cluster", "a multicast gather")


@declare("gl.tma_scatter", AsyncAccess("source", queue="bulk"), Commits("bulk"), needs="tma.scatter")
def tma_scatter(b: Builder, descriptor: Value, rows: Value, column: Value, source: Value) -> None:
    """Starts copying each row of `source` to the array's row of that number in `rows`."""
    _check_rows(b, descriptor, rows, column, source)
