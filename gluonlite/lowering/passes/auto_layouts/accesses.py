"""Says what the addresses of a global load or store ask of its layout."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gluonlite.ir import Block, Builder, Kernel, Op, TensorType, Value, element_of, ops, pointee_bytes
from gluonlite.ir.effects import Global
from gluonlite.layouts import DistributedLayout, gf2
from gluonlite.layouts.algebra.linear import THREAD_INPUTS
from gluonlite.layouts.inspect.queries import SECTOR_BYTES
from gluonlite.layouts.plans.access import VECTOR_BYTES
from gluonlite.lowering.passes.alignment import Facts, analyse_alignment
from gluonlite.lowering.passes.auto_layouts.notes import Notes, expression_for
from gluonlite.lowering.passes.auto_layouts.ties import Tie, Use, is_open
from gluonlite.lowering.passes.auto_layouts.upstream import upstream_in


@dataclass(frozen=True)
class Addresses:
    """Says what is known of a tile of addresses."""

    shape: tuple[int, ...]
    element_bytes: int
    order: tuple[int, ...]
    """The dimension with the longest runs of consecutive addresses comes first."""
    run_bytes: int
    vector_bytes: int

    @classmethod
    def row_major(cls, type: TensorType) -> Addresses:
        """Returns the addresses that a dense, aligned array of this type would have."""
        size = type.element.itemsize
        return cls(type.shape, size, tuple(reversed(range(type.rank))), size * type.shape[-1], VECTOR_BYTES)

    def suit(self, layout: DistributedLayout) -> bool:
        """Returns whether a warp in this layout uses whole sectors, or the tile is too small for that to matter."""
        linear, dim = layout.to_linear(self.shape), self.order[0]
        if math.prod(self.shape) <= math.prod(map(linear.size, THREAD_INPUTS)):
            return True
        # A run of consecutive elements starts in a lane's registers, and goes on through its neighbours.
        step, run = math.prod(linear.shape[dim + 1 :]), 1
        for position in ("register", "lane"):
            while run < linear.shape[dim] and gf2.contains(linear.columns(position), run * step):
                run *= 2
        return run * self.element_bytes >= min(self.run_bytes, SECTOR_BYTES)


def _addressing(op: Op) -> Value | None:
    """Returns the tensor of pointers, or of offsets from one pointer, through which an op reaches global memory."""
    if not (op.declaration.keeps_layout and op.has(Global)):
        return None
    return next((value for value in op.operands if isinstance(value.type, TensorType)), None)


def addresses_of(tie: Tie, facts: Mapping[Value, Facts]) -> Addresses | None:
    """Returns the addresses of a tie's op, if it reaches global memory."""
    if (tile := _addressing(tie.op)) is None:
        return None

    def known(value: Value) -> Facts:
        return facts[value.source if isinstance(value, Use) else value]

    size = next(pointee_bytes(value.type) for value in tie.op.operands if element_of(value.type).is_ptr())
    runs = known(tile).dims
    order = sorted(range(len(runs)), key=lambda dim: (-runs[dim].contiguous, tile.type.shape[dim] == 1, -dim))
    width = known(tile).vector(order[0], size if tile.type.element.is_ptr() else 1)
    for mask in (value for value in tie.operands if value.type.element.is_bool()):
        width = min(width, known(mask).dims[order[0]].constant)
    run_bytes, vector_bytes = runs[order[0]].contiguous * size, min(width * size, VECTOR_BYTES)
    return Addresses(tile.type.shape, size, tuple(order), run_bytes, vector_bytes)


def analyse_addresses(kernel: Kernel, notes: Notes) -> Mapping[Value, Facts]:
    """Returns the facts about every value, after promising what Triton's kernels take for granted about `%`.

    They wrap indices with `(start + arange(0, 128)) % n`, and expect wide loads. That is right unless the dividend is
    a negative multiple of `n`, which the compiler can seldom rule out. So where an open remainder is all that keeps an
    access narrow, it gets hints, and an assertion that they hold.
    """
    facts = analyse_alignment(kernel)
    remainders = [op for op in kernel.body.walk() if op.declaration is ops.remsi and is_open(op.result)]
    if not remainders:
        return facts
    trusted = analyse_alignment(kernel, trusting=True)

    def gaining(values: Iterable[Value]) -> list[Value]:
        pairs = ((value, zip(facts[value].dims, trusted[value].dims)) for value in values)
        return [value for value, dims in pairs if any(sure.contiguous < hoped.contiguous for sure, hoped in dims)]

    feeding = upstream_in(kernel)(gaining(filter(None, map(_addressing, kernel.body.walk()))))
    promised = {value.op: trusted[value] for value in gaining(op.result for op in remainders) if value in feeding}
    for block in kernel.blocks():
        old, block.ops = block.ops, []
        for op in old:
            block.ops.append(op)
            if op in promised:
                _promise(kernel, block, op, promised[op], notes)
    return analyse_alignment(kernel) if promised else facts


def _promise(kernel: Kernel, block: Block, op: Op, hoped: Facts, notes: Notes) -> None:
    """Adds the hints after `op`. The last of them takes over its result, so that every user sees them."""
    result, type = op.result, op.result.type
    lengths = [runs.contiguous for runs in hoped.dims]
    multiples = [min(runs.divisor, runs.contiguous) for runs in hoped.dims]
    hinted = f"gl.max_contiguous(gl.multiple_of({expression_for(result)}, {multiples}), {lengths})"
    notes.explain(op, f"is asserted to keep indices consecutive; with a stated layout, write {hinted}")

    builder = Builder(kernel)
    builder.block, builder.location = block, op.location
    op.results = (Value(type, op),)
    zero = ops.splat(builder, ops.constant(builder, 0, type.element), shape=type.shape, layout=type.layout)
    is_natural = ops.cmpi(builder, op["x"], zero, predicate="sge")
    leaves_a_rest = ops.cmpi(builder, op.result, zero, predicate="ne")
    message = "this `%` makes the addresses of a wide access, so it must not divide a negative multiple of its divisor"
    ops.assert_(builder, ops.ori(builder, is_natural, leaves_a_rest), message=message)
    aligned = ops.hint(builder, op.result, kind="multiple_of", values=multiples)
    ops.hint(builder, aligned, kind="max_contiguous", values=lengths)
    block.ops[-1].results, result.op = (result,), block.ops[-1]
