"""What a kernel is compiled for: the chip, and the launch options that change the code."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """The facts about a chip that vendor-neutral code reads. Each back end has a table of them."""

    name: str
    """As users write it: `sm_90a`, `gfx942`."""
    backend: str
    """`cuda` or `hip`, as in Gluon's `get_current_target()`."""
    arch: int | str
    """90 or `gfx942`, likewise."""
    warp_size: int
    shared_bytes: int
    """The most shared memory one block may have."""
    banks: str
    """The name of its bank rules in `gluonlite.layouts`."""
    features: frozenset[str] = frozenset()
    """The names of the instructions that this chip has and some others lack. An op asks for one with `needs=`."""
    max_threads: int = 1024
    max_ctas: int = 1
    """The most blocks in a cluster."""


@dataclass(frozen=True)
class Options:
    """The launch options that change the compiled code."""

    num_warps: int = 4
    num_ctas: int = 1
    maxnreg: int | None = None
    waves_per_eu: int = 0
    launch_pdl: bool = False
    launch_cooperative_grid: bool = False
    debug: bool = False
    enable_fp_fusion: bool = True
