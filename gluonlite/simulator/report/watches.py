"""Gathers whole tensors from the threads that hold them, for `device_print` and `breakpoint`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from gluonlite.core.arrays import numpy_type
from gluonlite.core.program import Note, Watch
from gluonlite.simulator.execute.machine import CTA
from gluonlite.simulator.execute.threads import Threads
from gluonlite.simulator.values import Numbers, peek


class _Gatherings:
    """These are a CTA's markers that some warps have passed and others have yet to."""

    def __init__(self, cta: CTA) -> None:
        self.visits: Counter[tuple[int, int]] = Counter()
        self.open: dict[tuple[int, int], tuple[set[int], list[np.ndarray]]] = {}


def _rounded(shape: tuple[int, ...]) -> list[int]:
    return [1 << (extent - 1).bit_length() for extent in shape]


def _fill(flat: np.ndarray, watch: Watch, threads: Threads, values: list[Numbers]) -> None:
    numbers = threads.cohort.thread_numbers[threads.index] - watch.warps.start * threads.cohort.warp_size
    starts = np.zeros(threads.count, np.int64)
    for bit, basis in enumerate(watch.thread_bases):
        starts ^= (numbers >> bit & 1) * basis
    for key, value in zip(watch.registers, values, strict=True):
        held = threads.take(peek(value))
        flat[starts ^ key] = held.view(flat.dtype) if held.itemsize == flat.itemsize else held


def marker(note: Note) -> Callable[..., None]:
    """Returns the effect that shows the note's watches once all their warps have passed. It takes their registers."""
    watches = note.watches

    def effect(threads: Threads, *values: Numbers) -> None:
        cta, first = threads.cta, threads.cta.first_warp
        warps = watches[0].warps if watches else _partition(cta, threads.warps[0] - first)
        gatherings = cta.state(_Gatherings)
        gatherings.visits.update((id(effect), warp) for warp in threads.warps)
        key = id(effect), gatherings.visits[id(effect), threads.warps[0]]
        if key not in gatherings.open:
            flats = [np.zeros(math.prod(_rounded(watch.shape)), numpy_type(watch.element)) for watch in watches]
            gatherings.open[key] = {first + warp for warp in warps}, flats
        missing, flats = gatherings.open[key]
        remaining = iter(values)
        for watch, flat in zip(watches, flats, strict=True):
            _fill(flat, watch, threads, [next(remaining) for _ in watch.registers])
        missing.difference_update(threads.warps)
        if not missing:
            del gatherings.open[key]
            tensors = [
                (watch.name, flat.reshape(_rounded(watch.shape))[tuple(map(slice, watch.shape))])
                for watch, flat in zip(watches, flats, strict=True)
            ]
            (_stop if note.op == "gl.breakpoint" else _print)(note, cta, tensors)

    return effect


def _partition(cta: CTA, warp: int) -> range:
    program = cta.cluster.launch.program
    return next((p.warps for p in program.partitions if warp in p.warps), range(program.total_warps))


def _where(note: Note, cta: CTA) -> str:
    return f"{note.location}: {cta.cluster.launch.describe_cta(cta.cluster.number, cta.rank)}:"


def _in_hex(tensor: Any) -> str:
    spell = f"0x{{:0{2 * tensor.itemsize}x}}".format
    return np.array2string(np.asarray(tensor).view(f"u{tensor.itemsize}"), formatter={"int": spell})


def _print(note: Note, cta: CTA, tensors: list[tuple[str, Any]]) -> None:
    parts = [_where(note, cta), note.text.strip()]
    for name, tensor in tensors:
        label, text = f"{name} =" if name else "", _in_hex(tensor) if note.op == "gl.print_hex" else str(tensor)
        parts.append(f"{label}\n{text}\n" if tensor.ndim > 1 else f"{label} {text}".strip())
    print(" ".join(filter(None, parts)).rstrip())


def _stop(note: Note, cta: CTA, tensors: list[tuple[str, Any]]) -> None:
    """Calls `breakpoint()` from a frame that is at the kernel's line and has the kernel's variables."""
    print(_where(note, cta), "breakpoint")
    source = "\n" * (note.location.line - 1) + "breakpoint()"
    exec(compile(source, note.location.file, "exec").replace(co_name="kernel"), {"np": np}, dict(tensors))
