"""Chooses the instruction for a matrix product, and the layouts that go with it."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gluonlite.core import dtypes
from gluonlite.core.errors import LayoutError
from gluonlite.core.target import Target
from gluonlite.layouts import arguments
from gluonlite.layouts.arguments import Shape, log2
from gluonlite.layouts.choices.coalescing import coalesced_layout
from gluonlite.layouts.choices.instructions import NVIDIA_DEPTH_BYTES, mfma_depths, multiplies
from gluonlite.layouts.choices.questions import question, target_of
from gluonlite.layouts.choices.shared_memory import best_shared_layout
from gluonlite.layouts.named.base import DistributedLayout, SharedLayout, distributed_bases
from gluonlite.layouts.named.blocked import BlockedLayout
from gluonlite.layouts.named.mma import AMDMFMALayout, DotOperandLayout, NVMMADistributedLayout
from gluonlite.layouts.plans.access import VECTOR_BYTES
from gluonlite.layouts.plans.registers import same_distribution

Instruction = Literal["wgmma", "mma_v2", "mfma", "dot_fma"]


@dataclass(frozen=True)
class _ProductArguments:
    """Holds the checked arguments of `product_layouts`. `shape` is the result's, and `depth` is K."""

    shape: Shape
    depth: int
    element: dtypes.dtype
    num_warps: int
    target: Target
    chained: bool
    cga_layout: Sequence[Sequence[int]]


@dataclass(frozen=True)
class ProductLayouts:
    """Holds the layouts for one matrix product."""

    instruction: Instruction
    """Call this function of the language. "wgmma" stands for `warpgroup_mma`."""
    operand_dtype: dtypes.dtype
    """The operands must be converted to this type. It is float16 for a kind of fp8 that the chip cannot multiply."""
    accumulator: DistributedLayout
    a: DotOperandLayout
    """The instruction takes A from registers in this layout."""
    b: DotOperandLayout | None
    """It takes B in this layout. For wgmma, which reads B only from shared memory, this is None."""
    _product: _ProductArguments = dataclasses.field(repr=False)

    @property
    def a_shared(self) -> SharedLayout:
        """Keep A in shared memory in this layout."""
        return self._shared(self.a, (*self._product.shape[:-1], self._product.depth), k_dim=-1)

    @property
    def b_shared(self) -> SharedLayout:
        """Keep B, as [K, N], in shared memory in this layout."""
        *batch, _, columns = self._product.shape
        return self._shared(self.b, (*batch, self._product.depth, columns), k_dim=-2)

    def _shared(self, operand: DotOperandLayout | None, shape: Shape, k_dim: int) -> SharedLayout:
        product, size = self._product, self.operand_dtype.itemsize
        writer = coalesced_layout(shape, size, product.num_warps, cga_layout=product.cga_layout, target=product.target)
        if operand is None or self.instruction == "wgmma":
            return best_shared_layout(writer, "wgmma", shape, size, k_dim=k_dim)
        return best_shared_layout(writer, operand, shape, size, banks=product.target.banks)


