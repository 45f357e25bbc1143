"""`@planned` runs a host function once for each kind of call, and after that only repeats its launches."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar, overload

from gluonlite.core import arrays
from gluonlite.core.backend import HostDescriptor
from gluonlite.core.dtypes import dtype
from gluonlite.core.errors import Error, LaunchError
from gluonlite.core.function import SourceFunction
from gluonlite.language._constexpr import with_items
from gluonlite.runtime import devices, recording
from gluonlite.runtime.constants import PLAIN_TYPES, exact_key
from gluonlite.runtime.generated import Namespace
from gluonlite.runtime.plan import observers, observing
from gluonlite.runtime.recording import CallPlan, Recording

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_ALIGNMENT_BYTES = 128
"""Calls share a plan only if their arrays' addresses are equal modulo this, which is the size of a cache line."""
_MOST_PLANS = 4096
_KeyMaker = Callable[[Sequence[Any], list[Any], list[int]], Hashable]


def _key_of(values: Sequence[Any], found: list[Any], addresses: list[int]) -> Hashable:
    """Gives all that a plan may depend on in `values`. Each array among them goes on `found`, with its address."""
    return _key_maker(*map(type, values))(values, found, addresses)


@functools.lru_cache(maxsize=_MOST_PLANS)
def _key_maker(*types: type) -> _KeyMaker:
    """Writes `_key_of` for values of these types. A loop over the values would take twice as long."""
    namespace = Namespace(key_of=_key_of, key_of_other=_key_of_other)
    # A new object stands for the types, since it is quicker to hash.
    items, variables = [namespace.name_of(object())], [f"value{index}" for index in range(len(types))]
    for value, cls in zip(variables, types):
        if arrays.is_plain_tensor(cls):
            noted = f"found.append({value}) or addresses.append(address := {value}.data_ptr())"  # This gives None.
            items.append(f"{noted} or address & {_ALIGNMENT_BYTES - 1}")
            items += [f"{value}.{fact}" for fact in ("dtype", "shape", "stride()", "get_device()", "is_neg()")]
        elif cls is float:
            items.append(f"{value}.hex()")
        elif issubclass(cls, tuple | list):
            items.append(f"key_of({value}, found, addresses) if {value} else None")
        elif (
            cls in PLAIN_TYPES or issubclass(cls, SourceFunction | dtype) or arrays.derives_from(cls, "torch", "dtype")
        ):
            items += [] if cls is type(None) else [value]
        else:
            items.append(f"key_of_other({value}, found, addresses)")
    body = f"[{', '.join(variables)}] = values\n return ({', '.join(items)},)"
    return namespace.define("key", f"def key(values, found, addresses):\n {body}")


def _key_of_other(value: Any, found: list[Any], addresses: list[int]) -> Hashable:
    if not _is_array(value):
        return exact_key(value)
    view = arrays.view(value)
    found.append(value)
    addresses.append(view.address)
    alignment = view.address % _ALIGNMENT_BYTES
    return view.dtype, view.shape, view.strides, devices.place_of(view), view.stream, view.writable, alignment


def _is_array(value: Any) -> bool:
    return arrays.is_array(value) and not isinstance(value, type)


def _with_arrays(value: Any, replace: Callable[[Any], Any]) -> Any:
    """Gives `value` with each array in it replaced, in the order that `_key_of` meets them."""
    if isinstance(value, tuple | list):
        return with_items(value, [_with_arrays(item, replace) for item in value])
    if isinstance(value, HostDescriptor):
        raise LaunchError("a planned function cannot take a descriptor", fix="pass its array, and describe it inside")
    return replace(value) if _is_array(value) else value


