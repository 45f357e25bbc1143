"""The register layouts of matrix instructions: accumulators, and the operands that go with them.

The fragments are those of NVIDIA's PTX manual (`mma.m16n8k*`, `wgmma.m64nNk*`) and AMD's CDNA3 ISA guide (`V_MFMA_*`).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gluonlite.layouts import arguments
from gluonlite.layouts.algebra.linear import LinearLayout
from gluonlite.layouts.arguments import Items, Shape
from gluonlite.layouts.named.base import DistributedLayout, per_block
from gluonlite.layouts.named.blocked import BlockedLayout
from gluonlite.layouts.named.tiling import Tile, backwards, checked_cluster

_WAVE = 64
_MFMA_TILES = ((32, 32), (16, 16), (64, 4), (4, 64))


def _checked_warps(value: Sequence[int], ranks: Sequence[int]) -> Items[int]:
    warps = arguments.powers_of_two("warps_per_cta", value)
    if len(warps) not in ranks:
        raise arguments.invalid("warps_per_cta", list(warps), f"a list of length {' or '.join(map(str, ranks))}")
    return warps


@dataclass(frozen=True)
class NVMMADistributedLayout(DistributedLayout):
    """The accumulator of `mma.sync` (version [2, 0]) or `wgmma` (version [3, 0]).

    `instr_shape` is one warp's share of an instruction: [16, 8] for version 2 ([1, 16, 8] with a batch dimension), and
    [16, N, K] for version 3, where N is a multiple of 8 up to 256.
    """

    version: Sequence[int]
    warps_per_cta: Sequence[int]
    instr_shape: Sequence[int]
    cga_layout: Sequence[Sequence[int]] = Items()

    def __post_init__(self) -> None:
        version = arguments.integers("version", self.version, 2)
        if version[0] not in (2, 3):
            raise arguments.invalid("version", list(version), "[2, 0] for mma.sync or [3, 0] for wgmma")
        warps = _checked_warps(self.warps_per_cta, (2, 3) if version[0] == 2 else (2,))
        shape = arguments.integers("instr_shape", self.instr_shape, low=1)
        if version[0] == 2:
            wanted = [1, 16, 8][-len(warps) :]
            if shape not in (wanted, [16, 8]):
                raise arguments.invalid("instr_shape", list(shape), f"{wanted} for this `version` and `warps_per_cta`")
        elif len(shape) != 3 or shape[0] != 16 or shape[1] % 8 or shape[1] > 256:
            wanted_text = "[16, N, K] with N a multiple of 8 up to 256, for `version` 3"
            raise arguments.invalid("instr_shape", list(shape), wanted_text)
        self._set(version=version, warps_per_cta=warps, instr_shape=shape)
        with arguments.rank_from("warps_per_cta"):
            self._set(cga_layout=checked_cluster(self.cga_layout, self.rank))

    @property
    def rank(self) -> int:
        """The number of dimensions."""
        return len(self.warps_per_cta)

    @property
    def _warp_order(self) -> range:
        # The four warps of a warpgroup stack along M.
        return backwards(self.rank) if self.version[0] == 2 else range(self.rank)

    @per_block
    def _linear(self, shape: Shape) -> LinearLayout:
        m, n = self.rank - 2, self.rank - 1
        tile = Tile(self.rank).grow("register", n, 2).grow("lane", n, 4).grow("lane", m, 8).grow("register", m, 2)
        tile.grow("register", n, 1 if self.version[0] == 2 else self.instr_shape[1] // 8)
        tile.spread("warp", self.warps_per_cta, self._warp_order)
        return tile.cover("register", shape, backwards(self.rank)).fit(shape)


@dataclass(frozen=True)
class AMDMFMALayout(DistributedLayout):
    """The accumulator of AMD's `V_MFMA` instructions, for waves of 64 lanes.

    `version` is 1 to 4 for CDNA1 to CDNA4, and `instr_shape` is [M, N, K]. A lane holds neighbours along M, or along N
    if `transposed`. `tiles_per_warp` gives each wave that many neighbouring instruction tiles.
    """

    version: int
    instr_shape: Sequence[int]
    transposed: bool
    warps_per_cta: Sequence[int]
    element_bitwidth: int = None  # type: ignore[assignment]
    tiles_per_warp: Sequence[int] = None  # type: ignore[assignment]
    cga_layout: Sequence[Sequence[int]] = Items()

    def __post_init__(self) -> None:
        shape = arguments.powers_of_two("instr_shape", self.instr_shape)
        if len(shape) != 3 or shape[:2] not in _MFMA_TILES:
            wanted = "[M, N, K] with M x N one of " + ", ".join(f"{m} x {n}" for m, n in _MFMA_TILES)
            raise arguments.invalid("instr_shape", list(shape), wanted, "write all three, such as [32, 32, 8]")
        bits, tiles = arguments.plain(self.element_bitwidth), arguments.plain(self.tiles_per_warp)
        self._set(
            version=arguments.integer("version", self.version, 1, 4),
            instr_shape=shape,
            transposed=arguments.flag("transposed", self.transposed),
            warps_per_cta=_checked_warps(self.warps_per_cta, (2, 3)),
            element_bitwidth=32 if bits is None else arguments.choice("element_bitwidth", bits, (32, 64)),
        )
        if shape[:2] == [64, 4] and not self.transposed:
            raise arguments.invalid("transposed", False, "True for an `instr_shape` of 64 x 4")
        with arguments.rank_from("warps_per_cta"):
            tiles = [1] * self.rank if tiles is None else tiles
            self._set(
                tiles_per_warp=arguments.powers_of_two("tiles_per_warp", tiles, self.rank),
                cga_layout=checked_cluster(self.cga_layout, self.rank),
            )

    @property
    def rank(self) -> int:
        """The number of dimensions."""
        return len(self.warps_per_cta)

    def verify(self) -> None:
        """Checks the fields, as the constructor has."""
        self.__post_init__()

    @per_block
    def _linear(self, shape: Shape) -> LinearLayout:
        m, n = self.rank - 2, self.rank - 1
        extents = {m: self.instr_shape[0], n: self.instr_shape[1]}
        down, across = (n, m) if self.transposed else (m, n)
        tile = Tile(self.rank).grow("register", down, 1 if self.element_bitwidth == 64 else 4)
        tile.grow("lane", across, extents[across]).grow("lane", down, _WAVE // extents[across])
        tile.grow("register", down, max(1, extents[down] // tile.extents[down]))
        for dim in backwards(self.rank):
            tile.grow("register", dim, self.tiles_per_warp[dim] if dim >= m else 1)
            tile.grow("warp", dim, self.warps_per_cta[dim]).cover("register", shape, [dim])
        return tile.fit(shape)


@dataclass(frozen=True)
class DotOperandLayout(DistributedLayout):
    """Operand A (`operand_index` 0) or B (1) of a matrix product whose accumulator has the layout `parent`.

    A thread holds `k_width` neighbours along K. With a `BlockedLayout` parent it holds all of K, and `k_width` is 0.
    """

    operand_index: int
    parent: DistributedLayout
    k_width: int

    def __post_init__(self) -> None:
        index, parent = arguments.choice("operand_index", self.operand_index, (0, 1)), arguments.plain(self.parent)
        if not isinstance(parent, NVMMADistributedLayout | AMDMFMALayout | BlockedLayout) or parent.rank < 2:
            wanted = "an NVMMADistributedLayout, an AMDMFMALayout or a BlockedLayout of rank 2 or more"
            raise arguments.invalid("parent", parent, wanted)
        if isinstance(parent, NVMMADistributedLayout) and parent.version[0] == 3 and index == 1:
            raise arguments.invalid(
                "operand_index", index, "0 with a wgmma `parent`", "keep B in shared memory, where wgmma reads it"
            )
        if isinstance(parent, BlockedLayout):
            width = 0 if arguments.plain(self.k_width) is None else arguments.integer("k_width", self.k_width)
            if width:
                raise arguments.invalid("k_width", width, "0 when `parent` is a BlockedLayout")
        else:
            width = arguments.power_of_two("k_width", self.k_width)
        self._set(operand_index=index, parent=parent, k_width=width)

    @property
    def rank(self) -> int:
        """The number of dimensions."""
        return self.parent.rank

    @property
    def cga_layout(self) -> Sequence[Sequence[int]]:
        """The parent's, except that blocks share K."""
        k = self.rank - 1 - self.operand_index
        return Items(Items(0 if dim == k else i for dim, i in enumerate(basis)) for basis in self.parent.cga_layout)

    @per_block
    def _linear(self, shape: Shape) -> LinearLayout:
        parent, rank = self.parent, self.rank
        k, other = rank - 1 - self.operand_index, rank - 2 + self.operand_index
        tile, order = Tile(rank), [k, other, *backwards(rank - 2)]
        if isinstance(parent, NVMMADistributedLayout):
            tile.grow("register", k, self.k_width).grow("lane", k, 4).grow("lane", other, 8)
            tile.grow("register", other, 2 - self.operand_index).grow("register", k, 2)
            tile.spread("warp", parent.warps_per_cta, parent._warp_order, copies=k)
        elif isinstance(parent, AMDMFMALayout):
            lanes = parent.instr_shape[self.operand_index]
            tile.grow("register", k, self.k_width).grow("lane", other, lanes).grow("lane", k, _WAVE // lanes)
            tile.cover("register", shape, [k]).grow("register", other, parent.tiles_per_warp[other])
            tile.spread("warp", parent.warps_per_cta, backwards(rank), copies=k)
        else:
            assert isinstance(parent, BlockedLayout)
            order = list(parent.order)
            tile.spread("register", [shape[k] if d == k else n for d, n in enumerate(parent.size_per_thread)], order)
            tile.spread("lane", parent.threads_per_warp, order, copies=k)
            tile.spread("warp", parent.warps_per_cta, order, copies=k)
        return tile.cover("register", shape, order).fit(shape)
