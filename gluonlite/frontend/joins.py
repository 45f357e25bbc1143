"""Matches up the values that a variable has on two paths that meet, such as the two arms of an `if`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from gluonlite import ir, layouts
from gluonlite.frontend.frame import plain
from gluonlite.ir import checks, ops
from gluonlite.language._builtin import builder, describe, emit
from gluonlite.language._constexpr import is_sequence
from gluonlite.language._promotion import holds, type_of_literals
from gluonlite.language._shapes import full
from gluonlite.language._structure import Leaf, part_name, parts, with_parts
from gluonlite.language._tensor import literal, shape_of, tensor


class Mismatch(Exception):
    """The two values differ in a way that no one IR value can stand for."""

    def __init__(self, name: str, first: Any, second: Any, fix: str) -> None:
        self.name, self.fix = name, fix
        self.first, self.second = (describe(x.type if isinstance(x, Leaf) else x) for x in (first, second))


def zip_values(function: Callable[[Any, Any, str], Any], first: Any, second: Any, name: str) -> Any:
    """Walks two values of one structure together, and returns `first` with its differing parts replaced.

    Wherever the two have run-time values or unequal numbers, the result has `function(one, other, their name)`.
    """
    a, b = plain(first), plain(second)
    a_parts, b_parts = parts(a), parts(b)
    if a_parts is not None and b_parts is not None and list(a_parts) == list(b_parts) and _is_same_kind(a, b):
        new = {key: zip_values(function, a_parts[key], b_parts[key], part_name(name, key)) for key in a_parts}
        result = first if all(new[key] is a_parts[key] for key in new) else with_parts(first, new)
        builder().changes.note_merged(a, b, plain(result))
        return result
    if a_parts is None and b_parts is None:
        if not (isinstance(a, Leaf) or isinstance(b, Leaf)) and _is_same_constant(a, b):
            builder().changes.note_merged(a, b, a)
            return first
        if all(isinstance(x, Leaf) or literal(x) is not None for x in (a, b)):
            return function(a, b, name)
    raise Mismatch(name, a, b, "give it one type on both paths; only tensors, numbers and buffers can differ in value")


def _is_same_kind(a: Any, b: Any) -> bool:
    """Lists and tuples are one kind of container, but named tuples must agree on their fields and methods."""
    if not is_sequence(a):
        return type(a) is type(b)
    if hasattr(a, "_make") and hasattr(b, "_make"):
        return type(a) is type(b)
    a_fields, b_fields = getattr(a, "_fields", ()), getattr(b, "_fields", ())
    return is_sequence(b) and (a_fields == b_fields or not (a_fields and b_fields))


def _is_same_constant(a: Any, b: Any) -> bool:
    """Unlike `==`, this tells 1 from 1.0, and 0.0 from -0.0."""
    x, y = literal(a), literal(b)
    if isinstance(x, float) and isinstance(y, float):
        return a is b or (x == y and math.copysign(1, x) == math.copysign(1, y))
    return a is b or (not isinstance(x, float) and not isinstance(y, float) and a == b)


def as_leaf(value: Any, other: Any, name: str) -> Leaf:
    """Returns `value` itself, or if it is a number, a run-time constant of a type that can join `other`."""
    if isinstance(value, Leaf):
        return value
    number = literal(value)
    if isinstance(other, tensor):
        element = other.dtype
        if element.is_floating() or (element.is_int() and isinstance(number, int) and holds(element, number)):
            return full(shape_of(other), number, element, getattr(other.handle.type, "layout", None))
    numbers = [x for x in (number, literal(other)) if x is not None]
    return full([], number, type_of_literals(*numbers))


def conform(value: Leaf, model: Leaf, name: str) -> ir.Value:
    """Returns the IR value of `value` in exactly the type of `model`. No data moves."""
    if value._family is not model._family or value.dtype != model.dtype or shape_of(value) != shape_of(model):
        fix = "give it one dtype and shape on both paths, with `.to(...)` or `gl.full`; `x = 0` is an int32 scalar"
        raise Mismatch(name, model, value, fix)
    have, want = value.handle.type, model.handle.type
    if have == want:
        return value.handle
    if not (isinstance(have, ir.TensorType) and checks.same_layout(have, want)):
        fix = "use one layout on both paths, with `gl.convert_layout`"
        raise Mismatch(name, model, value, fix if isinstance(have, ir.TensorType) else "use views of one type")
    resolved = layouts.is_resolved(have.layout) and layouts.is_resolved(want.layout)
    return emit(ops.convert_layout if resolved else ops.set_auto_layout, value, layout=want.layout)


def joined(first: Leaf, second: Leaf, handle: ir.Value) -> Leaf:
    """Makes the value after the paths meet. An accumulator that may be in flight, joined with a tensor, is a tensor."""
    return (second if isinstance(second, tensor) else first)._with_handle(handle)
