"""What Blackwell added: tensor memory, tcgen05, cluster launch control, gather and scatter, and packed arithmetic."""

from gluonlite.language.nvidia.blackwell import clc, float2, tma
from gluonlite.language.nvidia.blackwell._packed import add2, fma2, max2, min2, mul2, sub2
from gluonlite.language.nvidia.blackwell._tcgen05 import (
    tcgen05_commit,
    tcgen05_copy,
    tcgen05_mma,
    tcgen05_mma_barrier_count,
    tcgen05_mma_scaled,
)
from gluonlite.language.nvidia.blackwell._tensor_memory import (
    allocate_tensor_memory,
    get_tmem_reg_layout,
    tensor_memory_descriptor,
    tensor_memory_descriptor_type,
)
from gluonlite.language.nvidia.hopper import (
    CachePolicy,
    FractionalEvictionPolicy,
    async_copy,
    async_store,
    cluster,
    fence_async_shared,
    mbarrier,
    mma_v2,
)
from gluonlite.layouts import TensorMemoryLayout, TensorMemoryScalesLayout

__all__ = [
    "CachePolicy", "FractionalEvictionPolicy", "TensorMemoryLayout", "TensorMemoryScalesLayout", "add2",
    "allocate_tensor_memory", "async_copy", "async_store", "clc", "cluster", "fence_async_shared", "float2", "fma2",
    "get_tmem_reg_layout", "max2", "mbarrier", "min2", "mma_v2", "mul2", "sub2", "tcgen05_commit", "tcgen05_copy",
    "tcgen05_mma", "tcgen05_mma_barrier_count", "tcgen05_mma_scaled", "tensor_memory_descriptor",
    "tensor_memory_descriptor_type", "tma",
]  # fmt: skip
