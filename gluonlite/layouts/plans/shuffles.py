"""Moves elements within a warp: selects, then shuffles, then selects.

In one shuffle a lane offers a single register. So the elements that the lanes fetch together must lie in different
lanes. Where they would not, receivers take their registers in an order that depends on the lane, and put them right
afterwards; senders likewise line theirs up beforehand.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gluonlite.layouts.algebra import gf2
from gluonlite.layouts.algebra.banks import WORD_BYTES
from gluonlite.layouts.plans.holding import Holding


@dataclass(frozen=True)
class Swap:
    """In threads where `thread & thread_mask` has an odd number of bits, each key takes the value of `key ^ key_xor`.

    `thread` numbers lanes, then warps, then blocks. A swap is one select for each key.
    """

    thread_mask: int
    key_xor: int


@dataclass(frozen=True)
class Shuffle:
    """One word moves: every thread packs its `sent` keys, and unpacks what it fetches into its `received` keys.

    The keys fill at most 32 bits, except that an element of 64 bits goes alone, in two halves.
    """

    lane_xor: int
    sent: tuple[int, ...]
    received: tuple[int, ...]


@dataclass(frozen=True)
class Exchange:
    """A conversion within each warp.

    1. Apply the swaps `before` to the source's keys.
    2. Make new keys: copy each `(new, old)` of `kept`, and run `shuffles`. In each, a thread fetches from lane
       `apply(source_lanes, thread) ^ lane_xor`.
    3. Apply the swaps `after` to the new keys. The destination's keys are among them.
    """

    before: tuple[Swap, ...]
    kept: tuple[tuple[int, int], ...]
    source_lanes: tuple[int, ...]
    shuffles: tuple[Shuffle, ...]
    after: tuple[Swap, ...]


def _swaps(columns: Sequence[int]) -> tuple[Swap, ...]:
    """The fewest swaps that XOR `apply(columns, thread)` into the keys."""
    steps = gf2.extension((), columns)
    uses = gf2.preimages(steps, columns)
    return tuple(Swap(sum((use >> i & 1) << bit for bit, use in enumerate(uses)), step) for i, step in enumerate(steps))


class Route:
    """An `Exchange` before its keys are listed. Each warp of `source` must hold all that it needs for `target`."""

    def __init__(self, source: Holding, target: Holding, element_bytes: int) -> None:
        self._source, self._target = source, target
        self._per_word = max(1, WORD_BYTES // element_bytes)
        lanes = len(source.lanes)
        own = gf2.units(lanes)
        shifts = [a ^ b for a, b in zip(source.threads, target.threads)]
        if gf2.contains(source.registers, *target.registers, *shifts):
            fetched, senders, self._extra = list(target.lanes), list(own), list[int]()
        else:
            fetched, senders, self._extra = self._match()

        # Lane `senders[i]` must offer `fetched[i]` under the key with which lane 0 offers element 0.
        chosen = gf2.extension((), senders)
        full = chosen + gf2.extension(chosen, own)
        lining = [fetched[senders.index(sender)] ^ gf2.apply(source.lanes, sender) for sender in chosen]
        self._lining = [gf2.apply(lining, bits) for bits in gf2.preimages(full, own)]
        further = [self._lane_of(shift) for shift in shifts[lanes:]]
        self.source_lanes = (*senders, *further)
        self.before = _swaps([*self._lining, *map(self._key_of, shifts[lanes:], further)])
        self.after = _swaps([a ^ b for a, b in zip(fetched, target.lanes)])
        self._stays = tuple(senders) == own and not any(further)

        keys = target.count << len(self._extra)
        groups = 1 << gf2.rank(map(self._lane_of, (*target.registers, *self._extra)))
        words = -(-keys // (groups * self._per_word)) * (groups - self._stays)
        halves = -(-element_bytes // WORD_BYTES)
        self.shuffles = words * halves
        self.selects = (len(self.before) * source.count + len(self.after) * keys) * halves

    def _lane_of(self, element: int) -> int:
        """A lane that holds the element; lane 0 if it can be."""
        source = self._source
        return gf2.preimages(source.registers + source.lanes, [element])[0] >> len(source.registers)

    def _key_of(self, element: int, lane: int) -> int:
        """The key under which a lane has the element once it has lined up its registers."""
        return element ^ gf2.apply(self._source.lanes, lane) ^ gf2.apply(self._lining, lane)

    def _match(self) -> tuple[list[int], list[int], list[int]]:
        """For each lane bit, the element that it fetches and the lane that sends it; and any keys needed in passing."""
        source, target = self._source, self._target
        lanes = len(source.lanes)
        twins = [bits >> len(source.registers) for bits in gf2.kernel(source.registers + source.lanes)]
        found: dict[int, tuple[int, int]] = {}

        def attempt(bit: int, element: int) -> bool:
            """Finds the element a sender that is not busy with another."""
            elements, busy = [pair[0] for pair in found.values()], [pair[1] for pair in found.values()]
            if (same := gf2.solve(elements, element)) is not None:
                found[bit] = element, gf2.apply(busy, same)
                return True
            holder = gf2.preimages(source.lanes + source.registers, [element])[0] % (1 << lanes)
            itself = [1 << bit] if gf2.contains(twins, holder ^ 1 << bit) else []
            if idle := gf2.extension(busy, [*itself, holder, *(holder ^ twin for twin in twins)]):
                found[bit] = element, idle[0]
            return bool(idle)

        extra: list[int] = []
        for bit in [bit for bit, element in enumerate(target.lanes) if not attempt(bit, element)]:
            element = target.lanes[bit]
            if not any(attempt(bit, element ^ key) for key in (0, *target.free)):
                # No sender is left, so lanes that differ in this bit fetch alike and choose afterwards.
                elements = [pair[0] for pair in found.values()]
                extra += gf2.extension([*elements, *target.free, *extra], [element])
                attempt(bit, gf2.apply(elements, gf2.preimages([*elements, *target.free, *extra], [element])[0]))
        return [found[bit][0] for bit in range(lanes)], [found[bit][1] for bit in range(lanes)], extra

    def listed(self, keys: Sequence[int]) -> Exchange:
        """The exchange that gives the destination's `keys`."""
        by_lane: dict[int, list[tuple[int, int]]] = {}
        for key in sorted({key ^ extra for key in keys for extra in gf2.span(self._extra)}):
            lane = self._lane_of(key)
            by_lane.setdefault(lane, []).append((key, self._key_of(key, lane)))
        kept = by_lane.pop(0) if self._stays else []
        shuffles = []
        for lane, pairs in by_lane.items():
            for start in range(0, len(pairs), self._per_word):
                received, sent = zip(*pairs[start : start + self._per_word])
                shuffles.append(Shuffle(lane, sent, received))
        return Exchange(self.before, tuple(kept), self.source_lanes, tuple(shuffles), self.after)
