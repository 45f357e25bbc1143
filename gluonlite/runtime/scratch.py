"""Allocates the global scratch memory in which kernels make descriptors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gluonlite.core import arrays, dtypes
from gluonlite.core.arrays import ArrayView
from gluonlite.core.errors import LaunchError
from gluonlite.runtime import devices
from gluonlite.runtime.arguments import arrays_in
from gluonlite.runtime.devices import Gpu
from gluonlite.runtime.memory import empty

Allocator = Callable[[int, int, int | None], Any]
_ALIGNMENT_BYTES = 128
_allocator: Allocator | None = None


def set_allocator(allocator: Allocator | None) -> None:
    """Chooses how launches get global scratch memory, which descriptors made inside a kernel need.

    `allocator(size, alignment, stream)` returns a GPU array of `size` bytes. With None, the default, the memory comes
    from the framework of the launch's arrays. The choice holds for every thread.
    """
    global _allocator
    _allocator = allocator


def allocate(size_bytes: int, stream: int, gpu: Gpu, arguments: Sequence[Any]) -> ArrayView:
    """Gives the memory for one launch with these arguments."""
    if _allocator is not None:
        memory = arrays.view(_allocator(size_bytes, _ALIGNMENT_BYTES, stream))
    else:
        like = next(map(arrays.true_view, arrays_in(arguments)), None)
        # A framework reuses freed memory in the order of its own stream, so only that stream may borrow it.
        on_its_stream = like is not None and like.stream is not None and like.stream() == stream
        model = like if on_its_stream else ArrayView(0, dtypes.uint8, (), (), gpu.place, None)
        memory = arrays.view(empty(size_bytes, dtypes.uint8, like=model))
    place, size = devices.place_of(memory), len(arrays.span(memory))
    if place != gpu.place or size < size_bytes or memory.address % _ALIGNMENT_BYTES:
        raise LaunchError(
            "the allocator returned unsuitable memory",
            cause=f"it gave {size} bytes at {memory.address:#x} on {place}",
            fix=f"return at least {size_bytes} bytes on {gpu.place}, aligned to {_ALIGNMENT_BYTES}",
        )
    return memory
