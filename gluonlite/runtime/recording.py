"""Records what one call of a `planned` function allocates and launches, and does the same again on other arrays.

The call's arrays are numbered: first its arguments, then each that it allocates. The function sees each as a view whose
owner is an `Origin`, and any view made from that one has the same owner. So every address that reaches a kernel can be
written as an array's number and an offset, even where two arguments lie in the same memory.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from gluonlite.core import arrays
from gluonlite.core.arrays import ArrayView, Origin
from gluonlite.core.backend import pack_address
from gluonlite.core.errors import LaunchError
from gluonlite.core.signature import Argument, Descriptor, Scalar, TupleArgument
from gluonlite.language._constexpr import with_items
from gluonlite.runtime import memory
from gluonlite.runtime.arguments import parameters_of
from gluonlite.runtime.plan import LaunchPlan, LaunchRecord, observers

current: ContextVar[Recording | None] = ContextVar("recording", default=None)
"""This is the recording of the `planned` function that the thread is in."""


def discard() -> None:
    """Says that the launches to come are trials, so that a call which makes them must not be repeated as it is."""
    if recording := current.get():
        recording.is_repeatable = False


class _NewArray(NamedTuple):
    """Says how to allocate one of the call's arrays. `make` takes the earlier array that has the number `like`."""

    like: int
    make: Callable[[Any], Any]
    is_tensor: bool


class _Patch(NamedTuple):
    """Says that one of a launch's values holds the address that lies `offset` bytes into the array `number`."""

    position: int
    number: int
    offset: int
    after_address: bytes | None
    """For a descriptor on a GPU, these bytes follow the address."""


class _Step(NamedTuple):
    """Describes a launch to repeat. `kept` has the arrays that it takes from outside the call, to keep them alive."""

    plan: LaunchPlan
    grid: tuple[int, int, int]
    values: list[Any]
    patches: tuple[_Patch, ...]
    stream: Any
    kept: tuple[ArrayView, ...]


class Recording:
    """Gathers the arrays and launches of one call while its function runs."""

    def __init__(self) -> None:
        self.arrays: list[Any] = []
        self.views: list[ArrayView] = []
        self.allocations: list[_NewArray] = []
        self.steps: list[_Step] = []
        self.is_repeatable = True
        self._numbers: dict[Origin, int] = {}

    def add_array(self, array: Any) -> ArrayView:
        """Counts `array` among the call's, and gives the view that the function is to see."""
        view = arrays.view(array)
        origin = Origin(view, self._add_allocation)
        self._numbers[origin] = len(self.arrays)
        self.arrays.append(array)
        self.views.append(dataclasses.replace(view, owner=origin))
        return self.views[-1]

    def _add_allocation(self, array: Any, like: Origin) -> ArrayView:
        view, number = self.add_array(array), self._numbers[like]
        model, is_tensor = self.arrays[number], arrays.is_plain_tensor(type(self.arrays[number]))
        make: Callable[[Any], Any] = functools.partial(_empty_like, view.shape, view.dtype)
        if is_tensor:  # This is the quickest of torch's public ways, and quicker still without the keyword.
            keywords = {} if array.dtype == model.dtype else {"dtype": array.dtype}
            make = operator.methodcaller("new_empty_strided", view.shape, view.strides, **keywords)
        self.allocations.append(_NewArray(number, make, is_tensor))
        return view

    def add_launch(self, launch: LaunchRecord) -> None:
        """Takes in a launch, if it comes from the call that is being recorded."""
        if current.get() is not self:
            return
        signature = TupleArgument(tuple(launch.plan.signature.values()))
        values, patches, kept = launch.values.copy(), [], []
        for position, view in enumerate(_views_by_position(signature, launch.arguments)):
            if view is None:
                continue
            if not isinstance(view.owner, Origin) or view.owner not in self._numbers:
                kept.append(view)
                continue
            value, offset = values[position], view.address - view.owner.view.address
            after_address = value[8:] if isinstance(value, bytes) else None
            patches.append(_Patch(position, self._numbers[view.owner], offset, after_address))
            if launch.plan.gpu is None:  # The plan must keep none of the call's arrays alive.
                values[position] = _moved(value, 0, None)
        self.steps.append(_Step(launch.plan, launch.grid, values, tuple(patches), launch.stream, tuple(kept)))
        self.is_repeatable &= not launch.plan.borrows

    def picker(self, result: Any) -> Callable[[Sequence[Any]], Any]:
        """Makes a function that gives the like of `result` from the arrays of any call."""
        if isinstance(result, tuple | list):
            items, model = list(map(self.picker, result)), with_items(result, [None] * len(result))
            if type(result) is tuple:
                return lambda found: tuple([item(found) for item in items])
            return lambda found: with_items(model, [item(found) for item in items])
        if not arrays.is_array(result):
            return lambda found: result
        number = self._numbers.get(result.owner) if isinstance(getattr(result, "owner", None), Origin) else None
        if number is None or result != self.views[number]:
            raise LaunchError(
                "a planned function returns an array that is not one of its call's",
                fix="return an argument, or what `gluon.empty` made like one, whole; make views of it in the caller",
            )
        return operator.itemgetter(number)

    def release(self) -> None:
        """Lets go of the call's arrays. Their origins refer back to the recording, so only the collector would."""
        for held in (self.arrays, self.views, self._numbers):
            held.clear()


