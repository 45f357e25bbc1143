"""The parts that the library's attention kernels are built from, for building a variant of your own.

`Sequences`, `Strided`, `Paging`, `Scoring` and `Temperature` are made on the host and passed to a kernel. The rest are
used inside it, on any target.
"""

from gluonlite.kernels._attention.parts.band import Band, TileRange
from gluonlite.kernels._attention.parts.rows import GroupedRows, Loader, PagedRows, Paging, Rows, Strided
from gluonlite.kernels._attention.parts.scoring import Scoring, apply_mask, cap_products, recover_weights
from gluonlite.kernels._attention.parts.segments import Segment, Sequences, find_slot
from gluonlite.kernels._attention.parts.softmax import Softmax, Temperature

__all__ = [
    "Band",
    "GroupedRows",
    "Loader",
    "PagedRows",
    "Paging",
    "Rows",
    "Scoring",
    "Segment",
    "Sequences",
    "Softmax",
    "Strided",
    "Temperature",
    "TileRange",
    "apply_mask",
    "cap_products",
    "find_slot",
    "recover_weights",
]
