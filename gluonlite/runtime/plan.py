"""A *plan* has all that launches with the same kinds of argument and the same options share. It makes each of them."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gluonlite.core import arrays
from gluonlite.core.arrays import ArrayView, StreamSource
from gluonlite.core.backend import Launcher
from gluonlite.core.errors import LaunchError
from gluonlite.core.signature import Argument
from gluonlite.runtime import scratch, streams
from gluonlite.runtime.arguments import arrays_in
from gluonlite.runtime.compiled import CompiledKernel
from gluonlite.runtime.devices import Gpu
from gluonlite.runtime.watches import Watcher

WARMUP: Any = object()
"""A launch with this for its grid only compiles."""
_PADDING = {0: (0, 1, 1), 1: (1, 1), 2: (1,)}


class LaunchRecord(NamedTuple):
    """Describes one launch that has been made. Its fields are as `LaunchPlan.launch` takes them."""

    plan: LaunchPlan
    grid: tuple[int, int, int]
    arguments: Sequence[Any]
    values: list[Any]
    stream: Any


observers: list[Callable[[LaunchRecord], Any]] = []
"""Each of these is told of every launch, from any thread."""
Substitute = Callable[[CompiledKernel, Gpu | None], Launcher]
_substitutes: list[Substitute] = []
"""The last of these gives the launcher for every launch, in place of the kernel's own."""


@dataclass(slots=True)
class LaunchPlan:
    """Holds a compiled kernel and where it runs. The plan is right for as long as `holds` says so."""

    kernel: CompiledKernel
    gpu: Gpu | None
    holds: Watcher
    stream: StreamSource
    max_grid: tuple[int, int, int]
    signature: dict[str, Argument]
    borrows: bool
    """This says whether some of its arrays come through DLPack."""
    launcher: Launcher | None = None
    is_plain: bool = False
    """This says whether calling `launcher` is all that a launch needs."""

    def launch(self, grid: Any, arguments: Sequence[Any], values: list[Any], stream: Any = None) -> CompiledKernel:
        """Makes one launch. `arguments` has what the user passed, and `values` what the kernel takes for that."""
        kernel, gpu = self.kernel, self.gpu
        launcher = self.launcher or self._load()
        for substitute in _substitutes[-1:]:
            launcher = substitute(kernel, gpu)
        x, y, z = _extents(grid(dict(zip(self.signature, arguments))) if callable(grid) else grid, self.max_grid)
        if not (x and y and z):
            return kernel
        handle = self.stream() if stream is None else streams.handle_of(stream)
        passed = values.copy()
        if gpu and kernel.metadata.global_scratch_size:
            size_bytes = kernel.metadata.global_scratch_size * kernel.metadata.num_ctas * x * y * z
            memory = scratch.allocate(size_bytes, handle, gpu, arguments)
            passed.append(memory.address)
        if gpu and self.borrows:
            for array in arrays_in(arguments) if handle else ():
                arrays.order_before(array, handle)
            launcher(x, y, z, handle, [value.address if type(value) is ArrayView else value for value in passed])
            # The producer may reuse the memory once it is given back, and DLPack cannot make it wait for the kernel.
            gpu.driver.synchronize(gpu.number, handle)
        else:
            launcher(x, y, z, handle, passed)
        for observer in tuple(observers) if observers else ():
            observer(LaunchRecord(self, (x, y, z), arguments, values, stream))
        return kernel

    def _load(self) -> Launcher:
        self.launcher = self.kernel._launcher(self.gpu) if self.gpu else self.kernel._simulate
        self.is_plain = bool(self.gpu) and not self.borrows and not self.kernel.metadata.global_scratch_size
        return self.launcher


def _extents(grid: Any, limits: tuple[int, int, int]) -> tuple[int, int, int]:
    """Gives the grid's three extents. An empty grid has a zero among them."""
    try:
        x, y, z = map(operator.index, (*grid, *_PADDING.get(len(grid), ())))
    except (TypeError, ValueError):
        raise LaunchError(
            f"the grid is {grid!r}",
            fix="pass a tuple of up to three extents, as integers, or a function that returns one",
        ) from None
    if not (0 <= x <= limits[0] and 0 <= y <= limits[1] and 0 <= z <= limits[2]):
        raise LaunchError(
            f"the grid {(x, y, z)} is out of range",
            cause=f"its extents must be from 0 to {limits}",
            fix="fold the large dimension into the first axis, or loop over it in the kernel",
        )
    return x, y, z


@contextlib.contextmanager
def observing(observer: Callable[[LaunchRecord], Any]) -> Iterator[None]:
    """Tells `observer` of every launch inside the `with`."""
    observers.append(observer)
    try:
        yield
    finally:
        observers.remove(observer)


@contextlib.contextmanager
def substituting(substitute: Substitute) -> Iterator[None]:
    """Has `substitute` make every launch inside the `with`."""
    _substitutes.append(substitute)
    try:
        with observing(lambda launch: None):  # While there is an observer, no launch takes a shortcut past its plan.
            yield
    finally:
        _substitutes.remove(substitute)


@contextlib.contextmanager
def record_launches() -> Iterator[list[CompiledKernel]]:
    """Gives a list that gains the compiled kernel of every launch inside the `with`, from any thread.

    This is how to see the code behind a function such as `kernels.matmul`.
    """
    kernels: list[CompiledKernel] = []
    with observing(lambda launch: kernels.append(launch.plan.kernel)):
        yield kernels
