"""Operands that the tensor cores read just as TMA delivers them: 16-bit ones, and fp8 with no block scales.

Each format of operands is an aggregate that the kernel uses through the same few members:

- `create(arguments, constants, config)` allocates the stages;
- `size_bytes` is what TMA brings for one step, and `load` starts those copies;
- `zeros()` is an accumulator, and `multiply` adds one step to it;
- `lag` is the number of steps whose MMAs may still be running when `multiply` returns;
- `spare()` is the largest ring of buffers, which the last tile's result may overwrite.
"""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels._gemm.product import SCALE_BLOCK
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.hopper import tma


@gluon.aggregate
class Operand:
    """`a` as [M, K] tiles or `b` as [N, K] tiles, whichever way round memory has them."""

    descriptor: tma.tensor_descriptor
    stages: gl.shared_memory_descriptor
    read_once: gl.tensor
    """Whether it should leave L2 first, rather than push out what will be read again."""
    along_k: gl.constexpr
    """Whether K is the contiguous dimension."""

    @gluon.jit
    def create(arguments: Any, constants: gl.constexpr, config: gl.constexpr) -> Any:
        """`arguments` are the descriptor and `read_once`. `constants` are the layout of a stage, and `along_k`."""
        descriptor, read_once = arguments
        tma.prefetch_descriptor(descriptor)
        stages = gl.allocate_shared_memory(descriptor.dtype, [config.stages, *descriptor.block_shape[1:]], constants[0])
        return Operand(descriptor, stages, read_once, constants[1])

    @gluon.jit
    def load(self, batch: Any, outer: Any, depth: Any, barrier: Any, stage: Any) -> None:
        batch = gl.minimum(batch, self.descriptor.shape[0] - 1)  # One matrix may serve the whole batch.
        corner = [batch, outer, depth] if self.along_k else [batch, depth, outer]
        buffer = self.stages.index(stage)
        if self.read_once:
            tma.async_load(self.descriptor, corner, barrier, buffer, multicast=True, eviction_policy="evict_first")
        else:
            tma.async_load(self.descriptor, corner, barrier, buffer, multicast=True)

    @gluon.jit
    def tile(self, stage: Any) -> Any:
        return self.stages.index(stage) if self.along_k else self.stages.index(stage).permute((1, 0))


@gluon.aggregate
class Dense:
    """Both operands of a product."""

    a: Operand
    b: Operand
    config: gl.constexpr
    size_bytes: gl.constexpr
    lag: gl.constexpr

    @gluon.jit
    def create(arguments: Any, constants: gl.constexpr, config: gl.constexpr) -> Any:
        """The third constant says whether to add each step of fp8 into float32, for which it must end first."""
        a, b = [Operand.create(arguments[side], constants[side], config) for side in range(2)]
        size_bytes: gl.constexpr = a.descriptor.nbytes_per_cta + b.descriptor.nbytes_per_cta
        return Dense(a, b, config, size_bytes, 0 if constants[2] else 1)

    @gluon.jit
    def load(self, piece: Any, step: Any, barrier: Any, stage: Any) -> None:
        self.b.load(piece.b_batch, piece.column, step * self.config.depth, barrier, stage)
        self.a.load(piece.batch, piece.row, step * self.config.depth, barrier, stage)

    @gluon.jit
    def zeros(self) -> Any:
        # Adding into float32 needs registers for one instruction's result, so the widest tile takes two.
        COLUMNS: gl.constexpr = self.config.shape[1]
        WIDTH: gl.constexpr = COLUMNS if self.lag or COLUMNS < 256 else 128
        layout: gl.constexpr = self.config.accumulator_layout(WIDTH, self.a.descriptor.dtype.primitive_bitwidth)
        return gl.zeros(self.config.shape, gl.float32, layout)

    @gluon.jit
    def multiply(self, total: Any, stage: Any, is_first: Any) -> Any:
        left, right = (self.b, self.a) if self.config.swapped else (self.a, self.b)
        total = hopper.warpgroup_mma(
            left.tile(stage),
            right.tile(stage).permute((1, 0)),
            total,
            use_acc=not self.lag or not is_first,
            max_num_imprecise_acc=0 if self.lag else SCALE_BLOCK,
            is_async=True,
        )
        return hopper.warpgroup_mma_wait(self.lag, [total])

    @gluon.jit
    def spare(self) -> Any:
        return self.a.stages if self.a.stages.numel > self.b.stages.numel else self.b.stages
