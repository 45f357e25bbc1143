"""Compiles a kernel from the types of its arguments rather than from a launch. The names here are Gluon's."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gluonlite import backends, layouts
from gluonlite.core.errors import LaunchError, UnsupportedError
from gluonlite.core.function import Parameter, parse_type
from gluonlite.core.signature import Argument, Constant, Descriptor, Scalar, TupleArgument
from gluonlite.core.target import Target
from gluonlite.language._constexpr import unwrap
from gluonlite.runtime import devices
from gluonlite.runtime import options as launch_options
from gluonlite.runtime.arguments import ArgumentKind, Reader, Readers
from gluonlite.runtime.compiled import CompiledKernel
from gluonlite.runtime.jit import GluonJITFunction

_Path = tuple[int, ...]
"""This is the position of a parameter, followed by the positions inside any tuples."""


def parse_argument(text: str, read_layout: Callable[[str], Any] = layouts.parse_layout) -> Argument | None:
    """Reads a type such as `i32`, `*fp16:16` or `tensordesc<fp16[64,64]>`. Gives None for any other text."""
    scalar = re.fullmatch(r"(\*?\w+)(?::([1-9]\d*))?", text)
    if scalar and (scalar_type := parse_type(scalar[1])):
        return Scalar(scalar_type, int(scalar[2] or 1))
    descriptor = re.fullmatch(r"tensordesc<(\w+)\[([\d, ]+)\](?:,(.+))?>", text)
    if descriptor and (element := parse_type(descriptor[1])):
        block = tuple(map(int, re.findall(r"\d+", descriptor[2])))
        if descriptor[3]:
            return Descriptor(element, block, read_layout(descriptor[3].strip()))
        return Descriptor(element, block, layouts.NVMMASharedLayout.get_default_for(block, element))
    return None


@dataclass(frozen=True, eq=False)
class GPUTarget:
    """Names a target as Gluon does: `GPUTarget("cuda", 90, 32)` or `GPUTarget("hip", "gfx942", 64)`."""

    backend: str
    arch: int | str
    warp_size: int

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, GPUTarget | Target):
            return NotImplemented
        return (self.backend, self.arch, self.warp_size) == (other.backend, other.arch, other.warp_size)

    def __hash__(self) -> int:
        return hash((self.backend, self.arch, self.warp_size))


def _target_for(wanted: GPUTarget | Target | str | None) -> Target:
    if not isinstance(wanted, GPUTarget):
        return devices.device_info(target=wanted).target
    known = [target for backend in backends.backends.values() for target in backend.compiler.targets.values()]
    if wanted not in known:
        choices = ", ".join(str((target.backend, target.arch, target.warp_size)) for target in known)
        raise UnsupportedError(f"{wanted} is not supported", fix=f"use one of {choices}")
    return next(target for target in known if wanted == target)


class GluonASTSource:
    """Pairs a jit function with a type for each parameter. This is what `compile` takes.

    `signature` maps each name to a type such as `"i32"`, `"*fp16"` or `"tensordesc<fp16[64,64]>"`, to `"constexpr"`, or
    to a tuple of these. `constexprs` has the compile-time values, and `attrs` has `[["tt.divisibility", 16]]` for each
    number or address that is promised to be a multiple of 16. The keys of those two are names, or tuples that have the
    parameter's position and then the positions inside any tuples.
    """

    def __init__(
        self,
        fn: GluonJITFunction,
        signature: Mapping[str, Any],
        constexprs: Mapping[Any, Any] | None = None,
        attrs: Mapping[Any, Sequence[Sequence[Any]]] | None = None,
    ) -> None:
        if not isinstance(fn, GluonJITFunction):
            raise LaunchError(f"{fn!r} is not a jit function", fix="pass what `@gluon.jit` made, with no autotuning")
        self.fn, self.name, self.signature = fn, fn.name, dict(signature)
        fn._named(self.signature)
        self.constants = {self._path(key): value for key, value in (constexprs or {}).items()}
        self.attrs = {self._path(key): value for key, value in (attrs or {}).items()}

    def _path(self, key: str | int | _Path) -> _Path:
        first, *inner = key if isinstance(key, tuple) else (key,)
        (name,) = self.fn._named([first])
        return self.fn.arg_names.index(name), *inner

    def _arguments(self) -> dict[str, Argument]:
        names = self.fn.arg_names
        return {name: self._argument((n,), self.signature.get(name, "constexpr")) for n, name in enumerate(names)}

    def _argument(self, path: _Path, spelling: Any) -> Argument:
        name, defaults = self.fn.arg_names[path[0]], self.fn._binder.defaults
        if path in self.constants:
            return Constant(unwrap(self.constants[path]))
        if isinstance(spelling, tuple | list):
            items = tuple(self._argument((*path, index), item) for index, item in enumerate(spelling))
            return TupleArgument(items, getattr(spelling, "_fields", None))
        if spelling == "constexpr":
            if len(path) == 1 and name in defaults:
                return Constant(unwrap(defaults[name]))
            fix = "give it a type in `signature`, or a value in `constexprs`"
            raise LaunchError(f"parameter `{name}` of `{self.name}` is not described", fix=fix)
        argument = parse_argument(spelling) if isinstance(spelling, str) else None
        if argument is None:
            fix = 'write a type such as "i32", "*fp16" or "tensordesc<fp16[64,64]>", or "constexpr"'
            raise LaunchError(f"parameter `{name}` of `{self.name}` has the type {spelling!r}", fix=fix)
        # Other attributes are hints to passes that Triton has and we do not.
        divisor = dict(map(tuple, self.attrs.get(path, ()))).get("tt.divisibility")
        return dataclasses.replace(argument, divisor=divisor) if divisor and isinstance(argument, Scalar) else argument


class _FixedReaders(Readers):
    """Reads a parameter's arguments as the one kind that it was compiled for, and refuses any that are not."""

    has_forms = False

    def __init__(self, parameter: Parameter, argument: Argument) -> None:
        declared = argument.type if isinstance(argument, Scalar) else None
        own = dataclasses.replace(parameter, type=declared, is_constexpr=isinstance(argument, Constant))
        super().__init__(own, by_value=False, by_alignment=False)
        self._argument = argument
        self._usual = Readers(own, by_value=False, by_alignment=False)
        self._items = [_FixedReaders(parameter, item) for item in getattr(argument, "items", ())]
        self._kind = functools.cache(functools.partial(ArgumentKind, argument))

    def __missing__(self, cls: type) -> Reader:
        return self._read

    def _read(self, value: Any, values: list[Any]) -> ArgumentKind:
        argument = self._argument
        if isinstance(argument, Constant):
            if value is not None and value is not argument.value and unwrap(value) != argument.value:
                raise self._misfit(f"it is {value!r}, but {argument.value!r} is compiled in")
            return self._kind((), ())
        if isinstance(argument, TupleArgument):
            if not isinstance(value, tuple | list) or len(value) != len(self._items):
                raise self._misfit(f"it is not a tuple of {len(self._items)} items")
            kinds = [readers._read(item, values) for readers, item in zip(self._items, value)]
            return self._kind(sum((kind.places for kind in kinds), ()), sum((kind.streams for kind in kinds), ()))
        kind = self._usual[type(value)](value, values)
        is_scalar = isinstance(argument, Scalar) and isinstance(kind.argument, Scalar) and not kind.is_stand_in
        if not is_scalar and kind.argument != argument:
            raise self._misfit(f"a {type(value).__name__} like this one is not what was compiled for, {argument}")
        divisor = getattr(argument, "divisor", 1)
        if divisor > 1 and getattr(values[-1], "address", values[-1]) % divisor:
            raise self._misfit(f"it is not a multiple of {divisor}, as it was promised to be")
        return self._kind(kind.places, kind.streams)

    def _misfit(self, problem: str) -> LaunchError:
        return LaunchError(problem, fix="compile the kernel for this argument, or launch the jit function itself")


def compile(
    src: GluonASTSource, target: GPUTarget | Target | str | None = None, options: Mapping[str, Any] | None = None
) -> CompiledKernel:
    """Compiles a kernel ahead of its launches, with no arrays and no GPU. `options` are those of a launch.

    `compiled[grid](...)` launches the result. It takes an argument for every parameter, and checks each against the
    signature. A constexpr's argument must be the value that was compiled in, or None.
    """
    if not isinstance(src, GluonASTSource):
        raise LaunchError(
            f"cannot compile {src!r}", fix="pass a GluonASTSource; `gluonlite compile` takes a .mlir file"
        )
    given, chosen, signature = dict(options or {}), _target_for(target), src._arguments()
    for name in given.keys() & signature.keys() & set(launch_options.SHARED_WITH_PARAMETERS):
        value = given.pop(name)
        if src._path(name) not in src.constants:
            signature[name] = Constant(value)
    launch_options.check(given, src.name, ())
    function = src.fn._with_readers([_FixedReaders(item, signature[item.name]) for item in src.fn.parameters])
    return function._specialize(signature, given | {"target": chosen.name}, chosen, use_disk=True)[0]
