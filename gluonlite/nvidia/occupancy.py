"""Counts the CTAs that fit on one multiprocessor. The figures and rounding are those of NVIDIA's `cuda_occupancy.h`."""

from __future__ import annotations

from typing import NamedTuple

from gluonlite.core.target import Target

_QUARTERS = 4
"""A multiprocessor's registers are divided among this many schedulers, and a warp's all come from one of them."""
_REGISTERS_PER_QUARTER = 16384
_REGISTER_STEP, _SHARED_STEP_BYTES = 8, 128
_RESERVED_SHARED_BYTES = 1024
"""The driver takes this much for each CTA."""


class _Multiprocessor(NamedTuple):
    warps: int
    ctas: int
    barriers: int | None = None


_MULTIPROCESSORS = {
    80: _Multiprocessor(warps=64, ctas=32),
    86: _Multiprocessor(warps=48, ctas=16),
    89: _Multiprocessor(warps=48, ctas=24),
    90: _Multiprocessor(warps=64, ctas=32, barriers=64),
    100: _Multiprocessor(warps=64, ctas=32, barriers=64),
    103: _Multiprocessor(warps=64, ctas=32, barriers=32),  # the header of CUDA 13.0 says 64, and later ones 32
    120: _Multiprocessor(warps=48, ctas=24, barriers=24),
}


def _rounded_up(count: int, step: int) -> int:
    return -(-count // step) * step


def cta_limits(target: Target, warps: int, registers: int, shared_bytes: int, barriers: int) -> dict[str, int]:
    """Gives how many CTAs each resource has room for, given what one CTA uses. `registers` are each thread's.

    >>> from gluonlite.nvidia.targets import TARGETS
    >>> cta_limits(TARGETS["sm_90a"], warps=8, registers=71, shared_bytes=40_000, barriers=2)
    {'registers': 3, 'shared memory': 5, 'warps': 8, 'CTA slots': 32, 'barriers': 32}
    """
    whole = _MULTIPROCESSORS[int(target.arch)]
    registers_per_warp = _rounded_up(max(registers, 1), _REGISTER_STEP) * target.warp_size
    shared_per_cta = _rounded_up(shared_bytes + _RESERVED_SHARED_BYTES, _SHARED_STEP_BYTES)
    limits = {
        "registers": _QUARTERS * (_REGISTERS_PER_QUARTER // registers_per_warp) // warps,
        "shared memory": (target.shared_bytes + _RESERVED_SHARED_BYTES) // shared_per_cta,
        "warps": whole.warps // warps,
        "CTA slots": whole.ctas,
    }
    if whole.barriers and barriers:
        limits["barriers"] = whole.barriers // barriers
    return limits
