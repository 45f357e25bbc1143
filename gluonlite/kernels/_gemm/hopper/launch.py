"""Describes the operands of a product to TMA, and launches the kernel."""

from __future__ import annotations

import math
from typing import Any

from gluonlite import ArrayView, cdiv
from gluonlite.kernels._common.finish import Finish
from gluonlite.kernels._common.hopper.tiles import describe
from gluonlite.kernels._common.operands import (
    has_aligned_rows,
    has_whole_rows,
    padded,
    reads_along_k,
    transposed,
    with_aligned_rows,
)
from gluonlite.kernels._common.strided import aligned, sum_into
from gluonlite.kernels._gemm.hopper.block_scaled import BlockScaled
from gluonlite.kernels._gemm.hopper.candidates import Workload, configure
from gluonlite.kernels._gemm.hopper.choice import Choice, choose
from gluonlite.kernels._gemm.hopper.config import TileConfig
from gluonlite.kernels._gemm.hopper.dense import Dense
from gluonlite.kernels._gemm.hopper.divisor import divisor
from gluonlite.kernels._gemm.hopper.estimate import split
from gluonlite.kernels._gemm.hopper.four_bit import FourBit
from gluonlite.kernels._gemm.hopper.kernel import gemm
from gluonlite.kernels._gemm.hopper.relay import make_relay
from gluonlite.kernels._gemm.hopper.schedule import Deal, numbering
from gluonlite.kernels._gemm.int4_format import BLOCK_DEPTH
from gluonlite.kernels._gemm.product import Product
from gluonlite.kernels._gemm.row_tiles import most_row_tiles, row_tiles

_LARGE_BYTES = 20 << 20
"""An array of this size that is touched only once is not worth a place in L2."""


def _format(product: Product) -> Any:
    if product.packed:
        return "four-bit"
    if product.block_scales:
        return "block-scaled"
    return "16-bit" if product.a.dtype.itemsize == 2 else "fast fp8" if product.fast_accum else "fp8"


def _alignment(view: ArrayView) -> int:
    return max(math.gcd(128, view.address, max(view.strides[1:]) * view.dtype.itemsize), 16)


def _may_copy(product: Product) -> bool:
    """Whether this product, or one that differs from it only in M, needs a copy of an operand or of the result."""
    b = transposed(product.b)
    reads_b = bool(product.packed) or has_aligned_rows(b if reads_along_k(b) else product.b)
    narrowed_bytes = product.columns // int(product.finish.narrowing) * product.out.dtype.itemsize
    a_rows_end_whole = product.a.shape[2] * product.a.dtype.itemsize % 16 == 0
    return not (reads_b and has_aligned_rows(product.a) and a_rows_end_whole and narrowed_bytes % 16 == 0)


def workload(product: Product, device: Any) -> Workload:
    """What the choice of a tile needs to know of a product."""
    (_, M, K), batch = product.a.shape, product.out.shape[0]
    operands = product.a, transposed(product.b)
    # A group may start at any row, but along a contiguous dimension TMA can only start at multiples of 16 bytes.
    needs_rows = bool(product.packed) or product.ends is not None
    return Workload(
        M,
        product.columns,
        K if product.depths is None else cdiv(K, batch),
        batch,
        _format(product),
        product.out.dtype.itemsize,
        along_k=(reads_along_k(operands[0]) or needs_rows, reads_along_k(operands[1])),
        alignments=(_alignment(operands[0]), _alignment(operands[1])),
        narrowing=0 if product.finish.epilogue is None else int(product.finish.narrowing),
        groups=0 if product.ends is None else product.b.shape[0],
        ragged_depth=product.depths is not None,
        may_copy=_may_copy(product),
        multiprocessors=device.multiprocessors,
        shared_bytes=device.shared_bytes,
    )


def _operand(view: ArrayView, along_k: bool, gives_rows: bool, config: TileConfig, target: Any) -> tuple[Any, Any]:
    """The descriptor and constants of an `Operand` of [outer, K] matrices. One gives the accumulator's rows."""
    outer = config.shape[0] // config.cluster if gives_rows else config.shape[1]
    tile, cluster_split = (outer, config.depth), (int(gives_rows), 0)
    if not along_k:
        view, tile, cluster_split = transposed(view), tile[::-1], cluster_split[::-1]
    descriptor, layout = describe(aligned(view, target), tile, cluster_split, config.cluster)
    return descriptor, (layout, along_k)


def _passes_through(view: ArrayView, readers: int, deal: Deal) -> bool:
    """Whether an operand, each part of which so many programs read, is large and is not read again in a later round."""
    is_one_round = deal.rounds + (deal.left_over.value > 0) == 1
    return (readers == 1 or is_one_round) and math.prod(view.shape) * view.dtype.itemsize > _LARGE_BYTES


