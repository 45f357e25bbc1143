"""Inline assembly that each thread runs once, on all its registers."""

from __future__ import annotations

from collections.abc import Sequence

from gluonlite import layouts
from gluonlite.core.errors import CompilationError
from gluonlite.ir.builder import Builder
from gluonlite.ir.declare import declare
from gluonlite.ir.effects import Access, Effect
from gluonlite.ir.graph import Op, Value
from gluonlite.ir.types import DescriptorType, SharedType, TensorType, Type


def assembly_keys(type: Type) -> list[int]:
    """Returns the key of each operand that a value becomes. They follow the layout's registers, repeats too."""
    if isinstance(type, DescriptorType) or (isinstance(type, TensorType) and not layouts.is_resolved(type.layout)):
        raise CompilationError(
            f"inline_asm cannot take or give {type}",
            cause="it works on scalars, views of shared memory, and tensors whose registers are known",
            fix="give each tensor a layout of its own, or use `gl.inline_asm_elementwise`",
        )
    if not isinstance(type, TensorType):
        return [0]
    held = set(layouts.registers(type.layout, type.shape))
    return [
        key for key in layouts.gf2.combinations(type.layout.to_linear(type.shape).columns("register")) if key in held
    ]


def _effects(op: Op) -> tuple[Effect, ...]:
    """Assembly that is not pure may read and write the buffers that it is given."""
    if op["pure"]:
        return ()
    return (Access("arguments", writes=True),) if _takes_a_buffer(op["arguments"]) else (Effect(),)


def _takes_a_buffer(arguments: Sequence[Value]) -> bool:
    return any(isinstance(argument.type, SharedType) for argument in arguments)


@declare("gl.thread_asm", effects=_effects)
def thread_asm(
    b: Builder, arguments: tuple[Value, ...], *, text: str, constraints: str, pure: bool, result_types: Sequence[Type]
) -> list[Type]:
    """Each register of the results, and then of the arguments, is one operand. A view is its 32-bit address."""
    for type in (*result_types, *(argument.type for argument in arguments)):
        assembly_keys(type)
    if pure and _takes_a_buffer(arguments):
        raise CompilationError(
            "pure assembly cannot take a view of shared memory",
            cause="it may be moved past the barriers and stores that make the view's contents right",
            fix="pass `is_pure=False`",
        )
    return list(result_types)
