"""Reductions: within each thread, then across lanes by shuffles, then across warps through shared memory.

The elements to combine are those whose numbers differ by a vector along the axis. Those vectors get a basis that
registers span as far as they can, then lanes, then warps. A basis vector that needs several lane bits, or lanes and
registers together, is still one shuffle, so interleaved and XOR-mixed layouts need no special case.

Scratch takes one barrier, after which every warp combines all the warps' parts for itself. Where the axis spans the
CTAs of a cluster, their warps are just more warps.

Here a row of 64 lies in 2 registers, 8 lanes and 4 warps. So each thread adds its two elements, shuffles with the lanes
that differ by 1, 2 and 4, and leaves one of four parts in scratch.

>>> from gluonlite.core.dtypes import float32
>>> from gluonlite.layouts import BlockedLayout
>>> plan = _plan(TensorType(float32, (4, 64), BlockedLayout([1, 2], [4, 8], [1, 4], [1, 0])), axis=1)
>>> [exchange.lanes for exchange in plan.exchanges], plan.parts
([1, 2, 4], 4)
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import ir as llvm

from gluonlite.ir import Block, Op, TensorType, ops
from gluonlite.layouts import LinearLayout, gf2
from gluonlite.lowering.context import Context, Registers, axis_units, linear_of
from gluonlite.lowering.interface import Hardware
from gluonlite.lowering.passes.allocation import Scratch
from gluonlite.lowering.registry import lowers
from gluonlite.lowering.staging import stage, staging_for

Partial = Sequence[llvm.Value]
"""A partial result has one value for each input of the reduction."""

_PARTS_IN_A_THREAD = 8
"""A thread reads at most this many of the warps' partial results, since eight words take only two 16-byte loads.

If there are more, the lanes of a warp share them out, and combine theirs by shuffles.
"""
_FUSED_CHAIN = 16
"""At most this many products are summed one after another. All but the first are then fused with their additions."""
_EXTREMA = {ops.minnumf, ops.maxnumf, ops.minimumf, ops.maximumf}
_COMMUTATIVE = {
    *(ops.addi, ops.muli, ops.andi, ops.ori, ops.xori, ops.minsi, ops.minui, ops.maxsi, ops.maxui),
    *(ops.addf, ops.mulf, *_EXTREMA),
}


class _Pairing(NamedTuple):
    lanes: int
    """The partner's lane differs by this XOR."""
    key: int
    """The partner holds the same result under a key that differs by this XOR."""
    second: tuple[int, ...]
    """These columns, one for each bit of a thread's number, say whether it has the second of the two halves."""


class _Plan(NamedTuple):
    projection: tuple[int, ...]
    """These columns take an element's number to the number of its result."""
    exchanges: tuple[_Pairing, ...]
    parts: int
    """This says how many partial results the warps are left with."""
    slots: tuple[int, ...]
    """These are a basis of the results that scratch holds. It has `parts` elements for each result."""
    part: tuple[int, ...]
    """These columns, one for each bit of a thread's number, say which of the parts it has."""

    def slot(self, number: int) -> int:
        return gf2.preimages(self.slots, [number])[0] * self.parts


@functools.lru_cache(maxsize=1024)
def _plan(type: TensorType, axis: int) -> _Plan:
    linear = linear_of(type)
    along, units = axis_units(linear, axis), iter(gf2.units(linear.bits))
    projection = tuple(0 if unit in along else next(units) for unit in gf2.units(linear.bits))
    registers, lanes, warps = (linear.columns(name) for name in ("register", "lane", "warp"))
    if not gf2.contains([*registers, *lanes, *warps], *along):
        warps += linear.columns("block")  # the other CTAs' warps bring parts just as this one's do

    # The basis grows level by level. Each level brings first its vectors along the axis, and then its others.
    basis = list(gf2.basis(registers))
    first_lane, across_lanes = _extend(basis, lanes, along)
    first_warp, across_warps = _extend(basis, warps, along)
    coordinates = gf2.preimages(basis, [*lanes, *warps])

    exchanges = []
    for index, vector in enumerate(across_lanes, first_lane):
        (position,) = gf2.preimages([*registers, *lanes], [vector])
        partner = position >> len(registers)
        key = gf2.apply(projection, gf2.apply(lanes, partner))
        exchanges.append(_Pairing(partner, key, second=tuple(bits >> index & 1 for bits in coordinates)))
    parts = 1 << len(across_warps)
    slots = gf2.basis(gf2.apply(projection, column) for column in basis)
    part = tuple((bits >> first_warp) % parts for bits in coordinates)
    return _Plan(projection, tuple(exchanges), parts, slots, part)


def _extend(basis: list[int], columns: Sequence[int], along: Sequence[int]) -> tuple[int, Sequence[int]]:
    """Extends `basis` to span `columns`. Returns where its new vectors along the axis start, and those vectors."""
    first, new = len(basis), gf2.extension(basis, gf2.intersection(along, [*basis, *columns]))
    basis += new
    basis += gf2.extension(basis, columns)
    return first, new


def _in_scratch(plan: _Plan, linear: LinearLayout, own_parts: int, parts: Sequence[int]) -> LinearLayout:
    """Returns where threads find their results in scratch: each has `own_parts`, from the one that its bits choose."""

    def slot(column: int) -> int:
        return plan.slot(gf2.apply(plan.projection, column))

    # `parts` covers the bits of a CTA's rank only if the reduction crosses CTAs.
    registers = map(slot, linear.columns("register"))
    threads = [slot(column) | part for column, part in zip(linear.columns("lane", "warp", "block"), parts)]
    lanes, in_cta = len(linear.columns("lane")), len(linear.columns("lane", "warp"))
    return LinearLayout.from_columns(
        [plan.parts << len(plan.slots)],
        register=[*gf2.units(own_parts.bit_length() - 1), *registers],
        lane=threads[:lanes],
        warp=threads[lanes:in_cta],
        block=threads[in_cta:],
    )


