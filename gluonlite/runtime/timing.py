"""Times calls with the GPU's own clock, or with the host's when there is no GPU."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

from gluonlite.runtime import recording
from gluonlite.runtime.devices import Gpu

_FLUSH_BYTES = 256 << 20  # Several times the L2 of any supported GPU.
_MOST_CLEARS = 64


def measure(
    run: Callable[[], Any], gpu: Gpu | None, warmup_ms: float, total_ms: float, prepare: Callable[[], Any]
) -> list[float]:
    """Gives the milliseconds of as many calls of `run` as fill `total_ms`. `prepare` comes before each, untimed."""
    recording.discard()
    prepare()
    run()
    if gpu is None:
        _on_host(run, warmup_ms, prepare)
        return _on_host(run, total_ms, prepare)
    driver, number, stream = gpu.driver, gpu.number, gpu.current_stream()
    flush = driver.allocate(number, _FLUSH_BYTES)

    def queue(count: int, clears: int, call: Callable[[], Any] = run) -> list[tuple[Any, Any]]:
        events = []
        for _ in range(max(count, 1)):
            prepare()
            for _ in range(clears):
                clear()
            start = driver.record_event(number, stream)
            call()
            events.append((start, driver.record_event(number, stream)))
        return events

    def clear() -> None:
        driver.clear(number, flush, _FLUSH_BYTES, stream)

    def read(events: list[tuple[Any, Any]]) -> list[float]:
        return [driver.elapsed_ms(number, start, end) for start, end in events]

    try:
        clear_ms = max(min(read(queue(2, 1, clear))), 1e-3)
        began = time.perf_counter()
        trial = queue(5, 1)
        host_ms = (time.perf_counter() - began) * 1000 / 5
        # The GPU is kept clearing for longer than the host takes to queue a call, so that cost stays out of the times.
        clears = min(math.ceil(2 * host_ms / clear_ms), _MOST_CLEARS)
        iteration_ms = max(min(read(trial)) + clears * clear_ms, host_ms)
        read(queue(int(warmup_ms / iteration_ms), clears))
        return read(queue(int(total_ms / iteration_ms), clears))
    finally:
        driver.free(number, flush)


def _on_host(run: Callable[[], Any], total_ms: float, prepare: Callable[[], Any]) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + total_ms / 1000
    while not times or time.perf_counter() < deadline:
        prepare()
        began = time.perf_counter()
        run()
        times.append((time.perf_counter() - began) * 1000)
    return times
