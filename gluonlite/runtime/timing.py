"""Times calls with the GPU's own clock, or with the host's when there is no GPU."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from gluonlite.runtime.devices import Gpu

_FLUSH_BYTES = 256 << 20  # Several times the L2 of any supported GPU.


def measure(
    run: Callable[[], Any], gpu: Gpu | None, warmup_ms: float, total_ms: float, prepare: Callable[[], Any]
) -> list[float]:
    """The milliseconds of as many calls of `run` as fill `total_ms`. `prepare` comes before each, untimed."""
    prepare()
    run()
    if gpu is None:
        return _on_host(run, warmup_ms, prepare) and _on_host(run, total_ms, prepare)
    driver, number, stream = gpu.driver, gpu.number, gpu.current_stream()
    flush = driver.allocate(number, _FLUSH_BYTES)

    def timed(count: int) -> list[float]:
        events = []
        for _ in range(max(count, 1)):
            prepare()
            # Clearing also keeps the GPU busy while the host queues the call, so the launch's cost stays out.
            driver.clear(number, flush, _FLUSH_BYTES, stream)
            start = driver.record_event(number, stream)
            run()
            events.append((start, driver.record_event(number, stream)))
        return [driver.elapsed_ms(number, start, end) for start, end in events]

    try:
        driver.synchronize(number)
        began = time.perf_counter()
        timed(5)
        round_ms = (time.perf_counter() - began) * 1000 / 5
        timed(int(warmup_ms / round_ms))
        return timed(int(total_ms / round_ms))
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
