"""Describes the arrays of every framework in one way, which says where the elements are and of what type."""

from __future__ import annotations

import ctypes
import functools
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from gluonlite.core import dlpack, dtypes
from gluonlite.core.errors import LaunchError

if TYPE_CHECKING:
    import numpy as np


class Place(NamedTuple):
    """Says whose memory holds an array. `kind` is a DLPack device type, and `number` is -1 until a driver is asked."""

    kind: int
    number: int = 0

    def __str__(self) -> str:
        name = {dlpack.CUDA: "cuda", dlpack.ROCM: "hip"}.get(self.kind, f"DLPack device type {self.kind}")
        return "the host" if self == HOST else f"{name}:{self.number}"


HOST = Place(dlpack.CPU)
_READ_AS_BYTES = ("float8_e8m0fnu", "float4_e2m1fn_x2")
"""Kernels take the scales and the packed pairs of the microscaling formats as uint8."""

DEFAULT_STREAM_ALIAS = 1
"""The CUDA array interface forbids the handle 0, and has this other handle for the same stream."""

StreamSource = Callable[[], int]
"""Gives the stream on which an array's framework queues work just now. Equal sources are the same object."""


@dataclass(slots=True)
class ArrayView:
    """A view has all that a kernel sees of an array, and is accepted wherever one is. `strides` count elements."""

    address: int
    dtype: dtypes.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: Place
    owner: Any = field(repr=False, compare=False)
    """This object keeps the memory alive."""
    stream: StreamSource | None = field(default=None, repr=False, compare=False)
    writable: bool = True

    @property
    def _array_view(self) -> ArrayView:
        return self


@dataclass(frozen=True, eq=False)
class Origin:
    """Owns a view inside a `planned` function, and tells which of the call's arrays the view lies in."""

    view: ArrayView
    """This is the whole array, with its true owner."""
    adopt: Callable[[Any, Origin], ArrayView]
    """Given a new array and the origin that it was made like, this counts it among the call's arrays."""


def true_view(array: Any) -> ArrayView:
    """Gives the view of `array`, or inside a `planned` function that of the call's array in which it lies."""
    found = view(array)
    return found.owner.view if isinstance(found.owner, Origin) else found


def is_array(value: Any) -> bool:
    """Says whether `view` knows how to read `value`, or the instances of a class."""
    return hasattr(value, "_array_view") or hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def derives_from(cls: type, module: str, name: str) -> bool:
    """Says whether `cls` is a `module.name`. It imports nothing, since an unloaded framework has made no arrays."""
    return issubclass(cls, getattr(sys.modules.get(module), name, ()))


def is_tensor(value: Any) -> bool:
    """Says whether `value` is a torch tensor of any class."""
    return derives_from(type(value), "torch", "Tensor")


def is_plain_tensor(cls: type) -> bool:
    """Says whether `cls` is torch's tensor or parameter class. Instances of other subclasses may have no memory."""
    torch = sys.modules.get("torch")
    return torch is not None and cls in (torch.Tensor, torch.nn.Parameter)


def resolved(array: Any) -> Any:
    """Gives `array`, or a copy if it is a torch tensor whose memory holds the negatives of its values."""
    return array.resolve_neg() if is_tensor(array) else array


def view(array: Any) -> ArrayView:
    """Describes a NumPy, torch or CuPy array, or anything with DLPack or the CUDA array interface."""
    return (_describers.get(type(array)) or _describer(type(array)))(array)


_describers: dict[type, Callable[[Any], ArrayView]] = {}


def _describer(cls: type) -> Callable[[Any], ArrayView]:
    known = {("torch", "Tensor"): _from_torch, ("numpy", "ndarray"): _from_numpy, ("cupy", "ndarray"): _from_cupy}
    _describers[cls] = next((read for name, read in known.items() if derives_from(cls, *name)), _from_protocol)
    return _describers[cls]


def _from_protocol(array: Any) -> ArrayView:
    if hasattr(array, "_array_view"):
        return array._array_view
    if hasattr(array, "__dlpack__"):
        return _from_dlpack(array)
    if hasattr(array, "__cuda_array_interface__"):
        return _from_cuda_array_interface(array)
    raise LaunchError(
        f"a {type(array).__name__} is not an array",
        fix="pass a NumPy, torch or CuPy array, or an object with DLPack or the CUDA array interface",
    )


