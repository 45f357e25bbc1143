"""Puts the timeline's markers into a kernel, and takes them out again before the passes run."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from gluonlite.core import dtypes
from gluonlite.ir import Block, Builder, Kernel, Op, ops

MARKERS = (ops.scope_start, ops.scope_end, ops.record_timeline)


def request_timeline(kernel: Kernel, clusters: int, capacity: int) -> None:
    """Gives the kernel a pointer to its logs, and a parameter for the number of each cluster that is to record."""
    logs = kernel.add_parameter("timeline", dtypes.pointer_type(dtypes.int8), divisor=16)
    chosen = [kernel.add_parameter(f"timeline.clusters[{index}]", dtypes.int64) for index in range(clusters)]
    ops.record_timeline(Builder(kernel), logs, chosen, capacity=capacity)


@dataclass
class Markers:
    """This remembers the markers that were taken out of a kernel."""

    request: Op | None = None
    blocks: dict[Block, list[Op]] = field(default_factory=dict)
    """These blocks had markers, and each has its ops as they were then."""

    def anchors(self) -> tuple[dict[Op, list[Op]], dict[Op, list[Op]]]:
        """Returns the scope markers to act on before each op, and after each, now that the passes have run.

        A marker follows the nearest op before it that has survived. So a barrier that was placed before the first op
        of a scope is inside the scope.
        """
        before: dict[Op, list[Op]] = defaultdict(list)
        after: dict[Op, list[Op]] = defaultdict(list)
        for block, original in self.blocks.items():
            if surviving := lowered_ops(block):
                here, survivors = before[surviving[0]], set(surviving)
                for op in original:
                    if op in survivors:
                        here = after[op]
                    elif op.declaration in (ops.scope_start, ops.scope_end):
                        here.append(op)
        return before, after


def lowered_ops(block: Block) -> list[Op]:
    return [op for op in block.ops if op.declaration not in (ops.yield_, ops.condition)]


def take_markers(kernel: Kernel) -> Markers:
    """Removes the markers, so that every later pass decides just as it would without them."""
    markers = Markers()
    for block in kernel.blocks():
        if found := [op for op in block.ops if op.declaration in MARKERS]:
            markers.request = next((op for op in found if op.declaration is ops.record_timeline), markers.request)
            markers.blocks[block], block.ops = block.ops, [op for op in block.ops if op.declaration not in MARKERS]
    return markers