@question
def product_layouts(
    a_shape: Sequence[int],
    b_shape: Sequence[int],
    dtype: dtypes.dtype,
    num_warps: int,
    *,
    chained: bool = False,
    ieee: bool = False,
    accumulator: DistributedLayout | None = None,
    num_ctas: int = 1,
    target: Target | str | None = None,
) -> tuple[ProductLayouts, str]:
    """Returns the fastest instruction for `a @ b` with operands of `dtype` and a result in registers, and its layouts.

    Say `chained` if a result becomes operand A of another product, as in attention: each warp then keeps whole rows.
    With `ieee`, float32 is not read as tf32. If `accumulator` is given, it decides the instruction. Every CTA of a
    cluster computes the whole product, unless `accumulator` splits it.

    >>> product_layouts([128, 64], [64, 128], dtypes.float16, 8, target="sm_90a").accumulator
    NVMMADistributedLayout(version=[3, 0], warps_per_cta=[8, 1], instr_shape=[16, 128, 16], cga_layout=[])
    >>> print(product_layouts.why([32, 64], [64, 128], dtypes.float16, 4, target="sm_90a"))
    mma.sync with 1 x 4 warps, since wgmma needs a multiple of 64 rows
    """
    a, b, element = arguments.extents(a_shape), arguments.extents(b_shape), arguments.plain(dtype)
    if len(a) not in (2, 3) or (*a[:-2], a[-1]) != b[:-1]:
        raise LayoutError(
            f"shapes {list(a)} and {list(b)} do not make a matrix product",
            fix="pass [M, K] and [K, N], or [B, M, K] and [B, K, N]",
        )
    if not isinstance(element, dtypes.dtype) or not (element.is_int() or element.is_floating()):
        raise arguments.invalid("dtype", element, "the dtype of a number, such as gl.float16")
    target = target_of(target)
    if element.is_fp8() and not multiplies(target, element):
        element = dtypes.float16
    copies = ((0,) * len(a),) * log2(arguments.power_of_two("num_ctas", num_ctas))
    warps = arguments.power_of_two("num_warps", num_warps)
    product = _ProductArguments(
        (*a[:-1], b[-1]), a[-1], element, warps, target, arguments.flag("chained", chained), copies
    )

    obstacle = ""
    if not multiplies(target, element):
        obstacle = f"{target.name} has no matrix instruction for {element!r}"
    elif arguments.flag("ieee", ieee) and element == dtypes.float32 and "mfma" not in target.features:
        obstacle = "the tensor cores read float32 as tf32, and IEEE precision was asked for"
    layout, why = _for_fma(product, obstacle) if obstacle else _for_matrix_instruction(product)

    stated = arguments.plain(accumulator)
    if stated is not None:
        distributed_bases(stated, product.shape)
        if not same_distribution(stated, layout, product.shape):
            layout, why = _following(product, stated, obstacle)
    return _with_operands(product, layout), why


def _following(product: _ProductArguments, stated: DistributedLayout, obstacle: str) -> tuple[DistributedLayout, str]:
    """Returns the layout to compute in, when the accumulator's is not the one that would have been chosen."""
    if isinstance(stated, NVMMADistributedLayout) and not obstacle:
        return stated, "the accumulator's layout names the instruction"
    if isinstance(stated, AMDMFMALayout) and not obstacle:
        *tile, depth = stated.instr_shape
        depths = mfma_depths(product.target, product.element, tuple(tile)) or [depth]
        usable = dataclasses.replace(stated, instr_shape=[*tile, depth if depth in depths else depths[0]])
        return usable, "the accumulator's layout names the instruction"
    layout, why = _for_fma(product, obstacle or "the accumulator is not in a layout of the tensor cores")
    return stated if isinstance(stated, BlockedLayout) else layout, why


