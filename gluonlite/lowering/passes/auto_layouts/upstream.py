"""Finds what a value is computed from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from gluonlite.ir import Kernel, TensorType, Value


def upstream_in(kernel: Kernel) -> Callable[[Iterable[Value]], set[Value]]:
    """Returns a function that gives some tensors and all those that they come from, through loops and branches too."""
    sources: dict[Value, list[Value]] = defaultdict(list)
    for op in kernel.body.walk():
        flows = list(op.declaration.flows(op)) or [
            (operand, result) for operand in op.operands for result in op.results
        ]
        for source, destination in flows:
            if isinstance(source.type, TensorType):
                sources[destination].append(source)

    def upstream(values: Iterable[Value]) -> set[Value]:
        found = set(values)
        waiting = list(found)
        while waiting:
            new = set(sources[waiting.pop()]) - found
            waiting += new
            found |= new
        return found

    return upstream
