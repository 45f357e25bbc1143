"""Chooses the register layout in which a tile of tensor memory is loaded and stored."""

from __future__ import annotations

from collections.abc import Sequence

from gluonlite.core.errors import LayoutError
from gluonlite.layouts import arguments
from gluonlite.layouts.algebra.cells import ROW, Cells
from gluonlite.layouts.arguments import Shape, log2
from gluonlite.layouts.choices.questions import question
from gluonlite.layouts.named.base import Layout
from gluonlite.layouts.named.blocked import DistributedLinearLayout
from gluonlite.layouts.named.tensor_memory import cells_of
from gluonlite.layouts.named.tiling import checked_cluster, cluster_split
from gluonlite.layouts.plans.cell_access import SHAPES, plan_cell_access, word_bytes

VARIANTS = ("32x32b", "32x32b_splitn", "16x64b", "16x128b", "16x256b")
_NOWHERE = (0, 0)


@question
def tensor_memory_registers(
    layout: Layout,
    shape: Sequence[int],
    element_bytes: int,
    num_warps: int,
    *,
    instr_variant: str = "32x32b",
    cga_layout: Sequence[Sequence[int]] | None = None,
) -> tuple[DistributedLinearLayout, str]:
    """Returns the register layout that loads and stores a tile of tensor memory with instructions of one shape.

    With "32x32b" a thread has one row, or half of one if the tile uses only half the rows of tensor memory.
    "32x32b_splitn" also keeps both halves of the tile in each thread, so that they can be split at no cost. "16x64b",
    "16x128b" and "16x256b" spread a row over 2 or 4 lanes. Warps beyond the first four take the last columns.

    >>> from gluonlite.layouts import TensorMemoryLayout
    >>> tensor_memory_registers(TensorMemoryLayout([128, 32], 1), [128, 32], 4, 8).warp_bases
    [[32, 0], [64, 0], [0, 16]]
    """
    shape = arguments.extents(shape)
    chosen = registers_for(cells_of(layout, shape, element_bytes), shape, num_warps, instr_variant, cga_layout)
    return chosen, "each warp of a warpgroup has the quarter of tensor memory that it can reach"


def registers_for(
    cells: Cells,
    shape: Shape,
    num_warps: int,
    variant: str,
    cga_layout: Sequence[Sequence[int]] | None = None,
    num_ctas: int = 1,
) -> DistributedLinearLayout:
    """Does the work of `tensor_memory_registers`, for the corner of a tile that has this shape.

    Those of `num_ctas` that neither the tile's layout nor `cga_layout` mentions get copies.
    """
    if (variant := arguments.plain(variant)) not in VARIANTS:
        raise arguments.invalid("instr_variant", variant, "one of " + ", ".join(map(repr, VARIANTS)))
    if arguments.power_of_two("num_warps", num_warps) < 4:
        raise LayoutError(
            f"{num_warps} warps cannot load or store tensor memory",
            cause="each warp of a warpgroup reaches one quarter of it",
            fix="use at least 4 warps",
        )
    if 64 * ROW in cells.steps[1] and 64 * ROW not in cells.bases(shape):
        raise LayoutError(
            f"a slice of {shape[1]} columns of this tile cannot be loaded or stored",
            cause="a pair with 64 rows in each CTA keeps the right half of a block below the left half, "
            "so only two warps of each four can reach the slice",
            fix="load whole blocks and `split` them, or give each CTA 128 rows",
        )
    whole = arguments.rounded(shape)
    split = cluster_split(checked_cluster(cga_layout, 2), whole)
    blocks = [[i * n // pieces for i, n, pieces in zip(b, whole, split.shape)] for b in split.bases["block"]]
    registers, lanes, warps = _dealt(cells, shape, arguments.plain(num_warps), variant.removesuffix("_splitn"))
    if variant.endswith("_splitn"):
        _split_last(cells, registers, lanes, warps)
    own = [*cells.block_bases, *[_NOWHERE] * (log2(num_ctas) - len(cells.block_bases))]
    layout = DistributedLinearLayout(registers, lanes, warps, blocks or own, whole)
    if not cells.splits_as(layout.block_bases):
        raise LayoutError(
            "the registers and the tensor memory would split the tile over the CTAs differently",
            cause=f"the CTAs start at {blocks} in the one, and at {list(map(list, cells.block_bases))} in the other",
            fix="give the layout in tensor memory the same `cga_layout`",
        )
    if plan_cell_access(cells, layout, shape, True) is None:
        raise LayoutError(
            f"instructions of the shape {variant} cannot move a tile of shape {list(shape)} with {num_warps} warps",
            cause="the tile is too narrow for them, or is a slice that some warps cannot reach",
            fix="use a wider tile or fewer warps" + ", or '32x32b'" * (variant != "32x32b"),
        )
    return layout


def _dealt(cells: Cells, shape: Shape, num_warps: int, variant: str) -> tuple[list[Shape], list[Shape], list[Shape]]:
    """Deals the bases out to registers, lanes and warps. What the instruction's shape leaves goes to registers."""
    left, unit, pattern = cells.bases(shape), word_bytes(cells), SHAPES[variant]

    def take(places: Sequence[tuple[int, int]]) -> list[Shape]:
        return [left.pop(row * ROW + word * unit, _NOWHERE) for row, word in places]

    def take_last(count: int) -> list[Shape]:
        """An extent that is not a power of two can only be shared out by its lower bits."""
        even = [
            at for at, basis in left.items() if at < ROW and all(n % (2 * i) == 0 for i, n in zip(basis, shape) if i)
        ]
        found = [left.pop(at) for at in even[max(len(even) - count, 0) :]]
        return found + [_NOWHERE] * (count - len(found))

    registers = [left.pop(at) for at in list(left) if at < unit] + take(pattern.registers)
    lanes, warps = take(pattern.lanes), take([(32, 0), (64, 0)])
    if num_warps > 4 and 16 * ROW in left:
        warps += take([(16, 0)])
    warps += take_last(log2(num_warps) - len(warps))
    if variant == "32x32b" and lanes[4] == _NOWHERE:
        lanes[4:] = take_last(1)
    elif any(word and lane == _NOWHERE for lane, (_, word) in zip(lanes, pattern.lanes)):
        raise LayoutError(f"a tile of shape {list(shape)} is too narrow for {variant}", fix="use '32x32b'")
    return registers + list(left.values()), lanes, warps


def _split_last(cells: Cells, registers: list[Shape], lanes: list[Shape], warps: list[Shape]) -> None:
    """Makes the last register basis the one that chooses the right half of a CTA's tile, if it has halves."""
    half = max([*registers, *lanes, *warps], key=lambda basis: basis[1])
    if not half[1]:
        return
    if half not in registers and (not registers or cells.position(registers[-1]) < word_bytes(cells)):
        registers.append(_NOWHERE)  # The elements of one word cannot be given to different threads.
    holder = next(group for group in (registers, lanes, warps) if half in group)
    place = holder.index(half)
    holder[place], registers[-1] = registers[-1], half
