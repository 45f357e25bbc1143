"""Blackwell's tensor cores. One thread starts each of these ops for its partition, or for a pair of CTAs.

They run in the order in which they were started, and a `tcgen05_commit` says when they are done. The compiler sets
`pair` on the copies and commits of a kernel whose products are on pairs, because one kernel cannot mix the two kinds.
"""

from __future__ import annotations

from typing import NamedTuple

from gluonlite import layouts
from gluonlite.core import dtypes
from gluonlite.core.errors import CompilationError
from gluonlite.ir import checks
from gluonlite.ir.builder import Builder
from gluonlite.ir.declare import declare
from gluonlite.ir.effects import ActsForPair, Arrives, AsyncAccess, Effect, ReachesCluster, Releases
from gluonlite.ir.graph import Op, Value
from gluonlite.ir.ops.shared import check_one_tile
from gluonlite.ir.ops.sync import check_mbarrier
from gluonlite.ir.ops.tensor_memory import check_tmem_tile
from gluonlite.ir.types import SharedType, TensorMemoryType

TCGEN05_DEPTH_BYTES = 32
"""One instruction takes this much of each row of A, whatever the type."""


class _NumberFormat(NamedTuple):
    kind: str
    element_bytes: int
    accumulators: tuple[dtypes.dtype, ...]


_EITHER = (dtypes.float32, dtypes.float16)
_FORMATS = {
    "f16": _NumberFormat("f16", 2, _EITHER),
    "bf16": _NumberFormat("f16", 2, (dtypes.float32,)),
    "tf32": _NumberFormat("tf32", 4, (dtypes.float32,)),
    **dict.fromkeys(("e4m3", "e5m2", "e2m1"), _NumberFormat("f8f6f4", 1, _EITHER)),
    **dict.fromkeys(("s8", "u8"), _NumberFormat("i8", 1, (dtypes.int32,))),
}


class TensorCoreProduct(NamedTuple):
    """This says what a `tcgen05_mma` computes, in the terms of the PTX ISA."""

    kind: str
    depth: int
    """This is K, in numbers rather than in the bytes that hold fp4."""
    step: int
    """One instruction takes this much of K."""
    packed_dims: tuple[int | None, ...]
    """For A and B, this is the dimension along which a byte holds two fp4 values, if it does."""
    scale_block: int
    """So many numbers along K share a scale. It is 0 if there are no scales."""


