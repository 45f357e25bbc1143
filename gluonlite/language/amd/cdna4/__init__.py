"""What gfx950 adds: microscaled products, and wide copies straight to shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gluonlite import layouts
from gluonlite.core import dtypes
from gluonlite.core.errors import LayoutError
from gluonlite.ir import ops
from gluonlite.language._builtin import builtin, one_of, static
from gluonlite.language._constexpr import constexpr_function
from gluonlite.language._tensor import apply, convert, literal, tensor, to_tensor
from gluonlite.language.amd._microscaling import (
    get_scaled_upcast_fp4_scale_layout,
    load_shared_fp4_repacked,
    scaled_downcast,
    scaled_upcast,
)
from gluonlite.language.amd.cdna3 import (
    buffer_atomic_add,
    buffer_atomic_and,
    buffer_atomic_max,
    buffer_atomic_min,
    buffer_atomic_or,
    buffer_atomic_xchg,
    buffer_atomic_xor,
    buffer_load,
    buffer_store,
    mfma,
)  # fmt: skip
from gluonlite.language.amd.cdna4 import async_copy
from gluonlite.layouts import AMDMFMALayout as AMDMFMALayout

__all__ = [
    "async_copy", "buffer_atomic_add", "buffer_atomic_and", "buffer_atomic_max", "buffer_atomic_min",
    "buffer_atomic_or", "buffer_atomic_xchg", "buffer_atomic_xor", "buffer_load", "buffer_store",
    "compute_efficient_padded_shared_layout", "get_mfma_scale_layout", "get_scaled_upcast_fp4_scale_layout",
    "load_shared_fp4_repacked", "mfma", "mfma_scaled", "scaled_downcast", "scaled_upcast",
]  # fmt: skip

_COPY_BYTES = 64 * 16
"""One instruction copies this much to shared memory, and padding must not break it up."""


@builtin
def mfma_scaled(
    a: Any, a_scale: Any, a_format: str, b: Any, b_scale: Any, b_format: str, acc: Any, cd_regclass: str | None = None
) -> tensor:
    """Computes `acc + (a * a_scale) @ (b * b_scale)`, for "e4m3", "e5m2" and "e2m1" (two to a byte, along K).

    The operands are as for `mfma`, with `k_width=16`. A scale is None, one e8m0 byte, or a tensor of them in
    `get_mfma_scale_layout`, with one for every 32 elements along K: [M, K // 32] for `a` and [N, K // 32] for `b`.
    """
    one_of(cd_regclass, [None, "a", "v"], "cd_regclass")
    scales = [x if literal(x) is None else convert(x, dtypes.uint8) for x in (a_scale, b_scale)]
    formats = static(a_format, "`a_format`"), static(b_format, "`b_format`")
    operands = [*map(to_tensor, (a, b, acc)), *scales]
    return apply(ops.mfma_scaled, dtypes.float32, *operands, formats=formats, register_class=cd_regclass or "")


def _instruction_size(operand: Any) -> int:
    if not (isinstance(operand, layouts.DotOperandLayout) and isinstance(operand.parent, layouts.AMDMFMALayout)):
        raise LayoutError(f"{operand!r} is no operand of an MFMA", fix="pass a DotOperandLayout of an AMDMFMALayout")
    return operand.parent.instr_shape[operand.operand_index]


@constexpr_function
def get_mfma_scale_layout(dot_operand_layout: Any, shape: Sequence[int], scale_factor: int = 32) -> Any:
    """Returns the layout in which `mfma_scaled` takes the scales, of this `shape`, for an operand."""
    _instruction_size(dot_operand_layout)
    one_of(scale_factor, [ops.SCALE_GROUP], "scale_factor")
    return ops.scale_layout(dot_operand_layout, tuple(shape))


@constexpr_function
def compute_efficient_padded_shared_layout(
    dot_operand_layout: Any, shape: Sequence[int], dtype: dtypes.dtype, is_k_contig: bool = True
) -> layouts.PaddedSharedLayout:
    """Returns a layout for an operand that 16-byte async copies can fill, and gfx950 reads with few bank conflicts.

    It pads after every 1 KiB, and deals the rows that are read together to different kibibytes, of which it needs 16
    to avoid every conflict. The copy's register layout must follow its `offset_bases`.
    """
    size, width = _instruction_size(dot_operand_layout), dot_operand_layout.k_width
    k = 1 - dot_operand_layout.operand_index
    inner = k if is_k_contig else 1 - k
    bases = layouts.SwizzledSharedLayout(1, 1, 1, [inner, 1 - inner]).to_linear(shape).bases["offset"]
    if is_k_contig:
        together, padding_bytes = [1, 2, 4, 8], width * dtype.itemsize * 32 // size
    else:
        rows = 8 // dtype.itemsize  # of one transposing read; with 16 lanes to a row, the next 16 are served too
        together, padding_bytes = [*(row for row in (1, 2, 4) if row < rows), max(width, rows)], size * dtype.itemsize
    dealt = [basis for basis in bases if basis[1 - inner] in together]
    # The far rows come next after a row itself: row 16, which may be read together with row 0, must share its banks.
    rest = [basis for basis in bases if basis[inner]] + [b for b in reversed(bases) if not b[inner] and b not in dealt]
    interval = _COPY_BYTES // dtype.itemsize
    within = interval.bit_length() - 1
    padding = [interval, max(padding_bytes, 16) // dtype.itemsize]
    return layouts.PaddedSharedLayout([padding], rest[:within] + dealt + rest[within:], [], shape)