class PlannedFunction(Generic[Parameters, Result]):
    """This is what `planned` makes of a function."""

    def __init__(self, fn: Callable[Parameters, Result], outputs: Iterable[str] = ()) -> None:
        functools.update_wrapper(self, fn)
        self._fn, self._signature, self._outputs = fn, inspect.signature(fn), set(outputs)
        self._plans: dict[Hashable, CallPlan] = {}
        if unknown := self._outputs - self._signature.parameters.keys():
            fix = f"name some of {', '.join(self._signature.parameters)}"
            raise LaunchError(f"`{fn.__name__}` has no parameter {min(unknown)!r}", fix=fix)

    def forget(self) -> None:
        """Drops every plan, so that the function runs again. Call this after changing something that it reads."""
        self._plans.clear()

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if observers and recording.current.get():  # The recording of an outer call takes in this one's launches.
            views, named_views = _with_arrays((args, list(kwargs.values())), arrays.view)
            return self._fn(*views, **dict(zip(kwargs, named_views)))
        found: list[Any] = []
        addresses: list[int] = []
        try:
            key = _key_maker(*map(type, args))(args, found, addresses)
            if kwargs:
                key = key, tuple(kwargs), _key_of(tuple(kwargs.values()), found, addresses)
        except (RuntimeError, Error):
            # Recording resolves a negated tensor, and names any argument that cannot be read.
            return self._record(args, kwargs, None)
        plan = self._plans.get(key)
        if plan is not None and plan.suits(addresses):
            return plan.run(found, addresses)
        return self._record(args, kwargs, key)

    def _record(self, args: Sequence[Any], kwargs: dict[str, Any], key: Hashable | None) -> Result:
        """Runs the function, and keeps the plan of what it did under `key` if other calls may do the same."""
        call, outputs = Recording(), []
        names = self._names_of(len(args), kwargs)

        def add_array(name: str, array: Any) -> Any:
            if name not in self._outputs and (resolved := arrays.resolved(array)) is not array:
                array, call.is_repeatable = resolved, False
            view = call.add_array(array)
            if name in self._outputs:
                if not view.writable:
                    raise LaunchError("it is read-only", fix="pass an array that may be written")
                outputs.append(len(call.views) - 1)
            return view

        token = recording.current.set(call)
        try:
            given = []
            for name, value in zip(names, (*args, *kwargs.values())):
                try:
                    given.append(_with_arrays(value, functools.partial(add_array, name)))
                except Error as refusal:
                    summary = f"argument `{name}`: {refusal.summary}"
                    raise type(refusal)(summary, cause=refusal.cause, fix=refusal.fix) from None
            with observing(call.add_launch):
                result = self._fn(*given[: len(args)], **dict(zip(kwargs, given[len(args) :])))
            plan = CallPlan(call, result, outputs)
            if key is not None and call.is_repeatable and plan.suits([view.address for view in call.views]):
                if len(self._plans) >= _MOST_PLANS:
                    self._plans.clear()
                self._plans[key] = plan
            return plan.finish(call.arrays)
        finally:
            recording.current.reset(token)
            call.release()

    def _names_of(self, positional_count: int, keywords: Iterable[str]) -> list[str]:
        """Gives the parameter that each argument of a call is for."""
        names = []
        for name, parameter in self._signature.parameters.items():
            names += [name] * (positional_count if parameter.kind is parameter.VAR_POSITIONAL else 1)
        return [*(names + ["?"] * positional_count)[:positional_count], *keywords]


@overload
def planned(fn: Callable[Parameters, Result], /) -> PlannedFunction[Parameters, Result]: ...


@overload
def planned(
    *, outputs: Iterable[str] = ()
) -> Callable[[Callable[Parameters, Result]], PlannedFunction[Parameters, Result]]: ...


def planned(fn: Any = None, /, *, outputs: Iterable[str] = ()) -> Any:
    """Makes a host function that checks, allocates and launches about as cheap to call as its launches alone.

    The function runs once for each combination of its arguments: arrays count by dtype, device, shape, strides and
    address modulo 128, and everything else by type and value. Later calls of that kind do not run it. They repeat its
    calls of `gluon.empty` and its launches, with the new arrays' addresses.

    Inside the function every array is an `ArrayView`, and so is what `gluon.empty` makes. A view made from one of those
    must keep its `owner`. When the function returns one of them, alone or in a tuple, the caller gets the array itself.

    `outputs` names the arguments that the kernels write. A call in which one of those overlaps another argument always
    runs the function. Outputs must be writable, and torch is told that they have changed.
    """
    return functools.partial(PlannedFunction, outputs=outputs) if fn is None else PlannedFunction(fn, outputs)
