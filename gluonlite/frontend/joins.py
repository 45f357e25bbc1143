"""Matches the values that a variable has on two paths that meet."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gluonlite import ir, layouts
from gluonlite.frontend.frame import plain
from gluonlite.ir import checks, ops
from gluonlite.language._builtin import describe, emit
from gluonlite.language._constexpr import is_sequence
from gluonlite.language._promotion import holds, literal_type
from gluonlite.language._shapes import full
from gluonlite.language._structure import Leaf, part_name, parts, with_parts
from gluonlite.language._tensor import literal, shape_of, tensor


class Mismatch(Exception):
    """No one IR value can stand for both."""

    def __init__(self, name: str, first: Any, second: Any, fix: str) -> None:
        self.name, self.fix = name, fix
        self.first, self.second = (describe(x.type if isinstance(x, Leaf) else x) for x in (first, second))


def zip_values(function: Callable[[Any, Any, str], Any], first: Any, second: Any, name: str) -> Any:
    """`first`, with `function(its part, the other's part, name)` wherever there are two leaves or unequal numbers."""
    a, b = plain(first), plain(second)
    mine, theirs = parts(a), parts(b)
    if mine is not None and theirs is not None and mine.keys() == theirs.keys():
        if is_sequence(a) or type(a) is type(b):
            new = {key: zip_values(function, mine[key], theirs[key], part_name(name, key)) for key in mine}
            return first if all(new[key] is mine[key] for key in new) else with_parts(first, new)
    elif mine is theirs is None:
        constants = not (isinstance(a, Leaf) or isinstance(b, Leaf))
        if constants and (a is b or (isinstance(a, float) == isinstance(b, float) and a == b)):
            return first
        if all(isinstance(x, Leaf) or literal(x) is not None for x in (a, b)):
            return function(a, b, name)
    raise Mismatch(name, a, b, "give it one type on both paths; only tensors, numbers and buffers can differ in value")


def as_leaf(value: Any, other: Any, name: str) -> Leaf:
    """`value` itself, or if it is a number, a run-time constant that can join `other`."""
    if isinstance(value, Leaf):
        return value
    number = literal(value)
    if isinstance(other, tensor):
        element = other.dtype
        if element.is_floating() or (element.is_int() and isinstance(number, int) and holds(element, number)):
            return full(shape_of(other), number, element, getattr(other.handle.type, "layout", None))
    types = [literal_type(x) for x in (number, literal(other)) if x is not None]
    return full([], number, max(types, key=lambda each: (each.kind().value, each.itemsize, each.is_int_unsigned())))


def conform(value: Leaf, model: Leaf, name: str) -> ir.Value:
    """The IR value of `value`, in exactly the type of `model`. No data moves."""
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
    """The value after the paths meet. An accumulator that may be in flight, joined with a tensor, is a tensor."""
    return (second if isinstance(second, tensor) else first)._with_handle(handle)
