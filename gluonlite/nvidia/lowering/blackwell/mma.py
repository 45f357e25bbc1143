"""Cuts a `tcgen05_mma` into instructions: one for each block of the accumulator, and each 32 bytes along K.

Take float16 operands of [256, 32] and [32, 64], and blocks of [128, 64]. There are two blocks, at columns 0 and 64 of
tensor memory, and K is 64 bytes. So four instructions run, and the second of each block always adds to the first.

In a pair, each CTA holds its own rows of A and of the accumulator, and half the columns of B. The instruction reads
both CTAs at the same addresses.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

from gluonlite import layouts
from gluonlite.core import dtypes
from gluonlite.core.errors import CompilationError
from gluonlite.ir import Op, SharedType, Value, ops
from gluonlite.layouts.algebra.cells import CELL_BYTES, ROW
from gluonlite.layouts.named.tensor_memory import cells_of
from gluonlite.lowering.context import Context
from gluonlite.lowering.llvm_types import I1
from gluonlite.nvidia.lowering.blackwell import operands
from gluonlite.nvidia.lowering.blackwell.instructions import fenced, issuing
from gluonlite.nvidia.lowering.ptx import lowers, ptx

_FORMAT_CODES = {"f16": 0, "bf16": 1, "tf32": 2, "e4m3": 0, "e5m2": 1, "e2m1": 5, "u8": 0, "s8": 1}
_ACCUMULATOR_CODES = {dtypes.float16: 0, dtypes.float32: 1, dtypes.int32: 2}
_WIDEST = 256


def _instruction_width(columns: int, block_columns: int) -> int:
    """Returns the widest instruction that divides a tile, and stays within its blocks.

    >>> _instruction_width(48, 64), _instruction_width(192, 128), _instruction_width(512, 512)
    (48, 64, 256)
    """
    width = columns if columns <= block_columns else math.gcd(columns, block_columns)
    return width if width <= _WIDEST else math.gcd(width, _WIDEST)


class _TiledProduct:
    """`m` and `n` are the rows and columns that one instruction computes in each CTA."""

    def __init__(self, cx: Context, op: Op) -> None:
        self.cx, self.op, self.type = cx, op, op["accumulator"].type
        self.product = ops.tensor_core_product(op["a"], op["b"], op["accumulator"], op["a_scale"], op["formats"])
        self.is_paired, self.rank_bits = self.type.layout.two_ctas, cx.kernel.options.num_ctas.bit_length() - 1
        self.splits = (operands.block_bases(op["accumulator"]) + [(0, 0)] * self.rank_bits)[: self.rank_bits]
        """For each bit of a CTA's rank, this is how far it moves the CTA's part of the accumulator."""
        rows, columns = (n >> sum(basis[dim] > 0 for basis in self.splits) for dim, n in enumerate(self.type.shape))
        self.m, self.n = self.type.layout.block[0], _instruction_width(columns, self.type.layout.block[1])
        self.starts = range(0, rows, self.m), range(0, columns, self.n)
        self.depths = range(0, self.product.depth, self.product.step)
        """There is an instruction for each row and column in `starts`, and each place along K in `depths`."""
        self._check_width(transposed=False)
        self._check_accumulator()
        self.a = self._in_shared(0) if isinstance(op["a"].type, SharedType) else None
        if self.a is None:
            self._check_a()
        self.b = self._in_shared(1)
        self._check_width(self.b.transposed)
        if op["a_scale"]:
            self._check_scales()

    def _check_width(self, transposed: bool) -> None:
        """The rules are those of the PTX ISA's "Matrix Shape"."""
        is_wide_integer = self.product.kind == "i8" and (self.n > 32 or self.is_paired)
        has_bytes_along_n = transposed and self.op["b"].type.element.itemsize == 1
        step = (16 if is_wide_integer or has_bytes_along_n else 8) * (2 if self.is_paired else 1)
        if self.n % step:
            raise CompilationError(
                "tcgen05_mma has no instruction of this shape",
                cause=f"a block of the accumulator is {self.n} wide",
                fix=f"use a multiple of {step}",
            )

    def _check_accumulator(self) -> None:
        block, layout = (self.m, self.n), self.type.layout
        model = layouts.TensorMemoryLayout(block, layout.col_stride, two_ctas=self.is_paired)
        like = cells_of(model, block, self.type.element.itemsize)
        origins = [(row, column) for row in self.starts[0] for column in self.starts[1]]
        if not all(operands.lies_like(self.type.cells, origin, like, block) for origin in origins):
            raise CompilationError(
                f"tcgen05_mma cannot write this slice of {layout!r}", fix="slice it at the edges of its blocks"
            )

    def _wanted_split(self, dim: int) -> list[tuple[int, int]]:
        """Returns how far each bit of the rank moves along M or N, as a basis of A or B."""
        steps = [basis[dim] for basis in self.splits]
        if dim and self.is_paired:
            steps[0] = self.n // 2
        halved = self.product.packed_dims[dim] == dim
        return [(0, step >> halved) if dim else (step >> halved, 0) for step in steps]

    def _in_shared(self, dim: int) -> operands.SharedOperand:
        """Returns A if `dim` is 0, or B if it is 1. Each has that dimension in common with the accumulator."""
        view, packed, wanted = self.op["ab"[dim]], self.product.packed_dims[dim], self._wanted_split(dim)
        if dim and self.is_paired and len(self.starts[1]) > 1 and operands.block_bases(view)[0] != wanted[0]:
            raise CompilationError(
                "a pair computes all its columns with one instruction",
                cause=f"each CTA has half the columns of b, but a block of the accumulator is only {self.n} wide",
                fix=f"make the block as wide as the tile, and at most {_WIDEST}",
            )
        # CTAs that have copies of the whole operand each read their own part of it, unless they are a pair.
        held = operands.block_bases(view)
        moves = [not any(basis) and bit >= self.is_paired for bit, basis in enumerate(held)]
        needed = [(0, 0) if is_moved else basis for basis, is_moved in zip(wanted, moves)]
        operands.check_split(view, needed, "the accumulator's")
        by_cta = [basis[dim] * is_moved for basis, is_moved in zip(self.splits, moves)]
        kind: type[operands.SharedOperand] = operands.SharedOperand
        if packed is not None and self.product.kind == "mxf8f6f4":
            kind = operands.PaddedAcrossK if packed == dim else operands.PaddedAlongK
        elif packed is not None:
            kind = operands.PackedOperand
        extents = self.n >> self.is_paired if dim else self.m, self._place(view, self.product.step)
        origins = [(outer, self._place(view, depth)) for outer in self.starts[dim] for depth in self.depths]
        return kind(self.cx, view, dim, extents, origins, (), by_cta)

    def _place(self, view: Value, depth: int) -> int:
        """Returns how many of an operand's places the hardware reads for so much of K."""
        return depth * ops.TCGEN05_DEPTH_BYTES // self.product.step // view.type.element.itemsize

    def _check_a(self) -> None:
        """A in tensor memory has no gaps along K."""
        if self.is_paired and self.m == 64:
            raise CompilationError(
                "a pair with 64 rows in each CTA cannot read operand a from tensor memory",
                fix="keep it in shared memory, or give each CTA 128 rows",
            )
        view, packed = self.op["a"], self.product.packed_dims[0]
        is_fp4 = packed is not None
        operands.check_split(view, self._wanted_split(0), "the accumulator's", self.rank_bits)
        block, is_padded = (self.m, self.product.step >> is_fp4), is_fp4 and self.product.kind == "mxf8f6f4"
        like = cells_of(layouts.TensorMemoryLayout(block, 1, fp4_padded=is_padded), block, view.type.element.itemsize)
        origins = [(row, depth >> is_fp4) for row in self.starts[0] for depth in self.depths]
        if packed == 0 or not all(operands.lies_like(view.type.cells, origin, like, block) for origin in origins):
            raise CompilationError(
                f"tcgen05_mma cannot read {view.describe('operand a')} in its layout",
                cause=f"the layout is {view.type.layout!r}\n"
                f"an instruction reads {self.m} rows of {ops.TCGEN05_DEPTH_BYTES} bytes, which must run along K",
                fix=f"use TensorMemoryLayout([{self.m}, {view.type.shape[1]}], col_stride=1"
                f"{', fp4_padded=True' * is_padded})",
            )
        self._check_rows_of_a(origins)

    def _check_rows_of_a(self, origins: list[tuple[int, int]]) -> None:
        """Each row of tensor memory multiplies only the row of A that it holds itself."""
        view = self.op["a"]
        a_start, start = ops.first_row(view), ops.first_row(self.op["accumulator"])
        if a_start is None or start is None:  # The simulator checks where such views start.
            a_start = start = 0
        for (row, depth), column in itertools.product(origins, self.starts[1]):
            held = a_start + view.type.cells.position((row, depth)) // ROW
            needed = start + self.type.cells.position((row, column)) // ROW
            if held != needed:
                raise CompilationError(
                    f"{view.describe('operand a')} and the accumulator lie in different rows of tensor memory",
                    cause=f"the block of a at {[row, depth]} starts in row {held}, and that of the accumulator at "
                    f"{[row, column]} in row {needed}\nblocks of 64 rows take turns to start in rows 0 and 16",
                    fix="make each block as wide as its tile, take slices that start in the same row, "
                    "or keep a in shared memory",
                )

    def _check_scales(self) -> None:
        """Both CTAs of a pair need the scales of all its columns."""
        for dim, name in enumerate(("a_scale", "b_scale")):
            wanted = [(basis[dim], 0) for basis in self.splits]
            operands.check_split(self.op[name], wanted, "the accumulator's " + ("rows", "columns")[dim], self.rank_bits)
        if len(self.starts[1]) > 1 and self.n % 64:
            raise CompilationError(
                f"a scaled product cannot be cut into blocks that are {self.n} wide",
                cause="the scales of each block must start on an even column of tensor memory",
                fix="use a multiple of 64, or one block",
            )

    def _descriptor(self, scale_byte: int) -> int:
        """Returns the instruction descriptor (PTX ISA, "Instruction descriptor")."""
        op, is_fp4 = self.op, self.product.kind.startswith("mxf4")
        a_code, b_code = (1 if is_fp4 else _FORMAT_CODES[format] for format in op["formats"])
        rows, is_a_transposed = self.m << self.is_paired, bool(self.a and self.a.transposed)
        by_lowest_bit = {7: a_code, 10: b_code, 15: is_a_transposed, 16: self.b.transposed}
        by_lowest_bit |= {17: self.n // 8, 24: rows // 16}
        if op["a_scale"]:
            has_exponents = op["a_scale"].type.element == dtypes.int8
            by_lowest_bit |= {4: scale_byte, 23: has_exponents, 29: scale_byte}
        else:
            by_lowest_bit[4] = _ACCUMULATOR_CODES[self.type.element]
        return sum(field << bit for bit, field in by_lowest_bit.items())

    def _address(self, name: str, *coordinate: int) -> list[Any]:
        return [self.cx.scalar(self.op[name]), self.op[name].type.cells.position(coordinate) // CELL_BYTES]

    def emit(self, group: str, row: int, column: int, depth: int) -> None:
        """Emits the instruction for one block of the accumulator, and one step along K."""
        code, op, block = self.cx.code, self.op, self.product.scale_block
        name, scales = f"tcgen05.mma.{group}.kind::{self.product.kind}", []
        if self.a:
            a = [self.a.descriptor((row, self._place(op["a"], depth)))]
        else:
            a = self._address("a", row, depth >> (self.product.packed_dims[0] is not None))
        if block:
            name += f".block_scale.scale_vec::{self.product.step // block}X"
            scales = self._address("a_scale", row, depth // block) + self._address("b_scale", column, depth // block)
        b = self.b.descriptor((column, self._place(op["b"], depth)))
        descriptor = code.i32(self._descriptor(depth // block % CELL_BYTES if block else 0))
        adds = (None if depth else self.cx.scalar(op["use_accumulator"])) or code.constant(I1, 1)
        cell = "[{} + {}]"
        template = ", ".join([cell, "{}" if self.a else cell, "{}", "{}", *[cell] * (len(scales) // 2), "{}"])
        ptx(code, f"{name} {template}", *self._address("accumulator", row, column), *a, b, descriptor, *scales, adds)


@lowers(ops.tcgen05_mma)
def _mma(cx: Context, op: Op) -> None:
    tiled = _TiledProduct(cx, op)
    with issuing(cx, op, op["predicate"]) as group, fenced(cx):
        for row in tiled.starts[0]:
            for column in tiled.starts[1]:
                for depth in tiled.depths:
                    tiled.emit(group, row, column, depth)
