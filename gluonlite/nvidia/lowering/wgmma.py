"""Hopper's warpgroup MMA.

In one instruction a warp has 16 rows of the accumulator. A thread's registers are two neighbouring columns, then the
same eight rows down, then all that again for each further eight columns (PTX ISA, "Register Fragments"). Tiles are
found by those coordinates, so any layout that puts the same elements in the same threads will do. The rows of
a batch of products are counted on from one matrix to the next.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from llvmlite import ir as llvm

from gluonlite import layouts
from gluonlite.core.dtypes import dtype
from gluonlite.core.errors import CompilationError
from gluonlite.ir import Op, SharedType, TensorType, Value, ops
from gluonlite.layouts import gf2
from gluonlite.lowering.context import Context, Registers, keys_of, linear_of
from gluonlite.lowering.llvm_types import I1, llvm_type
from gluonlite.nvidia.lowering.matrix_descriptor import MatrixOperand, operand_number
from gluonlite.nvidia.lowering.operand_registers import copied, from_hardware, keep_in_order, to_hardware
from gluonlite.nvidia.lowering.ptx import lowers, ptx

_NAMES = {"fp16": "f16", "bf16": "bf16", "fp32": "tf32", "fp8e4nv": "e4m3", "fp8e5": "e5m2"}
ACCUMULATOR_NAMES = {"fp16": "f16", "fp32": "f32", "fp64": "f64", "int32": "s32"}


def operand_name(element: dtype, signed: bool) -> str:
    """Returns what PTX calls the type of an MMA operand."""
    return _NAMES.get(element.name) or ("s8" if signed else "u8")


def _fragment(cx: Context, a: Value, row: int, depth: int) -> list[llvm.Value]:
    """Returns the four words of A for one instruction."""
    width = 4 // a.type.element.itemsize
    corners = [(row + down, depth + across) for across in (0, 4 * width) for down in (0, 8)]
    return cx.code.pack(
        [cx[a][operand_number(a.type.shape, 0, r, k + step)] for r, k in corners for step in range(width)]
    )


def _check_fragments(a: Value, accumulator: layouts.DistributedLayout) -> None:
    wanted = layouts.DotOperandLayout(0, accumulator, 4 // a.type.element.itemsize)
    if not layouts.same_distribution(a.type.layout, wanted, a.type.shape):
        raise CompilationError(
            f"{a.describe('operand a')} is not in the layout that wgmma reads from registers",
            cause=layouts.describe_difference(a.type.layout, wanted, a.type.shape, ("its layout", "wgmma")),
            fix=f"convert it to DotOperandLayout(0, <the accumulator's layout>, k_width={wanted.k_width})",
        )


class _WarpgroupProduct:
    """This cuts one `gl.wgmma` into instructions."""

    def __init__(self, cx: Context, op: Op) -> None:
        self.cx, self.op = cx, op
        a, b, type = op["a"], op["b"], op["accumulator"].type
        self.linear = linear_of(type)
        self.rows, self.columns = self.linear.shape[-2:]
        layout = ops.mma_layout("warpgroup_mma", a, type)
        self.n, self.k = layout.instr_shape[-2:]
        self.depths = range(0, a.type.shape[-1], self.k)
        corners = (divmod(key, self.columns) for key in keys_of(type))
        self.tiles = sorted((row, column) for row, column in corners if row % 16 == 0 and column % self.n == 0)
        self.a: Any = None
        if isinstance(a.type, SharedType):
            self.a = self._in_shared(a, 0, 64)
        else:
            _check_fragments(a, layout)
        self.b = self._in_shared(b, 1, self.n)
        names = ".".join(operand_name(x.type.element, signed) for x, signed in zip((a, b), op["signed"]))
        self.name = f"wgmma.mma_async.sync.aligned.m64n{self.n}k{self.k}.{ACCUMULATOR_NAMES[type.element.name]}.{names}"
        self.flags = [] if type.element.is_int() else [1, 1]  # neither operand is negated
        if a.type.element.itemsize == 2:
            self.flags += [int(operand.transposed) for operand in (self.a, self.b) if operand]

    def _outer(self, dim: int, row: int, column: int) -> int:
        """Returns the row of A, or the column of B, that an element of the accumulator needs."""
        return row // self.rows * self.columns + column if dim else row

    def _in_shared(self, view: Value, dim: int, extent: int) -> MatrixOperand:
        by_warp, by_cta = (
            [self._outer(dim, *divmod(column, self.columns)) for column in self.linear.columns(name)]
            for name in ("warp", "block")
        )
        by_warp[:2] = 0, 0  # the hardware itself gives each of a warpgroup's four warps its rows
        in_tile = ops.view_columns(view.type)
        wanted = [gf2.apply(in_tile, operand_number(view.type.shape, dim, step, 0)) for step in by_cta]
        if any(held and held != want for held, want in zip(view.type.placement.block_columns, wanted)):
            raise ops.another_ctas_memory(view.type)
        origins = [
            (outer, depth) for outer in {self._outer(dim, *tile) for tile in self.tiles} for depth in self.depths
        ]
        return MatrixOperand(self.cx, view, dim, (extent, self.k), origins, by_warp, by_cta)

    def keys(self, row: int, column: int) -> list[int]:
        return [
            (row + down) * self.columns + column + across + step
            for across in range(0, self.n, 8)
            for down in (0, 8)
            for step in (0, 1)
        ]

    def start(
        self, accumulator: Registers, adds: llvm.Value, tiles: Sequence[tuple[int, int]], depths: Sequence[int]
    ) -> Registers:
        """Issues one group. `adds` says whether the first instruction of each tile adds to the accumulator."""
        cx, code = self.cx, self.cx.code
        keys = {tile: self.keys(*tile) for tile in tiles}
        held = {tile: to_hardware(cx, [accumulator[key] for key in keys[tile]]) for tile in tiles}
        lefts = {
            (row, depth): self.a.descriptor((row, depth)) if self.a else _fragment(cx, self.op["a"], row, depth)
            for row in sorted({row for row, _ in tiles})
            for depth in depths
        }
        if not self.a:
            if self.op in cx.memory.in_flight.overwritten:
                lefts = {origin: copied(cx, words) for origin, words in lefts.items()}
            code.once(("read by", self.op), list).extend(word for words in lefts.values() for word in words)
        # One piece of assembly, so that LLVM puts nothing that writes these registers after the fence.
        count = len(held[tiles[0]])
        instruction = self.name + " {{{}}}, " + ("{}" if self.a else "{{{}}}") + ", {}, {}"
        statements, operands = ["wgmma.fence.sync.aligned"], []
        for depth in depths:
            for index, (row, column) in enumerate(tiles):
                own = [f"${number}" for number in range(index * count, (index + 1) * count)]
                flags = [adds if depth == depths[0] else code.constant(I1, 1), *self.flags]
                statements.append(instruction)
                operands += [own, lefts[row, depth], self.b.descriptor((self._outer(1, row, column), depth)), flags]
        text = ";\n\t".join([*statements, "wgmma.commit_group.sync.aligned"])
        results = ptx(code, text, *operands, results=[register for tile in tiles for register in held[tile]])
        held = {tile: results[index * count : (index + 1) * count] for index, tile in enumerate(tiles)}
        type = llvm_type(self.op.result.type.element)
        return {key: value for tile in tiles for key, value in zip(keys[tile], from_hardware(cx, held[tile], type))}


@lowers(ops.wgmma)
def _wgmma(cx: Context, op: Op) -> Registers:
    code, product, accumulator = cx.code, _WarpgroupProduct(cx, op), cx[op["accumulator"]]
    adds = cx.scalar(op["use_accumulator"]) or code.constant(I1, 1)
    steps = max(op["imprecise_depth"] // product.k, 1)
    if not (op["a"].type.element.is_fp8() and 0 < op["imprecise_depth"] <= product.depths.stop):
        return product.start(accumulator, adds, product.tiles, product.depths)
    zero, total = code.constant(accumulator[0].type, None), dict(accumulator)
    if op["use_accumulator"] is not None:
        total = {key: code.op("select", adds, value, zero) for key, value in total.items()}
    # One instruction's tile at a time, so that the short sums take few registers.
    spare = [zero] * len(total)
    for tile in product.tiles:
        for first in range(0, len(product.depths), steps):
            depths = product.depths[first : first + steps]
            reused = dict(zip(product.keys(*tile), spare))
            (part,) = _wait(cx, 0, [product.start(reused, code.constant(I1, 0), [tile], depths)])
            spare = [part[key] for key in reused]
            sums = to_hardware(cx, [code.op("fadd", total[key], value) for key, value in part.items()])
            total.update(zip(part, from_hardware(cx, ptx(code, "", results=sums), zero.type)))
    return total


def _wait(cx: Context, pending: int, tensors: Sequence[Registers]) -> list[Registers]:
    """The tensors pass through the wait, so that nothing can read them before it."""
    held = [to_hardware(cx, [tensor[key] for key in sorted(tensor)]) for tensor in tensors]
    after = iter(ptx(cx.code, "wgmma.wait_group.sync.aligned {}", pending, results=[r for own in held for r in own]))
    return [
        dict(zip(sorted(tensor), from_hardware(cx, [next(after) for _ in own], tensor[min(tensor)].type)))
        for tensor, own in zip(tensors, held)
    ]


@lowers(ops.wgmma_wait)
def _wgmma_wait(cx: Context, op: Op) -> list[Registers]:
    def is_tied(value: Value) -> bool:
        type = value.type
        return isinstance(type, TensorType) and len(keys_of(type)) % 4 == 0 and llvm_type(type.element) != I1

    retired = cx.memory.in_flight.retired.get(op, {})
    if any(started.op in cx.memory.in_flight.overwritten for started in retired):
        keep_in_order(cx)
    tied = [value for value in op["deps"] if is_tied(value)]
    results = dict(zip(tied, _wait(cx, op["pending"], [cx[value] for value in tied])))
    # Register operands stay in use until here, or LLVM would give their registers to other values.
    for started in retired:
        if isinstance(started.operand.type, TensorType) and (words := cx.code.once(("read by", started.op), list)):
            cx.code.assembly("", ",".join("r" * len(words)), words)
    return [results.get(value) or cx[value] for value in op["deps"]]
