"""How four-bit weights lie in memory, and the kernels that pack and unpack them.

A weight is `(code - 8) * scale`, with one scale for each group along K. The [N, K] matrix is padded with zeros to
whole blocks of 128 rows, and to a multiple of 256 along K. Then

    words  is int32 [N / 128, K / 64, 1024], with eight codes in each word, and
    scales is [N / 128, K / group, 128], in the weight's own type.

Within a block of 128 by 64 codes, write the row and the column as digits, with the most significant first:

    row = (warp: 8, half: 2, lane row: 8)        column = (sixteen: 4, eight: 2, lane column: 4, odd: 2)

The word is then (warp, lane row, lane column, sixteen), and its nibble is (odd, eight, half). So the four words of
each thread are exactly its part of the register operand of four Hopper MMAs.
"""

from __future__ import annotations

from typing import Any

import gluonlite as gluon
from gluonlite import ArrayView, cdiv
from gluonlite import language as gl
from gluonlite.kernels._common.indices import indices
from gluonlite.kernels._gemm.product import PackedWeight

BLOCK_ROWS, BLOCK_DEPTH, BLOCK_WORDS = 128, 64, 1024
PADDED_DEPTH = 256
GROUPS = (32, 64, 128, 256)
ZERO_CODE = 8
_LARGEST_LEVEL = 7