def _operands(product: Product, work: Workload, config: TileConfig, deal: Deal, target: Any) -> tuple[Any, Any, Any]:
    """The format of the operands, and the arguments and constants from which the kernel makes it."""
    a_map, a_constants = _operand(product.a, work.along_k[0], not config.swapped, config, target)
    a = a_map, _passes_through(product.a, deal.numbering.across, deal)
    if product.packed:
        words, scales, group = product.packed
        return FourBit, (a, (words, scales, words.shape[1] * BLOCK_DEPTH)), (a_constants, group)

    b_map, b_constants = _operand(transposed(product.b), work.along_k[1], config.swapped, config, target)
    b = b_map, _passes_through(product.b, cdiv(work.M, config.height * max(work.groups, 1)), deal)
    constants = a_constants, b_constants, work.adds_each_step
    if product.block_scales:
        by_step = product.block_scales[0], transposed(product.block_scales[1])
        return BlockScaled, (a, b, *[(view, view.shape[0], *view.strides) for view in by_step]), constants
    return Dense, (a, b), constants


def _output(product: Product, config: TileConfig) -> tuple[Any, Any]:
    """The arguments of the kernel's `Output`, and the layout of its buffers."""
    out, size = product.out, product.out.dtype.itemsize
    cluster_split = (0, 1) if config.swapped else (1, 0)
    descriptor, layout = describe(out, config.panel, cluster_split, config.cluster)
    rows_in_memory = () if product.ends is None else (out, out.shape[2] * size // 16)
    return (descriptor, math.prod(out.shape) * size > _LARGE_BYTES, rows_in_memory), layout


def _last_corner(work: Workload, config: TileConfig, is_one_round: bool) -> tuple[int, int] | None:
    """This is `Deal.last_corner`. A tile that is moved in ends as near to the edge as the operands allow."""
    if work.groups or work.narrowing:  # An epilogue must see each element once.
        return None
    if not is_one_round:
        return work.M, work.N
    # Along a contiguous dimension, TMA starts only at multiples of 16 bytes. Scales and packed weights come in blocks.
    row_unit, column_unit = 1 if work.along_k[0] else 8, 128 if work.format in ("block-scaled", "four-bit") else 8
    row, column = max(work.M - config.height, 0), max(work.N - config.width, 0)
    return cdiv(row, row_unit) * row_unit, cdiv(column, column_unit) * column_unit


def _deal(work: Workload, choice: Choice, config: TileConfig) -> tuple[int, Deal]:
    """The number of programs, and their `Deal`."""
    steps, across = cdiv(work.K, config.depth), cdiv(work.N, config.width)
    down = most_row_tiles(work.M, work.groups, config.height) if work.groups else cdiv(work.M, config.height)
    slots = work.multiprocessors * choice.tile.resident // config.cluster
    dealt = split(work.batch * down * across, slots, steps, choice.shares)
    programs, rounds, left_over, share_steps, _ = map(int, dealt)
    # Tiles that run together should cover about a square, unless all of `b` stays in L2 anyway.
    band_rows = 1024 if work.N * work.K * work.b_bytes <= 12 << 20 else 2048
    tiles = numbering(down, across, band_rows // config.height)
    sharing = choice.shares, share_steps, divmod(left_over * choice.shares, max(programs - left_over, 1))
    corner = _last_corner(work, config, is_one_round=dealt.all_rounds == 1)
    return programs, Deal(work.M, work.N, steps, *sharing, corner, work.groups, rounds, divisor(left_over), tiles)


def multiply(product: Product, device: Any, choice: Choice | None = None) -> Any:
    """Carries out a product, and returns the compiled kernel."""
    out, target = product.out, device.target
    if not has_whole_rows(out):
        whole = with_aligned_rows(out.shape, out.dtype, out)
        compiled = multiply(product._replace(out=padded(whole)), device, choice)
        sum_into(out, whole, 1, Finish(), target)
        return compiled

    work = workload(product, device)
    choice = choice or choose(work)
    tile, config = choice.tile, configure(choice.tile, work)
    programs, deal = _deal(work, choice, config)
    Format, arguments, constants = _operands(product, work, config, deal, target)
    output, out_layout = _output(product, config)
    row_table = None if product.ends is None else row_tiles(product.ends, work.M, config.height, target)
    relay = None
    if not (work.groups or work.ragged_depth):
        relay = make_relay(deal.left_over.value * deal.shares, tile.cluster, tile.rows * tile.columns, out)
    return gemm[(programs,)](
        *(arguments, output, deal, (row_table, product.depths), relay, product.finish),
        *(Format, constants, out_layout, config),
        num_warps=tile.warps,
        num_ctas=tile.cluster,
        maxnreg=tile.registers,
        launch_pdl=True,
        target=target.name,
    )
