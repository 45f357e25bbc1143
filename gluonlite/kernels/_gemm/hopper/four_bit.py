"""Four-bit weights, which each warpgroup unpacks into the register operand of its MMAs.

The tile is always swapped, so its 128 rows are rows of the weight. `int4_format.py` orders the bits so that one
16-byte load gives a thread all that it needs of a block, and a shift and a mask give it each pair of neighbours.
"""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import language as gl
from gluonlite.kernels._gemm.hopper.dense import Operand
from gluonlite.kernels._gemm.int4_format import BLOCK_DEPTH, BLOCK_ROWS, BLOCK_WORDS, ZERO_CODE, code_pairs
from gluonlite.language.nvidia import hopper
from gluonlite.language.nvidia.hopper import tma


@gluon.constexpr_function
def _unpacking_assembly(element: Any) -> str:
    """PTX that makes two weights, $0 and $1, from the codes in the low bits of each half of $2, and two scales, $3.

    Putting a code into the mantissa of a float whose last bit is worth 1 converts it with no instruction for that.
    """
    name, power_of_two = ("bf16x2", 0x4300) if element == gl.bfloat16 else ("f16x2", 0x6400)
    return f"""{{
        .reg .b32 pair, zero;
        lop3.b32 pair, $2, 0x000f000f, {power_of_two * 0x10001:#x}, 0xea;
        mov.b32 zero, {(power_of_two + ZERO_CODE) * 0x10001:#x};
        sub.rn.{name} pair, pair, zero;
        mul.rn.{name} pair, pair, $3;
        mov.b32 {{$0, $1}}, pair;
    }}"""


@gluon.jit
def _unpacked(pairs: Any, scales: Any, layout: gl.constexpr) -> Any:
    """The weights whose codes are `pairs`, as an MMA operand. There is one of the `scales` for each row."""
    scale = gl.convert_layout(scales, gl.SliceLayout(1, pairs.type.layout), assert_trivial=True)
    scale_twice = scale.to(gl.uint16, bitcast=True).to(gl.int32) * 0x10001
    even, odd = gl.inline_asm_elementwise(
        _unpacking_assembly(scale.dtype), "=h,=h,r,r", [pairs, scale_twice[:, None]], (scale.dtype,) * 2, True, 1
    )
    weights = gl.join(even, odd).reshape(BLOCK_ROWS, 2 * pairs.shape[1])
    return gl.convert_layout(weights, gl.DotOperandLayout(0, layout, 2), assert_trivial=True)


@gluon.aggregate
class FourBit:
    """A format of operands, as `dense.py` describes."""

    a: Operand
    words: gl.tensor
    scales: gl.tensor
    padded_depth: gl.tensor
    word_stages: gl.shared_memory_descriptor
    scale_stages: gl.shared_memory_descriptor
    group: gl.constexpr
    config: gl.constexpr
    size_bytes: gl.constexpr
    lag: gl.constexpr = 0

    @gluon.jit
    def create(arguments: Any, constants: gl.constexpr, config: gl.constexpr) -> Any:
        a, (words, scales, padded_depth) = Operand.create(arguments[0], constants[0], config), arguments[1]
        GROUP: gl.constexpr = constants[1]
        WORDS: gl.constexpr = config.depth // BLOCK_DEPTH * BLOCK_WORDS
        SCALES: gl.constexpr = gl.cdiv(config.depth, GROUP) * BLOCK_ROWS
        plain: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
        word_stages = gl.allocate_shared_memory(gl.int32, [config.stages, WORDS], plain)
        scale_stages = gl.allocate_shared_memory(a.descriptor.dtype, [config.stages, SCALES], plain)
        size_bytes: gl.constexpr = a.descriptor.nbytes_per_cta + 4 * WORDS + 2 * SCALES
        return FourBit(a, words, scales, padded_depth, word_stages, scale_stages, GROUP, config, size_bytes)

    @gluon.jit
    def load(self, piece: Any, step: Any, barrier: Any, stage: Any) -> None:
        depth = step * self.config.depth
        # Both arrays run through all of K for one block of rows, and then go on to the next block.
        position = (piece.column // BLOCK_ROWS).to(gl.uint64) * self.padded_depth.to(gl.uint64) + depth.to(gl.uint64)
        words = self.words + position // BLOCK_DEPTH * BLOCK_WORDS
        if self.config.height <= 64:
            tma.async_bulk_load(words, barrier, self.word_stages.index(stage), eviction_policy="evict_first")
        else:
            tma.async_bulk_load(words, barrier, self.word_stages.index(stage))
        tma.async_bulk_load(self.scales + position // self.group * BLOCK_ROWS, barrier, self.scale_stages.index(stage))
        self.a.load(piece.batch, piece.row, depth, barrier, stage)

    @gluon.jit
    def zeros(self) -> Any:
        return gl.zeros(self.config.shape, gl.float32, self.config.accumulator_layout(self.config.height, 16))

    @gluon.jit
    def multiply(self, total: Any, stage: Any, is_first: Any) -> Any:
        """Each MMA runs while the weights for the next are unpacked."""
        layout: gl.constexpr = total.type.layout
        DEPTH: gl.constexpr = min(self.group, BLOCK_DEPTH)
        words, scales, rows = self.word_stages.index(stage), self.scale_stages.index(stage), self.a.tile(stage)
        by_thread: gl.constexpr = gl.BlockedLayout([4], [32], [8], [0])
        blocks = [words.slice(first, BLOCK_WORDS).load(by_thread) for first in range(0, words.numel, BLOCK_WORDS)]
        by_row: gl.constexpr = gl.SliceLayout(1, layout)
        groups = [scales.slice(first, BLOCK_ROWS).load(by_row) for first in range(0, scales.numel, BLOCK_ROWS)]
        hopper.fence_async_shared()  # TMA will write over what has just been loaded.

        running = hopper.warpgroup_mma_init(total)
        for first in gl.static_range(0, self.config.depth, DEPTH):
            pairs = code_pairs(blocks[first // BLOCK_DEPTH])
            pairs = gl.subtile(pairs, [BLOCK_ROWS, DEPTH // 2], [0, first % BLOCK_DEPTH // 2])
            weights = _unpacked(pairs, groups[first // self.group], layout)
            if first > DEPTH:  # This frees the registers of the operand before last.
                running = hopper.warpgroup_mma_init(hopper.warpgroup_mma_wait(1, [running]))
            running = hopper.warpgroup_mma(weights, rows.slice(first, DEPTH, 1).permute((1, 0)), running, is_async=True)
        return hopper.warpgroup_mma_wait(0, [running])

    @gluon.jit
    def spare(self) -> Any:
        return self.a.stages
