"""Finds the bank conflicts between a register layout and a shared layout: how many, and in which lanes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gluonlite.layouts.algebra import gf2
from gluonlite.layouts.algebra.banks import WORD_BYTES, BankRule, bank_rule, banks_for
from gluonlite.layouts.algebra.placement import Placement
from gluonlite.layouts.drawing import View
from gluonlite.layouts.drawing.grids import Cell
from gluonlite.layouts.named.base import Layout, distributed_bases, placement, view
from gluonlite.layouts.named.inference import in_whole_bytes
from gluonlite.layouts.plans.access import Accessor
from gluonlite.layouts.plans.holding import Holding


class Collision(NamedTuple):
    """These lanes are served together, but want different words from one bank. A wider access starts there."""

    bank: int
    lanes: tuple[int, ...]
    addresses: tuple[int, ...]
    """Each lane's address counts bytes from the start of the tile."""


@dataclass(frozen=True)
class BankReport:
    """Describes the worst phase of a plain load or store. `str` gives it in words."""

    conflicts: int
    """The phase takes this many extra wavefronts: 0 is conflict-free, and 7 is eight-way."""
    vector_bytes: int
    """Each lane moves this much in one instruction."""
    phase: tuple[int, ...]
    """These lanes are served together."""
    collisions: tuple[Collision, ...]

    def __str__(self) -> str:
        verdict = f"{self.conflicts + 1}-way bank conflict" if self.conflicts else "no bank conflicts"
        lines = [f"{verdict}: {self.vector_bytes} bytes a lane, {len(self.phase)} lanes at a time"]
        lines += [f"bank {c.bank}: lanes {list(c.lanes)} at bytes {list(c.addresses)}" for c in self.collisions]
        return "\n".join(lines)


def bank_report(
    layout: Layout,
    shared: Layout,
    shape: Sequence[int],
    element_bytes: float,
    *,
    banks: str | None = None,
    store: bool = False,
) -> BankReport:
    """Says which lanes collide in which bank when `layout` loads from or stores to `shared` with wide vectors.

    `banks` is "nvidia", "cdna3" or "cdna4". It defaults to "nvidia", or to "cdna3" for 64 lanes.

    >>> from gluonlite.layouts import BlockedLayout, SwizzledSharedLayout
    >>> rows = BlockedLayout([1, 4], [8, 4], [1, 1], [0, 1])
    >>> print(bank_report(rows, SwizzledSharedLayout(1, 1, 1, [1, 0]), [8, 16], 4))
    4-way bank conflict: 16 bytes a lane, 8 lanes at a time
    bank 0: lanes [0, 2, 4, 6] at bytes [0, 128, 256, 384]
    bank 16: lanes [1, 3, 5, 7] at bytes [64, 192, 320, 448]
    """
    shape, size, layout = in_whole_bytes(shape, element_bytes, layout)
    linear, tile = distributed_bases(layout, shape), placement(shared, shape, size)
    holding = Holding.of(linear, shape)
    accessor = Accessor(holding, tile.columns, size, banks_for(banks, linear.size("lane")), store)
    pattern = accessor.best(tile.vector_bytes)
    width = size << len(pattern.group)
    rule = bank_rule(accessor.banks, width, store=store)
    # Merging two phases can only save wavefronts, so like Gluon the report does not count what it fails to save.
    lanes = gf2.span(rule.phase_in(holding.lanes, merged=False))
    offsets = [gf2.apply(pattern.thread_offsets, lane) for lane in lanes]

    # With XOR alone every phase collides alike. Padding and packing add, so there a phase's start matters too: through
    # the bits that its lanes change, and through those that move it by part of a word.
    matter = 0
    if tile.weights != tuple(size << bit for bit in range(len(tile.weights))):
        for offset in offsets + [1 << bit for bit, weight in enumerate(tile.weights) if weight % WORD_BYTES]:
            matter |= offset & -(width // size)
    everything = (*holding.registers, *holding.threads)
    alike = gf2.basis(offset & matter for offset in offsets)
    starts = gf2.span(gf2.remainder(alike, tile.offset(column) & matter) for column in everything)
    reports = (_phase(lanes, [start ^ offset for offset in offsets], tile, rule, width) for start in starts)
    return max(reports, key=lambda report: report.conflicts)


def _phase(lanes: Sequence[int], offsets: Sequence[int], tile: Placement, rule: BankRule, width: int) -> BankReport:
    by_bank: dict[int, dict[int, int]] = {}
    for lane, offset in zip(lanes, offsets):
        address = tile.byte_of(offset)
        by_bank.setdefault(address // WORD_BYTES % rule.banks, {})[lane] = address
    words = {bank: len({address // WORD_BYTES for address in users.values()}) for bank, users in by_bank.items()}
    collisions = (
        Collision(bank, tuple(users), tuple(users.values()))
        for bank, users in sorted(by_bank.items())
        if words[bank] > 1
    )
    return BankReport(max(words.values()) - 1, width, tuple(lanes), tuple(collisions))


def bank_conflicts(
    layout: Layout,
    shared: Layout,
    shape: Sequence[int],
    element_bytes: float,
    *,
    banks: str | None = None,
    store: bool = False,
) -> int:
    """Returns the extra wavefronts in the worst phase of a plain load or store, as `bank_report` finds them."""
    return bank_report(layout, shared, shape, element_bytes, banks=banks, store=store).conflicts


def conflict_view(
    layout: Layout,
    shared: Layout,
    shape: Sequence[int],
    element_bytes: float,
    *,
    banks: str | None = None,
    store: bool = False,
) -> View:
    """Returns a `view` of both layouts that states the `bank_report`, and marks the elements that collide in it."""
    report = bank_report(layout, shared, shape, element_bytes, banks=banks, store=store)
    shape, size, layout = in_whole_bytes(shape, element_bytes, layout)
    tile, linear = placement(shared, shape, size), distributed_bases(layout, shape)
    starts = [address for collision in report.collisions for address in collision.addresses]
    colliding = {start + step for start in starts for step in range(report.vector_bytes)}

    def marked(cell: Cell) -> Cell:
        assert cell.element is not None
        return replace(cell, is_marked=tile.byte_of(tile.offset(linear.flatten(cell.element))) in colliding)

    grids = view(layout, shape, shared, element_bytes=size, banks=banks)._grids
    note = "\nThe marked elements collide in the worst phase." if colliding else ""
    return View(tuple(grid.with_cells(marked) for grid in grids), f"{report}{note}")
