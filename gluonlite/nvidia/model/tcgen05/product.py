"""Models `tcgen05.mma`. The product is made at once, and is in flight until the arrival of a later commit.

Each lane of tensor memory computes one row of D from one row of A. In a pair, each CTA has half the rows of A and D
and half the columns of B, and reads the other half of B from its peer.

| Rows in each CTA | Where row `m` is |
|---|---|
| 128 | Lane `m` |
| 64, in one CTA | Lane `32 * (m // 16) + m % 16`, plus the address's lane, which is 0 or 16 |
| 64, in a pair | Lane `m` has the left half of its columns, and lane `64 + m` the right half |

As for wgmma, an instruction's products are summed in float64 and rounded once. Scales are applied in float64 too, since
one alone may be too large for float32.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from gluonlite.core.errors import KernelFault
from gluonlite.nvidia.model import bulk, mma
from gluonlite.nvidia.model.assembly import Instruction, model, ptx_type
from gluonlite.nvidia.model.ptx import Address
from gluonlite.nvidia.model.tcgen05 import commit, groups, instruction_descriptor, ordering, shared_operands
from gluonlite.nvidia.model.tcgen05.instruction_descriptor import Factor, MMAForm
from gluonlite.nvidia.model.tcgen05.memory import ALL_BANDS, BAND, LANES, QUARTER, TensorMemory, lane_and_column
from gluonlite.simulator.execute.machine import CTA
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.memory.access import AccessKind, MemoryAccess, Site
from gluonlite.simulator.report import counters
from gluonlite.simulator.values import (
    BOOL,
    F16,
    F32,
    F64,
    S32,
    S64,
    U8,
    U16,
    U32,
    U64,
    Numbers,
    matrix_product,
    named_dtype,
)

_READ = AccessKind("tcgen05 MMA", writes=False, remedy=commit.REMEDY, fence=bulk.FENCE)
_SUB_BYTE = {"e2m1": ("float4_e2m1fn", 4), "e2m3": ("float6_e2m3fn", 6), "e3m2": ("float6_e3m2fn", 6)}
_SCALE_TYPES = {"ue8m0": ("float8_e8m0fnu", 0xFF), "ue4m3": ("float8_e4m3fn", 0x7F)}

# kind: the scales in a row of one MMA, by the modifier that asks for so many
_SCALES = {
    "mxf8f6f4": {"": 1, "scale_vec::1X": 1, "block32": 1},
    "mxf4": {"": 2, "scale_vec::2X": 2, "block32": 2},
    "mxf4nvf4": {"scale_vec::2X": 2, "block32": 2, "scale_vec::4X": 4, "block16": 4},
}
_SCALE_SIZES = {size for sizes in _SCALES.values() for size in sizes} - {""}


@cache
def _values_by_byte(name: str) -> np.ndarray:
    """Returns what each byte means as a scale, or as an element of 4 or 6 bits whose sign is bit 5."""
    codes = np.arange(256, dtype=U8)
    if name in _SCALE_TYPES:
        return (codes & _SCALE_TYPES[name][1]).view(named_dtype(_SCALE_TYPES[name][0])).astype(F64)
    return ((codes & 63) >> 6 - _SUB_BYTE[name][1]).view(named_dtype(_SUB_BYTE[name][0])).astype(F32)


def _by_bands(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Returns `a @ b.T`, in pieces too small for BLAS to start threads, which cost far more than they save here."""
    return matrix_product(a.reshape(-1, BAND, a.shape[1]), np.ascontiguousarray(b.T)).reshape(len(a), -1)


def _accumulated(form: MMAForm, product: np.ndarray, previous: np.ndarray | None, shift: int) -> np.ndarray:
    """Returns the words of D, given those that it had. A 16-bit D has one element in the low half of each word."""
    if form.result == "s32":
        total = product.astype(S64) + (0 if previous is None else previous.view(S32))
        return (np.clip(total, -(2**31), 2**31 - 1) if form.saturates else total).astype(S32).view(U32)
    if previous is not None:
        addend = previous.view(F32) if form.result == "f32" else previous.astype(U16).view(F16).astype(F32)
        product = product + (addend / (1 << shift) if shift else addend)
    return product.astype(F32, copy=False).view(U32) if form.result == "f32" else product.astype(F16).view(U16)


