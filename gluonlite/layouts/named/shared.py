"""Defines the layouts of shared memory."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gluonlite.core import dtypes
from gluonlite.core.errors import LayoutError
from gluonlite.layouts import arguments
from gluonlite.layouts.algebra import gf2
from gluonlite.layouts.algebra.linear import LinearLayout, unflatten
from gluonlite.layouts.arguments import Items, Shape, log2
from gluonlite.layouts.named.base import SharedLayout, explicit, for_each_cta
from gluonlite.layouts.named.memo import remembered
from gluonlite.layouts.named.tiling import GrowingTile, backwards, checked_cluster, cluster_split, over_cluster

_TMA_BOX = 256
"""This is the largest extent of one TMA transfer."""
_SWIZZLE_ROWS = 8
"""NVIDIA's swizzles repeat after this many rows."""


@dataclass(frozen=True)
class SwizzledSharedLayout(SharedLayout):
    """Cuts rows into groups of `vec`, and stores group `g` of row `r` in place `g ^ (r // per_phase % max_phase)`.

    `order` lists the fastest dimension first. `SwizzledSharedLayout(1, 1, 1, [1, 0])` is plain row-major.
    """

    vec: int
    per_phase: int
    max_phase: int
    order: Sequence[int]
    cga_layout: Sequence[Sequence[int]] = Items()

    def __post_init__(self) -> None:
        for name in ("vec", "per_phase", "max_phase"):
            self._set(**{name: arguments.power_of_two(name, getattr(self, name))})
        self._set(order=arguments.permutation("order", self.order))
        with arguments.rank_from("order"):
            self._set(cga_layout=checked_cluster(self.cga_layout, self.rank))

    @property
    def rank(self) -> int:
        """This is the number of dimensions."""
        return len(self.order)

    def _pattern_shape(self) -> Shape:
        shape = [1] * self.rank
        for dim, extent in zip(self.order, (self.vec * self.max_phase, self.per_phase * self.max_phase)):
            shape[dim] = max(8, extent)
        return over_cluster(shape, self.cga_layout)

    @for_each_cta
    def _linear(self, shape: Shape) -> LinearLayout:
        tile = GrowingTile(self.rank, ["offset"]).cover("offset", shape, self.order)
        if self.rank > 1:
            column, row = self.order[:2]
            for basis in tile.bases["offset"]:
                basis[column] ^= self.vec * (basis[row] // self.per_phase % self.max_phase)
        return tile.fit(shape)


class MBarrierLayout(SwizzledSharedLayout):
    """Lays out an mbarrier: one int64 for each CTA, or for each group of CTAs that share it."""

    def __init__(self, cga_layout: Sequence[Sequence[int]] | None = None) -> None:
        super().__init__(1, 1, 1, [0], checked_cluster(cga_layout, 1))

    @staticmethod
    def multicta(num_ctas: int, two_cta: bool = False) -> MBarrierLayout:
        """Returns the layout with a barrier for each of `num_ctas` CTAs, or with `two_cta` for each pair."""
        count, paired = arguments.power_of_two("num_ctas", num_ctas), arguments.flag("two_cta", two_cta)
        if paired and count == 1:
            raise arguments.invalid("num_ctas", count, "at least 2 with `two_cta`")
        return MBarrierLayout([[step >> paired] for step in gf2.units(log2(count))])

    def __repr__(self) -> str:
        return f"MBarrierLayout(cga_layout={self.cga_layout})"


@dataclass(frozen=True)
class NVMMASharedLayout(SharedLayout):
    """TMA writes this layout, and wgmma reads it.

    The tile is cut into panels `swizzle_byte_width` bytes wide along the last dimension (the first, if `transposed`).
    Within a panel, bits 7 and up of the byte address are XORed into bits 4 and up. A width of 0 is plain row-major.
    `fp4_padded` leaves 8 bytes free after every 8.
    """

    swizzle_byte_width: int
    element_bitwidth: int
    rank: int = 2
    transposed: bool = False
    fp4_padded: bool = False
    cga_layout: Sequence[Sequence[int]] = Items()

    def __post_init__(self) -> None:
        self._set(
            swizzle_byte_width=arguments.choice("swizzle_byte_width", self.swizzle_byte_width, (0, 32, 64, 128)),
            element_bitwidth=arguments.choice("element_bitwidth", self.element_bitwidth, (8, 16, 32, 64)),
            rank=arguments.integer("rank", self.rank, 1, 32),
            transposed=arguments.flag("transposed", self.transposed),
            fp4_padded=arguments.flag("fp4_padded", self.fp4_padded),
        )
        with arguments.rank_from("rank"):
            self._set(cga_layout=checked_cluster(self.cga_layout, self.rank))
        if self.fp4_padded and self.element_bitwidth != 8:
            raise arguments.invalid("element_bitwidth", self.element_bitwidth, "8 with `fp4_padded`")

    @staticmethod
    @remembered
    def get_default_for(
        block_shape: Sequence[int],
        dtype: Any,
        transposed: bool = False,
        fp4_padded: bool = False,
        cga_layout: Sequence[Sequence[int]] | None = None,
    ) -> NVMMASharedLayout:
        """Returns the layout with the widest swizzle that a tile of this shape and dtype allows."""
        shape, dtype = arguments.integers("block_shape", block_shape, low=1), arguments.plain(dtype)
        if not shape:
            raise arguments.invalid("block_shape", block_shape, "a list with an entry for each dimension")
        if not isinstance(dtype, dtypes.dtype) or not dtype.itemsize:
            raise arguments.invalid("dtype", dtype, "a dtype, such as gl.float16")
        plain = NVMMASharedLayout(0, 8 * dtype.itemsize, len(shape), transposed, fp4_padded, cga_layout)  # type: ignore[arg-type]
        pieces = cluster_split(plain.cga_layout, arguments.rounded(shape)).shape
        extents = [-(-extent // count) for extent, count in zip(shape, pieces)]
        row_bytes = extents.pop(0 if plain.transposed else -1) * dtype.itemsize << plain.fp4_padded
        width = math.gcd(row_bytes, 128)
        if width < 32 or math.prod(extents) < _SWIZZLE_ROWS:
            return plain
        return dataclasses.replace(plain, swizzle_byte_width=width)

    def _alignment(self) -> int:
        return max(128, _SWIZZLE_ROWS * self.swizzle_byte_width)

    def _element_bytes(self) -> int:
        return self.element_bitwidth // 8

    def _pattern_shape(self) -> Shape:
        shape = [1] * self.rank
        inner, outer = (0, -1) if self.transposed else (-1, 0)
        shape[outer], shape[inner] = _SWIZZLE_ROWS, max(16, self.swizzle_byte_width) // self._element_bytes()
        return over_cluster(shape, self.cga_layout)

    @for_each_cta
    def _linear(self, shape: Shape) -> LinearLayout:
        box = [min(extent, _TMA_BOX) for extent in shape]
        tile = GrowingTile(self.rank, ["offset"])
        if self.swizzle_byte_width:
            self._add_panel(tile, box, shape)
        else:
            tile.cover("offset", box, backwards(self.rank))
        return tile.cover("offset", shape, range(self.rank)).fit(shape)

    def _add_panel(self, tile: GrowingTile, box: list[int], shape: Shape) -> None:
        inner = 0 if self.transposed else self.rank - 1
        outer = box[:inner] + box[inner + 1 :]
        chunk = 128 // self.element_bitwidth >> self.fp4_padded  # The elements in 16 bytes, which move together.
        chunks = self.swizzle_byte_width // 16
        if shape[inner] < chunk * chunks or math.prod(outer) < _SWIZZLE_ROWS:
            raise LayoutError(
                f"a tile of shape {list(shape)} is too small for `swizzle_byte_width` {self.swizzle_byte_width}",
                cause=f"that swizzle needs {_SWIZZLE_ROWS} rows of {chunk * chunks} elements along dimension {inner}",
                fix="use `NVMMASharedLayout.get_default_for(shape, dtype)`, which picks a swizzle that fits",
            )
        tile.grow("offset", inner, chunk).grow("offset", inner, 1 + self.fp4_padded, copies=True)
        tile.grow("offset", inner, chunks)
        rows = gf2.units(log2(math.prod(outer)))
        if self.transposed:  # Gluon starts the rows of a transposed tile this many bits in; only rank 3 and up notice.
            rows = rows[log2(outer[0]) :] + rows[: log2(outer[0])]
        for bit, row in enumerate(rows):
            basis = list(unflatten(outer, row))
            basis.insert(inner, chunk * ((self.swizzle_byte_width << bit) // 128 % chunks))
            tile.bases["offset"].append(basis)
        tile.extents = [*outer[:inner], chunk * chunks, *outer[inner:]]


def _written_out(offset_bases: Any, block_bases: Any, shape: Shape | None) -> LinearLayout:
    """Checks the bases of a shared layout. An offset may be unused, but no element may lie at two."""
    offsets = arguments.bases("offset_bases", offset_bases, None if shape is None else len(shape))
    with arguments.rank_from("offset_bases"):
        blocks = arguments.bases("block_bases", block_bases, len(offsets[0]) if offsets else None)
    linear = explicit(shape, offset_bases=offsets, block_bases=blocks)
    if gf2.kernel([column for column in linear.columns() if column]):
        raise LayoutError(
            "`offset_bases` and `block_bases` put an element in two places",
            cause=f"one of {offsets + blocks} is the XOR of others",
            fix="remove that basis",
        )
    return LinearLayout(linear.shape, offset=offsets, block=blocks)


def _exactly(linear: LinearLayout, shape: Shape, layout: SharedLayout) -> LinearLayout:
    if linear.shape != shape:
        raise LayoutError(
            f"the {type(layout).__name__} is for shape {list(linear.shape)}, not {list(shape)}",
            cause="a shared layout given by its bases fits one shape",
            fix=f"write `offset_bases` for {list(shape)}",
        )
    return linear


@dataclass(frozen=True)
class SharedLinearLayout(SharedLayout):
    """Gives a shared layout by its bases: the element at each power-of-two offset. `alignment` is in bytes."""

    offset_bases: Sequence[Sequence[int]]
    block_bases: Sequence[Sequence[int]] = Items()
    alignment: int = 16

    def __post_init__(self) -> None:
        linear = _written_out(self.offset_bases, self.block_bases, None)
        if not linear.rank:
            raise arguments.invalid("offset_bases", self.offset_bases, "a list of at least one coordinate")
        self._set(
            offset_bases=linear.bases["offset"],
            block_bases=linear.bases["block"],
            alignment=arguments.power_of_two("alignment", self.alignment),
        )

    @classmethod
    def from_linear(cls, linear: LinearLayout, alignment: int = 16) -> SharedLinearLayout:
        """Returns the layout with the offset and block bases of `linear`."""
        offsets, blocks = (linear.bases.get(name, ()) for name in ("offset", "block"))
        # A single element has no bases to give the rank, so it gets an unused offset.
        return cls(offsets if offsets or blocks else [[0] * linear.rank], blocks, alignment)

    @property
    def _bases(self) -> LinearLayout:
        return LinearLayout(offset=self.offset_bases, block=self.block_bases)

    @property
    def shape(self) -> Sequence[int]:
        """This is the shape that the bases cover."""
        return Items(self._bases.shape)

    @property
    def rank(self) -> int:
        """This is the number of dimensions."""
        return len((self.offset_bases or self.block_bases)[0])

    def _alignment(self) -> int:
        return self.alignment

    def _pattern_shape(self) -> Shape:
        return tuple(self.shape)

    def _linear(self, shape: Shape) -> LinearLayout:
        return _exactly(self._bases, shape, self)


@dataclass(frozen=True, init=False)
class PaddedSharedLayout(SharedLayout):
    """Adds gaps to a `SharedLinearLayout`: `[interval, padding]` skips `padding` elements after every `interval`.

    `cga_layout` is the newer name of `block_bases`.
    """

    interval_padding_pairs: Sequence[Sequence[int]]
    offset_bases: Sequence[Sequence[int]]
    block_bases: Sequence[Sequence[int]]
    shape: Sequence[int]

    def __init__(
        self,
        interval_padding_pairs: Sequence[Sequence[int]],
        offset_bases: Sequence[Sequence[int]],
        block_bases: Sequence[Sequence[int]] = (),
        shape: Sequence[int] = (),
        *,
        cga_layout: Sequence[Sequence[int]] | None = None,
    ) -> None:
        field = "interval_padding_pairs"
        pairs = Items(arguments.powers_of_two(field, p, 2) for p in arguments.sequence(field, interval_padding_pairs))
        if not pairs or len({interval for interval, _ in pairs}) < len(pairs):
            raise arguments.invalid(field, list(pairs), "one or more [interval, padding], with distinct intervals")
        if arguments.plain(cga_layout) is not None:
            if arguments.sequence("block_bases", block_bases):
                raise arguments.invalid("cga_layout", cga_layout, "left out when `block_bases` is given")
            block_bases = arguments.bases("cga_layout", cga_layout)
        extents = arguments.powers_of_two("shape", shape)
        with arguments.rank_from("shape"):
            bases = _written_out(offset_bases, block_bases, extents).bases
        self._set(interval_padding_pairs=pairs, offset_bases=bases["offset"], block_bases=bases["block"], shape=extents)

    @staticmethod
    @remembered
    def with_identity_for(
        interval_padding_pairs: Sequence[Sequence[int]],
        shape: Sequence[int],
        order: Sequence[int],
        cga_layout: Sequence[Sequence[int]] = (),
    ) -> PaddedSharedLayout:
        """Returns padding over a plain layout of `shape`, whose fastest dimension is first in `order`."""
        extents = arguments.powers_of_two("shape", shape)
        with arguments.rank_from("shape"):
            plain = SwizzledSharedLayout(1, 1, 1, arguments.permutation("order", order, len(extents)), cga_layout)
        bases = plain.to_linear(extents).bases
        return PaddedSharedLayout(interval_padding_pairs, bases["offset"], bases["block"], extents)

    @property
    def rank(self) -> int:
        """This is the number of dimensions."""
        return len(self.shape)

    @property
    def cga_layout(self) -> Sequence[Sequence[int]]:
        """This is `block_bases`."""
        return self.block_bases

    def verify(self) -> None:
        """Checks the bases, as the constructor has."""
        _written_out(self.offset_bases, self.block_bases, tuple(self.shape))

    def _padding(self) -> Sequence[Sequence[int]]:
        return self.interval_padding_pairs

    def _pattern_shape(self) -> Shape:
        return tuple(self.shape)

    def _linear(self, shape: Shape) -> LinearLayout:
        return _exactly(LinearLayout(self.shape, offset=self.offset_bases, block=self.block_bases), shape, self)
