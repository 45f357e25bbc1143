"""Scans, as a binary tree over the index along the axis.

Level `n` has a total for each aligned run of `2**n` elements. A run's *sibling* differs from it in index bit `n`, and
is in another register, another lane, or both. What comes before a run is what comes before its parent, and then its
sibling, if that is the earlier of the two. The tree follows the indices alone, so every layout gives the same bits.

The first level whose sibling is in another warp goes through scratch, once: each thread reads back enough totals to
have every further sibling within its warp.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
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
    """Runs are named by level and key. A total is worked out when it is first needed, so that few are live at once."""

    def __init__(self, cx: Emitter, op: Op) -> None:
        self.cx, self.op, self.type = cx, op, op.operands[0].type
        self.levels, crossing = _plan(self.type, op["axis"])
        self.total, self.sibling = functools.cache(self._total), functools.cache(self._sibling)
        self.before = functools.cache(self._before)
        self.keys = [set(keys_of(self.type))]
        self.sources: dict[int, Callable[[int], Partial]] = {0: lambda key: [cx[value][key] for value in op.operands]}
        """For the levels whose totals are not made from those below."""
        for level, (bit, _, _) in enumerate(self.levels):
            if crossing and crossing.level == level:
                self._share(crossing)
            self.keys.append({key & ~bit for key in self.keys[-1]})

    def _share(self, crossing: _Crossing) -> None:
        totals = {key: self.total(crossing.level, key) for key in sorted(self.keys[-1])}
        tensors = [{key: total[index] for key, total in totals.items()} for index in range(len(self.op.operands))]
        more = gf2.combinations(crossing.read.columns("register")[len(crossing.written.columns("register")) :])
        self.keys[-1] = {key ^ step for key in totals for step in more}
        tiles, keys = stage(self.cx, self.op, crossing.written, tensors), sorted(self.keys[-1])
        readers = [tile.reader(crossing.read, keys, tensor[0].type) for tile, tensor in zip(tiles, tensors)]
        self.sources[crossing.level] = lambda key: [read(key) for read in readers]

    def combine(self, first: Partial, second: Partial) -> Partial:
        return self.cx.call(self.op.regions[0], *first, *second)

    def either(self, condition: Predicate, x: Partial, y: Partial) -> Partial:
        return [self.cx.code.either(condition, *pair) for pair in zip(x, y)]

    def is_later(self, key: int, bit: int) -> bool | Predicate:
        """Whether the run under `key` is the later of two siblings. A bool, if that is so in all threads or none."""
        flipped = self.cx.by_thread([int(column & bit > 0) for column in self.cx.thread_columns(self.type)])
        later = bool(key & bit) != self.op["reverse"]
        return later if isinstance(flipped, int) else self.cx.code.equal(flipped, int(not later))

    def _total(self, level: int, key: int) -> Partial:
        if level in self.sources:
            return self.sources[level](key)
        bit = self.levels[level - 1].bit
        key = key if key in self.keys[level - 1] else key | bit
        own, sibling, later = self.total(level - 1, key), self.sibling(level - 1, key), self.is_later(key, bit)
        if sibling is None:
            return own
        if later is True:
            return self.combine(sibling, own)
        if later is False or commutes(self.op.regions[0]):
            return self.combine(own, sibling)
        return self.combine(self.either(later, sibling, own), self.either(later, own, sibling))

    def _sibling(self, level: int, key: int) -> Partial | None:
        """The total of a run's sibling, unless that lies beyond the tensor's extent."""
        _, step, lanes = self.levels[level]
        return from_partner(self.cx, self.total(level, key ^ step), lanes) if key ^ step in self.keys[level] else None

    def _before(self, level: int, key: int) -> _Before | None:
        if level == len(self.levels):
            return None
        bit = self.levels[level].bit
        outer, later = self.before(level + 1, key & ~bit), self.is_later(key, bit)
        if later is False or (sibling := self.sibling(level, key)) is None:
            return outer
        if later is True or outer is None:
            return _Before(self.after(outer, sibling), None if later is True else later)
        value = self.either(later, self.after(outer, sibling), outer.value)
        return _Before(value, outer.exists and self.cx.code.op("or_", outer.exists, later))

    def after(self, before: _Before | None, value: Partial) -> Partial:
        return value if before is None else self.either(before.exists, self.combine(before.value, value), value)


@lowers(ops.scan, scratch=_scratch)
def _scan(cx: Emitter, op: Op) -> list[Registers]:
    tree, keys = _Tree(cx, op), sorted(keys_of(op.operands[0].type), reverse=op["reverse"])
    scanned = {key: tree.after(tree.before(0, key), [cx[value][key] for value in op.operands]) for key in keys}
    return [{key: scanned[key][index] for key in sorted(keys)} for index in range(len(op.results))]