@functools.cache
def element_type(name: Any) -> dtypes.dtype:
    """Gives our dtype for a NumPy or torch dtype, a NumPy scalar type, or the name of one."""
    if isinstance(name, dtypes.dtype):
        return name
    text = (name.__name__ if isinstance(name, type) else str(name)).removeprefix("torch.")
    if text in _READ_AS_BYTES:
        return dtypes.uint8
    if text not in dtypes.BY_ARRAY_NAME:
        raise LaunchError(
            f"kernels cannot take arrays of {text}",
            cause=f"the element types are {', '.join(dtypes.BY_ARRAY_NAME)}, in the machine's byte order",
            fix="convert the array, or view it as one of these",
        )
    return dtypes.BY_ARRAY_NAME[text]


def numpy_type(element: dtypes.dtype) -> np.dtype:
    """Gives the NumPy dtype for one of ours. A type that NumPy and ml_dtypes both lack is read as unsigned bits."""
    import numpy as np

    name = element.array_name or f"uint{8 * element.itemsize}"
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name))


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """Gives the strides of a dense array whose last dimension varies fastest."""
    return tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def span(array: ArrayView) -> range:
    """Gives the addresses from the array's lowest byte to its highest, gaps included."""
    if 0 in array.shape:
        return range(array.address, array.address)
    size = array.dtype.itemsize
    reaches = [(extent - 1) * stride * size for extent, stride in zip(array.shape, array.strides)]
    below, above = sum(reach for reach in reaches if reach < 0), sum(reach for reach in reaches if reach > 0)
    return range(array.address + below, array.address + above + size)


def host_bytes(array: ArrayView) -> np.ndarray:
    """Gives the `span` of a host array as uint8, sharing its memory and keeping it alive."""
    import numpy as np

    addresses = span(array)
    memory: Any = (ctypes.c_uint8 * len(addresses)).from_address(addresses.start)
    memory.owner = array.owner
    flat = np.frombuffer(memory, np.uint8)
    flat.flags.writeable = array.writable
    return flat


def elements_in(array: ArrayView, flat: np.ndarray) -> np.ndarray:
    """Gives the elements of `array` within `flat`, which holds the bytes of its `span`."""
    import numpy as np

    strides = [stride * array.dtype.itemsize for stride in array.strides]
    return np.ndarray(array.shape, numpy_type(array.dtype), flat, array.address - span(array).start, strides)


@functools.cache
def fixed_stream(handle: int) -> StreamSource:
    """Gives the source that always gives `handle`."""
    return lambda: handle


def borrowed() -> int:
    """This is the stream source of GPU arrays that come through DLPack, which are ready on the default stream."""
    return 0


def order_before(array: Any, stream: int) -> None:
    """If `array` comes through DLPack, has its producer order its pending work before later work on `stream`."""
    if hasattr(array, "_array_view"):
        if isinstance(loan := true_view(array).owner, dlpack.Loan):
            dlpack.borrow(loan.producer, stream)
    elif _describer(type(array)) is _from_protocol and hasattr(array, "__dlpack__"):
        dlpack.borrow(array, stream)


@functools.cache
def torch_stream(number: int) -> StreamSource:
    """Gives the source of torch's current stream on a device. The public way to ask costs more than a launch."""
    return functools.partial(sys.modules["torch"]._C._cuda_getCurrentRawStream, number)


@functools.cache
def _cupy_stream(number: int) -> StreamSource:
    return lambda: sys.modules["cupy"].cuda.get_current_stream(number).ptr


_torch_facts: dict[tuple[Any, int], tuple[dtypes.dtype, Place, StreamSource]] = {}
"""This has the element type, place and stream of torch's tensors, by their dtype and GPU."""


def _from_torch(tensor: Any) -> ArrayView:
    key = tensor.dtype, tensor.get_device()
    element, place, stream = _torch_facts.get(key) or _learn_torch_facts(tensor, key)
    try:
        address, shape, strides = tensor.data_ptr(), (*tensor.shape,), tensor.stride()
    except RuntimeError as error:
        raise _without_memory(tensor, str(error)) from None
    if not address and 0 not in shape:
        raise _without_memory(tensor, "its address is 0")
    if tensor.is_neg():
        raise LaunchError(
            "the tensor is lazily negated",
            cause="its memory holds the negatives of its values, as that of `z.conj().imag` does",
            fix="pass `tensor.resolve_neg()`",
        )
    return ArrayView(address, element, shape, strides, place, tensor, stream)


_outlines: dict[tuple[Any, ...], ArrayView] = {}
_MOST_OUTLINES = 4096


