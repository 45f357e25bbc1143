"""The state of a random kernel while it is being written: its statements so far, and the variables in scope."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from gluonlite.selftest.data import DTYPES, FLOATS, INTEGERS
from gluonlite.selftest.kernel import Statement
from gluonlite.selftest.tilings import RandomTiling


@dataclass(frozen=True)
class Recipe:
    """What sort of kernel a seed gives. The defaults make one that compiles and runs in about a tenth of a second."""

    lanes: int
    """The target's warp size. Kernels for 64 lanes also use AMD's own ops."""
    statements: int = 5
    most_elements: int = 4
    """The most elements of a tensor that a thread holds. One kernel in eight has twice as many."""
    portable: bool = False
    """Whether to keep to what Gluon 3.6 also has and defines."""
    only_integers: bool = False
    """Whether to keep to integer arithmetic in which no thread needs another's values."""


class RandomTensor(NamedTuple):
    """A variable that holds a tensor. `layout` is the number of its layout."""

    name: str
    dtype: str
    layout: int

    def __str__(self) -> str:
        return self.name


class KernelWriter:
    """Collects statements, and supplies their operands, masks and addresses.

    The variables `rows0`, `columns0` and `at0` hold each element's row, column and number in the layout `L0`, and
    likewise for the other layouts. The scalar `n` is small and positive, and `edge` is an edge value of int32.
    """

    def __init__(self, seed: int, recipe: Recipe) -> None:
        self.random, self.recipe = Random(seed), recipe
        self.pick = self.random.choice
        self.tiling = tiling = RandomTiling(self.random, recipe.lanes, recipe.most_elements * self.pick([1] * 7 + [2]))
        others = [self.pick([tiling.blocked, tiling.linear])(), tiling.matrix()]
        self.layouts = (tiling.blocked(), *others)
        # A kernel that keeps to a few types combines its values more closely than one that casts all the time.
        self.all_dtypes = INTEGERS if recipe.only_integers else DTYPES
        self.dtypes = self.random.sample([*self.all_dtypes, "int32", "uint32"], self.pick([1, 2, 3]))
        self.kinds: list[str] = []
        self.statements = [Statement("pid = gl.program_id(0)", "pid = program_id", "pid")]
        self.tensors: list[RandomTensor] = []
        self.scalars = ["pid", "n", "edge"]
        self.depth = 0
        self._numbers = itertools.count(1)
        for layout in range(len(self.layouts)):
            for axis, name, spread in ((0, "rows", ":, None"), (1, "columns", "None, :")):
                text = f"gl.arange(0, {tiling.shape[axis]}, gl.SliceLayout({1 - axis}, L{layout}))[{spread}]"
                self.assign(f"{name}{layout}", text, f"np.arange({tiling.shape[axis]}, dtype=int32)[{spread}]")
            self.assign(f"at{layout}", f"rows{layout} * {tiling.columns} + columns{layout}")

    # Writing

    def new_name(self) -> str:
        return f"v{next(self._numbers)}"

    def assign(self, name: str, text: str, numpy: str = "") -> None:
        self.statements.append(Statement(f"{name} = {text}", f"{name} = {numpy or text}", name))

    def define(self, dtype: str, layout: int, text: str, numpy: str = "", has_effect: bool = False) -> RandomTensor:
        """Assign an expression to a new variable. Both its forms are cast to `dtype`, whatever they promote to."""
        tensor, array = RandomTensor(self.new_name(), dtype, layout), self.input(dtype)
        stand_ins = [(f"gl.load({array} + at{layout})", f"{array}[at{layout}]")]
        stand_ins += [
            (x.name, x.name) for x in self.tensors if (x.dtype, x.layout) == (dtype, layout) and x.name in text
        ]
        simpler = tuple(
            Statement(f"{tensor} = {ours}", f"{tensor} = {theirs}", tensor.name) for ours, theirs in stand_ins
        )
        text, numpy = f"{tensor} = ({text}).to(gl.{dtype})", f"{tensor} = ({numpy or text}).astype({dtype})"
        self.statements.append(Statement(text, numpy, tensor.name, has_effect, simpler=simpler))
        self.tensors.append(tensor)
        return tensor

    def store(self, x: RandomTensor, mask: str | None = None) -> None:
        """Write `x` to an output of its own."""
        number, size = next(self._numbers), self.tiling.size

        def plain(tensor: RandomTensor, offsets: str, mask: str | None) -> tuple[str, str]:
            array, offsets = f"out{number}_{tensor.dtype}", f"pid * {size} + {offsets}"
            text = f"gl.store({array} + ({offsets}), {tensor}, {mask})"
            return text.replace(", None)", ")"), f"store({array}, {offsets}, {tensor}, {mask})"

        offsets = self.offsets(x.layout)
        text, numpy = plain(x, offsets, mask)
        if self.wants_buffer_op():
            text = f"gl.amd.cdna3.buffer_store({x}, out{number}_{x.dtype}, pid * {size} + {offsets}, {mask})"
        # An earlier value may be wrong already. A mask may guard a value that is unspecified, so `x` keeps its own.
        simpler = [plain(tensor, f"at{tensor.layout}", None) for tensor in self.tensors if tensor != x]
        simpler.append(plain(x, f"at{x.layout}", mask))
        alternatives = tuple(Statement(*forms, has_effect=True) for forms in simpler)
        self.statements.append(Statement(text, numpy, has_effect=True, simpler=alternatives))

    @contextmanager
    def nested(self, *scalars: str) -> Iterator[list[Statement]]:
        """Collect the statements of a loop or a branch, in which `scalars` are also in scope."""
        outer = self.statements, self.tensors, self.scalars, self.depth
        self.statements, self.tensors, self.scalars = [], list(self.tensors), [*self.scalars, *scalars]
        self.depth += 1
        yield self.statements
        self.statements, self.tensors, self.scalars, self.depth = outer

    # Operands

    def input(self, dtype: str) -> str:
        return f"in{50 + DTYPES.index(dtype)}_{dtype}"

    def output(self, dtype: str) -> str:
        return f"out{next(self._numbers)}_{dtype}"

    def dtype(self, allowed: Sequence[str] = DTYPES) -> str:
        """Pick one of the allowed dtypes, from the kernel's own if it can."""
        return self.pick([dtype for dtype in self.dtypes if dtype in allowed] or allowed)

    def layout(self) -> int:
        return 0 if self.recipe.only_integers else self.random.randrange(len(self.layouts))

    def wants_buffer_op(self) -> bool:
        return self.recipe.lanes == 64 and self.random.random() < 0.3

    def operand(self, dtypes: Sequence[str] = DTYPES, layout: int | None = None) -> RandomTensor:
        """Pick a recent tensor, and cast and convert it if it has none of `dtypes` or another layout."""
        x = self.pick([x for x in self.tensors[-4:] if x.dtype in dtypes] or self.tensors[-2:])
        x = x if x.dtype in dtypes else self.cast(x, self.dtype(dtypes))
        return x if layout is None or layout == x.layout else self.convert(x, layout)

    def pair(self, dtypes: Sequence[str] = DTYPES) -> tuple[RandomTensor, RandomTensor]:
        """Pick two tensors of one dtype and layout."""
        x = self.operand(dtypes)
        return x, self.operand([x.dtype], x.layout)

    def cast(self, x: RandomTensor, dtype: str) -> RandomTensor:
        if "bfloat16" in (x.dtype, dtype) and "float32" not in (x.dtype, dtype):  # ml_dtypes would round twice.
            x = self.cast(x, "float32")
        if x.dtype not in FLOATS or dtype not in INTEGERS:
            return self.define(dtype, x.layout, x.name)
        if not self.recipe.portable:
            return self.define(dtype, x.layout, x.name, f"truncated({x}, {dtype})")
        in_range = f"({x} > {0 if dtype.startswith('u') else -100}) & ({x} < 100)"
        text, numpy = f"gl.where({in_range}, {x}, 5)", f"np.where({in_range}, {x}, {x.dtype}(5))"
        return self.define(dtype, x.layout, text, numpy)

    def convert(self, x: RandomTensor, layout: int) -> RandomTensor:
        return self.define(x.dtype, layout, f"gl.convert_layout({x}, L{layout})", x.name)

    def mask(self, layout: int) -> str:
        """Return a test of an element's position."""
        rows, columns, at = f"rows{layout}", f"columns{layout}", f"at{layout}"
        edges = [f"{columns} < n", f"({rows} + pid < n) & ({columns} <= n)", f"n >= {columns} + 1", f"{at} > 0"]
        return self.pick([*edges, f"{at} < {self.tiling.size // 2}", f"{at} % 3 != 0", f"{columns} // 4 != pid"])

    def offsets(self, layout: int) -> str:
        """Return distinct offsets below the size of a tensor."""
        rows, columns, at = f"rows{layout}", f"columns{layout}", f"at{layout}"
        height, width = self.tiling.shape
        transposed, rotated = f"{columns} * {height} + {rows}", f"{rows} * {width} + ({columns} + n) % {width}"
        return self.pick([at, at, at, transposed, rotated, f"{self.tiling.size - 1} - {at}"])
