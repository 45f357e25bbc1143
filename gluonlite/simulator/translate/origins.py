"""Works out which pointer parameters each access takes its addresses from.

Pointers hold plain host addresses, so they compare, subtract and can be stored just as on a card. An address alone
cannot show that an access ran off the end of one array into the next, but the program can: `x + offsets` comes from
`x`, and so it must stay inside `x`. A pointer made from an integer that the program cannot trace, such as one that
was loaded from a table, may point into any array.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable

from gluonlite.core.program import Note
from gluonlite.simulator.memory.access import Site
from gluonlite.simulator.translate.data_flow import DataFlow, reach

_MOVING_OPS = ("gl.convert_layout", "gl.gather", "gl.warp_specialize")
"""What these ops load from shared memory is what they stored there themselves."""


def _op_of(note: Note) -> Hashable:
    return note.location, note.op


class Origins:
    """The translator fills this in, and global memory asks it about each site."""

    def __init__(self, flow: DataFlow) -> None:
        self._flow = flow
        self.pointers: set[int] = set()
        """These are the slots of the parameters that are pointers."""
        self.untraceable: set[int] = set()
        """These slots hold integers from outside the program, which could be any array's address."""
        self.from_integers: set[int] = set()
        self.to_integers: set[int] = set()
        self._addresses: dict[Hashable, list[int]] = defaultdict(list)
        self._moved: dict[Hashable, list[int]] = defaultdict(list)
        self._moved_to: dict[int, list[int]] = {}
        self._found: dict[Site, set[int] | None] = {}

    def add_address(self, note: Note, slot: int) -> None:
        self._addresses[_op_of(note)].append(slot)

    def add_effect(self, note: Note, operands: list[int], results: list[int]) -> None:
        """Records an instruction that may touch memory."""
        if note.op in _MOVING_OPS:
            moved = self._moved[_op_of(note)]
            moved += operands
            self._moved_to.update(dict.fromkeys(results, moved))
        else:
            self.untraceable.update(results)

    def _sources(self, slot: int) -> Iterable[int]:
        return *self._flow.sources.get(slot, ()), *self._moved_to.get(slot, ())

    def _is_traceable(self, pointers_from_integers: set[int]) -> bool:
        """Says whether these pointers are made only of other pointers and of the program's own arithmetic."""
        integers = reach(pointers_from_integers, lambda slot: () if slot in self.to_integers else self._sources(slot))
        return integers.isdisjoint(self.untraceable) and not integers.isdisjoint(self.to_integers)

    def of(self, site: Site) -> set[int] | None:
        """Returns the slots of the parameters that the addresses of `site` come from, or None if that is unknown."""
        if site not in self._found:
            reached = reach(self._addresses[_op_of(site.note)], self._sources)
            parameters, from_integers = reached & self.pointers, reached & self.from_integers
            known = parameters and (not from_integers or self._is_traceable(from_integers))
            self._found[site] = parameters if known else None
        return self._found[site]

    def exposed(self) -> set[int]:
        """Returns the slots of the parameters whose addresses become integers, which the kernel may then store."""
        return reach(self.to_integers, self._sources) & self.pointers
