"""Which bytes of which allocations each shared view may refer to."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from gluonlite.ir import Kernel, Op, SharedType, Value, ops
from gluonlite.ir.graph import Operand


class Span(NamedTuple):
    """Bytes `start` to `end` of what the op `owner` allocates: a buffer, or its own scratch."""

    owner: Op
    start: int
    end: int


class Aliases:
    def __init__(self, kernel: Kernel) -> None:
        self._spans: dict[Value, frozenset[Span]] = defaultdict(frozenset)
        relevant = [op for op in kernel.body.walk() if any(isinstance(v.type, SharedType) for v in op.results)]
        changed = True
        while changed:
            before = dict(self._spans)
            for op in relevant:
                self._visit(op)
            changed = before != self._spans

    def _visit(self, op: Op) -> None:
        if op.declaration is ops.shared_alloc:
            self._spans[op.result] = frozenset([Span(op, 0, op.result.type.size_bytes)])
        elif "source" in op.inputs:
            self._spans[op.result] = frozenset(_narrowed(op, span) for span in self._spans[op["source"]])
        for source, destination in op.declaration.flows(op):
            if isinstance(source.type, SharedType):
                self._spans[destination] |= self._spans[source]

    def spans(self, operand: Operand) -> frozenset[Span]:
        """Empty for anything that is not a shared view."""
        values = operand if isinstance(operand, tuple) else (operand,)
        return frozenset().union(*(self._spans.get(value, ()) for value in values if value is not None))

    def owners(self, operand: Operand) -> set[Op]:
        return {span.owner for span in self.spans(operand)}


def _narrowed(op: Op, span: Span) -> Span:
    """A constant choice of stages, out of a view whose place is known exactly, has a place of its own."""
    source = op["source"].type
    if op.declaration is ops.shared_index:
        dim, first = 0, op["index"].constant
    elif op.declaration is ops.shared_slice:
        dim, first = op["dim"], op["start"]
    elif op.declaration is ops.shared_reinterpret and span.end - span.start == source.size_bytes:
        return span._replace(end=span.start + op.result.type.size_bytes)
    else:
        return span
    if dim or first is None or not source.stage_rank or span.end - span.start != source.size_bytes:
        return span
    start = span.start + first * source.stride_bytes(0)
    return Span(span.owner, start, start + op.result.type.size_bytes)
