"""Says how the lanes of one warp hold the matrices of one instruction.

A fragment is a list of steps, lowest bits first. The step `("lane", "N", 4)` lays four copies of all that came before
side by side along N, and lets the next two bits of the lane's number choose among them. So in NVIDIA's accumulator a
lane has two neighbouring columns, and four lanes share a row:

>>> tile = lay_out(nvidia_accumulator(columns=8), GrowingTile(2), M=0, N=1)
>>> tile.extents, tile.bases["register"], tile.bases["lane"]
([16, 8], [[0, 1], [8, 0]], [[0, 2], [0, 4], [1, 0], [2, 0], [4, 0]])

In an operand, "outer" stands for M in A and for N in B. A step along "copies" repeats the same elements.

NVIDIA's fragments are those of the PTX manual (`mma.m16n8k*`, `wgmma.m64nNk*`), and MFMA's those of AMD's CDNA3 ISA
guide (`V_MFMA_*`). WMMA's agree with the bases that Triton 3.6 gives.
"""

from __future__ import annotations

from gluonlite.layouts.named.tiling import GrowingTile

Fragment = tuple[tuple[str, str, int], ...]
_WAVE = 64


def lay_out(fragment: Fragment, tile: GrowingTile, **dims: int) -> GrowingTile:
    """Grows `tile` by the fragment's steps. `dims` gives the dimension of the tile that each name stands for."""
    for position, along, count in fragment:
        tile.grow(position, dims.get(along, 0), count, copies=along == "copies")
    return tile


def nvidia_accumulator(columns: int) -> Fragment:
    """Returns a warp's 16 rows of an `mma.sync` or `wgmma` result."""
    return (
        ("register", "N", 2),
        ("lane", "N", 4),
        ("lane", "M", 8),
        ("register", "M", 2),
        ("register", "N", columns // 8),
    )


def nvidia_operand(outer: int, k_width: int) -> Fragment:
    """Returns 16 rows of A or 8 columns of B, as `outer` says."""
    return (
        ("register", "K", k_width),
        ("lane", "K", 4),
        ("lane", "outer", 8),
        ("register", "outer", outer // 8),
        ("register", "K", 2),
    )


def mfma_accumulator(rows: int, columns: int, element_bits: int) -> Fragment:
    """Returns an MFMA result that is not transposed: a lane holds neighbouring rows of one column."""
    run, lane_groups = 1 if element_bits == 64 else 4, _WAVE // columns
    return (
        ("register", "M", run),
        ("lane", "N", columns),
        ("lane", "M", lane_groups),
        ("register", "M", max(1, rows // (run * lane_groups))),
    )


def mfma_operand(outer: int, k_width: int) -> Fragment:
    """Returns `outer` rows of A or columns of B. The lanes that are left over take further runs of K."""
    return ("register", "K", k_width), ("lane", "outer", outer), ("lane", "K", _WAVE // outer)


def wmma_accumulator(version: int) -> Fragment:
    """Returns a WMMA result that is not transposed. The two halves of a wave take alternate rows only in version 1."""
    if version == 1:
        return ("lane", "N", 16), ("lane", "M", 2), ("register", "M", 8)
    return ("register", "M", 8), ("lane", "N", 16), ("lane", "M", 2)


def wmma_operand(version: int, k_width: int, depth: int) -> Fragment:
    """Returns 16 rows of A or columns of B. In version 1, both halves of a wave hold all of them."""
    halves, along = (1, "copies") if version == 1 else (2, "K")
    return (
        ("register", "K", k_width),
        ("lane", "outer", 16),
        ("lane", along, 2),
        ("register", "K", max(1, depth // (k_width * halves))),
    )
