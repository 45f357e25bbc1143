"""Chooses the shared layout that suits whoever writes a tile and whoever reads it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Literal

from gluonlite.core import dtypes
from gluonlite.core.errors import LayoutError
from gluonlite.layouts import arguments
from gluonlite.layouts.algebra import gf2
from gluonlite.layouts.algebra.banks import banks_for
from gluonlite.layouts.algebra.linear import LinearLayout
from gluonlite.layouts.arguments import Shape
from gluonlite.layouts.choices.questions import question
from gluonlite.layouts.named.base import Layout, distributed_bases, placement
from gluonlite.layouts.named.inference import in_whole_bytes
from gluonlite.layouts.named.shared import NVMMASharedLayout, SharedLinearLayout
from gluonlite.layouts.plans.access import Accessor, Pattern
from gluonlite.layouts.plans.conversion import holdings
from gluonlite.layouts.plans.holding import Holding
from gluonlite.layouts.plans.swizzle import Side, derive

User = Layout | Literal["tma", "wgmma", "tcgen05"]
_TRANSPOSABLE_BYTES = {"wgmma": (2,), "tcgen05": (1, 2)}
"""Each kind of tensor core reads elements of these sizes even if their rows do not run along K."""


@question
def best_shared_layout(
    writer: User,
    reader: User,
    shape: Sequence[int],
    element_bytes: float,
    *,
    banks: str | None = None,
    k_dim: int = -1,
    cga_layout: Sequence[Sequence[int]] | None = None,
) -> tuple[SharedLinearLayout | NVMMASharedLayout, str]:
    """Returns a shared layout that `writer` stores to and `reader` loads from with wide vectors and few conflicts.

    Between two register layouts there is always one with no bank conflicts:

    >>> from gluonlite.layouts import BlockedLayout, bank_conflicts
    >>> rows, columns = BlockedLayout([1, 1], [1, 32], [1, 1], [1, 0]), BlockedLayout([1, 1], [32, 1], [1, 1], [0, 1])
    >>> shared = best_shared_layout(rows, columns, [32, 32], 4)
    >>> bank_conflicts(rows, shared, [32, 32], 4, store=True), bank_conflicts(columns, shared, [32, 32], 4)
    (0, 0)

    Either side may be "tma", and the reader may be "wgmma" or "tcgen05", for which `k_dim` is the dimension that it
    sums over. The answer is then the best of the layouts that those units can use, and `cga_layout` defaults to the
    registers'.

    >>> print(best_shared_layout.why("tma", rows, [32, 32], 4))
    rows along dimension 1 with a 128-byte swizzle are the best for TMA: ldmatrix with no bank conflicts
    """
    shape, size, writer, reader = in_whole_bytes(shape, element_bytes, writer, reader)
    for name, user, units in (("writer", writer, ["tma"]), ("reader", reader, ["tma", *_TRANSPOSABLE_BYTES])):
        if not isinstance(user, Layout) and user not in units:
            raise arguments.invalid(name, user, " or ".join(["a register layout", *map(repr, units)]))
    if isinstance(writer, Layout) and isinstance(reader, Layout):
        return _between_registers(writer, reader, shape, size, banks)
    k_dim = arguments.integer("k_dim", k_dim, -len(shape), len(shape) - 1) % len(shape)
    return _for_hardware(writer, reader, shape, size, k_dim, cga_layout)


def _in_words(pattern: Pattern, size: int, store: bool) -> str:
    if pattern.kind == "vector":
        how = f"{'stores' if store else 'loads'} of {size << len(pattern.group)} bytes"
    else:
        how = "stmatrix" if store else "ldmatrix"
    return f"{how} with {'no' if pattern.ways == 1 else f'{pattern.ways}-way'} bank conflicts"


def _between_registers(
    writer: Layout, reader: Layout, shape: Shape, size: int, banks: str | None
) -> tuple[SharedLinearLayout, str]:
    source, target = holdings(writer, reader, shape)
    inside = source.registers + source.lanes + source.warps
    split = [block for block in source.blocks if block]
    if source.blocks != target.blocks or len(gf2.extension(inside, split)) < len(split):
        raise LayoutError(
            "the layouts do not split the tile over blocks alike, into separate pieces",
            fix="give both layouts the same `cga_layout`",
        )
    storing = Side(dataclasses.replace(source, blocks=()), store=True, matrix=False)
    loading = Side(dataclasses.replace(target, blocks=()), store=False, matrix=False)
    staging = derive(storing, loading, size, banks_for(banks, 1 << len(source.lanes)))
    linear = LinearLayout.from_columns(arguments.rounded(shape), offset=staging.offsets, block=source.blocks)
    why = f"the swizzle allows {_in_words(staging.store, size, True)}, and {_in_words(staging.load, size, False)}"
    return SharedLinearLayout.from_linear(linear), why


def _usable(
    units: set[str], shape: Shape, size: int, k_dim: int, blocks: Sequence[Sequence[int]] | None
) -> Iterator[NVMMASharedLayout]:
    """Yields the layouts that the hardware units can use, widest swizzle first."""
    for transposed in (False, True):
        row_dim = 0 if transposed else len(shape) - 1
        row_bytes = shape[row_dim] * size
        cores = [sizes for unit, sizes in _TRANSPOSABLE_BYTES.items() if unit in units]
        if (
            row_bytes % 16
            or (transposed and "tma" in units)
            or (row_dim != k_dim and any(size not in s for s in cores))
        ):
            continue
        element = dtypes.dtype(f"int{8 * size}")
        widest = NVMMASharedLayout.get_default_for(shape, element, transposed, cga_layout=blocks)
        for width in (128, 64, 32):
            if width <= widest.swizzle_byte_width:
                yield dataclasses.replace(widest, swizzle_byte_width=width)
        # Without a swizzle the tile is row-major even if transposed, and tensor cores then need rows of 16 bytes.
        if not transposed and (not cores or row_bytes == 16):
            yield dataclasses.replace(widest, swizzle_byte_width=0)


def _for_hardware(
    writer: User, reader: User, shape: Shape, size: int, k_dim: int, blocks: Sequence[Sequence[int]] | None
) -> tuple[NVMMASharedLayout, str]:
    units: set[str] = {user for user in (writer, reader) if isinstance(user, str)}
    names = " and ".join(sorted(units)).replace("tma", "TMA")
    registers = next((user for user in (writer, reader) if isinstance(user, Layout)), None)
    if registers is not None and arguments.plain(blocks) is None:
        blocks = registers.cga_layout
    candidates = list(_usable(units, shape, size, k_dim, blocks))
    if not candidates:
        raise LayoutError(
            f"no shared layout of shape {list(shape)} suits {names}",
            cause="TMA needs rows of a multiple of 16 bytes along the last dimension; wgmma needs 8 rows of 16 bytes, "
            "or of a multiple of 32, which must run along K unless the elements have 16 bits, or for tcgen05 8",
            fix="use a larger tile, or keep it with K last",
        )
    best, detail = candidates[0], "no wider swizzle fits"
    if registers is not None:
        holding, store = Holding.of(distributed_bases(registers, shape), shape), registers is writer

        def pattern(layout: NVMMASharedLayout) -> Pattern:
            tile = placement(layout, shape, size)
            return Accessor(holding, tile.columns, size, "nvidia", store).best(tile.vector_bytes, matrix=True)

        best = min(candidates, key=lambda layout: (pattern(layout).wavefronts, pattern(layout).instructions))
        detail = _in_words(pattern(best), size, store)
    swizzle = f"a {best.swizzle_byte_width}-byte" if best.swizzle_byte_width else "no"
    rows = f"rows along dimension {0 if best.transposed else len(shape) - 1}"
    return best, f"{rows} with {swizzle} swizzle are the best for {names}: {detail}"
