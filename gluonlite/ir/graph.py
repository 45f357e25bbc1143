"""Values, ops, blocks and kernels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from gluonlite.core.dtypes import dtype, int1
from gluonlite.core.location import Location
from gluonlite.core.target import Options, Target
from gluonlite.ir.types import BufferType, Type, signless

if TYPE_CHECKING:
    from gluonlite.ir.declare import Declaration
    from gluonlite.ir.effects import Effect

_Kind = TypeVar("_Kind", bound="Effect")


class Value:
    """A value is an op's result, or a block's argument (whose `op` is None).

    `name` is the author's variable, if any.
    """

    __slots__ = ("name", "op", "type")

    def __init__(self, type: Type, op: Op | None = None, name: str = "") -> None:
        self.type: Any = signless(type) if isinstance(type, dtype) else type
        self.op = op
        self.name = name

    @property
    def constant(self) -> Any:
        """Returns the number if this is a scalar constant or a tensor filled with one, and otherwise None."""
        op = self.op
        if op is not None and op.name == "gl.splat":
            return op["value"].constant
        return op["value"] if op is not None and op.name == "arith.constant" else None

    def describe(self, otherwise: str) -> str:
        """Returns the words with which a message should mention this value."""
        return f"`{self.name}`" if self.name else otherwise


Operand = Value | tuple[Value, ...] | None


@dataclass(eq=False, slots=True)
class Op:
    """An op is one operation. `op[name]` is the operand or attribute that its declaration calls `name`."""

    declaration: Declaration
    inputs: dict[str, Operand]
    attributes: dict[str, Any]
    location: Location
    regions: tuple[Block, ...] = ()
    results: tuple[Value, ...] = ()

    def __getitem__(self, name: str) -> Any:
        return self.inputs[name] if name in self.inputs else self.attributes[name]

    @property
    def name(self) -> str:
        return self.declaration.name

    @property
    def result(self) -> Value:
        (result,) = self.results
        return result

    @property
    def operands(self) -> list[Value]:
        values: list[Value] = []
        for operand in self.inputs.values():
            if isinstance(operand, Value):
                values.append(operand)
            elif operand:
                values += operand
        return values

    @property
    def conditions(self) -> list[Value]:
        """Returns the boolean scalars among the operands, any of which may turn the op off."""
        return [value for value in self.operands if value.type == int1]

    @property
    def effects(self) -> tuple[Effect, ...]:
        effects = self.declaration.effects
        return effects(self) if callable(effects) else effects

    def has(self, *kinds: type[Effect]) -> bool:
        """Says whether it has an effect of one of these kinds."""
        return any(isinstance(effect, kinds) for effect in self.effects)

    def effects_of(self, kind: type[_Kind]) -> list[_Kind]:
        return [effect for effect in self.effects if isinstance(effect, kind)]

    @property
    def viewed(self) -> Value | None:
        """Returns the buffer that the result is a view of.

        An op whose one result is a buffer views the buffer among its operands.
        """
        if len(self.results) != 1 or not isinstance(self.result.type, BufferType) or any(self.declaration.flows(self)):
            return None
        return next((value for value in self.operands if isinstance(value.type, BufferType)), None)

    def nested(self) -> Iterator[Op]:
        """Yields every op inside this one."""
        for region in self.regions:
            yield from region.walk()


class Block:
    """A block holds ops in order. Inside another op, the last one hands values back."""

    def __init__(self, argument_types: Iterable[Type] = ()) -> None:
        self.arguments = [Value(type) for type in argument_types]
        self.ops: list[Op] = []

    @property
    def yielded(self) -> tuple[Value, ...]:
        return self.ops[-1]["values"]

    def walk(self) -> Iterator[Op]:
        """Yields every op in here, each before the ops that it holds."""
        for op in self.ops:
            yield op
            if op.regions:
                yield from op.nested()

    def captures(self) -> list[Value]:
        """Returns the values used in here but defined outside, in order of first use."""
        inside = set(self.arguments)
        used: dict[Value, None] = {}
        for op in self.walk():
            used.update(dict.fromkeys(op.operands))
            inside.update(op.results, *(region.arguments for region in op.regions))
        return [value for value in used if value not in inside]


@dataclass(eq=False)
class Kernel:
    """A kernel is a body with its parameters and its target. The body has no terminator."""

    name: str
    target: Target
    options: Options
    location: Location
    body: Block = field(default_factory=Block)
    divisors: list[int] = field(default_factory=list)
    """Each parameter's value or address is a multiple of its number here."""

    def blocks(self) -> list[Block]:
        """Returns the body and every region within it, outer ones first. The caller may go on to change their ops."""
        return [self.body, *(region for op in self.body.walk() for region in op.regions)]

    def add_parameter(self, name: str, type: Type, divisor: int = 1) -> Value:
        self.body.arguments.append(Value(type, name=name))
        self.divisors.append(divisor)
        return self.body.arguments[-1]
