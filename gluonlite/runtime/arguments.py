"""Specialisation: what the compiler may assume about each argument, found in a fraction of a microsecond.

Each parameter has a table of readers, keyed by the Python type of the argument. A reader appends the values that the
launch must pass and returns a `ArgumentKind`. Kinds are interned, so a tuple of them is a key that hashes by identity.
"""

from __future__ import annotations

import copy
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
from gluonlite.runtime import devices
from gluonlite.runtime.fingerprint import Fingerprint

DIVISOR = 16
_STRUCT_CODES = {
    "int1": "?", "int8": "b", "int16": "h", "int32": "i", "int64": "q",
    "uint8": "B", "uint16": "H", "uint32": "I", "uint64": "Q", "fp32": "f", "fp64": "d",
}  # fmt: skip


class ArgumentKind:
    """What the compiler is told of an argument, and where its arrays are and whose streams they follow."""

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
    """The kind of a compile-time value. Unlike Python's `==`, it tells apart 1, 1.0 and True, and the two zeros."""
    return _constant_reader(type(value))(value, [])  # type: ignore[arg-type]


@functools.cache
def _constant_reader(cls: type) -> Reader:
    if arrays.is_array(cls):
        return _refuse("an array cannot be a constexpr", "remove the parameter's gl.constexpr annotation")
    known: dict[Any, ArgumentKind] = {}

    def learn(key: Any, value: Any) -> ArgumentKind:
        return known.setdefault(key, ArgumentKind(Constant(unwrap(value))))

    def read_sequence(value: Any, values: list[Any]) -> ArgumentKind:
        key = getattr(value, "_fields", None), *map(constant_kind, value)
        return known.get(key) or learn(key, with_items(value, (kind.argument.value for kind in key[1:])))  # type: ignore[union-attr]

    def read_mutable(value: Any, values: list[Any]) -> ArgumentKind:
        key = Fingerprint(value).digest
        return known.get(key) or learn(key, copy.deepcopy(value))

    if issubclass(cls, constexpr):
        return lambda value, values: constant_kind(value.value)
    if issubclass(cls, tuple | list):
        return read_sequence
    if issubclass(cls, float):
        return lambda value, values: known.get(value.hex()) or learn(value.hex(), value)
    return read_mutable if cls.__hash__ is None else lambda value, values: known.get(value) or learn(value, value)


def _refuse(summary: str, fix: str) -> Reader:
    def read(value: Any, values: list[Any]) -> ArgumentKind:
        raise LaunchError(summary, fix=fix)

    return read


def _read_descriptor(value: HostDescriptor, values: list[Any]) -> ArgumentKind:
    descriptor, view, parameters = value._specialize()
    values += parameters
    key = id(descriptor), view.device, view.stream
    known = _descriptors.get(key)
    if known is None or view.device.number < 0:
        # The entry keeps `descriptor` alive, so that its id stays its own.
        known = _descriptors[key] = _kind(descriptor, devices.place_of(view), view.stream), descriptor
    return known[0]


_descriptors: dict[tuple[int, Place, StreamSource | None], tuple[ArgumentKind, Descriptor]] = {}


@functools.cache
def _tuple_kind(items: tuple[ArgumentKind, ...], fields: tuple[str, ...] | None) -> ArgumentKind:
    return ArgumentKind(
        TupleArgument(tuple(item.argument for item in items), fields),
        sum((item.places for item in items), ()),
        sum((item.streams for item in items), ()),
        any(item.is_stand_in for item in items),
    )


class Readers(dict[type, Reader]):
    """The readers of one parameter, each made when its type of argument is first seen."""

    def __init__(self, parameter: Parameter, *, by_value: bool, by_alignment: bool) -> None:
        self._parameter = parameter
        self._declared = parameter.type
        self._by_value = by_value
        self._divisor = DIVISOR if by_value and by_alignment else 1
        self._tensors: dict[Any, dict[int, dict[int, ArgumentKind]]] = {}
        """The kinds of the torch tensors seen, by dtype, GPU and address modulo 16. That beats hashing a tuple."""
        self._pointers: dict[tuple[str, Place, StreamSource | None, bool], ArgumentKind] = {}

    def __missing__(self, cls: type) -> Reader:
        self[cls] = reader = _constant_reader(cls) if self._parameter.is_constexpr else self._choose(cls)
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
        return self._read_tensor if arrays.derives_from(cls, "torch", "Tensor") else self._read_array

    def _read_tuple(self, value: Any, values: list[Any]) -> ArgumentKind:
        items = tuple([self[type(item)](item, values) for item in value])
        return _tuple_kind(items, getattr(value, "_fields", None) or None)

    def _pointer(self, element: dtype, address: int) -> Scalar:
        declared = self._declared or pointer_type(element, const=self._parameter.is_const)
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
        values.append(view if view.device == HOST else view.address)
        key = view.dtype.name, devices.place_of(view), view.stream, not view.address % DIVISOR
        if key not in self._pointers:
            self._pointers[key] = _kind(self._pointer(view.dtype, view.address), key[1], view.stream)
        return self._pointers[key]

    def _read_tensor(self, tensor: Any, values: list[Any]) -> ArgumentKind:
        try:
            kind = self._tensors[tensor.dtype][tensor.get_device()][(address := tensor.data_ptr()) & DIVISOR - 1]
        except KeyError:
            kind = self._read_array(tensor, values)
            if tensor.is_cuda:
                by_gpu = self._tensors.setdefault(tensor.dtype, {})
                by_gpu.setdefault(tensor.get_device(), {})[tensor.data_ptr() & DIVISOR - 1] = kind
            return kind
        values.append(address)
        return kind

    def _read_stand_in(self, value: Any, values: list[Any]) -> ArgumentKind:
        """For `warmup`, a dtype stands for an aligned array of it."""
        element = value.element_ty if isinstance(value, pointer_type) else arrays.element_type(value)
        return _stand_in(self._pointer(element, 0))

    def _number_reader(self, cls: type) -> Reader:
        declared = self._declared or (dtypes.int1 if cls is bool else None if issubclass(cls, int) else dtypes.float32)
        if declared is None:
            return self._integer_reader()
        if declared.is_floating() or declared.is_bool():
            return _float_reader(declared)
        if issubclass(cls, float):
            return _refuse(f"it is a float, but the parameter is annotated {declared!r}", "pass an integer")
        return self._declared_integer_reader(declared)

    def _integer_reader(self) -> Reader:
        divisor, one = self._divisor, constant_kind(1) if self._by_value else None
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
    """The name and `struct` code of each kernel parameter that an argument becomes. Small floats go as their bits."""
    if isinstance(argument, Scalar):
        bits = "P" if argument.type.is_ptr() else _STRUCT_CODES[f"uint{8 * argument.type.itemsize}"]
        yield name, _STRUCT_CODES.get(argument.type.name, bits)
    elif isinstance(argument, Descriptor):
        dims = range(len(argument.block_shape))
        yield name, "128s"
        yield from ((f"{name}.shape[{dim}]", "i") for dim in dims)
        yield from ((f"{name}.strides[{dim}]", "q") for dim in dims)
    elif isinstance(argument, TupleArgument):
        for index, item in enumerate(argument.items):
            yield from parameters_of(
                f"{name}.{argument.fields[index]}" if argument.fields else f"{name}[{index}]", item
            )
