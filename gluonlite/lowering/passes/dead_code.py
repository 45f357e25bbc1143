"""Drops ops whose results are unused and which at most read memory."""

from __future__ import annotations

from gluonlite.ir import Block, Op, Value, ops
from gluonlite.ir.effects import Access, Global


def _must_run(op: Op) -> bool:
    if op.declaration is ops.while_:  # it may never end
        return True
    return any(type(effect) not in (Access, Global) or effect.writes for effect in op.effects) or any(  # type: ignore[attr-defined]
        _must_run(inner) for region in op.regions for inner in region.ops
    )


def remove_dead_code(block: Block, used: set[Value] | None = None) -> None:
    used = set() if used is None else used
    kept = []
    for op in reversed(block.ops):
        if op.declaration in (ops.yield_, ops.condition) or not used.isdisjoint(op.results) or _must_run(op):
            for region in op.regions:
                remove_dead_code(region, used)
            used.update(op.operands)
            kept.append(op)
    block.ops = kept[::-1]
