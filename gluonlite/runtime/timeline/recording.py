"""Swaps each launch inside `with timeline():` for one of a kernel that times itself, and keeps the logs."""

from __future__ import annotations

import contextlib
import math
import operator
import os
import threading
import warnings
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from gluonlite.core import arrays, dtypes
from gluonlite.core.arrays import HOST, ArrayView, Place
from gluonlite.core.backend import Launcher
from gluonlite.core.errors import LaunchError, PerformanceWarning
from gluonlite.core.grid import program_ids
from gluonlite.runtime import compiled, memory, plan
from gluonlite.runtime.compiled import CompiledKernel
from gluonlite.runtime.devices import Gpu

if TYPE_CHECKING:
    from gluonlite.runtime.timeline.intervals import TimedLaunch

MOST_BLOCKS = 32
MOST_CAPACITY = 1 << 16
_DEFAULT_BLOCKS = 4

_instrumented: WeakKeyDictionary[CompiledKernel, dict[tuple[int, int], CompiledKernel]] = WeakKeyDictionary()


def instrumented(kernel: CompiledKernel, clusters: int, capacity: int) -> CompiledKernel:
    """Returns `kernel` as it is launched in a timeline, with a log of this `capacity` in that many `clusters`."""
    from gluonlite.ir import mlir
    from gluonlite.lowering.timeline.markers import request_timeline

    variants = _instrumented.setdefault(kernel, {})
    if (clusters, capacity) not in variants:
        with compiled._python_stages():
            trace = mlir.from_text(kernel._text)
            request_timeline(trace, clusters, capacity)
        own = kernel.metadata.parameters[: _own_parameters(kernel)]
        added = [("timeline", "P"), *((f"timeline.clusters[{index}]", "q") for index in range(clusters))]
        key = f"{kernel._trace_key} with a timeline of {clusters} by {capacity}"
        variants[clusters, capacity] = compiled.build(trace, key, (*own, *added), use_disk=False)
    return variants[clusters, capacity]


def _own_parameters(kernel: CompiledKernel) -> int:
    """Returns how many parameters come before the timeline's. The pointer to global scratch stays last."""
    return len(kernel.metadata.parameters) - bool(kernel.metadata.global_scratch_size)


def _load(timed: CompiledKernel, plain: CompiledKernel, gpu: Gpu) -> tuple[Launcher, list[str]]:
    """Returns the launcher, and what the assembler says only of the timed kernel. That is no fault of the author's."""
    before = plain._binary_for(gpu)
    with warnings.catch_warnings(action="ignore", category=PerformanceWarning):
        after = timed._binary_for(gpu)
    known = {advice.text for advice in before.advice}
    new = dict.fromkeys(
        advice.text for advice in after.advice if advice.text not in known and "spill" not in advice.text
    )
    notes = [f"With the recording added, {text.splitlines()[0]}" for text in new]
    if after.spills > before.spills:
        notes.append(f"The recording makes each thread spill {4 * (after.spills - before.spills)} more bytes.")
    return timed._launcher(gpu), notes


def _describe_work(counts: Any) -> str:
    totals = {name.replace("_", " ").replace("mma", "MMA"): count for name, count in vars(counts).items() if count}
    listed = ", ".join(f"{count:,} {name}" for name, count in totals.items())
    return "These are counts of the simulator's work, not times." + f" The launch had {listed}." * bool(listed)


class _Logged(NamedTuple):
    """This is a launch whose logs have yet to be read, and may still be being written."""

    kernel: CompiledKernel
    gpu: Gpu | None
    stream: int
    grid: tuple[int, int, int]
    clusters: list[int]
    logs: ArrayView
    notes: list[str]


