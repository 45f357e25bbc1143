"""Chooses the mbarrier arrivals that each warp makes for itself, so that no barrier need come before them.

An arrival of count 1 speaks for a whole partition. One thread can make it after a barrier; or each of W warps can
arrive, if every count on that mbarrier is multiplied by W. The second is right as long as no warp runs a whole phase
ahead. PTX already demands that a phase is seen to end before anyone arrives in the next, and every warp does its own
waiting, so it is enough that each loop around the arrival also waits or synchronises.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from gluonlite.ir import Kernel, Op, ops
from gluonlite.ir.effects import Arrives, Synchronises, Waits
from gluonlite.lowering.passes.aliases import Aliases
from gluonlite.lowering.passes.dataflow import LOOPS, walk_with_warps


@dataclass
class Arrivals:
    by_warp: set[Op] = field(default_factory=set)
    scale: dict[Op, int] = field(default_factory=dict)
    """By allocation. Those that one view may refer to have the same."""


def _paces_itself(loop: Op) -> bool:
    return any(op.has(Waits, Synchronises) for op in loop.nested())


def plan_arrivals(kernel: Kernel, aliases: Aliases) -> Arrivals:
    family: dict[Op, frozenset[Op]] = {}
    candidates: list[tuple[Op, Op, int]] = []
    fixed: set[Op] = set()
    largest = ops.MAX_MBARRIER_COUNT // kernel.target.max_threads
    for op, warps, around in walk_with_warps(kernel):
        owners = aliases.owners(op.inputs.get("barrier"))
        merged = frozenset(owners).union(*(family.get(owner, ()) for owner in owners))
        family |= dict.fromkeys(merged, merged)
        kinds = {effect.by for effect in op.effects if isinstance(effect, Arrives)}
        if "threads" in kinds or op.attributes.get("count", 0) > largest:
            fixed |= owners
        elif "partition" in kinds and warps > 1 and all(_paces_itself(o) for o in around if o.declaration in LOOPS):
            candidates += [(op, owner, warps) for owner in owners]
    arrivals = Arrivals()
    for op, owner, warps in candidates:
        if fixed.isdisjoint(family[owner]):
            arrivals.by_warp.add(op)
            arrivals.scale |= dict.fromkeys(family[owner], max(warps, arrivals.scale.get(owner, 1)))
    return arrivals
