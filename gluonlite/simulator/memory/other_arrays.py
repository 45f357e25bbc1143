"""Finds the arrays that a kernel reaches without their being arguments, such as through a table of pointers.

Searching takes long, so it happens only when a pointer of unknown origin leads outside all the arguments.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import sys
from collections.abc import Iterator
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from gluonlite.simulator.arguments import HostArray

_exposed: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()


def expose(argument: HostArray) -> None:
    """Lets later launches find this array for as long as it lives, since a kernel may have stored its address."""
    whole = argument.owner
    while isinstance(whole, np.ndarray) and isinstance(whole.base, np.ndarray):
        whole = whole.base
    if isinstance(whole, np.ndarray) and whole.flags.forc:
        _exposed[id(whole)] = whole


def find_all() -> list[HostArray]:
    """Returns the exposed NumPy arrays, and the storage of every live torch tensor on the CPU."""
    arrays = [*_exposed.values(), *_torch_storages()]
    return [HostArray(array, f"array at {array.ctypes.data:#x}") for array in arrays]


def _torch_storages() -> Iterator[np.ndarray]:
    torch = sys.modules.get("torch")
    if torch is None:
        return
    kinds = torch.Tensor, torch.nn.Parameter
    for tensor in [x for x in gc.get_objects() if type(x) in kinds and x.is_cpu]:
        with contextlib.suppress(RuntimeError):  # Sparse and traced tensors have no storage to show.
            storage = tensor.untyped_storage()
            if storage.data_ptr():
                memory: Any = (ctypes.c_uint8 * storage.nbytes()).from_address(storage.data_ptr())
                memory.owner = storage
                yield np.frombuffer(memory, np.uint8)
