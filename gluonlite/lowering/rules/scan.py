"""Scans, as a binary tree over the index along the axis.

Level `n` has a total for each aligned run of `2**n` elements. A run's *sibling* differs from it in index bit `n`, and
is in another register, another lane, or both. What comes before a run is found from the bottom up, by putting each
earlier sibling in front, so that no sibling outlives its level. Each element does that for the first three levels, and
each run of eight for the rest. The tree follows the indices alone, so every layout gives the same bits.

The first level whose sibling is in another warp or CTA goes through scratch, once: each thread reads back enough
totals to have every further sibling within its warp.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from gluonlite.ir import Op, TensorType, ops
from gluonlite.layouts import LinearLayout, gf2
from gluonlite.lowering.context import Context, Registers, axis_units, keys_of, linear_of
from gluonlite.lowering.interface import Hardware
from gluonlite.lowering.llvm_builder import Predicate
from gluonlite.lowering.passes.allocation import Scratch
from gluonlite.lowering.registry import lowers
from gluonlite.lowering.rules.reduce import Partial, commutes, from_partner
from gluonlite.lowering.staging import stage, staging_for

_ELEMENT_LEVELS = 3


class _Level(NamedTuple):
    bit: int
    """The numbers of two siblings' elements differ in this bit."""
    key: int
    """The sibling's key differs by this XOR."""
    lanes: int
    """The sibling's lane differs by this XOR."""


class _Crossing(NamedTuple):
    level: int
    written: LinearLayout
    read: LinearLayout
    """Has more registers than `written`, and the same threads."""


class _Prefix(NamedTuple):
    """A prefix combines some consecutive elements.

    It means nothing where there are none, and then `exists` is false.
    """

    value: Partial
    exists: Predicate


@functools.lru_cache(maxsize=1024)
def _plan(type: TensorType, axis: int) -> tuple[list[_Level], _Crossing | None]:
    linear, levels, crossing = linear_of(type), list[_Level](), None
    along = axis_units(linear, axis)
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
    sizes = (value.type.element.itemsize for value in op.operands)
    return crossing and staging_for(crossing.written, *sizes, reader=crossing.read)


class _Tree:
    """Runs are named by level and key. A total is worked out when it is first needed, so that few are live at once."""

    def __init__(self, cx: Context, op: Op) -> None:
        self.cx, self.op, self.type = cx, op, op.operands[0].type
        self.levels, crossing = _plan(self.type, op["axis"])
        self.total, self.sibling = functools.cache(self._total), functools.cache(self._sibling)
        self.prefix = functools.cache(self._prefix)
        self.keys = [set(keys_of(self.type))]
        self.sources: dict[int, Callable[[int], Partial]] = {0: lambda key: [cx[value][key] for value in op.operands]}
        """These functions give the totals of the levels that are not made from those below."""
        for level, (bit, _, _) in enumerate(self.levels):
            if crossing and crossing.level == level:
                for key in sorted(self.keys[0]):  # now, so that their siblings are not live across the barrier
                    self.prefixes(level, key)
                self._share(crossing)
            self.keys.append({key & ~bit for key in self.keys[-1]})

    def _share(self, crossing: _Crossing) -> None:
        totals = {key: self.total(crossing.level, key) for key in sorted(self.keys[-1])}
        tensors = [{key: total[index] for key, total in totals.items()} for index in range(len(self.op.operands))]
        more = gf2.combinations(crossing.read.columns("register")[len(crossing.written.columns("register")) :])
        self.keys[-1] = {key ^ step for key in totals for step in more}
        tiles, keys = stage(self.cx, self.op, crossing.written, tensors, reader=crossing.read), sorted(self.keys[-1])
        readers = [tile.reader(crossing.read, keys, tensor[0].type) for tile, tensor in zip(tiles, tensors)]
        self.sources[crossing.level] = lambda key: [read(key) for read in readers]

    def combine(self, first: Partial, second: Partial) -> Partial:
        return self.cx.call(self.op.regions[0], *first, *second)

    def either(self, condition: Predicate, x: Partial, y: Partial) -> Partial:
        return [self.cx.code.either(condition, *pair) for pair in zip(x, y)]

    def is_later(self, key: int, bit: int) -> bool | Predicate:
        """Says whether the run under `key` is the later of two siblings.

        A bool, if that is so in all threads or none.
        """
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
        """Returns the total of a run's sibling, unless that lies beyond the tensor's extent."""
        _, step, lanes = self.levels[level]
        return from_partner(self.cx, self.total(level, key ^ step), lanes) if key ^ step in self.keys[level] else None

    def run_of(self, level: int, key: int) -> int:
        return key & ~gf2.reach(below.bit for below in self.levels[:level])

    def _prefix(self, first: int, level: int, key: int) -> _Prefix | None:
        """Returns what comes before a run of level `first` within its run of `level`. An element's includes itself."""
        if level <= first:
            return None if first else _Prefix(self.total(0, key), None)
        inner, run = self.prefix(first, level - 1, key), self.run_of(level - 1, key)
        later = self.is_later(run, self.levels[level - 1].bit)
        if later is False or (sibling := self.sibling(level - 1, run)) is None:
            return inner
        if inner is None:
            return _Prefix(sibling, None if later is True else later)
        longer = self.combine(sibling, inner.value)
        value = self.either(inner.exists, longer if later is True else self.either(later, longer, inner.value), sibling)
        return _Prefix(value, None if later is True else inner.exists and self.cx.code.op("or_", inner.exists, later))

    def prefixes(self, level: int, key: int) -> tuple[_Prefix | None, Partial]:
        """Within an element's run of `level`, returns what comes before its run of eight, and the rest up to itself."""
        own = self.prefix(0, min(level, _ELEMENT_LEVELS), key)
        assert own is not None
        return self.prefix(_ELEMENT_LEVELS, level, self.run_of(_ELEMENT_LEVELS, key)), own.value

    def result(self, key: int) -> Partial:
        before, own = self.prefixes(len(self.levels), key)
        return own if before is None else self.either(before.exists, self.combine(before.value, own), own)


@lowers(ops.scan, scratch=_scratch)
def _scan(cx: Context, op: Op) -> list[Registers]:
    tree, keys = _Tree(cx, op), sorted(keys_of(op.operands[0].type), reverse=op["reverse"])
    scanned = {key: tree.result(key) for key in keys}
    return [{key: scanned[key][index] for key in sorted(keys)} for index in range(len(op.results))]
