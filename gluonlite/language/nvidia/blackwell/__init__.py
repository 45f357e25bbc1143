"""What Blackwell added: tensor memory, tcgen05, cluster launch control, gather and scatter, and packed arithmetic."""

from gluonlite.language.nvidia.blackwell import clc, float2, tma
from gluonlite.language.nvidia.blackwell._packed import add2, fma2, max2, min2, mul2, sub2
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

__all__ = [
    "CachePolicy", "FractionalEvictionPolicy", "add2", "async_copy", "async_store", "clc", "cluster",
    "fence_async_shared", "float2", "fma2", "max2", "mbarrier", "min2", "mma_v2", "mul2", "sub2", "tma",
]  # fmt: skip
