"""Tensor maps: what TMA knows about a tensor in global memory."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from gluonlite.core.dtypes import dtype
from gluonlite.simulator.arguments import ByValue

# The card's 128 bytes are opaque, so the model has an encoding of its own. The fields and their values are those of
# `tensormap.replace`.
FIELDS = np.dtype(
    {
        "names": "global_address global_stride global_dim box_dim element_stride "
        "rank elemtype interleave_layout swizzle_mode fill_mode".split(),
        "formats": ["u8", "5u8", "5u4", "5u4", "5u4", "u1", "u1", "u1", "u1", "u1"],
        "itemsize": 128,
    }
)
ELEMENTS = "uint8 uint16 uint32 int32 uint64 int64 float16 float32 float32 float64 bfloat16 float32 float32".split()
SWIZZLE_BYTES = (0, 32, 64, 128)


@dataclass(frozen=True, eq=False)
class TensorMap(ByValue):
    """A tensor map made on the host. The fields are `cuTensorMapEncodeTiled`'s: the innermost dimension comes first."""

    element: dtype
    extents: tuple[int, ...]
    strides_bytes: tuple[int, ...]
    """For every dimension but the innermost."""
    box: tuple[int, ...]
    swizzle_bytes: int = 0
    fill_nan: bool = False

    def pack(self, address: int) -> bytes:
        fields = np.zeros((), FIELDS)
        rank = len(self.extents)
        name = self.element.array_name
        fields["global_address"] = address
        fields["global_stride"][: rank - 1] = self.strides_bytes
        fields["global_dim"][:rank] = self.extents
        fields["box_dim"][:rank] = self.box
        fields["element_stride"] = 1
        fields["rank"] = rank - 1
        fields["elemtype"] = ELEMENTS.index(name if name in ELEMENTS else f"uint{8 * self.element.itemsize}")
        fields["swizzle_mode"] = SWIZZLE_BYTES.index(self.swizzle_bytes)
        fields["fill_mode"] = self.fill_nan
        return fields.tobytes()
