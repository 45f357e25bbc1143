"""Blackwell's names. Those that Hopper also has work; the rest import, and are refused when called."""

from gluonlite.language._unsupported import for_later_chips
from gluonlite.language.nvidia.blackwell import clc, float2, tma
from gluonlite.language.nvidia.hopper import (
    CachePolicy,
    FractionalEvictionPolicy,
    async_copy,
    async_store,
    cluster,
    fence_async_shared,
    mbarrier,
    mma_v2,
)  # fmt: skip

_LATER = for_later_chips(
    "Blackwell",
    """TensorMemoryLayout TensorMemoryScalesLayout allocate_tensor_memory get_tmem_reg_layout tensor_memory_descriptor
    tensor_memory_descriptor_type tcgen05_commit tcgen05_copy tcgen05_mma tcgen05_mma_barrier_count tcgen05_mma_scaled
    add2 sub2 mul2 fma2 max2 min2""",
)
globals().update(_LATER)

__all__ = [
    "CachePolicy", "FractionalEvictionPolicy", "async_copy", "async_store", "clc", "cluster", "fence_async_shared",
    "float2", "mbarrier", "mma_v2", "tma",
]  # fmt: skip
__all__ += _LATER
