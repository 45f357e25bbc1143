"""`@declare`: one function gives an op's operands, attributes, checks and result types."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from gluonlite.ir.builder import Builder
from gluonlite.ir.checks import check_tensor
from gluonlite.ir.effects import Effect
from gluonlite.ir.graph import Op, Value
from gluonlite.ir.types import TensorType, element_of

DECLARATIONS: dict[str, Declaration] = {}

# Keywords that only spell out the result's type. They are not stored: the result has them.
_FROM_RESULT: dict[str, Callable[[Op], Any]] = {
    "type": lambda op: op.result.type,
    "element": lambda op: element_of(op.result.type),
    "shape": lambda op: op.result.type.shape,
    "layout": lambda op: op.result.type.layout,
    "types": lambda op: [element_of(result.type) for result in op.results],
    "result_types": lambda op: [result.type for result in op.results],
    "regions": lambda op: op.regions,
}

Effects = tuple[Effect, ...] | Callable[[Op], tuple[Effect, ...]]
Flows = Callable[[Op], Iterable[tuple[Value, Value]]]


class Declaration:
    """A declaration is a kind of op. Call it with a builder to add one.

    - `infer(builder, *operands, **attributes)` checks them, and returns the result's type, a list of types, or None.
    - `needs` is the target feature without which the op is refused.
    - `keeps_layout` says that all its tensor operands and results have one layout.
    - `follows` names the operand whose layout the result has, if the other operands have layouts of their own.
    - `flows(op)` lists pairs (source, destination) where control flow hands a value on unchanged.
    """

    def __init__(
        self,
        name: str,
        infer: Callable[..., Any],
        effects: Effects = (),
        needs: str | None = None,
        keeps_layout: bool = False,
        follows: str | None = None,
        flows: Flows = lambda op: (),
    ) -> None:
        self.name, self.infer, self.effects, self.needs = name, infer, effects, needs
        self.keeps_layout, self.follows, self.flows = keeps_layout, follows, flows
        _, *parameters = inspect.signature(infer).parameters.values()
        self.operand_names = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
        keywords = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
        self._result_keywords = [p.name for p in keywords if p.name in _FROM_RESULT]
        self.attribute_defaults = {p.name: p.default for p in keywords if p.name not in _FROM_RESULT}
        self._check_roles(() if callable(effects) else effects)
        DECLARATIONS[name] = self

    def _check_roles(self, effects: tuple[Effect, ...]) -> None:
        """A misspelt role would otherwise cost the op its barriers."""
        for role in (getattr(effect, field) for effect in effects for field in effect.roles):
            if role is not None and role not in self.operand_names and role not in self.attribute_defaults:
                raise TypeError(f"an effect of {self.name} names {role!r}, which is none of its operands or attributes")

    def __call__(self, builder: Builder, *operands: Any, **keywords: Any) -> Any:
        inputs = dict.fromkeys(self.operand_names)
        inputs.update(zip(self.operand_names, map(_frozen, operands)))
        keywords = {name: _frozen(value) for name, value in keywords.items()}
        types = self._infer(builder, inputs.values(), keywords)
        attributes = {name: keywords.get(name, default) for name, default in self.attribute_defaults.items()}
        op = Op(self, inputs, attributes, builder.location, keywords.get("regions", ()))
        op.results = tuple(Value(type, op) for type in _listed(types))
        if callable(self.effects):
            self._check_roles(op.effects)
        builder.block.ops.append(op)
        return None if types is None else list(op.results) if isinstance(types, list) else op.result

    def reinfer(self, builder: Builder, op: Op) -> list[Any]:
        """Checks an existing op again, and returns the result types that its present operands give."""
        keywords = op.attributes | {name: _FROM_RESULT[name](op) for name in self._result_keywords}
        return _listed(self._infer(builder, op.inputs.values(), keywords))

    def _infer(self, builder: Builder, operands: Iterable[Any], keywords: dict[str, Any]) -> Any:
        if self.needs:
            builder.require(self.needs, self.name.removeprefix("gl."))
        types = self.infer(builder, *operands, **keywords)
        for type in _listed(types):
            if isinstance(type, TensorType):
                check_tensor(type, builder.target.warp_size, builder.num_warps, builder.options.num_ctas)
        return types


def _listed(types: Any) -> list[Any]:
    return types if isinstance(types, list) else [] if types is None else [types]


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def declare(name: str, *effects: Effect, **options: Any) -> Callable[[Callable[..., Any]], Declaration]:
    """Declares an op. Effects that depend on its attributes go in a function, as `effects=`."""
    options.setdefault("effects", effects)
    return lambda infer: Declaration(name, infer, **options)
