"""Chooses the mbarrier arrivals that each warp makes for itself, so that no barrier need come before them.

An arrival of count 1 speaks for a whole partition. One thread can make it after a barrier; or each of W warps can
arrive, if every count on that mbarrier is multiplied by W. The second is right as long as no warp runs a whole phase
ahead. PTX already demands that a phase is seen to end before anyone arrives in the next, and every warp does its own
waiting, so it is enough that each loop around the arrival also waits or synchronises.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from gluonlite.ir import Kernel, Op, ops
from gluonlite.ir.effects import Arrives, Initialises, Synchronises, Waits
from gluonlite.lowering.passes.aliases import Aliases
from gluonlite.lowering.passes.dataflow import LOOPS, walk_with_warps


@dataclass
class Arrivals:
    by_warp: set[Op] = field(default_factory=set)
    """Each warp makes its own share of these arrivals."""
    scale: dict[Op, int] = field(default_factory=dict)
    """For each allocation of mbarriers, this many hardware arrivals stand for one of the author's."""


def _waits_in_each_iteration(loop: Op) -> bool:
    return any(op.has(Waits, Synchronises) for op in loop.nested())


def _allows_scaling(op: Op, effect: Arrives | Initialises, kernel: Kernel) -> bool:
    """Says whether the op's count can be multiplied by any number of warps."""
    if isinstance(effect, Arrives) and not effect.scales:
        return False
    return effect.count is None or op[effect.count] <= ops.MAX_MBARRIER_COUNT // kernel.target.max_threads


def plan_arrivals(kernel: Kernel, aliases: Aliases) -> Arrivals:
    """Chooses the arrivals that go by warp, and what the counts on each allocation of mbarriers are multiplied by."""
    # A family is a set of allocations that must have one scale, because some view may refer to any of them.
    family: dict[Op, frozenset[Op]] = {}
    candidates: list[tuple[Op, Op, int]] = []
    unscalable: set[Op] = set()
    for op, warps, around in walk_with_warps(kernel):
        for effect in (effect for effect in op.effects if isinstance(effect, Arrives | Initialises)):
            owners = aliases.owners(op[effect.operand])
            merged = frozenset(owners).union(*(family.get(owner, ()) for owner in owners))
            family |= dict.fromkeys(merged, merged)
            if not _allows_scaling(op, effect, kernel):
                unscalable |= owners
            elif isinstance(effect, Arrives) and effect.by == "partition" and warps > 1:
                loops = (outer for outer in around if outer.declaration in LOOPS)
                if all(map(_waits_in_each_iteration, loops)):
                    candidates += [(op, owner, warps) for owner in owners]
    arrivals = Arrivals()
    for op, owner, warps in candidates:
        if unscalable.isdisjoint(family[owner]):
            arrivals.by_warp.add(op)
            arrivals.scale |= dict.fromkeys(family[owner], max(warps, arrivals.scale.get(owner, 1)))
    return arrivals
