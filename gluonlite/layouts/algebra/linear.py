"""Defines the one representation behind every layout, and its algebra."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from types import MappingProxyType
from typing import Any

from gluonlite.core.errors import LayoutError
from gluonlite.layouts import arguments
from gluonlite.layouts.algebra import gf2
from gluonlite.layouts.arguments import Items, Shape, log2

THREAD_INPUTS = ("lane", "warp", "block")
MAX_CELLS = 16384
"""A picture of a layout has at most this many cells."""
_LETTERS = {"register": "r", "lane": "L", "warp": "W", "block": "B"}


def flatten(shape: Sequence[int], coordinate: Iterable[int]) -> int:
    """Returns the row-major number of an element, with each extent rounded up to a power of two."""
    number = 0
    for extent, index in zip(shape, coordinate, strict=True):
        number = number << log2(extent) | index
    return number


def unflatten(shape: Sequence[int], number: int) -> tuple[int, ...]:
    """Returns the coordinate that `flatten` gives this number."""
    coordinate = []
    for extent in reversed(shape):
        number, index = divmod(number, 1 << log2(extent))
        coordinate.append(index)
    return tuple(reversed(coordinate))


class LinearLayout:
    """Says which tensor element each hardware position holds.

    Each position bit has a basis; XOR the bases of the bits that are set.
    Lane 3 sets both lane bits, so it starts at (0, 2) ^ (1, 2) = (1, 0).

    >>> layout = LinearLayout(register=[(0, 1)], lane=[(0, 2), (1, 2)])
    >>> layout.apply(lane=3), layout.apply(lane=3, register=1)
    ((1, 0), (1, 1))

    That makes a layout a matrix over GF(2). Its columns are the bases, written as row-major element numbers.

    >>> layout.shape, layout.columns("lane")
    ((2, 4), (2, 6))

    `shape` defaults to the smallest that holds every basis. The inputs may have any names, and their order counts.
    """

    __slots__ = ("_columns", "_shape")
    _shape: Shape
    _columns: dict[str, tuple[int, ...]]

    def __init__(self, shape: Sequence[int] | None = None, **bases: Sequence[Sequence[int]]) -> None:
        extents = None if shape is None else arguments.extents(shape)
        rank = None if extents is None else len(extents)
        checked = {}
        for name, given in bases.items():
            checked[name] = arguments.bases(name, given, rank)
            rank = len(checked[name][0]) if checked[name] else rank
        if extents is None:
            every = [basis for group in checked.values() for basis in group]
            extents = arguments.rounded([max(indices) + 1 for indices in zip(*every)])
        for name, group in checked.items():
            for basis in group:
                if any(index >= extent for index, extent in zip(basis, extents)):
                    raise arguments.invalid(name, list(basis), f"a list of coordinates within `shape` {list(extents)}")
        self._shape = tuple(arguments.power_of_two("shape", extent) for extent in extents)
        self._columns = {name: tuple(map(self.flatten, group)) for name, group in checked.items()}

    @classmethod
    def from_columns(cls, shape: Sequence[int], **columns: Iterable[int]) -> LinearLayout:
        """Returns the layout whose bases are these element numbers."""
        layout = cls(shape)
        layout._columns = {name: arguments.sequence(name, group) for name, group in columns.items()}
        size = 1 << layout.bits
        for name, group in layout._columns.items():
            if not all(isinstance(column, int) and 0 <= column < size for column in group):
                raise arguments.invalid(name, list(group), f"a list of element numbers below {size}")
        return layout

    @property
    def shape(self) -> Shape:
        """Each extent is a power of two."""
        return self._shape

    @property
    def rank(self) -> int:
        """This is the number of dimensions."""
        return len(self._shape)

    @property
    def bits(self) -> int:
        """This is the number of bits in an element number."""
        return sum(map(log2, self._shape))

    @property
    def inputs(self) -> tuple[str, ...]:
        """These are the names of the inputs."""
        return tuple(self._columns)

    @property
    def bases(self) -> Mapping[str, Items[Items[int]]]:
        """Each input has a coordinate for each of its bits, lowest bit first."""
        return MappingProxyType(
            {name: Items(Items(self.unflatten(c)) for c in group) for name, group in self._columns.items()}
        )

    def columns(self, *names: str) -> tuple[int, ...]:
        """Returns the bases of these inputs (of all, if none is named) as element numbers. An absent input has none."""
        return tuple(column for name in names or self._columns for column in self._columns.get(name, ()))

    def size(self, name: str) -> int:
        """Returns how many values an input takes: 32 for the lanes of an NVIDIA warp."""
        return 1 << len(self.columns(name))

    def flatten(self, coordinate: Iterable[int]) -> int:
        """Returns the row-major number of an element."""
        return flatten(self._shape, coordinate)

    def unflatten(self, number: int) -> tuple[int, ...]:
        """Returns the coordinate of an element number."""
        return unflatten(self._shape, number)

    def positions(self) -> Iterator[dict[str, int]]:
        """Yields every value of the inputs, the first input changing fastest."""
        for values in product(*(range(self.size(name)) for name in reversed(self.inputs))):
            yield dict(zip(self.inputs, reversed(values)))

    def position(self, bits: int) -> dict[str, int]:
        """Splits a selection from `columns()` into a value for each input."""
        sizes = [self.size(name) for name in reversed(self.inputs)]
        return dict(zip(self.inputs, reversed(unflatten(sizes, bits))))

    def apply(self, **position: int) -> tuple[int, ...]:
        """Returns the coordinate that a position holds. Inputs left out are 0."""
        self._check_inputs(position)
        number = 0
        for name, value in position.items():
            number ^= gf2.apply(self._columns[name], arguments.integer(name, value, 0, self.size(name) - 1))
        return self.unflatten(number)

    def is_surjective(self) -> bool:
        """Returns whether every element is held somewhere."""
        return gf2.rank(self.columns()) == self.bits

    def is_injective(self) -> bool:
        """Returns whether no element is held twice."""
        return not gf2.kernel(self.columns())

    def free_bits(self) -> dict[str, int]:
        """Returns, for each input, a mask of the bits that reach nothing new.

        The positions whose free bits are all 0 hold each element once: they are the ones to store or count it.

        >>> LinearLayout(register=[(1,)], lane=[(0,), (2,), (3,)]).free_bits()
        {'register': 0, 'lane': 5}
        """
        return self.position(sum(1 << bits.bit_length() - 1 for bits in gf2.kernel(self.columns())))

    def invert(self) -> LinearLayout:
        """Returns the layout from `dim0`, `dim1`... to the first position that holds that element.

        >>> LinearLayout(register=[(0, 1)], lane=[(0, 2), (1, 2)]).invert().apply(dim0=1, dim1=1)
        (1, 3)
        """
        if missing := gf2.extension(self.columns(), gf2.units(self.bits)):
            raise LayoutError(
                "the layout has no inverse",
                cause=f"no position holds element {list(self.unflatten(missing[0]))}",
                fix="add a basis that reaches it",
            )
        found = [tuple(self.position(bits).values()) for bits in gf2.preimages(self.columns(), gf2.units(self.bits))]
        bases = {}
        for dim, extent in enumerate(self._shape):
            low = sum(map(log2, self._shape[dim + 1 :]))
            bases[f"dim{dim}"] = found[low : low + log2(extent)]
        return LinearLayout([self.size(name) for name in self.inputs], **bases)

    def compose(self, outer: LinearLayout) -> LinearLayout:
        """This layout, then `outer`, whose inputs in order take this layout's dimensions.

        `a.compose(b.invert())` sends each position of `a` to a position of `b` that holds the same element.
        """
        sizes = [outer.size(name) for name in outer.inputs]
        if len(sizes) != self.rank or any(extent > size for extent, size in zip(self._shape, sizes)):
            raise LayoutError(
                "the layouts do not compose",
                cause=f"the first has shape {list(self._shape)}, but the inputs of `outer` have sizes {sizes}",
                fix="give `outer` an input for each dimension, at least as large",
            )
        bases = {
            name: [outer.apply(**dict(zip(outer.inputs, basis))) for basis in group]
            for name, group in self.bases.items()
        }
        return LinearLayout(outer.shape, **bases)

    def __mul__(self, outer: LinearLayout) -> LinearLayout:
        """Returns the product: copies of this tile, arranged as `outer` says. Each input gets this tile's bits first.

        >>> LinearLayout(register=[(1,)]) * LinearLayout(register=[(2,)], lane=[(1,)])
        LinearLayout(shape=[8], register=[[1], [4]], lane=[[2]])
        """
        if not isinstance(outer, LinearLayout):
            return NotImplemented
        self._check_rank(outer)
        bases: dict[str, list[Sequence[int]]] = {name: list(group) for name, group in self.bases.items()}
        for name, group in outer.bases.items():
            bases.setdefault(name, []).extend([i * n for i, n in zip(basis, self._shape)] for basis in group)
        return LinearLayout([a * b for a, b in zip(self._shape, outer.shape)], **bases)

    def divide(self, tile: LinearLayout) -> LinearLayout | None:
        """Returns the `rest` with `tile * rest` equal to this layout, or None if it is not made of such tiles."""
        self._check_rank(tile)
        if any(part > whole for part, whole in zip(tile.shape, self._shape)):
            return None
        bases = {
            name: [[i // n for i, n in zip(basis, tile.shape)] for basis in group[len(tile.columns(name)) :]]
            for name, group in self.bases.items()
        }
        rest = LinearLayout([whole // part for whole, part in zip(self._shape, tile.shape)], **bases)
        whole = tile * rest
        return rest if all(whole.columns(name) == self.columns(name) for name in whole.inputs) else None

    def sublayout(self, inputs: Sequence[str] | None = None, dims: Sequence[int] | None = None) -> LinearLayout:
        """Returns only these inputs and these dimensions, in the order given. Either defaults to all."""
        inputs = self.inputs if inputs is None else inputs
        self._check_inputs(inputs)
        dims = range(self.rank) if dims is None else [arguments.integer("dims", d, 0, self.rank - 1) for d in dims]
        bases = self.bases
        return LinearLayout(
            [self._shape[d] for d in dims], **{name: [[b[d] for d in dims] for b in bases[name]] for name in inputs}
        )

    def reshape(self, shape: Sequence[int]) -> LinearLayout:
        """Returns the same element numbers in another shape."""
        result = LinearLayout.from_columns(shape)
        if result.bits != self.bits:
            raise arguments.invalid("shape", shape, f"a shape of {1 << self.bits} elements")
        result._columns = self._columns
        return result

    def grid(self) -> str:
        """Returns a table with the first position that holds each element.

        >>> print(LinearLayout(register=[(0, 1)], lane=[(0, 2), (1, 2)]).grid())
        L0.r0  L0.r1  L1.r0  L1.r1
        L3.r0  L3.r1  L2.r0  L2.r1
        """
        check_view_size(1 << self.bits)
        labels = [self._label(number) for number in range(1 << self.bits)]
        width, row = max(map(len, labels)), self._shape[-1] if self._shape else 1
        lines = ("  ".join(label.ljust(width) for label in labels[i : i + row]) for i in range(0, len(labels), row))
        return "\n".join(line.rstrip() for line in lines)

    def _label(self, number: int) -> str:
        """Names the first position that holds an element, such as "L3.r1". A dash means that none does."""
        bits = gf2.solve(self.columns(), number)
        if bits is None:
            return "-"
        position = reversed(self.position(bits).items())
        return ".".join(f"{_LETTERS.get(name, name)}{value}" for name, value in position if self.columns(name)) or "-"

    def _check_inputs(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._columns:
                raise LayoutError(f"the layout has no input {name!r}", fix=f"use one of {', '.join(self.inputs)}")

    def _check_rank(self, other: LinearLayout) -> None:
        if other.rank != self.rank:
            raise LayoutError(
                f"the layouts have ranks {self.rank} and {other.rank}", fix="reshape one to the rank of the other"
            )

    def _key(self) -> tuple[Any, ...]:
        return self._shape, *self._columns.items()

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, LinearLayout) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def __repr__(self) -> str:
        fields = [f"shape={list(self._shape)}", *(f"{name}={group}" for name, group in self.bases.items())]
        return f"LinearLayout({', '.join(fields)})"


def check_extents(linear: LinearLayout, shape: Shape, inputs: Sequence[str]) -> None:
    """Refuses a shape whose edge is inside the tile for some values of `inputs` and outside for others."""
    bases = linear.bases
    for dim, extent in enumerate(shape):
        reach = {name: 1 << max((b[dim] for b in bases[name]), default=0).bit_length() for name in inputs}
        step = max(reach.values())
        if extent % step:
            cut = " and ".join(f"{name}s" for name in inputs if extent % reach[name])
            below, above = extent // step * step or 1 << log2(extent) - 1, -(-extent // step) * step
            raise LayoutError(
                f"extent {extent} of dimension {dim} cuts through {cut}",
                cause=f"the layout spreads {step} elements of that dimension over its {cut}, "
                "and an extent must be a multiple of that or a power of two",
                fix=f"use {below} or {above}, or a layout that keeps more of dimension {dim} in registers",
            )


def check_view_size(count: int, limit: int = MAX_CELLS) -> None:
    """Refuses a picture that nobody could read."""
    if count > limit:
        raise LayoutError(
            "the view is too large to read",
            cause=f"it would have {count} entries, and the limit is {limit}",
            fix="view a smaller shape, since the pattern repeats; or read the bases: `to_linear(shape)`, or --bases",
        )
