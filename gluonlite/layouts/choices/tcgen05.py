"""Chooses the layouts for a product on Blackwell's tensor cores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gluonlite.core import dtypes
from gluonlite.core.errors import LayoutError
from gluonlite.layouts import arguments
from gluonlite.layouts.algebra.cells import COLUMNS
from gluonlite.layouts.choices.instructions import NVIDIA_DEPTH_BYTES
from gluonlite.layouts.choices.questions import question
from gluonlite.layouts.choices.tensor_memory import tensor_memory_registers
from gluonlite.layouts.named.base import DistributedLayout
from gluonlite.layouts.named.shared import NVMMASharedLayout
from gluonlite.layouts.named.tensor_memory import TensorMemoryLayout, cells_of

_ELEMENTS = (
    dtypes.float32,
    dtypes.float16,
    dtypes.bfloat16,
    dtypes.float8e4nv,
    dtypes.float8e5,
    dtypes.int8,
    dtypes.uint8,
)


@dataclass(frozen=True)
class Tcgen05Layouts:
    """Holds the layouts for one `tcgen05_mma` with an accumulator of 32 bits."""

    accumulator: TensorMemoryLayout
    registers: DistributedLayout
    """Load and store the accumulator in this layout."""
    a_shared: NVMMASharedLayout
    """Keep A, as [M, K], in shared memory in this layout."""
    b_shared: NVMMASharedLayout
    """Keep B, as [N, K], in shared memory in this layout, and pass `b.permute((1, 0))`."""


@question
def tcgen05_layouts(
    a_shape: Sequence[int], b_shape: Sequence[int], dtype: dtypes.dtype, num_warps: int, *, two_ctas: bool = False
) -> tuple[Tcgen05Layouts, str]:
    """Returns the layouts in which `tcgen05_mma` computes `a @ b` with the largest instructions. TMA can fill them.

    With `two_ctas`, the shapes are those of the product that a cluster of two CTAs computes together.

    >>> print(tcgen05_layouts.why([256, 64], [64, 128], dtypes.bfloat16, 4))
    each instruction computes 128 x 128, and the accumulator takes 256 of 512 columns
    """
    a, b, element = arguments.extents(a_shape), arguments.extents(b_shape), arguments.plain(dtype)
    if len(a) != 2 or a[1:] != b[:-1]:
        raise LayoutError(f"shapes {list(a)} and {list(b)} do not make a matrix product", fix="pass [M, K] and [K, N]")
    if element not in _ELEMENTS:
        raise arguments.invalid("dtype", element, "one of " + ", ".join(map(repr, _ELEMENTS)))
    is_paired, (rows, depth), columns = arguments.flag("two_ctas", two_ctas), a, b[1]
    block = math.gcd(rows >> is_paired, 128), columns if columns <= 256 else math.gcd(columns, 256)
    step = 8 << is_paired << (element.is_int() and (is_paired or block[1] > 32))
    needs = {
        f"a multiple of {64 << is_paired} rows": block[0] >= 64,
        f"a multiple of {step} columns": block[1] % step == 0,
        "at most 256 columns for a pair": columns <= 256 or not is_paired,
        f"a multiple of {NVIDIA_DEPTH_BYTES // element.itemsize} for K": depth * element.itemsize % NVIDIA_DEPTH_BYTES
        == 0,
    }
    for need in (need for need, is_met in needs.items() if not is_met):
        raise LayoutError(
            f"tcgen05 cannot multiply {list(a)} by {list(b)}", cause=f"it needs {need}", fix="pad the tiles"
        )
    by_rows = [[1, 0]] * is_paired
    accumulator = TensorMemoryLayout(block, 1, by_rows, is_paired)
    chosen = Tcgen05Layouts(
        accumulator,
        tensor_memory_registers(accumulator, (rows, columns), 4, num_warps),
        NVMMASharedLayout.get_default_for(a, element, cga_layout=by_rows),
        NVMMASharedLayout.get_default_for((columns, depth), element, cga_layout=by_rows),
    )
    taken = cells_of(accumulator, (rows, columns), 4).columns((rows, columns))
    instruction = f"each instruction computes {block[0] << is_paired} x {block[1]}"
    return chosen, f"{instruction}, and the accumulator takes {taken} of {COLUMNS} columns"
