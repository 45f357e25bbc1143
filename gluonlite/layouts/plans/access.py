"""Plans which instructions move a tensor between registers and shared memory.

Shared memory serves the lanes of an instruction in *phases*. A phase takes one *wavefront*, or several if its lanes
want different words from one bank. The plan with the fewest wavefronts wins.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from gluonlite.layouts.algebra import gf2
from gluonlite.layouts.algebra.banks import WORD_BYTES, bank_rule
from gluonlite.layouts.algebra.linear import LinearLayout
from gluonlite.layouts.arguments import log2
from gluonlite.layouts.plans.holding import Holding

AccessKind = Literal["vector", "matrix", "matrix_transposed"]
VECTOR_BYTES = 16
"""This is the widest access, and also the row of a matrix instruction."""


@dataclass(frozen=True)
class SharedAccess:
    """Lists the instructions of one load or store. In each step a thread addresses the element offset

        step offset ^ apply(thread_offsets, thread) ^ apply(block_offsets, block)

    where `thread` is `warp * warp_size + lane`.

    A "vector" step moves the step's keys to or from consecutive offsets, naturally aligned.
    A "matrix" step is one `ldmatrix` or `stmatrix` (`m8n8.b16`), with `.trans` if "matrix_transposed". Its keys fill
    1, 2 or 4 words of 32 bits in order, lowest bits first, which makes it `.x1`, `.x2` or `.x4`.
    """

    kind: AccessKind
    thread_offsets: tuple[int, ...]
    steps: tuple[tuple[int, tuple[int, ...]], ...]
    """Each instruction has an offset and its keys. All have the same number of keys."""
    block_offsets: tuple[int, ...] = ()


@dataclass(frozen=True)
class Pattern:
    """Describes a `SharedAccess` before its steps are listed, so that a tile of any size can be costed."""

    kind: AccessKind
    thread_offsets: tuple[int, ...]
    group: tuple[int, ...]
    """A step's keys are its first key XOR each combination of these."""
    instructions: int
    """Each warp issues this many."""
    phases: int
    """One instruction has this many phases."""
    ways: int
    """Each phase takes this many wavefronts, which is 1 without bank conflicts."""

    @property
    def wavefronts(self) -> int:
        """One warp's accesses take this many passes through shared memory in all."""
        return self.instructions * self.phases * self.ways