def _empty_like(shape: tuple[int, ...], dtype: Any, model: Any) -> Any:
    return memory.empty(shape, dtype, like=model)


def _views_by_position(argument: Argument, given: Any) -> Iterator[ArrayView | None]:
    """Gives an item for each value that a launch passes for an argument: the array that it points into, or None."""
    if isinstance(argument, TupleArgument):
        for item, given_item in zip(argument.items, given):
            yield from _views_by_position(item, given_item)
    elif isinstance(argument, Scalar):
        yield arrays.view(given) if arrays.is_array(given) else None
    elif isinstance(argument, Descriptor):
        yield arrays.view(given.base)
        yield from [None] * (_count_values(argument) - 1)


@functools.cache
def _count_values(descriptor: Descriptor) -> int:
    return len(list(parameters_of("", descriptor)))


def _moved(value: Any, address: int, owner: Any) -> Any:
    """Gives the simulator's value for a pointer or a descriptor, at another address."""
    if isinstance(value, tuple):
        return _moved(value[0], address, owner), *value[1:]
    return dataclasses.replace(value, address=address, owner=owner)


class CallPlan:
    """Holds what a recorded call did, with none of its addresses."""

    def __init__(self, recording: Recording, result: Any, outputs: Sequence[int]) -> None:
        """`outputs` has the numbers of the arguments that the call writes."""
        self._allocations, self._steps = recording.allocations, recording.steps
        self._watches = list({step.plan.holds: None for step in recording.steps})
        self.pick_result = recording.picker(result)
        self._tensors_written = [n for n in outputs if arrays.is_tensor(recording.arrays[n])]
        # An output overlaps another argument if the distance between their addresses lies strictly between two bounds.
        self._overlaps = []
        given = recording.views[: len(recording.views) - len(recording.allocations)]
        reaches = [arrays.span(dataclasses.replace(view, address=0)) for view in given]
        for output, other in itertools.product(outputs, range(len(given))):
            if output != other and reaches[output] and reaches[other]:
                low, high = reaches[other].start - reaches[output].stop, reaches[other].stop - reaches[output].start
                self._overlaps.append((output, other, low, high))

    def suits(self, addresses: Sequence[int]) -> bool:
        """Says whether the plan may be run on arguments at these addresses."""
        for holds in self._watches:
            if not holds():
                return False
        for output, other, low, high in self._overlaps:  # noqa: SIM110 (a generator would cost more than the loop)
            if low < addresses[output] - addresses[other] < high:
                return False
        return True

    def run(self, found: list[Any], addresses: list[int]) -> Any:
        """Repeats the call on the arrays `found`, which lie at `addresses`. Both lists gain what it allocates."""
        for like, make, is_tensor in self._allocations:
            found.append(array := make(found[like]))
            addresses.append(array.data_ptr() if is_tensor else arrays.view(array).address)
        for plan, grid, template, patches, stream, _ in self._steps:
            values = template.copy()
            if plan.gpu is None:
                for position, number, offset, _ in patches:
                    owner = arrays.view(found[number]).owner
                    values[position] = _moved(values[position], addresses[number] + offset, owner)
            else:
                for position, number, offset, after_address in patches:
                    address = addresses[number] + offset
                    values[position] = address if after_address is None else pack_address(address) + after_address
            if plan.is_plain and stream is None and not observers:
                x, y, z = grid
                plan.launcher(x, y, z, plan.stream(), values)  # type: ignore[misc]
            else:
                plan.launch(grid, found, values, stream)
        return self.finish(found) if self._tensors_written else self.pick_result(found)

    def finish(self, found: Sequence[Any]) -> Any:
        """Tells torch which tensors the call has written, and gives the call's result."""
        for number in self._tensors_written:
            sys.modules["torch"].autograd.graph.increment_version(found[number])
        return self.pick_result(found)
