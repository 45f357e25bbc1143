"""Matrix products. Each returns `accumulator + a @ b`. `signed` says, for `a` and `b`, whether int8 has a sign."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gluonlite import layouts
from gluonlite.core import dtypes
from gluonlite.core.dtypes import bfloat16, float8e4nv, float8e5, float16, float32, float64, int8, int32
from gluonlite.core.errors import CompilationError
from gluonlite.ir import checks
from gluonlite.ir.builder import Builder
from gluonlite.ir.declare import declare
from gluonlite.ir.effects import AsyncAccess, Commits, Effect, Holds, Retires
from gluonlite.ir.graph import Op, Value
from gluonlite.ir.ops.memory import check_pending
from gluonlite.ir.ops.shared import check_one_tile
from gluonlite.ir.types import SharedType, TensorType, Type

# The accumulators that NVIDIA's tensor cores have for each type of operand. float32 operands are read as tf32.
_ACCUMULATORS = {
    float16: (float32, float16),
    bfloat16: (float32,),
    float32: (float32,),
    float8e4nv: (float32, float16),
    float8e5: (float32, float16),
    int8: (int32,),
}


def check_product(what: str, a: Value, b: Value, accumulator: Value) -> TensorType:
    """Checks the shapes of a product. Rank 3 is a batch of them."""
    result = checks.expect(accumulator, TensorType, f"the accumulator of {what}")
    left, right = (tuple[int, ...](getattr(value.type, "shape", ())) for value in (a, b))
    ranks_agree = len(left) == len(right) == result.rank and result.rank in (2, 3)
    if not ranks_agree or (*left[:-2], left[-1]) != right[:-1] or result.shape != (*left[:-1], right[-1]):
        raise CompilationError(
            f"the shapes of {what} do not make a matrix product",
            cause=f"a is {list(left)}, b is {list(right)} and the accumulator is {list(result.shape)}",
            fix="pass [M, K], [K, N] and [M, N]; transpose a buffer with `.permute((1, 0))`",
        )
    return result


def _check_elements(what: str, a: Value, b: Value, accumulator: Value, table: dict[Any, Any]) -> None:
    element = a.type.element
    checks.expect_element(a, table, f"operand a of {what}")
    checks.expect_element(b, (float8e4nv, float8e5) if element.is_fp8() else (element,), f"operand b of this {what}")
    checks.expect_element(accumulator, table[element], f"the accumulator of a {element} {what}")


def _equivalents(type: TensorType, version: int, a: dtypes.dtype) -> Iterator[layouts.NVMMADistributedLayout]:
    """Yields every MMA layout that could mean the same as a matrix's, widest instruction first."""
    bases = type.layout.to_linear(type.shape).bases
    splits = [sum(basis[dim] > 0 for basis in bases["block"]) for dim in (0, 1)]
    blocks = [
        [index * (1 << split) // extent for index, split, extent in zip(basis, splits, type.shape)]
        for basis in bases["block"]
    ]
    widths = [min(type.shape[1] >> splits[1], 256), 128, 64, 32, 16, 8]
    for instruction in [[16, n, 32 // a.itemsize] for n in widths if n % 8 == 0] if version == 3 else [[16, 8]]:
        for across in range(len(bases["warp"]) + 1):
            warps = [1 << len(bases["warp"]) - across, 1 << across]
            yield layouts.NVMMADistributedLayout([version, 0], warps, instruction, blocks)


def mma_layout(op_name: str, a: Value, accumulator: TensorType) -> layouts.NVMMADistributedLayout:
    """Returns the accumulator's layout, by the name that says which instruction to use."""
    layout, version = accumulator.layout, 2 if op_name == "mma_v2" else 3
    if isinstance(layout, layouts.NVMMADistributedLayout) and layout.version[0] == version:
        return layout
    for other in _equivalents(accumulator, version, a.type.element) if accumulator.rank == 2 else ():
        if layouts.same_distribution(other, layout, accumulator.shape):
            return other
    raise CompilationError(
        f"the accumulator of {op_name} needs an NVMMADistributedLayout of version [{version}, 0]",
        cause=f"it has {layout!r}",
        fix="make it with `gl.zeros(shape, dtype, layout)` in such a layout",
    )


def _check_instruction(layout: layouts.NVMMADistributedLayout, result: TensorType, a: Any) -> None:
    (m, n, k), (warps_m, warps_n) = layout.instr_shape[-3:], layout.warps_per_cta[-2:]
    splits = [sum(basis[dim] != 0 for basis in layout.to_linear(result.shape).bases["block"]) for dim in (-2, -1)]
    rows, columns = (extent >> split for extent, split in zip(result.shape[-2:], splits))
    depth, n_step = 32 // a.element.itemsize, 16 if a.element == int8 and n > 24 else 8
    problems = [
        (m != 16, f"instr_shape has M = {m}, but each warp computes 16 rows", "use 16"),
        (k != depth, f"instr_shape has K = {k}, but wgmma on {a.element} has K = {depth}", f"use {depth}"),
        (n % n_step or n > 256, f"instr_shape has N = {n}", f"use a multiple of {n_step}, up to 256"),
        (
            warps_m % 4,
            f"warps_per_cta is {layout.warps_per_cta}, but the hardware stacks a warpgroup's 4 warps along M",
            f"make warps_per_cta[{result.rank - 2}] a multiple of 4",
        ),
        (rows % 64, f"the tile has {rows} rows, but a warpgroup computes 64", "use a multiple of 64 rows"),
        (
            columns % n or (n & n - 1 and (columns != n or warps_n > 1)),
            f"instr_shape has N = {n}, but the tile is {columns} wide",
            f"use N = {min(columns, 256)}, or a power of two that divides {columns}",
        ),
        (a.shape[-1] % depth, f"the operands have K = {a.shape[-1]}", f"use a multiple of {depth}"),
    ]
    for wrong, cause, fix in problems:
        if wrong:
            raise CompilationError("warpgroup_mma has no instruction of this shape", cause=cause, fix=fix)


def _wgmma_effects(op: Op) -> tuple[Effect, ...]:
    return AsyncAccess("a", queue="wgmma"), AsyncAccess("b", queue="wgmma"), Commits("wgmma")


@declare("gl.wgmma", effects=_wgmma_effects, needs="wgmma", follows="accumulator")
def wgmma(
    builder: Builder,
    a: Value,
    b: Value,
    accumulator: Value,
    use_accumulator: Value | None,
    *,
    signed: tuple[bool, bool] = (True, True),
    imprecise_depth: int = 0,
) -> Type:
    """Starts a product as one group. Its result is ready once it has passed through the `wgmma_wait` that retires it.

    `a` is in shared memory or registers. For fp8, a nonzero `imprecise_depth` is how much of K the tensor core may sum
    in its short accumulator before the sum is added in float32.
    """
    check_one_tile(b)
    if isinstance(a.type, SharedType):
        check_one_tile(a)
    result = check_product("warpgroup_mma", a, b, accumulator)
    _check_elements("warpgroup_mma", a, b, accumulator, _ACCUMULATORS)
    checks.expect_scalar(use_accumulator, dtypes.int1, "use_acc")
    if layouts.is_resolved(result.layout):
        layout = mma_layout("warpgroup_mma", a, result)
        _check_instruction(layout, result, a.type)
    return result


@declare(
    "gl.wgmma_wait",
    Retires("wgmma", "pending"),
    Holds("deps"),
    needs="wgmma",
    flows=lambda op: zip(op["deps"], op.results),
)
def wgmma_wait(b: Builder, deps: tuple[Value, ...], *, pending: int) -> list[Type]:
    """Returns `deps`: accumulators, register operands and buffers."""
    check_pending(pending)
    return [value.type for value in deps]


@declare("gl.hold_registers", Effect(), needs="wgmma")
def hold_registers(b: Builder, x: Value) -> None:
    """Uses a tensor in a way that even the assembler believes in. The compiler adds it."""


@declare("gl.hide_registers", needs="wgmma", keeps_layout=True)
def hide_registers(b: Builder, x: Value) -> Type:
    """Returns `x` in registers whose values LLVM does not know. The compiler adds it."""
    return x.type


@declare("gl.mma_v2", needs="mma_v2", follows="accumulator")
def mma_v2(
    builder: Builder, a: Value, b: Value, accumulator: Value, *, signed: tuple[bool, bool] = (True, True)
) -> Type:
    """Multiplies by Ampere's `mma.sync`. The operands are in DotOperandLayouts of the accumulator's layout."""
    for operand in (a, b):
        checks.expect(operand, TensorType, "an operand of mma_v2")
    result = check_product("mma_v2", a, b, accumulator)
    _check_elements("mma_v2", a, b, accumulator, _ACCUMULATORS | {float64: (float64,)})
    if a.type.element.is_fp8():
        builder.require("fp8", "mma_v2 on fp8")
    if layouts.is_resolved(result.layout):
        mma_layout("mma_v2", a, result)
    return result


@declare("gl.dot_fma", follows="accumulator")
def dot_fma(builder: Builder, a: Value, b: Value, accumulator: Value) -> Type:
    """Multiplies by scalar multiply-adds, all in the accumulator's type.

    Each thread must hold the whole rows of `a`, and columns of `b`, that its part of the accumulator needs.
    """
    result = check_product("dot_fma", a, b, accumulator)
    for operand in (a, b):
        checks.expect(operand, TensorType, "an operand of dot_fma")
        checks.expect_element(operand, [result.element], "each operand of this dot_fma")
    return result
