"""Checks and small views of the arrays that the library kernels are given."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import gluonlite as gluon
from gluonlite import ArrayView


def views(**arrays: Any) -> list[ArrayView]:
    """The view of each array, after checking that they are all in one place."""
    found = {name: gluon.array_view(array) for name, array in arrays.items()}
    (first, model), *others = found.items()
    for name, view in others:
        if view.device.kind != model.device.kind:
            raise gluon.LaunchError(
                f"`{name}` is on {view.device}, but `{first}` is on {model.device}",
                fix="put them all on one GPU, or all on the host to use the simulator",
            )
    return list(found.values())


def expect_dtype(name: str, view: ArrayView, allowed: Iterable[Any]) -> None:
    if view.dtype not in allowed:
        wanted = " or ".join(element.array_name for element in allowed)
        raise gluon.LaunchError(f"`{name}` must be {wanted}", cause=f"it is {view.dtype.array_name}", fix="convert it")


def reshaped(view: ArrayView, shape: Sequence[int], strides: Sequence[int]) -> ArrayView:
    return ArrayView(
        view.address, view.dtype, tuple(shape), tuple(strides), view.device, view.owner, view.stream, view.writable
    )


def transposed(view: ArrayView) -> ArrayView:
    """With the last two dimensions exchanged."""
    return reshaped(view, view.shape[:-2] + view.shape[:-3:-1], view.strides[:-2] + view.strides[:-3:-1])


def batched(view: ArrayView) -> ArrayView:
    """A matrix as a batch of one. A batch that repeats one matrix becomes that too."""
    if len(view.shape) == 3 and (view.strides[0] or view.shape[0] < 2):
        return view
    return reshaped(view, (1, *view.shape[-2:]), (0, *view.strides[-2:]))


def batch_strides(view: ArrayView) -> tuple[int, ...]:
    """The strides of a batch of matrices. The first is 0 for a batch of one, so that it can serve a larger batch."""
    return view.strides[0] * (view.shape[0] > 1), *view.strides[1:]


@functools.lru_cache(maxsize=1024)
def _geometry(shape: tuple[int, ...], strides: tuple[int, ...], size: int) -> tuple[bool, int, int]:
    """Whether the strides keep rows aligned, and how many bytes the array reaches below and above its address."""
    steps = [stride * size for extent, stride in zip(shape[:-1], strides) if extent > 1]
    aligned = (not shape or strides[-1] == 1 or shape[-1] == 1) and all(step > 0 and step % 16 == 0 for step in steps)
    reaches = [(extent - 1) * stride * size for extent, stride in zip(shape, strides)]
    return aligned, -sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + size


def has_aligned_rows(view: ArrayView) -> bool:
    """Whether each row is contiguous and starts on a multiple of 16 bytes, as TMA and wide loads need."""
    return view.address % 16 == 0 and _geometry(view.shape, view.strides, view.dtype.itemsize)[0]


def has_whole_rows(view: ArrayView) -> bool:
    """Whether rows are aligned and also end on a multiple of 16 bytes. Otherwise a TMA store writes past their ends."""
    return has_aligned_rows(view) and view.shape[2] * view.dtype.itemsize % 16 == 0


def reads_along_k(view: ArrayView) -> bool:
    """Whether to read a batch of [outer, K] matrices by rows. MMAs can read 16-bit tiles either way round."""
    return view.dtype.itemsize == 1 or has_aligned_rows(view) or abs(view.strides[1]) > abs(view.strides[2])


def with_aligned_rows(shape: Sequence[int], dtype: Any, like: ArrayView) -> ArrayView:
    """An uninitialised array whose rows are padded to a multiple of 16 bytes."""
    step = 16 // dtype.itemsize
    whole = gluon.array_view(gluon.empty((*shape[:-1], gluon.cdiv(shape[-1], step) * step), dtype, like=like))
    return reshaped(whole, shape, whole.strides)


def padded(view: ArrayView) -> ArrayView:
    """The whole of an array from `with_aligned_rows`."""
    return reshaped(view, (*view.shape[:-1], view.strides[-2]), view.strides)


def overlap(first: ArrayView, second: ArrayView) -> bool:
    """Whether the bytes from the lowest to the highest of each have any in common."""
    _, below, above = _geometry(first.shape, first.strides, first.dtype.itemsize)
    _, other_below, other_above = _geometry(second.shape, second.strides, second.dtype.itemsize)
    return -(below + other_above) < second.address - first.address < above + other_below


def overlaps_itself(view: ArrayView) -> bool:
    """Whether the dimensions with the shortest strides have more elements than places, so that some must share one."""
    elements = places = 1
    for stride, extent in sorted(zip(map(abs, view.strides), view.shape)):
        elements, places = elements * extent, places + (extent - 1) * stride
        if elements > places:
            return 0 not in view.shape
    return False