@dataclass(frozen=True)
class Accessor:
    """Finds the ways in which a tensor's registers can reach a shared tile."""

    holding: Holding
    columns: tuple[int, ...]
    """These are as in `Placement.columns`."""
    element_bytes: int
    banks: str = "nvidia"
    store: bool = False
    round_size: int = 0
    """In scratch, offsets this far apart are in different rounds, which no step may mix. Elsewhere it is 0."""

    def offset(self, number: int) -> int:
        return gf2.apply(self.columns, number)

    def best(self, max_bytes: int = VECTOR_BYTES, matrix: bool = False) -> Pattern:
        """Returns the pattern with the fewest wavefronts, then the fewest instructions."""
        patterns = [*(self._matrices() if matrix and max_bytes >= VECTOR_BYTES else ()), self._vector(max_bytes)]
        return min(patterns, key=lambda pattern: (pattern.wavefronts, pattern.instructions))

    def listed(self, pattern: Pattern, keys: Sequence[int]) -> SharedAccess:
        """Returns the steps that cover `keys`."""
        members, steps, done = gf2.combinations(pattern.group), [], set[int]()
        low = len(members) if pattern.kind == "vector" else VECTOR_BYTES // self.element_bytes
        for key in keys:
            # A step starts at an aligned offset, which its smallest key need not have.
            if key not in done and (offset := self.offset(key)) % low == 0:
                steps.append((offset, tuple(key ^ member for member in members)))
                done.update(steps[-1][1])
        assert len(done) == len(keys)
        blocks = tuple(map(self.offset, self.holding.blocks))
        return SharedAccess(pattern.kind, pattern.thread_offsets, tuple(steps), blocks)

    def _run(self, limit: int) -> list[int]:
        """Returns the keys at offsets 1, 2, 4..., for as many of the first `limit` bits as the registers have."""
        free, run = self.holding.free, list[int]()
        offsets = [self.offset(key) for key in free]
        while len(run) < limit and (bits := gf2.solve(offsets, 1 << len(run))) is not None:
            run.append(gf2.apply(free, bits))
        return run

    def _in_round(self, vectors: Sequence[int], offsets: Sequence[int]) -> list[int]:
        """Returns a basis for those XORs of `vectors` whose XOR of `offsets` stays within one round."""
        if not self.round_size:
            return list(vectors)
        return [gf2.apply(vectors, bits) for bits in gf2.kernel([offset // self.round_size for offset in offsets])]

    def _ways(self, offsets: Sequence[int], access_bytes: int) -> int:
        together = [offset * self.element_bytes for offset in self._in_round(offsets, offsets)]
        return bank_rule(self.banks, access_bytes, store=self.store).ways(together)

    def _vector(self, max_bytes: int) -> Pattern:
        holding = self.holding
        width = max(1, max_bytes // self.element_bytes)
        if self.round_size:
            width = min(width, self.round_size)
        # A vector's order must be the same in every thread.
        width = math.gcd(width, *map(self.offset, holding.threads))
        run = self._run(log2(width))
        # In the author's tiles it is the same in every step too, as in Gluon: a swizzle's `vec` bounds the width.
        while not self.round_size and any(self.offset(key) % (1 << len(run)) for key in holding.apart_from(run)):
            run.pop()
        access_bytes = self.element_bytes << len(run)
        offsets = tuple(map(self.offset, holding.lanes + holding.warps))
        phase = bank_rule(self.banks, access_bytes, store=self.store).phase_in(holding.lanes)
        ways = self._ways([gf2.apply(offsets, lanes) for lanes in phase], access_bytes)
        return Pattern(
            "vector", offsets, tuple(run), holding.count >> len(run), 1 << len(holding.lanes) - len(phase), ways
        )

    def _matrices(self) -> Iterator[Pattern]:
        holding, lanes = self.holding, tuple(map(self.offset, self.holding.lanes))
        if not holding.suits_matrices(self.element_bytes) or (self.round_size and max(lanes) >= self.round_size):
            return
        word = WORD_BYTES // self.element_bytes
        run = self._run(log2(word))
        if len(run) == log2(word) and lanes[:2] == (word, 2 * word):
            yield from self._matrix("matrix", run, lanes[2:], run)
        if self.element_bytes == 2 and lanes[2:] == (1, 2, 4):
            for pair in self._in_round(holding.free, list(map(self.offset, holding.free))):
                yield from self._matrix("matrix_transposed", [pair], (self.offset(pair), *lanes[:2]), [])

    def _matrix(self, kind: AccessKind, word: list[int], rows: Sequence[int], run: list[int]) -> Iterator[Pattern]:
        """Yields the pattern whose registers hold the keys `word` and whose eight rows lie at `rows`, if they align."""
        holding, row = self.holding, VECTOR_BYTES // self.element_bytes

        def leading(key: int) -> int:
            return key ^ gf2.apply(run, self.offset(key))

        others = [*map(leading, holding.registers), *holding.warps, *holding.blocks]
        if any(offset % row for offset in (*rows, *map(self.offset, others))):
            return
        free = list(map(leading, holding.free))
        more = gf2.extension(word, self._in_round(free, list(map(self.offset, free))))[:2]
        offsets = (*rows, *(*map(self.offset, more), 0, 0)[:2], *map(self.offset, holding.warps))
        group = (*word, *more)
        yield Pattern(kind, offsets, group, holding.count >> len(group), 1 << len(more), self._ways(rows, VECTOR_BYTES))


def plan_shared_access(
    linear: LinearLayout,
    keys: Sequence[int],
    columns: Sequence[int],
    element_bytes: int,
    *,
    max_bytes: int = VECTOR_BYTES,
    matrix: bool = False,
    fixed_bits: int = 0,
) -> SharedAccess:
    """Returns the widest accesses that move a tensor's `keys` to or from a shared tile.

    `linear` is the register layout, `keys` its `registers`, and `columns` are as in `Placement`. No access is wider
    than `max_bytes`, or spans an offset bit in the mask `fixed_bits`. With `matrix`, `ldmatrix` or `stmatrix` is used
    wherever the layouts allow it and it is no worse.

    >>> from gluonlite.layouts import BlockedLayout, registers
    >>> layout = BlockedLayout([2], [32], [1], [0])
    >>> plan_shared_access(layout.to_linear([128]), registers(layout, [128]), gf2.units(7), 4)
    SharedAccess(kind='vector', thread_offsets=(2, 4, 8, 16, 32), steps=((0, (0, 1)), (64, (64, 65))), block_offsets=())
    """
    max_bytes = math.gcd(VECTOR_BYTES, max_bytes, fixed_bits * element_bytes)
    return _plan(linear, tuple(keys), tuple(columns), element_bytes, max_bytes, matrix)


@functools.lru_cache(maxsize=1024)
def _plan(
    linear: LinearLayout,
    keys: tuple[int, ...],
    columns: tuple[int, ...],
    element_bytes: int,
    max_bytes: int,
    matrix: bool,
) -> SharedAccess:
    accessor = Accessor(Holding.of_keys(linear, keys), columns, element_bytes)
    return accessor.listed(accessor.best(max_bytes, matrix), keys)
