"""Which bytes of which allocations each view may refer to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

from gluonlite.ir import BufferType, Kernel, Op, Value, ops
from gluonlite.ir.graph import Operand


class Span(NamedTuple):
    """A span is bytes `start` to `end` of what the op `owner` allocates, which is a buffer or its own scratch."""

    owner: Op
    start: int
    end: int


class Aliases:
    """Follows each allocation through the views of it, and through the loops and branches that hand those on."""

    def __init__(self, kernel: Kernel) -> None:
        self._spans: dict[Value, frozenset[Span]] = defaultdict(frozenset)
        relevant = [op for op in kernel.body.walk() if any(isinstance(v.type, BufferType) for v in op.results)]
        changed = True
        while changed:
            before = dict(self._spans)
            for op in relevant:
                self._visit(op)
            changed = before != self._spans

    def _visit(self, op: Op) -> None:
        if op.declaration in ops.ALLOCATIONS:
            self._spans[op.result] = frozenset([Span(op, 0, op.result.type.size_bytes)])
        elif op.viewed is not None:
            self._spans[op.result] = frozenset(_narrowed(op, op.viewed.type, span) for span in self._spans[op.viewed])
        for source, destination in op.declaration.flows(op):
            if isinstance(source.type, BufferType):
                self._spans[destination] |= self._spans[source]

    def spans(self, operand: Operand) -> frozenset[Span]:
        """Returns the bytes that the operand may refer to, which are none unless it is a view."""
        values = operand if isinstance(operand, tuple) else (operand,)
        return frozenset().union(*(self._spans.get(value, ()) for value in values if value is not None))

    def owners(self, operand: Operand) -> set[Op]:
        """Returns the allocations that the operand may be a view of."""
        return {span.owner for span in self.spans(operand)}


def identity(view: Value) -> Hashable:
    """Returns something that is equal for views that are surely the same."""
    op = view.op
    if op is not None and op.declaration in (ops.shared_index, ops.tmem_index):
        return identity(op["source"]), op["index"]
    return view


def _narrowed(op: Op, source: BufferType, span: Span) -> Span:
    """Returns where a view may lie, given that its source lies in `span`. Any other kind of view may lie anywhere."""
    size = op.result.type.size_bytes
    exact = span.end - span.start == source.size_bytes
    if op.declaration in (ops.shared_reinterpret, ops.tmem_reinterpret):
        # A slice may start anywhere in its tile.
        end = span.end + size - (source.size_bytes if source.is_whole else 0)
        return span._replace(end=min(end, span.owner.result.type.size_bytes))
    if op.declaration in (ops.shared_index, ops.tmem_index):
        first = op["index"].constant
    else:
        first = op["start"] if op.declaration is ops.shared_slice and op["dim"] == 0 else None
    if first is None or not source.stage_rank or not exact:
        return span
    start = span.start + first * source.stride_bytes(0)
    return Span(span.owner, start, start + size)
