"""Finds the waits that end the accesses of Blackwell's tensor cores.

Such an access is *tracked*: it is over when a later commit has arrived on an mbarrier, and a wait has seen that. The
access ends at a known place if one of these is sure to follow it:

- A commit, and then a wait on the same mbarrier.
- A load of what it wrote. That would race unless a wait before it had ended the access.

Otherwise, as in a pipeline that waits for an earlier iteration's product, it may last until any wait on any mbarrier
that a commit signals.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from gluonlite.ir import Kernel, Op, Value, ops
from gluonlite.ir.effects import Access, Arrives, AsyncAccess, Waits
from gluonlite.lowering.passes.aliases import Aliases, identity
from gluonlite.lowering.passes.dataflow import LOOPS, walk_with_warps


def committed_barriers(kernel: Kernel, aliases: Aliases) -> set[Op]:
    """Returns the allocations of the mbarriers that commits arrive on."""
    commits = ((op, effect) for op in kernel.body.walk() for effect in op.effects_of(Arrives) if effect.tracks)
    return aliases.owners(tuple(op[effect.operand] for op, effect in commits))


def _is_part_of(view: Value, wholes: set[Hashable]) -> bool:
    if identity(view) in wholes:
        return True
    return view.op is not None and view.op.declaration is ops.tmem_slice and _is_part_of(view.op["source"], wholes)


def _sure_end(kernel: Kernel, op: Op, around: tuple[Op, ...]) -> list[Op]:
    """Returns the wait that is sure to end what `op` starts, and the loops and branches that are left on the way."""
    written = {identity(op[effect.operand]) for effect in op.effects_of(AsyncAccess) if effect.writes}
    committed: set[Hashable] = set()
    left: list[Op] = []
    waits: list[Op] = []
    for outer in (*reversed(around), None):
        block = next(block for block in (outer.regions if outer else [kernel.body]) if op in block.ops)
        for later in block.ops[block.ops.index(op) + 1 :]:
            waits += [wait for wait in (later, *later.nested()) if wait.has(Waits)]
            if later.conditions:
                continue
            committed.update(identity(later[effect.operand]) for effect in later.effects_of(Arrives) if effect.tracks)
            if any(identity(later[effect.operand]) in committed for effect in later.effects_of(Waits)):
                return [*left, later]
            loads = [] if later.has(AsyncAccess) else later.effects_of(Access)
            if any(_is_part_of(later[effect.operand], written) for effect in loads):
                return [*left, *(waits or [later])]
        if outer is None or outer.declaration is ops.warp_specialize:
            break
        op = outer
        left.append(outer)
    return []


def tracked_until(kernel: Kernel, aliases: Aliases) -> Iterator[tuple[Op, list[Op]]]:
    """Yields each op with a tracked access, and the later ops during which that access may still be under way."""
    barriers = committed_barriers(kernel, aliases)
    order = {op: number for number, op in enumerate(kernel.body.walk())}
    waits = [op for op in order for effect in op.effects_of(Waits) if aliases.owners(op[effect.operand]) & barriers]
    for op, _, around in walk_with_warps(kernel):
        if any(effect.tracked for effect in op.effects_of(AsyncAccess)):
            repeating = [outer for outer in around if outer.declaration in (*LOOPS, ops.warp_specialize)]
            later = [wait for wait in waits if order[wait] > order[(*repeating, op)[0]]]
            yield op, _sure_end(kernel, op, around) or [*repeating, *(later or kernel.body.ops[-1:])]
