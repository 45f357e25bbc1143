"""Reductions: within each thread, then across lanes by shuffles, then across warps through shared memory.

The elements to combine are those whose numbers differ by a vector along the axis. Those vectors get a basis that
registers span as far as they can, then lanes, then warps. A basis vector that needs several lane bits, or lanes and
registers together, is still one shuffle, so interleaved and XOR-mixed layouts need no special case.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import ir

from gluonlite.core.errors import UnsupportedError
from gluonlite.ir import Block, Op, TensorType, ops
from gluonlite.layouts import LinearLayout, gf2
from gluonlite.lowering.emitter import Emitter, Registers, axis_units, linear_of
from gluonlite.lowering.hardware import Hardware
from gluonlite.lowering.passes.allocation import Scratch
from gluonlite.lowering.registry import lowers
from gluonlite.lowering.shared_tile import SharedTile

Partial = Sequence[ir.Value]
"""One value for each input of the reduction."""

_EXTREMA = {ops.minnumf, ops.maxnumf, ops.minimumf, ops.maximumf}
_COMMUTATIVE = {
    *(ops.addi, ops.muli, ops.andi, ops.ori, ops.xori, ops.minsi, ops.minui, ops.maxsi, ops.maxui),
    *(ops.addf, ops.mulf, *_EXTREMA),
}


class _Exchange(NamedTuple):
    lanes: int
    """The partner's lane differs by this..."""
    key: int
    """...and it holds the same result under a key that differs by this."""
    second: tuple[int, ...]
    """By thread bit: whether this thread has the second of the two halves."""


class _Plan(NamedTuple):
    projection: tuple[int, ...]
    """From an element's number to its result's."""
    exchanges: tuple[_Exchange, ...]
    parts: int
    """How many partial results the warps are left with."""
    slots: tuple[int, ...]
    """A basis of the results in this block. Scratch has `parts` elements for each result."""
    part: tuple[int, ...]
    """By thread bit: which of them a thread has."""

    def slot(self, number: int) -> int:
        return gf2.preimages(self.slots, [number])[0] * self.parts


def check_within_block(what: str, linear: LinearLayout, axis: int) -> None:
    if not gf2.contains(linear.columns("register", "lane", "warp"), *axis_units(linear, axis)):
        raise UnsupportedError(
            f"cannot {what} across the blocks of a cluster",
            cause=f"the cga_layout splits axis {axis}",
            fix="split another dimension over the blocks, or combine their results through global memory",
        )


@functools.lru_cache(maxsize=1024)
def _plan(type: TensorType, axis: int) -> _Plan:
    linear = linear_of(type)
    along, units = axis_units(linear, axis), iter(gf2.units(linear.bits))
    projection = tuple(0 if unit in along else next(units) for unit in gf2.units(linear.bits))
    registers, lanes, warps = (linear.columns(name) for name in ("register", "lane", "warp"))
    check_within_block("reduce", linear, axis)
    basis, found = list(gf2.basis(registers)), []
    for columns in (lanes, warps):
        new = gf2.extension(basis, gf2.intersection(along, [*basis, *columns]))
        found.append((len(basis), new))
        basis += new
        basis += gf2.extension(basis, columns)
    coordinates = gf2.preimages(basis, [*lanes, *warps])
    (first_lane, across_lanes), (first_warp, across_warps) = found
    exchanges = []
    for index, vector in enumerate(across_lanes, first_lane):
        mask = gf2.preimages([*registers, *lanes], [vector])[0] >> len(registers)
        key = gf2.apply(projection, gf2.apply(lanes, mask))
        exchanges.append(_Exchange(mask, key, tuple(bits >> index & 1 for bits in coordinates)))
    parts = 1 << len(across_warps)
    slots = gf2.basis(gf2.apply(projection, column) for column in basis)
    return _Plan(
        projection, tuple(exchanges), parts, slots, tuple((bits >> first_warp) % parts for bits in coordinates)
    )


def _sizes(op: Op) -> list[int]:
    """The scratch bytes for each input, which keep the next one aligned."""
    plan = _plan(op.operands[0].type, op["axis"])
    return [max((plan.parts << len(plan.slots)) * value.type.element.itemsize, 16) for value in op.operands]


