"""Finds the ops that depend on the rank of the CTA that runs them.

A cluster is one program, so its CTAs are taken to agree on every scalar, and on every element that several hold. Of
those, one CTA makes the store or the atomic for all. That no longer holds for what is computed from a CTA's rank.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from gluonlite.ir import Kernel, Op, Value, ops
from gluonlite.ir.effects import Access
from gluonlite.lowering.passes.aliases import Aliases
from gluonlite.lowering.passes.dataflow import walk_with_warps


@dataclass
class PerCta:
    ops: set[Op] = field(default_factory=set)
    """Each CTA makes the accesses of these ops for itself."""
    branches: set[Op] = field(default_factory=set)
    """The CTAs may take different paths through these loops and branches."""


def _deciding(op: Op) -> list[Value]:
    """Returns the values that choose the path through a loop or a branch."""
    if op.declaration is ops.for_:
        return [op["start"], op["stop"], op["step"]]
    if op.declaration is ops.while_:
        return [op.regions[0].ops[-1]["condition"]]
    return [op["condition"]] if op.declaration is ops.if_ else []


def find_per_cta(kernel: Kernel, aliases: Aliases) -> PerCta:
    found = PerCta()
    varying: set[Value | Op] = {op.result for op in kernel.body.walk() if op.declaration is ops.cta_rank}
    """It holds values, and the allocations that such values were written to."""
    count = 0
    while count < (count := len(varying) + len(found.ops) + len(found.branches)):
        for op, _, around in walk_with_warps(kernel):
            varying.update(destination for source, destination in op.declaration.flows(op) if source in varying)
            if not varying.isdisjoint(_deciding(op)):
                found.branches.add(op)
                varying.update(op.results, *(region.arguments for region in op.regions))
            elif not _deciding(op) and op.declaration is not ops.warp_specialize:
                accesses = [(effect, aliases.owners(op[effect.operand])) for effect in op.effects_of(Access)]
                read = (owner for effect, owners in accesses if not effect.writes for owner in owners)
                inputs = [*op.operands, *read, *(value for inner in op.nested() for value in inner.operands)]
                if not varying.isdisjoint(inputs) or not found.branches.isdisjoint(around):
                    found.ops.add(op)
                    varying.update(op.results, *(owners for effect, owners in accesses if effect.writes))
    return found
