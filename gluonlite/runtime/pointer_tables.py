"""Finds the torch tensors that a simulated kernel reaches through `data_ptr()`s, which are only integers to it."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from gluonlite.simulator import HostArray

_LOWEST, _HIGHEST = 1 << 22, 1 << 47


def pointed_to(arguments: Sequence[Any]) -> list[HostArray]:
    """The storage of each live tensor whose address is an argument, or is in a 64-bit integer array among them."""
    torch = sys.modules.get("torch")
    if torch is None or not len(addresses := _addresses(arguments)):
        return []
    kinds, found = (torch.Tensor, torch.nn.Parameter), {}
    for tensor in [x for x in gc.get_objects() if type(x) in kinds and x.is_cpu]:
        with contextlib.suppress(RuntimeError):  # Sparse and traced tensors have no storage to show.
            storage = tensor.untyped_storage()
            start, size = storage.data_ptr(), storage.nbytes()
            if addresses.searchsorted(start) < addresses.searchsorted(start + size):
                memory: Any = (ctypes.c_uint8 * size).from_address(start)
                memory.owner = storage
                found[start] = HostArray(np.frombuffer(memory, np.uint8), f"bytes at {start:#x}")
    return list(found.values())


def _addresses(arguments: Sequence[Any]) -> np.ndarray:
    """The numbers that could be addresses, in order."""
    found = [np.array([x for x in arguments if type(x) is int and _LOWEST <= x < _HIGHEST], np.int64)]
    for array in (x.array for x in arguments if isinstance(x, HostArray) and x.array.dtype in (np.int64, np.uint64)):
        found.append(array[(array >= _LOWEST) & (array < _HIGHEST)].astype(np.int64))
    return np.sort(np.concatenate(found))
