"""What a kernel is compiled for: the chip, and the launch options that change the code."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    """A target holds the facts about a chip that vendor-neutral code reads. Each back end has a table of them."""

    name: str
    """Users write this name, such as `sm_90a` or `gfx942`."""
    backend: str
    """This is `cuda` or `hip`, as in Gluon's `get_current_target()`."""
    arch: int | str
    """This is a number such as 90, or a name such as `gfx942`, also as in Gluon."""
    warp_size: int
    shared_bytes: int
    """This is the most shared memory that one CTA may have."""
    banks: str
    """This is the name of its bank rules in `gluonlite.layouts`."""
    features: frozenset[str] = frozenset()
    """These are the names of the instructions that this chip has and some others lack.

    An op asks for one with `needs=`.
    """
    max_threads: int = 1024
    max_ctas: int = 1
    """This is the most CTAs in a cluster."""


@dataclass(frozen=True)
class Options:
    """These launch options change the compiled code."""

    num_warps: int = 4
    num_ctas: int = 1
    maxnreg: int | None = None
    waves_per_eu: int = 0
    launch_pdl: bool = False
    launch_cooperative_grid: bool = False
    debug: bool = False
    enable_fp_fusion: bool = True
    llvm_fn_attrs: tuple[tuple[str, str], ...] = ()
    """These are the names and values of attributes that tune AMD's code generator."""
