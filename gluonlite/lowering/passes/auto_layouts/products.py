"""Replaces each `dot` by the instruction that its accumulator's layout calls for, and moves the operands there.

An operand that a loop does not change is moved before that loop. `total + dot(a, b)` becomes `dot(a, b, total)`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from gluonlite import layouts
from gluonlite.core import dtypes
from gluonlite.ir import Block, Builder, Kernel, Op, SharedType, Value, checks, ops
from gluonlite.layouts import DistributedLayout, ProductLayouts
from gluonlite.layouts.choices.instructions import multiplies
from gluonlite.lowering.passes.auto_layouts.notes import Notes, cost_of
from gluonlite.lowering.passes.auto_layouts.upstream import upstream_in
from gluonlite.lowering.passes.dataflow import LOOPS


def chained_products(kernel: Kernel) -> set[Op]:
    """Returns the products whose results become operand A of another, and those others."""
    products = [op for op in kernel.body.walk() if op.declaration is ops.dot]
    if len(products) < 2:
        return set()
    upstream, chained = upstream_in(kernel), set[Op]()
    for later in products:
        feeding = upstream([later["a"]])
        if earlier := [op for op in products if op.result in feeding]:
            chained.update(earlier, [later])
    return chained


def product_for(kernel: Kernel, op: Op, num_warps: int, is_chained: bool) -> tuple[ProductLayouts, str]:
    """Returns the layouts for a `dot`, and the reason. If its result has a layout already, they follow that."""
    a, b, layout = op["a"].type, op["b"].type, op.result.type.layout
    element = a.element if not multiplies(kernel.target, a.element) else b.element
    if element == dtypes.int8 and not all(op["signed"]):
        element = dtypes.uint8
    return layouts.product_layouts.explained(
        a.shape,
        b.shape,
        element,
        num_warps,
        chained=is_chained,
        ieee=op["ieee"],
        accumulator=layout if layouts.is_resolved(layout) else None,
        num_ctas=kernel.options.num_ctas,
        target=kernel.target,
    )


def expand_products(kernel: Kernel, notes: Notes) -> None:
    if any(op.declaration is ops.dot for op in kernel.body.walk()):
        _Expander(kernel, notes).visit(kernel.body)


class _Expander:
    def __init__(self, kernel: Kernel, notes: Notes) -> None:
        self.kernel, self.notes, self.builder = kernel, notes, Builder(kernel)
        self.chained = chained_products(kernel)
        self.use_counts = Counter(value for op in kernel.body.walk() for value in op.operands)
        self.homes: dict[Value, Block] = {}
        """This has the block in which each value is made."""
        self.around: list[tuple[Block, Op]] = []
        """These are the ops around the present one, outermost first, each with the block that it is in."""
        self.moved: dict[tuple[Block, Value, Any], Value] = {}
        self.unfenced: list[Block] = []

    def visit(self, block: Block) -> None:
        old, block.ops = block.ops, []
        self.homes.update(dict.fromkeys(block.arguments, block))
        sums = self._sums_to_fuse(old)
        for op in old:
            self.homes.update(dict.fromkeys(op.results, block))
            if op in sums:
                (total,) = set(op.operands) - {sums[op].result}
                self._expand(block, sums[op], total, op.result)
            elif op.declaration is not ops.dot:
                self.around.append((block, op))
                for region, num_warps in zip(op.regions, ops.region_warps(op, self.builder.num_warps)):
                    with self.builder.inside(region, num_warps):
                        self.visit(region)
                self.around.pop()
                block.ops.append(op)
            elif op not in sums.values():
                self._expand(block, op, op["accumulator"], op.result)

    def _sums_to_fuse(self, block_ops: Sequence[Op]) -> dict[Op, Op]:
        """Returns the sums that are the only use of a product from zero, each with that product.

        Products of fp8 are left alone: the tensor core sums those in fewer bits, so the separate sum is meant.
        """
        from_zero = {
            op.result: op
            for op in block_ops
            if op.declaration is ops.dot and op["accumulator"].constant == 0 and not op["a"].type.element.is_fp8()
        }
        fusible = (ops.addi, ops.addf) if self.kernel.options.enable_fp_fusion else (ops.addi,)
        return {
            op: from_zero[value]
            for op in block_ops
            if op.declaration in fusible
            for value in op.operands
            if value in from_zero and self.use_counts[value] == 1
        }

    def _expand(self, block: Block, op: Op, total: Value, result: Value) -> None:
        """Appends to `block` the ops that make `result` from the operands of the product `op`, and `total`."""
        builder = self.builder
        builder.location = op.location
        with checks.blaming(op), builder.inside(block):
            product, why = product_for(self.kernel, op, builder.num_warps, op in self.chained)
            self.notes.explain(op, f"uses {why}")
            if product.instruction == "dot_fma":
                self.notes.warn(op, f"this `dot` misses the tensor cores: it uses {why}")
            total = self._cast(total, _sum_type(product, total.type.element))
            if total.type.layout != product.accumulator:
                total = self._converted(total, product.accumulator, op)
            total = self._cast(self._multiply(op, product, total), result.type.element)
            self._converted(total, result.type.layout, op)
        block.ops[-1].results, result.op = (result,), block.ops[-1]

    def _multiply(self, op: Op, product: ProductLayouts, total: Value) -> Value:
        builder = self.builder
        element = total.type.element if product.instruction == "dot_fma" else product.operand_dtype
        a, b = (self._operand(op, index, product, element) for index in (0, 1))
        if product.instruction == "dot_fma":
            return ops.dot_fma(builder, a, b, total)
        if product.instruction == "mfma":
            return ops.mfma(builder, a, b, total)
        if product.instruction == "mma_v2":
            return ops.mma_v2(builder, a, b, total, signed=op["signed"])
        for block in dict.fromkeys(self.unfenced):
            with builder.inside(block):
                ops.fence_async_shared(builder)
        self.unfenced.clear()
        adds = ops.constant(builder, 0, dtypes.int1) if total.constant == 0 else None
        started = ops.wgmma(builder, a, b, total, adds, signed=op["signed"], imprecise_depth=op["imprecise_depth"])
        return ops.wgmma_wait(builder, [started], pending=0)[0]

    def _operand(self, op: Op, index: int, product: ProductLayouts, element: dtypes.dtype) -> Value:
        """Returns operand A (0) or B (1) as the instruction takes it."""
        x, layout = op["ab"[index]], (product.a, product.b)[index]
        element = x.type.element if element.is_fp8() else element  # The two kinds of fp8 may be mixed.
        if product.instruction == "wgmma" and layout and cost_of(self.kernel, x.type, layout).kind == "shared":
            layout = None

        def move() -> Value:
            cast = self._cast(x, element, op["signed"][index])
            return self._converted(cast, layout, op, x) if layout else self._staged(cast, 1 - index, op, x)

        return self._outside_loops(x, (layout or index, element), move)

    def _outside_loops(self, x: Value, purpose: Any, move: Callable[[], Value]) -> Value:
        """Runs `move` before the outermost loop that `x` is made outside of, unless it has been run there already."""
        place = self.builder.block
        for block, op in reversed(self.around):
            if self.homes[x] in op.regions or op.declaration is ops.warp_specialize:
                break
            if op.declaration in LOOPS:
                place = block
        is_hoisted = place is not self.builder.block
        if not is_hoisted or (place, x, purpose) not in self.moved:
            with self.builder.inside(place):
                self.moved[place, x, purpose] = move()
        return self.moved[place, x, purpose]

    def _cast(self, x: Value, element: dtypes.dtype, signed: bool = True) -> Value:
        is_same = Value(element).type == x.type.element
        return x if is_same else ops.cast(self.builder, x, element=element, signed=signed)

    def _converted(self, x: Value, layout: DistributedLayout, op: Op, known_as: Value | None = None) -> Value:
        if not layouts.same_distribution(x.type.layout, layout, x.type.shape):
            self.notes.moved(known_as or x, layout, op, cost_of(self.kernel, x.type, layout).brief)
        return ops.convert_layout(self.builder, x, layout=layout)

    def _staged(self, x: Value, k_dim: int, op: Op, known_as: Value) -> Value:
        type = x.type
        size = type.element.itemsize
        layout, why = layouts.best_shared_layout.explained(type.layout, "wgmma", type.shape, size, k_dim=k_dim)
        self.notes.moved(known_as, layout, op, why)
        buffer = ops.shared_alloc(self.builder, type=SharedType(type.element, type.shape, layout))
        ops.shared_store(self.builder, buffer, x)
        self.unfenced.append(self.builder.block)
        return buffer


def _sum_type(product: ProductLayouts, wanted: dtypes.dtype) -> dtypes.dtype:
    """Returns the type in which the instruction sums, which is `wanted` wherever it can be."""
    operand = product.operand_dtype
    sums_halves = product.instruction != "mfma" and (operand == dtypes.float16 or operand.is_fp8())
    if product.instruction == "dot_fma" or (wanted == dtypes.float16 and sums_halves):
        return wanted
    return dtypes.int32 if operand.is_int() else operand if operand == dtypes.float64 else dtypes.float32