def _scratch(hardware: Hardware, op: Op) -> Scratch | None:
    return Scratch(sum(_sizes(op))) if _plan(op.operands[0].type, op["axis"]).parts > 1 else None


def _tree(cx: Emitter, combiner: Block, partials: Sequence[Partial]) -> Partial:
    if len(partials) == 1:
        return partials[0]
    if cx.hardware.chains_extrema and commutes(combiner) and combiner.ops[0].declaration in _EXTREMA:
        return functools.reduce(lambda x, y: cx.call(combiner, *x, *y), partials)
    half = len(partials) // 2
    return cx.call(combiner, *_tree(cx, combiner, partials[:half]), *_tree(cx, combiner, partials[half:]))


def commutes(combiner: Block) -> bool:
    first, *rest = combiner.ops
    return len(rest) == 1 and first.declaration in _COMMUTATIVE and set(first.operands) == set(combiner.arguments)


def from_partner(cx: Emitter, partial: Partial, lanes: int) -> Partial:
    """What the lane that differs by `lanes` has."""
    return [cx.code.exchange([value], cx.hardware.shuffle_xor, lanes)[0] for value in partial] if lanes else partial


def _exchange(cx: Emitter, combiner: Block, exchange: _Exchange, partials: dict[int, Partial]) -> dict[int, Partial]:
    code, result = cx.code, dict[int, Partial]()
    # Partners put the halves in the same order, so that every copy of a result has the same bits.
    in_order = None if commutes(combiner) else code.equal(cx.by_thread(exchange.second), 0)
    for key, own in partials.items():
        other = from_partner(cx, partials[key ^ exchange.key], exchange.lanes)
        arguments = [code.either(in_order, x, y) for x, y in zip([*own, *other], [*other, *own])]
        result[key] = cx.call(combiner, *arguments)
    return result


def _across_warps(cx: Emitter, op: Op, plan: _Plan, partials: dict[int, Partial]) -> dict[int, Partial]:
    linear = linear_of(op.operands[0].type)
    registers, threads = (
        [plan.slot(gf2.apply(plan.projection, column)) for column in linear.columns(*names)]
        for names in (["register"], ["lane", "warp"])
    )

    def layout(registers: Sequence[int], threads: Sequence[int]) -> LinearLayout:
        lanes, shape = len(linear.columns("lane")), [plan.parts << len(plan.slots)]
        return LinearLayout.from_columns(
            shape, register=registers, lane=threads[:lanes], warp=threads[lanes:], block=()
        )

    slots = {key: plan.slot(key) for key in partials}
    tiles, address = [], cx.address_of(op)
    for index, (value, size) in enumerate(zip(op.operands, _sizes(op))):
        tiles.append(SharedTile.dense(cx, address, value.type.element.itemsize, size))
        own = {slots[key]: partial[index] for key, partial in partials.items()}
        tiles[-1].store(layout(registers, [slot | part for slot, part in zip(threads, plan.part)]), own)
        address = cx.code.plus(address, size)
    cx.barrier()
    everything = layout([*gf2.units(plan.parts.bit_length() - 1), *registers], threads)
    keys = sorted(slot | part for slot in slots.values() for part in range(plan.parts))
    loaded = [tile.load(everything, keys, value.type) for tile, value in zip(tiles, partials[0])]
    return {
        key: _tree(cx, op.regions[0], [[own[slot | part] for own in loaded] for part in range(plan.parts)])
        for key, slot in slots.items()
    }


@lowers(ops.reduce, scratch=_scratch)
def _reduce(cx: Emitter, op: Op) -> list[Registers]:
    plan, (combiner,) = _plan(op.operands[0].type, op["axis"]), op.regions
    groups: dict[int, list[Partial]] = defaultdict(list)
    for key in sorted(cx[op.operands[0]]):
        groups[gf2.apply(plan.projection, key)].append([cx[value][key] for value in op.operands])
    partials = {key: _tree(cx, combiner, group) for key, group in groups.items()}
    for exchange in plan.exchanges:
        partials = _exchange(cx, combiner, exchange, partials)
    if plan.parts > 1:
        partials = _across_warps(cx, op, plan, partials)
    return [{key: partial[index] for key, partial in partials.items()} for index in range(len(op.results))]