def outline(array: Any) -> tuple[ArrayView, int]:
    """Gives a view of `array` and its address. For a tensor on a GPU, the view itself may have no address or owner.

    Such tensors share one view if they differ only in address, since that is quicker to find than to make.
    """
    if _describers.get(type(array)) is not _from_torch:
        return (found := view(array)), found.address
    try:
        address, key = array.data_ptr(), (array.dtype, array.get_device(), array.shape, array.stride(), array.is_neg())
    except RuntimeError as error:
        raise _without_memory(array, str(error)) from None
    if address and (shared := _outlines.get(key)):
        return shared, address
    found = view(array)
    if found.device != HOST:
        if len(_outlines) >= _MOST_OUTLINES:
            _outlines.clear()
        _outlines[key] = replace(found, address=0, owner=None)
    return found, address


def place_of_tensor(tensor: Any) -> Place:
    """Says where a torch tensor is, or for a fake one where it would be."""
    key = tensor.dtype, tensor.get_device()
    return (_torch_facts.get(key) or _learn_torch_facts(tensor, key))[1]


def _without_memory(tensor: Any, cause: str) -> LaunchError:
    fix = "pass a dense tensor; under torch.export or torch.compile, launch inside a `torch.library.custom_op`"
    return LaunchError(f"the {type(tensor).__name__} has no strided memory", cause=cause, fix=fix)


def _learn_torch_facts(tensor: Any, key: tuple[Any, int]) -> tuple[dtypes.dtype, Place, StreamSource | None]:
    if tensor.is_cuda:
        place = Place(dlpack.ROCM if sys.modules["torch"].version.hip else dlpack.CUDA, tensor.get_device())
        return _torch_facts.setdefault(key, (element_type(tensor.dtype), place, torch_stream(place.number)))
    if not tensor.is_cpu:
        raise LaunchError(f"kernels cannot take a tensor on {tensor.device}", fix="move it to a GPU or the CPU")
    return element_type(tensor.dtype), HOST, None


def _in_elements(byte_strides: Sequence[int], element: dtypes.dtype) -> tuple[int, ...]:
    if any(stride % element.itemsize for stride in byte_strides):
        raise LaunchError(
            "the array's strides are not whole elements",
            cause=f"they are {tuple(byte_strides)} bytes, and one {element} takes {element.itemsize}",
            fix="pass a contiguous copy",
        )
    return tuple(stride // element.itemsize for stride in byte_strides)


def _from_numpy_like(array: Any, address: int, place: Place, stream: StreamSource | None, writable: bool) -> ArrayView:
    element = element_type(array.dtype)
    strides = _in_elements(array.strides, element)
    return ArrayView(address, element, array.shape, strides, place, array, stream, writable)


def _from_numpy(array: Any) -> ArrayView:
    return _from_numpy_like(array, array.ctypes.data, HOST, None, array.flags.writeable)


def _from_cupy(array: Any) -> ArrayView:
    place = Place(dlpack.ROCM if sys.modules["cupy"].cuda.runtime.is_hip else dlpack.CUDA, array.device.id)
    return _from_numpy_like(array, array.data.ptr, place, _cupy_stream(place.number), True)


def _from_dlpack(array: Any) -> ArrayView:
    loan = dlpack.borrow(array)
    lent = dlpack.read(loan.capsule)
    place = HOST if lent.device_type == dlpack.CPU else Place(lent.device_type, lent.device_id)
    strides = row_major_strides(lent.shape) if lent.strides is None else lent.strides
    stream = None if place == HOST else borrowed
    # JAX's arrays are immutable, but its capsules are of the old kind that cannot say so.
    jax = sys.modules.get("jax")
    writable = lent.writable and not (jax and isinstance(array, jax.Array))
    return ArrayView(lent.address, element_type(lent.type_name), lent.shape, strides, place, loan, stream, writable)


def _from_cuda_array_interface(array: Any) -> ArrayView:
    import numpy as np

    interface = array.__cuda_array_interface__
    element, shape = element_type(np.dtype(interface["typestr"])), tuple(interface["shape"])
    strides = _in_elements(interface["strides"], element) if interface.get("strides") else row_major_strides(shape)
    address, read_only = interface["data"]
    handle = interface.get("stream")
    stream = None if handle is None else fixed_stream(0 if handle == DEFAULT_STREAM_ALIAS else handle)
    return ArrayView(address, element, shape, strides, Place(dlpack.CUDA, -1), array, stream, not read_only)
