"""Decides which stream a launch is queued on."""

from __future__ import annotations

from typing import Any

from gluonlite.core import arrays
from gluonlite.core.arrays import StreamSource
from gluonlite.core.errors import LaunchError
from gluonlite.runtime.devices import Gpu


def handle_of(stream: Any) -> int:
    """Gives the raw handle of a torch or CuPy stream, or of anything with the `__cuda_stream__` protocol."""
    if hasattr(stream, "__cuda_stream__"):
        return stream.__cuda_stream__()[1]
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or handle < 0:
        raise LaunchError(f"`stream` is {stream!r}", fix="pass a torch or CuPy stream, or a raw handle")
    return handle


def source_for(gpu: Gpu | None, sources: list[StreamSource]) -> StreamSource:
    """Gives the source of the first array's stream. Calling it waits for the streams of any other framework."""
    if gpu is None:
        return arrays.fixed_stream(0)
    # An array that comes through DLPack can be made ready on any stream, so it has no say.
    first, *others = dict.fromkeys(
        [source for source in sources if source is not arrays.borrowed] or [gpu.current_stream]
    )

    def after_the_others() -> int:
        stream = first()
        for other in {source() for source in others} - {stream}:
            gpu.driver.synchronize(gpu.number, other)
        return stream

    return after_the_others if others else first
