"""Scans, as a binary tree over the index along the axis.

Level `n` has a total for each aligned run of `2**n` elements. A run's *sibling* differs from it in index bit `n`, and
is in another register, another lane, or both. What comes before a run is what comes before its parent, and then its
sibling, if that is the earlier of the two. The tree follows the indices alone, so every layout gives the same bits.

The first level whose sibling is in another warp goes through scratch, once: each thread reads back enough totals to
have every further sibling within its warp.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from gluonlite.ir import Op, TensorType, ops
from gluonlite.layouts import LinearLayout, gf2
from gluonlite.lowering.code import Predicate
from gluonlite.lowering.emitter import Emitter, Registers, axis_units, keys_of, linear_of
from gluonlite.lowering.hardware import Hardware
from gluonlite.lowering.passes.allocation import Scratch
from gluonlite.lowering.registry import lowers
from gluonlite.lowering.rules.reduce import Partial, check_within_block, commutes, from_partner
from gluonlite.lowering.staging import stage, staging_for


class _Level(NamedTuple):
    bit: int
    """Of an element's number: the one in which siblings differ."""
    key: int
    """The sibling's key differs by this..."""
    lanes: int
    """...and its lane by this."""


class _Crossing(NamedTuple):
    level: int
    written: LinearLayout
    read: LinearLayout
    """Has more registers than `written`, and the same threads."""


class _Before(NamedTuple):
    """The combination of everything before a run. It means nothing for the first run, where `exists` is false."""

    value: Partial
    exists: Predicate


@functools.lru_cache(maxsize=1024)
def _plan(type: TensorType, axis: int) -> tuple[list[_Level], _Crossing | None]:
    linear, levels, crossing = linear_of(type), list[_Level](), None
    along = axis_units(linear, axis)
    check_within_block("scan", linear, axis)
    columns = {name: linear.columns(name) for name in linear.inputs}
    for level, bit in enumerate(along):
        if not gf2.contains(columns["register"] + columns["lane"], bit):
            written = LinearLayout.from_columns(linear.shape, **columns)
            columns["register"] += gf2.extension(columns["register"] + columns["lane"], along[level:])
            crossing = _Crossing(level, written, LinearLayout.from_columns(linear.shape, **columns))
        (position,) = gf2.preimages(columns["register"] + columns["lane"], [bit])
        levels.append(_Level(bit, gf2.apply(columns["register"], position), position >> len(columns["register"])))
        columns = {name: tuple(column & ~bit for column in own) for name, own in columns.items()}
    return levels, crossing


def _scratch(hardware: Hardware, op: Op) -> Scratch | None:
    _, crossing = _plan(op.operands[0].type, op["axis"])
    return crossing and staging_for(crossing.written, *(value.type.element.itemsize for value in op.operands))


class _Tree:
    def __init__(self, cx: Emitter, op: Op) -> None:
        self.cx, self.op, self.type = cx, op, op.operands[0].type
        self.levels, self.crossing = _plan(self.type, op["axis"])
        self.siblings: list[dict[int, Partial]] = []

    def combine(self, first: Partial, second: Partial) -> Partial:
        return self.cx.call(self.op.regions[0], *first, *second)

    def either(self, condition: Predicate, x: Partial, y: Partial) -> Partial:
        return [self.cx.code.either(condition, *pair) for pair in zip(x, y)]

    def is_later(self, key: int, bit: int) -> bool | Predicate:
        """Whether the run under `key` is the later of two siblings. A bool, if that is so in all threads or none."""
        flipped = self.cx.by_thread([int(column & bit > 0) for column in self.cx.thread_columns(self.type)])
        later = bool(key & bit) != self.op["reverse"]
        return later if isinstance(flipped, int) else self.cx.code.equal(flipped, int(not later))

    def climb(self, totals: dict[int, Partial]) -> None:
        """Finds the total of each run's sibling. One that lies beyond the tensor's extent is left out."""
        for index, (bit, step, lanes) in enumerate(self.levels):
            if self.crossing and self.crossing.level == index:
                totals = self._from_all_warps(self.crossing, totals)
            found = {key: from_partner(self.cx, totals[key ^ step], lanes) for key in totals if key ^ step in totals}
            self.siblings.append(found)
            parents: dict[int, Partial] = {}
            for key, own in totals.items() if index + 1 < len(self.levels) else ():
                if key & ~bit not in parents:
                    parents[key & ~bit] = self._both(own, found[key], self.is_later(key, bit)) if key in found else own
            totals = parents

    def _both(self, own: Partial, sibling: Partial, later: bool | Predicate) -> Partial:
        if later is True:
            return self.combine(sibling, own)
        if later is False or commutes(self.op.regions[0]):
            return self.combine(own, sibling)
        return self.combine(self.either(later, sibling, own), self.either(later, own, sibling))

    def _from_all_warps(self, crossing: _Crossing, totals: dict[int, Partial]) -> dict[int, Partial]:
        tensors = [{key: total[index] for key, total in totals.items()} for index in range(len(self.op.operands))]
        more = gf2.combinations(crossing.read.columns("register")[len(crossing.written.columns("register")) :])
        keys = sorted(key ^ step for key in totals for step in more)
        tiles = stage(self.cx, self.op, crossing.written, tensors)
        loaded = [tile.load(crossing.read, keys, tensor[0].type) for tile, tensor in zip(tiles, tensors)]
        return {key: [own[key] for own in loaded] for key in keys}

    def after(self, before: _Before | None, value: Partial) -> Partial:
        return value if before is None else self.either(before.exists, self.combine(before.value, value), value)

    def descend(self, keys: Sequence[int], index: int = 0) -> dict[int, _Before | None]:
        """What comes before each of these runs of a level."""
        if index == len(self.levels):
            return dict.fromkeys(keys)
        code, bit, siblings = self.cx.code, self.levels[index].bit, self.siblings[index]
        parents, result = self.descend(sorted({key & ~bit for key in keys}), index + 1), {}
        for key in keys:
            outer, later = parents[key & ~bit], key in siblings and self.is_later(key, bit)
            if later is False:
                result[key] = outer
            elif later is True or outer is None:
                result[key] = _Before(self.after(outer, siblings[key]), None if later is True else later)
            else:
                value = self.either(later, self.after(outer, siblings[key]), outer.value)
                result[key] = _Before(value, outer.exists and code.op("or_", outer.exists, later))
        return result


@lowers(ops.scan, scratch=_scratch)
def _scan(cx: Emitter, op: Op) -> list[Registers]:
    tree, keys = _Tree(cx, op), keys_of(op.operands[0].type)
    elements: dict[int, Partial] = {key: [cx[value][key] for value in op.operands] for key in keys}
    tree.climb(elements)
    scanned = {key: tree.after(before, elements[key]) for key, before in tree.descend(keys).items()}
    return [{key: scanned[key][index] for key in keys} for index in range(len(op.results))]
