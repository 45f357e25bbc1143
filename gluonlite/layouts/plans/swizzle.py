"""Derives a shared layout that one register layout writes, and another reads, without bank conflicts.

A layout is an ordered basis: the element at offset 1, at offset 2, at offset 4... The first few make up an access, and
so are dictated by the instruction. The rest are free. Two lanes collide when the XOR of their elements has nothing at
the positions that pick the bank, so the vectors at all *other* positions must span nothing that the lanes of a phase
span. Each is picked outside both the writer's and the reader's span, which is always possible while neither is
everything: if `a` is outside one and `b` outside the other, then `a`, `b` or `a ^ b` is outside both.

Take a 32 x 32 tile of words, which a warp writes a row at a time and reads a column at a time. The writer's lanes span
the column bits, and the reader's span the row bits. The first five offset bits pick the bank. Each of the other five is
a row bit XOR a column bit, so it is in neither span. That is the familiar diagonal swizzle:

>>> columns, rows = (1, 2, 4, 8, 16), (32, 64, 128, 256, 512)
>>> by_row = Holding(registers=rows, free=(), count=32, lanes=columns, warps=(), blocks=())
>>> by_column = Holding(registers=columns, free=(), count=32, lanes=rows, warps=(), blocks=())
>>> staging = derive(Side(by_row, store=True, matrix=False), Side(by_column, store=False, matrix=False), 4, "nvidia")
>>> [divmod(element, 32) for element in staging.offsets[5:]], staging.ways
([(1, 1), (2, 2), (4, 4), (8, 8), (16, 16)], 1)

With no `free` registers, as here, each access is one element. Otherwise the search first tries wider ones.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gluonlite.layouts.algebra import gf2
from gluonlite.layouts.algebra.banks import WORD_BYTES, bank_rule
from gluonlite.layouts.arguments import log2
from gluonlite.layouts.plans.access import VECTOR_BYTES, Accessor, Pattern
from gluonlite.layouts.plans.holding import Holding


@dataclass(frozen=True)
class Side:
    """Describes the writer or the reader."""

    holding: Holding
    store: bool
    matrix: bool


@dataclass(frozen=True)
class Staging:
    """Holds a shared layout, and how each side uses it."""

    offsets: tuple[int, ...]
    """This has the element at each offset bit of one round."""
    rounds: int
    writer: Accessor
    store: Pattern
    reader: Accessor
    load: Pattern

    @property
    def ways(self) -> int:
        return max(self.store.ways, self.load.ways)

    @property
    def store_passes(self) -> int:
        """A warp issues each store this often. It is more than once if its lanes write in different rounds."""
        lanes = self.writer.holding.lanes
        return 1 << gf2.rank(self.writer.offset(lane) >> len(self.offsets) for lane in lanes)

    @property
    def wavefronts(self) -> int:
        return self.store.wavefronts * self.store_passes + self.load.wavefronts

    @property
    def instructions(self) -> int:
        return self.store.instructions * self.store_passes + self.load.instructions


@dataclass(frozen=True)
class _Form:
    """Says what an instruction demands of the layout."""

    low: tuple[int, ...]
    """These elements must lie at the first offset bits."""
    aligned: tuple[int, ...]
    """These elements must have none of those bits."""
    phase: tuple[int, ...]
    """Addresses that are served together differ by these XORs."""
    banks: int
    together: tuple[int, ...] = ()
    """One instruction also covers these elements, so they should be in one round."""


def derive(writer: Side, reader: Side, element_bytes: int, banks: str, max_bytes: int | None = None) -> Staging:
    """Returns the cheapest staging of all that `writer` holds: a whole tile, or scratch in rounds of `max_bytes`."""
    return _Search(writer, reader, element_bytes, banks, max_bytes).best()


@dataclass(frozen=True)
class _Search:
    writer: Side
    reader: Side
    element_bytes: int
    banks: str
    max_bytes: int | None

    def best(self) -> Staging:
        """Lets each side in turn dictate the first offsets, and the other make the most of them."""
        found = []
        for leader, follower in ((self.writer, self.reader), (self.reader, self.writer)):
            for form in self._matrices(leader, follower.holding):
                found.append(self._arrange(form, self._following(follower, form), leader))
            run = self._widest_run(leader.holding, follower.holding)
            for width in range(len(run), -1, -1):
                form = self._vector(leader, run[:width])
                found.append(staging := self._arrange(form, self._following(follower, form), leader))
                if staging and staging.ways == staging.store_passes == 1:
                    break
        return min(filter(None, found), key=lambda each: (each.ways, each.wavefronts, each.instructions, each.rounds))

    def _widest_run(self, own: Holding, other: Holding) -> tuple[int, ...]:
        """Returns the registers for the widest vector, first those that the other side can put in a vector too."""
        common = gf2.extension(own.threads + other.threads, gf2.intersection(own.free, other.free))
        apart = gf2.extension(own.threads + common, gf2.intersection(own.free, other.threads))
        run = common + apart + gf2.extension(own.threads + common + apart, own.free)
        return run[: log2(VECTOR_BYTES // self.element_bytes)]

    def _vector(self, side: Side, low: tuple[int, ...]) -> _Form:
        own, rule = side.holding, bank_rule(self.banks, self.element_bytes << len(low), store=side.store)
        aligned = own.threads + (own.apart_from(low) if self.max_bytes is None else ())
        return _Form(low, aligned, tuple(gf2.apply(own.lanes, bits) for bits in rule.phase_in(own.lanes)), rule.banks)

    def _matrices(self, side: Side, other: Holding) -> Iterator[_Form]:
        own = side.holding
        if not side.matrix or not own.suits_matrices(self.element_bytes):
            return
        banks = bank_rule(self.banks, VECTOR_BYTES, store=side.store).banks
        outer, in_word = own.warps + own.blocks, log2(WORD_BYTES // self.element_bytes)
        # Registers that the other side has too, or has where a transposed matrix starts, can serve both sides.
        liked = (*gf2.intersection(own.free, other.free), *gf2.intersection(own.free, other.lanes[2:3]), *own.free)
        word = gf2.extension(own.threads, liked)[:in_word]
        if len(word) == in_word:
            rest = gf2.extension(word, (*gf2.intersection(own.registers, outer), *own.registers))
            more = gf2.extension(word, liked)[:2]
            yield _Form(word + own.lanes[:2], own.lanes[2:] + outer + rest, own.lanes[2:], banks, own.lanes + more)
        if self.element_bytes == 2 and own.free:
            rows = (own.free[0], *own.lanes[:2])
            yield _Form(own.lanes[2:], rows + outer + own.registers, rows, banks, own.lanes + own.free[:3])

    def _following(self, side: Side, lead: _Form) -> _Form:
        """Returns the best form whose first offsets agree with the leader's."""
        leader = self.reader if side.store else self.writer
        forms = [form for form in self._matrices(side, leader.holding) if form.low == lead.low]
        for width in range(len(lead.low), -1, -1):
            if gf2.contains(side.holding.free, *lead.low[:width]):
                forms.append(self._vector(side, lead.low[:width]))
        return next(form for form in forms if _apart(form.low, form.aligned + lead.aligned + lead.low[len(form.low) :]))

    def _arrange(self, lead: _Form, follow: _Form, leader: Side) -> Staging | None:
        low, source, target = lead.low, self.writer.holding, self.reader.holding
        if not _apart(low, lead.aligned):
            return None
        everything = source.free + source.threads + source.registers
        rest = self._complement(lead, follow, everything)
        store, load = (lead, follow) if leader.store else (follow, lead)

        def above(vectors: Sequence[int]) -> list[int]:
            return [gf2.apply(rest, bits >> len(low)) for bits in gf2.preimages(low + rest, vectors)]

        # Every reader takes part in every round. Writers do too while there is room, and then registers fill it.
        needed = gf2.extension((), above(target.threads))
        wanted = above((*source.lanes, *load.together, *store.together, *source.threads, *everything))
        room = len(low + rest) if self.max_bytes is None else log2(self.max_bytes // self.element_bytes)
        if len(low + needed) > room:
            return None
        inside = (needed + gf2.extension(needed, wanted))[: room - len(low)]
        later = gf2.extension(inside, above(everything))
        offsets = low + self._spread(low, inside, (store, load))

        bits = max((vector.bit_length() for vector in everything), default=0)
        full = offsets + later
        columns = gf2.preimages(full + gf2.extension(full, gf2.units(bits)), gf2.units(bits))
        size = 0 if self.max_bytes is None else 1 << len(offsets)
        writer = Accessor(source, columns, self.element_bytes, self.banks, True, size)
        reader = Accessor(target, columns, self.element_bytes, self.banks, False, size)
        patterns = writer.best(matrix=self.writer.matrix), reader.best(matrix=self.reader.matrix)
        return Staging(offsets, 1 << len(later), writer, patterns[0], reader, patterns[1])

    def _complement(self, lead: _Form, follow: _Form, everything: tuple[int, ...]) -> tuple[int, ...]:
        """Returns a basis of the elements that have none of the leader's low offset bits."""
        low = lead.low
        rest = gf2.extension((), lead.aligned)
        # A narrower follower needs its lanes spread over the banks within the leader's access too.
        skip = max(len(follow.low), log2(max(1, WORD_BYTES // self.element_bytes)))
        unreached = gf2.extension(rest + follow.phase + low[:skip], low[skip:])
        new = gf2.extension(low + rest, follow.phase)
        rest += tuple(vector ^ tilt for vector, tilt in zip(new, itertools.chain(unreached, itertools.repeat(0))))
        return rest + gf2.extension(low + rest, follow.aligned + everything)

    def _spread(self, low: tuple[int, ...], space: tuple[int, ...], forms: Sequence[_Form]) -> tuple[int, ...]:
        """Orders a basis of `space`, to follow `low`, so that no phase of `forms` collides if that can be."""
        in_word = max(1, WORD_BYTES // self.element_bytes)
        phases = [gf2.intersection(space, form.phase + low[: log2(in_word)]) for form in forms]

        def at_risk(position: int) -> list[int]:
            """Returns the sides for which this offset bit does not pick the bank."""
            address = self.element_bytes << position
            return [side for side, form in enumerate(forms) if not WORD_BYTES <= address < WORD_BYTES * form.banks]

        # Echelons of what is chosen so far: with each side's phase, and last by itself.
        spans, chosen = [*map(list, phases), []], {}
        for position in sorted(range(len(low), len(low + space)), key=lambda p: (len(at_risk(p)), p), reverse=True):
            avoid = [spans[side] for side in at_risk(position) if len(spans[side]) < len(space)] or spans[-1:]
            a, b = (next(v for v in reversed(space) if gf2.remainder(span, v)) for span in (avoid[0], avoid[-1]))
            chosen[position] = next(v for v in (a, b, a ^ b) if all(gf2.remainder(span, v) for span in avoid))
            for span in spans:
                span += filter(None, [gf2.remainder(span, chosen[position])])
        return tuple(chosen[position] for position in sorted(chosen))


def _apart(vectors: Sequence[int], others: Sequence[int]) -> bool:
    """Returns whether `vectors` are independent, even given `others`."""
    return len(gf2.extension(others, vectors)) == len(vectors)