def _for_fma(product: _ProductArguments, obstacle: str) -> tuple[BlockedLayout, str]:
    """Each thread takes a box that is about square, since it must hold whole rows of A and columns of B."""
    lanes, rank = product.target.warp_size, len(product.shape)
    lane_counts = _dealt(product.shape, [1] * rank, lanes)
    warp_counts = _dealt(product.shape, lane_counts, product.num_warps)
    columns = product.shape[-1] & -product.shape[-1]
    run = min(4, max(1, columns // (lane_counts[-1] * warp_counts[-1])))
    order = range(rank - 1, -1, -1)
    layout = BlockedLayout([1] * (rank - 1) + [run], lane_counts, warp_counts, order, product.cga_layout)
    return layout, f"scalar multiply-adds, since {obstacle}"


def _dealt(shape: Shape, tile: Sequence[int], count: int, rows_first: bool = False) -> list[int]:
    """Arranges `count` warps or lanes, each with whole tiles, so that they read as little of A and B as they can.

    Each doubling goes to the batch, or else to the longer side of a share. With nothing left to split, it makes copies.
    """
    rank = len(shape)
    counts, tile = [1] * rank, [1] * (rank - len(tile)) + list(tile)
    for _ in range(log2(count)):
        splittable = [dim for dim in range(rank) if shape[dim] % (2 * counts[dim] * tile[dim]) == 0]
        if not splittable:
            dim = min(range(rank), key=lambda dim: shape[dim].bit_count())
        elif rows_first or splittable[0] < rank - 2:
            dim = splittable[0]
        else:
            dim = max(splittable, key=lambda dim: shape[dim] // counts[dim])
        counts[dim] *= 2
    return counts


def _for_matrix_instruction(product: _ProductArguments) -> tuple[DistributedLayout, str]:
    layout: NVMMADistributedLayout | AMDMFMALayout
    if "mfma" in product.target.features:
        layout, name, obstacle = _for_mfma(product), "MFMA", ""
    elif obstacle := _against_wgmma(product):
        warps = _dealt(product.shape, (16, 8), product.num_warps, product.chained)
        layout, name = NVMMADistributedLayout([2, 0], warps, [1, 16, 8][-len(warps) :], product.cga_layout), "mma.sync"
    else:
        layout, name = _for_wgmma(product), "wgmma"
    try:
        distributed_bases(layout, product.shape)
    except LayoutError:
        return _for_fma(product, f"a result of shape {list(product.shape)} is not made of {name}'s tiles")
    why = f"{name} with {' x '.join(map(str, layout.warps_per_cta))} warps"
    return layout, why + f", since {obstacle}" * bool(obstacle)


def _against_wgmma(product: _ProductArguments) -> str:
    """Returns why wgmma cannot compute the product, or nothing if it can."""
    if "tcgen05" in product.target.features:
        return "tcgen05 leaves its result in tensor memory, for which `tcgen05_layouts` chooses"
    if "wgmma" not in product.target.features:
        return f"{product.target.name} has no wgmma"
    *batch, rows, columns = product.shape
    depth = NVIDIA_DEPTH_BYTES // product.element.itemsize
    warps_across = product.num_warps // math.gcd(product.num_warps, rows // 16)
    step = (16 if product.element.is_int() else 8) * warps_across
    needs = {
        "operands other than float64": product.element != dtypes.float64,
        "a single matrix, with no batch": not batch,
        "a multiple of 4 warps": product.num_warps % 4 == 0,
        "a multiple of 64 rows": rows % 64 == 0,
        f"a multiple of {step} columns": columns % step == 0,
        f"a multiple of {depth} for K": product.depth % depth == 0,
    }
    return next((f"wgmma needs {need}" for need, is_met in needs.items() if not is_met), "")


def _for_wgmma(product: _ProductArguments) -> NVMMADistributedLayout:
    """Warps stack along M as far as the rows go, and each takes the widest instruction that fits its columns."""
    rows, columns = product.shape
    down = math.gcd(product.num_warps, rows // 16)
    across = product.num_warps // down
    width = columns if across == 1 and columns <= 256 else math.gcd(columns // across, 256)
    depth = NVIDIA_DEPTH_BYTES // product.element.itemsize
    return NVMMADistributedLayout([3, 0], [down, across], [16, width, depth], product.cga_layout)


def _for_mfma(product: _ProductArguments) -> AMDMFMALayout:
    """The result is transposed so that a lane holds neighbours in a row, as a store and a next product want them."""
    shape, element = product.shape, product.element
    large_tiles = math.prod(shape[:-1]) // 32 * (1 if product.chained else shape[-1] // 32)
    has_work_for_all = large_tiles >= product.num_warps
    side = 32 if shape[-2] % 32 == shape[-1] % 32 == 0 and has_work_for_all and element != dtypes.float64 else 16
    shallowest, *deeper = mfma_depths(product.target, element, (side, side))
    # The deeper instruction for float32 is less exact.
    fitting = [depth for depth in deeper if product.depth % depth == 0 and element != dtypes.float32]
    return AMDMFMALayout(
        4 if "cdna4" in product.target.features else 3,
        [side, side, max([shallowest, *fitting])],
        True,
        _dealt(shape, (side, side), product.num_warps, product.chained),
        max(32, element.primitive_bitwidth),
        cga_layout=product.cga_layout,
    )


def _with_operands(product: _ProductArguments, accumulator: DistributedLayout) -> ProductLayouts:
    instruction: Instruction = "dot_fma"
    k_width, size = 0, product.element.itemsize
    if isinstance(accumulator, NVMMADistributedLayout):
        instruction, k_width = "wgmma" if accumulator.version[0] == 3 else "mma_v2", max(1, 4 // size)
    elif isinstance(accumulator, AMDMFMALayout):
        *tile, depth = accumulator.instr_shape
        lanes_along_k = 64 // min(tile)
        widest = min(VECTOR_BYTES // size, (product.depth & -product.depth) // lanes_along_k)
        # An accumulator has runs of 4, so with that width it can be the next operand where it lies.
        instruction, k_width = "mfma", max(1, depth // lanes_along_k, min(widest, 4) if product.chained else widest)
    b = None if instruction == "wgmma" else DotOperandLayout(1, accumulator, k_width)
    return ProductLayouts(
        instruction, product.element, accumulator, DotOperandLayout(0, accumulator, k_width), b, product
    )
