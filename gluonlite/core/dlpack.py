"""Reads a DLPack capsule without consuming it. The structure and codes are those of `dlpack.h`."""

from __future__ import annotations

import ctypes
from typing import Any, NamedTuple

CPU, CUDA, ROCM = 1, 2, 10

# Pinned host memory is the host's; managed memory is the GPU's.
_SAME_AS = {3: CPU, 11: CPU, 13: CUDA}
_SIZED_TYPES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_NAMED_TYPES = {6: "bool", 10: "float8_e4m3fn", 11: "float8_e4m3fnuz", 12: "float8_e5m2", 13: "float8_e5m2fnuz"}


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


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(_DLTensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor(NamedTuple):
    """A capsule's contents. `strides` count elements, and are None for a dense row-major tensor."""

    address: int
    device_type: int
    device_id: int
    type_name: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None


def read(capsule: Any) -> Tensor:
    """What `capsule` describes. The memory lives as long as the capsule does."""
    tensor = _capsule_pointer(capsule, b"dltensor").contents
    name = _NAMED_TYPES.get(tensor.code) or f"{_SIZED_TYPES.get(tensor.code, f'type{tensor.code}_')}{tensor.bits}"
    return Tensor(
        tensor.data + tensor.byte_offset,
        _SAME_AS.get(tensor.device_type, tensor.device_type),
        tensor.device_id,
        name if tensor.lanes == 1 else f"{name}x{tensor.lanes}",
        tuple(tensor.shape[: tensor.ndim]),
        tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None,
    )
