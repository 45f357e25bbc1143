"""Provides just enough of a GPU array to use kernels without a framework, and copies or resets anyone's arrays."""

from __future__ import annotations

import dataclasses
import math
import operator
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from gluonlite.core import arrays, dlpack
from gluonlite.core.arrays import HOST, ArrayView, Origin
from gluonlite.core.errors import LaunchError
from gluonlite.runtime import devices
from gluonlite.runtime.devices import Gpu

if TYPE_CHECKING:
    import numpy as np


class _Allocation:
    def __init__(self, gpu: Gpu, size_bytes: int) -> None:
        self.address = gpu.driver.allocate(gpu.number, max(size_bytes, 1))
        weakref.finalize(self, gpu.driver.free, gpu.number, self.address).atexit = False


class DeviceArray:
    """`to_device` and `empty` make this array on a GPU. It has NumPy's attributes and slices, and no more."""

    def __init__(self, view: ArrayView) -> None:
        self._array_view = view
        self.device = view.device
        self.shape = view.shape
        self.dtype = arrays.numpy_type(view.dtype)
        self.itemsize = view.dtype.itemsize
        self.strides = tuple(stride * self.itemsize for stride in view.strides)
        self.ndim = len(view.shape)
        self.size = math.prod(view.shape)
        self.nbytes = self.size * self.itemsize

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self.device})"

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def T(self) -> DeviceArray:
        """This is a view with the dimensions reversed."""
        view = self._array_view
        return DeviceArray(dataclasses.replace(view, shape=view.shape[::-1], strides=view.strides[::-1]))

    def __getitem__(self, key: int | slice | tuple[int | slice, ...]) -> DeviceArray:
        view = self._array_view
        keys = key if isinstance(key, tuple) else (key,)
        if len(keys) > self.ndim:
            raise IndexError(f"{len(keys)} indices are too many for an array of shape {self.shape}")
        address, shape, strides = view.address, [], []
        for index, extent, stride in zip(keys + (slice(None),) * self.ndim, view.shape, view.strides):
            chosen = range(extent)[index]
            if isinstance(chosen, range):
                shape.append(len(chosen))
                strides.append(stride * chosen.step)
            address += (chosen.start if isinstance(chosen, range) else chosen) * stride * self.itemsize
        return DeviceArray(dataclasses.replace(view, address=address, shape=tuple(shape), strides=tuple(strides)))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.device.kind != dlpack.CUDA:
            raise AttributeError("only arrays on CUDA devices have the CUDA array interface")
        return {
            "version": 3,
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
            "data": (self._array_view.address, False),
            "stream": devices.gpu_at(self.device).current_stream() or arrays.DEFAULT_STREAM_ALIAS,
        }


def _allocate_like(layout: ArrayView, gpu: Gpu) -> ArrayView:
    """Allocates memory on `gpu` with the type, shape and strides of `layout`, which must be dense."""
    memory = _Allocation(gpu, len(arrays.span(layout)))
    return ArrayView(memory.address, layout.dtype, layout.shape, layout.strides, gpu.place, memory)


def _copy_and_wait(gpu: Gpu, destination: int, source: int, size_bytes: int) -> None:
    if size_bytes:
        gpu.driver.copy(gpu.number, destination, source, size_bytes, 0)
        gpu.driver.synchronize(gpu.number, 0)


def _download(view: ArrayView, gpu: Gpu) -> np.ndarray:
    """Gives the bytes of an array's span, once queued work has finished."""
    import numpy as np

    addresses = arrays.span(view)
    flat = np.empty(len(addresses), np.uint8)
    gpu.driver.synchronize(gpu.number)
    _copy_and_wait(gpu, flat.ctypes.data, addresses.start, len(addresses))
    return flat


def to_device(array: Any) -> Any:
    """Copies `array` to where kernels run: to a `DeviceArray` on the current GPU, or with no GPU to a NumPy array.

    The copy is dense, with its dimensions in the same order in memory.
    """
    copy = to_host(array)
    gpu = devices.current_gpu()
    if gpu is None:
        return copy
    source = arrays.view(copy)
    destination = _allocate_like(source, gpu)
    _copy_and_wait(gpu, destination.address, source.address, copy.nbytes)
    return DeviceArray(destination)


