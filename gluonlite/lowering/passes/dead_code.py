"""Drops ops whose results are unused and which at most read memory."""

from __future__ import annotations

from gluonlite.ir import Block, Op, Value, ops
from gluonlite.ir.effects import Access, Global


def only_reads(op: Op) -> bool:
    """Says whether it has no effect but to read memory, and is sure to end."""
    return (
        op.declaration is not ops.while_
        and all(type(effect) in (Access, Global) and not effect.writes for effect in op.effects)  # type: ignore[attr-defined]
        and all(only_reads(inner) for region in op.regions for inner in region.ops)
    )


def remove_dead_code(block: Block, used: set[Value] | None = None) -> None:
    used = set() if used is None else used
    kept = []
    for op in reversed(block.ops):
        if op.declaration in (ops.yield_, ops.condition) or not used.isdisjoint(op.results) or not only_reads(op):
            for region in op.regions:
                remove_dead_code(region, used)
            used.update(op.operands)
            kept.append(op)
    block.ops = kept[::-1]
