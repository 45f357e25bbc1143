"""Defines the register layouts of matrix instructions: accumulators, and the operands that go with them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from gluonlite.layouts import arguments
from gluonlite.layouts.algebra.linear import LinearLayout
from gluonlite.layouts.arguments import Items, Shape
from gluonlite.layouts.named import fragments
from gluonlite.layouts.named.base import DistributedLayout, for_each_cta
from gluonlite.layouts.named.blocked import BlockedLayout
from gluonlite.layouts.named.fragments import Fragment, lay_out
from gluonlite.layouts.named.tiling import GrowingTile, backwards, checked_cluster

_MFMA_TILES = ((32, 32), (16, 16), (64, 4), (4, 64))


def _checked_warps(value: Sequence[int], ranks: Sequence[int]) -> Items[int]:
    warps = arguments.powers_of_two("warps_per_cta", value)
    if len(warps) not in ranks:
        raise arguments.invalid("warps_per_cta", list(warps), f"a list of length {' or '.join(map(str, ranks))}")
    return warps


class MatrixLayout(DistributedLayout):
    """Lays out a matrix instruction's result. The last two dimensions are M and N, and one before them is a batch."""

    warps_per_cta: Sequence[int]

    @property
    def rank(self) -> int:
        """This is the number of dimensions."""
        return len(self.warps_per_cta)

    @property
    def _warp_order(self) -> Sequence[int]:
        """Consecutive warps fill the dimensions in this order."""
        return backwards(self.rank)

    def _tiles_along(self, dim: int) -> int:
        """Returns how many neighbouring instruction tiles each warp has along a dimension."""
        return 1

    @abstractmethod
    def _operand_fragment(self, index: int, k_width: int) -> Fragment:
        """Returns one warp's share of operand A (0) or B (1)."""

    def _operand_tile(self, index: int, k_width: int, shape: Shape) -> GrowingTile:
        k, outer = _operand_dims(self.rank, index)
        tile = lay_out(self._operand_fragment(index, k_width), GrowingTile(self.rank), K=k, outer=outer)
        tile.cover("register", shape, [k]).grow("register", outer, self._tiles_along(outer))
        tile.spread("warp", self.warps_per_cta, self._warp_order, copies=k)
        return tile.cover("register", shape, backwards(self.rank))


def _operand_dims(rank: int, index: int) -> tuple[int, int]:
    """Returns the dimension that a product sums over in operand A (0) or B (1), and the operand's other one."""
    return rank - 1 - index, rank - 2 + index


@dataclass(frozen=True)
class NVMMADistributedLayout(MatrixLayout):
    """Lays out the accumulator of `mma.sync` (version [2, 0]) or `wgmma` (version [3, 0]).

    `instr_shape` is one warp's share of an instruction: [16, 8] for version 2 ([1, 16, 8] with a batch dimension), and
    [16, N, K] for version 3, where N is a multiple of 8 up to 256. With a batch dimension it may start with a 1.
    """

    version: Sequence[int]
    warps_per_cta: Sequence[int]
    instr_shape: Sequence[int]
    cga_layout: Sequence[Sequence[int]] = Items()

    def __post_init__(self) -> None:
        version = arguments.integers("version", self.version, 2)
        if version[0] not in (2, 3):
            raise arguments.invalid("version", list(version), "[2, 0] for mma.sync or [3, 0] for wgmma")
        warps = _checked_warps(self.warps_per_cta, (2, 3))
        shape = arguments.integers("instr_shape", self.instr_shape, low=1)
        if version[0] == 2:
            wanted = [1, 16, 8][-len(warps) :]
            if shape not in (wanted, [16, 8]):
                raise arguments.invalid("instr_shape", list(shape), f"{wanted} for this `version` and `warps_per_cta`")
        elif shape[:-2] not in ([16], [1, 16][-len(warps) + 1 :]) or shape[-2] % 8 or shape[-2] > 256:
            wanted_text = "[16, N, K] with N a multiple of 8 up to 256, for `version` 3"
            raise arguments.invalid("instr_shape", list(shape), wanted_text)
        self._set(version=version, warps_per_cta=warps, instr_shape=shape)
        with arguments.rank_from("warps_per_cta"):
            self._set(cga_layout=checked_cluster(self.cga_layout, self.rank))

    @property
    def _warp_order(self) -> Sequence[int]:
        # The four warps of a warpgroup stack along M.
        stacked = (self.rank - 2, self.rank - 1, *range(self.rank - 2))
        return backwards(self.rank) if self.version[0] == 2 else stacked

    def _operand_fragment(self, index: int, k_width: int) -> Fragment:
        return fragments.nvidia_operand((16, 8)[index], k_width)

    @for_each_cta
    def _linear(self, shape: Shape) -> LinearLayout:
        fragment = fragments.nvidia_accumulator(8 if self.version[0] == 2 else self.instr_shape[-2])
        tile = lay_out(fragment, GrowingTile(self.rank), M=self.rank - 2, N=self.rank - 1)
        tile.spread("warp", self.warps_per_cta, self._warp_order)
        return tile.cover("register", shape, backwards(self.rank)).fit(shape)


