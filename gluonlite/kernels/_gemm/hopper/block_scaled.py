"""fp8 operands with a scale for each row of `a`, and for each 128 columns of `b`, in each step along K.

The producer copies a step's scales into its stage with `cp.async`, which takes any strides. The tensor cores sum one
step alone, and that sum is scaled as it is added into float32. While one warpgroup adds, the other multiplies.
"""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels._gemm.hopper.dense import Dense
from gluonlite.kernels._gemm.product import SCALE_BLOCK
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.hopper import async_copy


@gluon.aggregate
class Scales:
    """The scales of one operand, as a matrix of [rows or blocks of columns, steps]."""

    base: gl.tensor
    count: gl.tensor
    stride: gl.tensor
    step_stride: gl.tensor
    stages: gl.shared_memory_descriptor

    @gluon.jit
    def create(arguments: Any, COUNT: gl.constexpr, split: gl.constexpr, config: gl.constexpr) -> Any:
        """A stage holds `COUNT` scales. If `split` is 1 the CTAs of a cluster have half each, and otherwise all."""
        layout: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0], [[split]] * (config.cluster - 1))
        stages = gl.allocate_shared_memory(gl.float32, [config.stages, COUNT], layout)
        base, count, stride, step_stride = arguments
        return Scales(base, count, stride, step_stride, stages)

    @gluon.jit
    def load(self, first: Any, step: Any, stage: Any) -> None:
        layout: gl.constexpr = gl.BlockedLayout([1], [32], [1], [0], self.stages.layout.cga_layout)
        places = gl.minimum(first + gl.arange(0, self.stages.shape[1], layout), self.count - 1)
        start = self.base + step.to(gl.int64) * self.step_stride
        async_copy.async_load(self.stages.index(stage), start + places.to(gl.int64) * self.stride)


@gluon.jit
def _side_by_side(left: Any, right: Any, layout: gl.constexpr) -> Any:
    both = gl.join(left, right).permute(0, 2, 1).reshape(left.shape[0], 2 * left.shape[1])
    return gl.convert_layout(both, layout, assert_trivial=True)


@gluon.aggregate
class BlockScaled:
    """A format of operands, as `dense.py` describes. Its tile is never swapped, and has 64, 128 or 256 columns."""

    values: Dense
    row_scales: Scales
    column_scales: Scales
    size_bytes: gl.constexpr
    lag: gl.constexpr = 0

    @gluon.jit
    def create(arguments: Any, constants: gl.constexpr, config: gl.constexpr) -> Any:
        values = Dense.create(arguments, constants, config)
        row_scales = Scales.create(arguments[2], config.height, 1, config)
        column_scales = Scales.create(arguments[3], gl.cdiv(config.width, SCALE_BLOCK), 0, config)
        return BlockScaled(values, row_scales, column_scales, values.size_bytes)

    @gluon.jit
    def load(self, piece: Any, step: Any, barrier: Any, stage: Any) -> None:
        self.row_scales.load(piece.row, step, stage)
        self.column_scales.load(piece.column // SCALE_BLOCK, step, stage)
        # The barrier must learn of these copies before TMA's can complete its phase.
        async_copy.mbarrier_arrive(barrier)
        gl.barrier()
        self.values.load(piece, step, barrier, stage)

    @gluon.jit
    def zeros(self) -> Any:
        return self.values.zeros()

    @gluon.jit
    def multiply(self, total: Any, stage: Any, is_first: Any) -> Any:
        layout: gl.constexpr = total.type.layout
        SHAPE: gl.constexpr = [total.shape[0], min(total.shape[1], SCALE_BLOCK)]
        a, b = self.values.a.tile(stage), self.values.b.tile(stage)
        row_scales = self.row_scales.stages.index(stage).load(gl.SliceLayout(1, layout))[:, None]
        product = gl.zeros(SHAPE, gl.float32, layout)
        sums: Any = ()
        for block in gl.static_range(total.shape[1] // SHAPE[1]):
            column_scale = self.column_scales.stages.index(stage).slice(block, 1).load(gl.SliceLayout(0, layout))
            scales = row_scales * column_scale[None, :]
            columns = b.slice(block * SHAPE[1], SHAPE[1]).permute((1, 0))
            product = hopper.warpgroup_mma(a, columns, product, use_acc=False)
            updated = gl.fma(product, scales, gl.subtile(total, SHAPE, [0, block * SHAPE[1]]))
            # The wait keeps these additions ahead of the next MMA, which can then use the same registers.
            sums += (hopper.warpgroup_mma_wait(0, [updated]),)
        return sums[0] if len(sums) == 1 else _side_by_side(*sums, layout)

    @gluon.jit
    def spare(self) -> Any:
        return self.values.spare()