class Timeline:
    """`timeline()` gives one of these. Printing it ranks each partition's lines, and a notebook draws it."""

    def __init__(self, blocks: tuple[tuple[int, ...], ...] | None, capacity: int, launches: int) -> None:
        self._blocks, self._capacity = blocks, capacity
        self._kept: deque[Any] = deque(maxlen=launches)
        self._dropped = Counter[str]()
        self._launchers: dict[tuple[CompiledKernel, Place | None], Launcher] = {}
        self._lock = threading.Lock()

    @property
    def launches(self) -> list[TimedLaunch]:
        """These are the launches that were kept, oldest first. Reading them waits for the GPU.

        Each has its `kernel`, its `duration` in its `unit`, the `tracks` of intervals, and the ranked `costs`.
        """
        from gluonlite.runtime.timeline.intervals import read_launch

        with self._lock:
            for place, entry in enumerate(list(self._kept)):
                if isinstance(entry, _Logged):
                    logs = memory.to_host(entry.logs)
                    device = entry.gpu and entry.gpu.device.name
                    self._kept[place] = read_launch(entry.kernel, device, entry.grid, entry.clusters, logs, entry.notes)
            return list(self._kept)

    def __str__(self) -> str:
        from gluonlite.runtime.timeline.summary import summarise

        return summarise(self.launches, self._dropped)

    __repr__ = __str__

    def svg(self) -> str:
        """Returns a picture of the last launch of each kernel, with a row for each partition of each recorded CTA."""
        from gluonlite.runtime.timeline.picture import draw

        return draw(self.launches)

    def _repr_svg_(self) -> str:
        return self.svg()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes all the kept launches in the Chrome trace format, which Perfetto opens. A `.svg` gets the picture."""
        from gluonlite.runtime.timeline.chrome_trace import chrome_trace

        text = self.svg() if Path(path).suffix.lower() == ".svg" else chrome_trace(self.launches, self._dropped)
        Path(path).write_text(text, encoding="utf-8")

    def _choose_clusters(self, grid: tuple[int, int, int], is_simulated: bool) -> list[int]:
        """Without a choice of the user's, it takes the first and the last that run, and some evenly between."""
        from gluonlite.simulator import settings

        x, y, _ = grid
        named = self._blocks or (settings.CURRENT.get().blocks if is_simulated else None)
        inside = [block for block in named or () if all(map(operator.lt, block, grid))]
        candidates = [i + x * (j + y * k) for i, j, k in inside] if named else range(math.prod(grid))
        if self._blocks or len(candidates) <= _DEFAULT_BLOCKS:
            return list(candidates)
        return [candidates[step * (len(candidates) - 1) // (_DEFAULT_BLOCKS - 1)] for step in range(_DEFAULT_BLOCKS)]

    def _make_room(self, gpu: Gpu | None, stream: int, size_bytes: int) -> ArrayView:
        """Drops the oldest launch if there are enough, and returns memory for logs: that launch's, if it will do."""
        with self._lock:
            oldest = self._kept.popleft() if len(self._kept) == self._kept.maxlen else None
            if oldest is not None:
                self._dropped[oldest.kernel.name] += 1
        same_stream = gpu and isinstance(oldest, _Logged) and (oldest.gpu, oldest.stream) == (gpu, stream)
        if oldest is not None and same_stream and oldest.logs.shape == (size_bytes,):
            return oldest.logs
        somewhere = ArrayView(0, dtypes.uint8, (), (), gpu.place if gpu else HOST, None)
        return arrays.view(memory.empty(size_bytes, like=somewhere))

    def _launcher(self, kernel: CompiledKernel, gpu: Gpu | None) -> Launcher:
        key = kernel, gpu.place if gpu else None
        return self._launchers.get(key) or self._launchers.setdefault(key, self._make_launcher(kernel, gpu))

    def _make_launcher(self, kernel: CompiledKernel, gpu: Gpu | None) -> Launcher:
        slots = len(self._blocks) if self._blocks else _DEFAULT_BLOCKS
        timed = instrumented(kernel, slots, self._capacity)
        table = timed._lowered().probes
        assert table is not None
        launcher, advice = _load(timed, kernel, gpu) if gpu else (timed._simulate, [])

        def launch(x: int, y: int, z: int, stream: int, values: list[Any]) -> None:
            clusters, notes = self._choose_clusters((x, y, z), gpu is None), advice
            logs, own = self._make_room(gpu, stream, table.size_bytes), _own_parameters(kernel)
            values[own:own] = [logs.address if gpu else logs, *clusters, *[-1] * (slots - len(clusters))]
            if gpu:
                launcher(x, y, z, stream, values)
            else:
                from gluonlite import simulator

                logs.owner[...] = 0
                with simulator.profile() as profile:
                    launcher(x, y, z, stream, values)
                notes = [_describe_work(profile.total)]
            with self._lock:
                self._kept.append(_Logged(timed, gpu, stream, (x, y, z), clusters, logs, notes))

        return launch


def _count(name: str, value: Any, most: float = math.inf) -> int:
    if not (hasattr(value, "__index__") and 0 < operator.index(value) <= most):
        limit = "" if most == math.inf else f" of at most {most:,}"
        raise LaunchError(f"`{name}` is {value!r}", fix=f"pass a positive integer{limit}")
    return operator.index(value)


@contextlib.contextmanager
def timeline(
    *, blocks: Iterable[int | Sequence[int]] | None = None, capacity: int = 16384, launches: int = 16
) -> Iterator[Timeline]:
    """Records where the time goes in every launch inside the `with`, from any thread. The kernels need no marks.

    In the simulator it records steps of work instead, which show the order of events but are not times.

    Args:
        blocks: The program ids to record, each an `x`, `(x, y)` or `(x, y, z)`. The default is four, spread evenly.
        capacity: The most waits and scopes to keep for each partition. Later ones are counted and dropped.
        launches: How many launches to keep. Earlier ones are counted and dropped.
    """
    chosen = None if blocks is None else program_ids(blocks)
    if chosen is not None and not 0 < len(chosen) <= MOST_BLOCKS:
        raise LaunchError(f"`blocks` has {len(chosen)} program ids", fix=f"give from 1 to {MOST_BLOCKS}")
    recorded = Timeline(chosen, _count("capacity", capacity, MOST_CAPACITY), _count("launches", launches))
    with plan.substituting(recorded._launcher):
        yield recorded
    recorded.launches  # noqa: B018 (reading the logs now gives their device memory back)
