"""Models `tcgen05.ld` and `tcgen05.st`, by which a warp moves its quarter of the lanes to and from its registers."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache, reduce
from typing import Any

import numpy as np

from gluonlite.core.errors import KernelFault
from gluonlite.nvidia.model.assembly import Instruction, model
from gluonlite.nvidia.model.tcgen05 import ordering
from gluonlite.nvidia.model.tcgen05.memory import BAND, COLUMNS, QUARTER, TensorMemory, lane_and_column
from gluonlite.nvidia.model.tcgen05.ordering import Unit
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.memory.access import AccessKind
from gluonlite.simulator.report import counters
from gluonlite.simulator.translate import arithmetic
from gluonlite.simulator.values import U32, Numbers

_LOAD, _STORE = AccessKind("tensor-memory load", writes=False), AccessKind("tensor-memory store", writes=True)

# shape: the registers of one repeat, and the lane and column of register `r` of thread `t`
_SHAPES: dict[str, tuple[int, Callable[..., Any]]] = {
    "32x32b": (1, lambda t, r: (t, r)),
    "16x32bx2": (1, lambda t, r: (t % 16, r)),
    "16x64b": (1, lambda t, r: (t // 4 + t % 2 * 8, t // 2 % 2 + 2 * r)),
    "16x128b": (2, lambda t, r: (t // 4 + r % 2 * 8, t % 4 + r // 2 * 4)),
    "16x256b": (4, lambda t, r: (t // 4 + r // 2 % 2 * 8, t % 4 * 2 + r % 2 + r // 4 * 8)),
}
_MOST_REGISTERS = 128
_FORM = f"sync aligned {' '.join(_SHAPES)} x(1|2|4|8|16|32|64|128)"


@cache
def _places(shape: str, registers: int, packs: bool, split: int) -> tuple[np.ndarray, int]:
    """Returns the word of each [register, thread], counted row by row from the address, and the width of one run.

    If the instruction `packs`, that is the word of a register's low half, and the next word has the high half. The
    upper 16 threads of `16x32bx2` have a run of their own, `split` columns further on:

    >>> words, width = _places("16x32bx2", 2, packs=True, split=40)
    >>> [divmod(int(word), COLUMNS) for word in words[:, 17]], width
    ([(1, 40), (1, 42)], 4)
    """
    r, t = np.mgrid[:registers, :32]
    lanes, columns = _SHAPES[shape][1](t, r)
    return lanes * COLUMNS + (columns << packs) + t // 16 * split, int(columns.max()) + 1 << packs


class _Fragment:
    """This is the shape of one load or store."""

    def __init__(self, op: Instruction, kind: AccessKind, registers: int, split_index: int) -> None:
        shape = op.one_of(_SHAPES)
        (repeats,) = (int(part[1:]) for part in op.parts if re.fullmatch(r"x\d+", part))
        if not shape or registers != repeats * _SHAPES[shape][0] or registers > _MOST_REGISTERS:
            raise op.unsupported(" with these operands")
        split = op.immediate(split_index) if shape == "16x32bx2" else 0
        self.packs = "pack::16b" in op or "unpack::16b" in op
        self._words, self._width = _places(shape, registers, self.packs, split)
        self._runs, self._lanes = sorted({0, split}), int(shape[:2])
        self._site, self._name = op.code.site(kind), ".".join(op.parts[:2])
        op.code.add_queues(ordering.QUEUES)

    def each_warp(self, threads: Threads, address: Numbers) -> Iterator[tuple[int, int, np.ndarray]]:
        """Yields each warp, its address, and the number in tensor memory of each [register, thread]'s word."""
        threads.require_whole_warps(self._name)
        addresses = threads.take(address).reshape(-1, 32)
        if (addresses != addresses[:, :1]).any():
            summary = f"the lanes of a warp give `{self._name}` different addresses"
            raise KernelFault("invalid-instruction", summary, fix="give them all the address of the whole fragment")
        counters.count(self._site.note, "tensor_memory_bytes", 4 * self._words.size * len(addresses))
        threads.ordering.work[threads.rows] += len(self._words)
        for warp, own in zip(threads.warps, addresses[:, 0].tolist(), strict=True):
            lane, column = lane_and_column(own)
            self._check_lanes(threads, warp - threads.cta.first_warp, lane)
            yield warp, own, self._words + (lane * COLUMNS + column)

    def _check_lanes(self, threads: Threads, warp: int, lane: int) -> None:
        first, noun = warp % 4 * QUARTER, self._site.kind.noun
        if not first <= lane <= first + QUARTER - self._lanes:
            raise KernelFault(
                "out-of-bounds",
                f"this {noun} leaves the lanes that its warp can reach",
                cause=f"{threads.cta.describe(range(warp, warp + 1), self._site.note)} touches lanes {lane} to "
                f"{lane + self._lanes - 1}, and it has lanes {first} to {first + QUARTER - 1}",
                fix="give warp `w` of a block only the 32 lanes from `32 * (w % 4)`, as `get_reg_layout` does",
            )
        if lane % BAND:
            summary = f"this {noun} starts at lane {lane}"
            raise KernelFault("misaligned", summary, fix=f"start it at a multiple of {BAND} lanes")

    def touch(self, threads: Threads, warp: int, address: int, unchanged: bool = False) -> None:
        (lane, column), site = lane_and_column(address), self._site
        access = ordering.start(threads.cta, site, Unit.STORES if site.kind.writes else Unit.LOADS, warp)
        bands = slice(lane // BAND, (lane + self._lanes) // BAND)
        # Runs that meet are one access, since an instruction does not race with itself.
        joined = self._runs[-1] <= self._width
        for start, count in [(0, self._runs[-1] + self._width)] if joined else [(at, self._width) for at in self._runs]:
            threads.cta.state(TensorMemory).touch(access, bands, column + start, count, unchanged)


@model("tcgen05.ld", modifiers=f"{_FORM} pack::16b red min max abs NaN")
def _load(op: Instruction) -> None:
    names, reduces = op.names(0), "red" in op
    fragment = _Fragment(op, _LOAD, len(names), 2 + reduces)

    def effect(threads: Threads, address: Numbers) -> np.ndarray:
        words, parts = threads.cta.state(TensorMemory).words, []
        for warp, own, places in fragment.each_warp(threads, address):
            fragment.touch(threads, warp, own)
            low = words.take(places)
            parts.append(low & 0xFFFF | words.take(places + 1) << 16 if fragment.packs else low)
        return np.hstack(parts)

    loaded = op.effect(effect, op.address(1 + reduces), outputs=names)
    if reduces:
        dtype = op.types[0].item
        values = [op.code.reinterpret(register, dtype) for register in loaded]
        op.write(op.names(1)[0], op.code.apply(_reduction(op), dtype, *values))


def _reduction(op: Instruction) -> Callable[..., Numbers]:
    """Returns the function that gives the least or the greatest of what a thread has loaded."""
    if not op.one_of(("min", "max")) or not op.one_of(("32x32b", "16x32bx2")) or "x1" in op or "pack::16b" in op:
        raise op.unsupported()
    skips_nan = op.types[0].is_float and "NaN" not in op
    least, greatest = (arithmetic.minnum, arithmetic.maxnum) if skips_nan else (np.minimum, np.maximum)
    combine, magnitudes = least if "min" in op else greatest, "abs" in op
    return lambda *values: reduce(combine, map(np.abs, values) if magnitudes else values)


@model("tcgen05.st", modifiers=f"{_FORM} unpack::16b")
def _store(op: Instruction) -> None:
    registers = op.read_all(len(op.operands) - 1, U32)
    fragment = _Fragment(op, _STORE, len(registers), 1)

    def effect(threads: Threads, address: Numbers, *values: Numbers) -> None:
        words, rows = threads.cta.state(TensorMemory).words, threads.rows_of(values)
        for index, (warp, own, places) in enumerate(fragment.each_warp(threads, address)):
            new = rows[:, 32 * index : 32 * index + 32]
            if fragment.packs:
                places, new = np.array([places, places + 1]), np.array([new & 0xFFFF, new >> 16])
            fragment.touch(threads, warp, own, unchanged=np.array_equal(words.take(places, mode="clip"), new))
            words.reshape(-1)[places] = new

    op.effect(effect, op.address(0), *registers)
