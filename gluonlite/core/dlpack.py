"""Borrows an array through DLPack. The structures and codes are those of `dlpack.h`.

The capsule is read and never consumed, so its own destructor gives the memory back to the producer.
"""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

CPU, CUDA, ROCM = 1, 2, 10

_VERSION = (1, 1)
_READ_ONLY, _IS_COPIED = 1, 2
# Pinned host memory is the host's; managed memory is the GPU's.
_SAME_AS = {3: CPU, 11: CPU, 13: CUDA}
_DEFAULT_STREAMS = {CUDA: 1, ROCM: 0}
_SIZED_TYPES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_NAMED_TYPES = {
    6: "bool",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
    14: "float8_e8m0fnu",
    17: "float4_e2m1fn",
}


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class CapsuleContents(NamedTuple):
    """Describes a capsule's array. `strides` count elements, and are None if it is dense and row-major."""

    address: int
    device_type: int
    device_id: int
    type_name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    writable: bool


class Loan(NamedTuple):
    """Holds a producer's array, and the capsule that keeps its memory valid."""

    producer: Any
    capsule: Any


def borrow(producer: Any, stream: int = 0) -> Loan:
    """Asks for a capsule. On a GPU, the producer orders its pending work before later work on `stream`."""
    device_type = producer.__dlpack_device__()[0] if hasattr(producer, "__dlpack_device__") else CPU
    on_stream = {"stream": stream or _DEFAULT_STREAMS[device_type]} if device_type in _DEFAULT_STREAMS else {}
    try:
        return Loan(producer, producer.__dlpack__(**on_stream, max_version=_VERSION))
    except TypeError:  # This is how the protocol tells a producer from before version 1.
        return Loan(producer, producer.__dlpack__(**on_stream))


def read(capsule: Any) -> CapsuleContents:
    """Gives what `capsule` describes. A copy does not count as writable, since its producer would miss the writes."""
    name = _capsule_name(capsule)
    if name == b"dltensor":
        tensor, flags = _DLTensor.from_address(_capsule_pointer(capsule, name)), 0
    else:
        managed = _DLManagedTensorVersioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
        if managed.major != _VERSION[0]:
            raise BufferError(f"the array comes in version {managed.major} of DLPack, though {_VERSION[0]} was asked")
        tensor, flags = managed.tensor, managed.flags
    family = _SIZED_TYPES.get(tensor.code, f"type{tensor.code}_")
    scalar = _NAMED_TYPES.get(tensor.code, f"{family}{tensor.bits}")
    return CapsuleContents(
        address=tensor.data + tensor.byte_offset,
        device_type=_SAME_AS.get(tensor.device_type, tensor.device_type),
        device_id=tensor.device_id,
        type_name=scalar if tensor.lanes == 1 else f"{scalar}_x{tensor.lanes}",
        shape=tuple(tensor.shape[: tensor.ndim]),
        strides=tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None,
        writable=not flags & (_READ_ONLY | _IS_COPIED),
    )
