"""Classes whose instances live in kernels."""

from __future__ import annotations

import inspect
import re
from dataclasses import dataclass
from typing import Any, TypeVar, cast, dataclass_transform

from gluonlite.core.dtypes import base_type
from gluonlite.core.errors import CompilationError
from gluonlite.core.function import base_value
from gluonlite.language._builtin import describe, suggestion
from gluonlite.language._constexpr import constexpr, type_of, unwrap
from gluonlite.language._structure import Leaf, with_parts
from gluonlite.language._tensor import tensor, to_tensor

Class = TypeVar("Class", bound=type)


_LONGEST_FIELDS = 200


@dataclass(frozen=True)
class aggregate_type(base_type):
    """This is the type of an aggregate: its class, and the name and type of each field."""

    base_cls: type
    fields: tuple[tuple[str, Any], ...]

    def __repr__(self) -> str:
        """The types of the fields are left out where they would fill a message."""
        typed = ", ".join(f"{name}: {kind}" for name, kind in self.fields)
        names = ", ".join(name for name, _ in self.fields)
        return f"{self.base_cls.__name__}({typed if len(typed) <= _LONGEST_FIELDS else names})"


class Aggregate(base_value):
    """This is the base of every class that `aggregate` makes."""

    __slots__ = ("_unfinished",)
    __triton_aggregate__ = True  # Gluon programs test for this mark.
    _annotations: dict[str, Any]
    _defaults: dict[str, Any]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        field, empty = inspect.Parameter, inspect.Parameter.empty
        # A field with a default may come before one without, which a Python signature would refuse.
        signature = inspect.Signature([field(name, field.POSITIONAL_OR_KEYWORD) for name in self._annotations])
        try:
            given = signature.bind_partial(*args, **kwargs).arguments
        except TypeError as error:
            raise CompilationError(
                f"bad call of `{type(self).__name__}`: {error}", fix=f"pass its fields: {', '.join(self._annotations)}"
            ) from None
        for name in self._annotations:
            if given.get(name, empty) is not empty:
                setattr(self, name, given[name])

    def __setattr__(self, name: str, value: Any) -> None:
        if not _is_unfinished(self):
            raise CompilationError(
                f"cannot assign to `{name}`: a {type(self).__name__} never changes once it is built",
                fix=f"make a changed copy: `gl.aggregate_replace(old, {name}=...)`",
            )
        vars(self)[name] = _field_value(type(self), name, value)

    def __copy__(self) -> Aggregate:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __repr__(self) -> str:
        return repr(self.type)

    @property
    def type(self) -> aggregate_type:
        """This has the class, and the type of each field."""
        return aggregate_type(type(self), tuple((name, type_of(value)) for name, value in vars(self).items()))


def _is_unfinished(instance: Aggregate) -> bool:
    """Says whether the constructor is still running. It does not ask a `__getattr__` that the class may have."""
    try:
        return object.__getattribute__(instance, "_unfinished")
    except AttributeError:
        return False


def _is_value_class(annotation: Any) -> bool:
    """Says whether the annotation is one kind of run-time value. In Gluon a bare `base_value` admits tuples too."""
    return inspect.isclass(annotation) and issubclass(annotation, base_value) and annotation is not base_value


def _field_value(cls: type[Aggregate], name: str, value: Any) -> Any:
    """Returns `value` as the field `name` holds it."""
    if name not in cls._annotations:
        fix = suggestion(name, cls._annotations) or f"declare it in the class, as in `{name}: gl.tensor`"
        raise CompilationError(f"{cls.__name__} has no field `{name}`", fix=fix)
    annotation, value = cls._annotations[name], unwrap(value)
    declared = annotation.__name__ if inspect.isclass(annotation) else str(annotation).rpartition(".")[2]
    if re.search(r"\bconstexpr\b", str(annotation)):  # It may be one choice of a union.
        return value if isinstance(value, base_value) else constexpr(value)
    if declared == "tensor" and isinstance(value, int | float):
        return to_tensor(value)
    if _is_value_class(annotation) and value is not None:
        interchangeable = isinstance(value, Leaf) and value._family is getattr(annotation, "_family", None) is tensor
        if not (isinstance(value, annotation) or interchangeable):
            raise CompilationError(
                f"the field `{name}` of {cls.__name__} is a {declared}, but is given {describe(value)}",
                fix=f"pass a {declared}, or change the field's annotation",
            )
    return value


@dataclass_transform(eq_default=False)
def aggregate(cls: Class) -> Class:
    """Makes a class usable in kernels: a fixed record of run-time values and constexprs, with jit methods.

    The annotations declare the fields. Without an `__init__`, the constructor takes them in order.
    """
    annotations: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if base is not Aggregate:
            annotations |= inspect.get_annotations(base)
    defaults = {name: getattr(cls, name) for name in annotations if hasattr(cls, name)}
    owner: Any = next((base for base in cls.__mro__[:-1] if "__init__" in vars(base)), Aggregate)
    construct = vars(owner)["__init__"]

    def __init__(self: Aggregate, *args: Any, **kwargs: Any) -> None:
        if _is_unfinished(self):  # A subclass is calling `super().__init__`.
            construct(self, *args, **kwargs)
            return
        object.__setattr__(self, "_unfinished", True)
        construct(self, *args, **kwargs)
        fields = {name: _field_value(type(self), name, value) for name, value in self._defaults.items()} | vars(self)
        if missing := [name for name in annotations if name not in fields]:
            raise CompilationError(
                f"{cls.__name__} is built without its field `{missing[0]}`", fix="give every declared field a value"
            )
        vars(self).clear()
        vars(self).update({name: fields[name] for name in annotations})
        object.__delattr__(self, "_unfinished")

    members = {name: member for name, member in vars(cls).items() if name not in ("__dict__", "__weakref__")}
    members |= {"__init__": __init__, "__qualname__": cls.__qualname__}
    members |= {"_annotations": annotations, "_defaults": defaults}
    return cast(Class, type(cls.__name__, (cls, Aggregate), members))


def aggregate_replace(instance: Any, **changes: Any) -> Any:
    """Returns a copy of an aggregate in which the named fields have new values."""
    if not isinstance(instance, Aggregate):
        raise CompilationError(
            f"{describe(instance)} is not an aggregate", fix="pass an instance of an aggregate class"
        )
    return with_parts(instance, {name: _field_value(type(instance), name, value) for name, value in changes.items()})
