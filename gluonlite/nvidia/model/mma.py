"""Models `mma.sync`, and the fragments that wgmma shares with it.

Lane `4 * g + t` of a warp holds pieces of rows `g` and `g + 8` of A and of the accumulator, and of column `g` of B.
An instruction's products are summed in float64 and rounded once, which is more exact than the tensor core is.
"""

from __future__ import annotations

import re
from functools import cache

import numpy as np

from gluonlite.nvidia.model.assembly import Instruction, Type, model
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.report import counters
from gluonlite.simulator.translate.steps import Role
from gluonlite.simulator.values import F32, F64, S32, S64, U32, UNSIGNED, Numbers, matrix_product

SHAPE = r"m(\d+)n(\d+)k(\d+)"


def shape_of(op: Instruction) -> tuple[int, ...]:
    return next(tuple(map(int, match.groups())) for part in op.parts if (match := re.fullmatch(SHAPE, part)))


@cache
def _values_by_bits(dtype: np.dtype) -> np.ndarray:
    return np.arange(1 << 8 * dtype.itemsize).astype(UNSIGNED[dtype.itemsize]).view(dtype).astype(F32)


def decode(packed: np.ndarray, kind: Type) -> np.ndarray:
    """Returns the numbers whose bytes lie along the last axis. A tensor core ignores the low 13 bits of a tf32."""
    if kind.name == "tf32":
        return (packed.view(U32) & 0xFFFFE000).view(F32)
    return (
        packed.view(F64)
        if kind.item == F64
        else _values_by_bits(kind.item).take(packed.view(UNSIGNED[kind.item.itemsize]))
    )


def left_matrix(registers: np.ndarray, kind: Type, halves: int = 2) -> np.ndarray:
    """Returns A, indexed [warp, row, k], from its registers indexed [thread, register]."""
    pieces = decode(registers, kind).reshape(len(registers) // 32, 8, 4, registers.shape[1] // halves, halves, -1)
    return pieces.transpose(0, 4, 1, 3, 2, 5).reshape(len(pieces), 8 * halves, -1)


def accumulate(product: np.ndarray, previous: np.ndarray | None, kind: Type, saturate: bool) -> np.ndarray:
    """Adds `product`, indexed [warp, row, column], and returns the accumulator, indexed [register, thread]."""
    warps, rows, columns = product.shape
    pairs = product.reshape(warps, rows // 8, 8, columns // 8, 4, 2)
    if kind.item.itemsize == 2:
        total = pairs.transpose(3, 1, 0, 2, 4, 5).reshape(-1, warps * 64)
        total = total if previous is None else total + previous.view(kind.item)
        return np.ascontiguousarray(total, kind.item).view(U32)
    total = pairs.transpose(3, 1, 5, 0, 2, 4).reshape(-1, warps * 32)
    if kind.is_float:
        return total if previous is None else total + previous
    total = total.astype(S64) + (0 if previous is None else previous.view(S32))
    return (np.clip(total, -(2**31), 2**31 - 1) if saturate else total).astype(S32).view(U32)


def register_type(kind: Type) -> np.dtype:
    """Returns the type of the registers that hold an accumulator of this kind."""
    return kind.item if kind.is_float and kind.item.itemsize > 2 else U32


@model("mma.sync.aligned", modifiers="m16n8k(4|8|16|32) m8n8k(4|16) row col satfinite")
def _multiply(op: Instruction) -> None:
    (rows, _, depth), (result, left, right, addend), note = shape_of(op), op.types, op.code.note
    held, packed = register_type(result), F64 if left.item == F64 else U32
    a, b, c = op.read_all(1, packed), op.read_all(2, packed), op.read_all(3, held)
    fits = len(a) * packed.itemsize * 32 == rows * depth * left.item.itemsize
    if not fits or result != addend or [part for part in op.parts if part in ("row", "col")] != ["row", "col"]:
        raise op.unsupported()

    def effect(threads: Threads, *values: Numbers) -> np.ndarray:
        threads.require_whole_warps("mma.sync")
        counters.count(note, "mmas", len(threads.warps))
        matrix_a = left_matrix(threads.stack(values[: len(a)]), left, rows // 8)
        matrix_b = left_matrix(threads.stack(values[len(a) : -len(c)]), right, 1).transpose(0, 2, 1)
        previous = threads.rows_of(values[-len(c) :])
        return accumulate(matrix_product(matrix_a, matrix_b), previous, result, "satfinite" in op)

    op.effect(effect, *a, *b, *c, outputs=op.names(0), dtype=held, role=Role.CROSSES_LANES)
