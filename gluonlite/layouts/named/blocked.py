"""Defines the register layouts that belong to no matrix instruction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gluonlite.core.errors import LayoutError
from gluonlite.layouts import arguments
from gluonlite.layouts.algebra.linear import LinearLayout
from gluonlite.layouts.arguments import Items, Shape
from gluonlite.layouts.named.base import DistributedLayout, Layout, explicit, for_each_cta
from gluonlite.layouts.named.tiling import GrowingTile, backwards, checked_cluster


@dataclass(frozen=True)
class BlockedLayout(DistributedLayout):
    """Each thread holds a small box of elements, a warp a box of threads, and a CTA a box of warps.

    `order` lists the fastest dimension first. A larger tile repeats the pattern in more registers; a smaller one is
    replicated.

    >>> BlockedLayout([1, 2], [8, 4], [1, 1], [1, 0]).to_linear([8, 16]).bases["register"]
    [[0, 1], [0, 8]]
    """

    size_per_thread: Sequence[int]
    threads_per_warp: Sequence[int]
    warps_per_cta: Sequence[int]
    order: Sequence[int]
    cga_layout: Sequence[Sequence[int]] = Items()

    def __post_init__(self) -> None:
        self._set(size_per_thread=arguments.powers_of_two("size_per_thread", self.size_per_thread))
        with arguments.rank_from("size_per_thread"):
            self._set(
                threads_per_warp=arguments.powers_of_two("threads_per_warp", self.threads_per_warp, self.rank),
                warps_per_cta=arguments.powers_of_two("warps_per_cta", self.warps_per_cta, self.rank),
                order=arguments.permutation("order", self.order, self.rank),
                cga_layout=checked_cluster(self.cga_layout, self.rank),
            )

    @property
    def rank(self) -> int:
        """This is the number of dimensions."""
        return len(self.size_per_thread)

    @for_each_cta
    def _linear(self, shape: Shape) -> LinearLayout:
        tile = GrowingTile(self.rank).spread("register", self.size_per_thread, self.order)
        tile.spread("lane", self.threads_per_warp, self.order).spread("warp", self.warps_per_cta, self.order)
        return tile.cover("register", shape, self.order).fit(shape)


@dataclass(frozen=True)
class SliceLayout(DistributedLayout):
    """This is `parent` without dimension `dim`. A reduction along `dim` gives it, and `expand_dims` takes it."""

    dim: int
    parent: DistributedLayout

    def __post_init__(self) -> None:
        parent = arguments.plain(self.parent)
        if not isinstance(parent, DistributedLayout) or (is_resolved(parent) and parent.rank == 0):
            raise arguments.invalid("parent", parent, "a distributed layout with a dimension to remove")
        last = parent.rank - 1 if is_resolved(parent) else arguments.LARGEST
        self._set(dim=arguments.integer("dim", self.dim, 0, last), parent=parent)

    @property
    def rank(self) -> int:
        """This is the number of dimensions."""
        return self.parent.rank - 1

    @property
    def cga_layout(self) -> Sequence[Sequence[int]]:
        """This is the parent's, without `dim`."""
        return Items(Items((*basis[: self.dim], *basis[self.dim + 1 :])) for basis in self.parent.cga_layout)

    def _pattern_shape(self) -> Shape:
        whole = self.parent._pattern_shape()
        return whole[: self.dim] + whole[self.dim + 1 :]

    def _linear(self, shape: Shape) -> LinearLayout:
        whole = self.parent.to_linear((*shape[: self.dim], 1, *shape[self.dim :]))
        columns = {name: whole.columns(name) for name in whole.inputs}
        columns["register"] = tuple(filter(None, columns["register"]))
        return LinearLayout.from_columns(shape, **columns)


@dataclass(frozen=True)
class DistributedLinearLayout(DistributedLayout):
    """Gives a register layout by its bases, as `LinearLayout` explains them. It can express any other.

    Used with a smaller shape than its own it wraps around; with a larger one it repeats in more registers.
    """

    reg_bases: Sequence[Sequence[int]]
    lane_bases: Sequence[Sequence[int]]
    warp_bases: Sequence[Sequence[int]]
    block_bases: Sequence[Sequence[int]]
    shape: Sequence[int]

    def __post_init__(self) -> None:
        shape = Items(arguments.power_of_two("shape", extent) for extent in arguments.extents(self.shape))
        names = ("reg_bases", "lane_bases", "warp_bases", "block_bases")
        with arguments.rank_from("shape"):
            fields = {name: arguments.bases(name, getattr(self, name), len(shape)) for name in names}
        explicit(shape, **fields)
        self._set(shape=shape, **fields)

    @classmethod
    def from_linear(cls, linear: LinearLayout) -> DistributedLinearLayout:
        """Returns the layout with the register, lane, warp and block bases of `linear`."""
        register, lane, warp, block = (linear.bases.get(name, ()) for name in ("register", "lane", "warp", "block"))
        return cls(register, lane, warp, block, linear.shape)

    @property
    def rank(self) -> int:
        """This is the number of dimensions."""
        return len(self.shape)

    @property
    def cga_layout(self) -> Sequence[Sequence[int]]:
        """This is `block_bases`, counted in the smallest step that CTAs take along each dimension."""
        steps = [min((i & -i for i in indices if i), default=1) for indices in zip(*self.block_bases)]
        return Items(Items(i // step for i, step in zip(basis, steps)) for basis in self.block_bases)

    def _pattern_shape(self) -> Shape:
        return tuple(self.shape)

    def _linear(self, shape: Shape) -> LinearLayout:
        tile = GrowingTile(self.rank)
        tile.extents = list(self.shape)
        kept = [b for b in self.reg_bases if not any(b) or any(i % n for i, n in zip(b, shape))]
        groups = {"register": kept, "lane": self.lane_bases, "warp": self.warp_bases, "block": self.block_bases}
        tile.bases = {name: [list(basis) for basis in group] for name, group in groups.items()}
        order = [dim for basis in self.reg_bases for dim, index in enumerate(basis) if index]
        return tile.cover("register", shape, [*order, *backwards(self.rank)]).fit(shape)


class _Placeholder(DistributedLayout):
    """Stands for a layout that the compiler will choose."""

    @property
    def rank(self) -> int:
        """Raises `LayoutError`: a placeholder fits any rank."""
        raise self._unresolved()

    @property
    def cga_layout(self) -> Sequence[Sequence[int]]:
        """It is empty until the layout is chosen."""
        return Items()

    def _linear(self, shape: Shape) -> LinearLayout:
        raise self._unresolved()

    def _unresolved(self) -> LayoutError:
        return LayoutError(
            f"{self} has no rank or bases until the compiler resolves it",
            fix="use a concrete layout here, such as a BlockedLayout",
        )


@dataclass(frozen=True)
class AutoLayout(_Placeholder):
    """Asks the compiler to infer the layout from how the tensor is used."""


@dataclass(frozen=True)
class CoalescedLayout(_Placeholder):
    """Asks the compiler for the layout that suits the tensor's global loads and stores."""


def is_resolved(layout: Layout) -> bool:
    """Returns False for `AutoLayout`, `CoalescedLayout` and slices of them, which have no bases yet."""
    while isinstance(layout, SliceLayout):
        layout = layout.parent
    return not isinstance(layout, _Placeholder)