def to_host(array: Any) -> np.ndarray:
    """Gives a NumPy copy of any array that a kernel accepts. It waits for the work queued on the array's GPU."""
    view = arrays.view(arrays.resolved(array))
    flat = arrays.host_bytes(view) if view.device == HOST else _download(view, devices.gpu_at(devices.place_of(view)))
    return arrays.elements_in(view, flat).copy(order="K")


def empty(shape: int | Sequence[int], dtype: Any = None, *, like: Any) -> Any:
    """Makes an uninitialised row-major array of the same framework and on the same device as `like`.

    `dtype` is ours, NumPy's or torch's, and defaults to `like`'s. For frameworks other than torch and CuPy, the
    result is a NumPy array or a `DeviceArray`. Inside a `planned` function it is an `ArrayView`.
    """
    shape = shape if isinstance(shape, tuple | list) else (shape,)
    if shape and min(shape) < 0:
        raise LaunchError(f"an array cannot have the shape {tuple(shape)}", fix="give extents of 0 or more")
    if arrays.is_tensor(like):  # It needs no memory, so this serves in a custom op's fake function too.
        return like.new_empty(shape, dtype=like.dtype if dtype is None else _torch_type(dtype))
    model, shape = arrays.view(like), tuple(map(operator.index, shape))
    dtype = model.dtype if dtype is None else dtype
    if isinstance(origin := model.owner, Origin):
        return origin.adopt(empty(shape, dtype, like=origin.view), origin)
    if arrays.is_tensor(model.owner):
        return empty(shape, dtype, like=model.owner)
    element = arrays.element_type(dtype)
    if arrays.derives_from(type(model.owner), "cupy", "ndarray"):
        with model.owner.device:
            return sys.modules["cupy"].empty(shape, arrays.numpy_type(element))
    if model.device == HOST:
        import numpy as np

        return np.empty(shape, arrays.numpy_type(element))
    layout = ArrayView(0, element, shape, arrays.row_major_strides(shape), model.device, None)
    return DeviceArray(_allocate_like(layout, devices.gpu_at(devices.place_of(model))))


def _torch_type(dtype: Any) -> Any:
    """Gives torch's name for a type. One of its own stays as it is, since several of those are uint8 to us."""
    torch, element = sys.modules["torch"], arrays.element_type(dtype)
    return dtype if isinstance(dtype, torch.dtype) else getattr(torch, element.array_name or "uint8")


def reinterpret(array: Any, dtype: Any) -> ArrayView:
    """Gives a view of `array` whose bits a kernel reads as `dtype`, which must have the same size."""
    view, element = arrays.view(array), arrays.element_type(dtype)
    if element.itemsize != view.dtype.itemsize:
        raise LaunchError(
            f"an array of {view.dtype} cannot be reinterpreted as {element}",
            cause=f"their elements take {view.dtype.itemsize} and {element.itemsize} bytes",
            fix="cast the pointer in the kernel instead",
        )
    return dataclasses.replace(view, dtype=element)


def restorer(array: Any, gpu: Gpu) -> Callable[[], None]:
    """Gives a function that queues putting back what `array` holds now."""
    addresses, stream = arrays.span(arrays.view(array)), gpu.current_stream()
    saved = _Allocation(gpu, len(addresses))
    gpu.driver.synchronize(gpu.number)
    _copy_and_wait(gpu, saved.address, addresses.start, len(addresses))
    return lambda: gpu.driver.copy(gpu.number, addresses.start, saved.address, len(addresses), stream)


def zeroer(array: Any, gpu: Gpu) -> Callable[[], None]:
    """Zeroes `array`, sparing any gaps between its elements, and gives a function that queues doing so again."""
    view = arrays.view(array)
    flat = _download(view, gpu)
    arrays.elements_in(view, flat)[...] = 0
    _copy_and_wait(gpu, arrays.span(view).start, flat.ctypes.data, flat.size)
    return restorer(view, gpu)
