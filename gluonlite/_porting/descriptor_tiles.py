"""Triton's early TMA calls, which move a tile between global memory and registers and wait for it."""

from __future__ import annotations

from typing import Any

from gluonlite.core import dtypes
from gluonlite.language._builtin import jit
from gluonlite.language._debug import static_assert
from gluonlite.language._shared import allocate_shared_memory
from gluonlite.language._tensor import tensor
from gluonlite.language.nvidia.hopper import fence_async_shared, mbarrier, tma

__all__ = ["_experimental_descriptor_load", "_experimental_descriptor_store"]


@jit
def _experimental_descriptor_load(desc_pointer: Any, offsets: Any, shape: Any, dtype: dtypes.dtype) -> tensor:
    """Returns the tile at `offsets` of a tensor descriptor, in a layout that the compiler chooses."""
    block = desc_pointer.block_type
    static_assert(block.shape == shape and block.scalar == dtype, f"the descriptor's tiles are {block}")
    buffer = allocate_shared_memory(dtype, shape, desc_pointer.layout)
    ready = mbarrier.allocate_mbarrier()
    mbarrier.init(ready, 1)
    mbarrier.expect(ready, block.nbytes)
    tma.async_load(desc_pointer, offsets, ready, buffer)
    mbarrier.wait(ready, 0)
    mbarrier.invalidate(ready)
    return buffer.load(None)


@jit
def _experimental_descriptor_store(desc_pointer: Any, value: tensor, offsets: Any) -> None:
    """Writes `value` to the tile at `offsets` of a tensor descriptor."""
    buffer = allocate_shared_memory(value.dtype, value.shape, desc_pointer.layout, value)
    fence_async_shared()
    tma.async_store(desc_pointer, offsets, buffer)
    tma.store_wait(0)
