"""Reruns the checks of every op in a kernel that was read from text.

MLIR verifies its own ops, but knows nothing of ours. Their declarations do, so each is called again on what was read.
"""

from __future__ import annotations

from typing import Any

from gluonlite.core.errors import CompilationError, Error
from gluonlite.ir import checks, ops
from gluonlite.ir.builder import Builder
from gluonlite.ir.graph import Block, Kernel, Op, Value
from gluonlite.ir.types import TensorType, Type, element_of

_TERMINATORS = (ops.yield_, ops.condition)
_ATTRIBUTE_TYPES = {"int": int, "bool": bool, "str": str}


def verify(kernel: Kernel) -> None:
    """Raises the error that tracing would have raised for the first op that is wrong."""
    _verify_block(Builder(kernel), kernel.body)


def _verify_block(builder: Builder, block: Block) -> None:
    for op in block.ops:
        try:
            with checks.blaming(op):
                _verify_regions(builder, op)
                _verify_op(builder, op, is_last=op is block.ops[-1] and block is not builder.kernel.body)
        except Error:
            raise
        except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise _malformed(op, f"its check fails with {error!r}") from None


def _verify_regions(builder: Builder, op: Op) -> None:
    for region, num_warps in zip(op.regions, ops.region_warps(op, builder.num_warps), strict=True):
        if not region.ops or region.ops[-1].declaration not in _TERMINATORS:
            raise _malformed(op, "one of its regions does not end in a yield")
        with builder.inside(region, num_warps):
            _verify_block(builder, region)


def _verify_op(builder: Builder, op: Op, is_last: bool) -> None:
    if op.declaration in _TERMINATORS and not is_last:
        raise _malformed(op, "it does not end a region")
    for name, value in op.attributes.items():
        wanted = op.declaration.infer.__annotations__.get(name, "")
        if not _is_a(value, wanted):
            raise _malformed(op, f"its attribute `{name}` is {value!r}, but must be {wanted}")
    inferred = op.declaration.reinfer(builder, op)
    if len(inferred) != len(op.results) or not all(map(_agrees, inferred, op.results)):
        stated = ", ".join(str(result.type) for result in op.results)
        raise _malformed(op, f"it gives ({', '.join(map(str, inferred))}), but the text says ({stated})")


def _is_a(value: Any, annotation: str) -> bool:
    """Checks an attribute against the plain annotations, such as `int` and `tuple[int, ...]`. Others pass."""
    if annotation.startswith("tuple[") and annotation.endswith(", ...]"):
        return isinstance(value, tuple) and all(_is_a(item, annotation[6:-6]) for item in value)
    return isinstance(value, _ATTRIBUTE_TYPES.get(annotation, object))


def _agrees(inferred: Type, result: Value) -> bool:
    """Two layouts of a tensor agree if they mean the same, however they are written."""
    own = Value(inferred).type
    if not (isinstance(own, TensorType) and isinstance(result.type, TensorType)):
        return own == result.type
    alike = (element_of(own), own.shape) == (element_of(result.type), result.type.shape)
    return alike and checks.same_layout(own, result.type)


def _malformed(op: Op, cause: str) -> CompilationError:
    return CompilationError(
        f"this `{op.name}` is not valid tile IR",
        cause=cause,
        fix="pass the text of `asm['mlir']`",
        location=op.location,
    )
