"""The tile IR. Internal.

A `Kernel` holds a `Block` of `Op`s, and an op may hold blocks of its own. `mlir.py` writes this graph as MLIR and
reads it back. Each op is declared once, in `ops/`, with its checks, result types and memory effects. Calling a
declaration adds the op at the builder's position:

    x = ops.arange(builder, start=0, shape=(128,), layout=layout)
    y = ops.addi(builder, x, x)

Positional arguments are operands: a `Value`, `None` where optional, or a sequence of values. Keywords are attributes.
A call returns a `Value`, a list of them if the op may have several results, or `None`. An op with regions takes
finished blocks:

    body = Block([int32, y.type])
    with builder.inside(body):
        index, carried = body.arguments
        ops.yield_(builder, [ops.addi(builder, carried, y)])
    (total,) = ops.for_(builder, start, stop, step, [y], regions=[body])

Integers are signless: ops that care have a signed and an unsigned form, or a `signed` attribute. Nothing broadcasts
by itself: elementwise operands are all scalars, or all tensors of one shape with layouts that mean the same map.
An unresolved layout (`AutoLayout`, `CoalescedLayout`) agrees with any other until lowering resolves it.
"""

from gluonlite.ir import ops
from gluonlite.ir.builder import Builder
from gluonlite.ir.graph import Block, Kernel, Op, Value
from gluonlite.ir.types import (
    BufferType,
    DescriptorType,
    SharedType,
    TensorMemoryType,
    TensorType,
    Type,
    element_of,
    pointee_bytes,
    signless,
)

__all__ = [
    "Block",
    "BufferType",
    "Builder",
    "DescriptorType",
    "Kernel",
    "Op",
    "SharedType",
    "TensorMemoryType",
    "TensorType",
    "Type",
    "Value",
    "element_of",
    "ops",
    "pointee_bytes",
    "signless",
]
