"""Where new ops go, and what they may assume about the warps that run them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from gluonlite.core.errors import UnsupportedError
from gluonlite.ir.graph import Block, Kernel


class Builder:
    """Appends ops to `block`, each marked with `location`."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.target = kernel.target
        self.options = kernel.options
        self.block = kernel.body
        self.location = kernel.location
        self.num_warps = kernel.options.num_warps
        self.in_partition = False

    @contextmanager
    def inside(self, block: Block, num_warps: int | None = None) -> Iterator[None]:
        """Builds in `block` for a while. Give `num_warps` for each partition of a `warp_specialize`, the first too."""
        outer = self.block, self.num_warps, self.in_partition
        self.block = block
        if num_warps is not None:
            self.num_warps, self.in_partition = num_warps, True
        try:
            yield
        finally:
            self.block, self.num_warps, self.in_partition = outer

    def require(self, feature: str, what: str) -> None:
        """Refuses `what` unless the target has `feature`."""
        if feature not in self.target.features:
            raise UnsupportedError(
                f"{what} is not supported on {self.target.name}",
                cause=f"it needs the hardware feature {feature!r}",
                fix="compile for a target that has it, with `target=`, or use this chip's own instructions",
            )
