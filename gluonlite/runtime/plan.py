"""What launches with the same kinds of argument and the same options have in common, and making one of them."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gluonlite.core.arrays import StreamSource
from gluonlite.core.backend import Launcher
from gluonlite.core.errors import LaunchError
from gluonlite.runtime import scratch, streams
from gluonlite.runtime.compiled import CompiledKernel
from gluonlite.runtime.devices import Gpu
from gluonlite.runtime.fingerprint import Watch

WARMUP: Any = object()
"""The grid of a launch that only compiles."""
_PADDING = {0: (0, 1, 1), 1: (1, 1), 2: (1,)}
records: dict[int, list[CompiledKernel]] = {}
"""The lists of `record_launches` that are open."""


@dataclass(slots=True)
class LaunchPlan:
    """A compiled kernel and where it runs. It holds for as long as its `watches` do."""

    kernel: CompiledKernel
    gpu: Gpu | None
    watches: list[Watch]
    stream: StreamSource
    max_grid: tuple[int, int, int]
    arg_names: Sequence[str]
    launcher: Launcher | None = None
    launches: int = 0
    """How many have looked it up."""

    def launch(self, grid: Any, arguments: tuple[Any, ...], values: list[Any], stream: Any = None) -> CompiledKernel:
        """`arguments` has what the user passed for each parameter, and `values` what the kernel takes for them."""
        kernel, gpu = self.kernel, self.gpu
        launcher = self.launcher = self.launcher or (kernel._launcher(gpu) if gpu else kernel._simulate)
        x, y, z = _extents(grid(dict(zip(self.arg_names, arguments))) if callable(grid) else grid, self.max_grid)
        if not (x and y and z):
            return kernel
        stream = self.stream() if stream is None else streams.handle_of(stream)
        if kernel.metadata.global_scratch_size and gpu:
            size_bytes = kernel.metadata.global_scratch_size * kernel.metadata.num_ctas * x * y * z
            memory = scratch.allocate(size_bytes, stream, gpu, arguments)
            values.append(memory.address)
        launcher(x, y, z, stream, values)
        for record in tuple(records.values()) if records else ():
            record.append(kernel)
        return kernel


def _extents(grid: Any, limits: tuple[int, int, int]) -> tuple[int, int, int]:
    """The grid's three extents. An empty grid has a zero among them."""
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
def record_launches() -> Iterator[list[CompiledKernel]]:
    """Gives a list that gains the compiled kernel of every launch inside the `with`, from any thread.

    This is how to see the code behind a function such as `kernels.matmul`.
    """
    record: list[CompiledKernel] = []
    records[id(record)] = record
    try:
        yield record
    finally:
        del records[id(record)]
