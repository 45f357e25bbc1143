"""Hardware barriers between the partitions of `warp_specialize`. They need no shared memory and have no phase."""

from __future__ import annotations

from gluonlite.ir import ops
from gluonlite.language._builtin import builtin, emit, instance, static, static_int

__all__ = ["arrive", "sync"]


def _meet(name: int | str, num_warps: int, wait: bool) -> None:
    instance(static(name, "a barrier's name"), int | str, "a barrier's name", "an integer or a string")
    emit(ops.named_barrier, name=name, num_warps=static_int(num_warps, "`num_warps`"), wait=wait)


@builtin
def arrive(name: int | str, num_warps: int) -> None:
    """Counts this partition's warps toward the `num_warps` that the barrier `name` waits for, and goes on."""
    _meet(name, num_warps, wait=False)


@builtin
def sync(name: int | str, num_warps: int) -> None:
    """Arrives at the barrier `name`, and waits until `num_warps` warps have."""
    _meet(name, num_warps, wait=True)
