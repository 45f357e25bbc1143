"""Moves elements within a warp: selects, then shuffles, then selects.

In one shuffle a lane offers a single register. So the elements that the lanes fetch together must lie in different
lanes. Where they would not, receivers take their registers in an order that depends on the lane, and put them right
afterwards; senders likewise line theirs up beforehand.

Take four lanes and eight elements. Lane 0 has elements 0 and 1, and lanes 0 and 1 want one of them each:

    lane         0      1      2      3
    has        0, 1   2, 3   4, 5   6, 7
    wants      0, 4   1, 5   2, 6   3, 7

So the odd lanes take their second element first. The first shuffle then moves 0, 5, 2 and 7, one from each lane. Lanes
2 and 3 must offer their second register for that, so they swap theirs beforehand, and the odd lanes swap afterwards:

>>> has = Holding(registers=(1,), free=(1,), count=2, lanes=(2, 4), warps=(), blocks=())
>>> wants = Holding(registers=(4,), free=(4,), count=2, lanes=(1, 2), warps=(), blocks=())
>>> exchange = ShuffleRoute(has, wants, element_bytes=4).listed([0, 4])
>>> exchange.before, exchange.after
((Swap(thread_mask=2, key_xor=1),), (Swap(thread_mask=1, key_xor=4),))
>>> [[gf2.apply(exchange.source_lanes, lane) ^ each.lane_xor for lane in range(4)] for each in exchange.shuffles]
[[0, 2, 1, 3], [2, 0, 3, 1]]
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

    `thread` numbers lanes, then warps, then CTAs. A swap is one select for each key.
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
    """A conversion within each warp takes three steps.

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
    """Returns the fewest swaps that XOR `apply(columns, thread)` into the keys."""
    steps = gf2.extension((), columns)
    uses = gf2.preimages(steps, columns)
    return tuple(Swap(sum((use >> i & 1) << bit for bit, use in enumerate(uses)), step) for i, step in enumerate(steps))


class ShuffleRoute:
    """Plans an `Exchange`, short of listing its keys. Each warp of `source` must hold all that it needs."""

    def __init__(self, source: Holding, target: Holding, element_bytes: int) -> None:
        self._source, self._target = source, target
        self._per_word = max(1, WORD_BYTES // element_bytes)
        lane_bits = len(source.lanes)
        own_lanes = gf2.units(lane_bits)
        # Each bit of the thread's number moves its first element by this much between the two layouts.
        shifts = [a ^ b for a, b in zip(source.threads, target.threads)]
        if gf2.contains(source.registers, *target.registers, *shifts):
            fetched, senders, self._extra = list(target.lanes), list(own_lanes), list[int]()
        else:
            fetched, senders, self._extra = self._match()
        self._key_shifts = self._lined_up(fetched, senders)

        # Other warps and CTAs make the same moves, shifted by some lanes and some keys.
        outer_shifts = shifts[lane_bits:]
        outer_senders = [self._lane_of(shift) for shift in outer_shifts]
        self.source_lanes = (*senders, *outer_senders)
        self.before = _swaps([*self._key_shifts, *map(self._key_of, outer_shifts, outer_senders)])
        self.after = _swaps([got ^ wanted for got, wanted in zip(fetched, target.lanes)])
        self._stays = tuple(senders) == own_lanes and not any(outer_senders)

        # Keys that come from one lane travel together, a word at a time. Those that stay in their lane do not travel.
        keys = target.count << len(self._extra)
        groups = 1 << gf2.rank(map(self._lane_of, (*target.registers, *self._extra)))
        words_in_group = -(-keys // (groups * self._per_word))
        halves = -(-element_bytes // WORD_BYTES)
        self.shuffles = words_in_group * (groups - self._stays) * halves
        self.selects = (len(self.before) * source.count + len(self.after) * keys) * halves

    def _lined_up(self, fetched: Sequence[int], senders: Sequence[int]) -> list[int]:
        """Returns what each bit of a lane's number must XOR into its keys before the shuffles.

        Lane `senders[i]` must offer `fetched[i]` under key 0, which is the key under which lane 0 offers element 0.
        """
        own_lanes = gf2.units(len(senders))
        distinct_senders = gf2.extension((), senders)
        elements = [fetched[senders.index(sender)] for sender in distinct_senders]
        first_elements = [gf2.apply(self._source.lanes, sender) for sender in distinct_senders]
        present_keys = [element ^ first for element, first in zip(elements, first_elements)]
        # The lanes that send nothing keep their order. With them the senders are a basis, in which each bit is written.
        every_lane = distinct_senders + gf2.extension(distinct_senders, own_lanes)
        return [gf2.apply(present_keys, bits) for bits in gf2.preimages(every_lane, own_lanes)]

    def _lane_of(self, element: int) -> int:
        """Returns a lane that holds the element, which is lane 0 if it can be."""
        source = self._source
        return gf2.preimages(source.registers + source.lanes, [element])[0] >> len(source.registers)

    def _key_of(self, element: int, lane: int) -> int:
        """Returns the key under which a lane has the element once it has lined up its registers."""
        return element ^ gf2.apply(self._source.lanes, lane) ^ gf2.apply(self._key_shifts, lane)

    def _match(self) -> tuple[list[int], list[int], list[int]]:
        """Returns the element that each lane bit fetches, the lane that sends it, and any keys needed in passing."""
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
        """Returns the exchange that gives the destination's `keys`."""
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