def _reading(plan: _Plan, linear: LinearLayout) -> tuple[LinearLayout, int, Sequence[_Pairing]]:
    """Returns the layout in which threads read scratch, how many parts each reads, and the exchanges that follow.

    The lanes that shared out the elements of a result now share out its parts.
    """
    exchanges = plan.exchanges[: max(plan.parts // _PARTS_IN_A_THREAD, 1).bit_length() - 1]
    own_parts, firsts = plan.parts >> len(exchanges), [0] * len(plan.part)
    for bit, exchange in enumerate(exchanges):
        firsts = [first | second * own_parts << bit for first, second in zip(firsts, exchange.second)]
    return _in_scratch(plan, linear, own_parts, firsts), own_parts, exchanges


def _scratch(hardware: Hardware, op: Op) -> Scratch | None:
    type = op.operands[0].type
    plan, sizes = _plan(type, op["axis"]), (value.type.element.itemsize for value in op.operands)
    if plan.parts == 1:
        return None
    linear = linear_of(type)
    return staging_for(_in_scratch(plan, linear, 1, plan.part), *sizes, reader=_reading(plan, linear)[0])


def _longest_chain(cx: Context, op: Op) -> int:
    """Returns how many of a thread's elements to combine one after another. A tree has the shorter latency."""
    combiner, source = op.regions[0], op.operands[0].op
    kind = combiner.ops[0].declaration if commutes(combiner) else None
    if kind in _EXTREMA and cx.hardware.chains_extrema:
        return len(cx[op.operands[0]])
    sums_products = kind is ops.addf and source is not None and source.declaration is ops.mulf
    return _FUSED_CHAIN if sums_products and cx.kernel.options.enable_fp_fusion else 1


def _tree(cx: Context, combiner: Block, partials: Sequence[Partial], chain: int) -> Partial:
    if len(partials) <= chain:
        return functools.reduce(lambda x, y: cx.call(combiner, *x, *y), partials)
    halves = partials[: len(partials) // 2], partials[len(partials) // 2 :]
    return cx.call(combiner, *(value for half in halves for value in _tree(cx, combiner, half, chain)))


def commutes(combiner: Block) -> bool:
    first, *rest = combiner.ops
    return len(rest) == 1 and first.declaration in _COMMUTATIVE and set(first.operands) == set(combiner.arguments)


def from_partner(cx: Context, partial: Partial, lanes: int) -> Partial:
    """Returns what the lane that differs by `lanes` has."""
    return [cx.code.exchange([value], cx.hardware.shuffle_xor, lanes)[0] for value in partial] if lanes else partial


def _exchange(cx: Context, combiner: Block, exchange: _Pairing, partials: dict[int, Partial]) -> dict[int, Partial]:
    code, result = cx.code, dict[int, Partial]()
    # Partners put the halves in the same order, so that every copy of a result has the same bits.
    in_order = None if commutes(combiner) else code.equal(cx.by_thread(exchange.second), 0)
    for key, own in partials.items():
        other = from_partner(cx, partials[key ^ exchange.key], exchange.lanes)
        arguments = [code.either(in_order, x, y) for x, y in zip([*own, *other], [*other, *own])]
        result[key] = cx.call(combiner, *arguments)
    return result


def _across_warps(cx: Context, op: Op, plan: _Plan, partials: dict[int, Partial]) -> dict[int, Partial]:
    linear, (combiner,) = linear_of(op.operands[0].type), op.regions
    slots = {key: plan.slot(key) for key in partials}
    tensors = [dict(zip(slots.values(), values)) for values in zip(*partials.values())]
    reading, own_parts, exchanges = _reading(plan, linear)
    tiles = stage(cx, op, _in_scratch(plan, linear, 1, plan.part), tensors, reader=reading)
    keys = sorted(slot | part for slot in slots.values() for part in range(own_parts))
    loaded = [tile.load(reading, keys, tensor[0].type) for tile, tensor in zip(tiles, tensors)]
    partials = {
        key: _tree(cx, combiner, [[own[slot | part] for own in loaded] for part in range(own_parts)], 1)
        for key, slot in slots.items()
    }
    for exchange in exchanges:
        partials = _exchange(cx, combiner, exchange, partials)
    return partials


@lowers(ops.reduce, scratch=_scratch)
def _reduce(cx: Context, op: Op) -> list[Registers]:
    plan, (combiner,) = _plan(op.operands[0].type, op["axis"]), op.regions
    groups: dict[int, list[Partial]] = defaultdict(list)
    for key in sorted(cx[op.operands[0]]):
        groups[gf2.apply(plan.projection, key)].append([cx[value][key] for value in op.operands])
    chain = _longest_chain(cx, op)
    partials = {key: _tree(cx, combiner, group, chain) for key, group in groups.items()}
    for exchange in plan.exchanges:
        partials = _exchange(cx, combiner, exchange, partials)
    if plan.parts > 1:
        partials = _across_warps(cx, op, plan, partials)
    return [{key: partial[index] for key, partial in partials.items()} for index in range(len(op.results))]
