"""What Hopper added: TMA, warpgroup MMA, clusters and dependent launch."""

from gluonlite.language.nvidia.ampere import CachePolicy, FractionalEvictionPolicy, async_copy, mma_v2
from gluonlite.language.nvidia.hopper import cluster, mbarrier, named_barrier, tma
from gluonlite.language.nvidia.hopper._async_store import async_store
from gluonlite.language.nvidia.hopper._ordering import fence_async_shared, gdc_launch_dependents, gdc_wait
from gluonlite.language.nvidia.hopper._wgmma import (
    warpgroup_mma,
    warpgroup_mma_accumulator,
    warpgroup_mma_accumulator_type,
    warpgroup_mma_init,
    warpgroup_mma_wait,
)

__all__ = [
    "CachePolicy", "FractionalEvictionPolicy", "async_copy", "async_store", "cluster", "fence_async_shared",
    "gdc_launch_dependents", "gdc_wait", "mbarrier", "mma_v2", "named_barrier", "tma", "warpgroup_mma",
    "warpgroup_mma_accumulator", "warpgroup_mma_accumulator_type", "warpgroup_mma_init", "warpgroup_mma_wait",
]  # fmt: skip