@dataclass
class _RunningMMA:
    """This is one MMA as it runs."""

    form: MMAForm
    access: MemoryAccess
    group: list[CTA]
    first_lane: int
    first_column: int
    """These say where D starts."""

    def __post_init__(self) -> None:
        halves = self.form.rows == 64
        self.is_folded = len(self.group) == 2 and self.form.rows == 128
        self.width = self.form.columns >> self.is_folded
        if self.first_lane not in ((0, BAND) if halves else (0,)):
            summary = f"an accumulator of {self.form.rows} rows cannot start at lane {self.first_lane} of tensor memory"
            raise KernelFault("misaligned", summary, fix="start it at lane 0" + f" or {BAND}" * halves)
        self.bands = slice(self.first_lane // BAND, None, 2) if halves else ALL_BANDS

    def cells(self, cta: CTA, column: int, count: int) -> np.ndarray:
        """Returns a view of some columns of the lanes that compute, indexed [band, lane, column]."""
        return cta.state(TensorMemory).words.reshape(LANES // BAND, BAND, -1)[self.bands, :, column : column + count]

    def read(self, cta: CTA, column: int, count: int) -> np.ndarray:
        """Returns a copy of those words, indexed [lane, column]."""
        cta.state(TensorMemory).touch(self.access, self.bands, column, count)
        return self.cells(cta, column, count).copy().reshape(-1, count)

    def _check_apart(self, what: str, column: int, count: int) -> None:
        if column < self.first_column + self.width and self.first_column < column + count:
            raise KernelFault(
                "race",
                f"this MMA overwrites its own {what}",
                cause=f"the accumulator has columns {self.first_column} to {self.first_column + self.width - 1} of "
                f"tensor memory, and the {what} has {column} to {column + count - 1}",
                fix="give them different columns, and check the index or slice of each",
            )

    def _decode(self, lines: np.ndarray, factor: Factor) -> np.ndarray:
        if self.form.depth == 64:
            lines = shared_operands.spread(lines, 4).reshape(len(lines), -1)
        if factor.type in _SUB_BYTE:
            return _values_by_byte(factor.type).take(lines)
        return mma.decode(lines, ptx_type(factor.type))

    def from_shared(self, cta: CTA, descriptor: int, factor: Factor, extent: int) -> np.ndarray:
        """Returns this CTA's `extent` rows of A or columns of B, each with its elements along K."""
        depth = min(self.form.depth, 32)  # A deeper MMA has two elements in each of its 32 bytes.
        bits = _SUB_BYTE[factor.type][1] if factor.type in _SUB_BYTE and self.form.depth == 32 else 256 // depth
        lines = shared_operands.read_lines(self.access, cta, descriptor, extent, depth, bits, factor.transposed)
        matrix = self._decode(lines, factor)
        return matrix.T if factor.transposed else matrix

    def held_rows(self, cta: CTA, address: int) -> np.ndarray:
        """Returns the row of A that each lane holds."""
        lane, column = lane_and_column(address)
        if lane != self.first_lane:
            summary = f"A starts at lane {lane} of tensor memory, and the accumulator at lane {self.first_lane}"
            raise KernelFault("misaligned", summary, fix="start both at the same lane")
        self._check_apart("A operand", column, 8)
        return self._decode(self.read(cta, column, 8).view(U8), self.form.a)

    def scaled(self, cta: CTA, matrix: np.ndarray, address: int, factor: Factor, count: int) -> np.ndarray:
        """Returns `matrix` times its scales. Row `m` has `count`, in column `m // 32` of lane `m % 32`."""
        (lane, column), memory, rows = lane_and_column(address), cta.state(TensorMemory), len(matrix)
        if lane:
            raise KernelFault("misaligned", f"these scales start at lane {lane}", fix="start them at lane 0")
        columns = -(-rows // QUARTER)
        self._check_apart("scale", column, columns)
        whole = columns - (0 < rows % QUARTER <= BAND)
        for bands, start, stop in ((ALL_BANDS, 0, whole), (slice(0, None, 2), whole, columns)):
            if start < stop:
                memory.touch(self.access, bands, column + start, stop - start)
        words = memory.words[:, column : column + columns].reshape(4, QUARTER, columns).transpose(0, 2, 1)
        copies = np.ascontiguousarray(words).view(U8).reshape(4, -1, 4)[:, :rows, factor.scale_byte :][..., :count]
        if (differs := (copies != copies[0]).any(axis=(0, 2))).any():
            raise KernelFault(
                "invalid-instruction",
                "the four copies of this MMA's scales differ",
                cause=f"each quarter of the lanes must hold them all, and they disagree on row {differs.argmax()}",
                fix="write the scales to every group of 32 lanes, as a buffer with `TensorMemoryScalesLayout` does",
            )
        scales = _values_by_byte(self.form.scale_type).take(copies[0])
        return (matrix.reshape(rows, count, -1) * scales[..., None]).reshape(rows, -1)

    def multiply(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Returns the product, indexed [lane, column]. `a` has a row for each lane, or one for each row of D."""
        if self.is_folded:
            product = np.vstack([_by_bands(a[:64], b[: self.width]), _by_bands(a[-64:], b[self.width :])])
        else:
            product = _by_bands(a, b)
        return product if self.form.a.negated == self.form.b.negated else -product

    def finish(self, cta: CTA, site: Site, product: np.ndarray, adds: int, shift: int, disabled: list[int]) -> None:
        """Puts `product` in D, or `adds` it to D shifted right. Lanes whose bits are set in `disabled` keep theirs."""
        column, count = self.first_column, self.width
        words = _accumulated(self.form, product, self.read(cta, column, count) if adds else None, shift)
        cta.state(TensorMemory).touch(replace(self.access, site=site), self.bands, column, count)
        cells = self.cells(cta, column, count)
        words = words.reshape(cells.shape)
        if any(disabled):
            bits = np.unpackbits(np.array(disabled, U32).view(U8), bitorder="little")
            words = np.where(bits.reshape(-1, BAND, 1)[self.bands], cells, words)
        cells[...] = words


_KINDS = [f"kind::{kind}" for kind in instruction_descriptor.KINDS]
_COLLECTOR = "collector::a::(fill|use|lastuse|discard)"


@model("tcgen05.mma", modifiers=" ".join([groups.GROUP, _COLLECTOR, "block_scale", *_KINDS, *_SCALE_SIZES]))
def _multiply(op: Instruction) -> None:
    kind, size = op.one_of(_KINDS).removeprefix("kind::"), groups.size_of(op)
    scales = _SCALES.get(kind, {"": 0}).get(op.one_of(_SCALE_SIZES))
    if not kind or scales is None or bool(scales) != ("block_scale" in op):
        raise op.unsupported()
    a_in_tensor_memory, has_mask = isinstance(op.operands[1], Address), isinstance(op.operands[4], tuple)
    extras = [op.address(4), op.address(5)] if scales else op.read_all(4, U32) if has_mask else []
    adds_index = 6 if scales else 4 + has_mask
    shift = op.immediate(adds_index + 1) if len(op.operands) > adds_index + 1 else 0
    if (has_mask and len(extras) != 4 * size) or shift not in range(16 if kind in ("f16", "tf32") else 1):
        raise op.unsupported(" with these operands")
    reading, writing = op.code.site(_READ), op.code.site(replace(_READ, writes=True))
    members = groups.group_of(op, "MMA")

    def effect(threads: Threads, *values: Numbers) -> None:
        for warp, d, a, b, descriptor, adds, *extra in threads.each(*values):
            form = instruction_descriptor.decode(descriptor, kind, size, scales, a_in_tensor_memory)
            access = ordering.start(threads.cta, reading, ordering.Unit.CORE, warp)
            run = _RunningMMA(form, access, members(threads.cta), *lane_and_column(d))
            counters.count(reading.note, "mmas", 1)
            ordering.units_of(threads.cta).occupy(warp, form.columns // 2)
            rows, columns = form.rows // size, form.columns // size
            whole_b = np.vstack([run.from_shared(cta, b, form.b, columns) for cta in run.group])
            for place, cta in enumerate(run.group):
                left = run.held_rows(cta, a) if a_in_tensor_memory else run.from_shared(cta, a, form.a, rows)
                right = whole_b
                if scales:
                    left = run.scaled(cta, left, extra[0], form.a, scales)
                    right = run.scaled(cta, right, extra[1], form.b, scales)
                disabled = extra[4 * place : 4 * place + 4] if has_mask else []
                run.finish(cta, writing, run.multiply(left, right), adds, shift, disabled)

    source = op.address(1) if a_in_tensor_memory else op.read(1, U64)
    op.effect(effect, op.address(0), source, op.read(2, U64), op.read(3, U32), op.read(adds_index, BOOL), *extras)