def packed_shapes(N: int, K: int, group: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shapes of `words` and `scales`.

    >>> packed_shapes(200, 300, 128)
    ((2, 8, 1024), (2, 4, 128))
    """
    blocks, depth = cdiv(N, BLOCK_ROWS), cdiv(K, PADDED_DEPTH) * PADDED_DEPTH
    return (blocks, depth // BLOCK_DEPTH, BLOCK_WORDS), (blocks, depth // group, BLOCK_ROWS)


@gluon.jit
def code_pairs(words: Any) -> Any:
    """A block's words as [128, 32], where bits 0 to 3 of each are an even column's code and 16 to 19 the next's."""
    shifted = gl.join(gl.join(words, words >> 8), gl.join(words >> 4, words >> 12))
    digits = shifted.reshape(8, 8, 4, 4, 2, 2)  # warp, lane row, lane column, sixteen, eight, half
    return digits.permute(0, 5, 1, 3, 4, 2).reshape(BLOCK_ROWS, BLOCK_DEPTH // 2)


@gluon.jit
def _block_places(matrix: Any, strides: Any, N: Any, K: Any, first_column: Any, layout: gl.constexpr) -> Any:
    """The addresses of one block of this program's rows of the unpacked matrix, and which of them are inside it."""
    rows, columns = indices([BLOCK_ROWS, BLOCK_DEPTH], layout, gl.program_id(0) * BLOCK_ROWS, first_column)
    return matrix + rows.to(gl.int64) * strides[0] + columns.to(gl.int64) * strides[1], (rows < N) & (columns < K)


@gluon.jit
def _packed_places(words: Any, scales: Any, depth: Any, column: Any, GROUP: gl.constexpr, layout: gl.constexpr) -> Any:
    """The address of the block of words that starts at `column`, and that of the scale of each of its weights."""
    position = gl.program_id(0).to(gl.int64) * depth + column
    rows, columns = indices([BLOCK_ROWS, BLOCK_DEPTH], layout)
    return words + position // BLOCK_DEPTH * BLOCK_WORDS, scales + (position + columns) // GROUP * BLOCK_ROWS + rows


@gluon.jit
def _find_scales(
    matrix: Any, strides: Any, N: Any, K: Any, scales: Any, GROUP: gl.constexpr, layout: gl.constexpr
) -> None:
    rows, columns = indices([BLOCK_ROWS, 32], layout, gl.program_id(0) * BLOCK_ROWS, gl.program_id(1) * GROUP)
    largest = gl.zeros([BLOCK_ROWS], gl.float32, gl.SliceLayout(1, layout))
    for first in range(0, GROUP, 32):
        places = matrix + rows.to(gl.int64) * strides[0] + (first + columns).to(gl.int64) * strides[1]
        x = gl.load(places, (rows < N) & (first + columns < K)).to(gl.float32)
        # The sum is zero unless a weight is infinite or NaN, which no code could show.
        largest = gl.maximum(largest, gl.max(gl.abs(x), 1), propagate_nan=gl.PropagateNan.ALL) + gl.sum(x * 0.0, 1)
    # Rounding toward zero keeps the largest level finite.
    scale = gl.div_rn(largest, _LARGEST_LEVEL * 1.0).to(scales.dtype.element_ty, fp_downcast_rounding="rtz")
    group = gl.program_id(0).to(gl.int64) * gl.num_programs(1) + gl.program_id(1)
    gl.store(scales + group * BLOCK_ROWS + gl.arange(0, BLOCK_ROWS, gl.SliceLayout(1, layout)), scale)


@gluon.jit
def _pack(
    matrix: Any, strides: Any, N: Any, K: Any, words: Any, scales: Any, GROUP: gl.constexpr, layout: gl.constexpr
) -> None:
    column, depth = gl.program_id(1) * BLOCK_DEPTH, gl.num_programs(1) * BLOCK_DEPTH
    block, scale_places = _packed_places(words, scales, depth, column, GROUP, layout)
    x = gl.load(*_block_places(matrix, strides, N, K, column, layout)).to(gl.float32)
    scale = gl.load(scale_places).to(gl.float32)
    levels = gl.where(scale > 0, gl.floor(gl.div_rn(x, scale) + 0.5), 0.0)
    codes = gl.clamp(levels, -ZERO_CODE, _LARGEST_LEVEL).to(gl.int32) + ZERO_CODE
    digits = codes.reshape(8, 2, 8, 4, 2, 4, 2)  # warp, half, lane row, sixteen, eight, lane column, odd
    nibbles = gl.convert_layout(digits.permute(0, 2, 5, 3, 6, 4, 1).reshape(BLOCK_WORDS, 8), _by_words(layout))
    word, nibble = indices(nibbles.shape, nibbles.type.layout)
    gl.store(block + word, gl.sum(nibbles << 4 * nibble, 1)[:, None])


@gluon.jit
def _unpack(
    matrix: Any, strides: Any, N: Any, K: Any, words: Any, scales: Any, GROUP: gl.constexpr, layout: gl.constexpr
) -> None:
    column, depth = gl.program_id(1) * BLOCK_DEPTH, gl.num_programs(1) * BLOCK_DEPTH
    block, scale_places = _packed_places(words, scales, depth, column, GROUP, layout)
    pairs = code_pairs(gl.load(block + gl.arange(0, BLOCK_WORDS, gl.SliceLayout(1, _by_words(layout)))))
    codes = gl.convert_layout(gl.join(pairs & 15, pairs >> 16 & 15).reshape(BLOCK_ROWS, BLOCK_DEPTH), layout)
    places, inside = _block_places(matrix, strides, N, K, column, layout)
    gl.store(places, (codes - ZERO_CODE).to(gl.float32) * gl.load(scale_places).to(gl.float32), inside)


@gluon.constexpr_function
def _by_words(layout: Any) -> Any:
    """The layout of [words, nibbles] in which each thread has whole words."""
    return gl.BlockedLayout([1, 8], [layout.threads_per_warp[0] * layout.threads_per_warp[1], 1], [4, 1], [1, 0])


def _by_rows(target: Any) -> Any:
    return gl.BlockedLayout([1, 8], [target.warp_size // 4, 4], [4, 1], [1, 0])


def pack(packed: PackedWeight, matrix: ArrayView, target: Any) -> None:
    """Fills the arrays of `packed` from an [N, K] matrix with any strides."""
    (words, scales, group), source = packed, (matrix, matrix.strides, *matrix.shape)
    _find_scales[scales.shape[:2]](*source, scales, group, _by_rows(target), target=target.name)
    _pack[words.shape[:2]](*source, words, scales, group, _by_rows(target), target=target.name)


def unpack(packed: PackedWeight, matrix: ArrayView, target: Any) -> None:
    """Fills an [N, K] matrix with the weights of `packed`."""
    _unpack[packed.words.shape[:2]](
        matrix, matrix.strides, *matrix.shape, *packed, _by_rows(target), target=target.name
    )
