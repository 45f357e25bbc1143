"""Says which lanes shared memory serves together, and from how many banks of 4 bytes.

NVIDIA's rules are those of the CUDA programming guide. AMD's lane groups were measured on MI300X and MI350X, in
`docs/empirical-lds` of nod-ai/amd-shark-ai on GitHub. They cover reads. CDNA4 is taken to write as CDNA3 does.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gluonlite.layouts import arguments
from gluonlite.layouts.algebra import gf2

WORD_BYTES = 4


@dataclass(frozen=True)
class BankRule:
    """Says how one kind of access is served. The lanes of a *phase* go together, and collide if they share a bank."""

    banks: int
    phase: tuple[int, ...]
    """Two lanes are in the same phase if their XOR is in the span of these."""
    merges: bool = False
    """If this is true, two phases become one when lanes 1 or 2 apart want the same address."""

    def phase_in(self, lanes: Sequence[int], *, merged: bool = True) -> tuple[int, ...]:
        """Returns `phase`, for a warp whose lane bits have these columns."""
        more = (1 << len(self.phase),) if merged and self.merges and 0 in lanes[:2] else ()
        return gf2.intersection(self.phase + more, gf2.units(len(lanes)))

    def ways(self, lane_bytes: Sequence[int]) -> int:
        """Returns how many wavefronts a phase takes, given each lane bit's XOR into the byte address."""
        words = [address // WORD_BYTES for address in lane_bytes]
        return 1 << gf2.rank(words) - gf2.rank(word % self.banks for word in words)


_IN_ORDER = {4: BankRule(32, gf2.units(5)), 8: BankRule(32, gf2.units(4)), 16: BankRule(32, gf2.units(3))}
_LOADS = {
    "nvidia": {**_IN_ORDER, 8: BankRule(32, gf2.units(4), merges=True), 16: BankRule(32, gf2.units(3), merges=True)},
    "cdna3": {**_IN_ORDER, 16: BankRule(32, (1, 2, 20))},
    "cdna4": {4: BankRule(64, gf2.units(6)), 8: BankRule(64, gf2.units(5)), 16: BankRule(64, (1, 2, 12, 20))},
}


def banks_for(banks: str | None, lanes: int) -> str:
    """Returns the name of the rules to use: `banks`, or else those of the vendor with this many lanes in a warp."""
    banks = arguments.plain(banks)
    if banks is None:
        return "cdna3" if lanes == 64 else "nvidia"
    if not isinstance(banks, str) or banks not in _LOADS:
        raise arguments.invalid("banks", banks, "one of " + ", ".join(map(repr, _LOADS)))
    return banks


def bank_rule(banks: str, access_bytes: int, *, store: bool) -> BankRule:
    """Returns the rule for a load or store of this many bytes in each lane."""
    return (_IN_ORDER if store else _LOADS[banks])[max(access_bytes, WORD_BYTES)]