class _AMDLayout(MatrixLayout):
    """Arranges the instruction tiles of MFMA and of WMMA, which is done alike for both."""

    transposed: bool
    tiles_per_warp: Sequence[int]

    def verify(self) -> None:
        """Checks the fields, as the constructor has."""
        self._settled()

    def _check_arrangement(self) -> None:
        self._set(
            transposed=arguments.flag("transposed", self.transposed),
            warps_per_cta=_checked_warps(self.warps_per_cta, (2, 3)),
        )
        tiles = [1] * self.rank if arguments.plain(self.tiles_per_warp) is None else self.tiles_per_warp
        with arguments.rank_from("warps_per_cta"):
            self._set(
                tiles_per_warp=arguments.powers_of_two("tiles_per_warp", tiles, self.rank),
                cga_layout=checked_cluster(self.cga_layout, self.rank),
            )

    def _tiles_along(self, dim: int) -> int:
        return self.tiles_per_warp[dim] if dim >= self.rank - 2 else 1

    @abstractmethod
    def _fragment(self) -> Fragment:
        """Returns one wave's result. If the layout is transposed, the fragment's M stands for N and its N for M."""

    @for_each_cta
    def _linear(self, shape: Shape) -> LinearLayout:
        m, n = self.rank - 2, self.rank - 1
        down, across = (n, m) if self.transposed else (m, n)
        tile = lay_out(self._fragment(), GrowingTile(self.rank), M=down, N=across)
        for dim in backwards(self.rank):
            tile.grow("register", dim, self._tiles_along(dim))
            tile.grow("warp", dim, self.warps_per_cta[dim]).cover("register", shape, [dim])
        return tile.fit(shape)


@dataclass(frozen=True)
class AMDMFMALayout(_AMDLayout):
    """Lays out the accumulator of AMD's `V_MFMA` instructions, for waves of 64 lanes.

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
        bits = arguments.plain(self.element_bitwidth)
        self._set(
            version=arguments.integer("version", self.version, 1, 4),
            instr_shape=shape,
            element_bitwidth=32 if bits is None else arguments.choice("element_bitwidth", bits, (32, 64)),
        )
        self._check_arrangement()
        if shape[:2] == [64, 4] and not self.transposed:
            raise arguments.invalid("transposed", False, "True for an `instr_shape` of 64 x 4")

    def _fragment(self) -> Fragment:
        m, n, _ = self.instr_shape
        rows, columns = (n, m) if self.transposed else (m, n)
        return fragments.mfma_accumulator(rows, columns, self.element_bitwidth)

    def _operand_fragment(self, index: int, k_width: int) -> Fragment:
        return fragments.mfma_operand(self.instr_shape[index], k_width)


@dataclass(frozen=True)
class AMDWMMALayout(_AMDLayout):
    """Lays out the accumulator of AMD's `V_WMMA` instructions, for waves of 32 lanes.

    `version` is 1 for RDNA3, 2 for RDNA4 and 3 for gfx1250, and `instr_shape` is [16, 16, K]. No target has these
    instructions, but the layout can be built, compared and viewed.
    """

    version: int
    transposed: bool
    warps_per_cta: Sequence[int]
    instr_shape: Sequence[int] = None  # type: ignore[assignment]
    tiles_per_warp: Sequence[int] = None  # type: ignore[assignment]
    cga_layout: Sequence[Sequence[int]] = Items()

    def __post_init__(self) -> None:
        given = arguments.plain(self.instr_shape)
        shape = arguments.powers_of_two("instr_shape", (16, 16, 16) if given is None else given)
        if shape[:2] != [16, 16] or len(shape) > 3:
            raise arguments.invalid("instr_shape", list(shape), "[16, 16, K]")
        self._set(version=arguments.integer("version", self.version, 1, 3), instr_shape=shape)
        self._check_arrangement()

    def _fragment(self) -> Fragment:
        return fragments.wmma_accumulator(self.version)

    def _operand_fragment(self, index: int, k_width: int) -> Fragment:
        return fragments.wmma_operand(self.version, k_width, self.instr_shape[-1])


@dataclass(frozen=True)
class DotOperandLayout(DistributedLayout):
    """Lays out operand A (`operand_index` 0) or B (1) of a product whose accumulator has the layout `parent`.

    A thread holds `k_width` neighbours along K. With a `BlockedLayout` parent it holds all of K, and `k_width` is 0.
    """

    operand_index: int
    parent: DistributedLayout
    k_width: int

    def __post_init__(self) -> None:
        index, parent = arguments.choice("operand_index", self.operand_index, (0, 1)), arguments.plain(self.parent)
        if not isinstance(parent, MatrixLayout | BlockedLayout) or parent.rank < 2:
            wanted = (
                "an NVMMADistributedLayout, an AMDMFMALayout, an AMDWMMALayout or a BlockedLayout of rank 2 or more"
            )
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
        """This is the number of dimensions."""
        return self.parent.rank

    @property
    def cga_layout(self) -> Sequence[Sequence[int]]:
        """This is the parent's, except that the CTAs of a cluster share K."""
        k, _ = _operand_dims(self.rank, self.operand_index)
        return Items(Items(0 if dim == k else i for dim, i in enumerate(basis)) for basis in self.parent.cga_layout)

    @for_each_cta
    def _linear(self, shape: Shape) -> LinearLayout:
        parent = self.parent
        if isinstance(parent, MatrixLayout):
            return parent._operand_tile(self.operand_index, self.k_width, shape).fit(shape)
        assert isinstance(parent, BlockedLayout)
        k, _ = _operand_dims(self.rank, self.operand_index)
        per_thread = [shape[k] if dim == k else count for dim, count in enumerate(parent.size_per_thread)]
        tile = GrowingTile(self.rank).spread("register", per_thread, parent.order)
        tile.spread("lane", parent.threads_per_warp, parent.order, copies=k)
        tile.spread("warp", parent.warps_per_cta, parent.order, copies=k)
        return tile.cover("register", shape, parent.order).fit(shape)
