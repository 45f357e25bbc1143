"""Blackwell's tensor memory: allocations, views of them, and transfers to and from registers."""

from __future__ import annotations

from dataclasses import replace

from gluonlite import layouts
from gluonlite.core import dtypes
from gluonlite.core.errors import CompilationError
from gluonlite.ir import checks
from gluonlite.ir.builder import Builder
from gluonlite.ir.declare import declare
from gluonlite.ir.effects import Access, Effect, ReachesPair
from gluonlite.ir.graph import Op, Value
from gluonlite.ir.ops.shared import check_fits_allocation, check_range, shared_alloc
from gluonlite.ir.types import TensorMemoryType, TensorType, Type
from gluonlite.layouts.algebra.cells import CELL_BYTES, ROW
from gluonlite.layouts.choices.tensor_memory import registers_for
from gluonlite.layouts.plans.cell_access import plan_cell_access, words_in_a_run


def check_tmem_tile(view: Value, role: str) -> TensorMemoryType:
    """Returns the type of a view of one stage of tensor memory."""
    type = checks.expect(view, TensorMemoryType, role)
    if type.stage_rank:
        raise CompilationError(
            f"{view.describe(role)} has several stages",
            cause=f"its shape is {list(type.shape)}, and a tile of tensor memory has rank 2",
            fix="take one stage with `.index(i)`",
        )
    return type


def first_row(view: Value) -> int | None:
    """Returns the row of tensor memory in which a view starts, or None if a loop or a branch has handed it on.

    It is 16 for a slice of the second of two blocks of 64 rows, and otherwise mostly 0.
    """
    row = 0
    while view.op is not None and (source := view.op.viewed) is not None:
        if view.op.declaration is tmem_slice:
            row += source.type.cells.position((0, view.op["start"])) // ROW
        view = source
    return row if view.op is not None and view.op.declaration is tmem_alloc else None


def _check_type(b: Builder, type: TensorMemoryType) -> None:
    if type.rank < 2 or min(type.shape) < 1 or type.element.is_ptr():
        raise CompilationError(
            f"tensor memory cannot hold {type}",
            fix="give it numbers, in rows and columns after any leading dimensions that count stages",
        )
    if (ctas := 1 << len(type.cells.block_bases)) > b.options.num_ctas:
        raise CompilationError(
            f"the layout is for {ctas} blocks, but num_ctas is {b.options.num_ctas}",
            cause=f"the layout is {type.layout!r}",
            fix="give its cga_layout one basis for each doubling of num_ctas",
        )


@declare("gl.allocate_tensor_memory", effects=lambda op: (ReachesPair() if op["pair"] else Effect(),), needs="tcgen05")
def tmem_reserve(b: Builder, *, pair: bool) -> Type:
    """Takes all the columns that the kernel needs, and returns the address of the first. The compiler adds it."""
    return dtypes.int32


@declare("gl.tmem_alloc", needs="tcgen05")
def tmem_alloc(b: Builder, reserved: Value | None, *, type: TensorMemoryType) -> Type:
    """The compiler fills in `reserved`, with the result of `tmem_reserve`."""
    _check_type(b, type)
    return type


ALLOCATIONS = (shared_alloc, tmem_alloc)


@declare("gl.tmem_index", needs="tcgen05")
def tmem_index(b: Builder, source: Value, index: Value) -> Type:
    """Drops the first dimension, which must count stages."""
    type = checks.expect(source, TensorMemoryType, "the buffer")
    checks.expect_scalar(index, dtypes.int32, "the index")
    if not type.stage_rank:
        raise CompilationError(
            f"{source.describe('the buffer')} has no stages to index",
            cause=f"its shape is {list(type.shape)}, and a row of tensor memory cannot be viewed alone",
            fix="allocate it as [stages, rows, columns], or take columns with `.slice(start, length)`",
        )
    if index.constant is not None:
        check_range(source, 0, index.constant, 1)
    return replace(type, shape=type.shape[1:], alloc_shape=type.alloc_shape[1:])


@declare("gl.tmem_slice", needs="tcgen05")
def tmem_slice(b: Builder, source: Value, *, start: int, length: int) -> Type:
    """Takes some of the columns. They must lie as the first columns do, only further on."""
    type = checks.expect(source, TensorMemoryType, "the buffer")
    check_range(source, type.rank - 1, start, length)
    cells = type.cells
    first = cells.position((0, start))
    if length < type.shape[-1] and any(basis[1] for basis in cells.block_bases):
        raise CompilationError("cannot slice columns that a cluster splits", fix="split only the rows over the CTAs")
    if first % CELL_BYTES or any(
        cells.position((0, start + column)) != first + cells.position((0, column)) for column in range(length)
    ):
        raise CompilationError(
            f"a slice of length {length} cannot start at {start}",
            cause=f"it must start on a cell of 32 bits, and cross the blocks of {type.layout!r} only at their edges",
            fix=f"start at a multiple of {max(1 << (length - 1).bit_length(), CELL_BYTES // cells.element_bytes)}",
        )
    return replace(type, shape=(*type.shape[:-1], length))


