"""Models `v_mfma`. An instruction's products are summed in float64 and rounded once, unlike the hardware's.

An instruction has `blocks` independent products, of M x K by K x M. The positions below are the formulas of the ISA
guides' section 7.1.4. Each function gives (block, row, column) as arrays indexed [lane, item of that lane].
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from gluonlite.amd.model.calls import Call, model
from gluonlite.amd.model.floating import fp8_type
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.report import counters
from gluonlite.simulator.translate.steps import Register, Role
from gluonlite.simulator.values import F32, F64, S8, S32, U8, U32, Numbers, matrix_product, named_dtype

Positions = tuple[np.ndarray, np.ndarray, np.ndarray]
Decode = Callable[[np.ndarray], np.ndarray]

_LANES = np.arange(64)[:, None]
_FP4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], F32)
_SCALE_GROUP = 32


@cache
def operand_positions(size: int, depth: int, blocks: int = 1, run: int | None = None) -> Positions:
    """Returns the positions of A, or of B transposed.

    A lane's items are neighbours along K, in runs that alternate with those of other lanes.
    """
    groups = 64 // (size * blocks)
    items = np.arange(depth // groups)
    run = run or len(items)
    k = items % run + run * (_LANES // (size * blocks) + groups * (items // run))
    block, row, column = np.broadcast_arrays(_LANES // size % blocks, _LANES % size, k)
    return block, row, column


@cache
def result_positions(size: int, blocks: int = 1, is_double: bool = False) -> Positions:
    """Returns the positions of C and D. A lane has one column, and its rows in runs of four, or of one for float64."""
    groups, run = 64 // (size * blocks), 1 if is_double else 4
    items = np.arange(size // groups)
    rows = items % run + run * (_LANES // (size * blocks) + groups * (items // run))
    block, row, column = np.broadcast_arrays(_LANES // size % blocks, rows, _LANES % size)
    return block, row, column


def _matrices(items: np.ndarray, positions: Positions) -> np.ndarray:
    """Returns matrices indexed [wave, block, row, column], from `items` indexed [thread, item]."""
    waves = items.reshape(-1, *positions[0].shape)
    matrices = np.empty((len(waves), *(int(axis[-1, -1]) + 1 for axis in positions)), items.dtype)
    matrices[:, *positions] = waves
    return matrices


def _decoder(call: Call, kind: str) -> Decode:
    """Returns the function that turns a thread's registers into its numbers."""
    if kind == "xf32":  # the low 13 bits are ignored
        return lambda packed: (packed.view(U32) & 0xFFFFE000).view(F32)
    if kind == "fp4":
        return lambda packed: _FP4[np.stack([packed.view(U8) & 15, packed.view(U8) >> 4], axis=-1)]
    plain = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64", "i8": S8.name}
    stored = named_dtype(plain[kind]) if kind in plain else fp8_type(call, kind)
    return lambda packed: packed.view(stored).astype(F64 if kind in ("f64", "i8") else F32)


def _multiply(
    call: Call, counts: tuple[int, int], result: Positions, product: Callable[..., np.ndarray]
) -> list[Register]:
    """`product` takes the registers of A and of B, indexed [thread, register], and then the operands after C."""
    note, dtype, first, end = call.code.note, call.results[0], sum(counts), sum(counts) + len(call.results)

    def effect(threads: Threads, *values: Numbers) -> np.ndarray:
        threads.require_whole_warps("v_mfma")
        counters.count(note, "mmas", len(threads.warps))
        a, b = threads.stack(values[: counts[0]]), threads.stack(values[counts[0] : first])
        added = product(a, b, threads, *values[end:])[:, *result].reshape(threads.count, -1).T
        return threads.rows_of(values[first:end]) + (
            added.astype(S32).view(U32) if dtype == U32 else added.astype(dtype)
        )

    return call.effect(effect, call.operands, role=Role.CROSSES_LANES)


@model(r"mfma\.[fi]\d+\.(\d+)x\d+x(\d+)\.?(\w+?)(?:\.1k|\.([bf][fp]8))?")
def _dense(call: Call, rows: str, depth: str, a_kind: str, b_kind: str | None) -> list[Register]:
    size, count = int(rows), (len(call.operands) - 3 - len(call.results)) // 2
    blocks, (broadcast, source, permutation) = 16 if size == 4 else 1, map(call.immediate, (-3, -2, -1))
    if permutation or 1 << broadcast > blocks:
        raise call.code.unsupported(f"`{call.name}` with these modifiers")
    positions, decoders = (
        operand_positions(size, int(depth), blocks),
        [_decoder(call, x) for x in (a_kind, b_kind or a_kind)],
    )
    sources = np.arange(blocks) >> broadcast << broadcast | source

    def product(a: np.ndarray, b: np.ndarray, *_: Numbers) -> np.ndarray:
        left, right = (_matrices(decode(x), positions) for decode, x in zip(decoders, (a, b)))
        return matrix_product(left[:, sources], right.swapaxes(2, 3))

    return _multiply(call, (count, count), result_positions(size, blocks, a_kind == "f64"), product)


@model(r"mfma\.scale\.f32\.(\d+)x\d+x(\d+)\.f8f6f4\.v(\d)i32\.v(\d)i32")
def _scaled(call: Call, *numbers: str) -> list[Register]:
    size, depth, a_count, b_count = map(int, numbers)
    kinds = [{0: "fp8", 1: "bf8", 4: "fp4"}.get(call.immediate(index)) for index in (-6, -5)]
    if None in kinds:
        raise call.code.unsupported("an MFMA on 6-bit floats")
    # Constant zeros for both scales are how LLVM spells the instruction without them.
    has_scales = any(call.code.value_of(register) != 0 for register in call.operands[-4:])
    decoders = [_decoder(call, str(kind)) for kind in kinds]
    positions = [operand_positions(size, depth, 1, 32 if kind == "fp4" else 16) for kind in kinds]

    def operand(side: int, packed: np.ndarray, byte: Numbers, word: np.ndarray) -> np.ndarray:
        matrix = _matrices(decoders[side](packed), positions[side])
        if not has_scales:
            return matrix
        exponents = _matrices(word >> 8 * byte & 255, operand_positions(size, depth // _SCALE_GROUP))
        return matrix * np.where(exponents == 255, np.nan, 2.0 ** (exponents - 127.0)).repeat(_SCALE_GROUP, axis=3)

    def product(a: np.ndarray, b: np.ndarray, threads: Threads, *rest: Numbers) -> np.ndarray:
        _, _, a_byte, a_word, b_byte, b_word = rest
        left, right = operand(0, a, a_byte, threads.take(a_word)), operand(1, b, b_byte, threads.take(b_word))
        return matrix_product(left, right.swapaxes(2, 3))

    return _multiply(call, (a_count, b_count), result_positions(size), product)