def tensor_core_product(
    a: Value, b: Value, accumulator: Value, a_scale: Value | None, formats: tuple[str, ...]
) -> TensorCoreProduct:
    """Works out the kind of instruction from the operands' formats and shapes."""
    (rows, columns), shapes, packed_dims = accumulator.type.shape, [], []
    for outer, (operand, format, extent) in enumerate(zip((a, b), formats, (rows, columns))):
        shape, packed_dim = list(operand.type.shape), None
        if format == "e2m1":
            # It is packed along M or N if it has half the accumulator's extent there, and otherwise along K.
            packed_dim = outer if 2 * shape[outer] == extent else 1 - outer
            shape[packed_dim] *= 2
        shapes.append(shape)
        packed_dims.append(packed_dim)
    depth = shapes[0][1]
    if shapes != [[rows, depth], [depth, columns]]:
        raise CompilationError(
            "the shapes do not make a matrix product",
            cause=f"they are {shapes[0]} @ {shapes[1]} for a result of {[rows, columns]}"
            + ", with two fp4 values to a byte" * ("e2m1" in formats),
            fix="pass [M, K], [K, N] and [M, N]; if b is stored as [N, K], pass `b.permute((1, 0))`",
        )
    kind, size, _ = _FORMATS[formats[0]]
    if a_scale is None:
        return TensorCoreProduct(kind, depth, TCGEN05_DEPTH_BYTES // size, tuple(packed_dims), 0)
    if packed_dims != [1, 0] or any(getattr(operand.type.layout, "fp4_padded", False) for operand in (a, b)):
        return TensorCoreProduct("mxf8f6f4", depth, TCGEN05_DEPTH_BYTES, tuple(packed_dims), 32)
    # Bytes that pad a short row of scales to a whole cell say nothing about the size of a block.
    is_fine = a_scale.type.element == dtypes.float8e4nv or 4 < a_scale.type.shape[1] == depth // 16
    return TensorCoreProduct("mxf4nvf4" if is_fine else "mxf4", depth, 64, (1, 0), 16 if is_fine else 32)


def _check_formats(builder: Builder, a: Value, b: Value, accumulator: Value, formats: tuple[str, ...]) -> None:
    for name, operand, format in zip("ab", (a, b), formats, strict=True):
        checks.expect_choice(format, _FORMATS, f"the format of {name}")
        if operand.type.element.itemsize != _FORMATS[format].element_bytes:
            raise CompilationError(f"operand {name} cannot hold {format} as {operand.type.element}", fix="use bytes")
    left, right = (_FORMATS[format] for format in formats)
    if left != right:
        raise CompilationError(
            f"tcgen05_mma cannot multiply {formats[0]} by {formats[1]}", fix="convert one to the other's type"
        )
    if left.kind == "i8":
        builder.require("tcgen05.i8", "tcgen05_mma on integers")
    checks.expect_element(accumulator, left.accumulators, f"the accumulator for {formats[0]} operands")


def _check_accumulator(builder: Builder, type: TensorMemoryType) -> None:
    layout, stride = type.layout, 4 // type.element.itemsize
    if not isinstance(layout, layouts.TensorMemoryLayout) or layout.col_stride != stride:
        raise CompilationError(
            f"a {type.element} accumulator needs a TensorMemoryLayout with col_stride={stride}",
            cause=f"it has {layout!r}, and the tensor cores give each element a cell of its own",
            fix=f"use TensorMemoryLayout(block, col_stride={stride})",
        )
    if layout.two_ctas and (builder.options.num_ctas == 1 or not any(row for row, _ in type.cells.block_bases[:1])):
        raise CompilationError(
            "with two_ctas, the two CTAs of a pair must split the accumulator's rows",
            cause=f"the layout is {layout!r}, and num_ctas is {builder.options.num_ctas}",
            fix="start its cga_layout with [1, 0], and launch with num_ctas of 2 or more",
        )


def _check_scales(product: TensorCoreProduct, accumulator: Value, a_scale: Value, b_scale: Value) -> None:
    checks.expect_element(accumulator, [dtypes.float32], "the accumulator of a scaled product")
    if accumulator.type.layout.block[0] != 128:
        raise CompilationError("a scaled product needs blocks of 128 rows", fix="use TensorMemoryLayout([128, n], 1)")
    allowed = [dtypes.int8, dtypes.float8e4nv] if product.scale_block == 16 else [dtypes.int8]
    checks.expect_element(a_scale, allowed, f"the scales of a product of the kind {product.kind}")
    checks.expect_element(b_scale, [a_scale.type.element], "b_scale, like a_scale,")
    for name, scale, extent in zip(("a_scale", "b_scale"), (a_scale, b_scale), accumulator.type.shape):
        type, wanted = scale.type, [extent, product.depth // product.scale_block]
        fits = type.shape[0] >= extent and wanted[1] <= type.shape[1] <= max(wanted[1], 4)
        if not (isinstance(type.layout, layouts.TensorMemoryScalesLayout) and fits):
            raise CompilationError(
                f"{name} does not fit the product",
                cause=f"it is {type} in {type.layout!r}, and {product.scale_block} numbers along K share a scale",
                fix=f"allocate it with the shape {wanted} and a TensorMemoryScalesLayout",
            )


def _tracked(op: Op, name: str, writes: bool = False) -> AsyncAccess:
    return AsyncAccess(name, writes, leader=True, async_proxy=isinstance(op[name].type, SharedType), tracked=True)


def _mma_effects(op: Op) -> tuple[Effect, ...]:
    reads = [_tracked(op, name) for name in ("a", "b", "a_scale", "b_scale") if op[name] is not None]
    return *reads, _tracked(op, "accumulator", True), *[ActsForPair()] * op["accumulator"].type.layout.two_ctas


@declare("gl.tcgen05_mma", effects=_mma_effects, needs="tcgen05")
def tcgen05_mma(
    builder: Builder,
    a: Value,
    b: Value,
    accumulator: Value,
    a_scale: Value | None,
    b_scale: Value | None,
    use_accumulator: Value | None,
    predicate: Value | None,
    *,
    formats: tuple[str, ...],
) -> None:
    """Starts a product, with or without scales. `formats` has PTX's names for the numbers in `a` and in `b`."""
    _check_accumulator(builder, check_tmem_tile(accumulator, "the accumulator"))
    left = check_tmem_tile(a, "operand a") if isinstance(a.type, TensorMemoryType) else check_one_tile(a)
    if left.rank != 2 or check_one_tile(b).rank != 2:
        raise CompilationError(f"tcgen05_mma cannot multiply {left} by {b.type}", fix="pass matrices, of rank 2")
    checks.expect_scalar(use_accumulator, dtypes.int1, "use_acc")
    checks.expect_scalar(predicate, dtypes.int1, "pred")
    _check_formats(builder, a, b, accumulator, formats)
    for scale in (a_scale, b_scale) if a_scale or b_scale or "e2m1" in formats else ():
        check_tmem_tile(scale, "a scale")  # type: ignore[arg-type]
    product = tensor_core_product(a, b, accumulator, a_scale, formats)
    if product.depth % product.step:
        raise CompilationError(
            f"tcgen05_mma cannot take K = {product.depth}",
            cause=f"one instruction of the kind {product.kind} takes {product.step}",
            fix=f"use a multiple of {product.step}",
        )
    if a_scale and b_scale:
        _check_scales(product, accumulator, a_scale, b_scale)


def _copy_effects(op: Op) -> tuple[Effect, ...]:
    return _tracked(op, "source"), _tracked(op, "destination", True), *[ActsForPair()] * op["pair"]


@declare("gl.tcgen05_copy", effects=_copy_effects, needs="tcgen05")
def tcgen05_copy(b: Builder, source: Value, destination: Value, *, pair: bool = False) -> None:
    """Starts a copy from shared memory to tensor memory."""
    old, new = check_one_tile(source), check_tmem_tile(destination, "the destination")
    if (old.shape, old.element.itemsize) != (new.shape, new.element.itemsize):
        raise CompilationError(
            "the source and the destination of tcgen05_copy do not match",
            cause=f"they are {old} and {new}",
            fix="view the source in the destination's shape, with `.reshape(...)` and `.permute(...)`",
        )


def _commit_effects(op: Op) -> tuple[Effect, ...]:
    reach = [ActsForPair()] * op["pair"] + [ReachesCluster()] * bool(op["groups_of_ctas"])
    return Arrives("barrier", by="leader", tracks=True), Releases(), *reach


@declare("gl.tcgen05_commit", effects=_commit_effects, needs="tcgen05")
def tcgen05_commit(
    b: Builder, barrier: Value, predicate: Value | None, *, groups_of_ctas: tuple[int, ...] = (), pair: bool = False
) -> None:
    """Arrives once when the products and copies that were started before it are done.

    Each of `groups_of_ctas` is a mask of the bits of a rank. The commit also arrives in every CTA that differs from
    this one only in the bits of one mask.
    """
    check_mbarrier(barrier, predicate)
