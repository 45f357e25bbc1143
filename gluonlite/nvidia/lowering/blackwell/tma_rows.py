"""TMA's gather and scatter.

An instruction moves a box of four rows, as wide as the box of the descriptor. Take 16 rows of 128 halves, swizzled by
128 bytes, on two warps that hold the numbers of rows 0-3 and 8-11, and of rows 4-7 and 12-15. A row is two boxes wide,
so one lane of each warp issues four instructions.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from gluonlite.core.errors import CompilationError
from gluonlite.ir import Op, Value, ops
from gluonlite.ir.ops import ROWS_PER_COPY
from gluonlite.layouts import gf2
from gluonlite.layouts.algebra.spread import replica_bits
from gluonlite.lowering.context import Context, linear_of
from gluonlite.lowering.llvm_builder import Number, Predicate
from gluonlite.lowering.shared_tile import SharedTile
from gluonlite.nvidia.lowering import tma
from gluonlite.nvidia.lowering.ptx import elected, lowers, ptx
from gluonlite.nvidia.tma_box import Box, box_for

_LINE_BYTES = 128


def _corners(buffer: Value) -> tuple[list[int], list[int]]:
    """Returns the rows, and the columns, by which each bit of a CTA's rank moves the part that the CTA holds."""
    numbers = gf2.preimages(ops.view_columns(buffer.type), buffer.type.placement.block_columns)
    width = 1 << (buffer.type.shape[1] - 1).bit_length()
    return [number // width for number in numbers], [number % width for number in numbers]


def _box(op: Op, buffer: Value, tile: SharedTile) -> Box:
    """Returns a box of two copies, after checking that the buffer has its rows as TMA writes them."""
    block, (rows, columns) = op["descriptor"].type, buffer.type.shape
    row, (row_steps, column_steps) = box_for(block.shape, block.element, block.layout), _corners(buffer)
    share = rows >> gf2.rank(row_steps), columns >> gf2.rank(column_steps)
    # Eight rows are a whole pattern of any swizzle.
    box = Box((8, row.shape[1]), row.swizzle_bytes, share, row.is_padded)
    fits = share[0] % 8 == 0 and share[1] % box.shape[1] == 0 and box.shape[1] * tile.element_bytes % 32 == 0
    tma.check_fit(buffer, block, tile, box, fits)
    return box


def _is_issuer(cx: Context, op: Op, buffer: Value, own_rows: int) -> Predicate:
    """Returns what is true in one of the threads of a CTA that hold each row's number."""
    linear = linear_of(op["rows"].type)
    apart = [held ^ needed for held, needed in zip(linear.columns("block"), _corners(buffer)[0])]
    if not gf2.contains(linear.columns("register", "warp"), *apart, *gf2.units((own_rows - 1).bit_length())):
        raise CompilationError(
            f"a block does not hold the offsets of its own rows of {buffer.describe('the buffer')}",
            cause=f"the offsets have {op['rows'].type.layout!r}\nthe buffer has {buffer.type.layout!r}",
            fix="split the offsets over the blocks as the buffer's rows are, or give every block all of them",
        )
    replicas = replica_bits(linear.columns("register"), linear.columns("warp"))
    return cx.code.all_of(cx.code.equal(cx.code.bits(cx.warp, replicas), 0), elected(cx.code))


def _copies(cx: Context, op: Op, buffer: Value, shared_out: bool) -> Iterator[tuple[Number, list[Any], Predicate]]:
    """Yields each instruction's shared address, its column and four rows, and whether this thread issues it."""
    code, numbers, tile, rank = cx.code, op["rows"], SharedTile.of(cx, buffer), cx.hardware.cta_rank()
    box, (row_steps, column_steps) = _box(op, buffer, tile), _corners(buffer)
    tma.check_padding(cx, op, box)
    column_bits, split_rows = (buffer.type.shape[1] - 1).bit_length(), gf2.reach(row_steps)
    issuer, starts = _is_issuer(cx, op, buffer, box.share[0]), cx.thread_columns(numbers.type)
    own = tile.by_thread([tile.offset(start << column_bits) for start in starts])
    first_column = code.plus(cx.number(op["column"]), code.linear(column_steps, rank))
    sharers = gf2.combinations(tma.sharing_bits(buffer.type.placement.block_columns) if shared_out else [])
    keys = [key for key in sorted(cx[numbers]) if key % ROWS_PER_COPY == 0]
    for index, (key, column) in enumerate(itertools.product(keys, range(0, box.share[1], box.shape[1]))):
        # The swizzle only moves bytes within a line, and the instruction takes the address from before it.
        address = code.bits(own.address(tile.offset(key << column_bits | column)), -_LINE_BYTES)
        rows = [cx[numbers][key + row] for row in range(ROWS_PER_COPY)]
        first_row = code.flip(cx.by_thread(starts), key)
        is_held = code.equal(code.bits(first_row, split_rows), code.linear(row_steps, rank))
        has_turn = code.equal(code.bits(rank, sharers[-1]), sharers[index % len(sharers)])
        start = code.shift(code.plus(first_column, column), box.is_padded)
        yield address, [code.i32(start), *rows], code.all_of(issuer, is_held, has_turn)


@lowers(ops.tma_gather)
def _gather(cx: Context, op: Op) -> None:
    destination = op["destination"]
    sharing = tma.sharing_bits(destination.type.placement.block_columns) if op["multicast"] else []
    group, barrier = tma.signalled(cx, op)
    space, multicast = "cluster" if sharing or group else "cta", ".multicast::cluster" * bool(sharing) + group
    name = f"cp.async.bulk.tensor.2d.shared::{space}.global.tile::gather4.mbarrier::complete_tx::bytes{multicast}"
    receivers = [tma.receivers(cx, sharing)] if sharing else []
    with cx.code.only_if(cx.scalar(op["predicate"])):
        for address, coordinates, issues in _copies(cx, op, destination, bool(sharing)):
            operands = address, tma.tensor_map(cx, op), coordinates, barrier
            ptx(cx.code, "{} [{}], [{}, {{{}}}], [{}]", name, *operands, then=receivers, when=issues)


@lowers(ops.tma_scatter)
def _scatter(cx: Context, op: Op) -> None:
    name = "cp.async.bulk.tensor.2d.global.shared::cta.tile::scatter4.bulk_group"
    for address, coordinates, issues in _copies(cx, op, op["source"], shared_out=not cx.per_cta):
        ptx(cx.code, "{} [{}, {{{}}}], [{}]", name, tma.tensor_map(cx, op), coordinates, address, when=issues)
    ptx(cx.code, "cp.async.bulk.commit_group", when=elected(cx.code))
