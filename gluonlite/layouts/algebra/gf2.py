"""Does linear algebra over GF(2). A vector is an int, addition is XOR, and a matrix is a sequence of columns."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence


def apply(columns: Sequence[int], bits: int) -> int:
    """Returns the XOR of the columns that `bits` selects.

    >>> apply([1, 6, 4], 0b110)
    2
    """
    result = 0
    for column in columns:
        if bits & 1:
            result ^= column
        bits >>= 1
    return result


def units(count: int) -> tuple[int, ...]:
    """Returns the columns of the identity matrix: 1, 2, 4..."""
    return tuple(1 << bit for bit in range(count))


def reach(columns: Iterable[int]) -> int:
    """Returns every bit that some XOR of the columns can set."""
    return functools.reduce(operator.or_, columns, 0)


def remainder(echelon: Iterable[int], vector: int) -> int:
    """Returns the smallest vector that differs from `vector` by a member of the span whose `basis` is `echelon`."""
    for member in echelon:
        if vector ^ member < vector:
            vector ^= member
    return vector


def _echelon(vectors: Iterable[int]) -> list[int]:
    """Returns a basis in which no member has the top bit of an earlier one. That is all that `remainder` needs."""
    found: list[int] = []
    for vector in vectors:
        if vector := remainder(found, vector):
            found.append(vector)
    return found


def basis(vectors: Iterable[int]) -> tuple[int, ...]:
    """Returns the reduced basis of a span, ascending. Equal spans have equal bases.

    >>> basis([3, 1, 2, 12, 0])
    (1, 2, 12)
    """
    return tuple(_echelon(sorted(_echelon(vectors))))


def rank(vectors: Iterable[int]) -> int:
    """Returns how many of the vectors are independent."""
    return len(_echelon(vectors))


def combinations(columns: Iterable[int]) -> list[int]:
    """Returns `apply(columns, bits)` for each value of `bits` in turn."""
    found = [0]
    for column in columns:
        found += [vector ^ column for vector in found]
    return found


def span(vectors: Iterable[int]) -> tuple[int, ...]:
    """Returns every XOR of the vectors, once each, ascending.

    >>> span([5, 1, 4])
    (0, 1, 4, 5)
    """
    return tuple(combinations(basis(vectors)))


def contains(vectors: Iterable[int], *members: int) -> bool:
    """Returns whether every member is in the span of `vectors`."""
    echelon = _echelon(vectors)
    return not any(remainder(echelon, member) for member in members)


def _graph(columns: Sequence[int]) -> list[int]:
    """Returns a basis of all pairs (image, input). The image has the high bits, so that it is eliminated first."""
    return _echelon(column << len(columns) | 1 << bit for bit, column in enumerate(columns))


def solve(columns: Sequence[int], target: int) -> int | None:
    """Returns the smallest `bits` with `apply(columns, bits) == target`, or None. So earlier columns are preferred.

    >>> solve([1, 1, 3], 2), solve([1, 1, 3], 4)
    (5, None)
    """
    bits = remainder(_graph(columns), target << len(columns))
    return None if bits >> len(columns) else bits


def preimages(columns: Sequence[int], targets: Iterable[int]) -> tuple[int, ...]:
    """Solves for each target, all of which must be in the span. The answer is linear in the target."""
    graph = _graph(columns)
    found = tuple(remainder(graph, target << len(columns)) for target in targets)
    assert not any(bits >> len(columns) for bits in found), "a target is outside the span"
    return found


def kernel(columns: Sequence[int]) -> tuple[int, ...]:
    """Returns the basis of all `bits` with `apply(columns, bits) == 0`.

    >>> kernel([1, 0, 1])
    (2, 5)
    """
    return basis(pair for pair in _graph(columns) if not pair >> len(columns))


def intersection(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...]:
    """Returns the basis of the vectors that are in both spans."""
    return basis(apply(first, bits) for bits in kernel([*first, *second]))


def extension(known: Iterable[int], candidates: Iterable[int]) -> tuple[int, ...]:
    """Returns those candidates, in order, that are independent of `known` and of each other.

    >>> extension([3], [1, 2, 4])
    (1, 4)
    """
    echelon, chosen = _echelon(known), []
    for candidate in candidates:
        if new := remainder(echelon, candidate):
            echelon.append(new)
            chosen.append(candidate)
    return tuple(chosen)
