"""These Hypothesis strategies draw layouts. They need the `hypothesis` extra.

Each builds a valid layout directly, so nothing is discarded, and shrinks towards small, plain ones::

    @given(layout_pairs(warps=4))
    def test_my_kernel(pair):
        shape, src, dst = pair
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from typing import NamedTuple

from hypothesis import strategies as st

from gluonlite.core import dtypes
from gluonlite.core.errors import LayoutError
from gluonlite.layouts import arguments
from gluonlite.layouts.algebra import gf2
from gluonlite.layouts.algebra.cells import ROW
from gluonlite.layouts.algebra.linear import LinearLayout
from gluonlite.layouts.arguments import Shape, log2
from gluonlite.layouts.choices.tensor_memory import tensor_memory_registers
from gluonlite.layouts.named.base import DistributedLayout, SharedLayout, distributed_bases
from gluonlite.layouts.named.blocked import BlockedLayout, DistributedLinearLayout, SliceLayout
from gluonlite.layouts.named.mma import AMDMFMALayout, DotOperandLayout, NVMMADistributedLayout
from gluonlite.layouts.named.shared import (
    NVMMASharedLayout,
    PaddedSharedLayout,
    SharedLinearLayout,
    SwizzledSharedLayout,
)
from gluonlite.layouts.named.tensor_memory import CellLayout, TensorMemoryLayout, TensorMemoryScalesLayout, cells_of
from gluonlite.layouts.plans.cell_access import SHAPES, word_bytes

__all__ = [
    "LayoutPair",
    "blocked_layouts",
    "distributed_layouts",
    "layout_pairs",
    "linear_layouts",
    "mma_layouts",
    "shapes",
    "shared_layouts",
    "tensor_memory_register_layouts",
    "tensor_memory_tiles",
]


class LayoutPair(NamedTuple):
    """Holds two register layouts for one shape and one set of threads."""

    shape: Shape
    src: DistributedLayout
    dst: DistributedLayout


def _powers(low: int, high: int) -> st.SearchStrategy[int]:
    return st.integers(log2(low), log2(high)).map(lambda bits: 1 << bits)


def _orders(rank: int) -> st.SearchStrategy[list[int]]:
    return st.permutations(range(rank - 1, -1, -1))


@st.composite
def _factors(draw: st.DrawFn, total: int, rank: int) -> list[int]:
    """Draws powers of two that multiply to `total`."""
    factors = [1] * rank
    for _ in range(log2(total)):
        factors[-1 - draw(st.integers(0, rank - 1))] *= 2
    return factors


def _checked(shape: Sequence[int], warps: int = 1, lanes: int = 32) -> Shape:
    arguments.power_of_two("warps", warps)
    arguments.choice("lanes", lanes, (32, 64))
    if not (extents := arguments.extents(shape)):
        raise arguments.invalid("shape", shape, "a list with an entry for each dimension")
    return extents


def _core(shape: Shape) -> Shape:
    """Returns the largest power of two in each extent. Threads can only be spread over that much of a tile."""
    return tuple(extent & -extent for extent in shape)


def _fitted(layout: DistributedLayout, shape: Shape) -> DistributedLayout:
    """Returns `layout`, or if an extent cuts through its threads, the one in which the threads past the core repeat."""
    try:
        distributed_bases(layout, shape)
    except LayoutError:
        return DistributedLinearLayout.from_linear(layout.to_linear(_core(shape)))
    return layout


@st.composite
def shapes(
    draw: st.DrawFn, min_rank: int = 1, max_rank: int = 3, max_elements: int = 4096, *, powers_of_two: bool = True
) -> Shape:
    """Draws shapes. Without `powers_of_two`, an extent may also have an odd factor, as 80 and 176 do."""
    rank = draw(st.integers(arguments.integer("min_rank", min_rank, 1), max_rank))
    most = arguments.integer("max_elements", max_elements, 1).bit_length() - 1
    # The larger of two draws: tiles smaller than a block are all replication, and should be the minority.
    shape = draw(_factors(1 << max(draw(st.integers(0, most)), draw(st.integers(0, most))), rank))
    for dim in () if powers_of_two else range(rank):
        odd = draw(st.sampled_from([1, 3, 5, 7, 11]))
        shape[dim] = shape[dim] // (1 << log2(odd)) * odd or shape[dim]
    return tuple(shape)


@st.composite
def blocked_layouts(draw: st.DrawFn, shape: Sequence[int], warps: int = 4, lanes: int = 32) -> BlockedLayout:
    """Draws `BlockedLayout`s for this shape. They may overhang the extents that are powers of two."""
    shape = _checked(shape, warps, lanes)
    rank = len(shape)
    per_thread, *spread = (draw(_factors(total, rank)) for total in (draw(_powers(1, 16)), lanes, warps))
    if not _has_blocked(shape, lanes * warps):
        raise arguments.invalid(
            "shape", list(shape), f"a shape that a BlockedLayout of {lanes * warps} threads can hold"
        )

    def room(dim: int) -> float:
        span = per_thread[dim] * spread[0][dim] * spread[1][dim]
        return math.inf if shape[dim].bit_count() == 1 else _core(shape)[dim] / span

    # Where an extent would cut through the threads, the layout gives up registers and then moves threads elsewhere.
    while room(tight := min(range(rank), key=room)) < 1:
        roomy = max(range(rank), key=room)
        if per_thread[tight] > 1 or room(roomy) < 2:
            dim = tight if per_thread[tight] > 1 else per_thread.index(max(per_thread))
            per_thread[dim] //= 2
        else:
            counts = max(spread, key=lambda each: each[tight])
            counts[tight] //= 2
            counts[roomy] *= 2
    return BlockedLayout(per_thread, spread[0], spread[1], draw(_orders(rank)))


def _has_blocked(shape: Shape, threads: int) -> bool:
    return any(extent.bit_count() == 1 for extent in shape) or math.prod(_core(shape)) >= threads


def _mixed(draw: st.DrawFn, columns: list[int]) -> list[int]:
    """Returns `columns` with some XORed into others, which keeps their span."""
    if len(columns) > 1:
        pairs = st.tuples(st.integers(0, len(columns) - 1), st.integers(1, len(columns) - 1))
        for index, distance in draw(st.lists(pairs, max_size=len(columns))):
            columns[index] ^= columns[index - distance]
    return columns


@st.composite
def linear_layouts(
    draw: st.DrawFn, shape: Sequence[int], warps: int = 4, lanes: int = 32, *, mixed: bool = True
) -> DistributedLinearLayout:
    """Draws layouts whose element bits are dealt out in any order, some replicated, and with `mixed` some XORed."""
    shape = _core(_checked(shape, warps, lanes))
    bits, threads = sum(map(log2, shape)), log2(lanes * warps)
    spare = max(0, threads - bits) + draw(st.integers(0, 2))
    columns = draw(st.permutations([*gf2.units(bits), *[0] * spare]))
    if mixed and draw(st.booleans()):
        columns = _mixed(draw, columns)
    lane, warp = columns[: log2(lanes)], columns[log2(lanes) : threads]
    linear = LinearLayout.from_columns(shape, register=columns[threads:], lane=lane, warp=warp)
    return DistributedLinearLayout.from_linear(linear)


@st.composite
def mma_layouts(draw: st.DrawFn, warps: int = 4, lanes: int = 32) -> DistributedLayout:
    """Draws accumulator and operand layouts of rank 2: NVIDIA's for 32 lanes, AMD's for 64."""
    _checked([1], warps, lanes)
    parent: DistributedLayout
    operands = [0, 1]
    if lanes == 64:
        tile = draw(st.sampled_from([(16, 16, 16), (32, 32, 8)]))
        parent = AMDMFMALayout(
            3, tile, draw(st.booleans()), draw(_factors(warps, 2)), 32, draw(_factors(draw(_powers(1, 2)), 2))
        )
    elif warps >= 4 and draw(st.booleans()):
        rows, columns = draw(_factors(warps // 4, 2))
        parent, operands = NVMMADistributedLayout([3, 0], [4 * rows, columns], [16, draw(_powers(8, 256)), 16]), [0]
    else:
        parent = NVMMADistributedLayout([2, 0], draw(_factors(warps, 2)), [16, 8])
    operand = draw(st.sampled_from([None, *operands]))
    return parent if operand is None else DotOperandLayout(operand, parent, draw(_powers(1, 8)))


@st.composite
def _sliced(draw: st.DrawFn, shape: Shape, warps: int, lanes: int, mixed: bool) -> SliceLayout:
    dim = draw(st.integers(0, len(shape)))
    whole = (*shape[:dim], draw(_powers(1, 8)), *shape[dim:])
    return SliceLayout(dim, draw(st.one_of(_unsliced(whole, warps, lanes, mixed))))


def _unsliced(shape: Shape, warps: int, lanes: int, mixed: bool) -> list[st.SearchStrategy[DistributedLayout]]:
    matrices = [mma_layouts(warps, lanes)] if len(shape) == 2 else []
    return [blocked_layouts(shape, warps, lanes), linear_layouts(shape, warps, lanes, mixed=mixed), *matrices]


def distributed_layouts(
    shape: Sequence[int], warps: int = 4, lanes: int = 32, *, mixed: bool = True
) -> st.SearchStrategy[DistributedLayout]:
    """Draws register layouts of every kind. `mixed=False` leaves out bases that XOR element bits together."""
    shape = _checked(shape, warps, lanes)
    drawn_for = shape if _has_blocked(shape, lanes * warps) else _core(shape)
    anything = st.one_of(*_unsliced(drawn_for, warps, lanes, mixed), _sliced(drawn_for, warps, lanes, mixed))
    return anything.map(lambda layout: _fitted(layout, shape))


@st.composite
def _rearranged(draw: st.DrawFn, linear: LinearLayout, inputs: tuple[str, ...], mixed: bool) -> DistributedLayout:
    """Draws a layout in which elements have moved only among these inputs."""
    pool = draw(st.permutations(linear.columns(*inputs)))
    if mixed and draw(st.booleans()):
        pool = _mixed(draw, pool)
    columns = {name: list(linear.columns(name)) for name in linear.inputs}
    for name in inputs:
        columns[name] = [pool.pop(0) for _ in columns[name]]
    if mixed:
        for name in ("lane", "warp"):
            if name not in inputs:
                moves = st.sampled_from([0, *linear.columns(*inputs)]) if draw(st.booleans()) else st.just(0)
                columns[name] = [column ^ draw(moves) for column in columns[name]]
    return DistributedLinearLayout.from_linear(LinearLayout.from_columns(linear.shape, **columns))


@st.composite
def layout_pairs(
    draw: st.DrawFn, shape: Sequence[int] | None = None, warps: int = 4, lanes: int = 32, *, mixed: bool = True
) -> LayoutPair:
    """Draws pairs whose elements move within threads, within warps or anywhere, and a shape if none is given."""
    shape = _checked(draw(shapes()) if shape is None else shape, warps, lanes)
    anything = distributed_layouts(shape, warps, lanes, mixed=mixed)
    src = draw(anything)
    inputs = draw(st.sampled_from([None, ("register", "lane"), None, ("register",)]))
    return LayoutPair(
        shape, src, draw(anything if inputs is None else _rearranged(src.to_linear(_core(shape)), inputs, mixed))
    )


@st.composite
def shared_layouts(
    draw: st.DrawFn, shape: Sequence[int], element_bytes: int = 4, *, padded: bool = True
) -> SharedLayout:
    """Draws shared layouts of every kind for this shape and element size."""
    shape, size = _checked(shape), arguments.element_size(element_bytes)
    whole, rank, bits = arguments.rounded(shape), len(shape), sum(map(log2, shape))
    kind = draw(st.sampled_from(["swizzled", "nvmma", *["linear"] * (bits > 0), *["padded"] * padded]))
    if kind == "swizzled":
        return SwizzledSharedLayout(
            draw(_powers(1, 16)), draw(_powers(1, 8)), draw(_powers(1, 16)), draw(_orders(rank))
        )
    if kind == "nvmma":
        transposed = draw(st.booleans())
        widest = NVMMASharedLayout.get_default_for(shape, dtypes.dtype(f"int{8 * size}"), transposed)
        width = draw(st.sampled_from([width for width in (128, 64, 32, 0) if width <= widest.swizzle_byte_width]))
        return NVMMASharedLayout(width, 8 * size, rank, transposed)
    columns = list(draw(st.permutations(gf2.units(bits)))) if draw(st.booleans()) else list(gf2.units(bits))
    bases = LinearLayout.from_columns(whole, offset=_mixed(draw, columns)).bases["offset"]
    if kind == "linear":
        return SharedLinearLayout(bases)
    pairs = st.tuples(_powers(4, 256), _powers(1, 16))
    return PaddedSharedLayout(draw(st.lists(pairs, min_size=1, max_size=2, unique_by=lambda p: p[0])), bases, [], whole)


@st.composite
def tensor_memory_tiles(draw: st.DrawFn, max_columns: int = 128) -> tuple[CellLayout, Shape, int]:
    """Draws a layout of tensor memory for one CTA, the shape of a tile in it, and the bytes of an element."""
    columns = draw(_powers(1, arguments.power_of_two("max_columns", max_columns)))
    kind = draw(st.sampled_from(["plain", "plain", "plain", "fp4_padded", "scales"]))
    if kind == "scales":
        return TensorMemoryScalesLayout(), (draw(_powers(16, 256)), columns), 1
    size = draw(st.sampled_from([4, 2, 1])) if kind == "plain" else 1
    stride = draw(_powers(1, 4 // size)) if kind == "plain" else 1
    block = draw(st.sampled_from([128, 64])), max(columns >> draw(st.integers(0, 2)), 1)
    layout = TensorMemoryLayout(block, stride, fp4_padded=kind == "fp4_padded")
    return layout, (block[0] << draw(st.integers(0, 1)), columns), size


@st.composite
def tensor_memory_register_layouts(
    draw: st.DrawFn, layout: CellLayout, shape: Sequence[int], element_bytes: int, num_warps: int = 4
) -> DistributedLayout:
    """Draws register layouts that can load and store a tile of tensor memory, with instructions of every shape."""
    usual: dict[str, DistributedLayout] = {}
    for variant in ("32x32b", "16x64b", "16x128b", "16x256b"):
        with contextlib.suppress(LayoutError) if usual else contextlib.nullcontext():  # It is too narrow for some.
            usual[variant] = tensor_memory_registers(layout, shape, element_bytes, num_warps, instr_variant=variant)
    variant, cells = draw(st.sampled_from(list(usual))), cells_of(layout, shape, element_bytes)
    linear, repeat_bytes = usual[variant].to_linear(shape), SHAPES[variant].width * word_bytes(cells)
    registers, warps = list(linear.columns("register")), list(linear.columns("warp"))

    # The bits that choose among repeats of the instruction's pattern may go to any register, or to the further warps.
    def is_free(column: int) -> bool:
        return repeat_bytes <= cells.position(linear.unflatten(column)) < ROW

    if linear.shape == tuple(shape):
        pool = draw(st.permutations([*filter(is_free, registers + warps[2:])]))
        registers = [pool.pop() if is_free(column) else column for column in registers]
        warps[2:] = [pool.pop() if is_free(column) else column for column in warps[2:]]
        warps = [column ^ draw(st.sampled_from([0, *filter(is_free, registers)])) for column in warps]
    columns = {name: linear.columns(name) for name in linear.inputs} | {"register": registers, "warp": warps}
    return DistributedLinearLayout.from_linear(LinearLayout.from_columns(linear.shape, **columns))
