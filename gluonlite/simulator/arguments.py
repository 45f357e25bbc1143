"""Defines what a launch passes to the simulator, besides numbers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class HostArray:
    """This is a pointer to `array[0, ..., 0]`. The kernel may touch this view's elements and no other byte.

    The view may be strided, read-only or overlap another argument. Stores change it in place.
    """

    array: np.ndarray
    name: str
    owner: Any = None
    """This is the object that the user passed, which keeps the memory alive."""


@dataclass(frozen=True, eq=False)
class ByValue(ABC):
    """This is a structure that points into `array`, such as a tensor map. The kernel gets the structure's address."""

    array: HostArray

    @abstractmethod
    def pack(self, address: int) -> bytes:
        """Returns the structure's bytes, given the address of `array`."""
