"""Finds the loads during which a block's warps can keep in step at almost no cost.

Warps that interleave along a row drift apart as they load it, and DRAM serves the row a little faster in address order.
Barriers within the load restore that order, but make every warp wait for the slowest. So they go only in loads whose
warps are about to meet anyway, as in a reduction, with nothing written before. There they order nothing that was
unordered, and so hide no race.
"""

from __future__ import annotations

import math

from gluonlite.ir import Kernel, Op, TensorType, Value, ops, pointee_bytes
from gluonlite.lowering.passes.barriers import Memory
from gluonlite.lowering.passes.dead_code import only_reads

_MOST_BYTES = 16 << 10
"""Few larger blocks fit in a multiprocessor, too few to hide each other's waits."""


def _loads_behind(op: Op, earlier: list[Op]) -> set[Op]:
    """The loads of tensors that the operands of `op` are computed from."""
    needed: set[Value] = set(op.operands)
    for other in reversed(earlier):
        if not needed.isdisjoint(other.results):
            needed.update(other.operands)
    loads = (other for other in earlier if other.declaration is ops.load)
    return {load for load in loads if load.result in needed and isinstance(load.result.type, TensorType)}


def paced_loads(kernel: Kernel, memory: Memory) -> set[Op]:
    """The loads that lead to the kernel's first exchange between warps, if they are small."""
    for index, op in enumerate(kernel.body.ops):
        if not only_reads(op):
            break
        if memory.exchanges(op):
            loads = _loads_behind(op, kernel.body.ops[:index])
            size_bytes = sum(math.prod(load.result.type.shape) * pointee_bytes(load["pointer"].type) for load in loads)
            return loads if size_bytes <= _MOST_BYTES else set()
    return set()
