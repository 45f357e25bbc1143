"""Specialisation finds what the compiler may assume about each argument, in a fraction of a microsecond.

Each parameter has a table of *readers*, keyed by the Python type of the argument. A reader appends the values that the
launch must pass, and returns the argument's *kind*. Equal kinds are one object, so a tuple of them is a quick key.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

from gluonlite.core import arrays, dtypes
from gluonlite.core.arrays import HOST, Place, StreamSource
from gluonlite.core.backend import HostDescriptor
from gluonlite.core.dtypes import dtype, pointer_type
from gluonlite.core.errors import LaunchError
from gluonlite.core.function import Parameter, SourceFunction
from gluonlite.core.signature import Argument, Constant, Descriptor, Scalar, TupleArgument
from gluonlite.language._constexpr import constexpr, unwrap, with_items
from gluonlite.language._known import KnownInt
from gluonlite.runtime import devices
from gluonlite.runtime.constants import equality_is_exact, exact_key

DIVISOR = 16
_STRUCT_CODES = {
    "int1": "?", "int8": "b", "int16": "h", "int32": "i", "int64": "q",
    "uint8": "B", "uint16": "H", "uint32": "I", "uint64": "Q", "fp32": "f", "fp64": "d",
}  # fmt: skip


class ArgumentKind:
    """Says what the compiler is told of an argument, where its arrays are, and whose streams they follow."""

    __slots__ = ("argument", "is_stand_in", "places", "streams")

    def __init__(
        self,
        argument: Argument,
        places: tuple[Place, ...] = (),
        streams: tuple[StreamSource, ...] = (),
        is_stand_in: bool = False,
    ) -> None:
        self.argument, self.places, self.streams, self.is_stand_in = argument, places, streams, is_stand_in


Reader = Callable[[Any, list[Any]], ArgumentKind]


@functools.cache
def _kind(argument: Argument, place: Place | None = None, stream: StreamSource | None = None) -> ArgumentKind:
    return ArgumentKind(argument, (place,) if place else (), (stream,) if stream else ())


def constant_kind(value: Any) -> ArgumentKind:
    """Gives the kind of a compile-time value. Unlike `==`, it tells apart 1, 1.0 and True, and the two zeros."""
    return _constant_reader(type(value))(value, [])  # type: ignore[arg-type]


@functools.cache
def _constant_reader(cls: type) -> Reader:
    if arrays.is_array(cls):
        return _refuse("an array cannot be a constexpr", "remove the parameter's gl.constexpr annotation")
    known: dict[Any, ArgumentKind] = {}

    def learn(key: Any, value: Any) -> ArgumentKind:
        return known.setdefault(key, ArgumentKind(Constant(unwrap(value))))

    def read_sequence(value: Any, values: list[Any]) -> ArgumentKind:
        items: list[Any] = list(map(constant_kind, value))
        key = getattr(value, "_fields", None), *items
        return known.get(key) or learn(key, with_items(value, (item.argument.value for item in items)))

    if issubclass(cls, constexpr):
        return lambda value, values: constant_kind(value.value)
    if issubclass(cls, tuple | list):
        return read_sequence
    if cls is float:
        return lambda value, values: known.get(value.hex()) or learn(value.hex(), value)
    if equality_is_exact(cls):
        return lambda value, values: known.get(value) or learn(value, value)
    return _contents_reader(is_hashable=cls.__hash__ is not None)


def _contents_reader(is_hashable: bool) -> Reader:
    """Makes the reader for a class whose `==` says too little, such as a dataclass or a dict."""
    by_contents: dict[Any, tuple[Any, ArgumentKind]] = {}
    by_id: dict[int, tuple[Any, ArgumentKind]] = {}

    def read(value: Any, values: list[Any]) -> ArgumentKind:
        if id(value) in by_id:  # If it has changed after all, the kernel's watch will tell.
            return by_id[id(value)][1]
        key = exact_key(value)
        model, kind = by_contents.get(key, (None, None))
        # A kind holds the first object that had these contents, and that one may have been changed since.
        if kind is None or (model is not value and exact_key(model) != key):
            kind = ArgumentKind(Constant(unwrap(value)))
            by_contents[key] = value, kind
            if is_hashable:
                by_id[id(value)] = value, kind
        return kind

    return read


def _refuse(summary: str, fix: str) -> Reader:
    def read(value: Any, values: list[Any]) -> ArgumentKind:
        raise LaunchError(summary, fix=fix)

    return read


def _read_descriptor(value: HostDescriptor, values: list[Any]) -> ArgumentKind:
    descriptor, view = value._specialize(values)
    last = _last_descriptors.get(id(descriptor))
    if last and last[1] is view.device and last[2] is view.stream:
        return last[0]
    kind = _kind(descriptor, place := devices.place_of(view), view.stream)
    _last_descriptors[id(descriptor)] = kind, place, view.stream, descriptor
    return kind


_last_descriptors: dict[int, tuple[ArgumentKind, Place, StreamSource | None, Descriptor]] = {}
"""This has the last kind for each type of descriptor. Types are slow to hash, so each is kept here under its id."""


@functools.cache
def _tuple_kind(items: tuple[ArgumentKind, ...], fields: tuple[str, ...] | None) -> ArgumentKind:
    return ArgumentKind(
        TupleArgument(tuple(item.argument for item in items), fields),
        sum((item.places for item in items), ()),
        sum((item.streams for item in items), ()),
        any(item.is_stand_in for item in items),
    )


class Readers(dict[type, Reader]):
    """Holds the readers of one parameter. Each is made when its type of argument is first seen."""

    has_forms = True
    """This says whether a shortcut may read the common sorts of argument itself, without calling these."""

    def __init__(self, parameter: Parameter, *, by_value: bool, by_alignment: bool) -> None:
        self.parameter = parameter
        self._declared = parameter.type
        self.by_value = by_value
        """This says whether the integer 1 is compiled in."""
        self._divisor = DIVISOR if by_value and by_alignment else 1
        self._tensors: dict[Any, dict[int, dict[int, ArgumentKind]]] = {}
        """This has the kinds of torch tensors by dtype, GPU and address modulo 16, which beats hashing a tuple."""
        self._pointers: dict[tuple[str, Place, StreamSource | None, bool], ArgumentKind] = {}

    def __missing__(self, cls: type) -> Reader:
        self[cls] = reader = _constant_reader(cls) if self.parameter.is_constexpr else self._choose(cls)
        return reader

    def _choose(self, cls: type) -> Reader:
        if issubclass(cls, (type(None), str, constexpr, SourceFunction)):
            return lambda value, values: constant_kind(value)
        if issubclass(cls, tuple | list):
            return self._read_tuple
        if issubclass(cls, HostDescriptor):
            return _read_descriptor
        if arrays.derives_from(cls, "numpy", "generic"):
            return lambda value, values: self[type(value.item())](value.item(), values)
        if issubclass(cls, int | float):
            return self._number_reader(cls)
        if issubclass(cls, dtype | type) or any(arrays.derives_from(cls, name, "dtype") for name in ("numpy", "torch")):
            return self._read_stand_in
        return self._read_tensor if arrays.is_plain_tensor(cls) else self._read_array

    def _read_tuple(self, value: Any, values: list[Any]) -> ArgumentKind:
        items = tuple([self[type(item)](item, values) for item in value])
        return _tuple_kind(items, getattr(value, "_fields", None) or None)

    def _pointer(self, element: dtype, address: int) -> Scalar:
        declared = self._declared or pointer_type(element, const=self.parameter.is_const)
        if not declared.is_ptr():
            raise LaunchError(f"it is an array, but the parameter is annotated {declared!r}", fix="pass a number")
        return Scalar(declared, 1 if address % self._divisor else self._divisor)

    def _read_array(self, value: Any, values: list[Any]) -> ArgumentKind:
        if not arrays.is_array(value):
            raise LaunchError(
                f"a {type(value).__name__} cannot be passed at run time",
                cause="a kernel takes arrays, numbers, descriptors, None and tuples of these",
                fix="annotate the parameter with gl.constexpr to pass it at compile time",
            )
        view = arrays.view(value)
        # The simulator needs the whole view, and borrowed memory is only valid while its view lives.
        values.append(view if view.device == HOST or view.stream is arrays.borrowed else view.address)
        key = view.dtype.name, devices.place_of(view), view.stream, not view.address % DIVISOR
        if key not in self._pointers:
            self._pointers[key] = _kind(self._pointer(view.dtype, view.address), key[1], view.stream)
        return self._pointers[key]

    def _read_tensor(self, tensor: Any, values: list[Any]) -> ArgumentKind:
        try:
            kind = self._tensors[tensor.dtype][tensor.get_device()][(address := tensor.data_ptr()) & DIVISOR - 1]
        except KeyError:
            kind = self._read_array(tensor, values)
            if kind.places != (HOST,):
                by_gpu = self._tensors.setdefault(tensor.dtype, {})
                by_gpu.setdefault(tensor.get_device(), {})[tensor.data_ptr() & DIVISOR - 1] = kind
            return kind
        if tensor.is_neg():
            return self._read_array(tensor, values)
        values.append(address)
        return kind

    def _read_stand_in(self, value: Any, values: list[Any]) -> ArgumentKind:
        """For `warmup`, a dtype stands for an aligned array of it."""
        element = value.element_ty if isinstance(value, pointer_type) else arrays.element_type(value)
        return _stand_in(self._pointer(element, 0))

    def _number_reader(self, cls: type) -> Reader:
        if self._declared is None and issubclass(cls, int) and cls is not bool:
            return self._integer_reader()
        declared = self._declared or (dtypes.int1 if cls is bool else dtypes.float32)
        if declared.is_floating() or declared.is_bool():
            return _float_reader(declared)
        if issubclass(cls, float):
            return _refuse(f"it is a float, but the parameter is annotated {declared!r}", "pass an integer")
        return self._declared_integer_reader(declared)

    def _integer_reader(self) -> Reader:
        divisor, one = self._divisor, constant_kind(KnownInt(1)) if self.by_value else None
        plain, multiple = _kind(Scalar(dtypes.int32)), _kind(Scalar(dtypes.int32, divisor))
        wide, unsigned = map(self._declared_integer_reader, (dtypes.int64, dtypes.uint64))

        def read(value: int, values: list[Any]) -> ArgumentKind:
            if value == 1 and one:
                return one
            if -0x80000000 <= value <= 0x7FFFFFFF:
                values.append(value)
                return plain if value % divisor else multiple
            return wide(value, values) if value < 2**63 else unsigned(value, values)

        return read

    def _declared_integer_reader(self, declared: dtype) -> Reader:
        bits = dtypes.uint64 if declared.is_ptr() else declared
        low, high, divisor = bits.get_int_min_value(), bits.get_int_max_value(), self._divisor
        plain, multiple = _kind(Scalar(declared)), _kind(Scalar(declared, divisor))

        def read(value: int, values: list[Any]) -> ArgumentKind:
            if not low <= value <= high:
                raise LaunchError(f"{value} does not fit in {bits}", fix=f"pass a value from {low} to {high}")
            values.append(value)
            return plain if value % divisor else multiple

        return read


@functools.cache
def _stand_in(argument: Scalar) -> ArgumentKind:
    return ArgumentKind(argument, is_stand_in=True)


def _float_reader(declared: dtype) -> Reader:
    kind = _kind(Scalar(declared))
    if declared.array_name is None:
        return _refuse(f"a number cannot be passed as {declared}", "pass it as a float32 and cast it in the kernel")
    convert: Callable[[Any], Any] = bool if declared.is_bool() else float
    if declared.name not in _STRUCT_CODES:
        convert = lambda value: arrays.numpy_type(declared).type(value).view(f"u{declared.itemsize}")  # noqa: E731

    def read(value: float, values: list[Any]) -> ArgumentKind:
        values.append(convert(value))
        return kind

    return read


def parameters_of(name: str, argument: Argument) -> Iterator[tuple[str, str]]:
    """Gives the name and `struct` code of each parameter that an argument becomes. Small floats go as bits."""
    if isinstance(argument, Scalar):
        bits = "P" if argument.type.is_ptr() else _STRUCT_CODES[f"uint{8 * argument.type.itemsize}"]
        yield name, _STRUCT_CODES.get(argument.type.name, bits)
    elif isinstance(argument, Descriptor):
        dims = range(argument.rank)
        yield name, "128s"
        yield from ((f"{name}.shape[{dim}]", "i") for dim in dims)
        yield from ((f"{name}.strides[{dim}]", "q") for dim in dims)
    elif isinstance(argument, TupleArgument):
        for index, item in enumerate(argument.items):
            yield from parameters_of(
                f"{name}.{argument.fields[index]}" if argument.fields else f"{name}[{index}]", item
            )


def arrays_in(argument: Any) -> Iterator[Any]:
    """Gives the arrays that an argument holds, in order. They may be inside tuples, or under descriptors."""
    if isinstance(argument, tuple | list):
        for item in argument:
            yield from arrays_in(item)
    elif isinstance(argument, HostDescriptor):
        yield argument.base
    elif arrays.is_array(argument) and not isinstance(argument, type):
        yield argument
