"""NVIDIA's chips. Limits are from the CUDA C++ Programming Guide's table of compute capabilities.

Each feature is named for the instructions that it stands for, and the PTX ISA says which chips have those.
"""

from gluonlite.core.target import Target

_AMPERE = frozenset({"cuda", "cp.async", "mma_v2", "mbarrier"})
_ADA = _AMPERE | {"fp8"}
_HOPPER = _ADA | {
    "atom.bf16",
    "atom.vector",
    "cluster",
    "elect",
    "fence.proxy.async",
    "griddepcontrol",
    "mbarrier.arrive.count",
    "mbarrier.expect_tx",
    "mbarrier.try_wait",
    "mma.m16.f64",
    "st.async",
    "stmatrix",
    "tma",
    "warp_specialize",
    "wgmma",
}
# Both families of Blackwell lose wgmma. "clc" is cluster launch control. On sm_120a, a gather fills only its own CTA.
_BLACKWELL = _HOPPER - {"wgmma"} | {"clc", "f32x2", "tma.gather", "tma.shared::cta"}
_SM_100 = _BLACKWELL | {"tcgen05", "tma.gather.cluster", "tma.scatter"}

TARGETS = {
    target.name: target
    for target in (
        Target("sm_80", "cuda", 80, 32, 163 * 1024, "nvidia", _AMPERE),
        Target("sm_86", "cuda", 86, 32, 99 * 1024, "nvidia", _AMPERE),
        Target("sm_89", "cuda", 89, 32, 99 * 1024, "nvidia", _ADA),
        Target("sm_90a", "cuda", 90, 32, 227 * 1024, "nvidia", _HOPPER, max_ctas=16),
        Target("sm_100a", "cuda", 100, 32, 227 * 1024, "nvidia", _SM_100 | {"tcgen05.i8"}, max_ctas=16),
        Target("sm_103a", "cuda", 103, 32, 227 * 1024, "nvidia", _SM_100 | {"tcgen05.ld.red"}, max_ctas=16),
        Target("sm_120a", "cuda", 120, 32, 99 * 1024, "nvidia", _BLACKWELL, max_ctas=8),
    )
}