@declare("gl.tmem_reinterpret", needs="tcgen05")
def tmem_reinterpret(b: Builder, source: Value, *, type: TensorMemoryType) -> Type:
    """Returns the cells from where `source` starts, as another type."""
    checks.expect(source, TensorMemoryType, "the buffer")
    _check_type(b, type)
    check_fits_allocation(source, type)
    row = first_row(source) or 0
    if any(step // ROW & row for step in type.cells.bases(type.tile_shape)):
        raise CompilationError(
            f"cannot reinterpret {source.describe('this slice')} as {type}",
            cause=f"the slice starts in row {row} of tensor memory, and that tile needs the rows before it too",
            fix="take a slice of the block that starts in row 0, or use one block of 64 rows",
        )
    return type


def _check_reach(b: Builder, view: Value, tensor: TensorType, writes: bool) -> None:
    type = view.type
    checks.check_tensor(tensor, b.target.warp_size, b.num_warps, b.options.num_ctas)
    if not layouts.is_resolved(tensor.layout) or plan_cell_access(type.cells, tensor.layout, type.shape, writes):
        return
    usable = registers_for(type.cells, type.shape, b.num_warps, "32x32b", num_ctas=b.options.num_ctas)
    raise CompilationError(
        f"no instruction can {'store' if writes else 'load'} {view.describe('tensor memory')} in this layout",
        cause="a warp reaches one quarter of the rows, with its lanes in one of five patterns\n"
        + layouts.describe_difference(tensor.layout, usable, type.shape, ("this layout", "the usual one")),
        fix=f"use `{view.name or 'buffer'}.get_reg_layout()`, which is {usable!r}",
    )


def _is_by_quarter(tensor: TensorType) -> bool:
    return layouts.is_resolved(tensor.layout) and tensor.layout.to_linear(tensor.shape).size("warp") == 4


def _reads(op: Op) -> tuple[Effect, ...]:
    return (Access("source", by_quarter=_is_by_quarter(op.results[0].type)),)


def _writes(op: Op) -> tuple[Effect, ...]:
    return (Access("destination", writes=True, by_quarter=_is_by_quarter(op["value"].type)),)


@declare("gl.tmem_load", effects=_reads, needs="tcgen05")
def tmem_load(b: Builder, source: Value, *, layout: layouts.DistributedLayout) -> Type:
    tensor = TensorType(check_tmem_tile(source, "the buffer").element, source.type.shape, layout)
    _check_reach(b, source, tensor, writes=False)
    return tensor


@declare("gl.tmem_store", effects=_writes, needs="tcgen05")
def tmem_store(b: Builder, destination: Value, value: Value, predicate: Value | None) -> None:
    type, tensor = check_tmem_tile(destination, "the buffer"), checks.expect(value, TensorType, "the value to store")
    checks.expect_scalar(predicate, dtypes.int1, "pred")
    if (type.element, type.shape) != (tensor.element, tensor.shape):
        raise CompilationError(
            f"the tensor does not match {destination.describe('the buffer')}",
            cause=f"the tensor is {tensor}, and the buffer is {type}",
            fix="cast the tensor with `.to(...)`, or slice the buffer to its shape",
        )
    if type.shape[1] < type.tile_shape[1] and type.cells.position((0, type.shape[1])) % CELL_BYTES:
        raise CompilationError(
            f"a store to {destination.describe('this slice')} would overwrite its neighbours",
            cause=f"it is {type.shape[1]} wide, and a store fills whole cells of 32 bits",
            fix="store to a wider slice",
        )
    _check_reach(b, destination, tensor, writes=True)


def _partials(tensor: TensorType) -> TensorType:
    """Returns the type that has a column for each thread among which a row is shared out."""
    linear, parts = tensor.layout.to_linear(tensor.shape), 1
    bases: dict[str, list[tuple[int, int]]] = {name: [] for name in ("register", "lane", "warp", "block")}
    for name, own in bases.items():
        for row, column in linear.bases[name]:
            is_split = bool(column) and name != "register"
            own.append((row, parts * is_split))
            parts <<= is_split
    layout = layouts.DistributedLinearLayout.from_linear(layouts.LinearLayout((linear.shape[0], parts), **bases))
    return TensorType(tensor.element, (tensor.shape[0], parts), layout)


@declare("gl.tmem_load_extreme", effects=_reads, needs="tcgen05.ld.red")
def tmem_load_extreme(
    b: Builder,
    source: Value,
    *,
    result_types: list[Type],
    kind: str,
    signed: bool = True,
    absolute: bool = False,
    keeps_nan: bool = False,
) -> list[Type]:
    """Loads a tile, and also returns the "min" or the "max" of each thread's part of each row."""
    tensor = tmem_load.infer(b, source, layout=result_types[0].layout)  # type: ignore[union-attr]
    checks.expect_choice(kind, ("min", "max"), "the reduction")
    allowed = [dtypes.float32] if absolute or keeps_nan else [dtypes.float32, dtypes.int32]
    checks.expect_element(source, allowed, f"the elements of this load_{kind}")
    access = plan_cell_access(source.type.cells, tensor.layout, tensor.shape, False, words_in_a_run(source.type.cells))
    mixes = any(all(basis) for group in tensor.layout.to_linear(tensor.shape).bases.values() for basis in group)
    if not access or "32b" not in access.shape or min(message.repeats for message in access.messages) < 2 or mixes:
        raise CompilationError(
            f"load_{kind} cannot use this layout",
            cause="the instruction reduces a run of at least two columns that one thread holds",
            fix="use the layout for instr_variant='32x32b'",
        )
    return [tensor, _partials(tensor)]
