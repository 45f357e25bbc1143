"""Lists the types and shapes that each chip's matrix instructions take, from the PTX ISA and the CDNA ISA guides."""

from __future__ import annotations

from gluonlite.core import dtypes
from gluonlite.core.dtypes import bfloat16, dtype, float16, float32, float64, int8
from gluonlite.core.target import Target

NVIDIA_DEPTH_BYTES = 32
"""One `mma.sync` or `wgmma` sums over this many bytes of each row."""


def multiplies(target: Target, element: dtype) -> bool:
    """Returns whether a matrix instruction of the target takes operands of this type."""
    if element.is_fp8():
        return element in native_fp8(target) and bool({"fp8", "mfma"} & target.features)
    if element == dtypes.uint8:
        return "mma_v2" in target.features
    return element in (float16, bfloat16, float32, float64, int8) and bool({"mma_v2", "mfma"} & target.features)


def native_fp8(target: Target) -> tuple[dtype, dtype]:
    """Returns the two kinds that the chip multiplies and converts, if it has any. AMD calls them fp8 and bf8."""
    if "ocp_fp8" in target.features or "mma_v2" in target.features:
        return dtypes.float8e4nv, dtypes.float8e5
    return dtypes.float8e4b8, dtypes.float8e5b16


def mfma_depths(target: Target, element: dtype, tile: tuple[int, ...]) -> list[int]:
    """Returns the K of each instruction with this M and N. For 4 by 64, it is the sum over sixteen small ones."""
    size, newer = min(tile), "mfma.double_depth" in target.features
    if size == 4:
        per_lane = {float16: [4], bfloat16: [4], int8: [4], float32: [1]}
    else:
        per_lane = {
            **dict.fromkeys((float16, bfloat16), [4] + [8] * newer),
            **dict.fromkeys(native_fp8(target), [8] + [32] * newer),
            int8: [8] + [16] * newer,
            float32: [1] + [2] * ("xf32" in target.features),
            float64: [1] * (size == 16),
        }
    return [count * 64 // size for count in per_lane.get(element, ())]
